"""Sums up a bundle: its applications, release, EPs, runtimes and GPUs, why each file is there, and what could go."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta

from multiep.audit.bundle import Bundle
from multiep.audit.facts import Binary
from multiep.audit.findings import listed
from multiep.audit.resolved import Link, Process, ResolvedBundle
from multiep.audit.suppliers import ep_of, runtime_of
from multiep.audit.vendor_runtimes import OperatorLink, RuntimeUse, operator_links, runtimes_of
from multiep.core import registry
from multiep.core.results import Printed, Unprinted
from multiep.nvidia import support

BUNDLED, MISSING = "bundled", "missing"
_WORTH_SAYING = 1_000_000


class SeenApplication(Printed, frozen=True):
    """What opens the libraries in a folder."""

    kind: str
    title: str
    folder: str
    libc: str | None = None


def seen_applications(bundle: Bundle) -> list[SeenApplication]:
    """List the applications that hold a judged binary, and those that lie inside no other."""
    holding = {found for binary in bundle.binaries for found in bundle.applications_of(binary.path)}
    seen = [
        SeenApplication(found.kind, found.title, bundle.label(found.root), min(found.libcs, default=None))
        for found in bundle.applications
        if found in holding or (not bundle.is_neighbour and bundle.applications_of(found.root)[-1] is found)
    ]
    program = next((binary for binary in bundle.binaries if binary.is_program), None)
    if program and not seen:
        return [SeenApplication("program", "a native program", bundle.label(program.path.parent))]
    return seen


class ResolvedImport(Printed, frozen=True):
    name: str
    load: Literal["linked", "delayed", "run-time"]
    kind: Annotated[str, Meta(description="`bundled`, `missing`, or the kind of its supplier.")]
    optional: bool
    file: Annotated[str | None, Meta(description="Where it is bundled.")]


class Overview(Printed, frozen=True):
    """A folder that holds a core, a provider or a plugin."""

    folder: str
    platform: str
    ort: str | None
    providers: tuple[str, ...]
    plugins: tuple[str, ...]
    runtimes: tuple[RuntimeUse, ...]
    gpus: Annotated[Mapping[int, str], Meta(description="`sass` or `ptx`, for each compute capability that it serves.")]
    hybrids: Unprinted[tuple[str, ...]]  # providers that can also be registered as plugins
    # For each file with GPU code and each NVIDIA runtime, by SM: sass, ptx, supported, or None.
    gpu_grid: Unprinted[Mapping[str, Mapping[int, str | None]]]


def dependencies(resolved: ResolvedBundle) -> dict[str, list[ResolvedImport]]:
    """List the imports of each file. An import that is found in one process and not in another shows as missing."""
    found: dict[str, dict[str, ResolvedImport]] = {}
    for link in resolved.links:
        named = found.setdefault(resolved.bundle.label(link.importer.path), {})
        dependency = _dependency(link, resolved)
        if link.wanted.name not in named or dependency.kind == MISSING:
            named[link.wanted.name] = dependency
    return {label: list(named.values()) for label, named in found.items()}


def _dependency(link: Link, resolved: ResolvedBundle) -> ResolvedImport:
    wanted, file = link.wanted, link.library.path if link.library else link.found
    supplier = None if file else resolved.suppliers.get(link)
    return ResolvedImport(
        wanted.name,
        "run-time" if wanted.purpose else "delayed" if wanted.delayed else "linked",
        BUNDLED if file else supplier.kind if supplier else MISSING,
        wanted.optional,
        resolved.bundle.label(file) if file else None,
    )


def overviews(resolved: ResolvedBundle) -> Iterator[Overview]:
    for process in resolved.processes:
        own = [part for part in process.binaries if part.loads_providers or part.is_provider or part.is_plugin]
        if not own:
            continue
        first = max(own, key=lambda binary: (binary.is_core, binary.loads_providers))
        shipped = {_ep_name(binary) for binary in own if binary.is_provider}
        has = resolved.built_with.get(first, {})
        inside = (ep for ep in registry.providers().values() if not ep.library and has.get(ep.name))
        built_in = {ep.name for ep in inside if not resolved.is_left_out(first, ep)}
        uses = runtimes_of(process)
        grid = _gpu_grid(process, uses, sorted({*support.gpu_names(), *resolved.criteria.gpus}))
        yield Overview(
            folder=resolved.bundle.label(process.folder),
            platform=_platform_of(first),
            ort=first.ort.releases[0] if len(first.ort.releases) == 1 else None,
            providers=tuple(sorted(shipped | built_in | ({"cpu"} if first.loads_providers else set()))),
            plugins=tuple(dict.fromkeys(binary.loader_name for binary in own if binary.ep_kind == "pure")),
            hybrids=tuple(dict.fromkeys(binary.loader_name for binary in own if binary.ep_kind == "hybrid")),
            runtimes=tuple(uses),
            gpus=_served_gpus(list(grid.values())),
            gpu_grid=grid,
        )


def _served_gpus(rows: Sequence[Mapping[int, str | None]]) -> dict[int, str]:
    """Map each GPU that every part runs on to `sass`, or to `ptx` where any part has nothing else for it."""
    columns = {sm: {row[sm] for row in rows} for sm in (rows[0] if rows else ())}
    return {sm: "ptx" if "ptx" in cells else "sass" for sm, cells in columns.items() if None not in cells}


def _ep_name(provider: Binary) -> str:
    ep = ep_of(provider)
    return ep.name if ep else provider.name.stem.removeprefix("onnxruntime_providers_")


def _platform_of(binary: Binary) -> str:
    fitting = [platform for platform in registry.platforms().values() if binary.is_for(platform)]
    return (
        fitting[0].name
        if len(fitting) == 1 and len(binary.archs) == 1
        else f"{binary.os or binary.format} {binary.arch}"
    )


def _gpu_grid(process: Process, uses: list[RuntimeUse], sms: list[int]) -> dict[str, dict[int, str | None]]:
    grid: dict[str, dict[int, str | None]] = {
        binary.path.name: {sm: binary.gpu_coverage(sm) for sm in sms}
        for binary in process.binaries
        if binary.gpu_code and not runtime_of(binary)
    }
    for use in uses if grid else ():
        if not use.runtime.has_fallback and (supported := support.gpu_range(use.name, use.version or "")):
            grid[f"{use.name} {use.version}"] = {sm: "supported" if supported.holds(sm) else None for sm in sms}
    return grid


class Telemetry(Printed, frozen=True):
    """A core that uploads usage data to `address`. `fix` says how to stop it."""

    file: str
    address: str
    message: str
    fix: str


def telemetry_in(binaries: Mapping[str, Binary]) -> tuple[Telemetry, ...]:
    """Describe those of the binaries, given by their labels, that upload telemetry."""
    found = []
    for label, core in binaries.items():
        if address := core.ort.telemetry_host:
            message = f"{core.path.name} sends usage data to {address} unless it is told not to."
            switch = core.ort.telemetry_switch
            way = f"Set {switch}=1 in the environment before it loads" if switch else "Call DisableTelemetryEvents"
            found.append(Telemetry(label, address, message, f"{way}, or use a core from `build`, which leaves it out."))
    return tuple(found)


class Saving(Printed, frozen=True):
    """What some flags would take out of the libraries of one folder. The size is in bytes."""

    flags: str
    size: int
    what: str
    folder: str


def reasons(resolved: ResolvedBundle) -> dict[str, str]:
    """Map the label of each binary to why it is there."""
    found = {binary.path: _role(binary) for binary in resolved.bundle.binaries}
    workload = resolved.criteria.workload
    for library in (library for process in resolved.processes if workload for library in operator_links(process)):
        use = library.use_by(workload) if library.is_on_demand else None
        if use and use.is_certain and library.link.library:
            found[library.link.library.path] = f"needed for {use.reason}"
    for link in sorted(resolved.links, key=lambda link: link.wanted.optional):
        if link.library and not found.get(link.library.path):
            importer, purpose = link.importer.path.name, link.wanted.purpose
            found[link.library.path] = f"opened by {importer} for {purpose}" if purpose else f"imported by {importer}"
    return {resolved.bundle.label(path): reason or _opener(path, resolved) for path, reason in found.items()}


def _opener(path: Path, resolved: ResolvedBundle) -> str:
    """Say what may open a library to which no link leads, so that nobody takes it for a spare one."""
    beside = resolved.bundle.folders.get(path.parent, ())
    for core in (binary for binary in beside if binary.loads_providers):
        for ep in (ep for ep in registry.providers().values() if resolved.built_with[core][ep.name]):
            if any(rule.role == "library" and path.match(rule.pattern) for rule in ep.artifacts):
                return f"opened by {core.path.name} for {ep.title}"
    if plugins := [binary.path.name for binary in beside if binary.ep_kind == "pure"]:
        return f"not imported, but {' or '.join(plugins)} may open it"
    return "no other library here loads it"


def _role(binary: Binary) -> str:
    if binary.is_provider and (ep := ep_of(binary)):
        return f"the {ep.title} provider"
    roles = {
        "ONNX Runtime's core": binary.loads_providers,
        "the bridge to the providers": binary.is_bridge,
        "a plugin EP": binary.is_plugin,
        "a program": binary.is_program,
    }
    return next((role for role, applies in roles.items() if applies), "")


def savings(resolved: ResolvedBundle) -> Iterator[Saving]:
    for process in resolved.processes:
        for flags, size, what in (*_by_models(process, resolved), *_by_pruning(process, resolved.criteria.gpus)):
            if size >= _WORTH_SAYING:
                yield Saving(flags, size, what, resolved.bundle.label(process.folder))


def _by_pruning(process: Process, gpus: Collection[int]) -> Iterator[tuple[str, int, str]]:
    for binary in process.binaries:
        if not (binary.is_provider and (code := binary.gpu_code)):
            continue
        if gpus and all(map(binary.gpu_coverage, gpus)):
            yield "--prune-gpu-code", code.size - code.size_for(gpus), f"code for other GPUs in {binary.path.name}"
        elif not gpus and code.sass:
            most = max(code.size_for([int(name.rstrip("af"))]) for name in code.sass)
            yield (
                "--gpu CC --prune-gpu-code",
                code.size - most,
                f"code for other GPUs in {binary.path.name}, at the least",
            )


def _by_models(process: Process, resolved: ResolvedBundle) -> Iterator[tuple[str, int, str]]:
    workload = resolved.criteria.workload
    spare = [library for library in operator_links(process) if library.link.library and not _is_used(library, resolved)]
    if not spare:
        return
    links = [library.link for library in spare]
    dropped = _reached(process, ()) - _reached(process, links)
    size = sum(binary.size for binary in process.binaries if binary.path in dropped)
    titles = listed(library.title for library in spare)
    flags = "--model FILE" if all(library.is_on_demand for library in spare) else "--ort latest --model FILE"
    yield flags, size, f"{titles}, which these models do not need" if workload else f"{titles}, if no model needs them"


def _is_used(library: OperatorLink, resolved: ResolvedBundle) -> bool:
    """Judge a provider that imports the library by the newest release, since only a newer one can do without."""
    release = library.release if library.is_on_demand else library.table.releases[-1]
    workload = resolved.criteria.workload
    return bool(workload and library.table.use_of(library.stem, release, workload))


def _reached(process: Process, without: Collection[Link]) -> set[Path]:
    """Return the files that the process's own libraries lead to, if these links were not there."""
    links = [link for link in process.links if not any(link is other for other in without)]
    reached, count = {binary.path for binary in process.binaries if not runtime_of(binary)}, 0
    while count != (count := len(reached)):
        reached |= {link.library.path for link in links if link.library and link.importer.path in reached}
    return reached
