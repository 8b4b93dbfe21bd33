"""Reads Windows binaries.

pefile reads the headers and the version resource. The import and export tables are walked here, because pefile
drops entries past its built-in limits and is thirty times slower on large tables.
"""

import itertools
import mmap
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pefile

from multiep.audit.facts import ANY_ARCH, Binary, Import
from multiep.audit.readers.fatbin import gpu_code
from multiep.audit.readers.raw import STAMP, stamp_at
from multiep.binary.raw import DamagedError, Names, require_length

ARCHS = {0x8664: "x64", 0xAA64: "arm64", 0x14C: "x86", 0x1C4: "arm", 0xA641: "arm64ec", 0xA64E: "arm64x"}
_EXPORTS, _IMPORTS, _RESOURCES, _SIGNATURE, _LOAD_CONFIG, _DELAY_IMPORTS, _CLR = 0, 1, 2, 4, 10, 13, 14
_IL_ONLY, _NEEDS_32_BITS, _PREFERS_32_BITS = 0x1, 0x2, 0x20000
_IS_DLL, _HOLDS_CODE = 0x2000, 0x20000020
_HYBRID_METADATA_AT = 200  # in the 64-bit load configuration
_MOST_ORDINALS = 65536
_WINDOWS_SUBSYSTEMS = (1, 2, 3)  # a driver, a windowed program and a console program


def read(path: Path, data: mmap.mmap) -> Binary:
    image = _Image(data)
    pe = image.pe
    for section in pe.sections:
        require_length(data, section.PointerToRawData + section.SizeOfRawData if section.SizeOfRawData else 0)
    if len(pe.sections) < pe.FILE_HEADER.NumberOfSections:
        raise DamagedError("it is cut short, or its section table is broken")
    image.check_headers()

    places = {section.Name.rstrip(b"\0"): (section.PointerToRawData, section.SizeOfRawData) for section in pe.sections}
    exported, resource = dict(image.exports()), _version_resource(pe)
    names = frozenset(name for name in exported if not name.startswith("#"))
    return Binary(
        path=path,
        format="pe",
        archs=(image.architecture(),),
        os="windows",
        is_program=not pe.FILE_HEADER.Characteristics & _IS_DLL and path.suffix.lower() != ".dll",
        flaws=tuple(image.flaws()),
        own_name=image.export_name(),
        version=resource.get("FileVersion") or None,
        description=resource.get("FileDescription"),
        stamp=next(filter(None, (image.stamp(exported[name]) for name in sorted(filter(STAMP.match, names)))), None),
        imports=(*image.imports(), *image.delay_imports()),
        exports=names,
        other_exports=frozenset(exported) - names,
        forwards=dict(image.forwards(exported)),
        linker=f"{pe.OPTIONAL_HEADER.MajorLinkerVersion}.{pe.OPTIONAL_HEADER.MinorLinkerVersion}",
        hybrid=image.is_hybrid(),
        gpu_code=gpu_code(path, places.get(b".nv_fatb"), places.get(b"__nv_rel")),
        text=(places[b".rdata"],) if b".rdata" in places else (),
    )


class _Image:
    def __init__(self, data: mmap.mmap) -> None:
        self.data, self.names = data, Names(data)
        self.pe = pefile.PE(data=data, fast_load=True)
        self.thunk = struct.Struct("<Q" if self.pe.OPTIONAL_HEADER.Magic == 0x20B else "<I")
        self._shift = (0, 0, 0)

    def offset(self, address: int) -> int:
        start, end, shift = self._shift  # a table's thousands of names lie in one section
        if start <= address < end:
            return address + shift
        offset = int(self.pe.get_offset_from_rva(address))
        if section := self.pe.get_section_by_rva(address):
            self._shift = (section.VirtualAddress, section.VirtualAddress + section.SizeOfRawData, offset - address)
        return offset

    def words(self, offset: int, count: int) -> tuple[int, ...]:
        return struct.unpack_from(f"<{count}I", self.data, offset)

    def text(self, address: int) -> str:
        return self.names.at(self.offset(address))

    def directory(self, index: int) -> int | None:
        directories = self.pe.OPTIONAL_HEADER.DATA_DIRECTORY
        address = directories[index].VirtualAddress if index < len(directories) else 0
        return self.offset(address) if address else None

    def descriptors(self, index: int, length: int, name_at: int) -> Iterator[tuple[int, ...]]:
        entry = self.directory(index)
        while entry is not None and (fields := self.words(entry, length))[name_at]:
            yield fields
            entry += 4 * length

    def imports(self) -> Iterator[Import]:
        for lookup, _, _, name, addresses in self.descriptors(_IMPORTS, 5, name_at=3):
            yield Import(self.text(name), symbols=tuple(self.symbols(lookup or addresses)))

    def delay_imports(self) -> Iterator[Import]:
        for relative, name, _, _, lookup, *_ in self.descriptors(_DELAY_IMPORTS, 8, name_at=1):
            # Linkers before 2002 wrote absolute addresses here.
            base = 0 if relative & 1 or name < self.pe.OPTIONAL_HEADER.ImageBase else self.pe.OPTIONAL_HEADER.ImageBase
            yield Import(self.text(name - base), delayed=True, symbols=tuple(self.symbols(lookup - base, base)))

    def symbols(self, table: int, base: int = 0) -> Iterator[str]:
        by_ordinal = 1 << (8 * self.thunk.size - 1)
        for place in itertools.count(self.offset(table), self.thunk.size) if table > 0 else ():
            (entry,) = self.thunk.unpack_from(self.data, place)
            if not entry:
                return
            self.names.spend(self.thunk.size)
            yield f"#{entry & 0xFFFF}" if entry & by_ordinal else self.text(entry - base + 2)

    def export_name(self) -> str | None:
        table = self.directory(_EXPORTS)
        return self.text(name) if table is not None and (name := self.words(table, 4)[3]) else None

    def exports(self) -> Iterator[tuple[str, int]]:
        """Yield each exported ordinal and name, with its address."""
        table = self.directory(_EXPORTS)
        if table is None:
            return
        first, count, named, addresses_at, names_at, indexes_at = self.words(table + 16, 6)
        if count > _MOST_ORDINALS:
            raise DamagedError("its export table is broken")
        addresses = self.words(self.offset(addresses_at), count) if count else ()
        yield from ((f"#{first + index}", address) for index, address in enumerate(addresses) if address)
        if named:
            indexes = struct.unpack_from(f"<{named}H", self.data, self.offset(indexes_at))
            for name, index in zip(self.words(self.offset(names_at), named), indexes, strict=True):
                yield self.text(name), addresses[index]

    def forwards(self, exported: dict[str, int]) -> Iterator[tuple[str, tuple[str, str]]]:
        """Yield the forwarded exports. Their addresses lie in the export table, at a text like `kernel32.Sleep`."""
        for name, address in exported.items():
            table = self.pe.OPTIONAL_HEADER.DATA_DIRECTORY[_EXPORTS]
            if table.VirtualAddress <= address < table.VirtualAddress + table.Size:
                library, _, symbol = self.text(address).rpartition(".")
                yield name, (library if library.lower().endswith((".dll", ".exe")) else f"{library}.dll", symbol)

    def stamp(self, address: int) -> str | None:
        section = self.pe.get_section_by_rva(address)
        return stamp_at(self.data, self.offset(address)) if section and section.Name.startswith(b".rdata") else None

    def architecture(self) -> str:
        machine, managed = self.pe.FILE_HEADER.Machine, self.directory(_CLR)
        if managed is None:
            has_code = any(section.Characteristics & _HOLDS_CODE for section in self.pe.sections)
            is_inert = not has_code and self.directory(_EXPORTS) is None and self.directory(_IMPORTS) is None
            return ANY_ARCH if is_inert else ARCHS.get(machine, hex(machine))
        flags = self.words(managed, 5)[4]
        if machine == 0x14C and flags & _IL_ONLY and (not flags & _NEEDS_32_BITS or flags & _PREFERS_32_BITS):
            return ANY_ARCH
        return ARCHS.get(machine, ANY_ARCH)

    def check_headers(self) -> None:
        """Refuse the headers that Windows' loader refuses. pefile only warns of them."""
        header = self.pe.OPTIONAL_HEADER
        if header.Magic not in (0x10B, 0x20B):
            raise DamagedError("its optional header is invalid")
        # An assembly precompiled for Linux or macOS has that OS mixed into its machine number.
        machine = self.pe.FILE_HEADER.Machine
        if machine not in ARCHS and not (machine and machine in pefile.MACHINE_TYPE) and self.directory(_CLR) is None:
            raise DamagedError("the processor in its header is invalid")
        if header.Subsystem not in _WINDOWS_SUBSYSTEMS:  # firmware has looser rules
            return
        alignment, free_from = max(header.SectionAlignment, 1), header.SizeOfHeaders
        for section in self.pe.sections:
            if section.VirtualAddress % alignment or section.VirtualAddress < free_from:
                raise DamagedError("its sections overlap, or are not aligned")
            free_from = section.VirtualAddress + (section.Misc_VirtualSize or section.SizeOfRawData)
        if free_from > header.SizeOfImage + -header.SizeOfImage % alignment:
            raise DamagedError("a section lies outside its image")
        if header.AddressOfEntryPoint and not self.pe.get_section_by_rva(header.AddressOfEntryPoint):
            raise DamagedError("its entry point lies in no section")

    def flaws(self) -> Iterator[str]:
        for signature in self.pe.OPTIONAL_HEADER.DATA_DIRECTORY[_SIGNATURE : _SIGNATURE + 1]:
            end = signature.VirtualAddress + signature.Size  # this one table's address is an offset in the file
            if signature.VirtualAddress and end > len(self.data):
                yield f"its signature is cut short: {len(self.data):,} bytes of {end:,}"

    def is_hybrid(self) -> bool:
        table = self.directory(_LOAD_CONFIG)
        if table is None or self.thunk.size != 8 or self.words(table, 1)[0] < _HYBRID_METADATA_AT + 8:
            return False
        return any(self.words(table + _HYBRID_METADATA_AT, 2))


def _version_resource(pe: Any) -> dict[str, str]:
    pe.parse_data_directories([_RESOURCES])
    blocks = (block for info in getattr(pe, "FileInfo", ()) for block in info)
    tables = [table for block in blocks for table in getattr(block, "StringTable", ())]
    return {
        key.decode("utf-8", "replace"): value.decode("utf-8", "replace").strip()
        for table in reversed(tables)
        for key, value in table.entries.items()
        if value
    }
