"""Relates a folder of libraries to the run that wrote it: which files the user has changed, and what still holds."""

import filecmp
import hashlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from multiep.audit.bundle import Bundle
from multiep.audit.facts import Binary
from multiep.core import console
from multiep.core.errors import CheckError, UsageError
from multiep.core.files import sha256_of
from multiep.core.manifest import Fit, Manifest, ManifestError, read_manifest


def constants_sha256(core: Binary) -> str:
    """Hash the sections that hold a core's constants. They differ between builds, and signing leaves them alone."""
    digest = hashlib.sha256()
    with core.path.open("rb") as file:
        for offset, size in core.text:
            file.seek(offset)
            digest.update(file.read(size))
    return digest.hexdigest()


def find_manifest(candidates: Sequence[Path]) -> Manifest | None:
    for path in candidates:
        with suppress(ManifestError):
            if (manifest := read_manifest(path, Manifest)) and manifest.ort:
                return manifest
    return None


def lists_core(manifest: Manifest, copies: Sequence[Binary]) -> bool:
    """Tell whether a manifest describes this build. Another core's would give a false provenance."""
    hashes = {each for entry in manifest.files for each in (entry.sha256, entry.constants_sha256)}
    return any(sha256_of(core.path) in hashes or constants_sha256(core) in hashes for core in copies)


def changed_twin(library: Binary, twin: Path, bundle: Bundle, manifest: Manifest | None) -> Binary:
    """Choose between an output folder's two copies of a library: the one that the user changed, as by signing."""
    if not twin.is_file() or filecmp.cmp(library.path, twin, shallow=False):
        return library
    written = {entry.sha256 for entry in (*manifest.files, *manifest.entries)} if manifest else set()
    is_ours, is_twin_ours = (sha256_of(path) in written for path in (library.path, twin))
    if is_twin_ours:
        return library
    # The copy beside the vendor libraries was given a search path, which the other lacks.
    has_search_path = manifest and manifest.vendor and sha256_of(library.path) in _modified(manifest)
    if not is_ours or has_search_path:
        raise UsageError(
            f"{bundle.label(library.path)} and {bundle.label(twin)} differ, and nothing says which one is to ship.",
            "Copy the right one over the other, or name the folder that has it.",
        )
    if chosen := next((binary for binary in bundle.binaries if binary.path == twin.resolve()), None):
        console.step(f"note: {bundle.label(twin)} was changed after multiep wrote it, so that copy is packaged.")
        return chosen
    raise CheckError(f"{bundle.label(twin)} was changed after multiep wrote it, and cannot load.", "Copy it again.")


def _modified(manifest: Manifest) -> set[str]:
    return {file.sha256 for file in (manifest.vendor.modified if manifest.vendor else ())}


def earlier_fit(manifest: Manifest, own: Mapping[str, Binary], vendors: Mapping[str, Binary]) -> Fit | None:
    """Return what the files bear out of a manifest's `fit`, whether or not they have been signed since."""
    fit = manifest.fit or Fit()
    codes = {Path(path).name: binary.gpu_code for path, binary in own.items()}
    pruned = tuple(
        replace(file, path=name)
        for file in fit.pruned
        if (code := codes.get(name := Path(file.path).name)) and code.size_for(file.gpus) == code.size
    )
    listed = manifest.vendor.files if manifest.vendor else ()
    gathered = {Path(entry.path).name for entry in listed if entry.role == "library"}
    if vendors and gathered == {Path(path).name for path in vendors}:
        kept = replace(fit, pruned=pruned)
    else:
        kept = Fit(pruned=pruned)
    return kept if kept != Fit() else None
