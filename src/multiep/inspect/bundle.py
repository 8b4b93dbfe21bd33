"""The files under audit, each read once."""

import re
from collections.abc import Sequence
from pathlib import Path

from multiep.files import walk_files
from multiep.inspect.facts import Binary, DamagedError
from multiep.inspect.readers import read_binary

# Not `._name`, in which macOS keeps a file's attributes.
_LIBRARY_NAME = re.compile(r"(?!\._).*\.(dll|pyd|node|dylib|so(\.\d+)*)", re.IGNORECASE)


class Bundle:
    """A folder with all below it, or one file with its neighbours as context."""

    def __init__(self, path: Path, search_paths: Sequence[Path] = ()) -> None:
        path = path.resolve()
        self.root = path if path.is_dir() else path.parent
        self.search_paths = tuple(folder.resolve() for folder in search_paths)
        self.damaged: dict[Path, str] = {}
        self._read: dict[Path, Binary | None] = {}
        self._listings: dict[Path, dict[str, list[Path]]] = {}
        self.paths = walk_files(path) if path.is_dir() else self.files_in(self.root)
        subjects = self.paths if path.is_dir() else [path]
        self.binaries = list({id(each): each for file in subjects if (each := self.read(file))}.values())

    def read(self, path: Path) -> Binary | None:
        """The binary that path is or links to. What is wrong with it goes to `damaged`."""
        if path not in self._read:
            try:
                self._read[path] = self._read_now(path)
            except (DamagedError, OSError, RuntimeError) as error:  # RuntimeError: a loop of links
                self._read[path], self.damaged[path] = None, str(error)
        return self._read[path]

    def files_in(self, folder: Path) -> list[Path]:
        return [path for paths in self._listing(folder).values() for path in paths]

    def entry(self, folder: Path, name: str, *, ignore_case: bool) -> Path | None:
        """The file of that name, if folder is one that will exist on the user's machine."""
        if not any(folder.is_relative_to(known) for known in (self.root, *self.search_paths)):
            return None
        alike = self._listing(folder).get(name.lower(), [])
        return next((path for path in alike if ignore_case or path.name == name), None)

    def label(self, path: Path) -> str:
        return (path.relative_to(self.root) if path.is_relative_to(self.root) else path).as_posix()

    def _listing(self, folder: Path) -> dict[str, list[Path]]:
        if folder not in self._listings:
            listing = self._listings[folder] = {}
            for path in sorted(folder.iterdir()) if folder.is_dir() else ():
                if not path.is_dir():
                    listing.setdefault(path.name.lower(), []).append(path)
        return self._listings[folder]

    def _read_now(self, path: Path) -> Binary | None:
        named_like_library = _LIBRARY_NAME.fullmatch(path.name)
        if not path.is_file():
            if named_like_library and not path.exists():
                raise DamagedError("it is a link that leads nowhere")
            return None
        if path.is_symlink() and path.resolve().is_relative_to(self.root):
            return self.read(path.resolve())
        binary = read_binary(path)
        if binary is None and named_like_library:
            raise DamagedError(_what_it_is_instead(path))
        return binary


def _what_it_is_instead(path: Path) -> str:
    with path.open("rb") as file:
        head = file.read(300)
    if not head:
        return "it is empty"
    if head.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer"
    if _LIBRARY_NAME.fullmatch(head.decode("utf-8", "replace").strip()):
        return "it is a link that was flattened to text"
    return "it is not a PE, ELF or Mach-O file"
