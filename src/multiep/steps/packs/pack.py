"""Describes a pack for the index, from the inspection of its files."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from multiep.audit.inspection import Inspection
from multiep.audit.suppliers import ep_of
from multiep.model.pack_index import Pack, PackIndex, ServedGpus
from multiep.model.target import Target
from multiep.nvidia.packs import PackedProvider, pack_name, providers_of_pack, served_gpus, stack_for, well_known_gpus
from multiep.pins.store import STACK, PinStore
from multiep.pipeline.payload import Payload
from multiep.steps.packs.base import installed_files
from multiep.util.errors import CheckError
from multiep.util.files import short_digest
from multiep.util.versions import numbers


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
        alone = Target.of(target.platform, [provider])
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
