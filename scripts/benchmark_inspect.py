"""Times `multiep inspect` beside `objdump -p` on the reference bundle. Exits 1 if a target is missed. Linux only.

python scripts/benchmark_inspect.py
"""

import os
import statistics
import subprocess
import sys
import time

from real_packages import reference_bundle

RUNS, MOST_OF_OBJDUMP, MOST_MEGABYTES = 7, 0.5, 150


def measure(command: list[str]) -> tuple[float, float]:
    """Seconds and peak megabytes."""
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as child:
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"{command[0]} failed")
    return time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e6


def main() -> int:
    bundle = reference_bundle()
    files = sorted(bundle.iterdir())
    commands = {
        "objdump -p": ["objdump", "-p", *map(str, files)],
        "multiep inspect": [sys.executable, "-m", "multiep", "inspect", str(bundle)],
    }
    # In turns, so that both meet the same machine. The first round fills the page cache and does not count.
    rounds = [[measure(command) for command in commands.values()] for _ in range(RUNS + 1)][1:]
    results = [(statistics.median(s for s, _ in runs), max(m for _, m in runs)) for runs in zip(*rounds, strict=True)]
    print(f"{len(files)} files, {sum(file.stat().st_size for file in files) / 1e9:.2f} GB; median of {RUNS} runs")
    for name, (seconds, megabytes) in zip(commands, results, strict=True):
        print(f"{name:<16} {seconds:5.2f} s {megabytes:5.0f} MB")
    ratio, megabytes = results[1][0] / results[0][0], results[1][1]
    print(f"ratio {ratio:.2f} (target: under {MOST_OF_OBJDUMP}); memory target: under {MOST_MEGABYTES} MB")
    return 0 if ratio < MOST_OF_OBJDUMP and megabytes < MOST_MEGABYTES else 1


if __name__ == "__main__":
    raise SystemExit(main())
