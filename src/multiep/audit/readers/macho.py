"""Reads macOS and iOS binaries. A universal file has a slice for each architecture, and reports its arm64 one."""

import mmap
import struct
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

from macholib import mach_o
from macholib.MachO import MachO

from multiep.audit.facts import Binary, Import
from multiep.binary.raw import Names, require_length

ARCHS = {0x0100000C: "arm64", 0x01000007: "x64", 7: "x86", 12: "arm"}
SYSTEMS = {1: "macos", 2: "ios", 3: "tvos", 4: "watchos", 6: "mac-catalyst", 7: "ios-simulator"}
_LOADS = (mach_o.LC_LOAD_DYLIB, mach_o.LC_REEXPORT_DYLIB, mach_o.LC_LOAD_UPWARD_DYLIB, mach_o.LC_LOAD_WEAK_DYLIB)
_UNDEFINED, _EXPORTED = 0x01, (0x03, 0x0B, 0x0F)  # external, and neither private nor for the debugger
_WEAK_REFERENCE = 0x40


def read(path: Path, data: mmap.mmap) -> Binary:
    names = Names(data)
    headers = MachO(str(path), allow_unknown_load_commands=True).headers
    slices = [_slice(path, data, names, header) for header in headers]
    return joined_slices(slices)


def joined_slices(slices: list[Binary]) -> Binary:
    if len(slices) == 1:
        return slices[0]
    shown = next((part for part in slices if part.arch == "arm64"), slices[0])
    return replace(shown, archs=tuple(sorted({part.arch for part in slices})), slices=tuple(slices))


def _slice(path: Path, data: mmap.mmap, names: Names, header: Any) -> Binary:
    def commands(*kinds: int) -> list[Any]:
        return [command for command in header.commands if command[0].cmd in kinds]

    arch = ARCHS.get(header.header.cputype, hex(header.header.cputype))
    if header.header.filetype == mach_o.MH_DSYM:  # debug information repeats its library's name and symbols
        return Binary(path=path, format="macho", archs=(arch,))
    segments = commands(mach_o.LC_SEGMENT, mach_o.LC_SEGMENT_64)
    for _, segment, _ in segments:
        require_length(data, header.offset + segment.fileoff + segment.filesize)
    exports, wanted = _symbols(data, names, header, commands(mach_o.LC_SYMTAB))
    identity = next(iter(commands(mach_o.LC_ID_DYLIB)), None)
    systems = [(SYSTEMS.get(fields.platform), fields.minos) for _, fields, _ in commands(mach_o.LC_BUILD_VERSION)]
    systems += [("macos", fields.version) for _, fields, _ in commands(mach_o.LC_VERSION_MIN_MACOSX)]
    systems += [("ios", fields.version) for _, fields, _ in commands(mach_o.LC_VERSION_MIN_IPHONEOS)]
    system, oldest = systems[0] if systems else (None, None)
    return Binary(
        path=path,
        format="macho",
        archs=(arch,),
        os=system,
        is_program=header.header.filetype == mach_o.MH_EXECUTE,
        own_name=_text(identity[2]).rpartition("/")[2] if identity else None,
        version=str(identity[1].current_version) if identity else None,
        imports=tuple(
            Import(_text(tail), optional=load.cmd == mach_o.LC_LOAD_WEAK_DYLIB, symbols=tuple(wanted[ordinal]))
            for ordinal, (load, _, tail) in enumerate(commands(*_LOADS), 1)
        ),
        exports=frozenset(exports),
        re_exports=bool(commands(mach_o.LC_REEXPORT_DYLIB)),
        rpath=tuple(_text(tail) for _, _, tail in commands(mach_o.LC_RPATH)),
        oldest_os=None if oldest is None else os_version(oldest),
        text=tuple(
            (header.offset + section.offset, section.size)
            for _, _, sections in segments
            for section in sections
            if section.sectname.startswith(b"__cstring")
        ),
    )


def os_version(packed: int) -> str:
    return f"{packed >> 16}.{packed >> 8 & 0xFF}"


def _text(padded: bytes) -> str:
    return padded.partition(b"\0")[0].decode("utf-8", "replace")


def _symbols(data: mmap.mmap, names: Names, header: Any, tables: list[Any]) -> tuple[set[str], dict[int, list[str]]]:
    """Return a slice's exports, and the symbols that it imports, keyed by their library's ordinal."""
    exports: set[str] = set()
    wanted: dict[int, list[str]] = defaultdict(list)
    row = struct.Struct("<IBxH8x" if header.header.cputype & 0x01000000 else "<IBxH4x")
    for _, table, _ in tables[:1]:
        start, strings = header.offset + table.symoff, header.offset + table.stroff
        require_length(data, start + table.nsyms * row.size)
        for name, kind, details in row.iter_unpack(data[start : start + table.nsyms * row.size]):
            if kind in _EXPORTED:
                exports.add(names.at(strings + name).removeprefix("_"))
            elif kind == _UNDEFINED and not details & _WEAK_REFERENCE:
                wanted[details >> 8].append(names.at(strings + name).removeprefix("_"))
    return exports, wanted
