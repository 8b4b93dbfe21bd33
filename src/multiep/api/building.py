"""Plans, checks and runs source builds."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from multiep.api.defaults import AnyPath, delivered_workload, standing_criteria, vendor_options
from multiep.api.delivering import output_delivery
from multiep.model.binding import Interpreter
from multiep.model.host import Host
from multiep.model.options.build import FETCH, BuildOptions
from multiep.model.options.models import ModelOptions
from multiep.model.options.package import PackageOptions
from multiep.model.options.vendor import VendorOptions
from multiep.model.target import Target, parse_target
from multiep.plan.versions import for_target
from multiep.util import console
from multiep.util.errors import UsageError
from multiep.util.paths import absolute
from multiep.workspace import Workspace

if TYPE_CHECKING:
    from multiep.audit.criteria import Criteria
    from multiep.compile.doctor import Diagnosis
    from multiep.compile.planner import Planner
    from multiep.plan.build import Plan
    from multiep.workflows.output import Outcome
    from multiep.workload.operators import Workload


def plan(
    target: str,
    *,
    ort: str | None = None,
    options: BuildOptions | None = None,
    vendor: VendorOptions | None = None,
    offline: bool = False,
    out: AnyPath | None = None,
    formats: Iterable[str] = ("zip",),
    ignore: Iterable[str] = (),
    skip_smoke: bool = False,
    packaging: PackageOptions | None = None,
    plugins: Iterable[AnyPath] = (),
    models: Iterable[AnyPath] = (),
    model_options: ModelOptions | None = None,
) -> Plan:
    """Show what `build` would run and produce with the same arguments. It needs no SDK and no network."""
    workspace = Workspace(offline)
    vendor, workload = vendor_options(vendor, workspace.settings), delivered_workload(models, model_options, skip_smoke)
    formats = list(formats)
    planner = _planner(target, ort, options, formats, packaging, vendor, workload, workspace)
    planned = planner.plan()
    _check_delivery(planner, out, formats, ignore, packaging, plugins, vendor, workspace)
    if not planned.is_for_this_host and (planned.options.sdks or planned.options.source):
        console.warn("this plan is for another host, so it shows placeholders for --sdk and --source.")
    return planned


def doctor(
    target: str,
    *,
    ort: str | None = None,
    options: BuildOptions | None = None,
    vendor: VendorOptions | None = None,
    install: bool = False,
    offline: bool = False,
    out: AnyPath | None = None,
    formats: Iterable[str] = ("zip",),
    ignore: Iterable[str] = (),
    skip_smoke: bool = False,
    packaging: PackageOptions | None = None,
    plugins: Iterable[AnyPath] = (),
    models: Iterable[AnyPath] = (),
    model_options: ModelOptions | None = None,
) -> Diagnosis:
    """List all that this host lacks for `build` with the same arguments. `install` runs the commands that it shows."""
    from multiep.compile.doctor import diagnose, install_missing

    workspace = Workspace(offline)
    vendor, workload = vendor_options(vendor, workspace.settings), delivered_workload(models, model_options, skip_smoke)
    formats = list(formats)
    planner = _planner(target, ort, options, formats, packaging, vendor, workload, workspace)
    _check_delivery(planner, out, formats, ignore, packaging, plugins, vendor, workspace)
    found = diagnose(planner.plan(), workspace.pins, workspace.cache, vendor.accept_licenses)
    if install and install_missing(found):
        planner = _planner(
            target, ort, options, formats, packaging, vendor, workload, workspace
        )  # it asks each Python again
        return diagnose(planner.plan(), workspace.pins, workspace.cache, vendor.accept_licenses)
    return found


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
    models: Iterable[AnyPath] = (),
    model_options: ModelOptions | None = None,
) -> Outcome:
    """Compile from source, then stage, inspect, smoke-test and package."""
    from multiep.workflows.build import run_build
    from multiep.workflows.output import request_output

    workspace = Workspace(offline)
    vendor, workload = vendor_options(vendor, workspace.settings), delivered_workload(models, model_options, skip_smoke)
    formats = list(formats)
    planner = _planner(target, ort, options, formats, packaging, vendor, workload, workspace)
    delivery = output_delivery(out, formats, ignore, skip_smoke, packaging, plugins, vendor, workload, workspace)
    _check_gpus(planner, vendor, delivery.criteria)
    versions = for_target(planner.target, planner.ort, vendor, planner.pins, prebuilt=planner.options.combine)
    return run_build(planner, request_output(delivery, planner.target, versions, vendor), vendor.accept_licenses)


def _planner(
    target: str,
    ort: str | None,
    options: BuildOptions | None,
    formats: Iterable[str],
    packaging: PackageOptions | None,
    vendor: VendorOptions,
    workload: Workload,
    workspace: Workspace,
) -> Planner:
    from multiep.compile.planner import Planner
    from multiep.plan.combine import can_combine

    parsed, pins = parse_target(target), workspace.pins
    options = workspace.settings.fill(options or BuildOptions())
    options = replace(
        options,
        build_dir=absolute(options.build_dir or "build"),
        source=absolute(options.source) if options.source else None,
        sdks={sdk: FETCH if Path(folder) == FETCH else absolute(folder) for sdk, folder in options.sdks.items()},
    )
    if options.static and packaging and packaging.packs:
        from multiep.workflows.packs.check import refuse_static_packs

        refuse_static_packs()
    host = _with_interpreters(workspace.host, parsed, options, formats)
    symbols = workspace.settings.fill(packaging or PackageOptions()).symbols

    def planner_of(name: str) -> Planner:
        serves = partial(can_combine, parsed, pins=pins, options=options)
        versions = for_target(parsed, name, vendor, pins, prebuilt=options.combine, serves=serves)
        return Planner(
            parsed,
            name,
            pins,
            options,
            versions,
            workspace.cache.root,
            machine=host,
            workload=workload,
            symbols=symbols,
        )

    planner = planner_of(pins.resolve_ort(workspace.ort_name(ort), lambda name: planner_of(name).plan()))
    if vendor.with_vendor and planner.versions and (floor := options.floors.get("glibc")):
        from multiep.package.wheel.extras import require_floor, vendor_wheels

        require_floor(vendor_wheels(parsed, planner.versions.to_ship, pins), floor)
    return planner


def _with_interpreters(host: Host, target: Target, options: BuildOptions, formats: Iterable[str]) -> Host:
    """Add the Pythons to compile the binding for, if a format needs it."""
    from multiep.package.formats import parse_formats
    from multiep.toolchain.python import find_interpreter

    if not any(kind.is_for_python for kind in parse_formats(formats)):
        if options.pythons:
            raise UsageError("--python does nothing without --format whl.", "Add that, or leave this out.")
        return host
    if host.os not in target.platform.build_hosts:
        return replace(host, interpreter=Interpreter(program="<python>"))
    found = [find_interpreter(name) for name in options.pythons] or [find_interpreter(None)]
    first, *further = {each.tags: each for each in found}.values()  # two of one version would give the same wheel
    return replace(host, interpreter=first, further_interpreters=tuple(further))


def _check_gpus(planner: Planner, vendor: VendorOptions, criteria: Criteria) -> None:
    """Refuse a `--gpu` for which the inspection would reject the build, hours later."""
    if not vendor.gpus:
        return
    from multiep.nvidia.gpus import parse_gpus, require_code_for

    gpus, planned = parse_gpus(vendor.gpus), planner.plan()
    lists = [match[1] for flag in planned.flags if (match := re.search(r"\bCMAKE_CUDA_ARCHITECTURES[:\w]*=(.*)", flag))]
    if lists and not any(waiver.code == "no-gpu-code" for waiver in criteria.waivers):
        require_code_for(gpus, lists[-1], planned.pin.release)


def _check_delivery(
    planner: Planner,
    out: AnyPath | None,
    formats: Iterable[str],
    ignore: Iterable[str],
    packaging: PackageOptions | None,
    plugins: Iterable[AnyPath],
    vendor: VendorOptions,
    workspace: Workspace,
) -> None:
    """Refuse what `build` would refuse in the arguments that only matter after the compile."""
    from multiep.model.layout import Layout
    from multiep.package.formats import parse_formats, refuse_static_core
    from multiep.stage.publish import check_destination

    kinds = parse_formats(formats)
    if planner.options.static:
        refuse_static_core(kinds)
    filled = workspace.settings.fill(packaging or PackageOptions())
    for kind in kinds:
        kind.check_options(filled, "")
    layout = Layout(workspace.out_folder(out) / planner.target.name, planner.target)
    check_destination(layout)
    if filled.packs:
        from multiep.nvidia.gpus import parse_gpus
        from multiep.workflows.packs.check import check_packs, describe_split

        folder = layout.packs
        version = planner.pins.ort(planner.ort).version
        check_packs(planner.target, version, folder, kinds, filled, parse_gpus(vendor.gpus))
        console.step(describe_split(planner.target, folder))
    if vendor.with_vendor:
        from multiep.vendor.spec import make_vendor_spec, runtime_kinds

        target, pins = planner.target, workspace.pins
        runtimes, versions = (
            runtime_kinds(target.providers),
            for_target(target, planner.ort, vendor, pins, prebuilt=planner.options.combine),
        )
        make_vendor_spec(target.platform, runtimes, versions, vendor, pins, workspace.cache, needs_acceptance=False)
    _check_gpus(planner, vendor, standing_criteria(ignore, {}, workspace.settings))
    if named := list(plugins):
        from multiep.plugin.spec import choose

        choose(named, workspace.pins, vendor.accept_licenses)
