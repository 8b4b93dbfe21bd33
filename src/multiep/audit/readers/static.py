"""Reads static and import libraries: `ar` archives of ELF, COFF or Mach-O objects, alone or in a universal file."""

import mmap
import re
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from elftools.elf.enums import ENUM_E_MACHINE
from macholib import mach_o

from multiep.audit.facts import PLUGIN_EXPORTS, Binary
from multiep.audit.readers import elf, macho, pe, static_needs
from multiep.binary import ar
from multiep.binary.raw import DamagedError, require_length
from multiep.model.declarations import BinaryFormat

_HEAD = 1024  # bytes of each member that are read
_ELF_MACHINES = {number: name for name, number in ENUM_E_MACHINE.items() if isinstance(number, int)}
# A library may define 100,000 symbols, so only those that tell what it is are kept. Mach-O adds an underscore.
_ENTRY_POINT = re.compile(rf"\0_?(Ort[A-Z]\w*|{'|'.join(PLUGIN_EXPORTS)})(?=\0)".encode())
_DLL_NAME = re.compile(rb"\0([\w.+-]+\.(?:dll|exe|pyd))\0", re.IGNORECASE)
_OLD_VERSION_COMMANDS = {mach_o.LC_VERSION_MIN_MACOSX: "macos", mach_o.LC_VERSION_MIN_IPHONEOS: "ios"}


@dataclass(frozen=True)
class _Object:
    format: BinaryFormat
    arch: str
    is_import: bool = False  # it only names a DLL's function


def read(path: Path, data: mmap.mmap) -> Binary | None:
    """Return None for an archive with no object of a known format, such as a Debian package or LLVM bitcode."""
    ranges = [(0, len(data))]
    if data[: len(ar.MAGIC)] != ar.MAGIC:
        ranges = [struct.unpack_from(">8xII", data, 8 + 20 * index) for index in range(data[7])]
    require_length(data, max(start + size for start, size in ranges))
    # Plain reads: through the mapping, each member's header would bring its neighbouring pages into memory.
    with path.open("rb", buffering=0) as file:
        try:
            slices = [part for start, size in ranges if (part := _archive(path, file, start, start + size))]
        except ValueError as error:
            raise DamagedError(str(error)) from error
    return macho.joined_slices(slices) if slices else None


def _archive(path: Path, file: IO[bytes], start: int, end: int) -> Binary | None:
    objects: dict[_Object, ar.Member] = {}  # the first member of each kind
    exports, dll = None, None
    members = list(ar.members(file, start, end))
    for member in members:
        file.seek(member.offset)
        if member.name in ("/", "/SYM64/") or member.name.startswith("__.SYMDEF"):
            if exports is None:  # Microsoft's tools add a second index, in another layout
                exports = _entry_points(member.name, file.read(member.size), end - start)
        elif found := _object(head := file.read(min(member.size, _HEAD))):
            objects.setdefault(found, member)
            if found.is_import and not dll and (name := _DLL_NAME.search(head)):
                dll = name[1].decode()
    if not objects:
        return None
    first, member = next(iter(objects.items()))
    is_import = all(found.is_import for found in objects)
    system, oldest = _apple_system(file, member) if first.format == "macho" else (None, None)
    undefined = static_needs.undefined_symbols(file, members) if first.format == "elf" else set()
    system = system or static_needs.system_of(undefined)
    return Binary(
        path=path,
        format=first.format,
        archs=tuple(sorted({found.arch for found in objects})),
        os="windows" if first.format == "pe" else system,
        oldest_os=oldest,
        linkage="import" if is_import else "static",
        own_name=dll if is_import else None,
        exports=frozenset(() if is_import else exports or ()),
        recent_symbols={} if system == "android" else static_needs.symbol_versions(undefined),
        text=((start, end - start),),
    )


def _object(head: bytes) -> _Object | None:
    if len(head) < 20:
        return None
    if head.startswith(b"\x7fELF"):
        machine = int.from_bytes(head[18:20], "little" if head[5] == 1 else "big")
        return _Object("elf", elf.arch_of(_ELF_MACHINES.get(machine, machine)))
    if head[1:4] == b"\xfa\xed\xfe":
        (processor,) = struct.unpack_from("<I", head, 4)
        return _Object("macho", macho.ARCHS.get(processor, hex(processor)))
    machine, marker, version, later_machine = struct.unpack_from("<4H", head)
    if (machine, marker) == (0, 0xFFFF):  # version 0 is an import; the others are for /bigobj and /GL
        return _Object("pe", pe.ARCHS[later_machine], version == 0) if later_machine in pe.ARCHS else None
    return _Object("pe", pe.ARCHS[machine], b".idata$" in head) if machine in pe.ARCHS else None


def _entry_points(name: str, index: bytes, archive_size: int) -> set[str]:
    """Search the symbol index, in which the names follow a table of the members' offsets."""
    width = 8 if "64" in name else 4
    if name.startswith("/"):
        names_at = width * (1 + int.from_bytes(index[:width], "big"))
        offsets = [offset for (offset,) in struct.iter_unpack(">Q" if width == 8 else ">I", index[width:names_at])]
    else:
        names_at = 2 * width + int.from_bytes(index[:width], "little")
        rows = struct.iter_unpack("<QQ" if width == 8 else "<II", index[width : names_at - width])
        offsets = [offset for _, offset in rows]
    if max(offsets, default=0) >= archive_size:
        raise ValueError("it is cut short: its symbol index names a member past its end")
    return {symbol.decode() for symbol in _ENTRY_POINT.findall(b"\0" + index[names_at:])}


def _apple_system(file: IO[bytes], member: ar.Member) -> tuple[str | None, str | None]:
    """Return the OS that a Mach-O object is for, and the oldest version of it."""
    file.seek(member.offset)
    magic, count, size = struct.unpack("<I12xII", file.read(24))
    file.seek(member.offset + (32 if magic == mach_o.MH_MAGIC_64 else 28))
    commands, position = file.read(min(size, member.size)) + bytes(8), 0
    for _ in range(min(count, len(commands) // 8)):
        kind, length, first, second = struct.unpack_from("<4I", commands, position)
        if kind == mach_o.LC_BUILD_VERSION:
            return macho.SYSTEMS.get(first), macho.os_version(second)
        if kind in _OLD_VERSION_COMMANDS:
            return _OLD_VERSION_COMMANDS[kind], macho.os_version(first)
        position += length
    return None, None
