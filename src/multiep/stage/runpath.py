"""Gives a 64-bit ELF library a RUNPATH, on any host and without reading the whole file.

The string table has no room for it, so a longer copy goes into a new segment at the file's end. That segment takes
the header of a note, which no loader needs. With no note left, the table of segments moves there too.
"""

import struct
from collections.abc import Iterator, Sequence
from itertools import accumulate
from pathlib import Path

from multiep.audit.readers import read_binary
from multiep.binary import elf
from multiep.binary.elf import SECTION_ROW, SEGMENT_ROW, TAG, EditableElf, Segment
from multiep.binary.raw import DamagedError
from multiep.util.errors import ToolError

_READABLE, _STRING_TABLE = 4, 3
_STRTAB, _STRSZ, _NEEDED, _RPATH, _RUNPATH, _RELACOUNT = 5, 10, 1, 15, 29, 0x6FFFFFF9


def set_runpath(path: Path, runpath: str, *, inherited: bool = False, needed: Sequence[str] = ()) -> None:
    """Set a library's RUNPATH in place. `inherited` makes it an RPATH, and `needed` adds imports.

    A file that is damaged, or is laid out in an unknown way, is refused before a byte is written.
    """
    additions = [(_RPATH if inherited else _RUNPATH, runpath), *((_NEEDED, name) for name in needed)]
    with path.open("r+b") as file:
        try:
            read_binary(path)
            writes = list(_writes(EditableElf(file), additions))
        except (DamagedError, ValueError, struct.error) as error:
            fix = "If it is damaged, get a fresh copy. Otherwise compile it with `multiep build`, which links one in."
            raise ToolError(f"Cannot give {path.name} a RUNPATH: {error}.", fix) from error
        for offset, data in writes:
            file.seek(offset)
            file.write(data)


def _writes(layout: EditableElf, additions: Sequence[tuple[int, str]]) -> Iterator[tuple[int, bytes]]:
    """Yield what to write where. What goes past the file's end comes first, so a full disk changes no header."""
    tags = [tag for tag in layout.tags if tag[0] not in (_RPATH, _RUNPATH)]
    room = len(layout.tags) + layout.spare_tags - len(additions)
    if len(tags) > room:
        tags = [tag for tag in tags if tag[0] != _RELACOUNT]  # only a hint to the loader
    if len(tags) > room:
        raise ValueError("its headers have no room")

    old_address, old_strings = _string_table(layout)
    texts = [text.encode() + b"\0" for _, text in additions]
    strings = old_strings + b"".join(texts)
    offset = _rounded(layout.size, layout.page)
    address = _rounded(max(load.address + load.memory_size for load in layout.loads), layout.page)
    yield offset, strings
    yield from _new_segment(layout, offset, address, len(strings))

    moved = {_STRTAB: address, _STRSZ: len(strings)}
    added = zip((tag for tag, _ in additions), accumulate(map(len, texts), initial=len(old_strings)), strict=False)
    rows = [*((tag, moved.get(tag, value)) for tag, value in tags), *added]
    yield layout.dynamic.offset, b"".join(TAG.pack(*row) for row in rows).ljust(_tags_size(layout), b"\0")
    for index, section in enumerate(layout.sections):
        if section.kind == _STRING_TABLE and section.address == old_address:
            updated = section._replace(address=address, offset=offset, size=len(strings))
            yield layout.sections_at + index * SECTION_ROW.size, SECTION_ROW.pack(*updated)


def _tags_size(layout: EditableElf) -> int:
    return (len(layout.tags) + layout.spare_tags + 1) * TAG.size


def _string_table(layout: EditableElf) -> tuple[int, bytes]:
    """Return the address and the content. The loader ignores the stated size, so it may be wrong in a working file."""
    values = dict(layout.tags)
    if _STRTAB not in values or _STRSZ not in values:
        raise ValueError("it has no string table")
    address, size = values[_STRTAB], values[_STRSZ]
    strings = layout.read_memory(address, size)
    described = {section.size for section in layout.stored_sections if section.address == address}
    if not strings.endswith(b"\0") or (layout.sections and described != {size}):
        raise ValueError("its string table is not of the stated size")
    return address, strings


def _new_segment(layout: EditableElf, offset: int, address: int, used: int) -> Iterator[tuple[int, bytes]]:
    segments, skipped = list(layout.segments), _rounded(used, 8)
    note = next((segment for segment in segments if segment.kind == elf.NOTE), None)
    size = used if note else skipped + (len(segments) + 1) * SEGMENT_ROW.size
    added = Segment(elf.LOAD, _READABLE, offset, address, address, size, size, layout.page)
    segments.insert(segments.index(layout.loads[-1]) + 1, added)  # loadable segments must stand in order
    if note:
        segments.remove(note)
        yield layout.segments_at, elf.segment_table(segments)
    else:
        yield offset + skipped, elf.segment_table(segments, moved_to=(offset + skipped, address + skipped))
        yield elf.SEGMENTS_AT, struct.pack("<Q", offset + skipped)
        yield elf.SEGMENT_COUNT_AT, struct.pack("<H", len(segments))


def _rounded(number: int, step: int) -> int:
    return -(-number // step) * step
