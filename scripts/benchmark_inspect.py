"""Times `multiep inspect` beside `objdump -p` on the reference bundle, and on ten times its files.

python scripts/benchmark_inspect.py

Exits 1 if a target is missed. Linux only.
"""

import tempfile
from pathlib import Path

from measuring import MULTIEP, Report, in_turns
from real_packages import CACHE, link_into, reference_bundle

RUNS, COPIES, MOST_MEGABYTES = 5, 10, 150


def main() -> int:
    bundle = reference_bundle()
    files, report = sorted(bundle.iterdir()), Report()
    print(f"{len(files)} files, {sum(file.stat().st_size for file in files) / 1e9:.2f} GB; median of {RUNS} runs")
    with tempfile.TemporaryDirectory(dir=CACHE / "test-packages") as many:  # where hard links reach
        for number in range(COPIES):
            link_into(Path(many, str(number)), files)
        costs = in_turns(
            {
                "objdump -p": ["objdump", "-p", *files],
                "multiep inspect": [*MULTIEP, "inspect", bundle],
                f"multiep inspect, {COPIES * len(files)} files": [*MULTIEP, "inspect", many],
            },
            RUNS,
        )
    theirs, ours, tenfold = costs.values()
    for name, cost in costs.items():
        report.cost(name, cost, f"{cost.cpu / theirs.cpu:.2f} of objdump's CPU")
    report.at_least("times as fast", theirs.wall / ours.wall, 5)
    report.at_least("times as fast in CPU time", theirs.cpu / ours.cpu, 5)
    report.at_most("peak MB", ours.megabytes, MOST_MEGABYTES)
    report.at_most(f"time for {COPIES} times the files", tenfold.wall / ours.wall, COPIES)
    return report.exit_code


if __name__ == "__main__":
    raise SystemExit(main())
