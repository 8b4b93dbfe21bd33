"""Child processes that do not outlive the step that started them."""

import queue
import subprocess
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path


def output_of(command: Sequence[str], timeout: float = 30, env: Mapping[str, str] | None = None) -> str:
    return subprocess.run(
        command, check=True, capture_output=True, text=True, errors="replace", timeout=timeout, env=env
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
        command,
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
