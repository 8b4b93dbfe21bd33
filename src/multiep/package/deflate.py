"""Deflate on several threads, in blocks of a fixed size that can also be inflated each by itself.

ISA-L is faster than zlib-ng, but its bytes depend on the processor, and packages must be reproducible.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO

from zlib_ng import zlib_ng

from multiep.package.members import CHUNK, Member
from multiep.package.threads import Ordered

BLOCK = CHUNK
_RAW, _MEMORY_LEVEL = -15, 9
_THOROUGH, _QUICK = 6, 2


class Deflater:
    """A file to write plain bytes to. One raw deflate stream comes out."""

    def __init__(self, output: IO[bytes]) -> None:
        self.crc = self.size = 0
        self.blocks: list[int] = []  # their packed sizes
        self._output, self._buffer, self._level = output, bytearray(), _THOROUGH
        self.work = Ordered(self._store)

    def expect(self, member: Member) -> None:
        self._level = _QUICK if member.is_bulky else _THOROUGH

    def write(self, data: bytes) -> int:
        self.crc, self.size = zlib_ng.crc32(data, self.crc), self.size + len(data)
        if len(data) == BLOCK and not self._buffer:  # the usual case needs no copy
            self._submit(data)
            return len(data)
        self._buffer += data
        while len(self._buffer) >= BLOCK:
            self._submit(self._buffer[:BLOCK])
            del self._buffer[:BLOCK]
        return len(data)

    def finish(self) -> None:
        self._submit(self._buffer, is_last=True)

    def _submit(self, block: bytes | bytearray, *, is_last: bool = False) -> None:
        self.work.submit(partial(_deflated, block, self._level, is_last))

    def _store(self, packed: bytes) -> None:
        self.blocks.append(self._output.write(packed))


@contextmanager
def deflating(output: IO[bytes]) -> Iterator[Deflater]:
    deflater = Deflater(output)
    with deflater.work:
        yield deflater
        deflater.finish()


def inflated(packed: bytes, is_last: bool) -> bytes:
    """One block. Raises ValueError unless it could stand at that place in a stream."""
    inflater = zlib_ng.decompressobj(_RAW)
    try:
        block = inflater.decompress(packed, BLOCK + 1)
    except zlib_ng.error as error:  # type: ignore[misc]  # its stub declares an instance
        raise ValueError(str(error)) from error
    # An empty stored block ends all but the last, which is what lets the next start on a whole byte.
    is_whole = is_last or (len(block) == BLOCK and packed.endswith(b"\0\0\xff\xff"))
    if inflater.eof != is_last or inflater.unused_data or not is_whole:
        raise ValueError("a block does not end where it should")
    return block


def _deflated(block: bytes | bytearray, level: int, is_last: bool) -> bytes:
    compressor = zlib_ng.compressobj(level, zlib_ng.DEFLATED, _RAW, _MEMORY_LEVEL)
    return compressor.compress(block) + compressor.flush(zlib_ng.Z_FINISH if is_last else zlib_ng.Z_SYNC_FLUSH)
