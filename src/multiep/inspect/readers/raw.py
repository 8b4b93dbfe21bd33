"""Small reads that all three formats need."""

import mmap

from multiep.inspect.facts import DamagedError

_LONGEST_NAME = 65536


def text_at(data: mmap.mmap, offset: int) -> str:
    end = data.find(b"\0", offset, offset + _LONGEST_NAME)
    if end < 0:
        raise DamagedError("a name in its tables has no end")
    return data[offset:end].decode("utf-8", "replace")


def require_length(data: mmap.mmap, needed: int) -> None:
    if needed > len(data):
        raise DamagedError(f"it is cut short: {len(data):,} bytes of at least {needed:,}")
