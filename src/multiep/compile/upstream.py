"""Runs upstream's `build.py`, with live progress and a full log."""

import json
import os
import re
import shlex
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from multiep import console
from multiep.acquire.gitsource import REPOSITORY_VARIABLES
from multiep.errors import ToolError
from multiep.files import write_json
from multiep.plan.build import Plan
from multiep.process import lines_of, running

_NINJA_STEP = re.compile(r"\[(\d+)/(\d+)\] ")
_TROUBLE = re.compile(r"\b(error|Error|ERROR)\b[ :]|^FAILED:|Killed|undefined reference")
_LINES_SHOWN = 12


def run_upstream(plan: Plan, tools: Sequence[Path]) -> Path:
    """Configure and compile, going on from whatever the build folder holds. Return the log's path."""
    log_path = plan.build_folder / "logs" / f"{time.strftime('%Y%m%d-%H%M%S')}.log"
    log_path.parent.mkdir(parents=True, exist_ok=True)
    environment = {
        **{name: value for name, value in os.environ.items() if name not in REPOSITORY_VARIABLES},
        **plan.env,
        "PATH": os.pathsep.join([*map(str, tools), os.environ.get("PATH", "")]),
        "NINJA_STATUS": "[%f/%t] ",
        # Upstream stamps the library with `git log`, which must not find a repository around a snapshot.
        "GIT_CEILING_DIRECTORIES": str(plan.source.folder.resolve().parent),
    }
    _forget_other_settings(plan, tools)

    verb = "Configuring" if plan.options.configure_only else "Compiling"
    console.step(f"{verb} {plan.target.name} with --parallel {plan.jobs}; the log is {log_path}")
    started = time.monotonic()
    with log_path.open("a", encoding="utf-8", buffering=1) as log:
        log.write(f"{shlex.join(plan.command)}\n")
        with running(plan.command, env=environment) as child:
            excerpt = _follow(lines_of(child), log.write)
    if child.returncode:
        raise ToolError(
            f"Upstream's build.py failed with exit code {child.returncode}:\n{excerpt}",
            f"The whole log is {log_path}. The same command goes on from where this one stopped.",
        )
    console.step(f"  Done in {console.duration(time.monotonic() - started)}")
    return log_path


def toolchain_of(plan: Plan) -> dict[str, str]:
    """The tools that CMake says it used."""
    toolchain = {}
    # Newest last: a build folder may have been configured by several CMake versions.
    folder = plan.build_folder / plan.config / "CMakeFiles"
    for file in sorted(folder.glob("*/CMake*Compiler.cmake"), key=lambda path: path.stat().st_mtime):
        text = file.read_text(encoding="utf-8", errors="replace")
        for language, name in re.findall(r'set\(CMAKE_(C|CXX|CUDA)_COMPILER_ID "(.+)"\)', text):
            version = re.search(rf'set\(CMAKE_{language}_COMPILER_VERSION "(.+)"\)', text)
            toolchain[language.lower()] = f"{name} {version[1]}" if version else name
        toolchain["cmake"] = file.parent.name
    return dict(sorted(toolchain.items()))


def _forget_other_settings(plan: Plan, tools: Sequence[Path]) -> None:
    """CMake remembers a define that is no longer given. Without its cache it does not, and the objects stay."""
    folder = plan.build_folder / plan.config
    record, settings = folder / "multiep-settings.json", [*plan.flags, *plan.variables.values(), *map(str, tools)]
    if not record.is_file() or json.loads(record.read_text(encoding="utf-8")) != settings:
        (folder / "CMakeCache.txt").unlink(missing_ok=True)
        write_json(record, settings)


def _follow(lines: Iterable[str], write: Callable[[str], object]) -> str:
    """Log each line and show progress. Return the lines that best explain a failure."""
    trouble: list[str] = []
    last: deque[str] = deque(maxlen=_LINES_SHOWN)
    done, total, continuation = 0, None, 0
    with console.progress("steps") as advance:
        for line in lines:
            write(line)
            if match := _NINJA_STEP.match(line):
                done, total = int(match[1]), int(match[2])
            elif total is None:
                done += 1  # CMake, MSBuild and Xcode count nothing, so their lines stand for steps
            advance(done, total)
            if not line.strip():
                continue
            last.append(line)
            # CMake's message follows its "CMake Error at" line, indented.
            continued = continuation > 0 and line.startswith(" ")
            continuation = 4 if line.startswith("CMake Error") else continuation - 1
            if len(trouble) < _LINES_SHOWN and (continued or _TROUBLE.search(line[:500])):
                trouble.append(line)
    return "\n".join(f"  {line.rstrip()[:300]}" for line in trouble or last)
