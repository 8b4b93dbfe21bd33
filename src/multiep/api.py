"""The public Python surface. The commands, nox sessions and invoke tasks are thin fronts over these functions.

Each result has `to_json()`, which gives what `--json` prints. Failures raise a `MultiepError`.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from multiep import console
from multiep.errors import CheckError, MultiepError, ToolError, UsageError
from multiep.host import detect_host
from multiep.matrix import Matrix, default_targets
from multiep.options import BuildOptions
from multiep.package.options import PackageOptions
from multiep.paths import absolute, cache_root
from multiep.pins.store import PinStore
from multiep.plan.build import Plan, plan_build
from multiep.settings import FILE_NAME, Settings, load_settings
from multiep.target import Target, parse_provider, parse_target
from multiep.vendor.options import VendorOptions
from multiep.vendor.versions import Versions, for_target

if TYPE_CHECKING:
    from multiep.acquire.cache import Cache
    from multiep.inspect.criteria import Criteria
    from multiep.inspect.diff import Difference
    from multiep.inspect.report import Inspection
    from multiep.package.command import Packaged
    from multiep.pipeline import Delivery, Outcome
    from multiep.smoke.report import SmokeResult
    from multiep.vendor.choice import StackChoice
    from multiep.vendor.fetch import FetchResult

__all__ = [
    "BuildOptions",
    "CheckError",
    "MultiepError",
    "PackageOptions",
    "ToolError",
    "UsageError",
    "VendorOptions",
    "build",
    "bundle",
    "diff",
    "fetch",
    "inspect",
    "matrix",
    "package",
    "plan",
    "smoke",
    "stack",
]

_Path: TypeAlias = "str | os.PathLike[str]"


def plan(
    target: str, *, ort: str | None = None, options: BuildOptions | None = None, vendor: VendorOptions | None = None
) -> Plan:
    """What `build` would run and produce. It needs no SDK and no network."""
    from multiep.compile.sdks import find_sdks

    parsed, settings = parse_target(target), load_settings()
    pins = PinStore(settings.pin_folders)
    name = _ort_name(ort, settings, pins)
    pin, host, chosen = pins.ort(name), detect_host(), _completed(options or BuildOptions(), settings)
    versions = for_target(parsed, name, vendor or VendorOptions(), pins, prebuilt=False)
    # The first plan says which SDKs to look for; the second uses those that were found.
    draft = plan_build(parsed, name, pin, host, chosen, cache_root(), versions)
    if host.os not in parsed.platform.build_hosts:
        if chosen.sdks or chosen.source:
            console.warn("this plan is for another host, so it shows placeholders for --sdk and --source.")
        return draft
    return plan_build(parsed, name, pin, replace(host, sdks=find_sdks(draft)), chosen, cache_root(), versions)


def build(
    target: str,
    *,
    ort: str | None = None,
    options: BuildOptions | None = None,
    out: _Path | None = None,
    formats: Iterable[str] = ("zip",),
    ignore: Iterable[str] = (),
    offline: bool = False,
    skip_smoke: bool = False,
    vendor: VendorOptions | None = None,
    packaging: PackageOptions | None = None,
) -> Outcome:
    """Compile from source, then stage, inspect, smoke-test and package."""
    from multiep.acquire.cache import Cache
    from multiep.pipeline import run_build

    planned, settings = plan(target, ort=ort, options=options, vendor=vendor), load_settings()
    pins, cache, vendor = PinStore(settings.pin_folders), Cache(cache_root(), offline), vendor or VendorOptions()
    versions = for_target(planned.target, planned.ort, vendor, pins, prebuilt=False)
    delivery = _delivery(planned.target, out, formats, ignore, skip_smoke, packaging, settings)
    return run_build(planned, _with_vendor(delivery, versions, vendor, settings, cache), pins, cache)


def bundle(
    target: str,
    *,
    ort: str | None = None,
    out: _Path | None = None,
    formats: Iterable[str] = ("zip",),
    ignore: Iterable[str] = (),
    offline: bool = False,
    skip_smoke: bool = False,
    vendor: VendorOptions | None = None,
    packaging: PackageOptions | None = None,
    combine: bool = False,
) -> Outcome:
    """The same road as `build`, from the makers' published binaries."""
    from multiep.acquire.cache import Cache
    from multiep.pipeline import run_bundle
    from multiep.plan.bundle import plan_bundle

    parsed, settings = parse_target(target), load_settings()
    pins = PinStore(settings.pin_folders)
    cache, vendor = Cache(cache_root(), offline), vendor or VendorOptions()
    planned = plan_bundle(parsed, _ort_name(ort, settings, pins), pins, combine=combine)
    versions = for_target(parsed, planned.ort, vendor, pins, prebuilt=True)
    delivery = _delivery(parsed, out, formats, ignore, skip_smoke, packaging, settings)
    return run_bundle(planned, _with_vendor(delivery, versions, vendor, settings, cache), cache)


def package(
    *folders: _Path,
    targets: Iterable[str],
    formats: Iterable[str] = ("zip",),
    out: _Path | None = None,
    packaging: PackageOptions | None = None,
    with_vendor: bool = False,
    accept_licenses: Iterable[str] = (),
    ignore: Iterable[str] = (),
    smoke: bool = False,
    offline: bool = False,
) -> Packaged:
    """Package folders of libraries from anywhere. Several targets give one NuGet package, and an archive each."""
    from multiep.acquire.cache import Cache
    from multiep.package import command

    settings = load_settings()
    packing = command.Packing(
        out=absolute(out) if out else _out(None, settings) / "packages",
        formats=[*dict.fromkeys(formats)],
        options=_packaging(packaging, settings),
        criteria=_criteria(ignore, {}, settings),
        with_vendor=with_vendor,
        accept_licenses=list(accept_licenses),
        smoke=smoke,
        pins=PinStore(settings.pin_folders),
        cache=Cache(cache_root(), offline),
    )
    return command.package([absolute(each) for each in folders], [parse_target(each) for each in targets], packing)


def matrix(targets: Iterable[str] = (), *, runner: str | None = None) -> Matrix:
    """The CI matrix: of these targets, else of those in multiep.toml, else of all that hosted runners can build."""
    named = [*targets] or load_settings().ci.targets
    return Matrix([parse_target(each) for each in named] or default_targets(), runner)


def stack(
    *,
    gpus: Iterable[str] = (),
    driver: str | None = None,
    os: str | None = None,
    eps: Iterable[str] = (),
    ort: str | None = None,
    gpu_stack: str | None = None,
) -> StackChoice:
    """Which CUDA stack a machine needs. Without `gpus` it is this machine."""
    from multiep.nvidia.gpus import parse_driver, parse_gpu
    from multiep.nvidia.smi import Machine, detect_machine
    from multiep.vendor.choice import Question, choose_stack

    pins, names = PinStore(load_settings().pin_folders), {parse_provider(each).name for each in eps}
    if os not in (None, "windows", "linux") or names - {"cpu", "cuda", "tensorrt"}:
        raise UsageError("A CUDA stack is for windows or linux, and for cuda or tensorrt.", "Correct --os or --eps.")
    given, known = tuple(sorted({parse_gpu(each) for each in gpus})), None if driver is None else parse_driver(driver)
    machine = Machine(given, None) if given else detect_machine()
    question = Question(
        machine=replace(machine, driver=known or machine.driver),
        os=os or detect_host().os,
        tensorrt=not names or "tensorrt" in names,
        ort=ort,
        ort_version=None if ort is None else pins.ort(ort).version,
    )
    return choose_stack(question, pins, gpu_stack)


def fetch(
    stack: str,
    *,
    out: _Path,
    platform: str | None = None,
    eps: Iterable[str] = (),
    vendor: VendorOptions | None = None,
    offline: bool = False,
) -> FetchResult:
    """A CUDA stack's, OpenVINO's or DirectML's run-time libraries alone."""
    from multiep.acquire.cache import Cache
    from multiep.vendor import fetch as fetching

    settings, wanted = load_settings(), parse_target(platform or detect_host().platform)
    options = _with_sources(vendor or VendorOptions(), settings)
    pins, cache = PinStore(settings.pin_folders), Cache(cache_root(), offline)
    return fetching.fetch(stack, wanted.platform, [*eps, *wanted.eps], absolute(out), options, pins, cache)


def inspect(
    path: _Path | None = None,
    *,
    target: str | None = None,
    search_paths: Iterable[_Path] = (),
    self_contained: bool = False,
    ignore: Iterable[str] = (),
    gpus: Iterable[str] = (),
    driver: str | None = None,
    floors: Mapping[str, str] | None = None,
) -> Inspection:
    """Audit a library, a folder or an archive; by default the output folder. Findings are results, not exceptions."""
    from multiep.inspect.audit import audit
    from multiep.nvidia.gpus import parse_driver, parse_gpu

    settings, parsed = load_settings(), None if target is None else parse_target(target)
    standing = _criteria(ignore, floors or {}, settings)
    criteria = replace(
        standing,
        target=parsed,
        search_paths=[absolute(folder) for folder in search_paths],
        self_contained=self_contained,
        gpus=sorted({parse_gpu(each) for each in gpus}),
        driver=None if driver is None else parse_driver(driver),
        floors={**(parsed.platform.floors if parsed else {}), **standing.floors},
    )
    return audit(_out(None, settings) if path is None else absolute(path), criteria)


def diff(old: _Path, new: _Path) -> Difference:
    """What changed between two libraries, folders or archives."""
    from multiep.inspect.diff import compare

    return compare(absolute(old), absolute(new))


def smoke(
    path: _Path, *, eps: Iterable[str] = (), timeout: float | None = None, search_paths: Iterable[_Path] = ()
) -> SmokeResult:
    """Load the core for real and run a model on each EP named, or on all that it has."""
    from multiep.smoke.trial import DEFAULT_TIMEOUT, smoke_test

    if timeout is not None and not 0 < timeout < 1e6:
        raise UsageError(f"--timeout must be a number of seconds above 0, not {timeout:g}.")
    chosen, folders = [parse_provider(name) for name in eps], [absolute(folder) for folder in search_paths]
    return smoke_test(absolute(path), detect_host(), chosen, timeout or DEFAULT_TIMEOUT, folders)


def _ort_name(ort: str | None, settings: Settings, pins: PinStore) -> str:
    return ort if ort is not None else settings.defaults.ort or pins.default_ort


def _out(out: _Path | None, settings: Settings) -> Path:
    return absolute(out or settings.defaults.out or "outputs")


def _delivery(
    target: Target,
    out: _Path | None,
    formats: Iterable[str],
    ignore: Iterable[str],
    skip_smoke: bool,
    packaging: PackageOptions | None,
    settings: Settings,
) -> Delivery:
    from multiep.pipeline import Delivery
    from multiep.stage.layout import Layout

    layout = Layout(_out(out, settings) / target.name, target)
    return Delivery(
        layout, [*dict.fromkeys(formats)], _criteria(ignore, {}, settings), skip_smoke, _packaging(packaging, settings)
    )


def _with_vendor(
    delivery: Delivery, versions: Versions, vendor: VendorOptions, settings: Settings, cache: Cache
) -> Delivery:
    from multiep.nvidia.gpus import parse_gpu
    from multiep.vendor.order import make_order, runtime_kinds

    target, order = delivery.layout.target, None
    if vendor.with_vendor:
        kinds, options = runtime_kinds(target.providers), _with_sources(vendor, settings)
        order = make_order(target.platform, kinds, versions, options, PinStore(settings.pin_folders), cache)
    elif vendor.gathering_flags:
        raise UsageError(
            f"{vendor.gathering_flags[0]} does nothing without --with-vendor.", "Add that, or leave this out."
        )
    gpus = sorted({parse_gpu(each) for each in vendor.gpus})
    return replace(delivery, criteria=replace(delivery.criteria, gpus=gpus), order=order)


def _packaging(options: PackageOptions | None, settings: Settings) -> PackageOptions:
    given, keys = options or PackageOptions(), settings.nuget.__struct_fields__
    return replace(given, **{key: getattr(settings.nuget, key) for key in keys if getattr(given, key) is None})


def _with_sources(vendor: VendorOptions, settings: Settings) -> VendorOptions:
    return replace(vendor, sources=vendor.sources or settings.defaults.vendor_sources)


def _criteria(ignore: Iterable[str], floors: Mapping[str, str], settings: Settings) -> Criteria:
    """Flags add to the waivers of multiep.toml, and replace its floors."""
    from multiep.inspect.criteria import Criteria, Waiver, parse_floors

    try:
        waivers = [Waiver(each.code, each.file) for each in settings.waivers]
        standing = parse_floors(settings.floors.items())
    except UsageError as error:
        raise UsageError(f"In {FILE_NAME}: {error.message}", error.fix) from error
    return Criteria(waivers=[*waivers, *map(Waiver.parse, ignore)], floors=standing | parse_floors(floors.items()))


def _completed(options: BuildOptions, settings: Settings) -> BuildOptions:
    """Fill in what multiep.toml has defaults for, and make folders absolute."""
    defaults = settings.defaults
    return replace(
        options,
        config=options.config or defaults.config,
        parallel=options.parallel or defaults.parallel,
        nvcc_threads=options.nvcc_threads or defaults.nvcc_threads,
        cuda_archs=defaults.cuda_archs if options.cuda_archs is None else options.cuda_archs,
        build_dir=absolute(options.build_dir or defaults.build_dir or "build"),
        source=absolute(options.source) if options.source else None,
        sdks={name: absolute(folder) for name, folder in options.sdks.items()},
    )
