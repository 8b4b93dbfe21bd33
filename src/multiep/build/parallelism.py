"""Decides how many compiles run at once, and puts the heavy files into a Ninja pool."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from multiep.core.build_options import BuildOptions
from multiep.core.declarations import Contribution, HeavyFiles
from multiep.core.files import atomic
from multiep.core.host import Host

_GIB_BESIDE_HEAVY = 1  # for each other job, while the heavy files compile
_POOL = "multiep_heavy"
_OURS = re.compile(rf"^pool {_POOL}\r?\n  depth = \d+\r?\n|^  pool = {_POOL}\r?\n".encode(), re.MULTILINE)
_CUDA_STEP = re.compile(rb"^build (\S.*?\.cu\.o(?:bj)?): CUDA_COMPILER.*\n", re.MULTILINE)


@dataclass(frozen=True)
class Parallelism:
    jobs: int
    heavy: HeavyFiles | None = None
    heavy_jobs: int = 0
    is_pooled: bool = False  # heavy files wait for each other, so that the rest need not

    def halved(self) -> "Parallelism | None":
        """Return half the jobs, or None if there is only one."""
        slower = Parallelism(
            max(1, self.jobs // 2), self.heavy, min(self.heavy_jobs, max(1, self.heavy_jobs // 2)), self.is_pooled
        )
        return None if slower == self else slower

    def __str__(self) -> str:
        text = f"{self.jobs} job{'s' * (self.jobs > 1)}"
        if not self.heavy:
            return text
        threads = f"{self.heavy.threads} {self.heavy.compiler} thread{'s' * (self.heavy.threads > 1)} each"
        return f"{text}, at most {self.heavy_jobs} of them on {self.heavy.title}, with {threads}"


def parallelism_of(host: Host, options: BuildOptions, parts: Sequence[Contribution], *, has_pools: bool) -> Parallelism:
    jobs = options.parallel or max(1, min(host.cpus, int(host.memory_gib / max(part.gib_per_job for part in parts))))
    heavy = next((part.heavy for part in parts if part.heavy), None)
    if heavy is None:
        return Parallelism(jobs)
    heavy_gib = heavy.gib_per_thread * heavy.threads
    if not has_pools:
        jobs = options.parallel or max(1, min(jobs, int(host.memory_gib / heavy_gib)))
        return Parallelism(jobs, heavy, jobs)
    fitting = int((host.memory_gib - jobs * _GIB_BESIDE_HEAVY) / (heavy_gib - _GIB_BESIDE_HEAVY))
    return Parallelism(jobs, heavy, max(1, min(jobs, fitting)), is_pooled=True)


def is_heavy(output: str, pattern: str) -> bool:
    # Only the last folders count: the user's own may have any name.
    return re.search(pattern, "/".join(re.split(r"[\\/]", output)[-3:])) is not None


def limit_heavy_files(rules: Path, pattern: str, at_once: int) -> None:
    """Rewrite build.ninja so that at most `at_once` matching files compile together. This recompiles nothing."""

    def pooled(step: re.Match[bytes]) -> bytes:
        return step[0] + f"  pool = {_POOL}\n".encode() * is_heavy(step[1].decode(errors="replace"), pattern)

    text = _CUDA_STEP.sub(pooled, _OURS.sub(b"", rules.read_bytes()))
    with atomic(rules) as scratch:
        scratch.write_bytes(f"pool {_POOL}\n  depth = {at_once}\n".encode() + text)
