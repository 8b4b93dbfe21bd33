"""A model of each OS's loader on a clean machine. It never looks at this host's own libraries."""

import os
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from multiep.inspect.bundle import Bundle
from multiep.inspect.facts import Binary, Import


@dataclass(frozen=True)
class Link:
    """One import, and the file that the loader would take for it."""

    chain: tuple[Binary, ...]  # from the library that was opened, down to the importer
    wanted: Import
    found: Path | None

    @property
    def importer(self) -> Binary:
        return self.chain[-1]


def resolve(bundle: Bundle) -> list[Link]:
    """Open each library that no other one pulls in, as an application would."""
    walks = {binary.path: list(_load(binary, bundle)) for binary in bundle.binaries}
    reached = {path: {link.importer.path for link in links} - {path} for path, links in walks.items()}
    # A library that another pulls in is judged in that one's context, whose RPATH may be what makes it work.
    pulled_in = {path for other, paths in reached.items() for path in paths if other not in reached.get(path, ())}
    return [link for path, links in walks.items() if path not in pulled_in for link in links]


def _load(first: Binary, bundle: Bundle) -> Iterator[Link]:
    """Breadth first, and a name that is already loaded is not searched for again."""
    loaded: dict[str, Path] = {}
    visited = {first.path}
    queue: deque[tuple[Binary, ...]] = deque([(first,)])
    while queue:
        chain = queue.popleft()
        if chain[-1].own_name:
            loaded.setdefault(chain[-1].own_name, chain[-1].path)
        for wanted in chain[-1].imports:
            found = loaded.get(wanted.name) or _search(wanted.name, chain, bundle)
            yield Link(chain, wanted, found)
            if found and (binary := bundle.read(found)):
                loaded[wanted.name] = found
                if binary.path not in visited:
                    visited.add(binary.path)
                    queue.append((*chain, binary))


def _search(name: str, chain: tuple[Binary, ...], bundle: Bundle) -> Path | None:
    importer = chain[-1]
    for candidate in _CANDIDATES[importer.format](name, chain, bundle):
        path = Path(os.path.normpath(candidate))
        if entry := bundle.entry(path.parent, path.name, ignore_case=importer.format == "pe"):
            binary = bundle.read(entry)
            if binary is None or binary.fits(importer):  # loaders pass over another architecture's file
                return entry
    return None


def _windows_candidates(name: str, chain: tuple[Binary, ...], bundle: Bundle) -> list[Path]:
    return [folder / name for folder in (chain[0].path.parent, *bundle.search_paths)]


def _elf_candidates(name: str, chain: tuple[Binary, ...], bundle: Bundle) -> list[Path]:
    importer = chain[-1]
    if "/" in name:
        return _beside(importer, name)
    owners = () if importer.runpath else reversed(chain)
    inherited = [folder for owner in owners for entry in owner.rpath for folder in _beside(owner, entry)]
    own = [folder for entry in importer.runpath for folder in _beside(importer, entry)]
    # Android's loader always searches the application's library folder.
    android = [importer.path.parent] if importer.os == "android" else []
    return [folder / name for folder in (*inherited, *bundle.search_paths, *own, *android)]


def _macho_candidates(name: str, chain: tuple[Binary, ...], bundle: Bundle) -> list[Path]:
    searched = [folder / name.rpartition("/")[2] for folder in bundle.search_paths]
    if not name.startswith("@rpath/"):
        return searched + _beside(chain[-1], name)
    folders = [folder for owner in reversed(chain) for entry in owner.rpath for folder in _beside(owner, entry)]
    return searched + [folder / name.removeprefix("@rpath/") for folder in folders]


def relative_part(entry: str) -> str | None:
    """What follows the token for "my own folder". None for an entry that depends on the machine."""
    head, _, rest = entry.partition("/")
    return rest if head in ("$ORIGIN", "${ORIGIN}", "@loader_path", "@executable_path") else None


def _beside(owner: Binary, entry: str) -> list[Path]:
    rest = relative_part(entry)
    return [] if rest is None else [owner.path.parent / rest]


_CANDIDATES = {"pe": _windows_candidates, "elf": _elf_candidates, "macho": _macho_candidates}
