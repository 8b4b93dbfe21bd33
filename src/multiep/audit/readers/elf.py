"""Reads ELF binaries through their segments, as the loader does: section headers may be absent."""

import mmap
import re
import struct
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, Literal, cast

from elftools.elf.dynamic import DynamicSegment
from elftools.elf.elffile import ELFFile

from multiep.audit.facts import Binary, Import
from multiep.audit.readers.elf_checks import (
    check_dynamic,
    check_header,
    check_not_a_library,
    check_segments,
    check_tables,
)
from multiep.audit.readers.fatbin import gpu_code
from multiep.audit.readers.raw import LIBRARY_FILE, STAMP, stamp_at
from multiep.binary.raw import DamagedError, Names, require_length

_ARCHS: dict[str | int, str] = {"EM_X86_64": "x64", "EM_AARCH64": "arm64", "EM_386": "x86", "EM_ARM": "arm"}
DEVICES: dict[str | int, str] = {
    "EM_QDSP6": "hexagon",
    "EM_CUDA": "cuda",
    "EM_AMDGPU": "amdgpu",
    "EM_INTEL205": "intelgt",
    "EM_XTENSA": "xtensa",
    "EM_TI_C6000": "c6000",
    "EM_BPF": "bpf",
}
_LIBCS: tuple[tuple[Literal["glibc", "musl", "bionic"], re.Pattern[str]], ...] = (
    ("glibc", re.compile(r"lib[cm]\.so\.6|libpthread\.so\.0|(.*/)?ld-linux.*")),
    ("bionic", re.compile(r"\.note\.android\.ident|LIBC|lib(log|android|dl|m)\.so|/system/bin/linker.*")),
    ("musl", re.compile(r"libc\.musl-.*|(.*/)?ld-musl-.*")),
)
_EXECUTABLE, _WRITABLE = 1, 2
_LOCAL, _WEAK, _OBJECT = 0, 2, 1
_BASE_VERSION, _WEAK_VERSION = 1, 2
_RELEASE = re.compile(r"VERS_(\d+\.\d+\.\d+)")  # in a core; a provider's version node is no release number


def read(path: Path, data: mmap.mmap) -> Binary:
    elf = ELFFile(cast(IO[bytes], data))
    require_length(data, elf["e_shoff"] + elf["e_shnum"] * elf["e_shentsize"])
    segments = list(elf.iter_segments())
    for segment in segments:
        require_length(data, segment["p_offset"] + segment["p_filesz"] if segment["p_filesz"] else 0)

    arch = arch_of(elf["e_machine"])
    dynamic = next((part for part in segments if isinstance(part, DynamicSegment) and part["p_filesz"]), None)
    if arch in DEVICES.values():
        names = (getattr(tag, "needed", "") for tag in dynamic.iter_tags()) if dynamic and elf.elfclass == 64 else ()
        if "libc.so.6" in names:
            raise DamagedError("the processor in its ELF header is invalid")
        return Binary(path=path, format="elf", archs=(arch,), is_device_code=True)
    if dynamic is None:  # a static program, an object file or split debug information: no loader links it
        if LIBRARY_FILE.fullmatch(path.name):
            check_not_a_library(elf)
        return Binary(path=path, format="elf", archs=(arch,))

    check_segments([segment.header for segment in segments])
    loads = [segment.header for segment in segments if segment["p_type"] == "PT_LOAD"]
    places = {part.name: (part["sh_offset"], part["sh_size"]) for part in elf.iter_sections()} if elf["e_shnum"] else {}
    tables = _Tables(elf, dynamic, loads, data)
    check_dynamic(elf, tables.tags, loads)
    check_tables(elf, tables.tags, data, tables.table)
    symbols = _Symbols(tables, places.get(".dynsym"))
    needed, runpath = [*tables.strings("DT_NEEDED"), *tables.strings("DT_FILTER")], tables.search_path("DT_RUNPATH")
    own_name = next(iter(tables.strings("DT_SONAME")), None)
    stack = next((segment["p_flags"] for segment in segments if segment["p_type"] == "PT_GNU_STACK"), None)
    is_core = "OrtGetApiBase" in symbols.exports
    releases = (match[1] for name in symbols.defined.values() if (match := _RELEASE.fullmatch(name)))
    read_only = tuple((load["p_offset"], load["p_filesz"]) for load in loads if not load["p_flags"] & _WRITABLE)
    interpreter = next((tables.names.at(part["p_offset"]) for part in segments if part["p_type"] == "PT_INTERP"), None)
    libc = _libc_of({*needed, *places, interpreter or "", *(version for _, version in symbols.needed.values())})
    if libc is None and "libc.so" in needed:
        # Android's C library has this name, and so has musl outside Alpine. Its start files export `_init`.
        libc = "musl" if "_init" in symbols.exports or "libstdc++.so.6" in needed else "bionic"
    check_header(elf, data[:16], libc, has_interpreter=interpreter is not None)
    return Binary(
        path=path,
        format="elf",
        archs=(arch,),
        os=libc and ("android" if libc == "bionic" else "linux"),
        libc=libc,
        interpreter=interpreter,
        is_program=own_name is None and interpreter is not None,
        own_name=own_name,
        version=next(releases, None) if is_core else None,
        stamp=symbols.stamp,
        imports=tuple(map(symbols.import_of, needed)),
        undefined=tuple(symbols.wanted[None]),
        exports=frozenset(symbols.exports),
        other_exports=frozenset(symbols.versioned),
        versions=frozenset(symbols.defined.values()),
        rpath=() if runpath else tables.search_path("DT_RPATH"),
        runpath=runpath,
        # With no such segment the default holds, and on x86 that is executable.
        executable_stack=arch in ("x64", "x86") if stack is None else bool(stack & _EXECUTABLE),
        alignment=min((load["p_align"] for load in loads), default=None),
        gpu_code=gpu_code(path, places.get(".nv_fatbin"), places.get("__nv_relfatbin")),
        text=(places[".rodata"],) if ".rodata" in places else () if places else read_only,
    )


def arch_of(machine: str | int) -> str:
    """Translate pyelftools' name for a processor. It gives a number for one that it does not know."""
    return {**_ARCHS, **DEVICES}.get(machine, str(machine).removeprefix("EM_").lower())


def _libc_of(names: set[str]) -> Literal["glibc", "musl", "bionic"] | None:
    """Tell the C library from the names of a file's libraries, symbol versions, interpreter and sections."""
    return next((libc for libc, pattern in _LIBCS if any(map(pattern.fullmatch, names))), None)


class _Tables:
    def __init__(self, elf: ELFFile, dynamic: DynamicSegment, loads: list[Any], data: mmap.mmap) -> None:
        self.elf, self.dynamic, self.loads, self.data, self.names = elf, dynamic, loads, data, Names(data)
        self.order = "<" if elf.little_endian else ">"
        self.tags: list[Any] = [tag.entry for tag in dynamic.iter_tags()]
        strings = self.table("DT_STRTAB")
        if strings is None:
            raise DamagedError("it has no string table")
        self.strings_at = strings

    def offset(self, address: int) -> int | None:
        holding = (load for load in self.loads if 0 <= address - load["p_vaddr"] < load["p_filesz"])
        return next((address - load["p_vaddr"] + load["p_offset"] for load in holding), None)

    def table(self, tag: str) -> int | None:
        return next((self.offset(entry["d_ptr"]) for entry in self.tags if entry["d_tag"] == tag), None)

    def name(self, index: int) -> str:
        return self.names.at(self.strings_at + index)

    def strings(self, tag: str) -> list[str]:
        return [self.name(entry["d_val"]) for entry in self.tags if entry["d_tag"] == tag]

    def search_path(self, tag: str) -> tuple[str, ...]:
        return tuple(folder for value in self.strings(tag) if value for folder in value.split(":"))

    def linked(self, start: int | None, fields: str) -> Iterator[tuple[int, ...]]:
        """Yield the offset and fields of each entry of a list whose entries end with the distance to the next."""
        while start is not None:
            *values, following = struct.unpack_from(f"{self.order}{fields}I", self.data, start)
            yield (start, *values)
            start = start + following if following else None


class _Symbols:
    """Reads the dynamic symbols with `struct`, because pyelftools takes seconds over a large symbol table."""

    def __init__(self, tables: _Tables, section: tuple[int, int] | None) -> None:
        self.tables = tables
        self.defined = {
            index: tables.name(struct.unpack_from(f"{tables.order}I", tables.data, entry + name_at)[0])
            for entry, flags, index, name_at in tables.linked(tables.table("DT_VERDEF"), "2xHH6xI")
            if not flags & _BASE_VERSION
        }
        self.needed = {
            index: (tables.name(file), tables.name(name))
            for entry, file, first in tables.linked(tables.table("DT_VERNEED"), "4xII")
            for _, flags, index, name in tables.linked(entry + first, "4xHHI")
            if not flags & _WEAK_VERSION
        }
        self.exports: set[str] = set()
        self.versioned: set[str] = set()
        self.wanted: dict[str | None, list[str]] = defaultdict(list)  # by library; None where any may supply it
        self.stamp: str | None = None
        for name, info, is_defined, address, size, version in self._rows(section):
            if is_defined:
                self._export(name, version)
                if size == 4 and info & 15 == _OBJECT and STAMP.match(name) and (offset := tables.offset(address)):
                    self.stamp = self.stamp or stamp_at(tables.data, offset)
            elif info >> 4 != _WEAK and version in self.needed:
                self.wanted[self.needed[version][0]].append(f"{name}@{self.needed[version][1]}")
            elif info >> 4 != _WEAK and version <= 1:
                self.wanted[None].append(name)

    def import_of(self, library: str) -> Import:
        versions = tuple(version for file, version in self.needed.values() if file == library)
        return Import(library, symbols=tuple(self.wanted[library]), versions=versions)

    def _export(self, name: str, version: int) -> None:
        self.exports.add(name)
        if self.defined:
            self.versioned.add(f"{name}@{self.defined.get(version, '')}")

    def _rows(self, section: tuple[int, int] | None) -> Iterator[tuple[str, int, bool, int, int, int]]:
        tables, data = self.tables, self.tables.data
        start, versions_at = tables.table("DT_SYMTAB"), tables.table("DT_VERSYM")
        if start is None:
            return
        wide = tables.elf.elfclass == 64
        row = struct.Struct(tables.order + ("IBxHQQ" if wide else "IIIBxH"))
        # The hash table gives no count for a file that exports nothing, so the section's size comes first.
        count = section[1] // row.size if section and section[0] == start else tables.dynamic.num_symbols()
        require_length(data, start + count * row.size)
        versions = struct.unpack_from(f"{tables.order}{count}H", data, versions_at) if versions_at else (1,) * count
        for fields, version in zip(row.iter_unpack(data[start : start + count * row.size]), versions, strict=True):
            name, info, home, address, size = fields if wide else (fields[0], *fields[3:], *fields[1:3])
            if info >> 4 != _LOCAL:
                yield tables.name(name), info, bool(home), address, size, version & 0x7FFF
