"""Lists the members of an `ar` archive, which is the container of static libraries and Debian packages."""

import re
from collections.abc import Iterator
from typing import IO, NamedTuple

MAGIC = b"!<arch>\n"
# The name, then the time, owner, group and mode, then the size.
_HEADER = re.compile(rb"(.{16}).{32}(?=.{10}`\n) *(\d+) *`\n", re.DOTALL)
_HEADER_SIZE = 60


class Member(NamedTuple):
    name: str  # GNU's and Microsoft's tools write a long name as `/` and a number
    offset: int
    size: int


def members(file: IO[bytes], start: int, end: int) -> Iterator[Member]:
    """Yield each member of the archive that fills this range of the file. Raise ValueError if it is damaged."""
    file.seek(start)
    if file.read(len(MAGIC)) != MAGIC:
        raise ValueError("it is not an `ar` archive")
    position = start + len(MAGIC)
    while position < end:
        file.seek(position)
        header = _HEADER.fullmatch(file.read(_HEADER_SIZE))
        if header is None:
            raise ValueError(f"it is damaged or cut short at byte {position:,}")
        name, offset, size = header[1].rstrip(), position + _HEADER_SIZE, int(header[2])
        if offset + size > end:
            raise ValueError(f"it is cut short: {end:,} bytes of at least {offset + size:,}")
        position = offset + size + size % 2
        if name.startswith(b"#1/"):  # Apple's and BSD's tools put a long name before the content
            length = min(abs(int(name[3:])), size)
            name, offset, size = file.read(min(length, 4096)).rstrip(b"\0"), offset + length, size - length
        yield Member(name.decode(errors="replace"), offset, size)
