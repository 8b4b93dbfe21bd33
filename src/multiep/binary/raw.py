"""Holds what the parsers of all binary formats share."""

from __future__ import annotations

import mmap

_LONGEST_NAME = 65536
_MOST_TABLE_BYTES = 1 << 28


class DamagedError(Exception):
    """Reports a file that starts like a binary and cannot be read as one."""


class Names:
    """Reads a file's names, within a budget: broken tables can point at the same bytes millions of times."""

    def __init__(self, data: mmap.mmap) -> None:
        self._data = data
        self._left = min(16 * len(data), _MOST_TABLE_BYTES)

    def at(self, offset: int) -> str:
        end = self._data.find(b"\0", offset, offset + _LONGEST_NAME)
        if end < 0:
            raise DamagedError("a name in its tables has no end")
        self.spend(end - offset + 8)
        return self._data[offset:end].decode("utf-8", "replace")

    def spend(self, size: int) -> None:
        self._left -= size
        if self._left < 0:
            raise DamagedError("its tables refer to the same bytes without end")


def require_length(data: mmap.mmap, needed: int) -> None:
    if needed > len(data):
        raise DamagedError(f"it is cut short: {len(data):,} bytes of at least {needed:,}")
