"""Times what the loader adds to a program's start and to a bundle. Exits 1 if a target is missed. Linux x64 only.

It needs gcc, and a machine with no NVIDIA driver.

python scripts/benchmark_loader.py
"""

import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from measuring import Report
from real_packages import CACHE, link_into

from multiep import api
from multiep.audit.readers import read_binary
from multiep.core import registry
from multiep.core.loader_rules import LoaderRules
from multiep.loader.compile import build_loader
from multiep.loader.zig import pinned_zig
from multiep.pins.cache import Cache
from multiep.pins.store import PinStore

RUNS, MOST_MILLISECONDS, MOST_SECONDS = 101, 5, 20
NAMES = {"linux-x64": "libonnxruntime.so.1", "win-x64": "onnxruntime.dll", "osx-arm64": "libonnxruntime.1.dylib"}
# Prints the wall and CPU milliseconds from opening a library to having an environment, and the file that holds `Run`.
PROGRAM = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <time.h>
#include <onnxruntime_c_api.h>
int main(int count, char **words) {
  struct timespec start, end;
  OrtEnv *env;
  Dl_info run;
  clock_t cpu = clock();
  clock_gettime(CLOCK_MONOTONIC, &start);
  const OrtApiBase *(*base)(void) = dlsym(dlopen(words[1], RTLD_NOW), "OrtGetApiBase");
  const OrtApi *ort = base()->GetApi(ORT_API_VERSION);
  if (ort->CreateEnv(ORT_LOGGING_LEVEL_FATAL, "", &env)) return 1;
  clock_gettime(CLOCK_MONOTONIC, &end);
  cpu = clock() - cpu;
  dladdr(ort->Run, &run);
  double wall = (end.tv_sec - start.tv_sec) * 1e3 + (end.tv_nsec - start.tv_nsec) / 1e6;
  printf("%f %f %s", wall, 1e3 * cpu / CLOCKS_PER_SEC, run.dli_fname);
  ort->ReleaseEnv(env);
}
"""


def time_start(bundle: Path, loader: Path, report: Report) -> None:
    core, program = loader.with_name("libonnxruntime_core_openvino.so"), bundle / "start"
    headers = next(bundle.rglob("onnxruntime_c_api.h")).parent
    subprocess.run(["gcc", "-I", headers, "-o", program, "-x", "c", "-"], input=PROGRAM, text=True, check=True)
    rounds = [
        [subprocess.check_output([program, library], text=True).split(" ", 2) for library in (core, loader)]
        for _ in range(RUNS)
    ]
    for column, clock in enumerate(("wall", "CPU")):
        alone, behind = (statistics.median(float(each[side][column]) for each in rounds) for side in (0, 1))
        print(f"start, {clock} time, median of {RUNS}: {alone:.2f} ms alone, {behind:.2f} ms through the loader")
        report.at_most("milliseconds added", behind - alone, MOST_MILLISECONDS)
    report.at_most("starts in which Run is not the core's own", sum(each[1][2] != str(core) for each in rounds), 0)


def time_compile(rules: LoaderRules, platform: str, report: Report) -> None:
    pins = PinStore()
    download = pinned_zig(pins)[1].download
    with tempfile.TemporaryDirectory() as scratch:
        empty = Cache(Path(scratch, "cache"), offline=True)
        link_into(empty.path_of(download).parent, [Cache(CACHE).fetch(download)])
        started, cpu = time.perf_counter(), sum(os.times()[:4])
        build_loader(rules, registry.platforms()[platform], Path(scratch, NAMES[platform]), pins, empty)
        print(f"unpacking zig and compiling for {platform}: {sum(os.times()[:4]) - cpu:.1f} s CPU")
        report.at_most("seconds", time.perf_counter() - started, MOST_SECONDS)


def main() -> int:
    report = Report()
    with tempfile.TemporaryDirectory() as out:
        bundle = api.bundle("linux-x64-cuda-openvino", ort="1.24.1", out=out, formats=["none"], skip_smoke=True).folder
        assert bundle
        loader = bundle / "runtimes/linux-x64/native" / NAMES["linux-x64"]
        time_start(bundle, loader, report)
        binary = read_binary(loader)
    assert binary
    assert binary.loader
    for platform in NAMES:
        time_compile(binary.loader, platform, report)
    return report.exit_code


if __name__ == "__main__":
    raise SystemExit(main())
