"""`--static` and `--msvc-runtime`: merges the archives that upstream links its shared core from into one library.

A static build compiles exactly what the shared one does, so the two share a build folder and the compiler cache.
"""

import os
import re
import subprocess
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from multiep.compile.link_line import LinkLine, read_link_line
from multiep.model.declarations import ArtifactRule, BinaryFormat, BuildContext, Contribution
from multiep.model.manifest import StaticLink
from multiep.plan.build import BuildPlan, Built, Feature, Workbench
from multiep.toolchain.sysroot import OLD_RUNTIME
from multiep.util import console
from multiep.util.errors import ToolError, UsageError
from multiep.util.files import link_or_copy, rename
from multiep.util.scratch import scratch_folder

STATIC_RUNTIME_FLAG = "--enable_msvc_static_runtime"
# A folder of its own: on Windows the import library has the same name.
_FOLDER = "multiep-static"
_LARGEST_LIB = 2**32 - 1  # its index has offsets of 32 bits


def _contribute(context: BuildContext) -> Contribution:
    target, options = context.target, context.options
    if options.msvc_runtime and target.platform.os != "windows":
        raise UsageError(f"{target.name} does not use MSVC, so --msvc-runtime means nothing.", "Leave it out.")
    if options.msvc_runtime == "dynamic" and STATIC_RUNTIME_FLAG in options.upstream_flags:
        raise UsageError(f"--msvc-runtime dynamic contradicts {STATIC_RUNTIME_FLAG}.", "Leave one of them out.")
    if options.static and "--enable_lto" in options.upstream_flags:
        raise UsageError(
            "With --enable_lto the archive of --static would hold no machine code, and only this very compiler "
            "could link it.",
            "Leave one of them out.",
        )
    return Contribution(
        flags=(STATIC_RUNTIME_FLAG,) if options.msvc_runtime == "static" else (),
        defines={"MULTIEP_STATIC": "ON"} if options.static else {},
        core=ArtifactRule(target.platform.static_core) if options.static else None,
        qualifiers=("mt",) if options.msvc_runtime == "static" or STATIC_RUNTIME_FLAG in options.upstream_flags else (),
    )


def _finish(built: Built, workbench: Workbench) -> Built:
    if not built.plan.options.static:
        return built
    name, link = built.plan.target.platform.static_core, build_static_core(built.plan)
    rules = tuple(ArtifactRule(f"{_FOLDER}/{name}") if rule.pattern == name else rule for rule in built.rules)
    return replace(built, rules=rules, provenance=structs.replace(built.provenance, static=link))


def build_static_core(plan: BuildPlan) -> StaticLink:
    """Write the archive below the folder of the compiled libraries, and return what a program must link with it."""
    platform = plan.target.platform
    line = read_link_line(plan.build_folder / plan.config, plan.config, platform, plan.host.os)
    if "glibc" in plan.options.floors:  # what the compiler's libstdc++ has and that of the old system lacks
        line = replace(line, inputs=(*line.inputs, plan.binary_folder / OLD_RUNTIME / "libstdc++-newer.a"))
    console.step(f"Merging {len(line.inputs)} libraries into {platform.static_core}")
    merge(line, platform.format, plan.binary_folder / _FOLDER / platform.static_core)
    return StaticLink(
        libraries=line.libraries,
        frameworks=line.frameworks,
        options=line.options,
        cxx_runtime=line.cxx_runtime,
        msvc_runtime=_msvc_runtime(plan) if platform.os == "windows" else None,
    )


def _msvc_runtime(plan: BuildPlan) -> str:
    """Name the C runtime as CMAKE_MSVC_RUNTIME_LIBRARY does."""
    return f"MultiThreaded{'Debug' * (plan.config == 'Debug')}{'DLL' * (STATIC_RUNTIME_FLAG not in plan.flags)}"


def merge(line: LinkLine, binary_format: BinaryFormat, archive: Path) -> None:
    """Merge whole archives. Extracting them would lose objects, since many have the same name."""
    if absent := next((path for path in line.inputs if not path.is_file()), None):
        raise ToolError(f"The core links {absent}, which is not there.", "Delete the build folder and build again.")
    size = sum(path.stat().st_size for path in line.inputs)
    if binary_format == "pe" and size > _LARGEST_LIB:
        raise ToolError(
            f"The libraries have {console.megabytes(size)} together, and a .lib file holds at most 4 GiB.",
            "Most of that is debug information: build with --config Release and --plain.",
        )
    with scratch_folder(archive.parent) as scratch:
        # Short, plain names: ar's scripts cannot quote a space, and Windows limits the length of a command.
        names = [f"{index}-{re.sub(r'[^A-Za-z0-9_.]', '_', path.name)}" for index, path in enumerate(line.inputs)]
        for path, name in zip(line.inputs, names, strict=True):
            link_or_copy(path, scratch / name)
        command, script = _command(line.archiver, binary_format, names, archive.name)
        _run(command, script, scratch)
        rename(scratch / archive.name, archive)


def _command(archiver: str, binary_format: BinaryFormat, names: Sequence[str], output: str) -> tuple[list[str], str]:
    """Return the command, and the script for its standard input."""
    if binary_format == "pe":
        # Import libraries among the inputs all define one descriptor (4006), and some objects define nothing (4221).
        return [archiver, "/nologo", "/ignore:4006", "/ignore:4221", f"/out:{output}", *names], ""
    if binary_format == "macho":
        return ["xcrun", "libtool", "-static", "-no_warning_for_no_symbols", "-o", output, *names], ""
    additions = (f"{'ADDLIB' if name.endswith('.a') else 'ADDMOD'} {name}" for name in names)
    return [archiver, "-M"], "\n".join([f"CREATE {output}", *additions, "SAVE", "END", ""])


def _run(command: Sequence[str], script: str, folder: Path) -> None:
    environment = {**os.environ, "ZERO_AR_DATE": "1"}  # Apple's libtool then writes no times
    tools = Path(command[0]).parent
    if tools.parent.name.startswith("Host"):  # MSVC's cross tools take DLLs from the host's own, as in Hostx64/x64
        native = tools.with_name(tools.parent.name.removeprefix("Host"))
        environment["PATH"] = os.pathsep.join([str(native), environment.get("PATH", "")])
    try:
        subprocess.run(command, input=script.encode(), cwd=folder, env=environment, capture_output=True, check=True)
    except OSError as error:
        raise ToolError(f"{command[0]} could not be started: {error}", "Check the toolchain's archiver.") from error
    except subprocess.CalledProcessError as error:
        said = (error.stdout + error.stderr).decode(errors="replace").strip()[-1500:]
        fix = "Check the free disk space. The same command goes on from here."
        raise ToolError(f"{command[0]} could not merge the libraries:\n{said}", fix) from error


FEATURE = Feature(contribute=_contribute, finish=_finish)
