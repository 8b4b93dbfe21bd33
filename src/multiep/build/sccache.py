"""Runs an sccache server for the length of one compile.

The compilers are the server's children, and it is the server's settings that count. One that the user has running
would put the objects elsewhere, and one that sccache starts by itself would outlive the build and Ctrl-C.
"""

import socket
import subprocess
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import msgspec

from multiep.core.locks import locked_if_free, scratch_folder
from multiep.core.process import end_tree

_LOOPBACK = "127.0.0.1"
_SECONDS_TO_START = 120  # it first lists the whole cache


class _Counts(msgspec.Struct):
    counts: dict[str, int]


class _Statistics(msgspec.Struct):
    cache_hits: _Counts
    cache_misses: _Counts


class _Report(msgspec.Struct):
    stats: _Statistics


class NoServerError(Exception):
    """The server did not start. The message is a line for the log, in sccache's own form."""


@dataclass(frozen=True)
class Server:
    program: str
    pid: int
    env: Mapping[str, str]  # with which a client finds it

    def summary(self) -> str | None:
        command = [self.program, "--show-stats", "--stats-format=json"]
        try:
            said = subprocess.run(command, env=self.env, capture_output=True, check=True, timeout=30).stdout
            stats = msgspec.json.decode(said, type=_Report).stats
        except (OSError, subprocess.SubprocessError, msgspec.DecodeError):
            return None
        # It also counts the stages of nvcc, under names such as PTX.
        hits, misses = (
            sum(kind.counts.get(language, 0) for language in ("C/C++", "CUDA"))
            for kind in (stats.cache_hits, stats.cache_misses)
        )
        return f"sccache had {hits} of {hits + misses} object files" if hits + misses else None


@contextmanager
def sccache_server(program: str, environment: Mapping[str, str], log: IO[str]) -> Iterator[Server]:
    """Start the server on a free port of the loopback address, and end it with all of its compilers afterwards."""
    folder = Path(environment["SCCACHE_DIR"])
    folder.mkdir(parents=True, exist_ok=True)
    with locked_if_free(folder) as is_alone, scratch_folder() as scratch:
        with socket.create_server((_LOOPBACK, 0)) as probe:
            port = probe.getsockname()[1]
        (scratch / "config").touch()  # in place of the user's own, which may name other storage
        env = {
            **environment,
            "SCCACHE_CONF": str(scratch / "config"),
            "SCCACHE_SERVER_PORT": str(port),
            "SCCACHE_IDLE_TIMEOUT": "0",  # one CUDA file can take longer than its ten minutes
            "SCCACHE_LOCAL_RW_MODE": "READ_WRITE" if is_alone else "READ_ONLY",  # two servers must not write there
        }
        as_server = env | {"SCCACHE_START_SERVER": "1", "SCCACHE_NO_DAEMON": "1"}
        try:
            server = subprocess.Popen([program], env=as_server, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        except OSError as error:
            raise NoServerError(f"sccache: error: Server startup failed: {error}") from error
        with server:
            try:
                _wait_for(server, port)
                yield Server(program, server.pid, env)
            finally:
                end_tree(server.pid)


def _wait_for(server: "subprocess.Popen[bytes]", port: int) -> None:
    deadline = time.monotonic() + _SECONDS_TO_START
    while server.poll() is None and time.monotonic() < deadline:
        with socket.socket() as client:
            if client.connect_ex((_LOOPBACK, port)) == 0:
                return
        time.sleep(0.05)
    why = "it does not answer" if server.returncode is None else f"it ended with exit code {server.returncode}"
    raise NoServerError(f"sccache: error: Server startup failed: {why}")
