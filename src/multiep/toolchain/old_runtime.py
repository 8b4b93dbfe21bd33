"""Makes a new GCC link against the C++ library of an old distribution, as Red Hat's toolsets do.

A private, static libstdc++ in each library would not do: strings, streams and exceptions pass between the core, the
providers and the vendors' libraries, so all must share the system's. The linker therefore sees two parts. One is the
shared library with its newer symbols hidden. The other is the static library, which supplies those newer symbols only.
"""

import io
import re
import struct
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from multiep.binary import ar, elf
from multiep.binary.elf import SYMBOL_ROW
from multiep.binary.raw import Names
from multiep.core.errors import ToolError
from multiep.core.files import atomic
from multiep.core.versions import is_older

_HIDDEN = 2  # a symbol's visibility
# From GCC 13 on it is this member that sets up std::cout, which an older shared library leaves to its users.
_STREAMS = "globals_io.o"
_SCRIPTS = {
    "libstdc++.so": f"GROUP(old-libstdc++.so {_STREAMS} libstdc++-newer.a AS_NEEDED(-lpthread))\n",
    "libgcc_s.so": "GROUP(old-libgcc_s.so -lgcc)\n",
}


def write_old_runtime(folder: Path, *, gcc: Path, triple: str, limits: Mapping[str, str]) -> None:
    """Fill a folder for the linker's search path from a GCC's libraries, and write a `specs` file there."""
    cxx, old_symbols = _without_newer(_find(gcc, triple, "libstdc++.so.6"), limits)
    newer, streams = _only_newer(_find(gcc, triple, "libstdc++.a"), old_symbols)
    files = {
        "old-libstdc++.so": cxx,
        "old-libgcc_s.so": _without_newer(_find(gcc, triple, "libgcc_s.so.1"), limits)[0],
        "libstdc++-newer.a": newer,
        _STREAMS: streams,
        "specs": _specs_without_rpath(gcc, triple),
        **{name: script.encode() for name, script in _SCRIPTS.items()},
    }
    for name, content in files.items():
        # CMake tracks these as inputs of each link, so an unchanged one keeps its time.
        if not (folder / name).is_file() or (folder / name).read_bytes() != content:
            with atomic(folder / name) as scratch:
                scratch.write_bytes(content)


def _find(gcc: Path, triple: str, name: str) -> Path:
    places = (f"{triple}/lib*/{name}", f"lib/gcc/{triple}/*/{name}", f"lib/{name}")
    if found := next((path for place in places for path in sorted(gcc.glob(place)) if path.is_file()), None):
        return found
    raise ToolError(f"The GCC in {gcc} has no {name}.", "Delete that folder, or give --sdk gcc=fetch.")


def _specs_without_rpath(gcc: Path, triple: str) -> bytes:
    """Return GCC's link command without the absolute RPATH that conda-forge adds to it."""
    specs = b"".join(path.read_bytes() for path in gcc.glob(f"lib/gcc/{triple}/*/specs"))
    command = re.search(rb"^\*link_command:\n(.+\n)+", specs, re.MULTILINE)
    return re.sub(rb"%\{!static:-rpath [^}]*\}", b"", command[0]) + b"\n" if command else b""


def _without_newer(library: Path, limits: Mapping[str, str]) -> tuple[bytes, set[str]]:
    """Return a copy in which only the newest allowed version of each symbol can be linked, and those symbols' names."""
    original = library.read_bytes()
    content, file = bytearray(original), elf.ElfFile(original)
    tables, versions_at = elf.DynamicTables(file, Names(original)), file.offset_of(file.values[elf.Tag.VERSYM])
    allowed = {index for index, version in tables.defined_versions().items() if _is_allowed(version, limits)}
    indexes, rows = [], defaultdict(list)
    for row, ((name_at, _, _, section, _, _), index) in enumerate(tables.symbols()):
        indexes.append(index & ~elf.NOT_DEFAULT)
        if section and indexes[row] > 1:  # 0 and 1 stand for no version
            rows[tables.name(name_at)].append(row)
    kept = set()
    for name, own in rows.items():
        # Later versions are defined later.
        chosen = max((indexes[row] for row in own if indexes[row] in allowed), default=None)
        kept |= {name} if chosen else set()
        for row in own:
            index = indexes[row] | (0 if indexes[row] == chosen else elf.NOT_DEFAULT)
            struct.pack_into("<H", content, versions_at + 2 * row, index)
    return bytes(content), kept


def _is_allowed(version: str, limits: Mapping[str, str]) -> bool:
    prefix, _, number = version.rpartition("_")
    return prefix == "CXXABI_TM" or (prefix in limits and number[0].isdigit() and not is_older(limits[prefix], number))


def _only_newer(archive: Path, old_symbols: set[str]) -> tuple[bytes, bytes]:
    """Return the static library, changed to leave the old symbols to the shared one, and its member `_STREAMS`.

    A member that is linked for one new function would otherwise bring a second copy of shared data, such as the empty
    string that must never be freed.
    """
    content, streams = bytearray(archive.read_bytes()), b""
    for member in ar.members(io.BytesIO(content), 0, len(content)):
        view = memoryview(content)[member.offset : member.offset + member.size]
        if bytes(view[:4]) == elf.MAGIC:
            _leave_to_shared_library(view, old_symbols)
            streams = bytes(view) if member.name == f"{_STREAMS}/" else streams
    return bytes(content), streams


def _leave_to_shared_library(member: memoryview, old_symbols: set[str]) -> None:
    """Turn an object's definitions of old symbols into references, and keep its other symbols from being exported."""
    file = elf.ElfFile(bytes(member))
    for table in (section for section in file.sections if section.kind == elf.SYMBOLS):
        texts = file.content(file.sections[table.link])
        # The local symbols come first, and `info` counts them.
        for row, (name, kind, other, section, value, size) in enumerate(file.symbols_in(table, table.info), table.info):
            offset = table.offset + row * SYMBOL_ROW.size
            if section and (text := _text(texts, name)) in old_symbols and not _may_be_copied(text, kind):
                SYMBOL_ROW.pack_into(member, offset, name, elf.GLOBAL << 4 | kind & 0xF, 0, 0, 0, 0)
            elif section:
                SYMBOL_ROW.pack_into(member, offset, name, kind, other & ~3 | _HIDDEN, section, value, size)


def _may_be_copied(name: str, kind: int) -> bool:
    """Tell a template's code and type tables, of which each build of libstdc++ exports a few more by accident."""
    return kind >> 4 == elf.WEAK and (kind & 0xF == elf.FUNCTION or name.startswith("_ZT"))


def _text(texts: bytes, offset: int) -> str:
    return texts[offset : texts.index(0, offset)].decode()
