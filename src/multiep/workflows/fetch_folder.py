"""Moves fetched libraries into a folder that may also hold the user's files, and those of earlier fetches."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from multiep.model.layout import VENDOR_MANIFEST
from multiep.model.manifest import FileEntry, ManifestError, VendorManifest, encode_manifest, read_manifest
from multiep.util import console
from multiep.util.errors import UsageError
from multiep.util.files import atomic, rename, sha256_of
from multiep.util.library_names import split_name

_FIX = "Move that away, or choose another --out."
# The manifest that will hold once the files are in place. It is written first, so that a killed run's files are known.
_PENDING = f".{VENDOR_MANIFEST}.pending"


def move_in(staging: Path, out: Path, manifest: VendorManifest) -> None:
    """Replace only files that a fetch wrote and nobody has changed. Remove one only when a new release succeeds it."""
    _record_killed_run(out)
    earlier = _read(out / VENDOR_MANIFEST) or replace(manifest, files=())
    new, old = ({entry.path: entry for entry in listing.files} for listing in (manifest, earlier))
    present = {name: _identity(out / name) for name in {*new, *old} if os.path.lexists(out / name)}
    intact = {name: entry for name, entry in old.items() if present.get(name) == entry.sha256}
    ours = {name for name, entry in intact.items() if not entry.was_there}
    changing = [name for name in new if present.get(name) != new[name].sha256]
    if theirs := sorted(name for name in changing if name in present and name not in ours):
        raise UsageError(
            f"{out} has other files of these names, which multiep did not write: {', '.join(theirs)}", _FIX
        )
    for folder in (folder for name in changing for folder in (out / name).parents if folder.is_file()):
        raise UsageError(f"{folder} is a file, and a folder of that name is needed.", _FIX)

    stems = {split_name(name).stem for name, entry in new.items() if entry.role == "library"}
    superseded = sorted(name for name in ours if name not in new and split_name(name).stem in stems)
    files = [entry for name, entry in intact.items() if name not in new and name not in superseded]
    files += [replace(entry, was_there=name not in changing and name not in ours) for name, entry in new.items()]

    _write(out / _PENDING, earlier, manifest, files)
    for name in changing:
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        rename(staging / name, out / name)
    for name in superseded:
        console.step(f"  Removing {name}, which an earlier fetch wrote and this one replaces")
        (out / name).unlink()
    rename(out / _PENDING, out / VENDOR_MANIFEST)


def _record_killed_run(out: Path) -> None:
    """Add to the manifest those files that a killed run had put in place."""
    if pending := _read(out / _PENDING):
        earlier = _read(out / VENDOR_MANIFEST) or replace(pending, stack=None, versions={}, files=())
        placed = [
            each for each in pending.files if each not in earlier.files and _identity(out / each.path) == each.sha256
        ]
        if placed:
            files = {entry.path: entry for entry in (*earlier.files, *placed)}
            _write(out / VENDOR_MANIFEST, earlier, pending, list(files.values()))
        (out / _PENDING).unlink()


def _write(path: Path, earlier: VendorManifest, later: VendorManifest, files: Sequence[FileEntry]) -> None:
    folders = {entry.path.rpartition("/")[0] for entry in files if entry.role == "library"}
    merged = replace(
        later,
        stack=later.stack or earlier.stack,
        versions=earlier.versions | later.versions,
        search_paths=tuple(sorted(folders - {""})),
        files=tuple(sorted(files, key=lambda entry: entry.path)),
    )
    with atomic(path) as scratch:
        scratch.write_bytes(encode_manifest(merged))


def _identity(path: Path) -> str | None:
    return sha256_of(path) if path.is_file() else None


def _read(path: Path) -> VendorManifest | None:
    out = path.parent
    if not os.path.lexists(path):
        return None
    with suppress(ManifestError, ValueError):  # a path may hold a NUL
        earlier = read_manifest(path, VendorManifest)
        if earlier and all((out / entry.path).resolve().is_relative_to(out.resolve()) for entry in earlier.files):
            return earlier
    raise UsageError(f"{path} is not as multiep wrote it.", _FIX)
