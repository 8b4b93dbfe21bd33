"""Reads Electron's asar archives: four lengths, a JSON index of the directory tree, and then the files' bytes."""

import hashlib
import posixpath
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Annotated

import msgspec

from multiep.core.unpack.destination import Destination, chunks_of, require_short_index

_LENGTHS = struct.Struct("<4I")  # that of the next field, of the header, of the header's payload, of the index


class _Integrity(msgspec.Struct):
    hash: str  # SHA-256


class _Entry(msgspec.Struct):
    files: "dict[str, _Entry] | None" = None
    link: str | None = None  # from the archive's root
    unpacked: bool = False  # it lies in the folder NAME.asar.unpacked
    offset: Annotated[str, msgspec.Meta(pattern="^[0-9]+$")] | None = None
    size: Annotated[int, msgspec.Meta(ge=0)] | None = None
    executable: bool = False
    integrity: _Integrity | None = None  # old versions write none


def read_asar(archive: Path, into: Destination) -> None:
    with archive.open("rb") as file:
        first, header_size, payload_size, index_size = _LENGTHS.unpack(file.read(_LENGTHS.size))
        if first != 4 or not index_size + 8 <= payload_size + 4 <= header_size:
            raise ValueError("it is damaged, or is not an asar archive")
        require_short_index(archive, index_size)
        index = file.read(index_size)
        into.budget.require(archive, index.count(b'"size"'))  # before each entry becomes an object
        entries = list(_packed_entries(msgspec.json.decode(index, type=_Entry), ""))
        into.admit([(name, entry.size or 0) for name, entry in entries])
        length = archive.stat().st_size
        for name, entry in entries:
            start, size = 8 + header_size + int(entry.offset or 0), entry.size or 0
            if start + size > length:
                raise ValueError(f"it is cut short: {length:,} bytes of at least {start + size:,}")
            if not into.wanted(name):
                continue
            if entry.link is not None:
                into.links[into.path_of(name)] = "../" * name.count("/") + entry.link.replace("\\", "/")
            else:
                file.seek(start)
                into.write(name, _verified(file, name, entry), 0o755 if entry.executable else 0)


def _packed_entries(entry: _Entry, name: str) -> Iterator[tuple[str, _Entry]]:
    if entry.files is not None:
        for child_name, child in entry.files.items():
            yield from _packed_entries(child, posixpath.join(name, child_name))
    elif not name or (entry.link is None and not entry.unpacked and None in (entry.offset, entry.size)):
        raise ValueError(f"its index is damaged at '{name}'")
    elif not entry.unpacked:
        yield name, entry


def _verified(file: IO[bytes], name: str, entry: _Entry) -> Iterator[bytes]:
    digest = hashlib.sha256()
    for chunk in chunks_of(file, entry.size or 0):
        digest.update(chunk)
        yield chunk
    if entry.integrity and digest.hexdigest() != entry.integrity.hash:
        raise ValueError(f"its entry '{name}' does not match its SHA-256")
