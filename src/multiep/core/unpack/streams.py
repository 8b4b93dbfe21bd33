"""Decompresses gzip, bzip2, xz and Zstandard to the file's last byte, verifying every checksum."""

import bz2
import gzip
import io
import lzma
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any, cast

_CHUNK = 1 << 16


@contextmanager
def decompressed(file: IO[bytes]) -> Iterator[IO[bytes]]:
    """Yield a file's plain content, which may be read and skipped forwards."""
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    decoders: dict[bytes, Callable[[], Any]] = {
        rb"BZh[1-9]1AY&SY": bz2.BZ2Decompressor,
        rb"\xfd7zXZ\0|\x5d\0\0": lzma.LZMADecompressor,
        rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": zstd.ZstdDecompressor,
    }
    head = file.read(10)
    file.seek(0)
    stream: object = file
    if re.match(rb"\x1f\x8b\x08[\x00-\x1f]", head):
        stream = gzip.GzipFile(fileobj=file, mode="rb")
    elif decoder := next((decoder for magic, decoder in decoders.items() if re.match(magic, head, re.DOTALL)), None):
        stream = io.BufferedReader(_Streams(file, decoder), _CHUNK)
    try:
        with cast(IO[bytes], stream) as plain:
            yield plain
    except zstd.ZstdError as error:
        raise ValueError(str(error)) from error


class _Streams(io.RawIOBase):
    """Reads compressed streams that follow each other.

    Python's own readers ignore whatever follows the last good stream, and fail on the zeros with which bsdtar pads
    what it writes to a pipe.
    """

    def __init__(self, file: IO[bytes], new_decoder: Callable[[], Any]) -> None:
        self._file, self._new_decoder, self._decoder, self._position = file, new_decoder, new_decoder(), 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        target = offset + self._position * (whence == io.SEEK_CUR)
        if target < self._position or whence == io.SEEK_END:
            raise ValueError("its entries overlap")
        while self._position < target and self.read(min(target - self._position, _CHUNK)):
            pass
        return self._position

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        plain = b""
        while buffer and not plain:
            packed = b""
            if self._decoder.eof:
                if not (packed := self._after_padding(self._decoder.unused_data)):
                    break
                self._decoder = self._new_decoder()
            elif self._decoder.needs_input and not (packed := self._file.read(_CHUNK)):
                raise ValueError("it is cut short")
            plain = self._decoder.decompress(packed, len(buffer))
        buffer[: len(plain)] = plain
        self._position += len(plain)
        return len(plain)

    def _after_padding(self, unused: bytes) -> bytes:
        """Return the first bytes of the next stream, or nothing at the file's end."""
        packed, end = unused.lstrip(b"\0"), self._file.tell() - len(unused)
        while not packed and (more := self._file.read(_CHUNK)):
            packed = more.lstrip(b"\0")
        following = self._file.tell() - len(packed)
        if following != end and following % 4:
            raise ValueError("it has stray bytes after a compressed stream")
        return packed
