"""Tries a wheel as its user will: pip installs it into a fresh environment, and a program imports it."""

import json
import subprocess
import sys
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from multiep.model.binding import Interpreter
from multiep.model.declarations import ExecutionProvider
from multiep.model.host import detect_host
from multiep.pipeline.payload import Payload
from multiep.smoke.model import DENSE, INPUT
from multiep.util import console
from multiep.util.errors import CheckError
from multiep.util.process import isolated
from multiep.util.scratch import scratch_folder

_TRIAL = Path(__file__).with_name("wheel_trial.py")
_SECONDS = 600  # pip copies gigabytes for a wheel with NVIDIA's libraries


def try_wheel(wheel: Path, payload: Payload, interpreter: Interpreter | None) -> None:
    """Raise CheckError unless it installs and works. The built-in model runs on each EP that the smoke test ran."""
    platform, host = payload.platform, detect_host()
    if platform.os != host.os or platform.arch != (interpreter.machine if interpreter else host.arch):
        console.step(f"  Not installed: this host's Python cannot run {platform.name} code")
        return
    with zipfile.ZipFile(wheel) as archive:
        (listed,) = (name for name in archive.namelist() if name.endswith(".dist-info/top_level.txt"))
        task: dict[str, Any] = {"package": archive.read(listed).decode().strip()}
    ran: list[str] = []
    if payload.target and interpreter:
        smoke = payload.manifest.verified and payload.manifest.verified.smoke
        ran = [result["name"] for result in (smoke["providers"] if smoke else ()) if result["state"] == "ran"]
        task |= {"numpy": interpreter.numpy_parent, "providers": [_ep(ep, ran) for ep in payload.target.providers]}
        task |= {"model": DENSE.encoded().hex(), "input": INPUT, "expected": DENSE.expected}
    with scratch_folder(wheel.parent) as scratch:
        python = str(Path(scratch, "Scripts/python.exe" if host.os == "windows" else "bin/python"))
        base = interpreter.program if interpreter else sys.executable
        _run(wheel, "no environment could be made for it", [base, "-I", "-m", "venv", "--without-pip", str(scratch)])
        pip = [sys.executable, "-m", "pip", "--isolated", "--disable-pip-version-check", "--python", python]
        _run(wheel, "pip does not install it", [*pip, "install", "--no-index", "--no-deps", "--no-compile", str(wheel)])
        _run(wheel, "it does not work once installed", [python, "-I", "-B", str(_TRIAL)], json.dumps(task))
    console.step(f"  Installed in a fresh environment, and {'ran on ' + ', '.join(ran) if ran else 'imported'}")


def _ep(ep: ExecutionProvider, ran: Sequence[str]) -> dict[str, Any]:
    by_name, options = ep.append_by_name or (ep.name, {})
    names = [name.lower() for name in (ep.name, ep.title, by_name, *ep.aliases)]
    return {"names": names, "options": dict(options), "runs": ep.name in ran}


def _run(wheel: Path, failure: str, command: Sequence[str], given: str = "") -> None:
    environment = {**isolated(), "ORT_DISABLE_TELEMETRY": "1"}
    try:
        done = subprocess.run(
            command, input=given.encode(), env=environment, capture_output=True, timeout=_SECONDS, check=False
        )
        said = (done.stdout + done.stderr).decode(errors="replace").strip()[-1500:]
        why = done.returncode and f"{said}\n(exit code {done.returncode})".strip()
    except (OSError, subprocess.TimeoutExpired) as error:
        why = str(error)
    if why:
        raise CheckError(
            f"{wheel.name} was not packaged, because {failure}:\n{why}",
            "If this machine is at fault, leave the test out: --skip-smoke.",
        )
