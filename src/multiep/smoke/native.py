"""Runs the child on this host, and turns a crash or a hang into a result."""

import json
import re
import signal
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from multiep.declare import ExecutionProvider
from multiep.process import end_tree, running
from multiep.smoke import model

# Colours, and the time and source position that start each line.
_LOG_DECORATION = re.compile(r"\x1b\[[\d;]*m|\d{4}-\d\d-\d\d [\d:.]+ \[[^]]*\] ")


@dataclass(frozen=True)
class Attempt:
    stage: str = "starting"
    version: str | None = None
    output: list[float] | None = None
    error: str | None = None  # ONNX Runtime or the loader said no
    crash: str | None = None  # the process died or hung


def attempt(core: Path, ep: ExecutionProvider, timeout: float) -> Attempt:
    job = {
        "library": str(core),
        "export": ep.export,
        "export_argument": ep.export_argument,
        "append_by_name": ep.append_by_name,
        "forbid_fallback": ep.name != "cpu",
        "model": model.model_bytes().hex(),
        "input_name": model.INPUT_NAME,
        "output_name": model.OUTPUT_NAME,
        "input": model.INPUT,
        "shape": model.INPUT_SHAPE,
    }
    with tempfile.TemporaryDirectory(prefix="multiep-", ignore_cleanup_errors=True) as scratch:
        job_file, result_file = Path(scratch, "job.json"), Path(scratch, "result.json")
        job_file.write_text(json.dumps(job), encoding="utf-8")
        script = Path(__file__).with_name("child.py")
        crash, log = _run([sys.executable, "-I", str(script), str(job_file), str(result_file)], Path(scratch), timeout)
        try:
            result = json.loads(result_file.read_text(encoding="utf-8"))
        except (OSError, ValueError):
            return Attempt(crash=crash or "ended without a result")
    if "error" in result:
        # The status often says only "Failed to load shared library"; the loader's reason is in ORT's log.
        result["error"] = " ".join(f"{result['error']} {log}".split())
    return Attempt(**result, crash=crash)


def _run(command: list[str], folder: Path, timeout: float) -> tuple[str | None, str]:
    """How the process died, if it did, and the last that it wrote."""
    # Not a pipe: a helper that a driver starts would inherit it and hold it open after the child has ended.
    with (folder / "log").open("wb") as file, running(command, cwd=folder, log=file) as child:
        try:
            child.wait(timeout)
        except subprocess.TimeoutExpired:
            end_tree(child.pid)
            return f"hung for {timeout:g} s", ""
    said = (folder / "log").read_text(encoding="utf-8", errors="replace")
    # On Windows ORT logs in UTF-16.
    log = _LOG_DECORATION.sub("", said.replace("\0", "")).strip()[-1500:]
    code = child.returncode
    if code == 0:
        return None, log
    how = signal.strsignal(-code) if code < 0 else f"exit code {code if code < 256 else hex(code)}"
    last_words = "".join(f"; it said: {line[:300]}" for line in log.splitlines()[-1:])
    return f"crashed ({how}{last_words})", log
