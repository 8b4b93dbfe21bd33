"""Composes the declarations' contributions into one command for upstream's `build.py`."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import msgspec

from multiep.declare import OS_TITLES, BuildContext, Contribution, Sdk
from multiep.files import short_digest
from multiep.host import Host
from multiep.options import BuildOptions, merge_defines
from multiep.pins.model import OrtPin
from multiep.plan.sources import DependencyTree, GitTree, SourceTree, dependency_trees, source_tree
from multiep.target import Target
from multiep.vendor.versions import CUDA, Versions

BUILD_SCRIPT = "tools/ci_build/build.py"


@dataclass(frozen=True, kw_only=True)
class Plan:
    target: Target
    ort: str
    pin: OrtPin
    host: Host
    options: BuildOptions
    config: str
    source: SourceTree
    dependencies: tuple[DependencyTree, ...]
    build_folder: Path
    script: str
    build_folder_argument: str
    # What shapes the result. Phases and job counts do not, so `command` and `env` add them.
    flags: tuple[str, ...]
    variables: Mapping[str, str]
    jobs: int
    sdks: tuple[Sdk, ...]
    programs: tuple[str, ...]
    blockers: tuple[str, ...]

    @property
    def command(self) -> list[str]:
        phases = ["--update"] if self.options.configure_only else ["--update", "--build"]
        head = [self.host.python, self.script, "--build_dir", self.build_folder_argument]
        return [*head, *phases, "--parallel", str(self.jobs), *self.flags]

    @property
    def env(self) -> dict[str, str]:
        # For one job upstream passes no -j at all, and Ninja then takes every processor.
        one_job = {"CMAKE_BUILD_PARALLEL_LEVEL": "1"} if self.jobs == 1 else {}
        # No __pycache__ in the source tree, and log lines as they happen.
        return {"PYTHONDONTWRITEBYTECODE": "1", "PYTHONUNBUFFERED": "1", **one_job, **self.variables}

    @property
    def binary_folder(self) -> Path:
        """Some generators add a folder for the configuration, and the user's flags may choose another one."""
        words = [word for flag in self.flags for word in flag.split("=", 1)]
        generator = [after for word, after in pairwise(words) if word == "--cmake_generator"][-1]
        folder = self.build_folder / self.config
        if generator == "Xcode":
            return folder / (self.config + self.target.platform.xcode_suffix)
        return folder / self.config if generator.startswith(("Visual Studio", "Ninja Multi")) else folder

    def to_json(self) -> dict[str, Any]:
        return {
            "schema": 1,
            "target": self.target.name,
            "ort": self.ort,
            "command": self.command,
            "env": self.env,
            "artifacts": [rule.pattern for rule in self.target.artifacts if rule.role == "library"],
            "extras": [rule.pattern for rule in self.target.artifacts if rule.role != "library"],
            "host": self.host.platform,
            "sdks": [
                {
                    "name": sdk.name,
                    "version": self.pin.uses.get(sdk.name),
                    "folder": found.folder if (found := self.host.sdks.get(sdk.name)) else None,
                }
                for sdk in self.sdks
            ],
            "blockers": list(self.blockers),
        }

    def to_text(self) -> str:
        data = self.to_json()
        sdks = [
            f"{sdk['name']} {sdk['version'] or '(any version)'}: {sdk['folder'] or 'not found here'}"
            for sdk in data["sdks"]
        ]
        sections = {
            f"Command, on a {self.host.platform} host": [_quoted(self.command, self.host)],
            "Environment": [f"{name}={value}" for name, value in self.env.items()],
            "SDKs": sdks,
            "Artifacts": data["artifacts"],
            "Headers, licences and import library": data["extras"],
            "Differences from upstream's build": self.pin.departures,
            "Cannot be built here": self.blockers,
        }
        blocks = ["\n  ".join([f"{title}:", *lines]) for title, lines in sections.items() if lines]
        return "\n\n".join([f"{self.target.name}, ONNX Runtime {self.ort}", *blocks])


def _quoted(command: Sequence[str], host: Host) -> str:
    """For pasting into the host's shell. multiep itself never runs a shell."""
    if host.os != "windows":
        return shlex.join(command)
    return " ".join(
        word if re.fullmatch(r"[\w./:=\\-]+", word) else '"' + word.replace('"', '""') + '"' for word in command
    )


def plan_build(
    target: Target,
    ort: str,
    pin: OrtPin,
    host: Host,
    options: BuildOptions,
    cache: Path,
    versions: Versions | None = None,
) -> Plan:
    """Where host cannot build the target, plan for a host that can, with placeholders for its folders."""
    own_cuda = pin.uses.get(CUDA)
    pin = msgspec.structs.replace(pin, uses=versions.to_build) if versions else pin
    blockers = _pin_blockers(target, ort, pin)
    foreign = host.os not in target.platform.build_hosts
    if foreign:
        blockers.insert(0, _wrong_host(target, host))
        needed = target.platform.build_hosts[0]
        host = Host(os=needed, arch="arm64" if needed == "macos" else "x64")

    builds, config = options.build_dir or Path("build"), options.config or "Release"
    context = BuildContext(
        target=target, pin=pin, host=host, options=options, config=config, stack=versions.stack if versions else None
    )
    parts = [target.platform.contribute(context), *(ep.contribute(context) for ep in target.providers)]
    source = source_tree(ort, pin, options, cache=cache, builds=builds)
    dependencies = dependency_trees(pin, source, cache=cache)
    # CMake ties a build folder to one source folder.
    # It also keeps the CUDA compiler that it first found.
    toolkit = f"-cuda{pin.uses[CUDA]}" if pin.uses.get(CUDA) != own_cuda else ""
    build_folder = builds / f"{target.name}-{ort}{toolkit}-{short_digest(source.folder)[:6]}"

    def shown(folder: Path, placeholder: str) -> str:
        return placeholder if foreign else folder.as_posix()

    overrides = {tree.name: shown(tree.folder, f"<{tree.name}>") for tree in dependencies}
    layers = [_base_defines(overrides), pin.defines, *(part.defines for part in parts), options.defines]
    defines = merge_defines(pair for layer in layers for pair in layer.items())
    flags = (
        *("--config", config, "--build_shared_lib", "--skip_tests"),
        # We fetch the submodules ourselves, and never in a user's tree.
        "--skip_submodule_sync",
        # Compilers other than upstream's own warn about other things.
        "--compile_no_warning_as_error",
        *(("--allow_running_as_root",) if host.root else ()),
        *(flag for part in parts for flag in part.flags),
        *("--cmake_extra_defines", *(f"{name}={value}" for name, value in defines.items())),
        *options.upstream_flags,
    )
    return Plan(
        target=target,
        ort=ort,
        pin=pin,
        host=host,
        options=options,
        config=config,
        source=source,
        dependencies=dependencies,
        build_folder=build_folder,
        script=f"{shown(source.folder, '<source>')}/{BUILD_SCRIPT}",
        build_folder_argument=shown(build_folder, "<build>"),
        flags=flags,
        jobs=options.parallel or _jobs(host, parts),
        variables={name: value for part in parts for name, value in part.env.items()},
        sdks=tuple(sdk for part in parts for sdk in part.sdks),
        programs=(
            *(program for part in parts for program in part.programs),
            *(("git",) if isinstance(source, GitTree) or any(tree.pin.patches for tree in dependencies) else ()),
            # Upstream patches the dependencies that it downloads. On Windows it finds the program inside git.
            *(() if dependencies or host.os == "windows" else ("patch",)),
        ),
        blockers=(*blockers, *(each for part in parts for each in part.blockers), *_lost_defines(defines, context)),
    )


def _base_defines(overrides: Mapping[str, str]) -> dict[str, str]:
    defines = {
        # --skip_tests alone still compiles them.
        "onnxruntime_BUILD_UNIT_TESTS": "OFF",
        # Keeps the host's own protobuf or Abseil out of the build.
        "FETCHCONTENT_TRY_FIND_PACKAGE_MODE": "NEVER",
    }
    if overrides:
        defines["FETCHCONTENT_FULLY_DISCONNECTED"] = "ON"
    return defines | {f"FETCHCONTENT_SOURCE_DIR_{name.upper()}": folder for name, folder in overrides.items()}


def _lost_defines(defines: Mapping[str, str], context: BuildContext) -> list[str]:
    hardened = "--use_binskim_compliant_compile_flags" in context.options.upstream_flags
    if not hardened and context.target.platform.os != "windows":
        return []
    fix = "Leave that flag out." if hardened else "Put those options in the CL environment variable."
    when = "With its BinSkim flag" if hardened else "On Windows"
    return [
        f"{when} upstream overwrites {name}. {fix}" for name in ("CMAKE_C_FLAGS", "CMAKE_CXX_FLAGS") if name in defines
    ]


def _jobs(host: Host, parts: Sequence[Contribution]) -> int:
    return max(1, min(host.cpus, int(host.memory_gib / max(part.gib_per_job for part in parts))))


def _wrong_host(target: Target, host: Host) -> str:
    needed = " or ".join(OS_TITLES[name] for name in target.platform.build_hosts)
    return f"Building {target.name} needs a {needed} host, and this is {OS_TITLES.get(host.os, host.os)}."


def _pin_blockers(target: Target, ort: str, pin: OrtPin) -> list[str]:
    reasons = (pin.cannot_build[name] for name in (target.platform.os, *target.eps) if name in pin.cannot_build)
    return [f"The pin {ort} cannot build {target.name}: {reason}. Choose another with --ort." for reason in reasons]
