"""Describes a base and a pack for the index and the loader, and gets back an earlier run's base."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from msgspec import structs

from multiep.audit.contents import joined
from multiep.audit.inspection import Inspection
from multiep.audit.suppliers import ep_of
from multiep.core.declarations import BRIDGE, Target
from multiep.core.errors import CheckError, UsageError
from multiep.core.files import link_or_copy, sha256_of, short_digest
from multiep.core.layout import CORE_STEM, MANIFEST, PACK_ID, PACK_RULES
from multiep.core.loader_rules import CoreRules, LoaderRules
from multiep.core.manifest import FileEntry, Fit, Manifest, ManifestError, Part, read_manifest
from multiep.core.pack_index import Base, InstalledFile, Pack, PackIndex, ServedGpus
from multiep.core.target import make_target, parse_target
from multiep.core.unpack import unpack
from multiep.core.versions import numbers
from multiep.nvidia.packs import (
    PackedProvider,
    interface_features,
    pack_name,
    providers_of_pack,
    ranked,
    served_gpus,
    stack_for,
    well_known_gpus,
)
from multiep.pins.store import STACK, PinStore
from multiep.pipeline.payload import Payload
from multiep.pipeline.plan import Plan
from multiep.steps.pack_split import packed_core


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


def with_rules(pack: Payload, entry: Pack, family: str, plan: Plan, folder: Path) -> Payload:
    """Add the rules by which a loader of that family judges the pack and ranks it among others."""
    assert pack.loader
    limit = "" if plan.request.packaging.id else _left_out(pack)  # an id gives a program a family of its own
    rules = pack_rules(replace(pack.loader, pack_family=family, pack_limit=limit), packed_core(pack), entry)
    (folder / PACK_RULES).write_bytes(rules.encoded())
    return pack.with_files([FileEntry.of(PACK_RULES, folder / PACK_RULES, "data", "MIT")], folder)


def _left_out(pack: Payload) -> str:
    """Name what was taken out of a pack because one program's models do not need it."""
    assert pack.base
    fit = pack.manifest.fit or Fit()
    names = [choice.library for choice in fit.left_out]
    names += ["builder resources"] * ("no-builder-resources" in fit.vendor_qualifiers)
    names += ["some operators"] * (pack.manifest.kernels not in (None, pack.base.manifest.kernels))
    return " and ".join(names)


def pack_rules(whole: LoaderRules, core: CoreRules, entry: Pack) -> LoaderRules:
    """Give a core the GPUs and the ranks that the index has. Its first provider is CUDA, which the others run with."""
    first, *others = core.providers
    providers = [replace(first, serves=entry.serves)] + [
        replace(each, serves=tuple(gpus for gpus in entry.serves if each.name in gpus.providers) or each.serves)
        for each in others
    ]
    return replace(whole, cores=(replace(core, providers=tuple(providers)),), pack_name=entry.name, driver_branches=())


def unsuited(folder: Path, reason: str) -> UsageError:
    return UsageError(
        f"This pack does not suit the base in {folder}: {reason}.",
        "Make the pack from the base's own release and build flags. For a new base, move that folder away or choose "
        "another --out.",
    )


def installed_files(payload: Payload) -> tuple[InstalledFile, ...]:
    entries = payload.manifest.entries
    return tuple(InstalledFile(path=e.path, role=e.role, size=e.size, sha256=e.sha256) for e in entries)


def describe_base(base: Payload, whole: Payload) -> Base:
    manifest, hashes = base.manifest, {entry.sha256 for entry in base.manifest.files}
    files = {core.file for core in whole.loader.cores} if whole.loader else {whole.core_path}
    cores = (whole.inspected.files[e.path] for e in whole.manifest.files if e.path in files and e.sha256 in hashes)
    return Base(
        name=base.name,
        target=str(manifest.target),
        providers=manifest.providers,
        installed_size=sum(entry.size for entry in manifest.entries),
        requires=tuple(requirement.describe() for requirement in base.inspected.requires),
        files=installed_files(base),
        commit=next(cores).ort.commit,
        source=manifest.source,
        features=interface_features(manifest.flags),
        family=base.loader.pack_family if base.loader else None,
    )


def libraries_of(base: Base) -> dict[str, str]:
    return {file.path: file.sha256 for file in base.files if file.role == "library"}


def require_suitable(listed: Base, ours: Base, packed: Collection[str], folder: Path) -> None:
    """Refuse a pack that needs more of a base than the listed one has. `packed` has the paths of the pack's files.

    A core and a provider share C++ classes. So the builds must match where the pack's core gets a provider of the base,
    and where the base has no loader, since its core then gets the pack's providers.
    """
    theirs = libraries_of(listed)
    own = {path: sha256 for path, sha256 in libraries_of(ours).items() if CORE_STEM not in path and BRIDGE not in path}
    if lacking := [*sorted(set(ours.providers) - set(listed.providers)), *sorted(set(own) - set(theirs))]:
        raise unsuited(folder, f"it lacks {', '.join(lacking)}, which this run's base has")
    if all(theirs[path] == sha256 for path, sha256 in own.items() if path in packed or not listed.family):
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
    packs = index.packs if index else ()
    taken = {each.name: tuple(structs.replace(gpus, rank=0) for gpus in each.serves) for each in packs}
    usual = pack_name(reach.stack, reach.providers, gpus)
    other = pack_name(reach.stack, reach.providers, reach.architectures)
    exact = f"{other if not gpus else usual}-{short_digest(reach.serves)[:6]}"
    names = ("-".join([name, *words]) for name in (usual, *[other] * (not gpus), exact))
    return next(name for name in names if taken.get(name + suffix, reach.serves) == reach.serves)


def describe_pack(pack: Payload, name: str, identity: str, reach: Reach, inspection: Inspection) -> Pack:
    entry = Pack(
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
    return ranked(entry)
