"""What a user may choose for a source build."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Annotated

from multiep.core.errors import UsageError
from multiep.core.flags import Flag, assignment

CONFIGS = ("Release", "RelWithDebInfo", "MinSizeRel", "Debug")
FETCH = Path("fetch")  # in place of an SDK's folder: pass over what is installed

# multiep must know these, to find the libraries afterwards and to count memory.
_NO_REF = re.compile(r"[\x00-\x20~^:?*\[\\]|\.\.|@\{")  # as `git check-ref-format` has it
_OWN_FLAGS = ("--config", "--build_dir", "--parallel", "--nvcc_threads")


def merge_defines(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Later values win, except that compiler and linker flags add up."""
    merged: dict[str, str] = {}
    for name, value in pairs:
        adds_up = name in merged and name.startswith("CMAKE_") and "_FLAGS" in name
        merged[name] = f"{merged[name]} {value}" if adds_up else value
    return merged


def _folder_or_none(text: str) -> Path | None:
    return Path(text) if text else None


def _sdk_folders(pairs: Iterable[tuple[str, str]]) -> dict[str, Path]:
    return {name: Path(folder) for name, folder in pairs}


def _floors(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    return {name.strip().lower(): version.strip() for name, version in pairs}


@dataclass(frozen=True, kw_only=True)
class BuildOptions:
    """Options of a source build. None leaves the choice to multiep.toml, and then to multiep."""

    config: Annotated[
        str | None,
        Flag(
            "--config NAME",
            "Build Release (the default), RelWithDebInfo, MinSizeRel or Debug.",
            setting="defaults.config",
        ),
    ] = None
    parallel: Annotated[
        int | None,
        Flag(
            "--parallel N",
            "Run N compile jobs. By default, as many as processors and memory allow.",
            parse=int,
            setting="defaults.parallel",
        ),
    ] = None
    nvcc_threads: Annotated[
        int | None,
        Flag(
            "--nvcc-threads N",
            "Give each nvcc job N threads. By default, as many as memory allows.",
            parse=int,
            setting="defaults.nvcc-threads",
        ),
    ] = None
    cuda_archs: Annotated[
        str | None,
        Flag(
            "--cuda-archs LIST",
            "Compile for these GPUs: a list such as 86,89, `native`, or a preset such as `consumer`.",
            setting="defaults.cuda-archs",
        ),
    ] = None
    defines: Annotated[
        Mapping[str, str],
        Flag(
            "-D/--define NAME=VALUE",
            "Set a CMake variable. It replaces multiep's value, except that compiler and linker flags add up.",
            parse=assignment,
            collect=merge_defines,
        ),
    ] = field(default_factory=dict)
    upstream_flags: Annotated[
        tuple[str, ...],
        Flag(
            "-- FLAGS",
            "Whatever follows `--` goes to upstream's build.py unchanged. Under nox, that is a second `--`. "
            f"Use multiep's own flags in place of {', '.join(_OWN_FLAGS)}.",
        ),
    ] = ()
    sdks: Annotated[
        Mapping[str, Path],
        Flag(
            "--sdk NAME=DIR",
            "Use the SDK that is installed in DIR. NAME=fetch downloads it even if one is installed.",
            parse=assignment,
            collect=_sdk_folders,
        ),
    ] = field(default_factory=dict)
    repo: Annotated[str | None, Flag("--repo URL", "Fetch the source from this mirror or fork.")] = None
    ref: Annotated[str | None, Flag("--ref REF", "Build this branch, tag or full commit, not the pinned one.")] = None
    source: Annotated[Path | None, Flag("--source DIR", "Build this source tree as it stands.", parse=Path)] = None
    build_dir: Annotated[
        Path | None,
        Flag(
            "--build-dir DIR",
            "Put build folders in DIR. The default is build/.",
            parse=_folder_or_none,
            setting="defaults.build-dir",
        ),
    ] = None
    configure_only: Annotated[bool, Flag("--configure-only", "Stop after CMake has configured.")] = False
    ptx: Annotated[bool, Flag("--no-ptx", "Leave out the PTX code, which lets later GPUs run the provider.")] = True
    cuda_minimal: Annotated[bool, Flag("--cuda-minimal", "Build CUDA without operators, for TensorRT alone.")] = False
    contrib_ops: Annotated[bool, Flag("--no-contrib-ops", "Leave out the com.microsoft operators.")] = True
    reduce_ops: Annotated[bool, Flag("--reduce-ops", "Compile only the kernels that the models of --model need.")] = (
        False
    )
    attention_kernels: Annotated[
        bool, Flag("--no-attention-kernels", "Leave out CUDA's flash and memory-efficient attention kernels.")
    ] = True
    static: Annotated[bool, Flag("--static", "Deliver the core as one static library, with all its dependencies.")] = (
        False
    )
    combine: Annotated[
        bool, Flag("--combine", "Compile the core alone, and take the published CUDA provider, if the pin allows.")
    ] = False
    msvc_runtime: Annotated[
        str | None,
        Flag("--msvc-runtime KIND", "Compile for MSVC's dynamic C runtime (/MD, the default) or its static one (/MT)."),
    ] = None
    floors: Annotated[
        Mapping[str, str],
        Flag(
            "--floor glibc=VERSION",
            "Build for this old glibc, such as 2.28 or 2.17, with a sysroot and a compiler that multiep fetches.",
            parse=assignment,
            collect=_floors,
        ),
    ] = field(default_factory=dict)
    pythons: Annotated[
        tuple[str, ...],
        Flag(
            "--python WHICH",
            "Make the wheel for this Python: a version such as 3.12, or a program. The default is multiep's own.",
            collect=tuple,
        ),
    ] = ()
    visual_studio: Annotated[
        str | None,
        Flag(
            "--vs WHICH",
            "Use this Visual Studio: auto (the default), stable, insiders, or its folder.",
            setting="defaults.vs",
        ),
    ] = None
    msvc_toolset: Annotated[
        str | None,
        Flag("--msvc-toolset VERSION", "Use this toolset, such as 14.39. The default is the newest that nvcc accepts."),
    ] = None
    plain: Annotated[bool, Flag("--plain", "Compile as upstream does, with no compiler cache and no batches.")] = False
    compiler_launcher: Annotated[
        str | None,
        Flag(
            "--compiler-launcher PROGRAM",
            "Start the compiler through this program, such as sccache or distcc, in place of ccache.",
            setting="defaults.compiler-launcher",
            unless=("plain",),
        ),
    ] = None
    remote_cache: Annotated[
        str | None,
        Flag(
            "--remote-cache URL",
            "Share ccache's results at this redis://, http:// or file: address.",
            setting="defaults.remote-cache",
            variable="MULTIEP_REMOTE_CACHE",
            unless=("plain", "compiler_launcher"),
        ),
    ] = field(default=None, repr=False)  # it may hold a password

    def __post_init__(self) -> None:
        if self.config not in (None, *CONFIGS):
            raise UsageError(f"'{self.config}' is not a build configuration.", f"Choose from: {', '.join(CONFIGS)}")
        for flag, count in (("--parallel", self.parallel), ("--nvcc-threads", self.nvcc_threads)):
            if count is not None and count < 1:
                raise UsageError(f"{flag} must be 1 or more, not {count}.", "Leave it out to have it chosen for you.")
        for flag in (word.partition("=")[0] for word in self.upstream_flags):
            if flag in _OWN_FLAGS:
                ours = flag.replace("_", "-")
                raise UsageError(f"{flag} cannot be passed to upstream.", f"Give {ours} before the `--`.")
        if self.source and (self.repo or self.ref):
            raise UsageError(
                "--source cannot go with --repo or --ref: your tree is built as it stands.",
                "Check out what you want there, or leave --source out.",
            )
        for flag, value in (("--repo", self.repo), ("--ref", self.ref)):
            # git would read a leading dash as an option, and some of its options run programs.
            if value is not None and (not value or value.startswith("-")):
                raise UsageError(f"'{value}' is not a value for {flag}.", "It cannot be empty or start with '-'.")
        if self.ref and _NO_REF.search(self.ref):
            raise UsageError(
                f"'{self.ref}' cannot be the name of a branch or a tag.", "Give --ref one, or a full commit."
            )
        self._check_toolchain()
        self._check_floors()

    def upstream_value(self, flag: str) -> str | None:
        """Return the value that the user gave one of upstream's flags after `--`."""
        return last_value(self.upstream_flags, flag)

    def _check_floors(self) -> None:
        for name, version in self.floors.items():
            if name != "glibc":
                fix = "To have another floor checked, put it under [floors] in multiep.toml."
                raise UsageError(f"A build can be aimed at a floor for glibc, and not for '{name}'.", fix)
            if not re.fullmatch(r"2\.\d{1,3}(\.\d{1,3})?", version, re.ASCII):
                raise UsageError(f"'{version}' is not a version of glibc.", "Write it like glibc=2.28.")
            for define in {"CMAKE_C_COMPILER", "CMAKE_CXX_COMPILER", "CMAKE_SYSROOT"}.intersection(self.defines):
                fix = "Name your own with --sdk gcc=DIR or --sdk sysroot=DIR."
                raise UsageError(f"--floor chooses the toolchain, so it cannot go with {define}.", fix)

    def _check_toolchain(self) -> None:
        if self.msvc_runtime not in (None, "dynamic", "static"):
            raise UsageError(f"'{self.msvc_runtime}' is not a kind of C runtime.", "Choose from: dynamic, static")
        if self.msvc_toolset is not None and not re.fullmatch(r"14\.\d\d?(\.\d+)?", self.msvc_toolset):
            raise UsageError(f"'{self.msvc_toolset}' is not an MSVC toolset.", "Write it like 14.39.")
        if self.remote_cache is not None and not re.match(r"(redis(\+unix)?|http|file):", self.remote_cache):
            raise UsageError("ccache cannot use that --remote-cache.", "It starts with redis://, http:// or file:.")
        if self.remote_cache and (self.plain or self.compiler_launcher):
            raise UsageError(
                "--remote-cache is for multiep's own ccache, which --plain and --compiler-launcher turn off.",
                "Leave one of them out.",
            )


def last_value(flags: Iterable[str], flag: str) -> str | None:
    words = [word for given in flags for word in given.split("=", 1)]
    return next((after for word, after in reversed([*pairwise(words)]) if word == flag), None)
