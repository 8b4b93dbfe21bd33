"""Reads 7z archives."""

import io
import lzma
import struct
import subprocess
import zlib
from collections.abc import Iterator, Mapping
from itertools import accumulate
from pathlib import Path
from typing import IO, Any, cast

import py7zr
from py7zr.archiveinfo import HeaderStreamsInfo, StreamsInfo, read_uint64
from py7zr.io import BytesIOFactory
from py7zr.properties import COMPRESSION_METHOD, MAGIC_7Z, PROPERTY

from multiep.core.errors import MultiepError, UsageError
from multiep.core.process import find_program
from multiep.core.unpack.destination import LONGEST_LINK, Destination, chunks_of, require_short_index

_START = struct.Struct("<12xQQI")  # the offset, the size and the CRC-32 of the list of entries


def read_7z(archive: Path, into: Destination) -> None:
    try:
        with archive.open("rb") as stream:
            into.budget.require(archive, _count_entries(_index_of(archive, stream)))
        # Given a path, py7zr opens it again in threads and never closes those files.
        with archive.open("rb") as stream, py7zr.SevenZipFile(stream) as opened:
            if opened.sig_header.version[0] != b"\0":
                raise ValueError("its format version is unknown")
            entries: list[Any] = list(opened.files)
            into.admit([(entry.filename, entry.uncompressed or 0) for entry in entries])
            entries = [entry for entry in entries if not entry.is_directory and into.wanted(entry.filename)]
            for entry in entries:
                into.path_of(entry.filename)
            try:
                opened.extract(into.folder, targets=[entry.filename for entry in entries if not entry.is_symlink])
                _read_links(opened, [entry.filename for entry in entries if entry.is_symlink], into)
            except py7zr.exceptions.UnsupportedCompressionMethodError:
                _with_7zip(archive, into)
            else:
                if opened.header.main_streams:
                    _check_lzma_ends(stream, opened.header.main_streams)
    except py7zr.exceptions.PasswordRequired as error:
        raise ValueError("it needs a password") from error
    except (MultiepError, OSError):
        raise
    except Exception as error:  # on bad headers py7zr raises nearly every type there is
        raise ValueError(str(error) or repr(error)) from error


def _index_of(archive: Path, stream: IO[bytes]) -> bytes:
    """Return the list of entries, decoded to the end of its stream. py7zr stops early, and misses damage there."""
    start = stream.read(_START.size)
    if len(start) < _START.size or not start.startswith(MAGIC_7Z):
        raise ValueError("it is cut short, or is not a 7z file")
    offset, size, crc = _START.unpack(start)
    require_short_index(archive, size)
    stream.seek(_START.size + offset)
    if zlib.crc32(index := stream.read(size)) != crc:
        raise ValueError("it is damaged or cut short")
    if not index.startswith(PROPERTY.ENCODED_HEADER):
        return index
    packing: Any = HeaderStreamsInfo.retrieve(io.BytesIO(index[1:]))
    coder, *others = packing.unpackinfo.folders[0].coders
    size = packing.unpackinfo.folders[0].unpacksizes[-1]
    require_short_index(archive, size, is_packed=True)
    if others or coder["method"] not in (COMPRESSION_METHOD.LZMA, COMPRESSION_METHOD.LZMA2):
        return b""  # as with a password; py7zr will say
    stream.seek(_START.size + packing.packinfo.packpos)
    return b"".join(_decoded(stream, packing.packinfo.packsizes[0], coder, size))


def _check_lzma_ends(stream: IO[bytes], packing: Any) -> None:
    """Check each stream's end, since py7zr stops at its last file. Plain LZMA, as from bsdtar, is decoded again."""
    folders, sizes = packing.unpackinfo.folders, packing.packinfo.packsizes
    starts = accumulate(sizes, initial=_START.size + packing.packinfo.packpos)
    for folder, packed_size, start in zip(folders, sizes, starts, strict=False):
        if folder.coders[0]["method"] == COMPRESSION_METHOD.LZMA:
            stream.seek(start)
            for _ in _decoded(stream, packed_size, folder.coders[0], folder.unpacksizes[0]):
                pass
        elif folder.coders[0]["method"] == COMPRESSION_METHOD.LZMA2:
            stream.seek(start + packed_size - 1)
            if stream.read(1) != b"\0":
                raise ValueError("a compressed stream in it has no end")


def _decoded(stream: IO[bytes], packed_size: int, coder: Mapping[str, Any], size: int) -> Iterator[bytes]:
    if coder["method"] == COMPRESSION_METHOD.LZMA:
        decoder = lzma.LZMADecompressor(lzma.FORMAT_ALONE)
        decoder.decompress(coder["properties"] + struct.pack("<Q", size))
    else:
        filters = [{"id": lzma.FILTER_LZMA2, "dict_size": max(size, 4096)}]
        decoder = lzma.LZMADecompressor(lzma.FORMAT_RAW, filters=filters)
    for packed in chunks_of(stream, packed_size):
        while not decoder.eof and size >= 0 and (packed or not decoder.needs_input):
            yield (plain := decoder.decompress(packed, 1 << 20))
            packed, size = b"", size - len(plain)
    if size or not decoder.eof:
        raise ValueError("a compressed stream in it is damaged")


def _count_entries(index: bytes) -> int:
    """Read the stated number of entries. py7zr would first spend a kilobyte of memory on each."""
    if not index.startswith(PROPERTY.HEADER):
        return 0
    stream = io.BytesIO(index)
    stream.seek(1)
    if (part := stream.read(1)) == PROPERTY.MAIN_STREAMS_INFO:
        StreamsInfo.retrieve(stream)
        part = stream.read(1)
    return read_uint64(stream) if part == PROPERTY.FILES_INFO else 0


def _read_links(opened: py7zr.SevenZipFile, names: list[str], into: Destination) -> None:
    if not names:
        return
    memory = BytesIOFactory(LONGEST_LINK)
    opened.reset()
    opened.extract(targets=names, factory=memory)
    for name, content in memory.products.items():
        content.seek(0)
        into.link_from_content(name, [content.read(LONGEST_LINK)])


def _with_7zip(archive: Path, into: Destination) -> None:
    """7-Zip chooses filters for DLLs that py7zr lacks. It only decodes here: we write the files."""
    program = next(filter(None, map(find_program, ("7zz", "7z", "7za"))), None)
    if program is None:
        raise UsageError(f"{archive} uses a method that only 7-Zip itself reads.", "Install 7-Zip, or unpack it first.")
    with py7zr.SevenZipFile(archive) as opened:
        entries: list[Any] = [file for file in opened.files if not file.is_directory]
    command = [program, "x", "-so", "-p-", "--", str(archive)]
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as child:
        for entry in entries:
            content = chunks_of(cast(IO[bytes], child.stdout), entry.uncompressed or 0)
            if into.wanted(entry.filename) and entry.is_symlink:
                into.link_from_content(entry.filename, content)
            elif into.wanted(entry.filename):
                into.write(entry.filename, content, entry.posix_mode or 0)
            for _ in content:
                pass
    if child.returncode:
        raise ValueError(f"7-Zip found it damaged (exit code {child.returncode})")
