"""Shrinks the GPU code section of a Linux library.

The section lies inside a segment, between data that code finds by its distance. So the segment is split in two
around the freed range, and no other address changes.
"""

import struct
from collections.abc import Iterator
from itertools import count

from multiep.binary import elf
from multiep.binary.elf import SECTION_ROW, SEGMENT_ROW, Segment, Tag
from multiep.binary.raw import Bytes
from multiep.fit.prune.edit import Edit, Pointer, Span, UnsupportedLayoutError

_WORD = struct.Struct("<Q")
_ADDEND_AT = 16  # in a relocation's row
# The dynamic tag of each table of relocations, with the tag of its size and the kind of its section.
_TABLES = {
    Tag.RELA: (Tag.RELASZ, elf.WITH_ADDENDS),
    Tag.JMPREL: (Tag.PLTRELSZ, elf.WITH_ADDENDS),
    Tag.RELR: (Tag.RELRSZ, elf.PACKED_RELATIVE),
}


class ElfLibrary:
    is_signed, size_step = False, 1

    def __init__(self, data: Bytes) -> None:
        self._file = file = elf.EditableElf(data)
        if file.kind != elf.SHARED_LIBRARY or file.machine not in elf.RELATIVE:
            raise UnsupportedLayoutError("it is not a shared library for x64 or arm64")
        if not file.section_names:
            raise UnsupportedLayoutError("it has no section headers")
        self._relative, self._segments, self._sections = elf.RELATIVE[file.machine], file.segments, file.sections
        found = file.sections_named(".nv_fatbin")
        if len(found) != 1:
            raise UnsupportedLayoutError(f"it has {len(found)} sections of GPU code")
        self._code, self._code_index = found[0], self._sections.index(found[0])
        self.code, self.code_address = Span(self._code.offset, self._code.size), self._code.address
        self._check_sections()

    def _check_sections(self) -> None:
        """Check that the sections, which pruning goes by, tell the same as the segments, which the loader goes by."""
        file, values = self._file, self._file.values
        stored = [section for section in file.stored_sections if section.flags & elf.ALLOCATED]
        if any(file.offset_of(section.address, section.size) != section.offset for section in stored):
            raise UnsupportedLayoutError("a section is not where its address says")
        stated = {
            (values[tag], values.get(size), kind)
            for tag, (size, kind) in _TABLES.items()
            if values.get(size) and tag in values
        }
        kinds = {kind for _, kind in _TABLES.values()}
        if stated != {(section.address, section.size, section.kind) for section in stored if section.kind in kinds}:
            raise UnsupportedLayoutError("its sections and its dynamic segment name different relocations")
        others = [Span(section.offset, section.size) for section in file.stored_sections if section is not self._code]
        others += [Span(part.offset, part.file_size) for part in self._segments if part.kind != elf.LOAD]
        if any(other.size and other.offset < self.code.end and self.code.offset < other.end for other in others):
            raise UnsupportedLayoutError("something else overlaps its GPU code")

    def pointers(self) -> Iterator[Pointer]:
        """Gives the relocated addresses that point into the GPU code."""
        code = range(self.code_address, self.code_address + self.code.size)
        for address, target, addend_at in self._relocations():
            if address in code:
                raise UnsupportedLayoutError("its relocations change its GPU code")
            if target in code:
                offset = self._file.offset_of(address)
                yield Pointer(offset, target, (offset, *addend_at))

    def _relocations(self) -> Iterator[tuple[int, int, tuple[int, ...]]]:
        """Gives each relocation's address, its target in this file or else 0, and the offset of its addend."""
        for section in (section for section in self._sections if section.flags & elf.ALLOCATED):
            if section.kind == elf.WITH_ADDENDS:
                places = count(section.offset + _ADDEND_AT, elf.RELOCATION_ROW.size)
                for place, (address, kind, addend) in zip(places, self._file.relocations(section), strict=False):
                    yield address, addend if kind == self._relative else 0, (place,)
            elif section.kind == elf.PACKED_RELATIVE:
                for address in self._file.packed_relocations(section):
                    yield address, self._file.unpack(self._file.offset_of(address), "W")[0], ()
            elif section.kind == elf.DYNAMIC_SYMBOLS:
                symbols = self._file.symbols_in(section)
                if any(info >> 4 != elf.LOCAL and home == self._code_index for _, info, _, home, _, _ in symbols):
                    raise UnsupportedLayoutError("it exports a symbol inside its GPU code")

    def shrink(self, size: int) -> Edit:
        """Gives the edit that leaves `size` bytes in the section."""
        home, old = self._file.load_holding(self.code_address), self.code
        if old.end > home.offset + home.file_size or self._file.offset_of(self.code_address) != old.offset:
            raise UnsupportedLayoutError("its GPU code is not inside one segment")
        # The second half needs a header. It takes a note's, which no loader needs, or else the table moves and grows.
        note = next((segment for segment in self._segments if segment.kind == elf.NOTE), None)
        table_size = 0 if note else (len(self._segments) + 1) * SEGMENT_ROW.size
        page = self._file.page
        saved = max(0, old.size - size - table_size) // page * page

        def moved(offset: int) -> int:
            return offset - saved if offset >= old.end else offset

        sections = [
            section._replace(size=size) if section is self._code else section._replace(offset=moved(section.offset))
            for section in self._sections
        ]
        patches = {
            elf.SECTIONS_AT: _WORD.pack(moved(self._file.sections_at)),
            self._file.sections_at: b"".join(SECTION_ROW.pack(*section) for section in sections),
        }
        filler = b""
        if saved:
            segments = [
                part._replace(offset=moved(part.offset))
                for segment in self._segments
                if segment is not note
                for part in (self._halves(home, size + table_size) if segment is home else (segment,))
            ]
            if note:
                patches[self._file.segments_at] = elf.segment_table(segments)
                patches[elf.SEGMENTS_AT] = _WORD.pack(moved(self._file.segments_at))
            else:
                filler = elf.segment_table(segments, moved_to=(old.offset + size, self.code_address + size))
                patches[elf.SEGMENTS_AT] = _WORD.pack(old.offset + size)
            patches[elf.SEGMENT_COUNT_AT] = struct.pack("<H", len(segments))
        return Edit(old, filler.ljust(old.size - size - saved, b"\0"), len(self._file.data), patches)

    def _halves(self, home: Segment, kept: int) -> list[Segment]:
        first, skipped = self.code.offset - home.offset + kept, self.code.end - home.offset
        second = home._replace(
            offset=home.offset + skipped,
            address=home.address + skipped,
            physical=home.physical + skipped,
            file_size=home.file_size - skipped,
            memory_size=home.memory_size - skipped,
        )
        return [home._replace(file_size=first, memory_size=first), *([second] if second.memory_size else [])]
