"""Compares files with the manifest that came with them."""

import json
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from multiep.files import sha256_of
from multiep.inspect.bundle import LIBRARY_NAME
from multiep.inspect.findings import Finding
from multiep.inspect.scene import Scene
from multiep.stage.layout import MANIFEST, folders_described_by

_UNREADABLE = (OSError, ValueError, KeyError, TypeError, OverflowError, RecursionError)


def against_manifests(scene: Scene) -> Iterator[Finding]:
    for manifest in (path for path in scene.bundle.subjects if path.name == MANIFEST):
        try:
            expected = _expected_files(manifest)
        except _UNREADABLE as error:
            message = f"{manifest.name} cannot be read ({error!r}), so no file was compared with it."
            yield scene.finding("not-checked", manifest, message, "Restore it from the package.")
            continue
        for path, entry in expected.items():
            if path.is_relative_to(scene.bundle.root) and (difference := _difference(path, entry)):
                fix = "Restore it from the package. If you changed it on purpose, as by signing, waive this."
                yield scene.finding("manifest-mismatch", path, f"{path.name} {difference}.", fix)


def manifest_libraries(scene: Scene) -> set[Path]:
    """Those that a manifest vouches for; `against_manifests` tells if it is wrong."""
    vouched: set[Path] = set()
    for manifest in (path for path in scene.bundle.subjects if path.name == MANIFEST):
        try:
            vouched.update(_expected_files(manifest))
        except _UNREADABLE:
            continue
    return vouched


def _expected_files(manifest: Path) -> dict[Path, dict[str, Any]]:
    content = json.loads(manifest.read_bytes())
    if not isinstance(content, dict) or not str(content.get("generator")).startswith("multiep"):
        return {}  # another tool's file of the same name
    expected = {}
    for folder, entries in folders_described_by(manifest, content):
        for entry in entries:
            inside = PurePosixPath(entry["path"])
            if inside.is_absolute() or ".." in inside.parts or "\\" in entry["path"] or "\0" in entry["path"]:
                raise ValueError(f"{inside} is outside the package")
            expected[folder / inside] = {"size": int(entry["size"]), "sha256": str(entry["sha256"])}
    return expected


def _difference(path: Path, entry: dict[str, Any]) -> str | None:
    if not path.is_file():
        # Applications rightly leave out the headers.
        return "is in the manifest and not in the bundle" if LIBRARY_NAME.fullmatch(path.name) else None
    if (size := path.stat().st_size) != entry["size"]:
        return f"has {size:,} bytes, and the manifest says {entry['size']:,}"
    return None if sha256_of(path) == entry["sha256"] else "has another SHA-256 than the manifest says"
