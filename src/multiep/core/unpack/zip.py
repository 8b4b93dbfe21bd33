"""Reads zip archives.

`zipfile` verifies each entry's checksum. It does not notice that the central directory has lost entries or contradicts
their own headers, and it lacks Deflate64, which Windows uses for large files. This module adds those.
"""

import copy
import stat
import struct
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote

from multiep.core.unpack.destination import Destination, chunks_of, require_short_index

_LOCAL_HEADER = struct.Struct("<4s2xHH4xIIIHH")  # signature, flags, method, CRC, both sizes, name and extra lengths
_CENTRAL_LENGTHS = struct.Struct("<28xHHH12x")  # of the name, the extra fields and the comment
# The Zip64 end record (its length, two counts, the directory's size and offset), its locator, and the plain record.
_ZIP64_END = struct.Struct("<4xQ12x4Q" + "8xQ4x" + "4xIHHII")
_ENCRYPTED, _SIZES_FOLLOW, _UTF8_NAME = 0x1, 0x8, 0x800
_IN_ZIP64, _ZIP64_FIELD = 0xFFFFFFFF, 1
_DEFLATE64 = 9
_SHORTEST_DESCRIPTOR = 12  # the CRC and the sizes, where they follow the data
_UNIX_SYSTEMS = (3, 19)  # Unix and macOS, as an entry names the system that wrote it
# How many bytes are inflated at once. One byte can become 1,000, and in Deflate64 30,000.
_PIECES = {zipfile.ZIP_DEFLATED: 1 << 15, _DEFLATE64: 1 << 11}


def read_zip(archive: Path, into: Destination, decode_name: Callable[[str], str] = str) -> None:
    with checked_zip(archive, into) as opened:
        for entry in opened.infolist():
            name = decode_name(entry.filename)
            if name.endswith(("/", "\\")):
                if entry.file_size:
                    raise ValueError(f"the header of its folder '{name}' is damaged")
                continue
            if not into.wanted(name):
                continue
            if stat.S_ISLNK(entry.external_attr >> 16):
                into.link_from_content(name, content_of(opened, entry))
            else:
                into.write(name, content_of(opened, entry), entry.external_attr >> 16)


def read_opc(archive: Path, into: Destination) -> None:
    """Read a NuGet or MSIX package. The Open Packaging Conventions escape names as URLs do."""
    read_zip(archive, into, unquote)


@contextmanager
def checked_zip(archive: Path, into: Destination) -> Iterator[zipfile.ZipFile]:
    """Open a zip, after comparing its central directory with its end record and with each entry's header."""
    with archive.open("rb") as file:
        # `zipfile` reads the end record, in its Zip64 form too, but has no public name for it.
        end = zipfile._EndRecData(file)  # type: ignore[attr-defined]
        if not end:
            raise ValueError("it is cut short, or is not a zip file")
        _, disk, directory_disk, _, count, directory_size, stated_start, *_ = end
        if {disk, directory_disk} - {0, 0xFFFF}:
            raise ValueError("it is damaged, or is the last part of a split zip")
        into.budget.require(archive, count)
        require_short_index(archive, directory_size)
        if directory_size > _CENTRAL_LENGTHS.size * 0xFFFF:  # without Zip64, the count says nothing past this
            file.seek(max(0, end[-1] - directory_size))  # from the end record's own place
            into.budget.require(archive, file.read(directory_size).count(b"PK\1\2"))
        with zipfile.ZipFile(file) as opened:
            for entry in opened.infolist():
                # From Python 3.12 on, `filename` may come from an extra field that holds the name in UTF-8.
                is_unmarked = not entry.flag_bits & _UTF8_NAME and entry.filename == entry.orig_filename
                if is_unmarked and entry.create_system in _UNIX_SYSTEMS:
                    # These store a name's own bytes, as tar does, and `zipfile` has read them as code page 437.
                    entry.filename = entry.filename.encode("cp437").decode(errors="surrogateescape")
            # Without Zip64, some writers let the count wrap around, and others leave it at its highest value.
            if count != 0xFFFF and (len(opened.infolist()) - count) % 0x10000:
                raise ValueError(f"its directory is damaged: it lists {len(opened.infolist())} of {count} entries")
            into.budget.require(archive, len(opened.infolist()), sum(entry.file_size for entry in opened.infolist()))
            _check_directory_end(file, opened, directory_size)
            entries = sorted(opened.infolist(), key=lambda entry: entry.header_offset)
            starts = [*(entry.header_offset for entry in entries), opened.start_dir]
            for entry, next_start in zip(entries, starts[1:], strict=True):
                _check_local_header(file, entry, next_start)
            file.seek(0)
            # Other bytes may come first, as in a self-extractor. Another zip's entries would go unread.
            if opened.start_dir > stated_start and file.read(4) == b"PK\3\4":
                raise ValueError("it starts with another zip: two were joined, or a download began again")
            into.admit([(entry.filename, entry.file_size) for entry in opened.infolist()])
            yield opened


def _check_directory_end(file: IO[bytes], opened: zipfile.ZipFile, size: int) -> None:
    """Check that the directory's last entry ends with the directory, and that the records after it agree."""
    file.seek(opened.start_dir)
    directory, position = file.read(size), 0
    while position < size:
        position += _CENTRAL_LENGTHS.size + sum(_CENTRAL_LENGTHS.unpack_from(directory, position))
    if position != size:
        raise ValueError("its directory is damaged")
    records = file.read(_ZIP64_END.size)
    if records.startswith(b"PK\6\6"):
        length, *wide, record_at, disks, count, also_count, short_size, short_at = _ZIP64_END.unpack(records)
        short = zip(
            (count, also_count, short_size, short_at), wide, (0xFFFF, 0xFFFF, _IN_ZIP64, _IN_ZIP64), strict=True
        )
        is_placed = length == 44 and record_at == wide[3] + size and disks in (0, _IN_ZIP64)
        if not is_placed or any(own not in allowed for own, *allowed in short):
            raise ValueError("its Zip64 end records are damaged")


def _check_local_header(file: IO[bytes], entry: zipfile.ZipInfo, next_start: int) -> None:
    file.seek(entry.header_offset)
    signature, flags, method, *stated, name_length, extra_length = _LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))
    name, extra = file.read(name_length), _extra_fields(file.read(extra_length))
    if extra and _IN_ZIP64 in stated[1:]:
        wide = extra.get(_ZIP64_FIELD, b"")
        for place in (2, 1):  # the field has only the sizes that the header leaves to it, the unpacked one first
            if stated[place] == _IN_ZIP64:
                stated[place], wide = int.from_bytes(wide[:8], "little") if wide else -1, wide[8:]
    listed = (entry.CRC, entry.compress_size, entry.file_size)
    is_same = flags & _SIZES_FOLLOW or tuple(stated) == listed
    if (
        (signature, method, flags & _ENCRYPTED) != (b"PK\3\4", entry.compress_type, entry.flag_bits & _ENCRYPTED)
        or not is_same
        or extra is None
        or name.decode("utf-8" if entry.flag_bits & _UTF8_NAME else "cp437", "replace") != entry.orig_filename
        or (entry.CRC and not entry.file_size)
        or file.tell() + entry.compress_size + (_SHORTEST_DESCRIPTOR if flags & _SIZES_FOLLOW else 0) > next_start
    ):
        raise ValueError(f"the header of its entry '{entry.filename}' is damaged")


def _extra_fields(extra: bytes) -> dict[int, bytes] | None:
    """Split a header's extra fields, or return None if one runs past the end. Android pads them with zeros."""
    fields, position = {}, 0
    while position + 4 <= len(extra):
        kind, size = struct.unpack_from("<HH", extra, position)
        fields[kind], position = extra[position + 4 : position + 4 + size], position + 4 + size
    return fields if position <= len(extra) and not any(extra[position:]) else None


def content_of(opened: zipfile.ZipFile, entry: zipfile.ZipInfo) -> Iterator[bytes]:
    if entry.flag_bits & _ENCRYPTED:
        raise ValueError(f"its entry '{entry.filename}' needs a password")
    size = 0
    for chunk in (_inflate if entry.compress_type in _PIECES else _decompress)(opened, entry):
        if (size := size + len(chunk)) > entry.file_size:
            break
        yield chunk
    if size != entry.file_size:
        raise ValueError(f"its entry '{entry.filename}' is not of the stated size")


def _decompress(opened: zipfile.ZipFile, entry: zipfile.ZipInfo) -> Iterator[bytes]:
    with opened.open(entry) as stream:
        yield from chunks_of(stream)


def open_packed(opened: zipfile.ZipFile, entry: zipfile.ZipInfo) -> IO[bytes]:
    """Open an entry's compressed bytes. Described as stored, with no checksum, it comes out of `zipfile` as it is."""
    raw = copy.copy(entry)
    raw.compress_type, raw.file_size = zipfile.ZIP_STORED, entry.compress_size
    del raw.CRC
    return opened.open(raw)


def _inflate(opened: zipfile.ZipFile, entry: zipfile.ZipInfo) -> Iterator[bytes]:
    """Inflate an entry to the end of its stream. `zipfile` stops at the stated size, and misses damage after that."""
    from inflate64 import Inflater
    from zlib_ng import zlib_ng

    decoder: Any = Inflater() if entry.compress_type == _DEFLATE64 else zlib_ng.decompressobj(-zlib_ng.MAX_WBITS)
    decode = decoder.inflate if entry.compress_type == _DEFLATE64 else decoder.decompress
    crc = 0
    with open_packed(opened, entry) as stream:
        while not decoder.eof and (piece := stream.read(_PIECES[entry.compress_type])):
            try:
                chunk = decode(piece)
            except zlib_ng.error as error:  # type: ignore[misc]  # its stub does not make it a class
                raise ValueError(f"its entry '{entry.filename}' is damaged ({error})") from error
            crc = zlib_ng.crc32(chunk, crc)
            yield chunk
    if crc != entry.CRC or (entry.compress_size and not decoder.eof):
        raise ValueError(f"its entry '{entry.filename}' is damaged: it fails its CRC-32, or has no end")
