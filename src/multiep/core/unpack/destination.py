"""Writes an archive's entries into a folder, never outside it, and never more than one input may unpack to."""

import os
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import IO, TypeAlias

from multiep.core.disk import require_space
from multiep.core.errors import UsageError
from multiep.core.files import DEEPEST_FOLDER, short_digest

MOST_ENTRIES = 250_000
MOST_BYTES = 100 * 10**9
DEEPEST_NESTING = 4  # archives
LONGEST_INDEX = 10**8  # bytes of a list of entries, which is read into memory
_CHECK_SPACE_FROM = 10**8  # bytes
# Decides by an entry's name in the archive whether it is wanted.
Wanted: TypeAlias = Callable[[str], bool]

LONGEST_LINK = 4096
_LONGEST_NAME = 255  # bytes
_CHUNK = 1 << 20
_NOWHERE = "outside-the-archive"


class LimitError(UsageError):
    def __init__(self, what: str) -> None:
        super().__init__(f"{what}, which is above multiep's limit.", "If you trust it, unpack it yourself.")


@dataclass
class Budget:
    entries: int = 0
    size: int = 0

    def spend(self, archive: Path, entries: int, size: int) -> None:
        """Count the entries and bytes that an archive declares, before they are read."""
        self.require(archive, entries, size)
        self.entries += entries
        self.size += max(size, 0)

    def require(self, archive: Path, entries: int, size: int = 0) -> None:
        if self.entries + entries > MOST_ENTRIES:
            raise LimitError(f"{archive.name} brings the count to more than {MOST_ENTRIES:,} entries")
        if self.size + size > MOST_BYTES:
            raise LimitError(f"{archive.name} brings the unpacked size to more than {MOST_BYTES // 10**9} GB")


def require_short_index(archive: Path, size: int, *, is_packed: bool = False) -> None:
    if size > archive.stat().st_size and not is_packed:
        raise ValueError("it is damaged or cut short")
    if size > LONGEST_INDEX:
        raise LimitError(f"{archive.name} has a list of entries of more than {LONGEST_INDEX // 10**6} MB")


def require_room(archive: Path, folder: Path, size: int) -> None:
    if size > _CHECK_SPACE_FROM:
        require_space(f"Unpacking {archive.name}", [(folder, size)])


def chunks_of(stream: IO[bytes], size: int | None = None) -> Iterator[bytes]:
    """Yield the rest of a stream, or exactly its next `size` bytes."""
    if size is None:
        yield from iter(lambda: stream.read(_CHUNK), b"")
    while size:
        if not (chunk := stream.read(min(size, _CHUNK))):
            raise ValueError("it is damaged or cut short")
        size -= len(chunk)
        yield chunk


class Destination:
    def __init__(self, archive: Path, folder: Path, wanted: Wanted, budget: Budget) -> None:
        self.archive, self.folder, self.wanted, self.budget = archive, folder, wanted, budget
        self.links: dict[Path, str] = {}  # made last, so that no entry is written through one
        self._real_folder = folder.resolve()
        self._checked_folders: set[Path] = set()

    def admit(self, entries: Sequence[tuple[str, int]]) -> None:
        self.budget.spend(self.archive, len(entries), sum(size for _, size in entries))
        require_room(self.archive, self.folder, sum(size for name, size in entries if self.wanted(name)))

    def path_of(self, name: str) -> Path:
        # Read as Windows would on every host: both slashes separate, and a drive letter is absolute.
        entry = PureWindowsPath(name)
        if len(entry.parts) > DEEPEST_FOLDER:
            raise LimitError(f"{self.archive.name} has folders nested more than {DEEPEST_FOLDER} deep")
        path = self.folder.joinpath(*map(_shortened, entry.parts))
        is_checked = path.parent in self._checked_folders and not path.is_symlink()
        if entry.anchor or ".." in entry.parts or not (is_checked or self._holds(path)):
            raise ValueError(f"its entry '{name}' points outside the archive")
        if not is_checked and self._holds(path.parent):
            self._checked_folders.add(path.parent)
        return path

    def write(self, name: str, chunks: Iterable[bytes], mode: int) -> None:
        path = self.path_of(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        self.links.pop(path, None)
        with path.open("wb") as file:
            file.writelines(chunks)
        if mode & stat.S_IXUSR:
            path.chmod(0o755)

    def link_from_content(self, name: str, chunks: Iterable[bytes]) -> None:
        """Note a symbolic link whose target is the entry's content, as in zip and 7z."""
        target = b""
        for chunk in chunks:
            target = (target + chunk)[:LONGEST_LINK]
        self.links[self.path_of(name)] = target.decode(errors="replace")

    def copy(self, original_name: str, name: str, mode: int) -> None:
        """Write a hard link as a copy of the earlier entry that it names."""
        original = self.path_of(original_name)
        if original in self.links:
            self.links[self.path_of(name)] = self.links[original]
        elif original.is_file() and original != self.path_of(name):
            self.budget.spend(self.archive, 0, original.stat().st_size)
            with original.open("rb") as content:
                self.write(name, chunks_of(content), mode)
        elif not original.exists() and self.wanted(original_name.removeprefix("./")):
            raise ValueError(f"its entry '{name}' is a link to '{original_name}', which it lacks")

    def make_links(self) -> dict[Path, str]:
        """Create the links, and return those that lead outside, with their targets.

        Such a link is left out, or left dangling if it has a library's name.
        """
        outward = {}
        refused = []
        for path, stated in self.links.items():
            target = self._target(path, stated)
            is_library = ".so" in path.suffixes or path.suffix == ".dylib"
            if target == _NOWHERE and not is_library:
                outward[path] = stated
            if not self._holds(path.parent) or path.is_dir() or (target == _NOWHERE and not is_library):
                continue
            path.parent.mkdir(parents=True, exist_ok=True)
            path.unlink(missing_ok=True)
            try:
                path.symlink_to(target.replace("/", os.sep))  # Windows follows no relative link that has a slash
            except OSError:  # Windows, without the privilege
                refused.append(path)
        for path in refused:
            self._link_hard(path)
        # A later link may have changed where an earlier one leads.
        for path in [link for link in self.links if self._holds(link.parent) and not self._holds(link)]:
            path.unlink(missing_ok=True)
            outward[path] = self.links[path]
        return outward

    def _target(self, link: Path, stated: str) -> str:
        """Return where a link is to lead. In a system's root folder, an absolute target starts from that folder."""
        inside = self.folder / stated.lstrip("/")
        top = self.folder / stated.lstrip("/").partition("/")[0]
        if stated.startswith("/") and (top in self.links or os.path.lexists(top)):
            stated = os.path.relpath(inside, link.parent)
        return stated if self._holds(link.parent / stated) else _NOWHERE

    def _link_hard(self, path: Path) -> None:
        original = path
        for _ in self.links:
            original = Path(os.path.normpath(original.parent / self.links[original]))
            if original not in self.links:
                break
        if self._holds(original) and original.is_file():
            os.link(original, path)

    def _holds(self, path: Path) -> bool:
        return Path(os.path.realpath(path)).is_relative_to(self._real_folder)


def _shortened(name: str) -> str:
    """Fit a name into what Linux allows. Windows counts letters and not bytes, so its names can be longer."""
    if len(name.encode(errors="replace")) <= _LONGEST_NAME:
        return name
    return f"{name[:25]}~{short_digest(name)}~{name[-25:]}"
