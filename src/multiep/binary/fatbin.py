"""Parses a section of NVIDIA's fat binaries, from its headers alone.

nvcc writes one container for each source file, with one entry of machine code or PTX for each architecture.
"""

import os
import struct
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO

from msgspec import Struct

from multiep.binary.raw import FileRange

MAGIC, VERSION, ENTRY_VERSION = 0xBA55ED50, 1, 0x101
PTX, CUBIN = 1, 2  # kinds of entry
CONTAINER = struct.Struct("<IHHQ")  # magic, version, header size, payload size
ENTRY = struct.Struct("<HHIQ8xHHI8xQ")  # kind, version, header size, payload size, PTX's minor and major, SM, flags
# The fields of ENTRY. It is a plain tuple, since a library has tens of thousands.
Entry = tuple[int, int, int, int, int, int, int, int]
_MAGIC_BYTES, _ENTRY_SIZE, _WINDOW = MAGIC.to_bytes(4, "little"), ENTRY.size, 128


class Container(Struct, frozen=True):
    offset: int
    version: int
    header_size: int
    payload_size: int
    entries: list[Entry]  # they follow each other from the payload's start, and stop short at one that is damaged


def containers(file: IO[bytes], position: int, size: int) -> Iterator[Container]:
    """Yield the containers in a range of the file, and pass over whatever lies between them."""
    end, read = min(position + size, file.seek(0, 2)), _reader(file)
    while position + CONTAINER.size <= end:
        window = read(_WINDOW, position)[: end - position]
        at = window.find(_MAGIC_BYTES)
        if at < 0 or at + CONTAINER.size > len(window):
            position += at if at > 0 else _WINDOW - len(_MAGIC_BYTES)
            continue
        _, version, header_size, payload_size = CONTAINER.unpack_from(window, at)
        start, skipped = position + at, max(header_size, CONTAINER.size)
        place, header, entries = start + skipped, window[at + skipped :], []  # the window may hold the first entry
        position = min(place + payload_size, end)
        while place + _ENTRY_SIZE <= position:
            entry = ENTRY.unpack_from(header if len(header) >= _ENTRY_SIZE else read(_ENTRY_SIZE, place))
            if entry[2] < _ENTRY_SIZE:
                break
            entries.append(entry)
            place, header = place + entry[2] + entry[3], b""
        yield Container(start, version, header_size, payload_size, entries)


def _reader(file: IO[bytes]) -> Callable[[int, int], bytes]:
    """Return a function of a size and an offset. The headers are thousands and far apart, so each call counts."""
    if sys.platform != "win32":
        return partial(os.pread, file.fileno())
    whole = FileRange(file)
    return lambda size, offset: whole[offset : offset + size]
