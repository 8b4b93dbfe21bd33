"""Parses Windows' PE images and the headers of COFF objects, after Microsoft's PE specification."""

import struct
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, count, takewhile
from typing import NamedTuple

from multiep.binary.raw import Bytes, DamagedError, Names, read_at, read_table, require_length, unpack_at

MAGIC, SIGNATURE = b"MZ", b"PE\0\0"
X64, ARM64, X86 = 0x8664, 0xAA64, 0x14C
ARCHS = {X64: "x64", ARM64: "arm64", X86: "x86", 0x1C4: "arm", 0xA641: "arm64ec", 0xA64E: "arm64x"}
# The specification's other processors: MIPS, Alpha, SuperH, early Arm, PowerPC, Itanium, RISC-V, LoongArch and more.
_OTHER_MACHINES = {
    *(0x162, 0x166, 0x168, 0x169, 0x266, 0x366, 0x466, 0x184, 0x284, 0x1A2, 0x1A3, 0x1A4, 0x1A6, 0x1A8, 0x1C0, 0x1C2),
    *(0x1F0, 0x1F1, 0x200, 0x5032, 0x5064, 0x5128, 0x6232, 0x6264, 0x1D3, 0x520, 0xCEF, 0xEBC, 0x9041, 0xC0EE),
}
EXPORTS, IMPORTS, RESOURCES, CERTIFICATES, RELOCATIONS, DEBUG, LOAD_CONFIG = 0, 1, 2, 4, 5, 6, 10  # directories
DELAY_IMPORTS, CLR = 13, 14
EXECUTES, HOLDS_CODE = 0x20000000, 0x20000020  # a section's flags
ADDRESS_64 = 10  # a type of relocation
DIRECTORY_ROW, SECTION_ROW = struct.Struct("<II"), struct.Struct("<8sIIII12xI")
# Places in the headers, counted from the signature, and then in a section's row.
SYMBOLS_AT, OPTIONAL_AT, DATA_SIZE_AT, CHECKSUM_AT = 12, 24, 32, 88
FILE_SIZE_AT, OFFSET_AT = 16, 20

_PE32, _PE32_PLUS = 0x10B, 0x20B
_IS_DLL, _IL_ONLY, _NEEDS_32_BITS, _PREFERS_32_BITS = 0x2000, 0x1, 0x2, 0x20000
_DEBUG_ROW, _DEBUG_OFFSET_AT = 28, 24
_HYBRID_METADATA_AT = 200  # in the 64-bit load configuration
_WINDOWS_SUBSYSTEMS = (1, 2, 3)  # a driver, a windowed program and a console program
_VERSION_RESOURCE, _IS_FOLDER = 16, 0x80000000
_MOST_ORDINALS, _MOST_DIRECTORIES, _MOST_VERSION_BLOCKS, _SECTOR, _PAGE = 65536, 16, 8, 512, 4096


class Section(NamedTuple):
    name: bytes  # without its padding
    memory_size: int
    address: int
    file_size: int
    offset: int
    flags: int


class Directory(NamedTuple):
    address: int  # for the certificates, an offset in the file
    size: int


class ImportedLibrary(NamedTuple):
    name: str
    is_delayed: bool
    table: int  # the address of its list of symbols
    base: int = 0  # what the addresses in that list count from


class PeFile:
    """Reads the headers at once, and the other tables when they are asked for."""

    def __init__(self, data: Bytes) -> None:
        self.data = data
        self.header_at: int = unpack_at(data, 60, "<I")[0]
        if data[:2] != MAGIC or read_at(data, self.header_at, 4) != SIGNATURE:
            raise DamagedError("its PE header is missing")
        header: tuple[int, ...] = unpack_at(data, self.header_at, "<4xHH4xI4xHH HBB4xI4xI12xII16xII4xH")
        self.machine, sections, self.symbols_at, optional_size, flags, magic = header[:6]
        self.linker, (self.data_size, self.entry_point, self.section_alignment) = header[6:8], header[8:11]
        self.file_alignment, self.image_size, self.headers_size, self.subsystem = header[11:]
        if magic not in (_PE32, _PE32_PLUS):
            raise DamagedError("its optional header is invalid")
        self.is_dll, self.is_64_bit = bool(flags & _IS_DLL), magic == _PE32_PLUS
        optional = self.header_at + OPTIONAL_AT
        self.base, known = map(int, unpack_at(data, optional, "<24xQ76xI" if self.is_64_bit else "<28xI60xI"))
        self.directories_at, self.directory_count = optional + (112 if self.is_64_bit else 96), known
        rows = read_table(data, self.directories_at, DIRECTORY_ROW, min(known, _MOST_DIRECTORIES))
        self.directories = [*map(Directory._make, rows), *[Directory(0, 0)] * (_MOST_DIRECTORIES - len(rows))]
        self.sections_at = optional + optional_size
        rows = read_table(data, self.sections_at, SECTION_ROW, sections)
        self.sections = [Section(name.rstrip(b"\0"), *rest) for name, *rest in rows]
        self._last = (0, 0, 0)

    def section_at(self, address: int) -> Section | None:
        holding = (each for each in self.sections if 0 <= address - each.address < (each.memory_size or each.file_size))
        return next(holding, None)

    def offset_of(self, address: int) -> int:
        start, end, shift = self._last  # a table's thousands of names lie in one section
        if start <= address < end:
            return address + shift
        for section in self.sections:
            if 0 <= address - section.address < section.file_size:
                # The loader reads whole sectors.
                offset = section.offset // _SECTOR * _SECTOR if self.file_alignment >= _SECTOR else section.offset
                self._last = (section.address, section.address + section.file_size, offset - section.address)
                return address - section.address + offset
        if 0 <= address < self.headers_size:
            return address
        raise DamagedError(f"its tables name the address {address:#x}, which is in no section")

    def address_of(self, offset: int) -> int | None:
        holding = (section for section in self.sections if 0 <= offset - section.offset < section.file_size)
        return next((offset - section.offset + section.address for section in holding), None)

    def table(self, directory: int) -> int | None:
        address = self.directories[directory].address
        return self.offset_of(address) if address else None

    def words(self, offset: int, number: int) -> tuple[int, ...]:
        return unpack_at(self.data, offset, f"<{number}I")

    def arch(self) -> str | None:
        """Name the processor. A .NET assembly for AnyCPU, or a DLL of resources, has no machine code and gives None."""
        if (managed := self.table(CLR)) is None:
            has_code = any(section.flags & HOLDS_CODE for section in self.sections)
            is_inert = not has_code and self.table(EXPORTS) is None and self.table(IMPORTS) is None
            return None if is_inert else ARCHS.get(self.machine, hex(self.machine))
        flags = self.words(managed, 5)[4]
        if self.machine == X86 and flags & _IL_ONLY and (not flags & _NEEDS_32_BITS or flags & _PREFERS_32_BITS):
            return None
        return ARCHS.get(self.machine)

    def is_hybrid(self) -> bool:
        """Tell whether this is ARM64EC or ARM64X, with code for both x64 and arm64 callers."""
        table = self.table(LOAD_CONFIG)
        if table is None or not self.is_64_bit or self.words(table, 1)[0] < _HYBRID_METADATA_AT + 8:
            return False
        return any(self.words(table + _HYBRID_METADATA_AT, 2))

    def check(self) -> None:
        """Refuse the headers that Windows' loader refuses."""
        stored = (section.offset + section.file_size for section in self.sections if section.file_size)
        require_length(self.data, max(stored, default=0))
        # An assembly precompiled for Linux or macOS has that OS mixed into its machine number.
        if self.machine not in ARCHS and self.machine not in _OTHER_MACHINES and self.table(CLR) is None:
            raise DamagedError("the processor in its header is invalid")
        if self.subsystem not in _WINDOWS_SUBSYSTEMS:  # firmware has looser rules
            return
        alignment, free_from = max(self.section_alignment, 1), self.headers_size
        for section in self.sections:
            if section.address % alignment or section.address < free_from:
                raise DamagedError("its sections overlap, or are not aligned")
            free_from = section.address + (section.memory_size or section.file_size)
        if free_from > self.image_size + -self.image_size % alignment:
            raise DamagedError("a section lies outside its image")
        if self.entry_point and not self.section_at(self.entry_point):
            raise DamagedError("its entry point lies in no section")

    def imports(self, names: Names) -> Iterator[ImportedLibrary]:
        for lookup, _, _, name, addresses in self._descriptors(IMPORTS, 5, name_at=3):
            yield ImportedLibrary(names.at(self.offset_of(name)), False, lookup or addresses)
        for relative, name, _, _, lookup, *_ in self._descriptors(DELAY_IMPORTS, 8, name_at=1):
            base = 0 if relative & 1 or name < self.base else self.base  # linkers before 2002 wrote absolute addresses
            yield ImportedLibrary(names.at(self.offset_of(name - base)), True, lookup - base, base)

    def imported_symbols(self, library: ImportedLibrary, names: Names) -> tuple[str, ...]:
        """Return each name, or `#` and an ordinal."""
        row = struct.Struct("<Q" if self.is_64_bit else "<I")
        entries: list[int] = []
        for start in count(self.offset_of(library.table), _PAGE) if library.table > 0 else ():
            require_length(self.data, start + row.size)
            page = self.data[start : start + _PAGE]
            rows = list(takewhile(any, row.iter_unpack(page[: len(page) // row.size * row.size])))
            names.spend(len(rows) * row.size)
            entries += chain.from_iterable(rows)
            if len(rows) < len(page) // row.size:
                break
        by_ordinal = 1 << 8 * row.size - 1
        texts = iter(
            names.at_each([self.offset_of(entry - library.base + 2) for entry in entries if entry < by_ordinal])
        )
        return tuple([next(texts) if entry < by_ordinal else f"#{entry & 0xFFFF}" for entry in entries])

    def export_name(self, names: Names) -> str | None:
        table = self.table(EXPORTS)
        return names.at(self.offset_of(name)) if table is not None and (name := self.words(table, 4)[3]) else None

    def exports(self, names: Names) -> tuple[dict[str, int], dict[str, int]]:
        """Return the addresses of the exports: by their names, and by `#` and their ordinals."""
        if (table := self.table(EXPORTS)) is None:
            return {}, {}
        first, number, named, addresses_at, names_at, indexes_at = self.words(table + 16, 6)
        indexes = unpack_at(self.data, self.offset_of(indexes_at), f"<{named}H") if named else ()
        if number > _MOST_ORDINALS or max(indexes, default=-1) >= number:
            raise DamagedError("its export table is broken")
        addresses = self.words(self.offset_of(addresses_at), number) if number else ()
        places = map(self.offset_of, self.words(self.offset_of(names_at), named) if named else ())
        by_name = dict(zip(names.at_each(places), map(addresses.__getitem__, indexes), strict=True))
        return by_name, {f"#{ordinal}": address for ordinal, address in enumerate(addresses, first) if address}

    def ordinal_names(self, names: Names) -> dict[str, str]:
        """Map `#` and the ordinal of each named export to its name. A linker may give two exports one address."""
        if (table := self.table(EXPORTS)) is None:
            return {}
        first, _, named, _, _, indexes_at = self.words(table + 16, 6)
        indexes = unpack_at(self.data, self.offset_of(indexes_at), f"<{named}H") if named else ()
        return {f"#{first + index}": name for index, name in zip(indexes, self.exports(names)[0], strict=False)}

    def forwards(self, exports: dict[str, int], names: Names) -> Iterator[tuple[str, tuple[str, str]]]:
        """Yield the forwarded exports. Their addresses lie in the export table, at a text like `kernel32.Sleep`."""
        start, size = self.directories[EXPORTS]
        for name in [name for name, address in exports.items() if 0 <= address - start < size]:
            library, _, symbol = names.at(self.offset_of(exports[name])).rpartition(".")
            yield name, (library if library.lower().endswith((".dll", ".exe")) else f"{library}.dll", symbol)

    def relocation_blocks(self) -> Iterator[tuple[int, list[tuple[int, int]]]]:
        """Yield the address of each page that the loader changes, with the type and the place of each change."""
        address, size = self.directories[RELOCATIONS]
        blocks, position = read_at(self.data, self.offset_of(address), size) if size else b"", 0
        while position < len(blocks):
            page, length = unpack_at(blocks, position, "<II")
            if length < 8:
                raise DamagedError("its relocations are damaged")
            items = struct.iter_unpack("<H", blocks[position + 8 : position + length])
            yield page, [divmod(item, _PAGE) for (item,) in items if item >= _PAGE]  # type 0 is padding
            position += length

    def debug_offsets(self) -> Iterator[tuple[int, int]]:
        """Yield where each entry of the debug directory stores a file offset, and that offset."""
        address, size = self.directories[DEBUG]
        for index in range(size // _DEBUG_ROW):
            place = self.offset_of(address) + index * _DEBUG_ROW + _DEBUG_OFFSET_AT
            yield place, self.words(place, 1)[0]

    def version_strings(self) -> dict[str, str]:
        """Return the version resource's texts, such as FileVersion. No loader reads them, so damage is passed over."""
        strings: dict[str, str] = {}
        with suppress(DamagedError):
            for resource in self._version_resources():
                parts = (
                    part for _, root in _blocks(resource) for key, part in _blocks(root) if key == "StringFileInfo"
                )
                for key, text in (row for part in parts for _, table in _blocks(part) for row in _blocks(table, True)):
                    if value := text.decode("utf-16-le", "replace").partition("\0")[0]:
                        strings.setdefault(key, value.strip())
        return strings

    def _version_resources(self) -> Iterator[bytes]:
        """Walk the three levels of the resources: the type, the name and the language."""
        if (root := self.table(RESOURCES)) is None:
            return

        def entries(folder: int) -> list[tuple[int, ...]]:
            start = root + (folder & ~_IS_FOLDER)
            return read_table(self.data, start + 16, DIRECTORY_ROW, sum(unpack_at(self.data, start, "<12xHH")))

        versions = next((entries(folder) for kind, folder in entries(0) if kind == _VERSION_RESOURCE), [])
        for _, languages in versions[:_MOST_VERSION_BLOCKS]:
            for _, leaf in entries(languages)[:_MOST_VERSION_BLOCKS]:
                address, size = self.words(root + leaf, 2)
                yield read_at(self.data, self.offset_of(address), min(size, 0xFFFF))

    def _descriptors(self, directory: int, length: int, name_at: int) -> Iterator[tuple[int, ...]]:
        entry = self.table(directory)
        while entry is not None and (fields := self.words(entry, length))[name_at]:
            yield fields
            entry += 4 * length


def _blocks(content: bytes, are_texts: bool = False) -> Iterator[tuple[str, bytes]]:
    """Yield each block of a version resource: its key, and its children or its text."""
    position = 0
    while position + 6 < len(content):
        length, value_length = struct.unpack_from("<HH", content, position)
        if length < 6:
            return
        block = content[position : position + length]
        key_end = next((at for at in range(6, len(block), 2) if block[at : at + 2] == b"\0\0"), len(block))
        value_at = _padded(key_end + 2)
        # Tools count a text's length in letters or in bytes, so its end is found by its zero.
        rest = block[value_at:] if are_texts else block[_padded(value_at + value_length) :]
        yield block[6:key_end].decode("utf-16-le", "replace"), rest
        position += _padded(length)


def _padded(offset: int) -> int:
    return offset + -offset % 4


def object_kind(head: bytes) -> tuple[str, bool] | None:
    """Return a COFF object's processor, and whether it only names a DLL's function. Other files give None."""
    machine, marker, version, later_machine = unpack_at(head, 0, "<4H")
    if (machine, marker) == (0, 0xFFFF):  # version 0 is an import; the others are for /bigobj and /GL
        return (ARCHS[later_machine], version == 0) if later_machine in ARCHS else None
    return (ARCHS[machine], b".idata$" in head) if machine in ARCHS else None
