"""Lists everything that a host lacks for a build. It downloads nothing."""

import os
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

from multiep.build.combine import combination_problems, suggest_combining
from multiep.build.command import BuildPlan
from multiep.build.report import quoted
from multiep.build.sdks import downloadable, matches
from multiep.build.sources import unpinned_commit
from multiep.build.upstream import missing_paths
from multiep.core import console
from multiep.core.declarations import Problem, Sdk
from multiep.core.disk import shortages
from multiep.core.errors import ToolError
from multiep.core.host import Host
from multiep.core.locks import scratch_folder
from multiep.core.paths import is_redirected
from multiep.core.pins import ComponentPin
from multiep.core.process import find_program, located, output_of, python_path_settled
from multiep.core.results import Printed, Result, Unprinted
from multiep.pins.cache import Cache
from multiep.pins.sdk_download import can_assemble_offline
from multiep.pins.store import PinStore
from multiep.toolchain import visual_studio
from multiep.toolchain.installed import variables_of
from multiep.toolchain.tools import CCACHE, install_command, winget

_GIB = 2**30
_UNPACKED = 3.5  # an SDK's archives and its files together, for each byte downloaded
_DEEPEST = 150  # characters below the source or the build folder; Windows' tools stop at 260
_LEVELS = ("error", "warning", "note")


class HostProblem(Printed, frozen=True):
    """Something that the host lacks. `command` is the argument list that installs it."""

    code: str
    severity: Literal["error", "warning", "note"]
    message: str
    fix: str
    command: tuple[str, ...] | None


class Diagnosis(Result, frozen=True):
    ok: bool
    target: str
    problems: tuple[HostProblem, ...]
    host: Unprinted[Host]

    @property
    def errors(self) -> list[HostProblem]:
        return [problem for problem in self.problems if problem.severity == "error"]

    def describe(self, problem: HostProblem) -> str:
        command = f"\n    {quoted(problem.command, self.host)}" if problem.command else ""
        return f"{problem.message} {problem.fix}".strip() + command

    def to_text(self) -> str:
        verdict = f"This host {'cannot' if self.errors else 'can'} build {self.target}."
        hint = " --install runs the commands shown." if any(problem.command for problem in self.problems) else ""
        lines = [f"{problem.severity}: {self.describe(problem)}" for problem in self.problems]
        return "\n".join([*lines, verdict + hint])


def diagnose(
    plan: BuildPlan, pins: PinStore, cache: Cache, accept_licenses: Sequence[str], shipped: Sequence[ComponentPin] = ()
) -> Diagnosis:
    """`shipped` has the pins of the vendor libraries that go into the packages."""
    accepted = {name.strip().lower() for name in accept_licenses}
    problems = [Problem("cannot-build", blocker) for blocker in plan.blockers]
    problems += filter(None, [unpinned_commit(plan.source)])
    for pin in (pin for pin in shipped if pin.accept and pin.accept not in accepted):
        fix = f"If you accept {pin.terms}, add --accept-license {pin.accept}."
        problems.append(Problem("license", f"--with-vendor ships {pin.title}, which has its maker's own terms.", fix))
    if plan.is_for_this_host:
        problems += [*_programs(plan), *(problem for part in plan.parts for problem in part.problems)]
        problems += [problem for sdk in plan.sdks for problem in _sdk(sdk, plan, pins, cache, accepted)]
        problems += [*_room(plan, pins, cache), *_paths(plan, cache), *_options(plan, cache)]
        problems += missing_paths(plan.options.upstream_flags)
        problems += combination_problems(plan.combination, cache) if plan.combination else ()
        problems = suggest_combining(problems, plan, pins)
    ordered = sorted(problems, key=lambda problem: _LEVELS.index(problem.severity))
    found = tuple(
        HostProblem(each.code, each.severity, each.message, each.fix, each.install or None) for each in ordered
    )
    return Diagnosis(all(each.severity != "error" for each in found), plan.target.name, found, plan.host)


def install_missing(diagnosis: Diagnosis) -> bool:
    """Run the install commands, with their output on standard error. Return whether there were any."""
    commands = list(dict.fromkeys(error.command for error in diagnosis.errors if error.command))
    for command in commands:
        console.step(f"Running {quoted(command, diagnosis.host)}")
        try:
            with scratch_folder() as empty:  # for `-m pip` of a Python before 3.11, which has no PYTHONSAFEPATH
                subprocess.run(located(command), cwd=empty, env=python_path_settled(os.environ), stdout=2, check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            fix = "Run it yourself, as an administrator; apt may first need `apt-get update`."
            raise ToolError(f"{quoted(command, diagnosis.host)} failed: {error}", fix) from error
    return bool(commands)


def _programs(plan: BuildPlan) -> Iterator[Problem]:
    for program in (name for name in plan.programs if not find_program(name)):
        yield Problem(
            "missing-program", f"{program} is not on PATH.", "Install it.", install_command(program, plan.host)
        )
    for command, problem in (trial for part in plan.parts for trial in part.trials):
        try:
            output_of(command)
        except (OSError, subprocess.SubprocessError):
            yield problem
    if plan.target.platform.os == "windows" and plan.host.visual_studios and not visual_studio.has_windows_sdk():
        yield Problem(
            "windows-sdk", "No Windows SDK was found.", "Install one.", winget("Microsoft.WindowsSDK.10.0.26100")
        )


def _sdk(sdk: Sdk, plan: BuildPlan, pins: PinStore, cache: Cache, accepted: set[str]) -> Iterator[Problem]:
    pinned, installed = sdk.pin_in(plan.pin), plan.host.sdks.get(sdk.name)
    title, ways = (
        f"{sdk.title} {pinned or ''}".strip(),
        " or ".join([f"--sdk {sdk.name}=DIR", *variables_of(sdk, pinned)[:1]]),
    )
    if installed is None:
        yield Problem(
            "missing-sdk",
            f"{title} was not found.",
            f"Install it and name its folder with {ways}. {sdk.advice}".strip(),
        )
    elif installed.to_fetch and (kit := downloadable(sdk, plan, pins)):
        downloads, absent = kit.pinned_downloads(kit.kits[0]), f"{title} is not installed"
        if kit.pin.accept and kit.pin.accept not in accepted:
            fix = f"If you accept {kit.pin.terms}, add --accept-license {kit.pin.accept} to have it fetched."
            yield Problem("license", f"{absent}.", f"{fix} Or name your own with {ways}.")
        elif cache.offline and not can_assemble_offline(kit, cache):
            yield Problem(
                "missing-sdk", f"{absent} and not in the cache.", f"Run once without --offline, or give {ways}."
            )
        else:
            size = sum(download.size or 0 for download in downloads)
            amount = f" ({console.megabytes(size)})" if size else ""
            yield Problem("fetch", f"{absent}, and will be fetched into the cache{amount}.", severity="note")
    elif "broken" in installed.facts:
        yield Problem(
            "broken-sdk", f"{installed.facts['broken']}.", f"Delete or replace it, or name another with {ways}."
        )
    elif not matches(installed, pinned, 2):
        differs = f"{sdk.title} at {installed.folder} is {installed.facts.get('version')}, and the pin has {pinned}."
        # A folder named on the command line is a choice; one that we came upon may be an accident.
        if matches(installed, pinned, sdk.must_match) or sdk.name in plan.options.sdks:
            yield Problem("sdk-version", differs, severity="warning")
        else:
            yield Problem(
                "sdk-version", differs, f"Install that, or choose this one on purpose with --sdk {sdk.name}=DIR."
            )


def _room(plan: BuildPlan, pins: PinStore, cache: Cache) -> Iterator[Problem]:
    """Warn of too little disk space or memory. The needs are estimates, so they never refuse a build."""
    sdks = [
        downloadable(sdk, plan, pins) for sdk in plan.sdks if (found := plan.host.sdks.get(sdk.name)) and found.to_fetch
    ]
    fetched = sum(archive.size or 0 for sdk in sdks if sdk for archive in sdk.pinned_downloads(sdk.kits[0]))
    built = 0 if plan.build_folder.exists() else sum(part.disk_gib for part in plan.parts)
    for disk in shortages([(cache.root, int(_UNPACKED * fetched)), (plan.build_folder, int(built * _GIB))]):
        free, wanted = disk.free / _GIB, disk.needed / _GIB
        message = f"The disk of {disk.folder} has {free:.1f} GiB free, and this build takes about {wanted:.0f}."
        yield Problem("disk", message, "Free some, or move --build-dir or MULTIEP_CACHE.", severity="warning")
    heavy, each_job = plan.parallelism.heavy, max(part.gib_per_job for part in plan.parts)
    needed = max(plan.jobs * each_job, heavy.gib_per_thread * heavy.threads if heavy else 0)
    if needed > plan.host.memory_gib:
        message = f"{plan.parallelism} can take {needed:.0f} GiB, and {plan.host.memory_gib:.1f} are free."
        fix = "Close other programs, lower --parallel" + (", or add --no-attention-kernels." if heavy else ".")
        yield Problem("memory", message, fix, severity="warning")


def _paths(plan: BuildPlan, cache: Cache) -> Iterator[Problem]:
    for way, folder in (("MULTIEP_CACHE", cache.root), ("--build-dir", plan.build_folder)):
        if is_redirected(folder):
            message = f"The Microsoft Store's Python would hide {folder} from git, CMake and the compiler."
            yield Problem("path", message, f"Choose a folder outside AppData with {way}.")
    ways = {"build": "--build-dir", "source": "--source" if plan.options.source else "MULTIEP_CACHE"}
    for kind, folder in (("build", plan.build_folder), ("source", plan.source.folder)):
        if ";" in str(folder):
            yield Problem("path", f"CMake splits {folder} at its semicolon.", f"Choose another with {ways[kind]}.")
        if plan.host.os == "windows" and len(str(folder)) + _DEEPEST > 260:
            message = f"Paths below {folder} can pass 260 characters, which MSVC cannot open even with long paths on."
            yield Problem(
                "path", message, f"Choose a short folder such as C:\\b with {ways[kind]}.", severity="warning"
            )


def _options(plan: BuildPlan, cache: Cache) -> Iterator[Problem]:
    if plan.options.remote_cache and plan.speed.compiler_cache is not CCACHE:
        yield Problem("remote-cache", "This build uses no ccache, so the remote cache is idle.", severity="warning")
    for sdk in plan.sdks if plan.generator.startswith("Visual Studio") else ():
        found = plan.host.sdks.get(sdk.name)
        if sdk.extends_visual_studio and found and Path(found.folder).is_relative_to(cache.root):
            message = f"{sdk.title}, when fetched, has no Visual Studio integration, which that generator needs."
            yield Problem("incomplete-sdk", message, "Install it, or leave out the flags that you give upstream.")
    if plan.options.msvc_toolset and plan.target.platform.os != "windows":
        yield Problem("msvc-toolset", f"{plan.target.name} does not use MSVC.", severity="warning")
