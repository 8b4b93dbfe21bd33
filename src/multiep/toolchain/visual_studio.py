"""Finds the installed Visual Studios and their toolsets, and captures the environment of their developer prompt."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PureWindowsPath

from multiep.core.errors import ToolError
from multiep.core.host import Toolset, VisualStudio
from multiep.core.locks import scratch_folder
from multiep.core.process import find_program, lines_of, running

_ASK = ("-products", "*", "-prerelease", "-format", "json", "-utf8")  # Build Tools are a product of their own
# Paths reach it through variables, which cmd keeps in Unicode, and never through its command line.
_SCRIPT = """@call "%MULTIEP_VCVARS%" %MULTIEP_VCVARS_ARGUMENTS%
@if errorlevel 1 exit /b 1
@cd /d "%MULTIEP_SCRATCH%"
@"%MULTIEP_PYTHON%" -I dump.py
"""
_DUMP = "import json, os, pathlib\npathlib.Path('environment.json').write_text(json.dumps(dict(os.environ)))\n"
# Those of a developer prompt that we run inside would make the script keep its toolset.
_INHERITED = ("VSCMD_", "__VSCMD", "VCTOOLS", "VCINSTALLDIR", "VSINSTALLDIR", "DEVENVDIR", "WINDOWSSDK", "UCRTVERSION")
_SEARCH_PATHS = ("INCLUDE", "EXTERNAL_INCLUDE", "LIB", "LIBPATH")


def visual_studios() -> tuple[VisualStudio, ...]:
    installer = _program_files() / "Microsoft Visual Studio" / "Installer"
    program = find_program("vswhere.exe", path=os.pathsep.join([str(installer), os.environ.get("PATH", "")]))
    if program is None:
        return ()
    try:
        said = subprocess.run([program, *_ASK], capture_output=True, check=True, timeout=30).stdout
        return tuple(
            VisualStudio(
                folder=Path(instance["installationPath"]).as_posix(),
                title=instance.get("displayName") or f"Visual Studio {instance['installationVersion']}",
                version=instance["installationVersion"],
                is_preview=bool(instance.get("isPrerelease")),
                toolsets=toolsets_in(Path(instance["installationPath"])),
                installer=str(installer / "setup.exe"),
            )
            for instance in json.loads(said)
        )
    except (OSError, subprocess.SubprocessError, ValueError, KeyError, TypeError) as error:
        raise ToolError(f"{program} failed: {error}", "Repair Visual Studio with its installer.") from error


def toolsets_in(studio: Path) -> tuple[Toolset, ...]:
    found = []
    for folder in sorted(studio.glob("VC/Tools/MSVC/14.*")):
        compilers = sorted(folder.glob("bin/Host*/*/cl.exe"))
        pairs = tuple((path.parts[-3].lower().removeprefix("host"), path.parts[-2].lower()) for path in compilers)
        found.append(Toolset(folder.name, pairs, _oldest_cuda(folder / "include" / "yvals_core.h")))
    return tuple(toolset for toolset in found if toolset.pairs)  # an update leaves empty folders behind


def has_windows_sdk() -> bool:
    roots = [_program_files() / "Windows Kits" / "10"]
    if sys.platform == "win32":
        import winreg

        name, view = r"SOFTWARE\Microsoft\Windows Kits\Installed Roots", winreg.KEY_READ | winreg.KEY_WOW64_32KEY
        with suppress(OSError), winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, name, access=view) as key:
            roots.append(Path(winreg.QueryValueEx(key, "KitsRoot10")[0]))
    return any(any(root.glob("Include/*/um/Windows.h")) for root in roots)


def _program_files() -> Path:
    return Path(os.environ.get("PROGRAMFILES(X86)", "C:/Program Files (x86)"))


def _oldest_cuda(header: Path) -> tuple[int, ...]:
    with suppress(OSError):
        if match := re.search(rb"expected CUDA (\d+)\.(\d+)", header.read_bytes()):
            return (int(match[1]), int(match[2]))
    return ()


def developer_environment(vcvars: Sequence[str], inherited: Mapping[str, str]) -> dict[str, str]:
    script, *arguments = vcvars
    with scratch_folder() as folder:
        (folder / "capture.bat").write_text(_SCRIPT, encoding="ascii", newline="\r\n")
        (folder / "dump.py").write_text(_DUMP, encoding="ascii")
        ours = {
            "MULTIEP_VCVARS": str(PureWindowsPath(script)),
            "MULTIEP_VCVARS_ARGUMENTS": " ".join(arguments),
            "MULTIEP_SCRATCH": str(folder),
            "MULTIEP_PYTHON": sys.executable,
        }
        environment = {**_outside_a_prompt(inherited), **ours, "VSCMD_SKIP_SENDTELEMETRY": "1"}
        command = [environment.get("COMSPEC", "cmd.exe"), "/d", "/c", ".\\capture.bat"]
        try:
            with running(command, cwd=folder, env=environment) as child:
                said = "".join(lines_of(child)).strip()
        except (OSError, subprocess.SubprocessError) as error:
            raise ToolError(f"cmd.exe could not be started: {error}", "Check the COMSPEC variable.") from error
        dump = folder / "environment.json"
        captured: dict[str, str] = json.loads(dump.read_bytes()) if dump.is_file() else {}
    # The script reports some failures in words alone.
    wanted = arguments[-1].partition("=")[2]
    if captured.get("VCTOOLSVERSION") != wanted or not captured.get("WINDOWSSDKDIR"):
        is_long = "too long" in said
        fix = "Shorten PATH: cmd.exe takes 8,191 characters." if is_long else "Repair Visual Studio with its installer."
        raise ToolError(f"{script} did not set up MSVC {wanted} and a Windows SDK:\n{said[-1500:]}", fix)
    return {name: value for name, value in captured.items() if name not in ours}


def _outside_a_prompt(inherited: Mapping[str, str]) -> dict[str, str]:
    environment = {name.upper(): value for name, value in inherited.items()}
    if "VSCMD_VER" not in environment:
        return environment
    kept = {key: value for key, value in environment.items() if not key.startswith(_INHERITED)}
    before = {name: environment.get(f"__VSCMD_PREINIT_{name}") for name in ("PATH", *_SEARCH_PATHS)}
    kept = {name: value for name, value in kept.items() if name not in _SEARCH_PATHS}
    return kept | {name: value for name, value in before.items() if value}
