"""The `fetch` command, which puts a vendor's run-time libraries into a folder that may be the user's own."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from multiep.acquire.cache import Cache
from multiep.audit.criteria import Criteria
from multiep.audit.inspection import audit
from multiep.audit.report import findings_lines
from multiep.model import registry
from multiep.model.declarations import ExecutionProvider, Platform
from multiep.model.manifest import GENERATOR, FileEntry, VendorManifest
from multiep.model.options.vendor import VendorOptions
from multiep.model.pins import Published
from multiep.model.results import Result
from multiep.model.target import parse_provider
from multiep.package.output_folder import locked_folder
from multiep.pins.store import ORT, STACK, PinStore
from multiep.pins.terms import require_acceptance
from multiep.plan.versions import Versions, of_stack
from multiep.util import console
from multiep.util.errors import CheckError, UsageError
from multiep.util.files import check_output, remove
from multiep.vendor.gather import NeededLibrary, gather
from multiep.vendor.place import place
from multiep.vendor.spec import VendorSpec, make_vendor_spec, runtime_kinds
from multiep.workflows.fetch_folder import move_in

_STAGING = ".multiep-fetch"


class FetchResult(Result, frozen=True, kw_only=True):
    ok: bool = True
    folder: Path
    platform: str
    stack: str | None
    versions: dict[str, str]
    search_paths: Sequence[str]
    files: Sequence[FileEntry]

    def to_text(self) -> str:
        libraries = [entry for entry in self.files if entry.role == "library"]
        total = console.megabytes(sum(library.size for library in libraries))
        lines = [f"  {library.path}  {console.megabytes(library.size)}" for library in libraries]
        return "\n".join([f"{self.folder}: {total}", *lines])


def fetch(
    name: str, platform: Platform, eps: Sequence[str], out: Path, options: VendorOptions, pins: PinStore, cache: Cache
) -> FetchResult:
    check_output("--out", out)
    spec, providers = _vendor_spec(name.strip().lower(), platform, eps, options, pins, cache)
    if carrier := _carrier(spec, pins):
        console.step(f"note: these are the libraries that {carrier.download.file_name} was linked against.")
        spec = spec.with_carrier(carrier, cache)
    stems = [stem for ep in providers for stem in ep.vendor_libraries]
    gathered = gather((NeededLibrary(stem, name) for stem in dict.fromkeys(stems)), spec, cache, out)

    staging = out / _STAGING
    with locked_folder(out):
        remove(staging)
        try:
            vendor = msgspec.structs.asdict(place(gathered, staging))
            manifest = VendorManifest(schema=1, generator=GENERATOR, platform=platform.name, **vendor)
            _inspect(staging, manifest.search_paths, spec)
            move_in(staging, out, manifest)
        finally:
            remove(staging)
    return FetchResult(
        folder=out,
        platform=platform.name,
        stack=manifest.stack,
        versions=manifest.versions,
        search_paths=manifest.search_paths,
        files=manifest.files,
    )


def _vendor_spec(
    name: str, platform: Platform, eps: Sequence[str], options: VendorOptions, pins: PinStore, cache: Cache
) -> tuple[VendorSpec, list[ExecutionProvider]]:
    kind, _, version = name.partition("/")
    alone = _outside_stacks(pins)
    if kind in alone:
        if eps or options.versions or options.gpus:
            raise UsageError(
                f"--eps, --gpu and the version flags are for stacks, not {kind}.", f"Write {kind}/VERSION."
            )
        uses = {kind: version or pins.ort(pins.default_ort).uses[kind]}
        providers, versions, kinds = [alone[kind]], Versions(None, uses, uses), [kind]
    elif name in pins.names(STACK):
        offered = [ep for ep in registry.providers().values() if ep.name in pins.stack(name).uses]
        providers = [parse_provider(ep) for ep in eps] or [ep for ep in offered if not ep.implies]
        versions, names = of_stack(name, options, pins), ",".join(ep.name for ep in offered)
        if odd := [ep.title for ep in providers if not set(runtime_kinds([ep])) & set(versions.to_ship)]:
            raise UsageError(f"{name} has no libraries for {odd[0]}.", f"--eps takes {names}.")
        if platform.name not in pins.stack(name).platforms:
            has = ", ".join(pins.stack(name).platforms)
            raise UsageError(f"{name} has no libraries for {platform.name}.", f"Give --platform one of: {has}")
        if not eps:
            console.step(f"note: these are the {providers[0].title} provider's libraries. --eps {names} takes all.")
        kinds = runtime_kinds(parse_provider(needed) for ep in providers for needed in (*ep.implies, ep.name))
    else:
        raise UsageError(f"There is no stack '{name}'.", f"Choose from: {', '.join([*pins.names(STACK), *alone])}")
    if not all(ep.runs_on(platform.name) for ep in providers):
        raise UsageError(f"{name} has no libraries for {platform.name}.", "Choose another --platform.")
    spec = make_vendor_spec(platform, kinds, versions, options, pins, cache)
    require_acceptance(spec.pins.values(), options.accept_licenses)
    return spec, providers


def _outside_stacks(pins: PinStore) -> dict[str, ExecutionProvider]:
    """Map each kind of pin that is in no stack, and is named after an EP with vendor libraries, to that EP."""
    stacked = {kind for stack in pins.names(STACK) for kind in pins.stack(stack).uses}
    named = ((kind, registry.provider_spellings().get(kind)) for kind in pins.kinds() if kind not in stacked)
    return {kind: ep for kind, ep in named if ep and ep.vendor_libraries}


def _carrier(spec: VendorSpec, pins: PinStore) -> Published | None:
    """Find a published provider's package that has its own copy of this very runtime."""
    for pin in map(pins.ort, pins.names(ORT)):
        for package in (package for package in pin.published if package.platform == spec.platform.name):
            if any(pin.uses.get(kind) == spec.versions.get(kind) for kind in package.carries if kind in spec.versions):
                return package
    return None


def _inspect(folder: Path, search_paths: Sequence[str], spec: VendorSpec) -> None:
    inspection = audit(folder, Criteria(search_paths=[folder / name for name in search_paths], gpus=spec.gpus))
    if not inspection.ok:
        errors = findings_lines(finding for finding in inspection.findings if finding.severity == "error")
        raise CheckError("\n".join(["These libraries do not work together, so none was written:", *errors]))
