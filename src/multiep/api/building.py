"""Source builds."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

from multiep import console
from multiep.api.defaults import AnyPath, ort_name
from multiep.api.delivering import make_delivery, with_vendor_order
from multiep.host import detect_host
from multiep.options import BuildOptions
from multiep.package.options import PackageOptions
from multiep.paths import absolute, cache_root
from multiep.pins.store import PinStore
from multiep.plan.build import Plan, plan_build
from multiep.settings import Settings, load_settings
from multiep.target import parse_target
from multiep.vendor.options import VendorOptions
from multiep.vendor.versions import for_target

if TYPE_CHECKING:
    from multiep.pipeline import Outcome


def plan(
    target: str, *, ort: str | None = None, options: BuildOptions | None = None, vendor: VendorOptions | None = None
) -> Plan:
    """What `build` would run and produce. It needs no SDK and no network."""
    from multiep.compile.sdks import find_sdks

    parsed, settings = parse_target(target), load_settings()
    pins = PinStore(settings.pin_folders)
    name = ort_name(ort, settings, pins)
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
    out: AnyPath | None = None,
    formats: Iterable[str] = ("zip",),
    ignore: Iterable[str] = (),
    offline: bool = False,
    skip_smoke: bool = False,
    vendor: VendorOptions | None = None,
    packaging: PackageOptions | None = None,
    plugins: Iterable[AnyPath] = (),
) -> Outcome:
    """Compile from source, then stage, inspect, smoke-test and package."""
    from multiep.acquire.cache import Cache
    from multiep.compile.road import run_build

    planned, settings = plan(target, ort=ort, options=options, vendor=vendor), load_settings()
    pins, cache, vendor = PinStore(settings.pin_folders), Cache(cache_root(), offline), vendor or VendorOptions()
    versions = for_target(planned.target, planned.ort, vendor, pins, prebuilt=False)
    delivery = make_delivery(planned.target, out, formats, ignore, skip_smoke, packaging, plugins, settings)
    return run_build(planned, with_vendor_order(delivery, versions, vendor, settings, cache), pins, cache)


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
