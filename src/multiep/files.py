"""File operations that leave either the old state or the new one, never half of each."""

import hashlib
import json
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from multiep import console


def sha256_of(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def short_digest(*parts: object) -> str:
    """A stable name for a set of JSON-like values."""
    return hashlib.sha256(json.dumps(parts, default=str).encode()).hexdigest()[:12]


def walk_files(root: Path) -> list[Path]:
    """Files and links below root, sorted. Links to folders are listed, not followed."""
    found = []
    for folder, folders, names in os.walk(root):
        found += [Path(folder, name) for name in names]
        found += [Path(folder, name) for name in folders if Path(folder, name).is_symlink()]
    return sorted(found)


def remove(path: Path) -> None:
    """Delete a file or a tree of our own making, if it is there."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    try:
        shutil.rmtree(path)
    except PermissionError:
        # Windows will not delete read-only files, and git's objects are read-only.
        for file in walk_files(path):
            if not file.is_symlink():
                file.chmod(stat.S_IWRITE | stat.S_IREAD)
        shutil.rmtree(path)


@contextmanager
def atomic(destination: Path) -> Iterator[Path]:
    """Yield a path to make a file or folder at; it takes the final name on success. The caller holds the lock."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    scratch = destination.with_name(f".{destination.name}.partial")
    remove(scratch)
    try:
        yield scratch
        scratch.replace(destination)
    finally:
        remove(scratch)


def write_json(path: Path, value: object) -> None:
    with atomic(path) as scratch:
        scratch.write_text(json.dumps(value, indent=2) + "\n", encoding="utf-8", newline="\n")


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keep other multiep processes away from path, whichever cache or container they have."""
    import filelock

    from multiep.acquire.usage import note_use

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
    """Never waits: it yields whether it got the lock. This does not count as a use of path."""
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
