"""Describes a base for the index, and gets back the one that an earlier run wrote if a new pack suits it."""

from collections.abc import Iterator
from pathlib import Path

from multiep.audit.contents import joined
from multiep.audit.inspection import Inspection
from multiep.model.layout import MANIFEST
from multiep.model.manifest import Manifest, ManifestError, read_manifest
from multiep.model.pack_index import Base, InstalledFile, PackIndex
from multiep.model.target import parse_target
from multiep.nvidia.packs import interface_features
from multiep.pipeline.payload import Payload
from multiep.steps.packs.check import unsuited
from multiep.util.errors import UsageError
from multiep.util.files import sha256_of
from multiep.util.unpack import unpack


def installed_files(payload: Payload) -> tuple[InstalledFile, ...]:
    entries = payload.manifest.entries
    return tuple(InstalledFile(path=e.path, role=e.role, size=e.size, sha256=e.sha256) for e in entries)


def describe_base(base: Payload, inspection: Inspection) -> Base:
    manifest = base.manifest
    return Base(
        name=base.name,
        target=str(manifest.target),
        providers=manifest.providers,
        installed_size=sum(entry.size for entry in manifest.entries),
        requires=tuple(requirement.describe() for requirement in inspection.requires),
        files=installed_files(base),
        commit=next((binary.ort.commit for binary in inspection.files.values() if binary.is_core), None),
        source=manifest.source,
        features=interface_features(manifest.flags),
    )


def libraries_of(base: Base) -> dict[str, str]:
    return {file.path: file.sha256 for file in base.files if file.role == "library"}


def require_suitable(listed: Base, ours: Base, folder: Path) -> None:
    """Refuse a pack whose own core is not of the listed one's build. A core and a provider share C++ classes."""
    theirs, own = libraries_of(listed), libraries_of(ours)
    if lacking := [*sorted(set(ours.providers) - set(listed.providers)), *sorted(set(own) - set(theirs))]:
        raise unsuited(folder, f"it lacks {', '.join(lacking)}, which this run's base has")
    if own.items() <= theirs.items():
        return
    if any(base.source and base.source.dirty for base in (listed, ours)):
        raise unsuited(folder, "its core differs from this run's, and one is from a source tree with changes")
    if listed.commit and ours.commit:
        if listed.commit[:7] != ours.commit[:7]:
            raise unsuited(folder, f"it is of commit {listed.commit[:7]}, and this pack is of {ours.commit[:7]}")
    elif listed.source is None or listed.source != ours.source:
        raise unsuited(folder, "its core differs from this run's, and nothing shows that they have one source")
    if listed.features is not None and ours.features is not None and listed.features != ours.features:
        raise unsuited(folder, f"only one was built with {' '.join(sorted({*listed.features} ^ {*ours.features}))}")


def stored_base(index: PackIndex, folder: Path, scratch: Path) -> Payload | None:
    """Return the listed base from any of its packages that is still in the folder, or None if none is."""
    listed, target = index.base, parse_target(index.base.target)
    for top in _unpacked(listed, folder, scratch):
        try:
            manifest = read_manifest(top / MANIFEST, Manifest)
        except ManifestError:
            continue
        # A NuGet package has the files in other places, and in the same order.
        if manifest and [entry.sha256 for entry in manifest.entries] == [file.sha256 for file in listed.files]:
            places = {entry.path: file.path for entry, file in zip(manifest.entries, listed.files, strict=True)}
            sources = {place: top / path for path, place in places.items()}
            if all(
                sources[file.path].is_file() and sha256_of(sources[file.path]) == file.sha256 for file in listed.files
            ):
                return Payload(
                    platform=target.platform,
                    target=target,
                    folder=top,
                    manifest=manifest.moved(places),
                    sources=sources,
                    variant="with-vendor" if manifest.vendor else "",
                )
    return None


def _unpacked(listed: Base, folder: Path, scratch: Path) -> Iterator[Path]:
    """Yield the folder of the manifest in each copy of the base."""
    if listed.folder:
        yield folder / listed.folder
    first_volumes = {file.format: file for file in reversed(listed.downloads)}
    for number, file in enumerate(first_volumes.values()):
        if (folder / file.file).is_file():
            if sha256_of(folder / file.file) != file.sha256:
                fix = "Restore it, or delete it to have it written again."
                raise UsageError(f"{folder / file.file} is not the file that the index lists.", fix)
            with joined(folder / file.file) as archive:
                unpack(archive, scratch / str(number))
            yield from (path.parent for path in (scratch / str(number)).rglob(MANIFEST))
