"""Compresses on several threads, in blocks of a fixed size, so that no output depends on the number of threads.

Bulky files go through libdeflate and the rest through zlib-ng. ISA-L is faster than both, but its bytes depend on
the processor, and packages must be reproducible.
"""

import os
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from typing import IO, Generic, Self, TypeVar

import deflate
from zlib_ng import zlib_ng

from multiep.pipeline.members import CHUNK, Member

_Data = TypeVar("_Data", bytes, bytearray)
BLOCK = CHUNK
_RAW, _MEMORY_LEVEL = -15, 9
_THOROUGH, _QUICK = 6, 1  # the levels of zlib-ng and of libdeflate
_PIECE = 0xFFFF  # the most that libdeflate puts into one deflate block at that level
_EMPTY_STORED, _EMPTY_FINAL = b"\0\0\xff\xff", b"\3\0"  # the first without its three header bits, which are zero
_FINAL_BYTE = b"\1\1\0\xfe\xff!"  # a final stored block of one byte
_PIECES_AT_ONCE = 16


class Ordered(Generic[_Data]):
    """Runs jobs, and hands each result to `take`. Few wait at a time, which bounds the memory."""

    def __init__(self, take: Callable[[_Data], object], most_threads: int = 8) -> None:
        self._take: Callable[[_Data], object] = take
        self._threads = min(os.cpu_count() or 1, most_threads)
        self._pool = ThreadPoolExecutor(self._threads)
        self._pending: deque[Future[_Data]] = deque()
        self.is_abandoned = False  # a long job looks at this, so that Ctrl-C need not wait for it

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *details: object) -> None:
        try:
            if failure is None:
                self._drain(0)
        finally:
            self.is_abandoned = True
            self._pool.shutdown(cancel_futures=True)

    def submit(self, job: Callable[[], _Data]) -> None:
        self._pending.append(self._pool.submit(job))
        self._drain(2 * self._threads)

    def _drain(self, keep: int) -> None:
        while len(self._pending) > keep:
            self._take(self._pending.popleft().result())


class Deflater:
    """Takes plain bytes as a file does, and writes one raw deflate stream."""

    def __init__(self, output: IO[bytes]) -> None:
        self.crc = self.size = 0
        self._buffer, self._compress = bytearray(), _thoroughly
        self.work = Ordered[bytes](output.write)

    def expect(self, member: Member) -> None:
        self._compress = _quickly if member.is_bulky else _thoroughly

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
        self.work.submit(partial(self._compress, block, is_last))


@contextmanager
def deflating(output: IO[bytes]) -> Iterator[Deflater]:
    deflater = Deflater(output)
    with deflater.work:
        yield deflater
        deflater.finish()


def _thoroughly(block: bytes | bytearray, is_last: bool) -> bytes:
    compressor = zlib_ng.compressobj(_THOROUGH, zlib_ng.DEFLATED, _RAW, _MEMORY_LEVEL)
    return compressor.compress(block) + compressor.flush(zlib_ng.Z_FINISH if is_last else zlib_ng.Z_SYNC_FLUSH)


def _quickly(block: bytes | bytearray, is_last: bool) -> bytes:
    view = memoryview(block)
    pieces = (_unfinished(view[start : start + _PIECE]) for start in range(0, len(view), _PIECE))
    return b"".join(pieces) + _EMPTY_FINAL * is_last


def _unfinished(piece: memoryview) -> bytearray:
    """Deflate a piece so that more can follow it, as zlib's sync flush does. libdeflate only writes whole streams.

    A stream of one deflate block has its "final" flag in the first bit. With that cleared, an empty stored block
    brings the stream to a byte's boundary.
    """
    packed: bytearray = deflate.deflate_compress(piece, _QUICK)
    if not packed[0] & 1:  # many short matches make it start a second block
        return _unfinished(piece[: len(piece) // 2]) + _unfinished(piece[len(piece) // 2 :])
    packed[0] &= ~1
    # The stored block's header fits into the last byte if its top three bits are padding. Zeros there may also be
    # the end of a code, and only inflating tells.
    if packed[-1] < 0x20:
        with suppress(deflate.DeflateError):
            deflate.deflate_decompress(packed + _EMPTY_STORED + _EMPTY_FINAL, len(piece))
            return packed + _EMPTY_STORED
    return packed + b"\0" + _EMPTY_STORED


def crc_if_equal(packed: IO[bytes], source: IO[bytes]) -> int | None:
    """Inflate the stream of a bulky file on several threads. Return the CRC-32 if it is that file, and else None.

    The stream is cut after empty stored blocks. Data may look like one, so None does not prove a difference.
    """
    crc = 0

    def take(plain: bytearray) -> None:
        nonlocal crc
        if plain != source.read(len(plain)):
            raise ValueError
        crc = zlib_ng.crc32(plain, crc)

    try:
        with Ordered(take) as work:
            for part in _parts(packed):
                work.submit(partial(_inflated, part))
    except (ValueError, deflate.DeflateError):
        return None
    return None if source.read(1) else crc


def _parts(packed: IO[bytes]) -> Iterator[bytes]:
    rest = b""
    while more := packed.read(BLOCK):
        *pieces, rest = (rest + more).split(_EMPTY_STORED)
        for start in range(0, len(pieces), _PIECES_AT_ONCE):
            yield _EMPTY_STORED.join([*pieces[start : start + _PIECES_AT_ONCE], _FINAL_BYTE])
    if rest != _EMPTY_FINAL:
        raise ValueError


def _inflated(part: bytes) -> bytearray:
    """Inflate a part, less the byte that was added. One that ends before that byte comes out too short to be equal."""
    plain: bytearray = deflate.deflate_decompress(part, _PIECES_AT_ONCE * _PIECE + 1)
    del plain[-1:]
    return plain
