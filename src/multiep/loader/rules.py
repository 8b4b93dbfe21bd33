"""Derives a loader's rules from the binaries that it will stand in front of."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from multiep.audit.facts import Binary
from multiep.audit.suppliers import supplier_of
from multiep.core.declarations import BRIDGE, ExecutionProvider, Platform, VendorRuntime
from multiep.core.errors import CheckError
from multiep.core.layout import CORE_STEM
from multiep.core.loader_rules import CoreRules, ProviderRules
from multiep.core.pack_index import ServedGpus
from multiep.core.target import CPU, make_target
from multiep.core.versions import major, sibling_name, split_name
from multiep.nvidia.packs import PackedProvider, served_gpus, stack_for
from multiep.nvidia.sdks import CUDA, uses_cuda
from multiep.pins.store import STACK, PinStore
from multiep.vendor.gather import libraries_needed_by

TELEMETRY_SWITCH = "ORT_DISABLE_TELEMETRY"


def in_order_of_choice(eps: Iterable[ExecutionProvider]) -> list[ExecutionProvider]:
    """Put first the EPs that ask the most of a machine, since one that runs anywhere would always be chosen."""
    others = (ep for ep in eps if ep.name != CPU)
    return sorted(others, key=lambda ep: (not ep.has_gpu_code, not uses_cuda(ep), not ep.runtimes, ep.name))


def core_name(eps: Iterable[ExecutionProvider]) -> str:
    return next((ep.name for ep in in_order_of_choice(eps)), CPU)


def listed_name(ep: ExecutionProvider) -> str:
    """Return an EP's name in GetAvailableProviders."""
    return ep.listed_as or f"{ep.title}ExecutionProvider"


def core_file(platform: Platform, eps: Iterable[ExecutionProvider]) -> str:
    return platform.library(CORE_STEM + core_name(eps))


def core_rules(
    platform: Platform,
    eps: Sequence[ExecutionProvider],
    libraries: Mapping[str, Binary],
    pins: PinStore,
    *,
    shipped_versions: Mapping[str, str],
    gpus: Sequence[int] = (),
) -> CoreRules:
    """Describe one core with these EPs.

    `libraries` has their providers, by the names of the EPs. `shipped_versions` has the vendor runtimes that the
    package will hold, by kind of pin, and `gpus` those that it was made for.
    """
    asked = _runtimes_asked_for(libraries.values())
    providers = tuple(
        _provider_rules(
            platform, ep, libraries, asked, _serves(platform, ep, libraries, asked, shipped_versions, gpus, pins)
        )
        for ep in in_order_of_choice(eps)
    )
    cuda = major(next((version for runtime, version in asked.items() if runtime.pin == CUDA), None) or "")
    folders = (runtime.companion_folder.replace("{cuda}", cuda) for runtime in asked if runtime.companion_folder)
    return CoreRules(
        name=core_name(eps),
        file=core_file(platform, eps),
        providers=providers,
        search_paths=tuple(sorted(set(folders))),
    )


def _runtimes_asked_for(providers: Iterable[Binary]) -> dict[VendorRuntime, str | None]:
    """Map each vendor runtime that the providers need to the release that its libraries' names commit them to."""
    asked: dict[VendorRuntime, str | None] = {}
    for provider in providers:
        for library in libraries_needed_by(provider):
            if (supplier := supplier_of(library.name, provider.format)) and (runtime := supplier.runtime):
                asked[runtime] = asked.get(runtime) or runtime.release_of(split_name(library.name))
    return asked


def _provider_rules(
    platform: Platform,
    ep: ExecutionProvider,
    libraries: Mapping[str, Binary],
    asked: Mapping[VendorRuntime, str | None],
    serves: tuple[ServedGpus, ...],
) -> ProviderRules:
    alone = make_target(platform, [ep.name])
    own = [libraries[each.name] for each in in_order_of_choice(alone.providers) if each.name in libraries]
    wanted = [library for binary in own for library in libraries_needed_by(binary)]
    imported = {library.name for binary in own for library in binary.imports}
    needs = [library.name for library in wanted if library.name in imported and not library.optional]
    later = [(library.name, library.optional) for library in wanted if library.name not in needs]
    opened = [*later, *_parts([*((name, False) for name in needs), *later], alone.runtimes)]
    parts = [name for name, is_optional in opened if not is_optional and name not in needs]
    runtimes = [f"{runtime.name} {asked[runtime] or ''}".strip() for runtime in alone.runtimes if runtime in asked]
    stems = [each.library for each in alone.providers if each.library]
    return ProviderRules(
        name=ep.name,
        title=ep.title,
        listed_as=listed_name(ep),
        beside_core=tuple(map(platform.library, [BRIDGE, *stems] if stems else [])),
        shipped=tuple(rule.pattern for rule in ep.further_libraries(platform.os)),
        needs=tuple(dict.fromkeys(needs)),
        parts=tuple(dict.fromkeys(parts)),
        optional=tuple(dict.fromkeys(name for name, _ in opened if name not in (*needs, *parts))),
        advice=f"Install {' and '.join(runtimes)}, or use a package that was made with --with-vendor." * bool(runtimes),
        serves=serves,
    )


def _parts(openers: Iterable[tuple[str, bool]], runtimes: Iterable[VendorRuntime]) -> Iterator[tuple[str, bool]]:
    """Yield what these libraries open by names like their own, and whether each is optional. It needs no file."""
    loads, queue = [load for runtime in runtimes for load in runtime.loads if not load.like], list(openers)
    for name, is_optional in queue:
        opener = split_name(name)
        for load in (load for load in loads if opener.is_of(load.by) and load.major in (None, opener.major)):
            for part in ((sibling_name(name, stem), is_optional or load.optional) for stem in load.siblings):
                if part not in queue:
                    queue.append(part)
                    yield part


def _serves(
    platform: Platform,
    ep: ExecutionProvider,
    libraries: Mapping[str, Binary],
    asked: Mapping[VendorRuntime, str | None],
    shipped_versions: Mapping[str, str],
    gpus: Sequence[int],
    pins: PinStore,
) -> tuple[ServedGpus, ...]:
    """List the NVIDIA GPUs on which an EP runs, by the rules that `stack` follows. Other EPs get none."""
    alone = make_target(platform, [ep.name])
    if not uses_cuda(alone):
        return ()
    stacks = {name: stack for name in pins.names(STACK) if platform.os in (stack := pins.stack(name)).drivers}
    releases = {runtime.pin: version for runtime, version in asked.items()}
    if (name := stack_for(releases, stacks)) is None:
        raise CheckError(
            f"No stack has the CUDA of the {ep.title} provider, which is {releases.get(CUDA) or 'not known'}.",
            f"The loader needs a stack's rules. Add a pin like those of {', '.join(stacks)}.",
        )
    stack = stacks[name]
    kinds = (runtime.pin for runtime in alone.runtimes if runtime in asked and runtime.pin in stack.uses)
    provider = PackedProvider(
        [libraries[each.name] for each in alone.providers if each.name in libraries],
        {kind: shipped_versions.get(kind, stack.uses[kind]) for kind in kinds},
    )
    if not (serves := served_gpus(stack, platform.os, {ep.name: provider}, gpus)):
        message = f"The {ep.title} provider would serve no GPU that {name} supports."
        raise CheckError(message, "Compile it for other --cuda-archs.")
    return serves
