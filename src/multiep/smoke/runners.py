"""Chooses how to start the helper process: on this host, under Wine or under qemu."""

import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from multiep.model.declarations import Emulator, Platform
from multiep.model.host import Host
from multiep.smoke.remote import EndedError, Runner, started
from multiep.util import console
from multiep.util.files import atomic, can_write_in, read_regular_file, regular_file, remove, rename, sha256_of
from multiep.util.locks import locked
from multiep.util.paths import cache_root
from multiep.util.process import find_program
from multiep.util.scratch import scratch_folder

HELPER_SOURCE = Path(__file__).with_name("helper.c")
_SEARCH_VARIABLES = {"windows": "PATH", "linux": "LD_LIBRARY_PATH", "macos": "DYLD_LIBRARY_PATH"}
# No offers to install .NET or a browser, no menu entries, and no debugger to wait in after a crash.
# A bundled Visual C++ runtime comes before Wine's own.
_WINE_OVERRIDES = "mscoree,mshtml,winemenubuilder.exe,winedbg.exe=;msvcp140,vcruntime140=n,b"
_FIRST_START = 300
_WINE_LACKS = r"[Uu]nimplemented function \S+|Library (?:api|ext)-ms-\S+ .*?not found"
_SYSROOT_LACKS = r"version `(?:GLIBC|GLIBCXX|CXXABI)_[\d.]+' not found|libstdc\+\+\.so\.6: cannot open"


class NoRunnerError(Exception):
    """This host cannot run a platform's code. The message says why."""


def runner_for(platform: Platform, host: Host, home: Path, search_paths: Sequence[Path] = ()) -> Runner:
    """Return a runner for a platform. On Windows the core's folder, `home`, stands in for the program's own."""
    folders = [home, *search_paths] if platform.os == "windows" else list(search_paths)
    if platform.name == host.platform:
        variable = _SEARCH_VARIABLES[host.os]
        searched = os.pathsep.join(filter(None, (*map(str, folders), os.environ.get(variable))))
        command = (sys.executable, "-I", str(HELPER_SOURCE.with_suffix(".py")))
        environment = {**os.environ, **({variable: searched} if searched else {})}
        return Runner("native", command, environment, compiler=find_program("cc") or find_program("gcc"))

    emulator, cannot = platform.emulator, f"this host is {host.platform} and cannot run {platform.name} code"
    if emulator is None or host.os != "linux" or emulator.host_arch not in (None, host.arch):
        raise NoRunnerError(cannot)
    program, compiler = next(filter(None, map(find_program, emulator.programs)), None), find_program(emulator.compiler)
    if program is None or compiler is None:
        lacking = emulator.compiler if program else emulator.name
        raise NoRunnerError(f"{cannot} without {lacking}; on Debian: apt install {emulator.packages}")
    helper = _helper(emulator, platform, compiler)
    runner = _wine(program, helper, folders) if emulator.name == "wine" else _qemu(program, helper, compiler, folders)
    with locked(helper):
        fault = _renew_wine(runner) if emulator.name == "wine" else _try_out(runner)
    if fault:
        raise NoRunnerError(f"{runner.name} does not start here: it {fault}")
    return replace(runner, compiler=compiler)


def _helper(emulator: Emulator, platform: Platform, compiler: str) -> Path:
    is_windows = platform.os == "windows"
    path = (
        cache_root() / "smoke" / f"{platform.name}-{sha256_of(HELPER_SOURCE)[:12]}" / ("helper" + ".exe" * is_windows)
    )

    def compile_to(scratch: Path) -> None:
        command = [compiler, "-O1", "-o", str(scratch), str(HELPER_SOURCE), *(() if is_windows else ("-ldl",))]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
        if done.returncode:
            said = done.stderr.strip()[-300:]
            raise NoRunnerError(f"{emulator.compiler} failed ({said}); on Debian: apt install {emulator.packages}")

    if path.is_file() and not can_write_in(path.parent):  # it could not be made anew, and trying it out judges it
        return path
    return made_once(path, compile_to, os.X_OK)


def made_once(path: Path, make: Callable[[Path], object], access: int = os.R_OK) -> Path:
    """Return a file of the cache. Make it, unless it is there with the hash that it had when it was made."""
    record = path.with_name(f"{path.name}.sha256")

    def is_intact() -> bool:
        with suppress(OSError):
            return os.access(path, access) and read_regular_file(record) == sha256_of(regular_file(path)).encode()
        return False

    if not is_intact():
        with locked(path):
            if not is_intact():
                for stale in (record, *[path] * path.is_dir()):
                    remove(stale)
                with atomic(path) as scratch:
                    make(scratch)
                    record.write_text(sha256_of(scratch), encoding="ascii")
    return path


def _wine(program: str, helper: Path, folders: Sequence[Path]) -> Runner:
    prefix = cache_root() / "smoke" / "wine"  # never the user's own
    if not prefix.exists():
        console.step(f"  Setting Wine up in {prefix}, once")
    settings = {
        "WINEPREFIX": str(prefix),
        "WINEARCH": "win64",
        "WINEDEBUG": "-all,err+module",
        "WINEDLLOVERRIDES": _WINE_OVERRIDES,
        "WINEPATH": ";".join(map(_wine_path, folders)),
        "LC_ALL": "C.UTF-8",  # Wine reads file names by the locale
    }
    inherited = {name: value for name, value in os.environ.items() if name not in ("DISPLAY", "WAYLAND_DISPLAY")}
    return Runner("wine", (program, str(helper)), inherited | settings, _wine_path, _WINE_LACKS)


def _wine_path(path: Path) -> str:
    return "Z:" + str(path).replace("/", "\\")


def _qemu(program: str, helper: Path, compiler: str, folders: Sequence[Path]) -> Runner:
    """Return a runner in which the cross compiler's C library stands in for the target machine's."""
    libc = subprocess.run([compiler, "-print-file-name=libc.so.6"], capture_output=True, text=True, check=False)
    system = Path(libc.stdout.strip()).resolve().parent
    searched = ":".join(map(str, (*folders, system)))
    # Through the environment, as qemu would split a value that is given with -E at its commas.
    environment = {**os.environ, "LD_LIBRARY_PATH": searched}
    return Runner("qemu", (program, "-L", str(system.parent), str(helper)), environment, shortcomings=_SYSROOT_LACKS)


def _try_out(runner: Runner) -> str | None:
    """Start the emulator once, so that its own failure is not blamed on the bundle. Say how it ended, if it did."""
    with started(runner, _FIRST_START) as remote:
        try:
            remote.put(b"")
        except EndedError:
            return remote.finish() or "ended"
    return None


def _renew_wine(runner: Runner) -> str | None:
    """Try Wine out, which sets its prefix up. A damaged prefix is replaced, but only once a new one is seen to work."""
    prefix = Path(runner.env["WINEPREFIX"])
    is_new = not prefix.exists()
    is_emptied = any(
        not dll.is_file() or not dll.stat().st_size for dll in prefix.glob("drive_c/windows/system32/*.dll")
    )
    # A second try, since Wine may fail to start while its last server is still shutting down.
    fault = "has emptied files" if is_emptied else _try_out(runner) and _try_out(runner)
    if not fault or is_new:
        return fault
    console.step(f"  Wine does not work in {prefix}, so it is set up anew")
    with scratch_folder(prefix.parent) as scratch:
        if fault := _try_out(replace(runner, env={**runner.env, "WINEPREFIX": str(scratch / "new")})):
            return fault
        rename(prefix, scratch / "old")
        rename(scratch / "new", prefix)
    return _try_out(runner)
