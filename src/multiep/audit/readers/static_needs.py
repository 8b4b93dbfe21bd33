"""Reads from an archive's ELF objects which glibc and libstdc++ it can be linked against.

Objects name no symbol versions, as a linker adds those. So each undefined symbol is looked up in a table of the
releases that introduced them.
"""

import functools
import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

from multiep.binary import ar

TABLE = Path(__file__).parents[1] / "symbol-versions.txt"  # written by scripts/list_symbol_versions.py
# GCC 5 brought a second std::string with more than a thousand symbols, which this mark saves listing.
NEW_ABI_MARK, NEW_ABI_VERSION = "cxx11", "GLIBCXX_3.4.21"
_SYSTEMS = {"__errno_location": "linux", "__libc_single_threaded": "linux", "__errno": "android", "__sF": "android"}
_ELF64 = b"\x7fELF\x02\x01"
_SECTION, _SYMBOL = struct.Struct("<4xI16xQQII16x"), struct.Struct("<IBxH16x")
_SYMBOL_TABLE, _GLOBAL = 2, 1


def undefined_symbols(file: IO[bytes], members: Iterable[ar.Member]) -> set[str]:
    """Return the symbols that a member needs and none defines. A weak reference is no need."""
    wanted: set[bytes] = set()
    defined: set[bytes] = set()
    for member in members:
        for name, binding, is_defined in _global_symbols(file, member):
            if is_defined:
                defined.add(name)
            elif binding == _GLOBAL:
                wanted.add(name)
    return {name.decode(errors="replace") for name in wanted - defined}


def system_of(undefined: set[str]) -> str | None:
    """Tell Linux from Android by symbols that only one of their C libraries has."""
    return next((system for symbol, system in _SYSTEMS.items() if symbol in undefined), None)


def symbol_versions(undefined: set[str]) -> dict[str, tuple[str, ...]]:
    """Group the symbols that not every Linux has by the version that introduced them, such as GLIBC_2.38."""
    table, found = _introduced_in(), defaultdict(list)
    for symbol in sorted(undefined):
        if version := table.get(symbol, NEW_ABI_VERSION if NEW_ABI_MARK in symbol else None):
            found[version].append(symbol)
    return {version: tuple(symbols) for version, symbols in found.items()}


@functools.cache
def _introduced_in() -> dict[str, str]:
    rows = (line.split() for line in TABLE.read_text(encoding="ascii").splitlines())
    return {symbol: version for version, *symbols in rows for symbol in symbols}


def _global_symbols(file: IO[bytes], member: ar.Member) -> Iterator[tuple[bytes, int, bool]]:
    def part(offset: int, size: int) -> bytes:
        if offset + size > member.size:
            raise ValueError(f"the object at byte {member.offset:,} is cut short")
        file.seek(member.offset + offset)
        return file.read(size)

    if member.size < 64 or not (header := part(0, 64)).startswith(_ELF64):
        return
    start, count = struct.unpack_from("<Q12xH", header, 40)
    if start and not count:  # past 65,279 sections their number is in the first one's size
        count = _SECTION.unpack(part(start, _SECTION.size))[2]
    sections = list(_SECTION.iter_unpack(part(start, count * _SECTION.size)))
    for kind, offset, size, strings_index, local_count in sections:
        if kind == _SYMBOL_TABLE:
            names = part(*sections[strings_index][1:3])
            for at, info, section in _SYMBOL.iter_unpack(part(offset, size)[local_count * _SYMBOL.size :]):
                yield names[at : names.index(0, at)], info >> 4, section != 0
