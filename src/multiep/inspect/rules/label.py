"""Checks that the contents are what `--target` says."""

from collections.abc import Iterator
from itertools import groupby

from multiep.inspect.facts import ANY_ARCH, Binary
from multiep.inspect.findings import Finding, listed
from multiep.inspect.resolved import ResolvedBundle
from multiep.model import registry
from multiep.model.declarations import ExecutionProvider
from multiep.model.target import Target


def wrong_platforms(resolved: ResolvedBundle) -> Iterator[Finding]:
    if resolved.criteria.target is None:
        return
    platform = resolved.criteria.target.platform
    for binaries in resolved.bundle.folders.values():
        foreign = [binary for binary in binaries if binary.arch != ANY_ARCH and not binary.is_for(platform)]
        for (binary_format, arch), group in groupby(sorted(foreign, key=_kind), _kind):
            alike = sorted(group, key=lambda binary: not binary.is_core)
            names = listed(binary.path.name for binary in alike)
            message = f"{platform.name} cannot load {names}: that is {alike[0].os or binary_format} code for {arch}."
            fix = f"Use the {platform.name} build, or correct --target."
            yield resolved.finding("wrong-platform", alike[0], message, fix, *(file.path for file in alike), also=alike)


def _kind(binary: Binary) -> tuple[str, str]:
    return binary.format, binary.arch


def labelled_providers(resolved: ResolvedBundle) -> Iterator[Finding]:
    target = resolved.criteria.target
    for core in resolved.bundle.binaries:
        if target and core.is_core and core.is_for(target.platform):
            yield from _providers_of(core, target, resolved)


def _providers_of(core: Binary, target: Target, resolved: ResolvedBundle) -> Iterator[Finding]:
    platform, name = target.platform, core.path.name
    for ep in registry.providers().values():
        file = core.path.with_name(platform.library(ep.library)) if ep.library else None
        known = resolved.built_with[core][ep.name]
        present = resolved.bundle.entry(file.parent, file.name, ignore_case=core.format == "pe") if file else known
        if ep in target.providers and not file and known is None:
            message = f"Nothing in {name} shows whether it has {ep.title}."
            yield resolved.finding(
                "not-checked", core, message, "Give that EP's declaration an `export` or a `marker`."
            )
        elif ep in target.providers and not present:
            reason = f"{file.name} is not beside {name}" if file else f"{name} was built without it"
            message = f"{target.name} promises {ep.title}, but {reason}."
            fix = f"Build or bundle {target.name} anew."
            yield resolved.finding("missing-provider", core, message, fix, file or core.path)
        elif present and (lacking := resolved.lacks_for(core, ep)):
            yield from _without_libraries(core, ep, lacking, target, resolved)
        elif ep not in target.providers and present:
            message = f"{ep.title} is here too, though {target.name} does not name it."
            yield resolved.finding("extra-provider", file or core, message, "Nothing, unless you want it left out.")
        elif file and known and not present:
            message = f"{name} can load {ep.title}, whose {file.name} is not shipped."
            yield resolved.finding("unshipped-provider", core, message, f"Nothing, unless you want {ep.title}.")


def _without_libraries(
    core: Binary, ep: ExecutionProvider, lacking: list[str], target: Target, resolved: ResolvedBundle
) -> Iterator[Finding]:
    imported = {wanted.name.lower() for wanted in core.imports}  # the rule for imports reports those
    if ep not in target.providers:
        message = f"{core.path.name} also has {ep.title}, which cannot be used without {listed(lacking)}."
        fix = f"Nothing, unless you want {ep.title}: then add {ep.name} to the target."
        yield resolved.finding("unshipped-provider", core, message, fix)
    elif opened := [name for name in lacking if name.lower() not in imported]:
        message = f"{target.name} promises {ep.title}, which cannot be used without {listed(opened)}."
        absent = map(core.path.with_name, opened)
        yield resolved.finding("missing-provider", core, message, f"Build or bundle {target.name} anew.", *absent)
