"""Chooses the generator, the Visual Studio, its toolset and the flags of a Windows build, from given facts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import PureWindowsPath

from multiep.core.declarations import ArtifactRule, BuildContext, CompilerLimit, Contribution, Problem
from multiep.core.host import Toolset, VisualStudio
from multiep.core.versions import numbers
from multiep.toolchain.linux import linker_flags
from multiep.toolchain.tools import winget

CHANNELS = ("auto", "stable", "insiders")
_COMPONENT = "Microsoft.VisualStudio.Component.VC."
# The last toolsets that nvcc's two bounds allow, with the Visual Studio releases in their components' names.
_SIDE_BY_SIDE = {39: "14.39.17.9", 44: "14.44.17.14"}
ARTIFACTS = (ArtifactRule("onnxruntime.dll"), ArtifactRule("onnxruntime.lib", role="import-library"))
# Upstream reads these under a Visual Studio generator only.
_FOR_MSBUILD = ("--msvc_toolset", "--windows_sdk_version", "--cuda_version")
_WITH_PDB = "/DEBUG /INCREMENTAL:NO /OPT:REF /OPT:ICF"  # /DEBUG alone would turn the other three around


@dataclass(frozen=True)
class Choice:
    studio: VisualStudio
    toolset: Toolset
    host_arch: str

    def vcvars(self, arch: str) -> tuple[str, ...]:
        pair = "_".join(dict.fromkeys({"x64": "amd64"}.get(name, name) for name in (self.host_arch, arch)))
        script = f"{self.studio.folder}/VC/Auxiliary/Build/vcvarsall.bat"
        return (script, pair, f"-vcvars_ver={self.toolset.version}")


def choose(context: BuildContext, studios: Sequence[VisualStudio]) -> Choice | Problem:
    """Choose the newest toolset that ONNX Runtime and nvcc both accept, and prefer a release to a preview."""
    arch, wanted = context.target.platform.arch, context.options.visual_studio or "auto"
    allowed = sorted(
        (studio for studio in studios if _is_wanted(studio, wanted)),
        key=lambda studio: (not studio.is_preview, numbers(studio.version)),
        reverse=True,
    )
    if not allowed:
        return _no_studio(context, studios, wanted)
    refusals, choices = [], []
    for studio in allowed:
        for toolset in studio.toolsets:
            # Windows on Arm also runs the x64 compilers.
            host = next((name for name in (context.host.arch, "x64") if (name, arch) in toolset.pairs), None)
            if reason := (_refusal(toolset, context) if host else f"has no compiler for {arch}"):
                refusals.append(f"MSVC {toolset.version} {reason}")
            elif host:
                choices.append(Choice(studio, toolset, host))
    if choices:
        return max(choices, key=lambda choice: _rank(choice, arch))
    found = "; ".join(refusals) or "its C++ tools are not installed"
    message = f"{allowed[0].title} has no toolset for this build: {found}."
    if context.options.msvc_toolset:
        return Problem("msvc-toolset", message, "Correct --msvc-toolset, or leave it out.")
    modify = (allowed[0].installer, "modify", "--installPath", str(PureWindowsPath(allowed[0].folder)), "--passive")
    additions = _additions(context, is_2022=numbers(allowed[0].version)[0] == 17)
    return Problem("msvc-toolset", message, "Add one, as an administrator.", (*modify, *additions))


def _rank(choice: Choice, arch: str) -> tuple[bool, bool, tuple[int, ...]]:
    # Upstream's way for Arm needs the generator of Visual Studio 2022.
    suits_arm = arch == "arm64" and numbers(choice.studio.version)[0] == 17
    return not choice.studio.is_preview, suits_arm, numbers(choice.toolset.version)


def _is_wanted(studio: VisualStudio, wanted: str) -> bool:
    if wanted in CHANNELS:
        return numbers(studio.version)[0] >= 17 and (wanted == "auto" or studio.is_preview == (wanted == "insiders"))
    return PureWindowsPath(studio.folder) == PureWindowsPath(wanted)


def _refusal(toolset: Toolset, context: BuildContext) -> str | None:
    version, limit, asked = numbers(toolset.version), context.limit, context.options.msvc_toolset
    if asked and version[: len(numbers(asked))] != numbers(asked):
        return f"is not {asked}"
    if version[:2] < (oldest := _oldest(context)):
        return f"is older than ONNX Runtime {context.pin.version} needs ({oldest[0]}.{oldest[1]})"
    return _too_new(toolset, limit) if limit else None


def _oldest(context: BuildContext) -> tuple[int, int]:
    return (14, 40) if context.pin.release >= (1, 25) else (14, 30)


def _too_new(toolset: Toolset, limit: CompilerLimit) -> str | None:
    """Say why nvcc refuses a toolset. Upstream turns nvcc's own check off, so the compile would fail late."""
    cuda = ".".join(map(str, limit.cuda))
    if 1900 + numbers(toolset.version)[1] >= limit.msvc_below:
        return f"is newer than nvcc {cuda} accepts (below 14.{limit.msvc_below - 1900})"
    if limit.cuda < toolset.oldest_cuda:
        return f"has a C++ library that refuses CUDA {cuda}"
    return None


def _additions(context: BuildContext, *, is_2022: bool) -> list[str]:
    below = context.limit.msvc_below - 1900 if context.limit else 100
    suffix = "ARM64" if context.target.platform.arch == "arm64" else "x86.x64"
    is_newest_fine = below > (44 if is_2022 else 50)
    toolset = "Tools" if is_newest_fine else _SIDE_BY_SIDE[44 if below > 44 else 39]
    names = [f"{_COMPONENT}Tools.x86.x64", f"{_COMPONENT}{toolset}.{suffix}"]
    names.append("Microsoft.VisualStudio.Component.Windows11SDK.26100")
    return [word for name in dict.fromkeys(names) for word in ("--add", name)]


def _no_studio(context: BuildContext, studios: Sequence[VisualStudio], wanted: str) -> Problem:
    installed = ", ".join(f"{studio.title} at {studio.folder}" for studio in studios)
    if wanted != "auto" and studios:
        return Problem("visual-studio", f"No Visual Studio matches --vs {wanted}.", f"Installed: {installed}")
    workload = ("--wait", "--passive", "--add", "Microsoft.VisualStudio.Workload.VCTools")
    arguments = " ".join((*workload, *_additions(context, is_2022=True)))
    return Problem(
        "visual-studio",
        "Visual Studio 2022 or later was not found." + (f" There is only {installed}." if installed else ""),
        "Its Build Tools are enough.",
        (*winget("Microsoft.VisualStudio.2022.BuildTools"), "--override", arguments),
    )


def contribute(context: BuildContext) -> Contribution:
    arch, studios = context.target.platform.arch, context.host.visual_studios
    choice = None if studios is None else choose(context, studios)
    chosen = choice if isinstance(choice, Choice) else None
    is_cross = arch == "arm64" and context.host.arch != arch
    # The pinned CMake has no generator for later Visual Studios.
    has_generator = chosen is None or numbers(chosen.studio.version)[0] == 17
    how = _with_msbuild if asks_for_msbuild(context) or (arch == "arm64" and has_generator) else _with_ninja
    part = how(context, chosen, is_cross)
    needs_pdb = context.symbols and context.config in ("Release", "MinSizeRel")  # the others have one anyway
    is_impossible = context.host.arch not in ("x64", arch)
    return replace(
        part,
        defines={**part.defines, **(linker_flags(context, _WITH_PDB) if needs_pdb else {})},
        env={**part.env, "VSLANG": "1033"},  # English, so that `explain` can read the log
        archives=("microsoft_wil", *(("protoc_win64",) if is_cross else ())),
        disk_gib=6,  # upstream keeps debug information in every configuration
        blockers=(f"Upstream builds win-{arch} only with a 64-bit Python for x64 or {arch}.",) if is_impossible else (),
        problems=(choice,) if isinstance(choice, Problem) else part.problems,
    )


def asks_for_msbuild(context: BuildContext) -> bool:
    return any(word.startswith(_FOR_MSBUILD) or "Visual Studio" in word for word in context.options.upstream_flags)


def _with_ninja(context: BuildContext, chosen: Choice | None, is_cross: bool) -> Contribution:
    """Build with Ninja, which needs no CUDA integration in Visual Studio and keeps to the number of jobs."""
    arch = context.target.platform.arch
    no_kleidi = arch == "arm64" and context.accepts("--no_kleidiai", since=(1, 23))
    slower = "Only Visual Studio 2022's generator assembles KleidiAI's Arm kernels, so this build leaves them out."
    return Contribution(
        flags=("--cmake_generator", "Ninja", *(("--no_kleidiai",) if no_kleidi else ())),
        defines={"CMAKE_SYSTEM_NAME": "Windows", "CMAKE_SYSTEM_PROCESSOR": "ARM64"} if is_cross else {},
        env={"CC": "cl", "CXX": "cl"},  # or CMake would take a gcc that is on PATH
        vcvars=chosen.vcvars(arch) if chosen else (),
        problems=(Problem("known-trap", slower, severity="warning"),) if no_kleidi else (),
    )


def _with_msbuild(context: BuildContext, chosen: Choice | None, is_cross: bool) -> Contribution:
    """Build with MSBuild, as upstream does for Arm. It sets the compiler up itself, so no vcvars script runs."""
    flags, defines = ["--cmake_generator", "Visual Studio 17 2022", *(("--arm64",) if is_cross else ())], {}
    if chosen and numbers(chosen.studio.version)[0] == 17:
        defines["CMAKE_GENERATOR_INSTANCE"] = chosen.studio.folder
        # Upstream names no toolset when it cross-compiles. The newest is the default, and cannot always be named.
        is_newest = chosen.toolset == max(chosen.studio.toolsets, key=lambda toolset: numbers(toolset.version))
        if not is_newest and is_cross:
            defines["CMAKE_GENERATOR_TOOLSET"] = f"version={chosen.toolset.version}"
        elif not is_newest:
            flags += ["--msvc_toolset", chosen.toolset.version]
    return Contribution(flags=tuple(flags), defines=defines)
