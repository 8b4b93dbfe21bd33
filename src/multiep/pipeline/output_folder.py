"""Swaps a finished output folder into place. A failed run leaves the earlier one whole."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from multiep.core.errors import CheckError, UsageError
from multiep.core.files import check_output, remove, rename, set_aside, sha256_of, walk_files, write_json
from multiep.core.layout import PACKAGES, RETIRED, SET_ASIDE, STAGING, OutputFolder
from multiep.core.locks import locked


def check_destination(root: Path) -> None:
    """Fail now, not after the compile, if the output cannot be written."""
    if os.path.lexists(root) and (root.is_symlink() or not root.is_dir()):
        raise UsageError(f"{root} is in the way: it is a file or a link.", "Move it, or choose another --out.")
    check_output("--out", root.parent)


@contextmanager
def fresh_output(root: Path) -> Iterator[Path]:
    """Yield an empty folder, which takes the place of root if the block succeeds."""
    final, fresh, old = (OutputFolder(root.with_name(name.format(root.name))) for name in ("{}", STAGING, RETIRED))
    with locked(final.root):
        _retire(old, final)  # in case an earlier run was killed in the middle of its swap
        remove(fresh.root)
        fresh.root.mkdir(parents=True)
        is_first = not final.root.exists()
        try:
            yield fresh.root
        except CheckError as error:
            raise CheckError(error.message, f"{error.fix}\nThe rejected files are in {fresh.root}".strip()) from error
        except BaseException:
            remove(fresh.root)
            raise
        finally:
            for folder in (final.packages, final.packs, final.root) if is_first else ():
                with suppress(OSError):  # one that was made for packages, and got none
                    folder.rmdir()
        created = {path.relative_to(fresh.root).as_posix(): _identity(path) for path in walk_files(fresh.root)}
        write_json(fresh.created, {"schema": 1, "files": created})
        if final.root.exists():
            rename(final.root, old.root)
        rename(fresh.root, final.root)
        _retire(old, final)


def _retire(old: OutputFolder, final: OutputFolder) -> None:
    """Delete what we made in the old folder, and carry everything else over."""
    if not old.root.exists():
        return
    if not final.root.exists():
        rename(old.root, final.root)
        return
    for folder in (old.packages, old.packs):  # first, so that they are out of sight only for a moment
        if folder.exists() and not (final.root / folder.name).exists():
            rename(folder, final.root / folder.name)
    ours, present = _created(old), set(walk_files(old.root, {}))
    for name, identity in ours.items():
        path = old.root / name
        # One that was changed since, as by code signing, is no longer ours.
        if path in present and _identity(path) == identity:
            path.unlink()
    if ours:
        old.created.unlink()
    our_folders = {folder for name in ours for folder in (old.root / name).parents}
    _carry_over(old.root, final.root, final, our_folders)


def _identity(path: Path) -> str:
    return f"link to {path.readlink()}" if path.is_symlink() else sha256_of(path)


def _created(layout: OutputFolder) -> dict[str, str]:
    with suppress(OSError, ValueError, KeyError, TypeError):  # with no list, nothing counts as ours
        listed = dict(json.loads(layout.created.read_text(encoding="utf-8"))["files"])
        # A stored list may name packages. Those outlive the libraries that they were made from.
        return {name: identity for name, identity in listed.items() if not name.startswith(f"{PACKAGES}/")}
    return {}


def _carry_over(folder: Path, into: Path, final: OutputFolder, our_folders: set[Path]) -> None:
    """Move everything out of folder and remove it. A folder of the user's own moves whole."""
    for path in sorted(folder.iterdir()):
        destination = into / path.name
        if path.is_dir() and not path.is_symlink() and (path in our_folders or destination.is_dir()):
            _carry_over(path, destination, final, our_folders)
            continue
        # The library folders hold what was verified and nothing else.
        in_bundle = destination.is_relative_to(final.runtime) or final.is_native(destination)
        if in_bundle or os.path.lexists(destination):
            set_aside(path, final.root / SET_ASIDE / destination.relative_to(final.root))
        else:
            destination.parent.mkdir(parents=True, exist_ok=True)
            rename(path, destination)
    folder.rmdir()
