"""Times the pruning of Microsoft's CUDA providers for SM 86 beside a copy of each.

python scripts/benchmark_prune.py

Exits 1 if a target is missed. Linux only.
"""

import sys
import tempfile
from pathlib import Path

from measuring import Report, in_turns
from real_packages import files

RUNS, MOST_MEGABYTES = 7, 200
# Both sides pay for the same start of Python and the same imports.
_START = "import pathlib, shutil, sys; from multiep.steps.gpu_code import plan_pruning; old, new = sys.argv[1:]; "
_WORK = {
    "start": "",
    "copy": "shutil.copyfile(old, new)",
    "prune": "plan_pruning(pathlib.Path(old), [86]).write(pathlib.Path(new))",
}


def main() -> int:
    report = Report()
    for package in ("gpu-win", "gpu-linux"):
        (provider,) = files(package, "*providers_cuda.*")
        with tempfile.TemporaryDirectory() as scratch:
            commands = {
                name: [sys.executable, "-c", _START + code, str(provider), f"{scratch}/{name}"]
                for name, code in _WORK.items()
            }
            start, copy, prune = (costs := in_turns(commands, RUNS)).values()
            pruned = Path(scratch, "prune").stat().st_size
        print(f"{provider.name}: {provider.stat().st_size / 1e6:.0f} MB become {pruned / 1e6:.0f} MB")
        for name, cost in costs.items():
            report.cost(name, cost)
        report.at_most("CPU time of a copy, without the start", (prune.cpu - start.cpu) / (copy.cpu - start.cpu), 2)
        report.at_most("peak MB", prune.megabytes, MOST_MEGABYTES)
    return report.exit_code


if __name__ == "__main__":
    raise SystemExit(main())
