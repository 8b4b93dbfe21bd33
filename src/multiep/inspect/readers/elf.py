"""Facts from ELF binaries, read through the segments as the loader does: section headers may be absent."""

import mmap
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, cast

from elftools.elf.dynamic import DynamicSegment
from elftools.elf.elffile import ELFFile

from multiep.inspect.facts import Binary, DamagedError, GpuCode, Import
from multiep.inspect.readers.fatbin import gpu_code
from multiep.inspect.readers.raw import require_length, text_at

_ARCHS = {"EM_X86_64": "x64", "EM_AARCH64": "arm64", "EM_386": "x86", "EM_ARM": "arm"}
_EXECUTABLE = 1
_RELEASE = re.compile(r"VERS_(\d+\.\d+\.\d+)")  # the core's; a provider's VERS_1.0 is no release number


def read(path: Path, data: mmap.mmap) -> Binary:
    elf = ELFFile(cast(IO[bytes], data))
    require_length(data, elf["e_shoff"] + elf["e_shnum"] * elf["e_shentsize"])
    segments = list(elf.iter_segments())
    for segment in segments:
        require_length(data, segment["p_offset"] + segment["p_filesz"] if segment["p_filesz"] else 0)

    machine = str(elf["e_machine"])
    arch = _ARCHS.get(machine, machine.removeprefix("EM_").lower())
    dynamic = next((each for each in segments if isinstance(each, DynamicSegment) and each["p_filesz"]), None)
    if dynamic is None:  # a static program, an object file or split debug information: no loader links it
        return Binary(path=path, format="elf", archs=(arch,))

    tables = _Tables(elf, dynamic, data)
    stack = next((each["p_flags"] for each in segments if each["p_type"] == "PT_GNU_STACK"), None)
    runpath = tables.search_path("DT_RUNPATH")
    return Binary(
        path=path,
        format="elf",
        archs=(arch,),
        imports=tuple(map(Import, tables.strings("DT_NEEDED"))),
        exports=frozenset(tables.exports()),
        own_name=next(iter(tables.strings("DT_SONAME")), None),
        version=next((match[1] for name in tables.version_names() if (match := _RELEASE.fullmatch(name))), None),
        rpath=() if runpath else tables.search_path("DT_RPATH"),
        runpath=runpath,
        # With no such segment the default holds, and on x86 that is executable.
        executable_stack=arch in ("x64", "x86") if stack is None else bool(stack & _EXECUTABLE),
        gpu_code=_gpu_code(elf, data),
    )


class _Tables:
    def __init__(self, elf: ELFFile, dynamic: DynamicSegment, data: mmap.mmap) -> None:
        self.elf, self.dynamic, self.data = elf, dynamic, data
        self.order = "<" if elf.little_endian else ">"
        self.tags: list[Any] = [tag.entry for tag in dynamic.iter_tags()]
        names = self.offset("DT_STRTAB")
        if names is None:
            raise DamagedError("it has no string table")
        self.names = names

    def offset(self, tag: str) -> int | None:
        address = next((entry["d_ptr"] for entry in self.tags if entry["d_tag"] == tag), None)
        return None if address is None else next(self.elf.address_offsets(address), None)

    def name(self, index: int) -> str:
        return text_at(self.data, self.names + index)

    def strings(self, tag: str) -> list[str]:
        return [self.name(entry["d_val"]) for entry in self.tags if entry["d_tag"] == tag]

    def search_path(self, tag: str) -> tuple[str, ...]:
        return tuple(folder for value in self.strings(tag) if value for folder in value.split(":"))

    def exports(self) -> Iterator[str]:
        """By `struct`: pyelftools takes seconds over a large symbol table."""
        start = self.offset("DT_SYMTAB")
        if start is None:
            return
        symbol = struct.Struct(self.order + ("IBxH16x" if self.elf.elfclass == 64 else "I8xBxH"))
        end = start + self.dynamic.num_symbols() * symbol.size
        require_length(self.data, end)
        for name, info, section in symbol.iter_unpack(self.data[start:end]):
            if section and info >> 4:  # defined here, and not local
                yield self.name(name)

    def version_names(self) -> Iterator[str]:
        entry = self.offset("DT_VERDEF")
        while entry is not None:
            first_name, following = struct.unpack_from(f"{self.order}12xII", self.data, entry)
            yield self.name(struct.unpack_from(f"{self.order}I", self.data, entry + first_name)[0])
            entry = entry + following if following else None


def _gpu_code(elf: ELFFile, data: mmap.mmap) -> GpuCode | None:
    section = elf.get_section_by_name(".nv_fatbin") if elf["e_shnum"] else None
    return gpu_code(data, section["sh_offset"], section["sh_size"]) if section else None
