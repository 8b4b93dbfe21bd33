"""Links a static core into the helper program, which then serves the same requests as with a shared core."""

import os
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from multiep.audit.build_info import has_text
from multiep.audit.facts import Binary
from multiep.model.declarations import Platform
from multiep.model.linking import linker_arguments, usual_link
from multiep.model.manifest import StaticLink
from multiep.smoke.remote import Runner
from multiep.smoke.runners import HELPER_SOURCE, NoRunnerError
from multiep.toolchain import msvc, vswhere
from multiep.toolchain.vcvars import developer_environment
from multiep.util.errors import CheckError
from multiep.util.files import link_or_copy
from multiep.util.process import find_program
from multiep.util.versions import numbers

_RUNTIME_FLAGS = {"MT_StaticRelease": "/MT", "MTd_StaticDebug": "/MTd", "MDd_DynamicDebug": "/MDd"}
_LINES_SHOWN = 6


class UnlinkableError(CheckError):
    """No program can be linked with a static core."""


@dataclass
class LinkedHelper:
    """The helper program of one static core. It is linked at its first use, in a folder that the caller removes."""

    core: Binary
    link: StaticLink | None
    folder: Path
    _program: Path | None = None

    def runner(self, usual: Runner, platform: Platform) -> Runner:
        """Put the program in the place of the usual runner's helper."""
        if usual.name == "wine":
            raise NoRunnerError("only MSVC on Windows can link this static library")
        self._program = self._program or self._linked(usual, platform)
        emulator = () if usual.name == "native" else usual.command[:-1]
        return replace(usual, command=(*emulator, str(self._program), os.fsencode(self.core.path).hex()))

    def _linked(self, usual: Runner, platform: Platform) -> Path:
        link = linker_arguments(self.link or usual_link(platform), platform.format)
        program = self.folder / ("multiep-helper" + ".exe" * (platform.format == "pe"))
        exports = self.folder / "multiep-exports.c"
        exports.write_text(_export_table(self.core), encoding="ascii")
        inputs = ["-DLINKED", str(HELPER_SOURCE), exports.name, str(self.core.path)]
        environment: Mapping[str, str] = os.environ
        if platform.format == "pe":
            compiler, environment = _msvc(platform)
            runtime = next((flag for mark, flag in _RUNTIME_FLAGS.items() if has_text(self.core, mark)), "/MD")
            command = [compiler, "/nologo", runtime, f"/Fe{program.name}", *inputs, "/link", *link]
        elif usual.compiler:
            search = ["-Wl,-rpath,$ORIGIN"] if platform.format == "elf" else []  # the core opens providers by name
            command = [usual.compiler, "-o", program.name, *inputs, *link, *search]
        else:
            raise NoRunnerError("a static library is tested by linking a program, and no C compiler is on PATH")
        done = subprocess.run(command, cwd=self.folder, env=environment, capture_output=True, check=False)
        if done.returncode:
            said = " ".join((done.stdout + done.stderr).decode(errors="replace").splitlines()[:_LINES_SHOWN])[:800]
            raise UnlinkableError(
                f"no program can be linked with {self.core.path.name}: {said}",
                "`inspect` shows which glibc and libstdc++ it needs.",
            )
        self._bring_neighbours()
        return program

    def _bring_neighbours(self) -> None:
        """Put the files beside the archive beside the program, where the core will look for its providers."""
        for path in self.core.path.parent.iterdir():
            if os.path.lexists(place := self.folder / path.name) or path == self.core.path:
                continue
            if self.core.format != "pe":
                place.symlink_to(path)
            elif path.suffix.lower() == ".dll":
                link_or_copy(path, place)


def _export_table(core: Binary) -> str:
    names = sorted(name for name in core.exports if name.isascii())
    declarations = "".join(f"void {name}(void);\n" for name in names)
    quoted, functions = "".join(f'"{name}", ' for name in names), ", ".join(names)
    return f"{declarations}const char *export_names[] = {{{quoted}0}};\nvoid (*exports[])(void) = {{{functions}}};\n"


def _msvc(platform: Platform) -> tuple[str, Mapping[str, str]]:
    """Return the newest compiler and its environment. A linker must be no older than the objects' compiler."""
    choices = [
        msvc.Choice(studio, toolset, host)
        for studio in vswhere.visual_studios()
        for toolset in studio.toolsets
        for host, arch in toolset.pairs
        if arch == platform.arch and host in (platform.arch, "x64")
    ]
    newest = max(choices, key=lambda choice: numbers(choice.toolset.version), default=None)
    environment = developer_environment(newest.vcvars(platform.arch), os.environ) if newest else os.environ
    if compiler := find_program("cl", path=environment.get("PATH")):
        return compiler, environment
    raise NoRunnerError("a static library is tested by linking a program, and Visual Studio was not found")
