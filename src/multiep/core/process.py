"""Child processes that take no code from the working folder, and do not outlive the step that started them."""

import errno
import os
import queue
import shutil
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path


def find_program(name: str, path: str | None = None) -> str | None:
    """Search PATH as shutil.which does, but not the working folder, which that tries first on Windows."""
    if sys.platform != "win32" or "/" in name or "\\" in name:
        return shutil.which(name, path=path)
    suffixes = (os.environ.get("PATHEXT") or ".COM;.EXE;.BAT;.CMD").split(os.pathsep)
    is_whole = Path(name).suffix.upper() in filter(None, map(str.upper, suffixes))
    names = [name] if is_whole else [name + suffix for suffix in suffixes if suffix]
    folders = (each.strip('"') for each in (os.environ.get("PATH", "") if path is None else path).split(os.pathsep))
    files = (str(Path(folder, each).absolute()) for folder in folders if Path(folder).parts for each in names)
    return next(filter(os.path.isfile, files), None)


def located(command: Sequence[str]) -> list[str]:
    """Give a command its program's whole path on Windows, which would try a bare name in the working folder first."""
    name, *arguments = command
    if sys.platform != "win32" or "/" in name or "\\" in name:
        return list(command)
    if program := find_program(name):
        return [program, *arguments]
    raise FileNotFoundError(errno.ENOENT, "No such program on PATH", name)


def python_path_settled(environment: Mapping[str, str]) -> dict[str, str]:
    """Make PYTHONPATH absolute. `.` goes, and so does an empty entry, which also means the working folder."""
    entries = (Path(entry) for entry in environment.get("PYTHONPATH", "").split(os.pathsep))
    kept = os.pathsep.join(str(entry.absolute()) for entry in entries if entry.parts)
    return {**environment, "PYTHONPATH": kept} if "PYTHONPATH" in environment else dict(environment)


def isolated(environment: Mapping[str, str] | None = None) -> dict[str, str]:
    """Return variables with which Python, cmd.exe and their children take no module or program from the working folder.

    Python's -I would also hide packages on PYTHONPATH and in the user's own site-packages, and pip may be among them.
    """
    settled = python_path_settled(os.environ if environment is None else environment)
    return {**settled, "PYTHONSAFEPATH": "1", "NODEFAULTCURRENTDIRECTORYINEXEPATH": "1"}


def output_of(command: Sequence[str], timeout: float = 30, env: Mapping[str, str] | None = None) -> str:
    return subprocess.run(
        located(command),
        stdin=subprocess.DEVNULL,
        check=True,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=timeout,
        env=isolated(env),
    ).stdout


@contextmanager
def running(
    command: Sequence[str],
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    talks: bool = False,
) -> Iterator["subprocess.Popen[str]"]:
    """Start command with both its streams on one text pipe. An exception ends all that it started."""
    with subprocess.Popen(
        located(command),
        cwd=cwd,
        env=env,
        stdin=subprocess.PIPE if talks else subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    ) as child:
        try:
            yield child
        except BaseException:
            end_tree(child.pid)
            raise


def lines_of(child: "subprocess.Popen[str]", grace_seconds: float = 1) -> Iterator[str]:
    """Yield a child's output lines until it has ended, and for grace_seconds more.

    The wait is bounded because a server that it started, such as MSVC's mspdbsrv or Wine's, may keep the pipe open.
    """
    stream, child.stdout = child.stdout, None  # the thread's to close: closing it under a blocked read would block too
    lines: queue.SimpleQueue[str | None] = queue.SimpleQueue()

    def pump() -> None:
        if stream:
            with stream:
                for line in stream:
                    lines.put(line)
        lines.put(None)

    threading.Thread(target=pump, daemon=True).start()
    while True:
        had_ended = child.poll() is not None
        try:
            line = lines.get(timeout=grace_seconds if had_ended else 0.05)
        except queue.Empty:
            if had_ended:
                return
            continue
        if line is None:
            return
        yield line


def end_tree(pid: int) -> None:
    import psutil

    try:
        parent = psutil.Process(pid)
        family = [parent, *parent.children(recursive=True)]
    except psutil.NoSuchProcess:
        return
    # Ask first: Ninja then deletes its half-written outputs.
    for member in family:
        with suppress(psutil.NoSuchProcess):
            member.terminate()
    for member in psutil.wait_procs(family, timeout=3)[1]:
        with suppress(psutil.NoSuchProcess):
            member.kill()
