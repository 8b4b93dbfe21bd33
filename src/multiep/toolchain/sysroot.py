"""Chooses the pinned sysroot and compiler of a build for an old glibc, and knows the C++ library of such systems."""

import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from multiep.core.declarations import BuildContext, Contribution, Sdk
from multiep.core.errors import UsageError
from multiep.core.versions import is_older, major

# The limits for x64, which serve for arm64 too.
LIMITS: Mapping[str, Mapping[str, str]] = {
    "2.17": {"GLIBCXX": "3.4.19", "CXXABI": "1.3.7", "GCC": "4.8.0"},
    "2.24": {"GLIBCXX": "3.4.22", "CXXABI": "1.3.10", "GCC": "4.8.0"},
    "2.26": {"GLIBCXX": "3.4.22", "CXXABI": "1.3.10", "GCC": "4.8.0"},
    "2.27": {"GLIBCXX": "3.4.24", "CXXABI": "1.3.11", "GCC": "7.0.0"},
    "2.28": {"GLIBCXX": "3.4.24", "CXXABI": "1.3.11", "GCC": "7.0.0"},
    "2.31": {"GLIBCXX": "3.4.28", "CXXABI": "1.3.12", "GCC": "7.0.0"},
    "2.34": {"GLIBCXX": "3.4.29", "CXXABI": "1.3.13", "GCC": "7.0.0"},
    "2.35": {"GLIBCXX": "3.4.30", "CXXABI": "1.3.13", "GCC": "12.0.0"},
    "2.36": {"GLIBCXX": "3.4.30", "CXXABI": "1.3.13", "GCC": "12.0.0"},
    "2.37": {"GLIBCXX": "3.4.30", "CXXABI": "1.3.13", "GCC": "12.0.0"},
    "2.38": {"GLIBCXX": "3.4.30", "CXXABI": "1.3.13", "GCC": "12.0.0"},
    "2.39": {"GLIBCXX": "3.4.33", "CXXABI": "1.3.15", "GCC": "14.0.0"},
}
SYSROOTS = ("2.17", "2.28")
# By the architectures of the host and the target. conda-forge has no one version for all three.
COMPILERS = {("x64", "x64"): "12.4.0", ("arm64", "arm64"): "13.4.0", ("x64", "arm64"): "14.3.0"}
OLD_RUNTIME = "multiep-old-runtime"  # below CMake's build folder, in which Ninja runs every link
LINKER_FLAGS = f"-L{OLD_RUNTIME} -specs={OLD_RUNTIME}/specs"
_FIRST_WITH_CXX11_STRINGS = "3.4.21"


def limits_of(glibc: str) -> Mapping[str, str]:
    """Return the limits for a glibc of 2.17 or later, by the prefix of the symbol versions."""
    return next(limits for oldest, limits in reversed([*LIMITS.items()]) if not is_older(glibc, oldest))


def sysroot_for(floor: str) -> str:
    """Return the newest pinned glibc that is not above the floor."""
    if older := [version for version in SYSROOTS if not is_older(floor, version)]:
        return older[-1]
    raise UsageError(f"multiep has no sysroot as old as glibc {floor}.", f"The oldest is --floor glibc={SYSROOTS[0]}.")


def _probe_sysroot(features: Path) -> Mapping[str, str]:
    numbers = re.findall(r"#\s*define\s+__GLIBC(?:_MINOR)?__\s+(\d+)", features.read_text("utf-8", errors="replace"))
    return {"root": features.parents[2].as_posix(), **({"version": ".".join(numbers)} if len(numbers) == 2 else {})}


def _probe_gcc(program: Path) -> Mapping[str, str]:
    folder = next(program.parents[1].glob(f"lib/gcc/{program.name.removesuffix('-g++')}/[0-9]*"), None)
    return {"version": folder.name} if folder else {"broken": f"{program} lacks its libraries"}


def contribute(context: BuildContext, floor: str, processor: str) -> Contribution:
    """Return the toolchain for that floor. The caller adds `LINKER_FLAGS` to its own."""
    glibc, triple, platform = sysroot_for(floor), f"{processor}-conda-linux-gnu", context.target.platform
    version = COMPILERS.get((context.host.arch, platform.arch))
    if version is None:
        return Contribution(blockers=(f"--floor has no compiler for {platform.name} on {context.host.platform}.",))
    sysroot_sdk = Sdk(
        name="sysroot",
        title="The glibc sysroot",
        markers=(f"{triple}/sysroot/usr/include/features.h", "usr/include/features.h"),
        pinned=glibc,
        must_match=2,
        probe=_probe_sysroot,
    )
    gcc_sdk = Sdk(
        name="gcc",
        title="conda-forge's GCC",
        markers=(f"bin/{triple}-g++",),
        pinned=version,
        for_host=True,
        probe=_probe_gcc,
    )
    sysroot, gcc, limits = context.sdk(sysroot_sdk), context.sdk(gcc_sdk), limits_of(glibc)
    root, cxx = sysroot.facts.get("root", f"{sysroot.folder}/{triple}/sysroot"), f"{gcc.folder}/bin/{triple}-g++"
    defines = {"CMAKE_SYSROOT": root, "CMAKE_C_COMPILER": f"{gcc.folder}/bin/{triple}-gcc", "CMAKE_CXX_COMPILER": cxx}
    gcc_major, blockers = int(major(gcc.facts.get("version", version))), []
    # The old library's locales have no facets for the newer strings, and nothing can add them from outside.
    abi = ["-D_GLIBCXX_USE_CXX11_ABI=0"] if is_older(limits["GLIBCXX"], _FIRST_WITH_CXX11_STRINGS) else []
    defines |= {"CMAKE_CXX_FLAGS": abi[0]} if abi else {}
    if limit := context.limit:
        # CMake does not hand its sysroot to nvcc.
        for_nvcc = " ".join([f'"-Xcompiler=--sysroot={root}"', *abi])
        defines |= {"CMAKE_CUDA_HOST_COMPILER": cxx, "CMAKE_CUDA_FLAGS": for_nvcc}
        if gcc_major > limit.newest_gcc:
            blockers.append(
                f"nvcc {'.'.join(map(str, limit.cuda))} accepts GCC up to {limit.newest_gcc}, and --floor takes GCC "
                f"{gcc_major}. Name a conda environment that has an older gxx_impl package with --sdk gcc=DIR."
            )
    return Contribution(
        defines=defines,
        sdks=(sysroot_sdk, gcc_sdk),
        compiler=("gcc", gcc_major),
        prepare=partial(_write_old_runtime, gcc=Path(gcc.folder), triple=triple, limits=limits),
        blockers=tuple(blockers),
    )


def _write_old_runtime(binary_folder: Path, *, gcc: Path, triple: str, limits: Mapping[str, str]) -> None:
    from multiep.toolchain.old_runtime import write_old_runtime

    write_old_runtime(binary_folder / OLD_RUNTIME, gcc=gcc, triple=triple, limits=limits)
