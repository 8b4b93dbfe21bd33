"""`--static` and `--msvc-runtime`: merges the archives that upstream links its shared core from into one library.

A static build compiles exactly what the shared one does, so the two share a build folder and the compiler cache.
"""

import json
import os
import re
import shlex
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from msgspec import structs

from multiep.build.command import BuildPlan, Built, Feature, Workbench
from multiep.core import console
from multiep.core.declarations import ArtifactRule, BinaryFormat, BuildContext, Contribution, Platform
from multiep.core.errors import ToolError, UsageError
from multiep.core.files import link_or_copy, rename
from multiep.core.locks import scratch_folder
from multiep.core.manifest import StaticLink
from multiep.core.static_link import usual_link
from multiep.toolchain.sysroot import OLD_RUNTIME

_CORE_TARGET = "onnxruntime"
_XCODE_SUFFIX = re.compile(r"\$[({]EFFECTIVE_PLATFORM_NAME[)}]")
_SHARED = re.compile(r"lib(.+?)(\.so[.\d]*|[.\d]*\.dylib|\.tbd)")
_FRAMEWORK = re.compile(r".*/(\w+)\.framework(/.*)?")
# Options that hold for any program with this code in it. The rest shape the shared library alone.
_FOR_PROGRAMS = re.compile(r"-pthread|-fopenmp|-Wl,-z,(noexecstack|max-page-size=\d+)|(?i:[-/](delayload|ignore):.+)")
# A C++ compiler's driver adds these by itself, and a C compiler's does not.
_CXX_RUNTIMES = ("stdc++", "c++")
STATIC_RUNTIME_FLAG = "--enable_msvc_static_runtime"
# A folder of its own: on Windows the import library has the same name.
_FOLDER = "multiep-static"
_LARGEST_LIB = 2**32 - 1  # its index has offsets of 32 bits


@dataclass(frozen=True)
class LinkLine:
    inputs: tuple[Path, ...]  # the archives and objects, to be merged
    libraries: tuple[str, ...]  # the system's, by their names without `lib` and the suffix
    frameworks: tuple[str, ...]
    options: tuple[str, ...]
    cxx_runtime: str | None
    archiver: str  # CMake's choice for this toolchain


def read_link_line(folder: Path, config: str, platform: Platform, host_os: str) -> LinkLine:
    """Read the reply in a CMake build folder, which cmake/project.cmake has asked for."""
    try:
        core, implicit = _reply(folder / ".cmake/api/v1/reply", config)
        cache = (folder / "CMakeCache.txt").read_text(encoding="utf-8", errors="replace")
    except (OSError, ValueError, LookupError, StopIteration) as error:
        raise ToolError(
            f"CMake has not described the target `{_CORE_TARGET}` in {folder}, so there is nothing to merge.",
            "Do not set CMAKE_PROJECT_onnxruntime_INCLUDE together with --static.",
        ) from error
    found: dict[str, list[str]] = {"input": [], "library": [], "framework": [], "option": []}
    system_folders = {Path(each).resolve() for each in implicit.get("linkDirectories", ())}
    # An object library's files are listed among the sources.
    found["input"] += (each["path"] for each in core["sources"] if each["path"].endswith((".o", ".obj")))
    for kind, value in _classified(_words(core, host_os), platform):
        path = folder / value
        if kind == "input" and path.parent == folder and not path.exists() and platform.format == "pe":
            found["library"].append(path.stem)  # a bare name, which the linker finds in the Windows SDK
        elif kind == "input" and path.parent.resolve() in system_folders:
            found["library"].append(path.stem.removeprefix("lib"))
        else:
            found[kind].append(value)
    linked = implicit.get("linkLibraries", ())
    found["library"] += ["m"] * ("m" in linked)
    archiver = re.search(r"^CMAKE_AR:\w+=(.+)$", cache, re.MULTILINE)
    return LinkLine(
        inputs=tuple(dict.fromkeys(folder / _XCODE_SUFFIX.sub(platform.xcode_suffix, each) for each in found["input"])),
        libraries=tuple(dict.fromkeys(found["library"])),
        frameworks=tuple(dict.fromkeys(found["framework"])),
        options=tuple(dict.fromkeys(found["option"])),
        cxx_runtime=next((name for name in _CXX_RUNTIMES if name in linked), usual_link(platform).cxx_runtime),
        archiver=archiver[1] if archiver else "lib" if platform.format == "pe" else "ar",
    )


def _reply(folder: Path, config: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the core's target, and what the C++ compiler links by itself."""

    def load(name: str) -> Any:
        return json.loads((folder / name).read_bytes())

    objects = {each["kind"]: each["jsonFile"] for each in load(max(folder.glob("index-*.json")).name)["objects"]}
    targets = next(each for each in load(objects["codemodel"])["configurations"] if each["name"] == config)["targets"]
    toolchain = next(each for each in load(objects["toolchains"])["toolchains"] if each["language"] == "CXX")
    core = load(next(each["jsonFile"] for each in targets if each["name"] == _CORE_TARGET))
    source = Path(load(objects["codemodel"])["paths"]["source"])
    core["sources"] = [{"path": str(source / each["path"])} for each in core["sources"]]
    return core, toolchain["compiler"].get("implicit", {})


def _words(core: dict[str, Any], host_os: str) -> Iterator[str]:
    """Split the link command's fragments, which are quoted for the host's shell."""
    for each in core["link"]["commandFragments"]:
        if host_os == "windows":
            yield from (word.replace('"', "") for word in re.findall(r'(?:"[^"]*"|[^\s"])+', each["fragment"]))
        else:
            yield from shlex.split(each["fragment"])


def _classified(words: Iterator[str], platform: Platform) -> Iterator[tuple[str, str]]:
    for word in words:
        name = word.replace("\\", "/").rpartition("/")[2]
        if word in ("-framework", "-weak_framework"):
            yield "framework", next(words, "")
        elif _FOR_PROGRAMS.fullmatch(word):
            yield "option", word
        elif word.startswith("-l"):
            yield "library", word[2:]
        elif word.startswith("-") or (platform.format == "pe" and re.match(r"/\w+:", word)):
            continue
        elif framework := _FRAMEWORK.fullmatch(word):
            yield "framework", framework[1]
        elif shared := _SHARED.fullmatch(name):
            yield "library", shared[1]
        elif name.lower().endswith((".a", ".lib", ".o", ".obj")):
            yield "input", word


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
