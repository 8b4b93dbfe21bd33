"""Does the part of `build --combine` that lies outside the compile: it checks the host, and takes the provider."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from multiep.audit.build_info import mismatched_operators, vtable_length
from multiep.audit.facts import Binary
from multiep.audit.readers import read_binary
from multiep.build.command import BuildPlan, Built, Feature, Workbench
from multiep.build.pairs import PublishedProvider, can_combine, shaping_option
from multiep.core import console
from multiep.core.declarations import BRIDGE, ArtifactRule, Contribution, Platform, Problem
from multiep.core.errors import CheckError, ToolError
from multiep.core.files import remove, rename
from multiep.core.locks import scratch_folder
from multiep.core.manifest import Combined, Source
from multiep.pins.cache import Cache, describe_download
from multiep.pins.published import unpack_matching
from multiep.pins.store import PinStore

# A folder of its own, since the bridge that upstream compiles has the name of the published one.
_FOLDER = "multiep-published"
_COMPILER_VARIABLES = ("CXXFLAGS", "CL", "_CL_")


def combination_problems(combination: PublishedProvider, cache: Cache) -> Iterator[Problem]:
    for name in _COMPILER_VARIABLES:
        if option := shaping_option(os.environ.get(name, "")):
            message = f"{option} in the variable {name} may change the interface to the published provider."
            yield Problem("cannot-build", message, "Take it out, or leave out --combine.")
    download = combination.package.download
    if not cache.path_of(download).is_file():
        absent = f"{download.file_name}, which has the {combination.ep.title} provider, is not in the cache"
        if cache.offline:
            yield Problem("missing-sdk", f"{absent}.", "Run once without --offline.")
        else:
            size = console.megabytes(download.size or 0)
            yield Problem("fetch", f"{absent}, and will be fetched ({size}).", severity="note")


def suggest_combining(problems: Sequence[Problem], plan: BuildPlan, pins: PinStore) -> list[Problem]:
    """Offer --combine in the fix of each problem that comes from compiling a provider which is also published."""
    if plan.combination or plan.host.interpreter or not can_combine(plan.target, plan.ort, pins, plan.options):
        return list(problems)
    ((ep, part),) = ((ep, part) for ep, part in zip(plan.target.providers, plan.ep_parts, strict=True) if ep.interface)
    offer = f"With --combine, the published {ep.title} provider is taken and none of this is needed."

    def is_avoidable(problem: Problem) -> bool:
        is_about_sdk = any(problem.message.startswith(sdk.title) for sdk in part.sdks)
        return is_about_sdk or problem.code in ("memory", "new-compiler")

    return [replace(each, fix=f"{each.fix} {offer}".strip()) if is_avoidable(each) else each for each in problems]


def _finish(built: Built, workbench: Workbench) -> Built:
    if (pair := built.plan.combination) is None:
        return built
    rules = take_published(built.plan, pair, built.rules, workbench.cache)
    console.warn(pair.caveat)
    combined = Combined(
        providers=Source.of(describe_download(pair.package.download, workbench.cache)), caveat=pair.caveat
    )
    return replace(built, rules=tuple(rules), provenance=structs.replace(built.provenance, combined=combined))


def take_published(
    plan: BuildPlan, combination: PublishedProvider, rules: Sequence[ArtifactRule], cache: Cache
) -> list[ArtifactRule]:
    """Unpack the provider and its bridge below the compiled libraries, and return the rules with their new places."""
    platform, package = plan.target.platform, combination.package
    names = [platform.library(stem) for stem in (BRIDGE, combination.ep.library) if stem]
    wanted = [*platform.artifacts, *map(ArtifactRule, names)]
    with scratch_folder(plan.binary_folder) as scratch:
        folder = unpack_matching(package.download, package.folder, wanted, scratch, cache)
        require_same_interface(_core_in(plan.binary_folder, platform), _core_in(folder, platform), combination)
        remove(plan.binary_folder / _FOLDER)
        rename(folder, plan.binary_folder / _FOLDER)
    return [replace(rule, pattern=f"{_FOLDER}/{rule.pattern}") if rule.pattern in names else rule for rule in rules]


def require_same_interface(ours: Binary, theirs: Binary, combination: PublishedProvider) -> None:
    """Compare the tables through which the provider calls the core, and the classes that its kernels extend."""
    refusal = f"The published {combination.ep.title} provider does not fit this core, so nothing was packaged"
    fix = "Leave out --combine to compile the provider too."
    for name in combination.interface.classes:
        compiled, published = vtable_length(ours, name), vtable_length(theirs, name)
        if compiled is None or published is None:
            console.warn(f"{name} was not found in both cores, so its layout was not compared.")
        elif compiled != published:
            counts = f"{name} has {compiled} virtual functions here, and {published} in the provider's own core"
            raise CheckError(f"{refusal}: {counts}.", fix)
    if operators := ", ".join(name.partition(":")[2] for name in mismatched_operators(ours, combination.ep)):
        if not mismatched_operators(theirs, combination.ep):
            raise CheckError(f"{refusal}: the classes of {operators} lack members that the provider uses.", fix)
        console.warn(f"Neither core shows how the classes of {operators} were compiled, so they were not compared.")


def _core_in(folder: Path, platform: Platform) -> Binary:
    files = (
        file for rule in platform.artifacts if rule.role == "library" for file in sorted(folder.glob(rule.pattern))
    )
    if core := next(filter(None, map(read_binary, files)), None):
        return core
    raise ToolError(f"{folder} holds no core.", "Check that your flags or defines did not turn that part off.")


# The provider's own flags are replaced by `PublishedProvider.contribution`.
FEATURE = Feature(
    contribute=lambda context: Contribution(folder_suffix="-combined" * context.options.combine), finish=_finish
)
