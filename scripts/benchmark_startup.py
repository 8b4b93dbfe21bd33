"""Times the commands that must feel instant, beside bare Python and nox. Exits 1 if a target is missed. Linux only.

python scripts/benchmark_startup.py
"""

import sys
import tempfile
from pathlib import Path

from measuring import MULTIEP, Command, Report, in_turns

RUNS, MOST_SECONDS = 7, 0.5
ROOT = Path(__file__).resolve().parents[1]
NOX = (sys.executable, "-m", "nox", "-l")
PYTHON, BARE_NOX = "python -c pass", "nox -l, one empty session"
OURS: dict[str, tuple[Command, str]] = {
    "nox -l": (NOX, BARE_NOX),
    "multiep --help": ((*MULTIEP, "--help"), PYTHON),
    "multiep plan linux-x64": ((*MULTIEP, "plan", "linux-x64"), PYTHON),
    "multiep plan win-x64-cuda-dml": ((*MULTIEP, "plan", "win-x64-cuda-dml"), PYTHON),
    "invoke plan linux-x64": ((sys.executable, "-m", "invoke", "plan", "linux-x64"), PYTHON),
}


def main() -> int:
    report = Report()
    with tempfile.TemporaryDirectory() as scratch:
        noxfile = Path(scratch, "noxfile.py")
        noxfile.write_text("import nox\n@nox.session\ndef empty(session): pass\n", encoding="utf-8")
        baselines: dict[str, Command] = {PYTHON: (sys.executable, "-c", "pass"), BARE_NOX: (*NOX, "-f", noxfile)}
        costs = in_turns(baselines | {name: command for name, (command, _) in OURS.items()}, RUNS, ROOT)
    print(f"median of {RUNS} runs")
    for name in baselines:
        report.cost(name, costs[name])
    for name, (_, baseline) in OURS.items():
        report.cost(name, costs[name], f"{costs[name].wall / costs[baseline].wall:.1f} times `{baseline}`")
        report.at_most("seconds", costs[name].wall, MOST_SECONDS)
    return report.exit_code


if __name__ == "__main__":
    raise SystemExit(main())
