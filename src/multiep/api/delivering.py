"""Makes packages from binaries that already exist."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Unpack

from multiep.api.defaults import Keywords
from multiep.model.options.package import PackageOptions
from multiep.model.options.vendor import VendorOptions
from multiep.model.target import Target, parse_target
from multiep.util.errors import UsageError
from multiep.util.paths import AnyPath, absolute
from multiep.workspace import Workspace

if TYPE_CHECKING:
    from multiep.pipeline.plan import Plan
    from multiep.pipeline.request import Request
    from multiep.release.results import Outcome, Packaged, PackagedPlugin
    from multiep.release.run import Done


def bundle(target: str, *, combine: bool = False, offline: bool = False, **keywords: Unpack[Keywords]) -> Outcome:
    """Stage, inspect, smoke-test and package the makers' published binaries."""
    from multiep.pipeline.request import TargetRequest, make_request
    from multiep.release.results import Outcome

    workspace, wanted = Workspace(offline), TargetRequest(parse_target(target), "published", combine=combine)
    return Outcome.of(*_run(make_request([wanted], workspace, **keywords), workspace))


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
    from multiep.pipeline.request import TargetRequest, make_request
    from multiep.release.results import Packaged

    workspace, parsed = Workspace(offline), list(map(parse_target, targets))
    if not parsed or len(folders) not in (1, len(parsed)):
        raise UsageError("Give one --target for each folder, in the same order.", "Or one folder that holds them all.")
    pairs = zip(parsed, folders if len(folders) > 1 else folders * len(parsed), strict=True)
    request = make_request(
        (TargetRequest(target, "folder", folder=absolute(folder)) for target, folder in pairs),
        workspace,
        workspace.packages_folder(out),
        formats=formats,
        ignore=ignore,
        skip_smoke=skip_smoke or not smoke,
        vendor=VendorOptions(
            gpus=list(gpus),
            prune_gpu_code=prune_gpu_code,
            with_vendor=with_vendor,
            accept_licenses=list(accept_licenses),
        ),
        packaging=packaging,
        plugins=plugins,
    )
    return Packaged.of(*_run(request, workspace))


def plugin_package(
    plugin: AnyPath,
    *,
    platform: str | None = None,
    formats: Iterable[str] = ("zip",),
    out: AnyPath | None = None,
    packaging: PackageOptions | None = None,
    ignore: Iterable[str] = (),
    offline: bool = False,
    accept_licenses: Iterable[str] = (),
) -> PackagedPlugin:
    """Package a plugin and its dependencies, with no core."""
    from multiep.pipeline.request import TargetRequest, make_request
    from multiep.plugin.spec import choose
    from multiep.release.results import PackagedPlugin
    from multiep.workflows.plugin.core_selector import platform_for

    workspace, vendor = Workspace(offline), VendorOptions(accept_licenses=list(accept_licenses))
    chosen = platform_for(choose([plugin], workspace.pins, vendor.accept_licenses), platform, workspace.host)
    request = make_request(
        [TargetRequest(Target(chosen, ()), "plugin")],
        workspace,
        workspace.packages_folder(out),
        formats=formats,
        ignore=ignore,
        vendor=vendor,
        packaging=packaging,
        plugins=[plugin],
    )
    return PackagedPlugin.of(*_run(request, workspace))


def _run(request: Request, workspace: Workspace) -> tuple[Plan, Done]:
    from multiep.release.resolve import resolve
    from multiep.release.run import run

    plan = resolve(request, workspace)
    return plan, run(plan)
