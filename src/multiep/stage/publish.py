"""Swaps a finished output folder into place. A failed run leaves the earlier one whole."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from multiep import console
from multiep.errors import CheckError, UsageError
from multiep.files import locked, remove, walk_files, write_json
from multiep.stage.layout import Layout

_SET_ASIDE = "set-aside"


def check_destination(final: Layout) -> None:
    """Fail now, not after the compile, if the output cannot be written."""
    if os.path.lexists(final.root) and (final.root.is_symlink() or not final.root.is_dir()):
        raise UsageError(f"{final.root} is in the way: it is a file or a link.", "Move it, or choose another --out.")
    parent = next(folder for folder in final.root.parents if folder.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise UsageError(f"{parent} is not a folder that you can write to.", "Choose another --out.")


@contextmanager
def fresh_output(final: Layout) -> Iterator[Layout]:
    """Yield an empty layout, which becomes the final one if the block succeeds."""
    fresh = replace(final, root=final.root.with_name(f".{final.root.name}.staging"))
    old = replace(final, root=final.root.with_name(f".{final.root.name}.old"))
    with locked(final.root):
        _retire(old, final)  # in case an earlier run was killed in the middle of its swap
        remove(fresh.root)
        fresh.root.mkdir(parents=True)
        try:
            yield fresh
        except CheckError as error:
            raise CheckError(error.message, f"{error.fix}\nThe rejected files are in {fresh.root}".strip()) from error
        except BaseException:
            remove(fresh.root)
            raise
        created = [path.relative_to(fresh.root).as_posix() for path in walk_files(fresh.root)]
        write_json(fresh.created, {"schema": 1, "files": created})
        if final.root.exists():
            final.root.rename(old.root)
        fresh.root.rename(final.root)
        _retire(old, final)


def _retire(old: Layout, final: Layout) -> None:
    """Delete what we made in the old folder, and carry everything else over."""
    if not old.root.exists():
        return
    if not final.root.exists():
        old.root.rename(final.root)
        return
    ours = _created(old)
    for path in walk_files(old.root):
        relative = path.relative_to(old.root)
        if relative.as_posix() in ours:
            path.unlink()
        elif not (ours and path == old.created):
            _carry_over(path, final.root / relative, final)
    remove(old.root)


def _created(layout: Layout) -> set[str]:
    with suppress(OSError, ValueError, KeyError, TypeError):  # with no list, nothing counts as ours
        return set(json.loads(layout.created.read_text(encoding="utf-8"))["files"])
    return set()


def _carry_over(path: Path, destination: Path, final: Layout) -> None:
    """The library folders hold what was verified and nothing else, so a stranger's file cannot stay in them."""
    in_bundle = destination.is_relative_to(final.runtime) or destination.is_relative_to(final.native)
    blocked = any(not folder.is_dir() and os.path.lexists(folder) for folder in destination.parents)
    if in_bundle or blocked or os.path.lexists(destination):
        destination = final.root / _SET_ASIDE / destination.relative_to(final.root)
        while os.path.lexists(destination):
            destination = destination.with_name(f"{destination.name}~")
        console.warn(f"multiep did not make {path.name}; it is now {destination}")
    destination.parent.mkdir(parents=True, exist_ok=True)
    path.rename(destination)
