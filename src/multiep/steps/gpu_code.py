"""Writes a copy of a library that holds only the GPU code that the driver would choose for some GPUs.

The section lies inside a segment, between data that code finds by its distance. So the segment is split in two
around the freed range, and no other address changes.

The section keeps its size in memory, where the loader fills the rest with zeros, so no other address changes.
"""

import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import count
from pathlib import Path
from typing import IO, NamedTuple

from multiep.audit.readers import read_binary
from multiep.binary import elf, fatbin, pe
from multiep.binary.elf import SECTION_ROW, SEGMENT_ROW, Segment, Tag
from multiep.binary.fatbin import CONTAINER
from multiep.binary.pe import MAGIC as PE_MAGIC
from multiep.binary.raw import Bytes, FileRange, read_at
from multiep.core.errors import UsageError
from multiep.core.files import atomic
from multiep.nvidia.gpus import Architecture, chosen_for, gpu_title

_CHUNK = 1 << 20
_ALIGNMENT = 8
_chosen_for = cache(chosen_for)  # hundreds of containers have the same few lists
_ELF_WORD = struct.Struct("<Q")
_ADDEND_AT = 16  # in a relocation's row
# The dynamic tag of each table of relocations, with the tag of its size and the kind of its section.
_TABLES = {
    Tag.RELA: (Tag.RELASZ, elf.WITH_ADDENDS),
    Tag.JMPREL: (Tag.PLTRELSZ, elf.WITH_ADDENDS),
    Tag.RELR: (Tag.RELRSZ, elf.PACKED_RELATIVE),
}
_WORD, _ADDRESS = struct.Struct("<I"), struct.Struct("<Q")
_PAGE, _WIDEST_STEP = 4096, 65536
_WRAPPER_MAGIC = struct.pack("<I", 0x466243B1)  # starts the record that hands a container to the CUDA runtime


class UnsupportedLayoutError(ValueError):
    """The binary has something that pruning does not fully understand. The text says what."""


class Span(NamedTuple):
    """A range of the original file."""

    offset: int
    size: int

    @property
    def end(self) -> int:
        return self.offset + self.size


class Pointer(NamedTuple):
    """An address that the loader relocates. The file offsets of its value may be two: ELF also has an addend."""

    offset: int
    target: int
    stored_at: tuple[int, ...]


@dataclass(frozen=True)
class Edit:
    """Replaces one range with shorter contents. Patches are keyed by their offset in the original file."""

    replaced: Span
    filler: bytes  # follows the new GPU code, so that the rest of the file stays aligned
    end: int  # what the original has past this offset is dropped
    patches: Mapping[int, bytes]

    def write(self, source: Bytes, destination: IO[bytes], code: Iterable[Span | bytes]) -> None:
        rest = Span(self.replaced.end, self.end - self.replaced.end)
        for piece in (Span(0, self.replaced.offset), *code, self.filler, rest):
            if isinstance(piece, bytes):
                destination.write(piece)
                continue
            for offset in range(piece.offset, piece.end, _CHUNK):
                destination.write(read_at(source, offset, min(_CHUNK, piece.end - offset)))
        saved = self.end - destination.tell()
        for offset, patch in self.patches.items():
            destination.seek(offset - saved if offset >= self.replaced.end else offset)
            destination.write(patch)


@dataclass(frozen=True)
class ReadContainer:
    offset: int
    entries: dict[Span, Architecture]

    def chosen_for(self, gpu: int) -> list[Span]:
        chosen = _chosen_for(gpu, frozenset(self.entries.values()))
        return [span for span, architecture in self.entries.items() if architecture in chosen]


@dataclass(frozen=True)
class PackedCode:
    """The new contents of the section, and each container's new place. Places count from the section's start."""

    pieces: tuple[Span | bytes, ...]
    size: int
    places: dict[int, int]


def read_containers(file: IO[bytes], section: Span) -> list[ReadContainer]:
    """Accounts for every byte of the section: it is a container or zero padding."""
    containers, position = [], section.offset
    for found in fatbin.containers(file, *section):
        _require_padding(file, position, found.offset)
        position = found.offset + CONTAINER.size + found.payload_size
        is_known = (found.version, found.header_size) == (fatbin.VERSION, CONTAINER.size)
        if not is_known or position > section.end or (found.offset - section.offset) % _ALIGNMENT:
            raise UnsupportedLayoutError(f"its GPU code has an unknown container at offset {found.offset:#x}")
        containers.append(ReadContainer(found.offset, dict(_entries(found, position))))
    _require_padding(file, position, section.end)
    return containers


def _require_padding(file: IO[bytes], start: int, end: int) -> None:
    for offset in range(start, end, _CHUNK):
        if read_at(FileRange(file), offset, min(_CHUNK, end - offset)).strip(b"\0"):
            raise UnsupportedLayoutError(f"its GPU code has an unknown container at offset {start:#x}")


def _entries(container: fatbin.Container, end: int) -> Iterator[tuple[Span, Architecture]]:
    position = container.offset + CONTAINER.size
    for kind, version, header_size, size, _, _, sm, flags in container.entries:
        span = Span(position, header_size + size)
        if kind not in (fatbin.PTX, fatbin.CUBIN) or version != fatbin.ENTRY_VERSION or span.size % _ALIGNMENT:
            raise UnsupportedLayoutError(f"its GPU code has an unknown entry (kind {kind}) at offset {position:#x}")
        yield span, Architecture.of(kind, sm, flags)
        position = span.end
    if position != end:
        raise UnsupportedLayoutError(f"its GPU code has an unknown entry in the container at {container.offset:#x}")


def pack(containers: Sequence[ReadContainer], section: Span, gpus: Sequence[int], step: int) -> PackedCode:
    """Lays the chosen entries end to end, to a multiple of `step` bytes.

    A container with no chosen entry keeps its header, as it does under nvprune. The padding stands before the last
    container, because cuobjdump accepts zeros only between two.
    """
    pieces: list[Span | bytes] = []
    places, size = {}, 0
    for container in containers:
        kept = sorted({span for gpu in gpus for span in container.chosen_for(gpu)})
        payload = sum(span.size for span in kept)
        if container is containers[-1]:
            pieces.append(bytes(padding := -(size + CONTAINER.size + payload) % step))
            size += padding
        pieces += [CONTAINER.pack(fatbin.MAGIC, fatbin.VERSION, CONTAINER.size, payload), *kept]
        places[container.offset - section.offset] = size
        size += CONTAINER.size + payload
    return PackedCode(tuple(pieces), size, places)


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
            elf.SECTIONS_AT: _ELF_WORD.pack(moved(self._file.sections_at)),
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
                patches[elf.SEGMENTS_AT] = _ELF_WORD.pack(moved(self._file.segments_at))
            else:
                filler = elf.segment_table(segments, moved_to=(old.offset + size, self.code_address + size))
                patches[elf.SEGMENTS_AT] = _ELF_WORD.pack(old.offset + size)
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


@dataclass(frozen=True)
class Pruning:
    """What pruning makes of one library. Nothing is written until `write`."""

    source: Path
    original_size: int
    removes_signature: bool
    code: PackedCode
    edit: Edit

    @property
    def size(self) -> int:
        return self.edit.end - self.edit.replaced.size + self.code.size + len(self.edit.filler)

    def write(self, destination: Path) -> None:
        """The destination may be the source, or a hard link to it: a new file takes its name."""
        with atomic(destination) as scratch, self.source.open("rb") as source, scratch.open("wb") as output:
            self.edit.write(FileRange(source), output, self.code.pieces)
            scratch.chmod(self.source.stat().st_mode)


def plan_pruning(path: Path, gpus: Sequence[int]) -> Pruning:
    """Reads the headers alone. It refuses a library that has no code for a GPU, or that it does not understand."""
    try:
        read_binary(path)  # refuses what a loader would refuse
        with path.open("rb") as file:
            data = FileRange(file)
            library = PeLibrary(data) if data[:2] == PE_MAGIC else ElfLibrary(data)
            containers = read_containers(file, library.code)
            for gpu in gpus:
                if not any(container.chosen_for(gpu) for container in containers):
                    raise UsageError(
                        f"{path.name} has no code that runs on {gpu_title(gpu)}, so none would be left.",
                        f"Correct --gpu, or compile it: `multiep build` with --cuda-archs {gpu}.",
                    )
            code = pack(containers, library.code, gpus, library.size_step)
            edit = library.shrink(code.size)
            edit = replace(edit, patches={**edit.patches, **dict(_new_addresses(data, library, code))})
            return Pruning(path, len(data), library.is_signed, code, edit)
    except (ValueError, struct.error) as error:
        message = f"Cannot prune the GPU code of {path.name}: {error}."
        raise UsageError(message, "Leave out --prune-gpu-code, or compile it with fewer --cuda-archs.") from error


def _new_addresses(data: Bytes, library: PeLibrary | ElfLibrary, code: PackedCode) -> Iterator[tuple[int, bytes]]:
    """Moving a container is safe only if nvcc's own records are all that point to it."""
    unreached = set(code.places)
    for pointer in library.pointers():
        place = pointer.target - library.code_address
        if place not in code.places or read_at(data, pointer.offset - 8, 4) != _WRAPPER_MAGIC:
            raise UnsupportedLayoutError("something other than nvcc's records points into its GPU code")
        unreached.discard(place)
        address = struct.pack("<Q", library.code_address + code.places[place])
        yield from ((offset, address) for offset in pointer.stored_at)
    if unreached:
        raise UnsupportedLayoutError(f"nvcc's records do not point to {len(unreached)} of its containers")
