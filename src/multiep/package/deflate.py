"""Deflate on several threads. The blocks have a fixed size, so the bytes do not depend on the number of threads."""

import os
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from typing import IO

from zlib_ng import zlib_ng

_BLOCK, _WINDOW, _LEVEL = 4 << 20, 32 << 10, 6
_THREADS = min(os.cpu_count() or 1, 8)


class Deflater:
    """A file to write plain bytes to. One raw deflate stream comes out."""

    def __init__(self, output: IO[bytes]) -> None:
        self.crc = self.size = 0
        self._output, self._pool = output, ThreadPoolExecutor(_THREADS)
        self._pending: deque[Future[bytes]] = deque()
        self._buffer, self._history = bytearray(), b""

    def __enter__(self) -> "Deflater":
        return self

    def __exit__(self, failure: object, *details: object) -> None:
        try:
            if failure is None:
                self._submit(bytes(self._buffer), is_last=True)
                self._drain(0)
        finally:
            self._pool.shutdown(cancel_futures=True)

    def write(self, data: bytes) -> int:
        self.crc, self.size = zlib_ng.crc32(data, self.crc), self.size + len(data)
        self._buffer += data
        while len(self._buffer) >= _BLOCK:
            self._submit(bytes(memoryview(self._buffer)[:_BLOCK]), is_last=False)
            del self._buffer[:_BLOCK]
            self._drain(2 * _THREADS)
        return len(data)

    def _submit(self, block: bytes, *, is_last: bool) -> None:
        self._pending.append(self._pool.submit(_compressed, block, self._history, is_last))
        self._history = block[-_WINDOW:]

    def _drain(self, keep: int) -> None:
        while len(self._pending) > keep:
            self._output.write(self._pending.popleft().result())


def _compressed(block: bytes, history: bytes, is_last: bool) -> bytes:
    compressor = zlib_ng.compressobj(_LEVEL, zlib_ng.DEFLATED, -15, zdict=history)
    return compressor.compress(block) + compressor.flush(zlib_ng.Z_FINISH if is_last else zlib_ng.Z_SYNC_FLUSH)
