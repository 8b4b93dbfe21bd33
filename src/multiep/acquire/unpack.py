"""Unpacks archives, and never outside the folder that it is given."""

import lzma
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path, PureWindowsPath
from typing import IO, TypeAlias

from multiep.errors import UsageError

# Decides by an entry's name in the archive whether it is wanted.
Wanted: TypeAlias = Callable[[str], bool]

_ZIP_SUFFIXES = (".zip", ".whl", ".nupkg", ".aar")
_TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.xz", ".tar.bz2")


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith((*_ZIP_SUFFIXES, *_TAR_SUFFIXES, ".7z"))


def unpack(archive: Path, folder: Path, wanted: Wanted = lambda name: True) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    name = archive.name.lower()
    try:
        if name.endswith(_ZIP_SUFFIXES):
            _unzip(archive, folder, wanted)
        elif name.endswith(".7z"):
            _un7z(archive, folder, wanted)
        elif name.endswith(".conda"):
            from rattler.package_streaming import extract

            extract(archive, folder)
        else:
            with archive.open("rb") as stream:
                if name.endswith(".deb"):
                    _seek_debian_payload(stream)
                _untar(stream, folder, wanted)
    except (
        zipfile.BadZipFile,
        tarfile.TarError,
        EOFError,
        zlib.error,
        lzma.LZMAError,
        RuntimeError,
        ValueError,
    ) as error:
        raise UsageError(f"Cannot unpack {archive}: {error}", "Get a fresh copy, or unpack it yourself.") from error


def _inside(folder: Path, name: str) -> Path:
    # Read as Windows would on every host: both slashes separate, and a drive letter is absolute.
    entry = PureWindowsPath(name)
    path = folder.joinpath(*entry.parts)
    if entry.anchor or ".." in entry.parts or not path.resolve().is_relative_to(folder.resolve()):
        raise ValueError(f"its entry '{name}' points outside the archive")
    return path


def _write(path: Path, stream: IO[bytes], mode: int) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    with path.open("wb") as file:
        shutil.copyfileobj(stream, file, 1 << 20)
    if mode & stat.S_IXUSR:
        path.chmod(0o755)


def _link(folder: Path, path: Path, target: str) -> None:
    """A link that leads outside is left out: nothing that we take from an archive needs one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if (path.parent / target).resolve().is_relative_to(folder.resolve()):
        path.unlink(missing_ok=True)
        path.symlink_to(target)


def _unzip(archive: Path, folder: Path, wanted: Wanted) -> None:
    with zipfile.ZipFile(archive) as opened:
        for entry in opened.infolist():
            if entry.is_dir() or not wanted(entry.filename):
                continue
            path, mode = _inside(folder, entry.filename), entry.external_attr >> 16
            with opened.open(entry) as stream:
                if stat.S_ISLNK(mode):
                    _link(folder, path, stream.read(4096).decode())
                else:
                    _write(path, stream, mode)


def _untar(stream: IO[bytes], folder: Path, wanted: Wanted) -> None:
    with tarfile.open(fileobj=stream, mode="r|*") as opened:
        for entry in opened:
            if not wanted(entry.name.removeprefix("./")):
                continue
            path = _inside(folder, entry.name)
            if entry.isdir():
                path.mkdir(parents=True, exist_ok=True)
            elif entry.issym():
                _link(folder, path, entry.linkname)
            elif entry.islnk():
                with _inside(folder, entry.linkname).open("rb") as original:
                    _write(path, original, entry.mode)
            elif entry.isfile() and (content := opened.extractfile(entry)):
                _write(path, content, entry.mode)


def _un7z(archive: Path, folder: Path, wanted: Wanted) -> None:
    import py7zr

    try:
        with py7zr.SevenZipFile(archive) as opened:
            names = [name for name in opened.getnames() if wanted(name)]
            for name in names:
                _inside(folder, name)
            opened.extract(folder, targets=names)
    except (py7zr.exceptions.ArchiveError, py7zr.exceptions.PasswordRequired) as error:
        raise ValueError(str(error)) from error


def _seek_debian_payload(stream: IO[bytes]) -> None:
    """A .deb is an `ar` archive: a signature, then members with 60-byte headers, padded to even sizes."""
    if stream.read(8) != b"!<arch>\n":
        raise ValueError("it is not a Debian package")
    while header := stream.read(60):
        if header.startswith(b"data.tar"):
            return
        size = int(header[48:58])
        stream.seek(size + size % 2, 1)
    raise ValueError("it has no data.tar")
