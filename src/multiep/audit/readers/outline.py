"""Reads just enough of a binary to tell whether it concerns ONNX Runtime: its imports' names and its entry points.

An application may hold thousands of binaries with millions of symbols. The full readers would take minutes over them,
so the few ELF and PE headers that matter here are unpacked directly.
"""

import mmap
import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

from multiep.audit.facts import ANY_ARCH, PLUGIN_EXPORTS, Binary, Import
from multiep.audit.readers import read_binary
from multiep.binary.raw import DamagedError, Names
from multiep.util.errors import reason_of

# By these ONNX Runtime, its plugins and its custom operators are known under any file name.
ENTRY_POINTS = frozenset({"OrtGetApiBase", "Provider_SetHost", "RegisterCustomOps", *PLUGIN_EXPORTS})
_ELF_ARCHS = {62: "x64", 183: "arm64"}
_PE_ARCHS = {0x8664: "x64", 0xAA64: "arm64", 0x14C: "x86"}
_LOAD, _DYNAMIC, _INTERPRETER = 1, 2, 3
_NEEDED, _STRINGS, _STRINGS_SIZE, _SONAME = 1, 5, 10, 14
_EXPORTS, _IMPORTS, _DELAY_IMPORTS, _CLR = 0, 1, 13, 14
_MOST_ENTRIES = 4096
_UNUSUAL = (DamagedError, ValueError, OverflowError, LookupError, struct.error)  # the full reader then decides


def read_outline(path: Path, unread: dict[Path, str] | None = None) -> Binary | None:
    """Return a binary with no symbols but ONNX Runtime's entry points, or None for any other file.

    A file that is damaged or cannot be read gives None too, and goes into `unread` with the reason.
    """
    try:
        if not path.is_file():
            return None
        with path.open("rb") as file:
            start = file.read(6)
            read = _elf if start == b"\x7fELF\2\1" else _pe if start[:2] == b"MZ" else None
            if read:
                with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data, suppress(*_UNUSUAL):
                    if outline := read(path, data):
                        return outline
        whole = read_binary(path)
    except (DamagedError, OSError) as error:
        if unread is not None:
            unread[path] = reason_of(error)
        return None
    if whole is None or not whole.is_loadable:
        return None
    imports = tuple(Import(wanted.name, wanted.delayed) for wanted in whole.imports)
    return replace(whole, imports=imports, exports=whole.exports & ENTRY_POINTS, other_exports=frozenset(), slices=())


def _entry_points(data: mmap.mmap, start: int, size: int) -> frozenset[str]:
    return frozenset(name for name in ENTRY_POINTS if data.find(f"{name}\0".encode(), start, start + size) >= 0)


def _elf(path: Path, data: mmap.mmap) -> Binary | None:
    machine, table, entry_size, count = struct.unpack_from("<18xH12xQ14xHH", data)
    segments = [struct.unpack_from("<I4xQQ8xQ", data, table + index * entry_size) for index in range(count)]
    dynamic = next(((offset, size) for kind, offset, _, size in segments if kind == _DYNAMIC and size), None)
    if machine not in _ELF_ARCHS or dynamic is None:
        return None
    rows = struct.iter_unpack("<qQ", data[dynamic[0] : dynamic[0] + 16 * min(dynamic[1] // 16, _MOST_ENTRIES)])
    tags = list(takewhile(lambda row: row[0], rows))
    values, names = dict(tags), Names(data)
    strings = _offset(values[_STRINGS], [segment[1:] for segment in segments if segment[0] == _LOAD])
    own_name = names.at(strings + values[_SONAME]) if _SONAME in values else None
    return Binary(
        path=path,
        format="elf",
        archs=(_ELF_ARCHS[machine],),
        size=len(data),
        is_program=own_name is None and any(segment[0] == _INTERPRETER for segment in segments),
        own_name=own_name,
        imports=tuple(Import(names.at(strings + value)) for tag, value in tags if tag == _NEEDED),
        exports=_entry_points(data, strings, values[_STRINGS_SIZE]),
    )


def _pe(path: Path, data: mmap.mmap) -> Binary | None:
    (header,) = struct.unpack_from("<I", data, 60)
    signature, machine, count, optional_size, flags, magic = struct.unpack_from("<4sHH12xHHH", data, header)
    if signature != b"PE\0\0":
        return None
    rows = (struct.unpack_from("<12xIII", data, header + 24 + optional_size + 40 * index) for index in range(count))
    sections = [(offset, address, size) for address, size, offset in rows]
    directories = struct.unpack_from("<32I", data, header + 24 + (112 if magic == 0x20B else 96))
    names = Names(data)

    def imports(directory: int, length: int, name_at: int) -> Iterator[Import]:
        address = directories[2 * directory]
        for index in range(_MOST_ENTRIES if address else 0):
            (name,) = struct.unpack_from("<I", data, _offset(address, sections) + index * length + name_at)
            if not name:
                return
            yield Import(names.at(_offset(name, sections)), delayed=directory == _DELAY_IMPORTS)

    exports, exports_size = directories[2 * _EXPORTS : 2 * _EXPORTS + 2]
    is_portable = directories[2 * _CLR] and machine not in (0x8664, 0xAA64)
    return Binary(
        path=path,
        format="pe",
        archs=(ANY_ARCH if is_portable else _PE_ARCHS.get(machine, hex(machine)),),
        size=len(data),
        is_program=not flags & 0x2000,
        imports=(*imports(_IMPORTS, 20, 12), *imports(_DELAY_IMPORTS, 32, 4)),
        exports=_entry_points(data, _offset(exports, sections), exports_size) if exports else frozenset(),
    )


def _offset(address: int, parts: Sequence[tuple[int, ...]]) -> int:
    """Find an address in the file, given each segment's or section's offset, address and size."""
    for offset, start, size in parts:
        if 0 <= address - start < size:
            return offset + address - start
    raise DamagedError("an address in its tables is outside the file")
