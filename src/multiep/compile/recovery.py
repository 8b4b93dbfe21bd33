"""Retries a compile that ran out of memory, or that a speed-up may have broken, and explains any other failure."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from multiep.compile import batching
from multiep.compile.build_state import learn_unbatched, save_state
from multiep.compile.failed_steps import Blame, failed_steps
from multiep.compile.planner import Planner
from multiep.compile.upstream import BuildAttempt, run_upstream
from multiep.plan.acceleration import EVERYTHING, LANGUAGES
from multiep.plan.build import Plan
from multiep.toolchain.tools import SCCACHE
from multiep.util import console
from multiep.util.errors import ToolError

_INCLUDE = re.compile(r'^#include "(.+)"', re.MULTILINE)
# A generated file is absent, or comes from the published protoc.
_ABOUT_GENERATED_FILE = re.compile(r"No such file|file not found|C1083|\.pb\.(h|cc)")
_CACHE_FAILED = "compiler-cache-failed"


def compile_with_recovery(plan: Plan, planner: Planner, tools: Sequence[Path]) -> tuple[Plan, Path]:
    """Return the plan that succeeded, and its log."""
    failures: Counter[str] = Counter()
    earlier = plan.host
    while True:  # each retry has fewer jobs, or fewer batched or cached files, so they come to an end
        if plan.parallelism.heavy:
            save_state(plan.build_folder, nvcc_threads=plan.parallelism.heavy.threads)
        attempt = run_upstream(plan, tools)
        if attempt.code == 0:
            if plan.speed.is_batched and plan.host.unbatched != earlier.unbatched:
                learn_unbatched(planner.cache, plan.source.folder, plan.host.unbatched)
            return plan, attempt.log
        from multiep.explain.diagnose import Context, explain_log

        explanation = explain_log(attempt.log, Context(planner.pins))
        causes = {cause.code for cause in explanation.causes}
        if "out-of-memory" in causes or attempt.code in (-9, 137):
            following = _slower(plan, planner) or _plain(plan, planner, attempt, causes)
        elif "disk-full" in causes:
            following = None
        else:
            following = (
                _uncached(plan, planner, causes)
                or _without_clashes(plan, planner, attempt, tools, failures)
                or _plain(plan, planner, attempt, causes)
            )
        if following is None:
            break
        plan = following
    # The batches and the cache were not at fault after all.
    save_state(plan.build_folder, unbatched=earlier.unbatched, uncached=earlier.uncached)
    known = f"\n\n{explanation.to_text()}" if explanation.causes else ""
    raise ToolError(
        f"Upstream's build.py failed with exit code {attempt.code}:\n{attempt.excerpt}{known}",
        f"The whole log is {attempt.log}. The same command goes on from where this one stopped.",
    )


def _slower(plan: Plan, planner: Planner) -> Plan | None:
    """Plan for half the jobs. Lower nvcc's threads last, since a change of their number recompiles every CUDA file."""
    parallelism, heavy = plan.parallelism.halved(), plan.parallelism.heavy
    if parallelism is None and heavy and heavy.threads > 1:
        planner.options = replace(planner.options, nvcc_threads=1)
        plan, parallelism = planner.plan(), replace(plan.parallelism, heavy=replace(heavy, threads=1))
    if parallelism is None:
        return None
    console.warn(f"the compile ran out of memory, and goes on with {parallelism}.")
    return replace(plan, parallelism=parallelism)


def _without_clashes(
    plan: Plan, planner: Planner, attempt: BuildAttempt, tools: Sequence[Path], failures: Counter[str]
) -> Plan | None:
    """Plan to compile the files that break a batch one by one, since two of them may define the same name."""
    if not (failed := _failed_batches(plan, attempt.log)):
        return None
    console.warn("a batch failed. The others are tried first, so that all clashes are mended at once.")
    failed |= _failed_batches(plan, run_upstream(plan, tools, keep_going=True).log)
    unbatched = set[str]()
    for batch, blame in failed.items():
        failures[batch.name] += 1
        members = set(map(batching.ending_of, _INCLUDE.findall(batch.read_text(encoding="utf-8"))))
        named, including = (members & set(map(batching.ending_of, paths)) for paths in blame)
        # A file that is wrongly blamed would be followed by the next, so a batch has two chances.
        unbatched |= (named or including or members) if failures[batch.name] <= 2 else members
    if not unbatched - set(plan.host.unbatched):
        return None
    console.warn(f"these are now compiled one by one: {', '.join(sorted(unbatched))}")
    save_state(plan.build_folder, unbatched=sorted({*plan.host.unbatched, *unbatched}))
    return replace(planner.plan(), parallelism=plan.parallelism)


def _failed_batches(plan: Plan, log: Path) -> dict[Path, Blame]:
    folder = plan.build_folder / plan.config / batching.FOLDER
    failed = {folder / Path(output).stem: blame for output, blame in failed_steps(log).items()}
    return {batch: blame for batch, blame in failed.items() if batch.is_file()}


def _plain(plan: Plan, planner: Planner, attempt: BuildAttempt, causes: set[str]) -> Plan | None:
    """Plan with no speed-up but the compiler cache, unless a plain build would fail in just the same way."""
    if not plan.speed.is_batched:
        return None
    if failed := failed_steps(attempt.log):
        # A file outside the batches has the very command that it has in a plain build.
        are_objects = all(output.endswith((".o", ".obj")) for output in failed)
        if are_objects and not _failed_batches(plan, attempt.log) and not _ABOUT_GENERATED_FILE.search(attempt.excerpt):
            return None
    elif causes:  # it did not get to compiling, and the reason is known
        return None
    console.warn("the build failed, and goes on without batches in case they are at fault. That takes longer.")
    save_state(plan.build_folder, unbatched=[EVERYTHING])
    return replace(planner.plan(), parallelism=plan.parallelism)


def _uncached(plan: Plan, planner: Planner, causes: set[str]) -> Plan | None:
    """Plan without sccache if it has failed, or if a link lacks symbols, as it would after a wrong object file."""
    if plan.speed.compiler_cache is not SCCACHE:
        return None
    if _CACHE_FAILED in causes:
        console.warn("sccache failed, so this build folder's files are now compiled without it.")
        save_state(plan.build_folder, uncached=LANGUAGES)
    elif causes == {"undefined-reference"}:
        # Either may be at fault, and to try each alone would compile everything twice.
        console.warn("a link lacks symbols, so the build goes on without sccache and batches. That takes longer.")
        save_state(plan.build_folder, uncached=LANGUAGES, unbatched=[EVERYTHING])
    else:
        return None
    return replace(planner.plan(), parallelism=plan.parallelism)
