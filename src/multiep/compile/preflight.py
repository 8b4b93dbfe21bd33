"""Refuses a build that cannot work, before anything is downloaded."""

import shutil
from pathlib import Path

from multiep import console
from multiep.acquire.source import version_of
from multiep.compile.sdks import matches, variables_of
from multiep.declare import Sdk
from multiep.errors import ToolError, UsageError
from multiep.plan.build import Plan
from multiep.plan.sources import LocalTree


def preflight(plan: Plan, output: Path, *, offline: bool) -> None:
    if plan.blockers:
        raise UsageError("\n".join(plan.blockers), f"`multiep plan {plan.target.name}` prints the command on any host.")
    if isinstance(plan.source, LocalTree):
        version_of(plan.source.folder)
        for flag, folder in (("--build-dir", plan.build_folder), ("--out", output)):
            if folder.resolve().is_relative_to(plan.source.folder.resolve()):
                raise UsageError(
                    f"{folder.parent} lies inside your source tree.", f"Name a folder outside it with {flag}."
                )
    if offline and not plan.dependencies:
        console.warn("--offline does not reach upstream's CMake, which downloads the dependencies that it lacks.")
    problems = [f"{program} is not on PATH. Install it." for program in plan.programs if not shutil.which(program)]
    problems += [problem for sdk in plan.sdks if (problem := _sdk_problem(plan, sdk))]
    if problems:
        listed = "\n".join(f"  - {problem}" for problem in problems)
        raise ToolError(f"This host lacks what {plan.target.name} needs:\n{listed}")


def _sdk_problem(plan: Plan, sdk: Sdk) -> str | None:
    pinned, installed = plan.pin.uses.get(sdk.name), plan.host.sdks.get(sdk.name)
    ways = " or ".join([f"--sdk {sdk.name}=DIR", *variables_of(sdk, pinned)[:1]])
    if installed is None:
        return f"{sdk.title}{f' {pinned}' if pinned else ''} was not found. Install it and name its folder with {ways}."
    differs = f"{sdk.title} at {installed.folder} is {installed.facts.get('version')}, and the pin has {pinned}."
    # A folder named on the command line is a choice; one that we came upon may be an accident.
    if not matches(installed, pinned, 1) and sdk.name not in plan.options.sdks:
        return f"{differs} Install that, or choose this one on purpose with --sdk {sdk.name}=DIR."
    if not matches(installed, pinned, 2):
        console.warn(differs)
    return None
