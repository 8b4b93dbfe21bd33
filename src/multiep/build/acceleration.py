"""Chooses the measures that shorten a compile without changing its result. `--plain` turns them off."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from multiep.core.declarations import BuildContext, Sdk
from multiep.core.errors import UsageError
from multiep.nvidia.sdks import NVCC_LANGUAGE, uses_cuda
from multiep.toolchain.tools import CCACHE, PROTOC, SCCACHE

EVERYTHING = "*"  # among the files that are not batched: the compiler cache is the only measure left
_PUBLISHED_PROTOBUF = "21.12"
LANGUAGES = ("C", "CXX", NVCC_LANGUAGE)  # CMake's names for the sources that go through a launcher
_NVCC_LAUNCHER = re.compile(r"(?:--cmake_extra_defines=)?CMAKE_CUDA_COMPILER_LAUNCHER(?::\w+)?=(.*)")
_SCCACHE_PROGRAM = re.compile(r"sccache[^/\\;]*(;|$)", re.IGNORECASE)  # in any word of a CMake list


@dataclass(frozen=True, kw_only=True)
class Acceleration:
    optional_tools: tuple[Sdk, ...] = ()  # tools that are used if they can be had
    flags: tuple[str, ...] = ()
    defines: Mapping[str, str] = field(default_factory=dict)
    launchers: Mapping[str, str] = field(default_factory=dict)  # by language; an empty one stands for none
    compiler_cache: Sdk | None = None  # where the launcher is multiep's own choice
    env: Mapping[str, str] = field(default_factory=dict)
    is_batched: bool = False
    summary: tuple[str, ...] = ()


def acceleration_of(
    context: BuildContext, declared: Sequence[str], *, is_ninja: bool, is_foreign: bool, cache: Path, build_folder: Path
) -> Acceleration:
    """Choose the measures. In a plan for another host, the tools that would be fetched there count as present."""
    chosen = _measures(context, declared, is_ninja, is_foreign, cache, build_folder)
    return _without_sccache_for_nvcc(chosen, context) if context.host.os == "windows" else chosen


def _without_sccache_for_nvcc(chosen: Acceleration, context: BuildContext) -> Acceleration:
    """Keep CUDA files from sccache, which on Windows drops every define after one that holds a quoted string.

    The files compile all the same, without those macros. The fix, mozilla/sccache#2811, is not in 0.16.0 or 0.17.0.
    project.cmake catches the launchers that a plan cannot see, such as a toolchain file's or a script around sccache.
    """
    options = context.options
    runs_nvcc = uses_cuda(context.target) and not options.combine
    given = (*(f"{name}={value}" for name, value in options.defines.items()), *options.upstream_flags)
    if runs_nvcc and any(_SCCACHE_PROGRAM.search(match[1]) for match in map(_NVCC_LAUNCHER.fullmatch, given) if match):
        raise UsageError(
            "CMAKE_CUDA_COMPILER_LAUNCHER names sccache, which on Windows loses nvcc's defines and so miscompiles.",
            "Leave that define out. `--compiler-launcher sccache` caches the C and C++ files.",
        )
    # Left out, the launcher would be upstream's ccache with --use_cache, and else the one in the environment.
    without = replace(chosen, launchers={**chosen.launchers, NVCC_LANGUAGE: ""})
    if _SCCACHE_PROGRAM.search(chosen.launchers.get(NVCC_LANGUAGE, "")):
        note = "CUDA files are not cached, since sccache loses nvcc's defines on Windows"
        return replace(without, summary=(*chosen.summary, *[note] * runs_nvcc))
    return without if runs_nvcc and not chosen.launchers and "--use_cache" not in options.upstream_flags else chosen


def _measures(
    context: BuildContext, declared: Sequence[str], is_ninja: bool, is_foreign: bool, cache: Path, build_folder: Path
) -> Acceleration:
    host, options, pin = context.host, context.options, context.pin
    if options.plain or not is_ninja:
        return _with_launcher(context, options.compiler_launcher)

    def is_present(tool: Sdk) -> bool:
        return tool.name in host.sdks or (is_foreign and host.os != "macos")

    tool = SCCACHE if host.os == "windows" else CCACHE
    optional_tools = [] if options.compiler_launcher else [tool]
    if optional_tools and set(LANGUAGES) <= set(context.retry.uncached):
        # The compilers' options stay as they were with the cache, or every CUDA file would be compiled again.
        caching = replace(_with_launcher(context, tool.name), launchers=dict.fromkeys(LANGUAGES, ""))
    elif optional_tools and is_present(tool):
        caching = (_sccache if tool is SCCACHE else _ccache)(context, cache / "ccache", build_folder)
    else:
        caching = _with_launcher(context, options.compiler_launcher)
    if EVERYTHING in context.retry.unbatched:
        return replace(caching, optional_tools=tuple(optional_tools))

    flags, summary = list(caching.flags), [*caching.summary, "only what the shipped libraries link is compiled"]
    is_named = any(flag.startswith("--path_to_protoc_exe") for flag in (*declared, *options.upstream_flags))
    # It is published for Linux hosts, and suits one release of protobuf. An unread tree may yet turn out to have that.
    if host.os == "linux" and not is_named and host.upstream_protobuf in (None, _PUBLISHED_PROTOBUF):
        optional_tools.append(PROTOC)
        if is_present(PROTOC) and host.upstream_protobuf:
            flags += ["--path_to_protoc_exe", f"{context.sdk(PROTOC).folder}/bin/protoc"]
            summary.append("protoc is a published one")
    # Upstream compiles flatc and never runs it, since the headers that it makes are part of the source.
    defines = {"MULTIEP_ONLY_LINKED": "ON", "FLATBUFFERS_BUILD_FLATC": "OFF", "MULTIEP_BATCHING_PYTHON": host.python}
    if alone := (*(pin.speed.alone if pin.speed else ()), *context.retry.unbatched):
        defines["MULTIEP_ALONE"] = ";".join(alone)
    return replace(
        caching,
        optional_tools=tuple(optional_tools),
        flags=tuple(flags),
        defines={**caching.defines, **defines},
        is_batched=True,
        summary=(*summary, "C++ files are compiled in batches"),
    )


def _with_launcher(context: BuildContext, launcher: str | None) -> Acceleration:
    launchers = dict.fromkeys(LANGUAGES, launcher) if launcher else {}
    if not launcher or context.target.platform.os != "windows":
        return Acceleration(launchers=launchers)
    # MSVC's shared debug database and precompiled headers defeat every cache. --use_cache drops the database and the
    # CUDA provider's header, and project.cmake the CPU kernels'. The flag leaves a Release build without debug
    # information, so where that is wanted it goes into each object file.
    embedded = {"CMAKE_MSVC_DEBUG_INFORMATION_FORMAT": "Embedded", "MSVC_Z7_OVERRIDE": "OFF"}
    return Acceleration(launchers=launchers, flags=("--use_cache",), defines=embedded if context.symbols else {})


def _ccache(context: BuildContext, objects: Path, build_folder: Path) -> Acceleration:
    return replace(
        _with_launcher(context, f"{context.sdk(CCACHE).folder}/bin/ccache"),
        compiler_cache=CCACHE,
        env={
            "CCACHE_DIR": str(objects),
            # Paths below the base folder are hashed as relative ones, so any build folder has the same keys.
            "CCACHE_BASEDIR": str(build_folder),
            "CCACHE_COMPILERCHECK": "content",  # a compiler that multiep fetched has another date on each machine
            "CCACHE_MAXSIZE": "20G",
            "CCACHE_IGNOREOPTIONS": "-Wno-strict-aliasing",  # CUDA adds it to every file, and it changes no code
        },
        summary=("ccache keeps every object file",),
    )


def _sccache(context: BuildContext, objects: Path, build_folder: Path) -> Acceleration:
    return replace(
        _with_launcher(context, f"{context.sdk(SCCACHE).folder}/sccache.exe"),
        compiler_cache=SCCACHE,
        env={
            "SCCACHE_DIR": str(objects / "sccache"),
            "SCCACHE_BASEDIRS": str(build_folder),
            "SCCACHE_CACHE_SIZE": "20G",
            "SCCACHE_DIRECT": "false",  # always hash the preprocessed text, as it does for cl
        },
        summary=("sccache keeps the object files of C and C++",),
    )
