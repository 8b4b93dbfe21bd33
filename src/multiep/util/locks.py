"""Locks paths against other multiep processes, and records which entries of the cache they use.

An entry is locked only while it is made or checked, so that builds can share it. What a process has once locked
therefore goes on a list of its own, which counts for as long as the process holds that list's lock.
"""

import atexit
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from multiep.util import console
from multiep.util.disk import writing_in
from multiep.util.errors import ToolError
from multiep.util.files import can_write_in, short_digest
from multiep.util.paths import cache_root

LOCKS = "locks"
_OWN_NAME = os.urandom(8).hex()
_guard, _held = threading.Lock(), ExitStack()
_own: Path | None = None
atexit.register(_held.close)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keep other multiep processes away from path, whichever cache or container they have."""
    with writing_in(path.parent), _locked(path):
        yield


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    if not can_write_in(path.parent):
        if not os.path.lexists(path):
            is_cached = path.is_relative_to(cache_root())
            fix = "Set MULTIEP_CACHE to a folder that you can write to." if is_cached else "Choose another folder."
            raise ToolError(f"{path.name} is not in {path.parent}, and that folder cannot be written to.", fix)
        yield  # it can only be read, as in a read-only cache, and readers need no lock
        return
    import filelock

    path.parent.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(lock_file(path))
    try:
        lock.acquire(timeout=0)
    except filelock.Timeout:
        console.step(f"Waiting for another multiep process that is using {path}")
        lock.acquire()
    try:
        note_use(path)
        yield
    finally:
        lock.release()


@contextmanager
def locked_if_free(path: Path) -> Iterator[bool]:
    """Try to lock path without waiting, and yield whether that worked. This does not count as a use of path."""
    import filelock

    with ExitStack() as held:
        try:
            held.enter_context(filelock.FileLock(lock_file(path), timeout=0))
            is_free = True
        except filelock.Timeout:
            is_free = False
        yield is_free


def lock_file(path: Path) -> Path:
    return path.with_name(f".{path.name}.lock")


def note_use(path: Path) -> None:
    """Record that this process uses path, so that pruning spares it. The caller holds path's lock."""
    root = cache_root()
    if not path.is_relative_to(root) or path.is_relative_to(root / LOCKS):
        return
    with _guard, suppress(OSError):  # bookkeeping must not stop a build, as in a cache that is another user's
        stamp = stamp_of(root, path)
        stamp.parent.mkdir(parents=True, exist_ok=True)
        stamp.touch()
        with _own_list(root).open("a", encoding="ascii") as listing:
            listing.write(f"{stamp.name}\n")


def stamp_of(root: Path, path: Path) -> Path:
    """Return the path of an empty file whose time is that of path's last use."""
    return root / LOCKS / "used" / short_digest(path.relative_to(root).as_posix())


def in_use(root: Path, *, tidy: bool) -> set[str]:
    """Return the stamp names of the entries that other processes use. With tidy, delete dead processes' lists."""
    names: set[str] = set()
    for listing in (root / LOCKS / "running").glob("[0-9a-f]" * len(_OWN_NAME)):
        if listing.name == _OWN_NAME:
            continue
        with locked_if_free(listing) as has_ended, suppress(FileNotFoundError):
            names.update(() if has_ended else listing.read_text(encoding="ascii").split())
        if has_ended and tidy:
            _discard(listing)
    return names


def _own_list(root: Path) -> Path:
    import filelock

    global _own
    listing = root / LOCKS / "running" / _OWN_NAME
    if listing != _own:
        _own = None
        _held.close()
        listing.parent.mkdir(parents=True, exist_ok=True)
        _held.callback(_discard, listing)
        _held.enter_context(filelock.FileLock(lock_file(listing), thread_local=False))
        _own = listing
    return listing


def _discard(listing: Path) -> None:
    for path in (listing, lock_file(listing)):
        with suppress(OSError):
            path.unlink()
