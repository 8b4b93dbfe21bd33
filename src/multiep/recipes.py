"""Pieces that several declarations share. Declarations cannot import each other."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path

from multiep.declare import ArtifactRule, BuildContext, Contribution, Sdk

WINDOWS_ARTIFACTS = (ArtifactRule("onnxruntime.dll"), ArtifactRule("onnxruntime.lib", role="import-library"))
LINUX_ARTIFACTS = (ArtifactRule("libonnxruntime.so.1*", link="libonnxruntime.so"),)

_PROTOC = Sdk(name="protoc", title="A host protoc 3.21", markers=("bin/protoc",), folders=("/usr", "/usr/local"))


def linker_flags(context: BuildContext, flags: str) -> dict[str, str]:
    """For the core, a shared library to CMake, and for the providers, which are modules.

    In the configuration's own variables: the general ones would displace LDFLAGS and the toolchain's flags.
    """
    return {f"CMAKE_{kind}_LINKER_FLAGS_{context.config.upper()}": flags for kind in ("SHARED", "MODULE")}


def windows(context: BuildContext) -> Contribution:
    # CMake finds Visual Studio by itself under this generator; Ninja would need a developer prompt.
    flags: tuple[str, ...] = ("--cmake_generator", "Visual Studio 17 2022")
    wanted, host = context.target.platform.arch, context.host.arch
    if wanted == "arm64" and host != "arm64":
        flags += ("--arm64",)
    if wanted == "x64" and host != "x64":
        return Contribution(flags=flags, blockers=("Upstream builds win-x64 only on an x64 machine.",))
    return Contribution(flags=flags)


def linux(context: BuildContext, *, processor: str) -> Contribution:
    flags: tuple[str, ...] = ("--cmake_generator", "Ninja")
    defines = {
        # MLAS's assembly files ask for an executable stack, which glibc 2.41 refuses to grant.
        **linker_flags(context, "-Wl,-z,noexecstack"),
        # Left alone, CMake puts the SDKs' absolute folders in RUNPATH.
        "CMAKE_BUILD_WITH_INSTALL_RPATH": "ON",
        "CMAKE_INSTALL_RPATH": "$ORIGIN",
    }
    if context.host.arch == context.target.platform.arch:
        return Contribution(flags=flags, defines=defines, programs=(context.host.cxx,))

    cxx = f"{processor}-linux-gnu-g++"
    defines |= {
        "CMAKE_SYSTEM_NAME": "Linux",
        "CMAKE_SYSTEM_PROCESSOR": processor,
        "CMAKE_C_COMPILER": f"{processor}-linux-gnu-gcc",
        "CMAKE_CXX_COMPILER": cxx,
    }
    if not context.pin.dependencies:
        return Contribution(flags=flags, defines=defines, programs=(cxx,))
    # A pin that brings its own dependencies builds disconnected, so upstream cannot download a host protoc.
    flags += ("--path_to_protoc_exe", f"{context.sdk(_PROTOC).folder}/bin/protoc")
    return Contribution(flags=flags, defines=defines, programs=(cxx,), sdks=(_PROTOC,))


def version_from(*names: str) -> Callable[[Path], Mapping[str, str]]:
    """An SDK probe that joins the numbers given to these names, by `#define`, `set()` or `=`."""

    def probe(marker: Path) -> Mapping[str, str]:
        text = marker.read_text(encoding="utf-8", errors="replace")
        parts = [match[1] for name in names if (match := re.search(rf"\b{name}[ \t=]+(\d[\d.]*)", text))]
        return {"version": ".".join(parts)} if len(parts) == len(names) else {}

    return probe
