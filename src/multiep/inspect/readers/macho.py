"""Facts from macOS and iOS binaries. A universal file lists all its architectures and is read by its arm64 slice."""

import mmap
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from macholib import mach_o
from macholib.MachO import MachO

from multiep.inspect.facts import Binary, Import
from multiep.inspect.readers.raw import require_length, text_at

_ARCHS = {0x0100000C: "arm64", 0x01000007: "x64", 7: "x86", 12: "arm"}
_LOADS = (mach_o.LC_LOAD_DYLIB, mach_o.LC_REEXPORT_DYLIB, mach_o.LC_LOAD_UPWARD_DYLIB, mach_o.LC_LOAD_WEAK_DYLIB)
_EXPORTED = 0x0F  # defined in a section, external, and neither private nor for the debugger


def read(path: Path, data: mmap.mmap) -> Binary:
    headers = MachO(str(path), allow_unknown_load_commands=True).headers
    slices = {_ARCHS.get(each.header.cputype, hex(each.header.cputype)): each for each in headers}
    header = slices.get("arm64", headers[0])

    def commands(*kinds: int) -> list[Any]:
        return [command for command in header.commands if command[0].cmd in kinds]

    for _, segment, _ in commands(mach_o.LC_SEGMENT, mach_o.LC_SEGMENT_64):
        require_length(data, header.offset + segment.fileoff + segment.filesize)
    identity = next(iter(commands(mach_o.LC_ID_DYLIB)), None)
    return Binary(
        path=path,
        format="macho",
        archs=tuple(sorted(slices)),
        imports=tuple(
            Import(_text(tail), optional=load.cmd == mach_o.LC_LOAD_WEAK_DYLIB) for load, _, tail in commands(*_LOADS)
        ),
        exports=frozenset(name for _, table, _ in commands(mach_o.LC_SYMTAB) for name in _exports(data, header, table)),
        own_name=_text(identity[2]).rpartition("/")[2] if identity else None,
        version=str(identity[1].current_version) if identity else None,
        rpath=tuple(_text(tail) for _, _, tail in commands(mach_o.LC_RPATH)),
    )


def _text(padded: bytes) -> str:
    return padded.partition(b"\0")[0].decode("utf-8", "replace")


def _exports(data: mmap.mmap, header: Any, table: Any) -> Iterator[str]:
    symbol = struct.Struct("<IB11x" if header.header.cputype & 0x01000000 else "<IB7x")
    start = header.offset + table.symoff
    require_length(data, start + table.nsyms * symbol.size)
    for name, kind in symbol.iter_unpack(data[start : start + table.nsyms * symbol.size]):
        if kind == _EXPORTED:
            yield text_at(data, header.offset + table.stroff + name).removeprefix("_")
