"""Times `multiep inspect` on a Python environment with PyTorch, onnxruntime-gpu and NVIDIA's wheels.

python scripts/benchmark_environment.py [VENV]

Without VENV it installs one, 6 GB, into multiep's cache. Exits 1 if a target is missed. Linux only.
"""

import subprocess
import sys
from pathlib import Path

from measuring import MULTIEP, Report, in_turns
from real_packages import CACHE

from multiep.core.files import short_digest, walk_files
from multiep.core.locks import locked

PACKAGES = ("torch==2.14.1", "onnxruntime-gpu==1.31.1")
RUNS, MOST_SECONDS, MOST_MEGABYTES = 5, 3, 200


def environment() -> Path:
    folder = CACHE / "test-packages" / f"environment-{short_digest(PACKAGES)}"
    with locked(folder):
        if not (folder / "installed").exists():  # an environment cannot be moved, so it is made in place
            subprocess.run([sys.executable, "-m", "venv", folder], check=True)
            subprocess.run([folder / "bin/pip", "install", "--quiet", "--no-compile", *PACKAGES], check=True)
            (folder / "installed").touch()
    return folder


def main() -> int:
    folder = Path(sys.argv[1]) if sys.argv[1:] else environment()
    files, report = walk_files(folder), Report()
    print(f"{len(files):,} files, {sum(file.lstat().st_size for file in files) / 1e9:.2f} GB; median of {RUNS} runs")
    ((name, cost),) = in_turns({"multiep inspect": [*MULTIEP, "inspect", folder]}, RUNS).items()
    report.cost(name, cost)
    report.at_most("seconds", cost.wall, MOST_SECONDS)
    report.at_most("seconds of CPU", cost.cpu, MOST_SECONDS)
    report.at_most("peak MB", cost.megabytes, MOST_MEGABYTES)
    return report.exit_code


if __name__ == "__main__":
    raise SystemExit(main())
