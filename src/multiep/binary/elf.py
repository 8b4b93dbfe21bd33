"""Reads and lays out the two tables of a little-endian 64-bit ELF file, for the code that changes such files."""

import struct
from itertools import takewhile
from typing import IO, NamedTuple

SEGMENT_ROW, SECTION_ROW = struct.Struct("<IIQQQQQQ"), struct.Struct("<IIQQQQIIQQ")
SEGMENTS_AT, SECTIONS_AT, SEGMENT_COUNT_AT = 32, 40, 56  # places in the file's header
LOAD, DYNAMIC, NOTE, _SEGMENT_TABLE = 1, 2, 4, 6
TAG = struct.Struct("<qQ")
_HEADER = struct.Struct("<16xHH12xQQ6x5H")  # type, machine, the tables' offsets, their rows and counts, names' section
_NO_CONTENT = (0, 8)  # the kinds of section that take no room in the file
_LARGEST_PAGE = 1 << 21


class Segment(NamedTuple):
    kind: int
    flags: int
    offset: int
    address: int
    physical: int
    file_size: int
    memory_size: int
    alignment: int


class Section(NamedTuple):
    name: int
    kind: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    row_size: int


class EditableElf:
    """The tables of a file that is to be changed. Raises ValueError for whatever a change could get wrong."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.size = file, file.seek(0, 2)
        header = self._read(0, _HEADER.size)
        if not header.startswith(b"\x7fELF\x02\x01"):
            raise ValueError("it is not a little-endian 64-bit ELF file")
        self.kind, self.machine, self.segments_at, self.sections_at, *tables = _HEADER.unpack(header)
        segment_row, segments, section_row, sections, self.names_index = tables
        if segment_row != SEGMENT_ROW.size or (sections and section_row != SECTION_ROW.size):
            raise ValueError("its tables have rows of an unknown size")
        self.segments = [Segment(*row) for row in self._table(self.segments_at, SEGMENT_ROW, segments)]
        self.sections = [Section(*row) for row in self._table(self.sections_at, SECTION_ROW, sections)]
        self.loads = [segment for segment in self.segments if segment.kind == LOAD]
        if any(load.alignment.bit_count() != 1 or load.alignment > _LARGEST_PAGE for load in self.loads):
            raise ValueError("a segment has an unusual alignment")
        if any(section.offset + section.size > self.size for section in self.stored_sections):
            raise ValueError("a section lies outside the file")
        is_mapped = any(0 <= self.sections_at - load.offset < load.file_size for load in self.loads)
        if sections and (any(self.sections[0]) or is_mapped):
            raise ValueError("its table of sections is damaged, or lies inside a segment")
        dynamics = [segment for segment in self.segments if segment.kind == DYNAMIC]
        if len(dynamics) != 1 or not self.loads:
            raise ValueError("it is not a shared library")
        self.dynamic, self.page = dynamics[0], max(4096, *(load.alignment for load in self.loads))
        slots = self._table(self.dynamic.offset, TAG, self.dynamic.file_size // TAG.size)
        self.tags = [(tag, value) for tag, value in takewhile(lambda slot: slot[0], slots)]
        self.spare_tags = len(slots) - len(self.tags) - 1
        if self.spare_tags < 0 or any(tag for tag, _ in slots[len(self.tags) :]):
            raise ValueError("its dynamic segment has no clear end")

    @property
    def stored_sections(self) -> list[Section]:
        return [section for section in self.sections if section.kind not in _NO_CONTENT and section.size]

    def load_holding(self, address: int, size: int = 1) -> Segment:
        for load in self.loads:
            if 0 <= address - load.address <= load.file_size - size:
                return load
        raise ValueError(f"its tables name the address {address:#x}, which is in no segment")

    def offset_of(self, address: int, size: int = 1) -> int:
        load = self.load_holding(address, size)
        return address - load.address + load.offset

    def read_memory(self, address: int, size: int) -> bytes:
        return self._read(self.offset_of(address, size), size)

    def _table(self, offset: int, row: struct.Struct, count: int) -> list[tuple[int, ...]]:
        return list(row.iter_unpack(self._read(offset, row.size * count)))

    def _read(self, offset: int, size: int) -> bytes:
        if offset + size > self.size:
            raise ValueError("it is cut short")
        self._file.seek(offset)
        return self._file.read(size)


def segment_table(segments: list[Segment], moved_to: tuple[int, int] | None = None) -> bytes:
    """Encode the table. If it moves to another offset and address, the segment that describes it follows."""
    rows: list[tuple[int, ...]] = list(segments)
    if moved_to:
        (offset, address), size = moved_to, len(segments) * SEGMENT_ROW.size
        place = (offset, address, address, size, size)
        rows = [(*row[:2], *place, row.alignment) if row.kind == _SEGMENT_TABLE else row for row in segments]
    return b"".join(SEGMENT_ROW.pack(*row) for row in rows)
