"""Refuses the ELF headers and tables that glibc's loader refuses. pyelftools reads them without complaint."""

import mmap
import struct
from collections.abc import Callable
from itertools import pairwise
from typing import Any

from elftools.elf.elffile import ELFFile

from multiep.binary.raw import DamagedError

# For each OS ABI that Linux takes, its highest ABI version: System V, GNU, and Arm's embedded one.
_LINUX_ABIS = {0: 0, 3: 3, 64: 0}
_OTHER_SYSTEMS = (2, 6, 9, 12)  # NetBSD, Solaris, FreeBSD and OpenBSD, whose files are healthy there
# The processors that glibc runs on, by word size. Most DSPs are of 32 bits and have a C library of their own.
_BOTH_SIZES = "X86_64 AARCH64 MIPS RISCV S390 LOONGARCH"
_MACHINES = {
    bits: {f"EM_{name}" for name in f"{_BOTH_SIZES} {names}".split()}
    for bits, names in {
        32: "386 ARM PPC SPARC SPARC32PLUS SH 68K PARISC ARC_COMPACT2 CSKY MICROBLAZE OPENRISC",
        64: "PPC64 SPARCV9 IA_64 ALPHA",
    }.items()
}
# Each table of relocations, with the tags of its size and of a row's size, and a row's size in words.
_RELOCATIONS = {
    "DT_RELA": ("DT_RELASZ", "DT_RELAENT", 3),
    "DT_REL": ("DT_RELSZ", "DT_RELENT", 2),
    "DT_RELR": ("DT_RELRSZ", "DT_RELRENT", 1),
}
_TABLES = {
    **{table: size for table, (size, _, _) in _RELOCATIONS.items()},
    **dict.fromkeys(("DT_SYMTAB", "DT_HASH", "DT_GNU_HASH", "DT_VERSYM", "DT_VERNEED", "DT_VERDEF"), ""),
    "DT_JMPREL": "DT_PLTRELSZ",
}
_RELA, _REL, _RELA_SIZE = 7, 17, 24
# The type of a relative relocation, and every type that may reach the loader.
_RELOCATION_TYPES = {
    "EM_X86_64": (8, {0, 1, 2, 5, 6, 7, 8, 10, 16, 17, 18, 32, 33, 36, 37, 38}),
    "EM_AARCH64": (1027, {0, *range(257, 263), 580, *range(1024, 1045)}),
}
_STARTS: tuple[tuple[str, str, Callable[..., bool]], ...] = (
    ("DT_GNU_HASH", "I4xI", lambda buckets, words: words.bit_count() == 1 or not (buckets or words)),
    ("DT_VERNEED", "H", lambda version: version == 1),
    ("DT_VERDEF", "H", lambda version: version == 1),
    ("DT_SYMTAB", "16s", lambda first: not any(first)),
)
_PAGE = 4096  # the smallest of any supported system
_MOST_MEMORY = 1 << 33  # bytes that a file's segments may span


def check_header(elf: ELFFile, identity: bytes, libc: str | None, *, has_interpreter: bool) -> None:
    """Check the header of a file that has a dynamic segment."""
    version, abi, abi_version = identity[6:9]
    is_linux_abi = abi_version <= _LINUX_ABIS.get(abi, -1) and (abi != 64 or elf["e_machine"] == "EM_ARM")
    is_healthy = {
        "format version": version == 1 and elf["e_version"] == "EV_CURRENT",
        "OS ABI": is_linux_abi or (abi in _OTHER_SYSTEMS and libc != "glibc"),
        "padding": not any(identity[9:]),
        "file type": elf["e_type"] == "ET_DYN" or (elf["e_type"] == "ET_EXEC" and has_interpreter),
        "processor": elf["e_machine"] in _MACHINES[elf.elfclass] or (libc != "glibc" and elf.elfclass == 32),
        "size of a program header": elf["e_phentsize"] == elf.structs.Elf_Phdr.sizeof(),
    }
    for field, healthy in is_healthy.items():
        if not healthy:
            raise DamagedError(f"the {field} in its ELF header is invalid")


def check_segments(segments: list[Any]) -> None:
    loads = [segment for segment in segments if segment.p_type == "PT_LOAD"]
    if not loads:
        raise DamagedError("it has no loadable segment")
    start, end = loads[0].p_vaddr, loads[-1].p_vaddr + loads[-1].p_memsz
    if any((load.p_vaddr - load.p_offset) % _PAGE or load.p_filesz > load.p_memsz for load in loads):
        raise DamagedError("a segment's address or size does not fit its place in the file")
    if any(first.p_vaddr + first.p_memsz > second.p_vaddr for first, second in pairwise(loads)):
        raise DamagedError("its segments overlap, or are out of order")
    if max(end - start, *(load.p_align for load in loads)) > _MOST_MEMORY:
        raise DamagedError("its segments ask for an impossible amount of memory")
    for segment in segments:
        # The loader finds the dynamic segment by its address, and other tools by its offset.
        if segment.p_type == "PT_DYNAMIC" and not any(_maps(load, segment) for load in loads):
            raise DamagedError("its dynamic segment is not where its address says")
        # Linkers round this one's end up to a page, of at most 64 KB.
        if segment.p_type == "PT_GNU_RELRO" and not start <= segment.p_vaddr <= end + 16 * _PAGE - segment.p_memsz:
            raise DamagedError("its RELRO segment lies outside its memory")


def check_dynamic(elf: ELFFile, tags: list[Any], loads: list[Any]) -> None:
    """Check the entries of the dynamic segment on which the loader would abort or crash."""
    values, word = {tag.d_tag: tag.d_val for tag in tags}, elf.elfclass // 8
    for table, (size, row, words) in _RELOCATIONS.items():
        if table in values and (size not in values or values.get(row) != words * word or values[size] % word):
            raise DamagedError("its relocations have an invalid size")
    kinds = (_RELA,) if elf["e_machine"] in ("EM_X86_64", "EM_AARCH64") else (_RELA, _REL)
    if values.get("DT_PLTREL", _RELA) not in kinds:
        raise DamagedError("its relocations are of an invalid kind")
    is_hashed = not values.keys().isdisjoint(("DT_HASH", "DT_GNU_HASH", "DT_MIPS_XHASH"))
    if "DT_NEEDED" in values and not ("DT_SYMTAB" in values and is_hashed):
        raise DamagedError("it has no table of symbols, or no hash table for them")
    for table, size in _TABLES.items():
        # An empty table may lie anywhere, and some linkers give it the address 0.
        length = values.get(size, 1) if table in values else 0
        if length and not any(0 <= values[table] - load.p_vaddr <= load.p_filesz - length for load in loads):
            raise DamagedError(f"its table {table} lies outside its segments")


def check_tables(elf: ELFFile, tags: list[Any], data: mmap.mmap, offset_of: Callable[[str], int | None]) -> None:
    """Check the tables' first and last rows, which show whether a table is where the dynamic segment says."""
    order, values = "<" if elf.little_endian else ">", {tag.d_tag: tag.d_val for tag in tags}
    for table, fields, is_healthy in _STARTS:
        if (start := offset_of(table)) is not None and not is_healthy(*struct.unpack_from(order + fields, data, start)):
            raise DamagedError(f"its table {table} is invalid")
    if elf["e_machine"] not in _RELOCATION_TYPES or elf.elfclass != 64:
        return
    relative, known = _RELOCATION_TYPES[elf["e_machine"]]
    for table, size, allowed in (
        ("DT_RELA", values.get("DT_RELASZ", 0), known),
        ("DT_JMPREL", values.get("DT_PLTRELSZ", 0), known),
        ("DT_RELA", min(values.get("DT_RELACOUNT", 0) * _RELA_SIZE, len(data)), {relative}),
    ):
        rows = range(0) if (start := offset_of(table)) is None else range(start, start + size, _RELA_SIZE)
        infos = (struct.unpack_from(f"{order}8xQ", data, row)[0] for row in (*rows[:8], *rows[-8:]))
        if any(info & 0xFFFFFFFF not in allowed for info in infos):
            raise DamagedError(f"its table {table} has a relocation that the loader refuses")


def check_not_a_library(elf: ELFFile) -> None:
    """Check a file that has a library's name and no dynamic segment. Android packages name their programs so."""
    is_debug_information = any(section.name == ".dynamic" for section in elf.iter_sections("SHT_NOBITS"))
    if elf["e_type"] != "ET_EXEC" and not is_debug_information:
        raise DamagedError("it has no dynamic segment, so it is not a shared library")


def _maps(load: Any, segment: Any) -> bool:
    distance = segment.p_vaddr - load.p_vaddr
    return bool(0 <= distance < load.p_filesz and distance == segment.p_offset - load.p_offset)
