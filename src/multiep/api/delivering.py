"""Makes packages from binaries that already exist."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from multiep.api.defaults import AnyPath, delivered_workload, standing_criteria, vendor_options
from multiep.model.options.models import ModelOptions
from multiep.model.options.package import PackageOptions
from multiep.model.options.vendor import VendorOptions
from multiep.model.target import parse_target
from multiep.plan.versions import for_target
from multiep.util.paths import absolute
from multiep.workspace import Workspace

if TYPE_CHECKING:
    from multiep.plugin.spec import PluginSpec
    from multiep.workflows.deliver import Delivery, Packaged
    from multiep.workflows.output import Outcome
    from multiep.workload.operators import Workload


def bundle(
    target: str,
    *,
    ort: str | None = None,
    out: AnyPath | None = None,
    formats: Iterable[str] = ("zip",),
    ignore: Iterable[str] = (),
    offline: bool = False,
    skip_smoke: bool = False,
    vendor: VendorOptions | None = None,
    packaging: PackageOptions | None = None,
    combine: bool = False,
    plugins: Iterable[AnyPath] = (),
    models: Iterable[AnyPath] = (),
    model_options: ModelOptions | None = None,
) -> Outcome:
    """Stage, inspect, smoke-test and package the makers' published binaries."""
    from multiep.package.formats import parse_formats, refuse_finished_core
    from multiep.plan.bundle import can_bundle, plan_bundle
    from multiep.workflows.bundle import run_bundle
    from multiep.workflows.output import request_output

    parsed, workspace, formats = parse_target(target), Workspace(offline), list(formats)
    refuse_finished_core(parse_formats(formats))
    pins, vendor = workspace.pins, vendor_options(vendor, workspace.settings)
    planned = plan_bundle(parsed, workspace.ort_name(ort), pins, combine=combine, vendor=vendor)
    serves = partial(can_bundle, parsed, pins=pins, combine=combine)
    versions = for_target(parsed, planned.ort, vendor, pins, prebuilt=True, serves=serves)
    workload = delivered_workload(models, model_options, skip_smoke)
    delivery = output_delivery(out, formats, ignore, skip_smoke, packaging, plugins, vendor, workload, workspace)
    return run_bundle(planned, request_output(delivery, parsed, versions, vendor))


def package(
    *folders: AnyPath,
    targets: Iterable[str],
    formats: Iterable[str] = ("zip",),
    out: AnyPath | None = None,
    packaging: PackageOptions | None = None,
    with_vendor: bool = False,
    accept_licenses: Iterable[str] = (),
    ignore: Iterable[str] = (),
    smoke: bool = True,
    skip_smoke: bool = False,
    offline: bool = False,
    plugins: Iterable[AnyPath] = (),
    gpus: Iterable[str] = (),
    prune_gpu_code: bool = False,
) -> Packaged:
    """Package folders of libraries from anywhere. Several targets give one NuGet package, and an archive each."""
    from multiep.nvidia.gpus import parse_gpus
    from multiep.package.formats import parse_formats, refuse_finished_core
    from multiep.plugin.spec import choose
    from multiep.workflows.package import package_folders

    workspace, accepted, formats = Workspace(offline), list(accept_licenses), list(formats)
    refuse_finished_core(parse_formats(formats))
    named = choose(plugins, workspace.pins, accepted)
    options = workspace.settings.fill(packaging or PackageOptions())
    folder = absolute(out) if out else workspace.out_folder() / "packages"
    why_no_smoke = None if smoke and not skip_smoke else "--skip-smoke was given"
    delivery = make_delivery(folder, formats, ignore, why_no_smoke, options, named, workspace)
    chosen = VendorOptions(gpus=list(gpus), prune_gpu_code=prune_gpu_code)
    criteria = replace(delivery.criteria, gpus=parse_gpus(chosen.gpus))
    return package_folders(
        [absolute(folder) for folder in folders],
        [parse_target(target) for target in targets],
        replace(delivery, criteria=criteria, prune_gpu_code=chosen.prune_gpu_code),
        with_vendor=with_vendor,
        accept_licenses=accepted,
    )


def output_delivery(
    out: AnyPath | None,
    formats: Iterable[str],
    ignore: Iterable[str],
    skip_smoke: bool,
    packaging: PackageOptions | None,
    plugins: Iterable[AnyPath],
    vendor: VendorOptions,
    workload: Workload,
    workspace: Workspace,
) -> Delivery:
    """Make the delivery of `build` or `bundle`."""
    from multiep.plugin.spec import choose

    chosen = choose(plugins, workspace.pins, vendor.accept_licenses)
    options = workspace.settings.fill(packaging or PackageOptions())
    why_no_smoke = "--skip-smoke was given" if skip_smoke else None
    delivery = make_delivery(workspace.out_folder(out), formats, ignore, why_no_smoke, options, chosen, workspace)
    return replace(delivery, criteria=replace(delivery.criteria, workload=workload))


def make_delivery(
    out: Path,
    formats: Iterable[str],
    ignore: Iterable[str],
    why_no_smoke: str | None,
    options: PackageOptions,
    plugins: Sequence[PluginSpec],
    workspace: Workspace,
) -> Delivery:
    from multiep.package.formats import parse_formats
    from multiep.smoke.wheel import try_wheel
    from multiep.workflows.deliver import Delivery

    kinds = parse_formats(formats)
    for kind in kinds:
        kind.check_options(options, "")
    return Delivery(
        out=out,
        formats=kinds,
        try_with_pip=None if why_no_smoke else try_wheel,
        options=options,
        criteria=standing_criteria(ignore, {}, workspace.settings),
        why_no_smoke=why_no_smoke,
        plugins=plugins,
        pins=workspace.pins,
        cache=workspace.cache,
    )
