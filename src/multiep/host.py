"""Facts about the machine that runs multiep. A plan takes them as input and looks at nothing itself."""

import os
import platform
import sys
import sysconfig
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from multiep.declare import InstalledSdk

_GIB = 2**30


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

    @property
    def platform(self) -> str:
        prefix = {"windows": "win", "macos": "osx"}.get(self.os, self.os)
        return f"{prefix}-{self.arch}"


def detect_host() -> Host:
    import psutil

    # The interpreter's own architecture decides what it can load; on Windows platform.machine() gives the processor's.
    machine = (sysconfig.get_platform().removeprefix("win-") if os.name == "nt" else platform.machine()).lower()
    return Host(
        os={"win32": "windows", "darwin": "macos"}.get(sys.platform, sys.platform),
        arch={"amd64": "x64", "x86_64": "x64", "aarch64": "arm64"}.get(machine, machine),
        cpus=len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1,
        memory_gib=min(psutil.virtual_memory().available, _container_memory()) / _GIB,
        root=hasattr(os, "geteuid") and os.geteuid() == 0,
        python=sys.executable,
        cxx=(os.environ.get("CXX", "").split() or ["c++"])[0],
    )


def _container_memory() -> float:
    try:
        return int(Path("/sys/fs/cgroup/memory.max").read_text(encoding="ascii"))
    except (OSError, ValueError):  # no control group, or "max"
        return float("inf")
