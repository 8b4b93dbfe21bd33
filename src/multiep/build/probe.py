"""Gathers the facts about this host that a plan takes as input. It writes nothing and needs no network."""

import platform
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

from multiep.build.command import BUILD_SCRIPT, BuildPlan, plan_build
from multiep.build.sdks import find_sdks
from multiep.build.state import load_state
from multiep.build.tree_facts import accepted_flags, protobuf_version
from multiep.core.build_options import BuildOptions
from multiep.core.declarations import Target
from multiep.core.host import Host, Interpreter
from multiep.core.process import find_program
from multiep.nvidia.archs import words_of
from multiep.nvidia.machine import detect_machine
from multiep.nvidia.sdks import uses_cuda
from multiep.pins.store import PinStore
from multiep.toolchain import linux, visual_studio
from multiep.toolchain.python import find_interpreter


def probed(plan: BuildPlan, pins: PinStore, lacking: Collection[str] = ()) -> BuildPlan:
    """Plan again with what this host has of all that the build uses. `lacking` names optional tools to do without.

    The free memory stays as the plan has it, so that the number of jobs does too.
    """
    if not plan.is_for_this_host:
        return plan
    # A draft that knows nothing yet says what to look for.
    unknown: dict[str, Any] = dict.fromkeys(("compiler", "visual_studios", "upstream_accepts", "upstream_protobuf"))
    draft = plan_build(plan.spec, replace(plan.host, sdks={}, other_gccs=(), **unknown))
    host = replace(
        _with_tree(_with_compilers(draft.host, draft), draft.source.folder),
        sdks={name: sdk for name, sdk in find_sdks(draft, pins).items() if name not in lacking},
        patch=_gits_patch() if draft.host.os == "windows" else None,
    )
    return plan_build(draft.spec, host, load_state(draft.build_folder, draft.spec.cache, draft.source.folder))


def with_gpus(host: Host, target: Target, options: BuildOptions) -> Host:
    """Add this machine's GPUs if the build is for them."""
    if not uses_cuda(target) or "native" not in words_of(options.cuda_archs or ""):
        return host
    return replace(host, gpus=tuple(detect_machine().gpus))


def with_interpreters(host: Host, target: Target, options: BuildOptions) -> Host:
    """Add the Pythons to compile the binding for."""
    if host.os not in target.platform.build_hosts:
        return replace(host, interpreter=Interpreter(program="<python>"))
    found = [find_interpreter(name) for name in options.pythons] or [find_interpreter(None)]
    first, *further = {each.tags: each for each in found}.values()  # two of one version would give the same wheel
    return replace(host, interpreter=first, further_interpreters=tuple(further))


def _with_compilers(host: Host, draft: BuildPlan) -> Host:
    if draft.target.platform.os == "windows":
        return replace(host, visual_studios=visual_studio.visual_studios())
    if draft.target.platform.os == "linux":
        own = draft.options.defines.get("CMAKE_CXX_COMPILER")
        program = own or next(iter(draft.platform_part.programs), None)
        compiler = linux.identify(program) if program else draft.platform_part.compiler
        glibc = platform.libc_ver()[1] or None
        return replace(host, cxx=own or host.cxx, compiler=compiler, other_gccs=linux.versioned_gccs(), glibc=glibc)
    return host


def _gits_patch() -> str | None:
    """Find it from Git for Windows' git.exe, which is in cmd, in bin or in mingw64/bin."""
    homes = Path(git).parents[1:3] if (git := find_program("git")) else ()
    return next((path.as_posix() for home in homes if (path := home / "usr/bin/patch.exe").is_file()), None)


def _with_tree(host: Host, tree: Path) -> Host:
    if not (tree / BUILD_SCRIPT).is_file():
        return host
    return replace(host, upstream_accepts=accepted_flags(tree), upstream_protobuf=protobuf_version(tree) or "")
