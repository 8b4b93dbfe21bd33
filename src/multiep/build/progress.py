"""Shows how far a compile is, the time left, and the memory that its jobs take.

One mean for all steps would not do: a CUDA file or a batch takes many times as long as another file.
"""

import math
import re
import threading
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from statistics import fmean

from multiep.build import batching
from multiep.build.parallelism import Parallelism, is_heavy
from multiep.core import console

_HEAVY, _NVCC, _BATCH, _OTHER = "heavy", "nvcc", "batch", "other"
_OBJECT = re.compile(r"^build (\S+\.o(?:bj)?):", re.MULTILINE)
_FEWEST, _RECENT = 3, 40  # steps; only the recent ones count, since a cache's hits tend to come first
NINJA_STATUS = "[%f/%t] "
_SECONDS_BETWEEN_SAMPLES = 2.0
_STEP = re.compile(r"\[(\d+)/(\d+)\] (?:Building \w+ object (.+))?")
_SOURCE = re.compile(r"(?!-|\w+=)(?:.*[\\/])?([^\\/]+\.(?:cu|cc|cpp|cxx|c|mm))")
_JOBS_SHOWN = 2


class TimeLeft:
    def __init__(self, cmake_folder: Path, parallelism: Parallelism) -> None:
        self._folder, self._parallelism = cmake_folder, parallelism

    def estimate(self, compiled: Sequence[str], steps_left: int) -> tuple[float, bool] | None:
        """Return the seconds, and whether they are a lower bound, as when no file of a slow kind has finished yet."""
        means = self._means(compiled) if len(compiled) >= _FEWEST else {}
        if not means:
            return None
        waiting = Counter(self._kind(output) for output in self._never_built.difference(compiled))
        work = {}
        for kind in (_HEAVY, _NVCC, _BATCH, _OTHER):
            count = steps_left if kind == _OTHER else min(waiting[kind], steps_left)
            work[kind] = count * means.get(kind, (min if kind == _OTHER else max)(means.values()))
            steps_left -= count
        seconds = max(sum(work.values()) / self._parallelism.jobs, work[_HEAVY] / (self._parallelism.heavy_jobs or 1))
        return seconds, any(work[kind] and kind not in means for kind in (_HEAVY, _NVCC, _BATCH))

    def _means(self, compiled: Sequence[str]) -> dict[str, float]:
        """Read Ninja's own log, whose rows have a start and an end in milliseconds, a file time, and an output."""
        rows = (line.split("\t") for line in self._read(".ninja_log").splitlines())
        seconds = {row[3]: (int(row[1]) - int(row[0])) / 1000 for row in rows if len(row) == 5}
        by_kind = defaultdict(list)
        for output in (output for output in compiled if output in seconds):
            by_kind[self._kind(output)].append(seconds[output])
        return {kind: fmean(times[-_RECENT:]) for kind, times in by_kind.items()}

    @cached_property
    def _never_built(self) -> set[str]:
        outputs = (output.replace("\\", "/") for output in _OBJECT.findall(self._read("build.ninja")))
        return {output for output in outputs if self._kind(output) != _OTHER and not (self._folder / output).exists()}

    def _kind(self, output: str) -> str:
        if Path(output).stem.endswith(".cu"):
            return _HEAVY if self._parallelism.heavy and is_heavy(output, self._parallelism.heavy.pattern) else _NVCC
        return _BATCH if f"/{batching.FOLDER}/" in output else _OTHER

    def _read(self, name: str) -> str:
        try:
            return (self._folder / name).read_text(encoding="utf-8", errors="replace")
        except OSError:  # another generator, or CMake is writing it anew
            return ""


class Progress:
    """Takes the lines of the build on one thread, and is sampled on another."""

    def __init__(self, time_left: TimeLeft) -> None:
        self._time_left = time_left
        self._steps: tuple[int, int | None] = (0, None)
        self._compiled: list[str] = []
        self._peak, self._job_peaks = 0, Counter[str]()

    def take(self, line: str) -> None:
        if match := _STEP.match(line):
            self._steps = int(match[1]), int(match[2])
            if match[3]:
                self._compiled.append(match[3].strip().replace("\\", "/"))
        elif self._steps[1] is None:
            self._steps = self._steps[0] + 1, None  # CMake, MSBuild and Xcode count nothing, so lines stand for steps

    @contextmanager
    def shown(self, pids: Sequence[int]) -> Iterator[None]:
        """Report on these processes and all below them. It has a thread, since one file can be silent for minutes."""
        ended, note = threading.Event(), ""

        def watch(advance: console.Advance) -> None:
            nonlocal note
            while not ended.wait(_SECONDS_BETWEEN_SAMPLES):
                note = "; ".join(filter(None, [self._time_note(), self._memory_note(pids)]))
                advance(*self._steps)

        with console.progress("steps", note=lambda: note) as advance:
            watcher = threading.Thread(target=watch, args=(advance,))
            watcher.start()
            try:
                yield
            finally:
                ended.set()
                watcher.join()

    def peaks(self) -> str | None:
        """Describe the most memory that a sample has seen, if any saw a compiler."""
        if not self._job_peaks:
            return None
        return f"Peak memory: {_amount(self._peak)} in all; the largest jobs: {_largest(self._job_peaks)}"

    def _time_note(self) -> str | None:
        done, total = self._steps
        if not total or done == total or not (estimate := self._time_left.estimate([*self._compiled], total - done)):
            return None
        hours, minutes = divmod(max(1, math.ceil(estimate[0] / 60)), 60)
        return f"{'at least' if estimate[1] else 'about'} {f'{hours} h ' * bool(hours)}{minutes} min left"

    def _memory_note(self, pids: Sequence[int]) -> str | None:
        total, jobs = _memory_of(pids)
        self._peak = max(self._peak, total)
        self._job_peaks |= jobs
        return f"{_amount(total)} in use: {_largest(jobs)}" if jobs else None


def _memory_of(pids: Sequence[int]) -> tuple[int, Counter[str]]:
    """Return the resident memory of these process trees, and each source file's share.

    A process counts for the file that its topmost ancestor names, since nvcc's own children name temporary files.
    """
    import psutil

    children = defaultdict(list)
    for pid in pids:
        with suppress(psutil.Error):  # processes end at any moment
            for process in (psutil.Process(pid), *psutil.Process(pid).children(recursive=True)):
                with suppress(psutil.Error):
                    children[None if process.pid == pid else process.ppid()].append(process)
    total, jobs = 0, Counter[str]()
    waiting = [(process, "") for process in children[None]]
    while waiting:
        process, source = waiting.pop()
        with suppress(psutil.Error):
            source = source or next((match[1] for match in map(_SOURCE.fullmatch, process.cmdline()) if match), "")
            total += (size := process.memory_info().rss)
            jobs.update({source: size} if source else {})
        waiting += [(child, source) for child in children.pop(process.pid, [])]
    return total, jobs


def _largest(jobs: Counter[str]) -> str:
    return ", ".join(f"{console.printable(name)} {_amount(size)}" for name, size in jobs.most_common(_JOBS_SHOWN))


def _amount(size: int) -> str:
    return f"{size / 2**30:.1f} GiB"
