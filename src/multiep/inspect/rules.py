"""Rules over the facts. Each is a function from a bundle to findings."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from multiep.declare import BRIDGE
from multiep.inspect.bundle import Bundle
from multiep.inspect.facts import ANY_ARCH, Binary
from multiep.inspect.findings import Finding
from multiep.inspect.loader import relative_part
from multiep.target import Target


def damaged_files(bundle: Bundle) -> Iterator[Finding]:
    for path, reason in sorted(bundle.damaged.items()):
        fix = "Copy or download it again, with a tool that keeps links and large files."
        yield Finding("damaged-file", bundle.label(path), f"{path.name} cannot load: {reason}.", fix)


def mixed_architectures(bundle: Bundle) -> Iterator[Finding]:
    groups: dict[tuple[Path, str], list[Binary]] = defaultdict(list)
    for binary in bundle.binaries:
        if binary.arch != ANY_ARCH:
            groups[binary.path.parent, binary.format].append(binary)
    for group in groups.values():
        archs = [binary.arch for binary in group]
        # The majority sets the standard, and the core breaks a tie.
        standard = max(group, key=lambda binary: (archs.count(binary.arch), binary.is_core))
        for odd in (binary for binary in group if not binary.fits(standard)):
            message = f"{odd.path.name} is for {odd.arch}, and {standard.path.name} beside it for {standard.arch}."
            yield Finding("mixed-architectures", bundle.label(odd.path), message, f"Use its {standard.arch} build.")


def missing_bridge(bundle: Bundle) -> Iterator[Finding]:
    """An ELF provider does not list the bridge among its needs: the core loads it first, from its own folder."""
    name = f"lib{BRIDGE}.so"
    providers = {each.path.parent: each for each in bundle.binaries if each.format == "elf" and _is_provider(each)}
    for folder, provider in providers.items():
        if not bundle.entry(folder, name, ignore_case=False):
            message = f"{provider.path.name} works only through {name}, which is not beside it."
            yield Finding("missing-bridge", bundle.label(provider.path), message, f"Add {name} from the same build.")


def executable_stacks(bundle: Bundle) -> Iterator[Finding]:
    for binary in bundle.binaries:
        if binary.executable_stack:
            message = f"{binary.path.name} asks for an executable stack, so glibc 2.41 and later refuse to load it."
            fix = "Link it with -Wl,-z,noexecstack, or run `patchelf --clear-execstack` on it."
            yield Finding("executable-stack", bundle.label(binary.path), message, fix)


def nonportable_runpaths(bundle: Bundle) -> Iterator[Finding]:
    for binary in (each for each in bundle.binaries if each.format == "elf"):
        if entries := [entry for entry in (*binary.rpath, *binary.runpath) if relative_part(entry) is None]:
            listed = ", ".join(entry or "the working folder (an empty entry)" for entry in entries)
            message = f"{binary.path.name} searches outside the bundle: {listed}."
            yield Finding(
                "nonportable-runpath", bundle.label(binary.path), message, "Keep only $ORIGIN in its RUNPATH."
            )


RULES = (mixed_architectures, missing_bridge, executable_stacks, nonportable_runpaths, damaged_files)


def against_target(bundle: Bundle, target: Target) -> Iterator[Finding]:
    """Whether the contents are what the label says."""
    platform = target.platform
    native = [binary for binary in bundle.binaries if binary.arch != ANY_ARCH]
    foreign = [each for each in native if not each.is_for(platform)]
    for binary in foreign:
        kind = f"{binary.os or binary.format} code for {binary.arch}"
        message = f"{binary.path.name} is {kind}, which {platform.name} cannot load."
        yield Finding("wrong-platform", bundle.label(binary.path), message, f"Use its {platform.name} build.")

    cores = [binary for binary in native if binary.is_core]
    if not cores and not bundle.damaged:
        message = "No library here exports OrtGetApiBase."
        yield Finding("missing-core", ".", message, f"Add {platform.library('onnxruntime')}.")
    for core in (each for each in cores if each not in foreign):
        for ep in target.providers:
            library = platform.library(ep.library) if ep.library else None
            if library and not bundle.entry(core.path.parent, library, ignore_case=platform.format == "pe"):
                reason = f"{library} is not beside {core.path.name}"
            elif not library and ep.export not in core.exports:
                reason = f"{core.path.name} was built without it"
            else:
                continue
            message = f"{target.name} promises {ep.title}, but {reason}."
            yield Finding("missing-provider", bundle.label(core.path), message, f"Build or bundle {target.name} anew.")


def _is_provider(binary: Binary) -> bool:
    return "GetProvider" in binary.exports
