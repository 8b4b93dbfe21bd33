"""Asks a Python interpreter what a binding for it needs."""

import json
import os
import re
import subprocess
import sys
from contextlib import suppress

from multiep.core.errors import UsageError
from multiep.core.host import Interpreter
from multiep.core.paths import absolute
from multiep.core.process import find_program, output_of
from multiep.core.versions import numbers

# It runs on any Python from 2.7 on, so that an old one is refused by its version. Those before 3.11 put the working
# folder on the path whatever PYTHONSAFEPATH says.
_QUESTION = """
import sys
sys.path = [folder for folder in sys.path if folder]
import json, os, platform, sysconfig
try:
    import numpy
except Exception:
    numpy = None
setting, include = sysconfig.get_config_var, sysconfig.get_path("include")
split = os.path.join(os.path.dirname(include), setting("MULTIARCH") or "-", os.path.basename(include), "pyconfig.h")
print(json.dumps({
    "implementation": platform.python_implementation(),
    "program": sys.executable,
    "version": sys.version_info[:2],
    "abi_flags": "t" * bool(setting("Py_GIL_DISABLED")) + "d" * hasattr(sys, "gettotalrefcount"),
    "machine": (sysconfig.get_platform() if os.name == "nt" else platform.machine()) if sys.maxsize > 2**32 else "x86",
    "include": include,
    "split_config": split if os.path.isfile(split) else None,
    "numpy": numpy and numpy.__version__,
    "numpy_parent": os.path.dirname(numpy.__path__[0]) if numpy else "",
}))
"""
_MACHINES = {"win-amd64": "x64", "x86_64": "x64", "win-arm64": "arm64", "aarch64": "arm64"}
_VERSION = r"[0-9]\.[0-9]{1,3}t?"
_LINES_SHOWN = 5
_FIX = "Give --python a version such as 3.12, or the path of a CPython's program."


def find_interpreter(name: str | None) -> Interpreter:
    """Describe the Python of this version, program name or path. None is the one that runs multiep."""
    command = [sys.executable] if name is None else _command(name)
    try:
        facts = json.loads(output_of([*command, "-c", _QUESTION], timeout=60).splitlines()[-1])
        implementation = facts.pop("implementation")
        facts |= {"version": tuple(facts["version"]), "machine": _MACHINES.get(facts["machine"], facts["machine"])}
        found = Interpreter(**facts)
    except (OSError, subprocess.SubprocessError, ValueError, LookupError, TypeError, AttributeError) as error:
        # A version manager's shim is on PATH for versions that are not active, and says so.
        said = (
            error.stderr.strip().splitlines()[:_LINES_SHOWN] if isinstance(error, subprocess.CalledProcessError) else []
        )
        message = "\n  ".join([f"{' '.join(command)} does not run as a Python interpreter.", *filter(None, said)])
        raise UsageError(message, _FIX) from error
    if implementation != "CPython":
        raise UsageError(f"{found.program} is {implementation}, and upstream's binding is for CPython.", _FIX)
    return found


def wheel_python(name: str | None) -> Interpreter:
    """Describe a Python for which nothing is compiled, so one that is named by its version need not be here."""
    if name is None or not re.fullmatch(_VERSION, name):
        return find_interpreter(name)
    major, minor = numbers(name.removesuffix("t"))
    wanted = Interpreter(program="", version=(major, minor), abi_flags="t" * name.endswith("t"))
    for candidate in (None, name):
        with suppress(UsageError):
            if (found := find_interpreter(candidate)).tags == wanted.tags:
                return found
    return wanted


def _command(name: str) -> list[str]:
    is_version = re.fullmatch(_VERSION, name)
    if is_version and sys.platform == "win32" and (launcher := find_program("py")):
        return [launcher, f"-{name}"]
    if program := find_program(f"python{name}" if is_version else os.path.expanduser(name)):  # noqa: PTH111 (keeps ./)
        return [str(absolute(program))]
    raise UsageError(f"--python {name}: there is no such Python{' on PATH' * bool(is_version)}.", _FIX)
