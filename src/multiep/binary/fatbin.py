"""Parses a section of NVIDIA's fat binaries, from its headers alone.

nvcc writes one container for each source file, with one entry of machine code or PTX for each architecture.
"""

import struct
from collections.abc import Iterator
from typing import IO, NamedTuple

MAGIC, VERSION, ENTRY_VERSION = 0xBA55ED50, 1, 0x101
PTX, CUBIN = 1, 2  # kinds of entry
CONTAINER = struct.Struct("<IHHQ")  # magic, version, header size, payload size
ENTRY = struct.Struct("<HHIQ8xHHI8xQ")  # kind, version, header size, payload size, PTX's minor and major, SM, flags
# The fields of ENTRY. It is a plain tuple, since a library has tens of thousands.
Entry = tuple[int, int, int, int, int, int, int, int]
_MAGIC_BYTES, _WINDOW = MAGIC.to_bytes(4, "little"), 512


class Container(NamedTuple):
    offset: int
    version: int
    header_size: int
    payload_size: int
    entries: list[Entry]  # they follow each other from the payload's start, and stop short at one that is damaged


def containers(file: IO[bytes], position: int, size: int) -> Iterator[Container]:
    """Yield the containers in a range of the file, and pass over whatever lies between them."""
    end = min(position + size, file.seek(0, 2))
    while position + CONTAINER.size <= end:
        file.seek(position)
        window = file.read(min(_WINDOW, end - position))
        at = window.find(_MAGIC_BYTES)
        if at < 0 or at + CONTAINER.size > len(window):
            position += at if at > 0 else _WINDOW - len(_MAGIC_BYTES)
            continue
        _, version, header_size, payload_size = CONTAINER.unpack_from(window, at)
        start = position + at
        first = start + max(header_size, CONTAINER.size)
        position = min(first + payload_size, end)
        yield Container(start, version, header_size, payload_size, _entries(file, first, position))


def _entries(file: IO[bytes], position: int, end: int) -> list[Entry]:
    entries, size = [], ENTRY.size
    while position + size <= end:
        file.seek(position)
        entry = ENTRY.unpack(file.read(size))
        if entry[2] < size:
            break
        entries.append(entry)
        position += entry[2] + entry[3]
    return entries
