"""Plans, checks and runs source builds. All three take the same arguments, and refuse the same ones."""

from __future__ import annotations

from typing import TYPE_CHECKING, Unpack

from multiep.api.defaults import Keywords
from multiep.model.options.build import BuildOptions
from multiep.model.target import parse_target
from multiep.util import console
from multiep.workspace import Workspace

if TYPE_CHECKING:
    from multiep.compile.doctor import Diagnosis
    from multiep.pipeline.plan import Plan
    from multiep.pipeline.request import Request
    from multiep.plan.build import BuildPlan
    from multiep.plan.views import ShownPlan
    from multiep.release.results import Outcome


def plan(
    target: str, *, options: BuildOptions | None = None, offline: bool = False, **keywords: Unpack[Keywords]
) -> ShownPlan:
    """Show what `build` would run and produce with the same arguments. It needs no SDK and no network."""
    from multiep.plan.views import ShownPlan

    _, planned = _resolved(_request(target, options, keywords), offline)
    if not planned.is_for_this_host and (planned.options.sdks or planned.options.source):
        console.warn("this plan is for another host, so it shows placeholders for --sdk and --source.")
    return ShownPlan.of(planned)


def doctor(
    target: str,
    *,
    options: BuildOptions | None = None,
    install: bool = False,
    offline: bool = False,
    **keywords: Unpack[Keywords],
) -> Diagnosis:
    """List all that this host lacks for `build` with the same arguments. `install` runs the commands that it shows."""
    from multiep.compile.doctor import diagnose, install_missing

    whole, planned = _resolved(_request(target, options, keywords), offline)
    accepted = whole.request.vendor.accept_licenses
    found = diagnose(planned, whole.pins, whole.cache, accepted, whole.terms)
    if install and install_missing(found):
        _, planned = _resolved(whole.request, offline)
        return diagnose(planned, whole.pins, whole.cache, accepted, whole.terms)
    return found


def build(
    target: str, *, options: BuildOptions | None = None, offline: bool = False, **keywords: Unpack[Keywords]
) -> Outcome:
    """Compile from source, then stage, inspect, smoke-test and package."""
    from multiep.release.results import Outcome
    from multiep.release.run import run

    whole, _ = _resolved(_request(target, options, keywords), offline)
    return Outcome.of(whole, run(whole))


def _request(target: str, options: BuildOptions | None, keywords: Keywords) -> Request:
    from multiep.pipeline.request import TargetRequest, make_request

    return make_request([TargetRequest(parse_target(target), "source", options)], Workspace(), **keywords)


def _resolved(request: Request, offline: bool) -> tuple[Plan, BuildPlan]:
    from multiep.release.origins import SourceBuild
    from multiep.release.resolve import resolve

    whole = resolve(request, Workspace(offline))
    origin = whole.targets[0].origin
    assert isinstance(origin, SourceBuild)
    return whole, origin.build
