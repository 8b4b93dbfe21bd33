"""Finds the installed Visual Studios and their toolsets."""

import json
import os
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from multiep.model.host import Toolset, VisualStudio
from multiep.util.errors import ToolError
from multiep.util.process import find_program

_ASK = ("-products", "*", "-prerelease", "-format", "json", "-utf8")  # Build Tools are a product of their own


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
