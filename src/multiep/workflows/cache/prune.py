"""Removes entries of the cache, those that were used longest ago first."""

import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from multiep.model.results import Printed, Result
from multiep.util.errors import UsageError
from multiep.util.files import remove, rename
from multiep.util.locks import in_use, locked_if_free, stamp_of
from multiep.util.scratch import remove_abandoned
from multiep.workflows.cache.inventory import AREAS, CCACHE, KEPT, Entry, SizedPath, amount, inventory, last_use, row

_PRUNABLE = [area for area in AREAS if area not in KEPT] + ["scratch"]  # every prune removes abandoned scratch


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
