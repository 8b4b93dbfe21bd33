"""Sums up a bundle: its ORT release, EPs, vendor runtimes and GPUs, and which file needs which."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from multiep.inspect.facts import Binary
from multiep.inspect.loader import Link
from multiep.inspect.resolved import Process, ResolvedBundle, ep_of
from multiep.inspect.suppliers import runtime_of
from multiep.inspect.vendor_versions import RuntimeUse, runtimes_of
from multiep.model import registry
from multiep.nvidia import support

BUNDLED, MISSING = "bundled", "missing"


@dataclass(frozen=True)
class ResolvedImport:
    name: str
    load: Literal["linked", "delayed", "run-time"]
    kind: str  # bundled, missing, or the kind of its supplier
    optional: bool
    file: str | None  # where it is bundled


@dataclass(frozen=True)
class Overview:
    """The summary of one folder that holds a core, a provider or a plugin."""

    folder: str
    platform: str
    ort: str | None
    providers: tuple[str, ...]
    plugins: tuple[str, ...]
    hybrids: tuple[str, ...]  # providers that can also be registered as plugins
    runtimes: tuple[RuntimeUse, ...]
    # For each file with GPU code and each NVIDIA runtime, by SM: sass, ptx, supported, or None.
    gpu_grid: Mapping[str, Mapping[int, str | None]]

    @property
    def gpus(self) -> dict[int, str]:
        """Map each GPU that every part runs on to `sass`, or to `ptx` where any part has nothing else for it."""
        rows = list(self.gpu_grid.values())
        columns = {sm: {row[sm] for row in rows} for sm in (rows[0] if rows else ())}
        return {sm: "ptx" if "ptx" in cells else "sass" for sm, cells in columns.items() if None not in cells}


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
    supplier = None if file else resolved.presence.external_supplier(link)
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
        yield Overview(
            folder=resolved.bundle.label(process.folder),
            platform=_platform_of(first),
            ort=first.ort.releases[0] if len(first.ort.releases) == 1 else None,
            providers=tuple(sorted(shipped | built_in | ({"cpu"} if first.loads_providers else set()))),
            plugins=tuple(dict.fromkeys(binary.loader_name for binary in own if binary.ep_kind == "pure")),
            hybrids=tuple(dict.fromkeys(binary.loader_name for binary in own if binary.ep_kind == "hybrid")),
            runtimes=tuple(uses),
            gpu_grid=_gpu_grid(process, uses, sorted({*support.gpu_names(), *resolved.criteria.gpus})),
        )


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
