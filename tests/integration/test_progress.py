"""What a build says of its progress, on a small project under the real Ninja."""

import re
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from helpers import build_plan, build_tool, write_files

from multiep.build import progress
from multiep.build.parallelism import Parallelism
from multiep.build.progress import TimeLeft
from multiep.build.upstream import run_upstream
from multiep.core import console
from multiep.core.build_options import BuildOptions
from multiep.core.declarations import HeavyFiles
from multiep.core.host import Host
from multiep.core.target import parse_target
from multiep.pins.store import PinStore

BUILD = 'import subprocess, sys\nsubprocess.run(["ninja", "-j1", "-C", sys.argv[2] + "/Release"], check=True)'
# As nvcc does, it leaves the work to a child that names a temporary file. That one ends when it has been reported.
HEAVY = """
import pathlib, subprocess, sys, time
if sys.argv[1] == "flash.cu":
    sys.exit(subprocess.call([sys.executable, __file__, "tmpxft.cudafe1.cpp"]))
held, deadline = b"x" * (300 << 20), time.monotonic() + 60
while not pathlib.Path("reported").exists() and time.monotonic() < deadline:
    time.sleep(0.05)
"""


@pytest.mark.network
def test_a_silent_heavy_file_shows_its_memory_and_the_time_left(monkeypatch, tmp_path):
    tree = write_files("tree", {"tools/ci_build/build.py": BUILD, "heavy.py": HEAVY})
    options = BuildOptions(source=tree, build_dir=tmp_path / "build")
    host = Host(os="linux", python=sys.executable)
    plan = build_plan(parse_target("linux-x64"), "1.26.0", PinStore().ort("1.26.0"), host, options, tmp_path)
    rules = "rule compile\n  command = $run && touch $out\n  description = Building CXX object $out\n"
    rules += "".join(f"build {name}.cc.o: compile\n  run = sleep 0.01\n" for name in "abc")
    rules += f"build flash.cu.o: compile a.cc.o b.cc.o c.cc.o\n  run = {sys.executable} {tree}/heavy.py flash.cu\n"
    write_files(plan.binary_folder, {"build.ninja": rules})
    lines = []

    def step(line):
        lines.append(line)
        if "flash.cu 0.3 GiB" in line:
            (plan.binary_folder / "reported").touch()

    monkeypatch.setattr(console, "step", step)
    monkeypatch.setattr(console, "_SECONDS_BETWEEN_PLAIN_LINES", 0)
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_SAMPLES", 0.1)
    attempt = run_upstream(plan, [Path(build_tool("ninja")).parent])
    assert attempt.code == 0, attempt.excerpt
    expected = r"  steps: 3 of 4 after \d+ s; at least 1 min left; 0\.[34] GiB in use: flash\.cu 0\.3 GiB"
    assert any(re.fullmatch(expected, line) for line in lines), lines
    assert re.search(r"Peak memory: 0\.[34] GiB in all; the largest jobs: flash\.cu 0\.3 GiB", attempt.log.read_text())


def test_each_kind_of_file_is_estimated_by_its_own_times():
    seconds = {"a.cc.obj": 8, "b.cc.obj": 12, "c.cc.obj": 10, "math/a.cu.obj": 100, "flash/a.cu.obj": 600}
    later = ["math/b.cu.obj", "math/c.cu.obj", "flash/b.cu.obj", "flash/c.cu.obj"]
    rules = "".join(f"build {name}: rule\n".replace("/", "\\") for name in [*seconds, *later, "flash/built.cu.obj"])
    log = "".join(f"1000\t{1000 + 1000 * taken}\t0\t{name}\t0\n" for name, taken in seconds.items())
    files = {"build.ninja": rules, ".ninja_log": f"# ninja log v7\n{log}1\t2", "flash/built.cu.obj": ""}
    heavy = HeavyFiles(pattern="flash", gib_per_thread=5, threads=1)
    folder, pooled, done = write_files("build", files), Parallelism(4, heavy, heavy_jobs=1), list(seconds)
    assert TimeLeft(folder, pooled).estimate(done[:2], 17) is None
    assert TimeLeft(folder, replace(pooled, heavy_jobs=4)).estimate(done, 14) == ((100 + 200 + 1200) / 4, False)
    assert TimeLeft(folder, pooled).estimate(done, 14) == (1200, False)  # the heavy files wait for each other
    assert TimeLeft(folder, pooled).estimate(done[:4], 15) == (300, True)
