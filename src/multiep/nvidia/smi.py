"""Asks nvidia-smi for this machine's GPUs and driver."""

import csv
import os
import re
import subprocess

from multiep.nvidia.cards import gpu_named
from multiep.nvidia.gpus import parse_gpu
from multiep.nvidia.machine import Machine
from multiep.util.errors import ToolError, UsageError
from multiep.util.process import find_program

_OLD_WINDOWS_FOLDER = os.path.expandvars(r"$ProgramFiles\NVIDIA Corporation\NVSMI")
_NOTHING_THERE = re.compile(r"No devices were found|couldn't communicate with the NVIDIA driver|Driver Not Loaded")
_TIMEOUT = 60


def detect_machine() -> Machine:
    program = find_program("nvidia-smi") or find_program("nvidia-smi", path=_OLD_WINDOWS_FOLDER)
    if program is None:
        return Machine((), None, "nvidia-smi is not installed, so this machine has no NVIDIA driver.")
    code, said = _query(program, "name,compute_cap,driver_version")
    if code or "not a valid field" in said:  # drivers before 510 cannot tell the compute capability
        code, said = _query(program, "name,driver_version")
    if _NOTHING_THERE.search(said) or not (code or said.strip()):
        return Machine((), None, f"nvidia-smi finds no GPU: {' '.join(said.split())[:200] or 'it lists none'}")
    rows = [[field.strip() for field in row] for row in csv.reader(said.splitlines())]
    drivers = [next((cell for cell in row if re.fullmatch(r"\d{3}(\.\d+)+", cell)), None) for row in rows]
    if not any(drivers):
        raise ToolError(f"nvidia-smi failed: {said.strip()[:300]}", "Repair the driver, or give --gpu and --driver.")
    gpus = (_capability(row) for row, driver in zip(rows, drivers, strict=True) if driver)
    return Machine(tuple(sorted(set(gpus))), next(filter(None, drivers)))


def _query(program: str, fields: str) -> tuple[int, str]:
    command = [program, f"--query-gpu={fields}", "--format=csv,noheader"]
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=_TIMEOUT, check=False)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise ToolError(f"nvidia-smi failed: {error}", "Repair the driver, or give --gpu and --driver.") from error
    return done.returncode, done.stdout + done.stderr


def _capability(row: list[str]) -> int:
    if stated := next((cell for cell in row if re.fullmatch(r"\d\d?\.\d", cell)), None):
        return parse_gpu(stated)
    if sm := gpu_named(row[0]):
        return sm
    raise UsageError(
        f"This driver does not tell the compute capability of '{row[0]}', and multiep does not know that name.",
        "Look it up on NVIDIA's list of CUDA GPUs, and give it with --gpu and --driver.",
    )
