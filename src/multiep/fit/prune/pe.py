"""Shrinks the GPU code section of a Windows library.

The section keeps its size in memory, where the loader fills the rest with zeros, so no other address changes.
"""

import struct
from collections.abc import Iterator

from multiep.binary import pe
from multiep.binary.raw import Bytes
from multiep.fit.prune.edit import Edit, Pointer, Span, UnsupportedLayoutError

_WORD, _ADDRESS = struct.Struct("<I"), struct.Struct("<Q")
_PAGE, _WIDEST_STEP = 4096, 65536


class PeLibrary:
    def __init__(self, data: Bytes) -> None:
        self._image = image = pe.PeFile(data)
        self.size_step = image.file_alignment
        if not image.is_64_bit or image.directory_count <= pe.DEBUG or not 0 < self.size_step <= _WIDEST_STEP:
            raise UnsupportedLayoutError("it is not a 64-bit Windows library")
        found = [section for section in image.sections if section.name == b".nv_fatb"]
        if len(found) != 1:
            raise UnsupportedLayoutError(f"it has {len(found)} sections of GPU code")
        self._code = found[0]
        self.code = Span(self._code.offset, min(self._code.file_size, self._code.memory_size))
        self.code_address = image.base + self._code.address
        self.is_signed = any(image.directories[pe.CERTIFICATES])

    def pointers(self) -> Iterator[Pointer]:
        """Gives the relocated addresses that point into the GPU code."""
        for page, changes in self._image.relocation_blocks():
            if 0 <= page - self._code.address < self.code.size:
                raise UnsupportedLayoutError("its relocations change its GPU code")
            start = self._image.offset_of(page)
            contents = self._image.data[start : start + _PAGE + _ADDRESS.size]
            for kind, place in changes:
                if kind != pe.ADDRESS_64:
                    raise UnsupportedLayoutError(f"it has a relocation of the unknown type {kind}")
                (target,) = _ADDRESS.unpack_from(contents, place)
                if 0 <= target - self.code_address < self.code.size:
                    yield Pointer(start + place, target, (start + place,))

    def shrink(self, size: int) -> Edit:
        """Gives the edit that leaves `size` bytes in the section, and drops the signature."""
        image, old = self._image, Span(self._code.offset, self._code.file_size)
        saved = old.size - size
        if saved < 0 or saved % self.size_step:
            raise UnsupportedLayoutError("its sections are not aligned")
        rows = [image.sections_at + index * pe.SECTION_ROW.size for index in range(len(image.sections))]
        offsets = {image.header_at + pe.SYMBOLS_AT: image.symbols_at, **dict(image.debug_offsets())}
        offsets |= {row + pe.OFFSET_AT: section.offset for row, section in zip(rows, image.sections, strict=True)}
        words = {place: offset - saved for place, offset in offsets.items() if offset >= old.end}
        words[rows[image.sections.index(self._code)] + pe.FILE_SIZE_AT] = size
        words[image.header_at + pe.DATA_SIZE_AT] = max(0, image.data_size - saved)
        words[image.header_at + pe.CHECKSUM_AT] = 0  # means "none"; Windows checks it for drivers, and signing sets it
        patches = {place: _WORD.pack(value) for place, value in words.items()}
        patches[image.directories_at + pe.CERTIFICATES * pe.DIRECTORY_ROW.size] = bytes(pe.DIRECTORY_ROW.size)
        return Edit(old, b"", self._unsigned_end(), patches)

    def _unsigned_end(self) -> int:
        length, signature = len(self._image.data), Span(*self._image.directories[pe.CERTIFICATES])
        end = signature.offset if self.is_signed else length
        if any(section.offset + section.file_size > end for section in self._image.sections):
            raise UnsupportedLayoutError("it is cut short")
        if self.is_signed and signature.end != length:
            raise UnsupportedLayoutError("its signature is not at its end")
        return end
