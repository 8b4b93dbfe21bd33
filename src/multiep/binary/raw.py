"""Holds what the parsers of all binary formats share."""

from __future__ import annotations

import mmap
import struct
from collections.abc import Iterable
from typing import IO, Any, Protocol

_LONGEST_NAME = 65536
_MOST_TABLE_BYTES = 1 << 28


class DamagedError(ValueError):
    """Reports a file that starts like a binary and cannot be read as one."""


class Bytes(Protocol):
    """What a parser reads from: bytes, a mapped file or a `FileRange`."""

    def __len__(self) -> int: ...

    def __getitem__(self, part: slice, /) -> bytes: ...


class FileRange:
    """A part of an open file, read piece by piece. Through a mapping, each header would bring in the pages near it."""

    def __init__(self, file: IO[bytes], start: int = 0, size: int | None = None) -> None:
        self._file, self._start = file, start
        self._size = file.seek(0, 2) - start if size is None else size

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, part: slice, /) -> bytes:
        first, end, _ = part.indices(self._size)
        self._file.seek(self._start + first)
        return self._file.read(max(end - first, 0))


class Names:
    """Reads a file's names, within a budget: broken tables can point at the same bytes millions of times."""

    def __init__(self, data: mmap.mmap | bytes) -> None:
        self._data = data
        self._left = min(16 * len(data), _MOST_TABLE_BYTES)

    def at(self, offset: int) -> str:
        end = self._data.find(b"\0", offset, offset + _LONGEST_NAME)
        if end < 0:
            raise DamagedError("a name in its tables has no end")
        self.spend(end - offset + 8)
        return self._data[offset:end].decode("utf-8", "replace")

    def at_each(self, offsets: Iterable[int]) -> list[str]:
        """Do as `at` does for a table's thousands of names, in half the time."""
        data, find, names = self._data, self._data.find, []
        for offset in offsets:
            end = find(b"\0", offset, offset + _LONGEST_NAME)
            self._left -= end - offset + 8
            names.append(self.at(offset) if end < 0 or self._left < 0 else data[offset:end].decode("utf-8", "replace"))
        return names

    def spend(self, size: int) -> None:
        self._left -= size
        if self._left < 0:
            raise DamagedError("its tables refer to the same bytes without end")


def require_length(data: Bytes, needed: int) -> None:
    if needed > len(data):
        raise DamagedError(f"it is cut short: {len(data):,} bytes of at least {needed:,}")


def read_at(data: Bytes, offset: int, size: int) -> bytes:
    require_length(data, offset + size)
    return data[offset : offset + size]


def unpack_at(data: Bytes, offset: int, fields: str) -> tuple[Any, ...]:
    return struct.unpack(fields, read_at(data, offset, struct.calcsize(fields)))


def read_table(data: Bytes, offset: int, row: struct.Struct, count: int) -> list[tuple[Any, ...]]:
    return list(row.iter_unpack(read_at(data, offset, row.size * count)))
