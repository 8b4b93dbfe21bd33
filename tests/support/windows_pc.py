"""A new Windows machine, in Wine, as a user has it: Python, a clone of multiep, and no variable of ours."""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from helpers import MINGW, ROOT, compile_dll, git, need_linux_x64, run
from real_packages import conda_tools

from multiep.core.process import lines_of, running
from multiep.pins.registries import _pip_settings

# Rust's programs need this function, which Wine 8 lacks.
RANDOM = """
unsigned char SystemFunction036(void *, unsigned long);
__declspec(dllexport) int ProcessPrng(void *bytes, unsigned long long count) { return SystemFunction036(bytes, count); }
"""
_WINE = {
    "LC_ALL": "C.UTF-8",
    "WINEDEBUG": "-all",
    # Python brings Microsoft's own C runtime. Wine's lacks functions that numpy calls.
    "WINEDLLOVERRIDES": "mscoree,mshtml,winemenubuilder.exe,winedbg.exe=;ucrtbase=n,b",
}


def wine_path(path):
    return "Z:" + str(Path(path).absolute()).replace("/", "\\")


def _wine():
    """Debian's Wine has no preloader, so a heap at a random address may cover a page that Windows programs need.

    Such a program does not start. Some containers do not let setarch turn that randomness off.
    """
    is_allowed = shutil.which("setarch") and run("setarch", "-R", "true").returncode == 0
    return ["setarch", "-R", "wine"] if is_allowed else ["wine"]


@dataclass(frozen=True)
class WindowsPc:
    clone: Path
    environment: dict

    def run(self, *words):
        """Return a Windows program's exit code, and all that it printed."""
        with running([*_wine(), *map(str, words)], cwd=self.clone, env=self.environment, talks=True) as child:
            said = "".join(lines_of(child, grace_seconds=0.2))
        return child.returncode, said

    def type(self, line):
        """Run a line as at the command prompt, in the clone."""
        return self.run("cmd", "/c", line)


def _way_to_the_network():
    """This machine's proxy and pip's mirror. multiep itself gets its certificates from Wine's copy of the system's."""
    proxies = {name: value for name, value in os.environ.items() if re.fullmatch(r"(?i)(https?|no)_proxy", name)}
    wanted = ("index-url", "extra-index-url", "trusted-host", "proxy", "cert", "default-timeout")
    pips = {f"PIP_{key.upper().replace('-', '_')}": value for key, value in _pip_settings().items() if key in wanted}
    return proxies | pips


def new_windows_pc(folder):
    need_linux_x64("wine", MINGW, "git")
    python = conda_tools("python=3.11", platform="win-64") / "python.exe"  # 3.12 crashes Wine 8
    environment = {"PATH": os.environ["PATH"], "HOME": str(folder), "WINEPREFIX": str(folder / "wine"), **_WINE}
    environment |= _way_to_the_network()
    environment["PIP_COMPILE"] = "no"  # compiling every module of every dependency takes a minute there
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    subprocess.run([*_wine(), "winecfg", "-v", "win10"], env=environment, check=True, **quiet)

    disk = folder / "wine/drive_c"
    compile_dll(disk / "windows/system32/bcryptprimitives.dll", code=RANDOM)
    (disk / "windows/py.cmd").write_text(f'@"{wine_path(python)}" %*\r\n')  # conda-forge's Python has no launcher
    clone = disk / "Jo Doe/multiep"
    # What a clone would hold if the work in this one were committed.
    for name in git(ROOT, "ls-files", "-z", "--cached", "--others", "--exclude-standard").split("\0"):
        if (ROOT / name).is_file():
            (clone / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(ROOT / name, clone / name)
    return WindowsPc(clone, environment)
