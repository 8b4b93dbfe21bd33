"""Describes the machine that runs multiep. A plan takes these facts as input and gathers none itself."""

import os
import platform
import sys
import sysconfig
from collections.abc import Mapping
from dataclasses import dataclass, field

from multiep.model.binding import Interpreter
from multiep.model.declarations import InstalledSdk
from multiep.util.cgroups import container_cpus, container_memory

_GIB = 2**30


@dataclass(frozen=True)
class Toolset:
    """One version of MSVC."""

    version: str
    pairs: tuple[tuple[str, str], ...]  # the architectures that it runs on and compiles for
    oldest_cuda: tuple[int, ...] = ()  # that its C++ library accepts


@dataclass(frozen=True, kw_only=True)
class VisualStudio:
    folder: str
    title: str
    version: str
    is_preview: bool = False
    toolsets: tuple[Toolset, ...] = ()
    installer: str = "setup.exe"


@dataclass(frozen=True, kw_only=True)
class Host:
    """The defaults describe a small machine, so that a plan for an unknown host is safe to run."""

    os: str
    arch: str = "x64"
    cpus: int = 4
    memory_gib: float = 14
    root: bool = False
    python: str = "python"
    cxx: str = "c++"
    sdks: Mapping[str, InstalledSdk] = field(default_factory=dict)
    # The rest is found by `compile.probe`. None: not looked for.
    compiler: tuple[str, int] | None = None  # such as ("gcc", 12), of the one for the target
    glibc: str | None = None
    patch: str | None = None  # on Windows, the patch.exe that comes with Git
    other_gccs: tuple[int, ...] = ()  # the N of each g++-N
    visual_studios: tuple[VisualStudio, ...] | None = None
    gpus: tuple[int, ...] = ()
    interpreter: Interpreter | None = None  # where the build has the Python binding
    further_interpreters: tuple[Interpreter, ...] = ()  # for which the binding is compiled again
    upstream_accepts: frozenset[str] | None = None  # the flags of the source tree's build.py
    upstream_protobuf: str | None = None  # the release that the source tree asks for; empty if it names none

    @property
    def platform(self) -> str:
        prefix = {"windows": "win", "macos": "osx"}.get(self.os, self.os)
        return f"{prefix}-{self.arch}"


def detect_host() -> Host:
    import psutil

    # The interpreter's own architecture decides what it can load; on Windows platform.machine() gives the processor's.
    machine = (sysconfig.get_platform().removeprefix("win-") if os.name == "nt" else platform.machine()).lower()
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return Host(
        os={"win32": "windows", "darwin": "macos"}.get(sys.platform, sys.platform),
        arch={"amd64": "x64", "x86_64": "x64", "aarch64": "arm64"}.get(machine, machine),
        cpus=int(min(cpus, container_cpus())),
        memory_gib=min(psutil.virtual_memory().available, container_memory()) / _GIB,
        root=hasattr(os, "geteuid") and os.geteuid() == 0,
        python=sys.executable,
        cxx=(os.environ.get("CXX", "").split() or ["c++"])[0],
    )
