"""Times `multiep package` beside `python -m zipfile -c` and `7zz a`. Exits 1 if a target is missed. Linux only.

python scripts/benchmark_package.py        # the parts zip and memory; 2 minutes on two processors
python scripts/benchmark_package.py 7z     # 3 minutes

The input is ONNX Runtime's three DLLs for CUDA; for `memory`, the reference bundle.
"""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

from measuring import MULTIEP, Cost, Report, measure, typical
from real_packages import CACHE, link_into, reference_bundle

RUNS, MOST_MEGABYTES = 3, 300


def package(folder: Path, kind: str, *flags: str) -> tuple[Cost, int]:
    """Its cost and the size of what it wrote."""
    with tempfile.TemporaryDirectory(dir=folder.parent) as out:
        usual = ("--target=win-x64-cuda", "--skip-smoke", "--format", kind, "--out", out)
        cost = measure([*MULTIEP, "package", folder, *usual, *flags])
        return cost, sum(each.stat().st_size for each in Path(out).glob(f"*.{kind}*") if each.suffix != ".json")


def baseline(report: Report, name: str, command: list[str], archive: Path, folder: Path) -> tuple[Cost, int]:
    cost, size = measure([*command, archive, folder]), archive.stat().st_size
    archive.unlink()
    report.cost(name, cost, f"{size:,} bytes")
    return cost, size


def zips(report: Report, folder: Path) -> None:
    print(f"The baseline runs once, and ours are medians of {RUNS} runs. For 7z, name that part.")
    command = [sys.executable, "-m", "zipfile", "-c"]
    theirs, their_size = baseline(report, "python -m zipfile -c", command, folder.with_name("a.zip"), folder)
    for kind in ("zip", "nupkg"):
        costs, sizes = zip(*(package(folder, kind) for _ in range(RUNS)), strict=True)
        ours = typical(costs)
        report.cost(f"package --format {kind}", ours, f"{sizes[0]:,} bytes, {ours.cpu / theirs.cpu:.2f} of the CPU")
        report.at_least("times as fast", theirs.wall / ours.wall, 6)
        report.at_most("size ratio", sizes[0] / their_size, 1.04)
        report.at_most("peak MB", ours.megabytes, MOST_MEGABYTES)


def memory(report: Report, folder: Path) -> None:
    whole = link_into(folder.with_name("whole"), reference_bundle().iterdir())
    cost, size = package(whole, "zip", "--with-vendor", "--accept-license=nvidia")
    report.cost(f"package --format zip, {size_of(whole) / 1e9:.2f} GB", cost, f"{size:,} bytes")
    report.at_most("peak MB", cost.megabytes, MOST_MEGABYTES)


def seven(report: Report, folder: Path) -> None:
    theirs, their_size = baseline(report, "7zz a", ["7zz", "a"], folder.with_name("a.7z"), folder)
    ours, size = package(folder, "7z")
    report.cost("package --format 7z", ours, f"{size:,} bytes, {ours.cpu / theirs.cpu:.2f} of the CPU")
    report.at_most("time ratio", ours.wall / theirs.wall, 1.2)
    report.at_most("size ratio", size / their_size, 1.05)


def size_of(folder: Path) -> int:
    return sum(each.stat().st_size for each in folder.iterdir())


def main() -> int:
    parts = {"zip": zips, "memory": memory, "7z": seven}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", nargs="*")
    chosen = parser.parse_args().part or ["zip", "memory"]
    if unknown := set(chosen) - set(parts):
        parser.error(f"'{min(unknown)}' is not a part; choose from: {', '.join(parts)}")
    if "7z" in chosen and not shutil.which("7zz"):
        parser.error("the baseline needs 7zz; on Debian: apt install 7zip")
    sources, report = sorted(reference_bundle().glob("onnxruntime*.dll")), Report()
    with tempfile.TemporaryDirectory(dir=CACHE / "test-packages") as scratch:  # where hard links reach
        folder = link_into(Path(scratch, "ort"), sources)
        print(f"{len(sources)} files, {size_of(folder):,} bytes")
        package(folder, "zip")  # fills the page cache, and fetches the licence texts
        for name in chosen:
            parts[name](report, folder)
    return report.exit_code


if __name__ == "__main__":
    raise SystemExit(main())
