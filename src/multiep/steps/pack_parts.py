"""Splits a payload into a base and a pack, describes each for the index, and gets back an earlier run's base."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from msgspec import structs

from multiep.audit.contents import joined
from multiep.audit.facts import Binary
from multiep.audit.inspection import Inspection
from multiep.audit.suppliers import ep_of, runtime_of
from multiep.core.declarations import Target
from multiep.core.errors import CheckError, UsageError
from multiep.core.files import link_or_copy, sha256_of, short_digest
from multiep.core.layout import MANIFEST
from multiep.core.manifest import FileEntry, Manifest, ManifestError, Part, Vendor, read_manifest
from multiep.core.pack_index import PACK_ID, Base, InstalledFile, Pack, PackIndex, ServedGpus
from multiep.core.target import make_target, parse_target
from multiep.core.unpack import unpack
from multiep.core.versions import numbers
from multiep.nvidia.packs import (
    PackedProvider,
    interface_features,
    pack_name,
    packed_providers,
    providers_of_pack,
    served_gpus,
    stack_for,
    well_known_gpus,
)
from multiep.pins.store import STACK, PinStore
from multiep.pipeline.payload import Payload


def split(whole: Payload, target: Target, binaries: Mapping[str, Binary]) -> tuple[Payload, Payload]:
    """Return the base, which has all that does not serve CUDA, and the rest. `binaries` has the inspected files."""
    small = base_of(target)
    patterns = [rule.pattern for rule in target.artifacts if rule.role == "library" and rule not in small.artifacts]
    kinds = {runtime.pin for runtime in target.runtimes} - {runtime.pin for runtime in small.runtimes}

    def is_packed(entry: FileEntry) -> bool:
        path = PurePosixPath(entry.path.lower())
        if entry.role == "license":
            return path.parent.name in kinds
        runtime = runtime_of(binaries[entry.path]) if entry.path in binaries else None
        return runtime.pin in kinds if runtime else any(path.match(pattern.lower()) for pattern in patterns)

    entries = whole.manifest.entries
    packed = {entry.path for entry in entries if not entry.plugin and is_packed(entry)}
    others = {entry.path for entry in entries} - packed
    base = _for_target(_only(whole, others, {runtime.pin for runtime in small.runtimes}), small)
    return base.described(fit=None, part=Part(kind="base")), _only(whole, packed, kinds).described(plugins=())


def _only(payload: Payload, paths: Collection[str], kinds: Collection[str]) -> Payload:
    vendor = payload.manifest.vendor and _vendor_part(payload.manifest.vendor, paths, kinds)
    files = tuple(entry for entry in payload.manifest.files if entry.path in paths)
    return replace(
        payload.described(files=files, vendor=vendor),
        sources={path: file for path, file in payload.sources.items() if path in paths},
        variant="with-vendor" if vendor else "",
    )


def _vendor_part(vendor: Vendor, paths: Collection[str], kinds: Collection[str]) -> Vendor | None:
    files = tuple(entry for entry in vendor.files if entry.path in paths)
    modified = tuple(file for file in vendor.modified if file.path in paths)
    if not files and not modified:
        return None
    return structs.replace(
        vendor,
        versions={kind: version for kind, version in vendor.versions.items() if kind in kinds},
        search_paths=tuple(name for name in vendor.search_paths if any(p.startswith(f"{name}/") for p in paths)),
        files=files,
        modified=modified,
    )


def _for_target(payload: Payload, target: Target) -> Payload:
    described = payload.described(target=target.name, providers=tuple(ep.name for ep in target.providers))
    return replace(described, target=target)


def on_base(pack: Payload, base: Payload) -> Payload:
    """Return the pack as one for that base, whose EPs may be others than those that it was staged with."""
    assert pack.target
    assert base.target
    own = set(pack.target.eps) - set(base_of(pack.target).eps)
    return replace(_for_target(pack, make_target(pack.platform, {*own, *base.target.eps})), base=base)


def laid_out(base: Payload, pack: Payload | None, folder: Path) -> Payload:
    """Put a base into a folder as a user will have it, alone or with a pack, and return that folder's payload."""
    for path, file in {**base.sources, **(pack.sources if pack else {})}.items():
        link_or_copy(file, folder / path)
    if pack is None:
        return replace(base, folder=folder)
    assert pack.target
    vendors = [vendor for vendor in (pack.manifest.vendor, base.manifest.vendor) if vendor]
    searched = tuple(name for vendor in vendors for name in vendor.search_paths)
    both = _for_target(base, pack.target).described(
        files=(*base.manifest.files, *pack.manifest.files),
        vendor=structs.replace(vendors[0], search_paths=searched) if vendors else None,
    )
    return replace(both, folder=folder)


def identity(name: str, pack: Payload) -> str:
    """Return the text of a pack's id file. It changes with any library, so that the selector sees an outdated pack."""
    assert pack.base
    entries = (*pack.base.manifest.entries, *pack.manifest.entries)
    return f"{name} {short_digest(*(entry.sha256 for entry in entries if entry.role == 'library'))}"


def completed(pack: Payload, name: str, text: str, texts_of: Payload, folder: Path) -> Payload:
    """Name a pack, and add its id file and ONNX Runtime's licences, under paths that no file of the base has."""
    folder.mkdir()
    (folder / PACK_ID).write_text(f"{text}\n", encoding="utf-8", newline="\n")
    entries = [FileEntry.of(PACK_ID, folder / PACK_ID, "data", "MIT")]
    for entry in (each for each in texts_of.manifest.files if each.role == "license" and each.path.count("/") == 1):
        entries.append(structs.replace(entry, path=f"licenses/pack-{PurePosixPath(entry.path).name}"))
        link_or_copy(texts_of.sources[entry.path], folder / entries[-1].path)
    return pack.with_files(entries, folder).described(part=Part(kind="pack", name=name))


def base_of(target: Target) -> Target:
    return make_target(target.platform, set(target.eps) - {ep.name for ep in packed_providers(target)})


def unsuited(folder: Path, reason: str) -> UsageError:
    return UsageError(
        f"This pack does not suit the base in {folder}: {reason}.",
        "Make the pack from the base's own release and build flags. For a new base, move that folder away or choose "
        "another --out.",
    )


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


@dataclass(frozen=True, kw_only=True)
class Reach:
    """What a pack runs on."""

    stack: str
    rank: int
    providers: tuple[str, ...]
    serves: tuple[ServedGpus, ...]
    versions: dict[str, str]  # of the vendors' libraries that it holds
    architectures: tuple[str, ...]  # that its providers have code for


def reach_of(pack: Payload, target: Target, inspection: Inspection, gpus: Sequence[int], pins: PinStore) -> Reach:
    uses = {use.runtime.pin: use for bundle in inspection.bundles for use in bundle.runtimes}
    stacks = {name: pins.stack(name) for name in pins.names(STACK)}
    stacks = {name: stack for name, stack in stacks.items() if pack.platform.os in stack.drivers}
    name = stack_for({kind: use.version for kind, use in uses.items()}, stacks)
    if name is None:
        found = ", ".join(f"{use.name} {use.version or 'of an unknown release'}" for use in uses.values())
        raise CheckError(
            f"The providers use {found or 'no NVIDIA library'}, and no stack has that.",
            f"A pack is for one of {', '.join(stacks)}. Add a pin for its stack, or leave out --packs.",
        )
    stack = stacks[name]
    inside = {kind: use.version for kind, use in uses.items() if use.bundled and use.version and kind in stack.uses}
    libraries = {ep: binary for binary in inspection.files.values() if binary.is_provider and (ep := ep_of(binary))}
    providers = {}
    for provider in providers_of_pack(target, pack.manifest):
        alone = make_target(target.platform, [provider])
        kinds = (runtime.pin for runtime in alone.runtimes if runtime.pin in uses and runtime.pin in stack.uses)
        providers[provider] = PackedProvider(
            [libraries[ep] for ep in alone.providers if ep in libraries],
            {kind: inside.get(kind, stack.uses[kind]) for kind in kinds},
        )
    if not (serves := served_gpus(stack, pack.platform.os, providers, gpus)):
        raise CheckError(f"The pack would serve no GPU that {name} supports.", "Compile it for other --cuda-archs.")
    codes = [library.gpu_code for library in libraries.values() if library.gpu_code]
    return Reach(
        stack=name,
        rank=stack.rank,
        providers=tuple(providers),
        serves=serves,
        versions=inside if pack.manifest.vendor else {},
        architectures=tuple(sorted({entry for code in codes for entry in code.sass or code.ptx}, key=numbers)),
    )


def choose_name(pack: Payload, reach: Reach, gpus: Sequence[int], suffix: str, index: PackIndex | None) -> str:
    """Return a name under which the pack replaces only one for the same users. `suffix` is what the index will add."""
    # The stack and the GPUs are the pack's name already.
    words = [word for word in pack.manifest.qualifiers if not re.match(r"(pruned-|builder-)?sm\d|cu\d", word)]
    taken = {each.name: each.serves for each in (index.packs if index else ())}
    usual = pack_name(reach.stack, reach.providers, gpus)
    other = pack_name(reach.stack, reach.providers, reach.architectures)
    exact = f"{other if not gpus else usual}-{short_digest(reach.serves)[:6]}"
    names = ("-".join([name, *words]) for name in (usual, *[other] * (not gpus), exact))
    return next(name for name in names if taken.get(name + suffix, reach.serves) == reach.serves)


def describe_pack(pack: Payload, name: str, identity: str, reach: Reach, inspection: Inspection) -> Pack:
    return Pack(
        name=name,
        id=identity,
        stack=reach.stack,
        rank=reach.rank,
        providers=reach.providers,
        gpus=well_known_gpus(reach.serves),
        driver=min((each.driver for each in reach.serves), key=numbers),
        serves=reach.serves,
        versions=reach.versions,
        search_paths=pack.manifest.search_paths,
        installed_size=sum(entry.size for entry in pack.manifest.entries),
        requires=tuple(requirement.describe() for requirement in inspection.requires),
        files=installed_files(pack),
    )
