"""Unpacks archives, and never outside the folder that it is given.

An archive's structure is read to its end, and the checksum of all that is unpacked is verified.
"""

import errno
import lzma
import struct
import tarfile
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path

from multiep.core.disk import MAKE_ROOM
from multiep.core.errors import ToolError, UnreadableError, UsageError
from multiep.core.unpack.destination import Budget, Destination, Wanted
from multiep.core.unpack.formats import TAR, UNREAD_ARCHIVE, format_of
from multiep.core.unpack.streams import decompressed

_BAD_DATA = (
    *(zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError),
    *(EOFError, OverflowError, RuntimeError, ValueError, struct.error),
)
_NAME_CLASH = (errno.ENOTDIR, errno.EISDIR, errno.EEXIST)
# What a bad archive can cause. Decompressors raise OSError with no number.
_BAD_ENTRY = (None, *_NAME_CLASH, errno.ENOENT, errno.ENAMETOOLONG, errno.EINVAL)


def is_archive(path: Path) -> bool:
    return format_of(path.name) is not None


def may_hold_libraries(path: Path) -> bool:
    """Tell whether this is named like any container, whether multiep opens that kind or not."""
    return is_archive(path) or bool(UNREAD_ARCHIVE.fullmatch(path.name))


def refuse_misnamed(file: Path) -> None:
    """Refuse a zip, a 7z or a tar whose name says something else. Other programs go by the name too."""
    declared, actual = format_of(file.name), format_of(suffix := _suffix_by_content(file))
    # A package such as a wheel is a zip, so with that content its name is right.
    if actual and actual is not declared and not (declared and declared.is_zip and actual.is_zip):
        message = f"{file} is a {actual.name} archive, and is not named like one."
        raise UsageError(message, f"Rename it so that it ends in {suffix}.")


def _suffix_by_content(file: Path) -> str:
    with suppress(*_BAD_DATA, OSError), file.open("rb") as stream:
        head = stream.read(6)
        if head.startswith(b"PK\3\4"):
            return ".zip"
        if head == b"7z\xbc\xaf\x27\x1c":
            return ".7z"
        stream.seek(0)
        with decompressed(stream) as plain:
            if plain.read(tarfile.BLOCKSIZE)[257:262] == b"ustar":
                return ".tar"  # its compression is known by content
    return ""


def unpack(
    archive: Path, folder: Path, wanted: Wanted = lambda name: True, *, budget: Budget | None = None
) -> dict[Path, str]:
    """Return the links that were left out because they lead outside the archive, with their targets."""
    if archive.exists() and not archive.is_file():  # opening a FIFO would wait for ever
        raise UsageError(f"{archive} is not a regular file.", "Save the archive to a file, and name that.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        into = Destination(archive, folder, wanted, budget or Budget())
        (format_of(archive.name) or TAR).read(archive, into)
        return into.make_links()
    except (*_BAD_DATA, OSError) as error:
        number = error.errno if isinstance(error, OSError) else None
        if number in (errno.ENOSPC, errno.EDQUOT):
            raise ToolError(f"The disk of {folder} filled up while {archive.name} was unpacked.", MAKE_ROOM) from error
        if number == errno.EACCES and getattr(error, "filename", None) == str(archive):
            raise UnreadableError(archive, error) from error
        if number not in _BAD_ENTRY:
            raise
        if is_archive(archive):  # a download of any other name is taken for a tar
            refuse_misnamed(archive)
        why = "it has a file and a folder of one name" if number in _NAME_CLASH else error
        raise UsageError(f"Cannot unpack {archive}: {why}", "Get a fresh copy, or unpack it yourself.") from error
