"""Lists the files under audit, and reads each of them once."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from multiep.inspect.applications import applications_in
from multiep.inspect.applications.base import Application, Tree
from multiep.inspect.facts import Binary, DamagedError
from multiep.inspect.links import LINK_TO, LinkedFolders, follow_links
from multiep.inspect.manifests import Description, read_description
from multiep.inspect.neighbours import MAY_BE_CODE, split_neighbours
from multiep.inspect.readers import read_binary
from multiep.inspect.readers.text import library_names
from multiep.model.layout import MANIFEST, PACK_MANIFEST, VENDOR_MANIFEST
from multiep.model.manifest import ManifestError
from multiep.util.errors import reason_of
from multiep.util.files import walk_files
from multiep.util.library_names import split_name

# Not `._name`, in which macOS keeps a file's attributes.
LIBRARY_NAME = re.compile(r"(?!\._).*\.(dll|pyd|node|dylib|so(\.\d+)*)", re.IGNORECASE)
_SHARED_CORE = re.compile(r"(lib)?onnxruntime[.\d]*\.(dll|dylib|so[.\d]*)", re.IGNORECASE)


class Bundle:
    """A folder with all below it, or one file with its neighbours as context."""

    format = ""  # of the archive that it came out of
    outer: "Bundle | None" = None  # the bundle that holds that archive
    is_neighbour = False  # that archive lies in an application, as pip's own wheel does in every Python

    def __init__(
        self,
        path: Path,
        search_paths: Sequence[Path] = (),
        prefix: str = "",
        *,
        bare: bool = False,
        lost_links: Mapping[Path, str] | None = None,
    ) -> None:
        path = path.resolve() if path.is_dir() else path.parent.resolve() / path.name
        self.root = path if path.is_dir() else path.parent
        self.prefix = prefix  # of its labels, where it came out of an archive inside what is audited
        self.search_paths = tuple(folder.resolve() for folder in search_paths)
        self._bare = bare
        self.damaged: dict[Path, str] = {}
        self.unread: dict[Path, str] = {}  # folders and other files, which may or may not matter, with the reasons
        self._read: dict[Path, Binary | None] = {}
        self._listings: dict[Path, dict[str, list[Path]]] = {}
        self._names_in: dict[Path, frozenset[str]] = {}
        links: list[Path] = []
        self.paths = walk_files(path, self.unread, links) if path.is_dir() else self.files_in(self.root)
        self.tree: Tree = Tree(self.root, self.paths, self.format, self.outer.tree if self.outer else None)
        self.applications = applications_in(self.tree) if path.is_dir() else []
        self._applications_of: dict[Path, list[Application]] = {}
        self._follow(links, lost_links or {})
        self.subjects = self.paths if path.is_dir() else [path]
        # Static libraries and other processors' code, which no loader takes.
        self.other_binaries: dict[Path, Binary] = {}
        judged, self.neighbours = split_neighbours(
            self.subjects, self.applications, self.unread, self._leads_outside, is_neighbour=self.is_neighbour
        )
        self.binaries = list(dict.fromkeys(filter(None, map(self.read, judged))))
        self.descriptions: list[Description] = []
        self.unreadable_manifests: dict[Path, str] = {}
        for manifest in (each for each in self.subjects if each.name in (MANIFEST, VENDOR_MANIFEST, PACK_MANIFEST)):
            try:
                self.descriptions.append(read_description(manifest))
            except ManifestError as error:
                self.unreadable_manifests[manifest] = str(error)
                self.unread.pop(manifest, None)
        for listed in (file for description in self.descriptions for file in description.files):
            if os.path.lexists(listed) and not os.access(listed, os.R_OK):
                self.read(listed)  # to record the reason

    def _follow(self, links: Sequence[Path], lost_links: Mapping[Path, str]) -> None:
        """Take in the folders that links lead to. In a system's root folder every link stays inside."""
        for link, target in lost_links.items():
            if not self.system_root(self.root / link):
                self.unread[self.root / link] = f"{LINK_TO} {target}, which is outside the archive"
        # Of an archive inside the audited files only a part is unpacked, so its links may rightly lead nowhere.
        loose = [] if self.outer else [link for link in links if not self.system_root(link)]
        self.linked = LinkedFolders(self.root, loose, self.unread)
        if self.linked.targets:
            paths = (path for path in (*self.paths, *self.linked.files) if path not in self.linked.targets)
            self.paths = sorted(paths, key=lambda path: path.parts)
            self.tree = Tree(self.root, self.paths, self.format)
            self.applications, self._applications_of = applications_in(self.tree), {}

    def _leads_outside(self, link: Path) -> bool:
        return not self.system_root(link) and os.path.isfile(link) and self.linked.place_of(link) is None  # noqa: PTH113

    def may_read(self, path: Path) -> bool:
        """Tell whether neither a file nor a folder above it is known to be unreadable."""
        is_denied = path in self.damaged and not os.access(path, os.R_OK)
        return not is_denied and self.unread.keys().isdisjoint((path, *path.parents))

    def read(self, path: Path) -> Binary | None:
        """Return the binary that path is or links to, and record in `damaged` or `unread` why it cannot be read."""
        if path not in self._read:
            try:
                self._read[path] = self._read_now(path)
            except (DamagedError, OSError, RuntimeError) as error:  # RuntimeError: a loop of links
                is_code = not isinstance(error, OSError) or LIBRARY_NAME.fullmatch(path.name)
                self._read[path], (self.damaged if is_code else self.unread)[path] = None, reason_of(error)
                if is_code:
                    self.unread.pop(path, None)
        return self._read[path]

    def adopt(self, binaries: Iterable[Binary]) -> None:
        """Judge these too, though they were taken for neighbours: the loader model has reached them."""
        outlined = {neighbour.path for neighbour in self.neighbours}
        adopted = {binary.path: self.read(binary.path) for binary in binaries if binary.path in outlined}
        self.binaries += filter(None, adopted.values())
        self.neighbours = [neighbour for neighbour in self.neighbours if neighbour.path not in adopted]
        self.__dict__.pop("folders", None)

    def applications_of(self, path: Path) -> list[Application]:
        """List the applications that hold a file, innermost first."""
        if path not in self._applications_of:
            self._applications_of[path] = [application for application in self.applications if application.holds(path)]
        return self._applications_of[path]

    def system_root(self, path: Path) -> Path | None:
        """Return the folder from which this file's absolute links and search paths start, if the bundle has it."""
        return next((found.root for found in self.applications_of(path) if found.has_absolute_paths), None)

    def libcs_for(self, binary: Binary) -> frozenset[str]:
        """Return the C libraries that the binary's application offers. None at all means that the machine decides."""
        return next((found.libcs for found in self.applications_of(binary.path) if found.libcs), frozenset())

    def is_loaded_by_musl(self, binary: Binary) -> bool:
        return binary.libc == "musl" or self.libcs_for(binary) == {"musl"}

    def binary_at(self, path: Path) -> Binary | None:
        """Return a binary that has already been read. Rules use this, as they never touch the disk."""
        return self._read.get(path)

    def searched_for(self, binary: Binary) -> tuple[Path, ...]:
        """Return the folders that the user, a manifest or the application adds to the search for this binary."""
        declared = (
            folder
            for description in self.descriptions
            for home, folders in description.search_paths.items()
            for folder in folders
            if binary.path.is_relative_to(home)
        )
        added = (folder for application in self.applications_of(binary.path) for folder in application.search_folders)
        return (*added, *self.search_paths, *declared)

    def excludes_vendor_libraries(self, path: Path) -> bool:
        """Tell whether path is in the copy of ORT that an output folder holds without vendor libraries."""
        copies = (each for description in self.descriptions for each in description.without_vendor)
        return self._bare or any(map(path.is_relative_to, copies))

    def names_in(self, binary: Binary) -> frozenset[str]:
        if binary.path not in self._names_in:
            self._names_in[binary.path] = library_names(binary)
        return self._names_in[binary.path]

    def files_in(self, folder: Path) -> list[Path]:
        return [path for paths in self._listing(folder).values() for path in paths]

    def with_stem(self, stem: str) -> list[Path]:
        """List every version of a library, in the bundle and on the search paths."""
        return self._by_stem.get(stem, [])

    def entry(self, folder: Path, name: str, *, ignore_case: bool) -> Path | None:
        """Return the file of that name, if folder is one that will exist on the user's machine."""
        if not any(folder.is_relative_to(known) for known in (self.root, *self.search_paths)):
            return None
        if root := self.system_root(folder):
            folder = follow_links(root, folder)
        alike = self._listing(folder).get(name.lower(), [])
        return next((path for path in alike if ignore_case or path.name == name), None)

    def label(self, path: Path) -> str:
        if not path.is_relative_to(self.root):
            return self.outer.label(path) if self.outer else path.as_posix()
        inside = path.relative_to(self.root).as_posix()
        return self.prefix + inside if inside != "." else self.prefix.rstrip("/") or "."

    @cached_property
    def folders(self) -> dict[Path, list[Binary]]:
        found = defaultdict(list)
        for binary in self.binaries:
            found[binary.path.parent].append(binary)
        return dict(found)

    @cached_property
    def ort_folders(self) -> dict[Path, list[Binary]]:
        """Group ORT's own libraries by folder. A single audited library is grouped with its neighbours."""
        binaries = self.binaries
        if self.subjects != self.paths and any(binary.is_ort_library or binary.is_plugin for binary in binaries):
            beside = (self.read(path) for path in self.paths if "onnxruntime" in path.name.lower())
            binaries = list(dict.fromkeys([*binaries, *filter(None, beside)]))
        found = defaultdict(list)
        for binary in (binary for binary in binaries if binary.is_ort_library):
            found[binary.path.parent].append(binary)
        return dict(found)

    @cached_property
    def reachable_paths(self) -> list[Path]:
        searched = (path for folder in self.search_paths for path in self.files_in(folder))
        own = (path for path in self.paths if not self.applications or MAY_BE_CODE.fullmatch(path.name))
        return list(dict.fromkeys([*own, *searched]))

    @cached_property
    def _by_stem(self) -> dict[str, list[Path]]:
        found = defaultdict(list)
        for path in self.reachable_paths:
            found[split_name(path.name).stem].append(path)
        return dict(found)

    def _listing(self, folder: Path) -> dict[str, list[Path]]:
        if folder not in self._listings:
            listing = self._listings[folder] = {}
            try:
                entries = sorted(folder.iterdir())
            except OSError:  # a search path in a binary may name anything
                entries = []
            for path in entries:
                if not os.path.isdir(path):  # noqa: PTH112 (it does not raise for a link that may not be followed)
                    listing.setdefault(path.name.lower(), []).append(path)
        return self._listings[folder]

    def _read_now(self, path: Path) -> Binary | None:
        named_like_library = LIBRARY_NAME.fullmatch(path.name)
        if (root := self.system_root(path)) and (target := follow_links(root, path)) != path:
            return self.read(target) if target.is_file() else None  # another package may bring the target
        if not path.is_file():
            if named_like_library and not path.exists():
                raise DamagedError("it is a link that leads nowhere")
            if named_like_library and not path.is_dir():
                raise DamagedError("it is not a regular file")
            return None
        if path.is_symlink() and (place := self.linked.place_of(path)):
            return self.read(place)
        binary = read_binary(path, static=True)
        if binary and not binary.is_loadable and not self._stands_for_core(binary):
            self.other_binaries[path] = binary
            return None
        if binary is None and named_like_library and (what := _what_it_is_instead(path)):
            raise DamagedError(what)
        return binary

    def _stands_for_core(self, binary: Binary) -> bool:
        """Tell whether this is a static core that is to be judged with the providers beside it, as a shared one is."""
        if not binary.is_static_core or self.applications_of(binary.path):
            return False
        beside = (path for path in self.files_in(binary.path.parent) if path in self.subjects)
        return not any(_SHARED_CORE.fullmatch(path.name) for path in beside)


def _what_it_is_instead(path: Path) -> str | None:
    """Say what a file with a library's name really is. A linker script rightly has such a name, and gives None."""
    with path.open("rb") as file:
        head = file.read(1000)
    if not head:
        return "it is empty"
    if path.suffix == ".so" and re.search(rb"^(INPUT|GROUP) ?\(", head, re.MULTILINE):
        return None
    if head.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer"
    if LIBRARY_NAME.fullmatch(head.decode("utf-8", "replace").strip()):
        return "it is a link that was flattened to text"
    return "it is not a PE, ELF or Mach-O file"
