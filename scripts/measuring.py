"""What the benchmarks share: one command's cost, and a table of results against their targets. Linux only."""

import os
import statistics
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

MULTIEP = (sys.executable, "-m", "multiep")
Command = Sequence[str | Path]

# A new process starts with its parent's peak memory, so a small one stands between us and the command.
_LAUNCHER = """
import os, sys, time
started = time.perf_counter()
quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet), 0)
print(time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6)
sys.exit(status != 0)
"""


@dataclass(frozen=True)
class Cost:
    wall: float
    cpu: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.wall:7.2f} s wall {self.cpu:7.2f} s CPU {self.megabytes:5.0f} MB peak"


def measure(command: Command, folder: Path | None = None) -> Cost:
    # An installed package has its bytecode, so a checkout is allowed to keep its own.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    launch = [sys.executable, "-I", "-S", "-c", _LAUNCHER, *map(str, command)]
    done = subprocess.run(launch, cwd=folder, env=environment, capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(f"{' '.join(map(str, command[:6]))} failed:\n{done.stderr}")
    return Cost(*map(float, done.stdout.split()))


def in_turns(commands: Mapping[str, Command], runs: int, folder: Path | None = None) -> dict[str, Cost]:
    """Medians, and the highest peak. All meet the same machine; a first round fills the caches and does not count."""
    rounds = [[measure(command, folder) for command in commands.values()] for _ in range(runs + 1)][1:]
    return {name: typical(costs) for name, costs in zip(commands, zip(*rounds, strict=True), strict=True)}


def typical(costs: Sequence[Cost]) -> Cost:
    wall, cpu = statistics.median(each.wall for each in costs), statistics.median(each.cpu for each in costs)
    return Cost(wall, cpu, max(each.megabytes for each in costs))


class Report:
    def __init__(self) -> None:
        self.exit_code = 0
        print(f"{os.cpu_count()} processors, load {os.getloadavg()[0]:.1f} at the start")

    def cost(self, name: str, cost: Cost, note: str = "") -> None:
        print(f"{name:<34} {cost}  {note}".rstrip(), flush=True)

    def at_most(self, what: str, value: float, limit: float) -> None:
        self._verdict(f"{what}: {value:.3f}, target at most {limit:g}", value <= limit)

    def at_least(self, what: str, value: float, limit: float) -> None:
        self._verdict(f"{what}: {value:.3f}, target at least {limit:g}", value >= limit)

    def _verdict(self, line: str, is_met: bool) -> None:
        print(f"  {'met   ' if is_met else 'MISSED'} {line}", flush=True)
        self.exit_code |= not is_met
