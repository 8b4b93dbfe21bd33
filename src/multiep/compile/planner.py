"""Gathers the facts about this host that a plan takes as input. It writes nothing and needs no network."""

import platform
from dataclasses import dataclass, field, replace
from pathlib import Path

from multiep.acquire.sdks import find_sdks
from multiep.compile.build_state import learned_unbatched, load_state
from multiep.model.host import Host, detect_host
from multiep.model.options.build import BuildOptions
from multiep.model.target import Target
from multiep.nvidia.archs import words_of
from multiep.nvidia.sdks import uses_cuda
from multiep.pins.store import PinStore
from multiep.plan.build import BUILD_SCRIPT, Plan, plan_build
from multiep.plan.combine import plan_combination
from multiep.plan.versions import Versions
from multiep.util.process import find_program
from multiep.workload.operators import NO_MODELS, Workload


@dataclass
class Planner:
    """Plans anew after each step that can change the facts, such as fetching an SDK or the source."""

    target: Target
    ort: str
    pins: PinStore
    options: BuildOptions
    versions: Versions | None
    cache: Path
    lacking: set[str] = field(default_factory=set)  # optional tools that could not be fetched
    machine: Host = field(default_factory=detect_host)  # free memory is read once, so the job count stays the same
    workload: Workload = NO_MODELS
    symbols: bool = False

    def plan(self) -> Plan:
        host = replace(self.machine, gpus=self._gpus())
        # The first plan says what to look for; the second uses what was found.
        draft = self._plan_for(host)
        if host.os not in self.target.platform.build_hosts:
            return draft
        sdks = {name: sdk for name, sdk in find_sdks(draft, self.pins).items() if name not in self.lacking}
        earlier = load_state(draft.build_folder)
        host = replace(
            _with_tree(_with_compilers(host, draft), draft.source.folder),
            sdks=sdks,
            earlier_heavy_threads=earlier.nvcc_threads,
            unbatched=tuple(sorted({*earlier.unbatched, *learned_unbatched(self.cache, draft.source.folder)})),
            uncached=earlier.uncached,
            patch=_gits_patch() if host.os == "windows" else None,
        )
        return self._plan_for(host)

    def _plan_for(self, host: Host) -> Plan:
        pair = plan_combination(self.target, self.ort, self.pins, self.options) if self.options.combine else None
        return plan_build(
            self.target,
            self.ort,
            self.pins.ort(self.ort),
            host,
            self.options,
            self.cache,
            self.versions,
            self.workload,
            symbols=self.symbols,
            combination=pair,
        )

    def _gpus(self) -> tuple[int, ...]:
        if not uses_cuda(self.target) or "native" not in words_of(self.options.cuda_archs or ""):
            return ()
        from multiep.nvidia.smi import detect_machine

        return tuple(detect_machine().gpus)


def _with_compilers(host: Host, draft: Plan) -> Host:
    from multiep.toolchain import gcc, vswhere

    if draft.target.platform.os == "windows":
        return replace(host, visual_studios=vswhere.visual_studios())
    if draft.target.platform.os == "linux":
        own = draft.options.defines.get("CMAKE_CXX_COMPILER")
        program = own or next(iter(draft.platform_part.programs), None)
        compiler = gcc.identify(program) if program else draft.platform_part.compiler
        glibc = platform.libc_ver()[1] or None
        return replace(host, cxx=own or host.cxx, compiler=compiler, other_gccs=gcc.versioned_gccs(), glibc=glibc)
    return host


def _gits_patch() -> str | None:
    """Find it from Git for Windows' git.exe, which is in cmd, in bin or in mingw64/bin."""
    homes = Path(git).parents[1:3] if (git := find_program("git")) else ()
    return next((path.as_posix() for home in homes if (path := home / "usr/bin/patch.exe").is_file()), None)


def _with_tree(host: Host, tree: Path) -> Host:
    from multiep.acquire.tree_facts import accepted_flags, protobuf_version

    if not (tree / BUILD_SCRIPT).is_file():
        return host
    return replace(host, upstream_accepts=accepted_flags(tree), upstream_protobuf=protobuf_version(tree) or "")
