"""Checks multiep's loader against the cores and the packs that lie with it."""

from collections.abc import Iterator
from pathlib import Path

from multiep.audit.cores import Candidate, is_pack_folder, why_not_taken
from multiep.audit.facts import Binary
from multiep.audit.findings import Finding, listed
from multiep.audit.resolved import Facts
from multiep.core import registry
from multiep.core.layout import PACK_ID, PACK_RULES, PACKS
from multiep.core.versions import is_older

_AGAIN = "Copy it again from the package that has the loader."
_WHOLE_PACK = "Install the pack again, with all its files."


def _restore(candidate: Candidate) -> str:
    return _WHOLE_PACK if candidate.pack else _AGAIN


def _naming(candidate: Candidate) -> Path:
    """Return the file that has a candidate's rules."""
    return candidate.pack or (candidate.loader.path if candidate.loader else candidate.path)


def named_cores(facts: Facts) -> Iterator[Finding]:
    """Report each core of a loader or a pack that is absent, is no core, or is not the one that the rules describe."""
    for candidate in facts.bundle.candidates:
        core, name, rules = candidate.binary, candidate.path.name, candidate.named_by
        source, fix = _naming(candidate), _restore(candidate)
        if core is None or not core.loads_providers:
            what = "is no core of ONNX Runtime" if core else "is not here"
            lost = listed(provider.title for provider in candidate.rules.providers) or "the CPU"
            message = f"{source.name} names {name} as its core for {lost}, and that {what}."
            yield facts.finding("missing-core", source, message, fix, candidate.path)
        elif any(is_older(rules.ort, release) or is_older(release, rules.ort) for release in core.ort.releases):
            message = f"{name} is of ONNX Runtime {core.ort.releases[0]}, and {source.name} was made for {rules.ort}."
            yield facts.finding("mixed-builds", core, message, fix)
        else:
            yield from _providers(candidate, core, facts)


def _providers(candidate: Candidate, core: Binary, facts: Facts) -> Iterator[Finding]:
    bundle, source = facts.bundle, _naming(candidate)
    for provider in candidate.rules.providers:
        ep = registry.providers().get(provider.name)
        if ep and not ep.library and facts.built_with[core][ep.name] is False:
            message = f"{source.name} takes {core.path.name} for {ep.title}, and that core was built without it."
            yield facts.finding("provider-not-enabled", core, message, _restore(candidate))
            continue
        homes = dict.fromkeys((core.path.parent, (candidate.loader or core).path.parent))
        places = [[core.path.with_name(name)] for name in provider.beside_core]
        places += [[home / name for home in homes] for name in provider.shipped if "*" not in name]
        if absent := [paths[0] for paths in places if not any(map(bundle.file_at, paths))]:
            message = f"{source.name} offers {provider.title}, which cannot be used without "
            message += f"{listed(path.name for path in absent)} beside {core.path.name}."
            fix = _restore(candidate) if candidate.pack or len(absent) == 1 else _AGAIN.replace(" it ", " them ")
            yield facts.finding("missing-provider", source, message, fix, *absent)


def cores_without_loader(facts: Facts) -> Iterator[Finding]:
    """Report the renamed cores that no rules name. No program opens one by that name."""
    bundle = facts.bundle
    if bundle.is_one_file:
        return
    for folder, binaries in bundle.folders.items():
        stray = [binary for binary in binaries if binary.is_renamed_core and not bundle.candidate_for(binary)]
        is_pack = any(bundle.file_at(folder / name) for name in (PACK_ID, PACK_RULES))
        usual = [path for path in bundle.with_stem("onnxruntime") if path.parent == folder]
        if not stray or any(path in bundle.damaged for path in usual):
            continue
        names = listed(binary.path.name for binary in stray)
        front = next(
            (
                binary
                for binary in binaries
                if binary.is_core and binary.name.stem == "onnxruntime" and not binary.is_renamed_core
            ),
            None,
        )
        if front and not front.loader:
            message = f"{front.path.name} is a plain core, and has taken the place of the loader of {names}. "
            message += "Every machine gets that core."
            fix = "Restore the loader from its package, and remove the other package that brings this file, "
            fix += "such as Microsoft.ML.OnnxRuntime. Or delete the renamed cores, if you want the plain one."
            yield facts.finding("overwritten-loader", front, message, fix, front.path, *(each.path for each in stray))
        elif front and not is_pack:
            message = f"{front.path.name} does not name {names}, so it never loads that."
            fix = "Delete it if an earlier package left it here. Or else restore the loader that came with it."
            yield facts.finding("unused-core", stray[0], message, fix, also=stray)
        elif not is_pack:
            message = f"Only multiep's loader opens {names}, and the loader is not here."
            absent = folder / stray[0].path.name.replace(stray[0].file_stem, "onnxruntime")
            fix = f"Copy {absent.name} from the same package into this folder, with any links to it."
            linked = (link.absent_path for link in facts.links if not link.found and "onnxruntime." in link.wanted.name)
            yield facts.finding("missing-loader", stray[0], message, fix, absent, *linked, also=stray)


def unusable_packs(facts: Facts) -> Iterator[Finding]:
    """Report each pack that the loader above it passes over on every machine."""
    bundle = facts.bundle
    for file, why in bundle.unreadable_packs.items():
        yield facts.finding("unusable-pack", file, f"{file.name} cannot be read: {why}.", _WHOLE_PACK)
    for file, pack in bundle.packs.items():
        is_taken = any(candidate.pack == file and candidate.loader for candidate in bundle.candidates)
        if not is_taken and (loader := bundle.loader_above(file)):
            message = f"The pack {pack.pack_name} is never used: {why_not_taken(loader, file, pack)}."
            fix = "Install the pack that was made with this base, and remove this one."
            if loader.loader and (loader.loader.pack_family, loader.loader.ort) == (pack.pack_family, pack.ort):
                fix = f"Move it to {bundle.label(loader.path.parent / PACKS / pack.pack_name)}."
            yield facts.finding("unusable-pack", file, message, fix)
    for folder, binaries in bundle.folders.items():
        if bundle.is_one_file or bundle.file_at(folder / PACK_RULES) or not bundle.file_at(folder / PACK_ID):
            continue
        file = folder / PACK_ID
        loader, parts = bundle.loader_above(file), [binary.path for binary in binaries if binary.is_provider]
        if any(binary.is_renamed_core and not bundle.candidate_for(binary) for binary in binaries):
            message = f"This pack has lost its {PACK_RULES}, without which the loader does not see it."
            yield facts.finding("unusable-pack", file, message, _WHOLE_PACK, file, *parts)
        elif loader and is_pack_folder(loader, folder):
            message = f"This pack has no core and no {PACK_RULES}, so it is for a base that has no loader."
            parts += [link.absent_path for link in facts.links if link.importer.path in parts and not link.found]
            yield facts.finding(
                "unusable-pack", file, message, "Install the pack that was made with this base.", *parts
            )


def refused_operators(facts: Facts) -> Iterator[Finding]:
    for candidate in facts.bundle.candidates:
        for provider in candidate.rules.providers:
            for model in facts.criteria.workload.models:
                names = (op.name for op in model.operators if f"{op.domain}:{op.name}" in provider.refused_operators)
                if refused := listed(sorted(names)):
                    message = f"{model.name} has {refused}, which this core cannot run on {provider.title}. "
                    message += "The loader refuses such a session."
                    yield facts.finding("refused-operator", _naming(candidate), message, provider.refusal_advice)
