"""The `cache` commands list what is in the cache, and remove the entries that were used longest ago.

MULTIEP_CACHE may name a folder that has other things in it, so a name proves nothing. An entry is ours if multiep
has locked it, which leaves a lock file beside it or a stamp in `locks/`.
"""

import os
import re
import stat
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from multiep.core import console
from multiep.core.errors import UsageError
from multiep.core.files import remove, rename
from multiep.core.locks import LOCKS, SCRATCH_NAME, in_use, lock_file, locked_if_free, remove_abandoned, stamp_of
from multiep.core.results import Printed, Result

CCACHE = "ccache"
AREAS = {
    "downloads": "pinned archives",
    "sources": "source trees",
    "tools": "build tools",
    "sdks": "fetched SDKs",
    "mirror": "upstream's dependency archives",
    "vendor": "unpacked vendor libraries",
    "smoke": "the smoke test's helpers, and Wine",
    "indexes": "lists of files",
    CCACHE: "compiled objects; ccache or sccache bounds it",
    "first-seen": "hashes of unpinned downloads; never pruned",
    LOCKS: "locks and times of use; never pruned",
}
KEPT = ("first-seen", LOCKS)
_NESTED = ("downloads", "mirror", "smoke")  # their entries lie in sub-folders
_LOCK_FILE = re.compile(r"\.(.+)\.lock")
_UNFINISHED = re.compile(r"\.?(.+)\.partial(-whole)?")
_CCACHES_OWN = re.compile(r"[0-9a-f]|sccache|tmp|lock|stats|CACHEDIR\.TAG|ccache\.conf|inode-cache.*|\..*")
_PRUNABLE = [area for area in AREAS if area not in KEPT] + ["scratch"]  # every prune removes abandoned scratch


@dataclass(frozen=True)
class Entry:
    area: str
    path: Path
    parts: Sequence[Path]  # path, and what interrupted runs left of it; those that exist
    guards: Sequence[Path]  # what is locked while it is made
    size: int
    last_used: float


class SizedPath(Printed, frozen=True):
    path: str  # from the cache's root
    size: int


@dataclass(frozen=True)
class Inventory:
    entries: Sequence[Entry]
    unknown: Sequence[SizedPath]

    @property
    def size(self) -> int:
        return sum(entry.size for entry in self.entries)


class CacheArea(Printed, frozen=True):
    name: str
    size: int
    entries: int


class CacheSizes(Result, frozen=True):
    """Sizes are in bytes. `unknown` lists what multiep did not put there."""

    root: Path
    size: int
    areas: Sequence[CacheArea]
    unknown: Sequence[SizedPath]

    def to_text(self) -> str:
        lines = [str(self.root), *(row(area.size, f"{area.name:<11} {AREAS[area.name]}") for area in self.areas)]
        lines.append(row(self.size, "in all"))
        if self.unknown:
            lines += ["Not known to be multiep's, so never pruned:"]
            lines += [row(item.size, item.path) for item in self.unknown]
        return "\n".join(lines)


def measure(root: Path) -> CacheSizes:
    found = inventory(root)
    sizes = {area: [entry.size for entry in found.entries if entry.area == area] for area in AREAS}
    areas = [CacheArea(area, sum(each), len(each)) for area, each in sizes.items()]
    return CacheSizes(root, found.size, areas, found.unknown)


def row(size: int, text: str) -> str:
    return f"{amount(size):>14}  {console.printable(text)}"


def amount(size: int) -> str:
    return console.megabytes(size) if size else "0 MB"


def inventory(root: Path) -> Inventory:
    if root.exists() and not root.is_dir():
        raise UsageError(f"The cache {root} is not a folder.", "Correct MULTIEP_CACHE.")
    tops = (path for path in _listing(root) if not _LOCK_FILE.fullmatch(path.name) and not _is_scratch(path))
    found = [item for path in tops for item in _area(root, path)]
    unknown = [
        SizedPath(item.relative_to(root).as_posix(), _measured([item])[0]) for item in found if isinstance(item, Path)
    ]
    return Inventory([item for item in found if isinstance(item, Entry)], unknown)


def last_use(root: Path, guards: Sequence[Path]) -> float:
    return _measured([stamp_of(root, guard) for guard in guards])[1]


def _area(root: Path, folder: Path) -> Iterator[Entry | Path]:
    """Yield the entries of one top folder of the cache, and the paths there that multiep did not make."""
    area = folder.name
    if area not in AREAS or not folder.is_dir():
        yield folder
    elif area in KEPT:
        yield from (_entry(root, child, [child], []) for child in _listing(folder))
    elif area == CCACHE:
        # A link leads to a cache that other projects fill too.
        is_ours = not folder.is_symlink() and all(_CCACHES_OWN.fullmatch(child.name) for child in _listing(folder))
        yield _entry(root, folder, [folder], []) if is_ours else folder
    else:
        yield from _inside(root, folder, area)


def _inside(root: Path, folder: Path, area: str) -> Iterator[Entry | Path]:
    owned: dict[Path, list[Path]] = {}
    for path in (child for child in _listing(folder) if not _LOCK_FILE.fullmatch(child.name)):
        is_folder = path.is_dir() and not path.is_symlink()
        if owner := next((name for name in _possible_owners(path, area) if _was_locked(root, name)), None):
            owned.setdefault(owner, []).append(path)
        elif is_folder and _is_wines(root, path):
            # Wine makes it when a helper first runs, under that helper's lock.
            yield _entry(root, path, [path], [child / "helper.exe" for child in sorted(folder.glob("win-*/"))])
        elif is_folder and area in _NESTED:
            inner = list(_inside(root, path, area))
            is_all_foreign = [child for child in inner if isinstance(child, Path)] == _listing(path) != []
            yield from [path] if is_all_foreign else inner
        else:
            yield path
    yield from (_entry(root, owner, parts, [owner]) for owner, parts in owned.items())


def _is_scratch(path: Path) -> bool:
    return bool(SCRATCH_NAME.fullmatch(path.name)) and lock_file(path).is_file()


def _is_wines(root: Path, path: Path) -> bool:
    is_prefix = path.name == "wine" and (path / "dosdevices").is_dir()
    return path.parent == root / "smoke" and (is_prefix or path.name == ".wine.partial")


def _possible_owners(path: Path, area: str) -> Iterator[Path]:
    if area == "downloads" and path.name == "client":  # where pip or npm was downloading
        for sibling in (child for child in _listing(path.parent) if child != path):
            yield path.parent / lock[1] if (lock := _LOCK_FILE.fullmatch(sibling.name)) else sibling
    yield path
    if unfinished := _UNFINISHED.fullmatch(path.name):
        yield path.parent / unfinished[1]
        if area == "indexes":
            yield path.parent / f"{unfinished[1]}.json"


def _was_locked(root: Path, path: Path) -> bool:
    return lock_file(path).is_file() or stamp_of(root, path).is_file()  # Windows keeps no lock files


def _entry(root: Path, path: Path, parts: Sequence[Path], guards: Sequence[Path]) -> Entry:
    size, newest = _measured(parts)
    return Entry(path.relative_to(root).parts[0], path, parts, guards, size, max(newest, last_use(root, guards)))


def _measured(paths: Sequence[Path]) -> tuple[int, float]:
    """Return the total size below paths, and the time of the latest change. Links are not followed."""
    size, newest, waiting = 0, 0.0, list(map(str, paths))
    while waiting:
        with suppress(OSError):  # other processes go on working here
            path = waiting.pop()
            facts = os.lstat(path)
            if stat.S_ISDIR(facts.st_mode):
                with os.scandir(path) as inside:
                    waiting += [child.path for child in inside]
            else:
                size, newest = size + facts.st_size, max(newest, facts.st_mtime)
    return size, newest


def _listing(folder: Path) -> list[Path]:
    try:
        return sorted(folder.iterdir())
    except FileNotFoundError:
        return []


class CacheEntry(Printed, frozen=True):
    area: str
    path: str  # from the cache's root
    size: int


class Pruned(Result, frozen=True):
    """Sizes are in bytes, and `size` is what remains. `in_use` lists what a running command kept."""

    root: Path
    size: int
    unknown: Sequence[SizedPath]
    dry_run: bool
    freed: int
    removed: Sequence[CacheEntry]
    in_use: Sequence[CacheEntry]
    scratch: Sequence[Path]  # the folders that killed runs had left, in the cache or outside it

    def to_text(self) -> str:
        lines = [row(entry.size, entry.path) for entry in self.removed]
        lines += [row(entry.size, f"{entry.path} stays: it is in use") for entry in self.in_use]
        lines += [row(item.size, f"{item.path} stays: it is not known to be multiep's") for item in self.unknown]
        lines += [
            f"{'Would remove' if self.dry_run else 'Removed'} {path}, left by a killed run" for path in self.scratch
        ]
        verb = "Would free" if self.dry_run else "Freed"
        return "\n".join([*lines, f"{verb} {amount(self.freed)}, which leaves {amount(self.size)} in {self.root}"])


def prune(
    root: Path,
    *,
    areas: Sequence[str] = (),
    older_than: float | None = None,
    max_size: int | None = None,
    dry_run: bool = False,
) -> Pruned:
    """Remove entries unused for older_than seconds, and more until max_size bytes remain. With neither, remove all."""
    _check(areas, has_limit=older_than is not None or max_size is not None)
    started, before = time.time(), inventory(root)
    chosen = areas or [area for area in _PRUNABLE if area != CCACHE]
    entries = sorted((entry for entry in before.entries if entry.area in chosen), key=lambda item: item.last_used)
    left = sum(entry.size for entry in entries)
    removed: list[CacheEntry] = []
    busy: list[CacheEntry] = []
    for entry in entries:
        is_old = older_than is not None and started - entry.last_used >= older_than
        is_over = max_size is not None and left > max_size
        if not (is_old or is_over or (older_than is None and max_size is None)):
            continue
        listed = CacheEntry(entry.area, entry.path.relative_to(root).as_posix(), entry.size)
        if _remove_if_unused(root, entry, dry_run=dry_run):
            removed.append(listed)
            left -= entry.size
        else:
            busy.append(listed)
    parents = dict.fromkeys((root, Path(tempfile.gettempdir())))
    scratch = [folder for parent in parents for folder in remove_abandoned(parent, dry_run=dry_run)]
    freed = sum(entry.size for entry in removed)
    return Pruned(root, before.size - freed, before.unknown, dry_run, freed, removed, busy, scratch)


def _check(areas: Sequence[str], *, has_limit: bool) -> None:
    if not areas and not has_limit:
        raise UsageError(
            "`cache prune` needs to be told what to remove.",
            "Give --older-than 30d, --max-size 20GB or --area NAME. --max-size 0 removes all but ccache,"
            " and --area scratch only what killed runs left.",
        )
    for name in (area for area in areas if area not in _PRUNABLE):
        why = "is never pruned" if name in KEPT else "is not an area of the cache"
        raise UsageError(f"'{name}' {why}.", f"Choose from: {', '.join(_PRUNABLE)}")


def _remove_if_unused(root: Path, entry: Entry, *, dry_run: bool) -> bool:
    """Remove an entry, or return False if another process needs it. Lock files stay: a process may wait on them."""
    with ExitStack() as held:
        if not all(held.enter_context(locked_if_free(path)) for path in entry.guards):
            return False
        # Asked under the lock, so that nobody can begin to use it in between.
        used, stamps = in_use(root, tidy=not dry_run), {stamp_of(root, path).name for path in entry.guards}
        # Compilers take no lock of ours, so any running multiep may be using ccache.
        if (used if entry.area == CCACHE else used & stamps) or last_use(root, entry.guards) > entry.last_used:
            return False
        if not dry_run:
            _delete(root, entry)
        return True


def _delete(root: Path, entry: Entry) -> None:
    for part in (part for part in entry.parts if part != entry.path):
        remove(part)
    # A folder that is there is taken to be whole, so an interruption must not leave half of one under its name.
    doomed = entry.path.with_name(f".{entry.path.name}.partial")
    if entry.path.is_dir() and entry.area != CCACHE and entry.path.suffix != ".partial":
        remove(doomed)
        remove(rename(entry.path, doomed))
    else:
        remove(entry.path)
    remove(stamp_of(root, entry.path))
