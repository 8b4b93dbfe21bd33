"""The libraries that a binary opens by name, which no import table shows. The EPs declare the rules."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path

from multiep import registry
from multiep.declare import ExecutionProvider, RunTimeLoad
from multiep.inspect.bundle import Bundle
from multiep.inspect.facts import Binary, Import
from multiep.libnames import sibling_name, split_name


@cache
def _rules() -> list[tuple[ExecutionProvider, RunTimeLoad]]:
    return [(ep, load) for ep in registry.providers().values() for runtime in ep.runtimes for load in runtime.loads]


def opened_by(binary: Binary, bundle: Bundle) -> list[tuple[Import, Path | None]]:
    """Each with its file where it is opened by its full path, and None where the loader searches for it."""
    opened: dict[str, tuple[Import, Path | None]] = {}
    if binary.loads_providers:
        # The bridge first. One library that is audited alone does not answer for the providers beside it.
        parts = (each for each in bundle.folders.get(binary.path.parent, ()) if each.is_bridge or each.is_provider)
        for part in sorted(filter(binary.fits, parts), key=lambda each: not each.is_bridge):
            opened[part.path.name] = Import(part.path.name, optional=True, purpose="a provider"), part.path
    for ep, rule in _rules():
        if _applies(ep, rule, binary, bundle):
            for name, file in _files(rule, binary, bundle):
                wanted = Import(name, optional=rule.optional, purpose=rule.purpose)
                opened.setdefault(name.lower(), (wanted, file))
    for known in (binary.loader_name, *(each.name for each in binary.imports)):
        opened.pop(known.lower(), None)
    return list(opened.values())


def _applies(ep: ExecutionProvider, rule: RunTimeLoad, binary: Binary, bundle: Bundle) -> bool:
    if binary.is_program or not binary.name.is_of(rule.by) or rule.major not in (None, binary.name.major):
        return False
    stems = (each.name.stem for each in bundle.binaries)
    return not rule.for_provider or any(stem.startswith(ep.library or ep.name) for stem in stems)


def _files(rule: RunTimeLoad, binary: Binary, bundle: Bundle) -> Iterator[tuple[str, Path | None]]:
    models = [each.name for each in binary.imports if split_name(each.name).stem == rule.like]
    for model in models if rule.like else [binary.loader_name]:
        yield from ((sibling_name(model, stem), None) for stem in rule.siblings)
    for name in sorted(bundle.names_in(binary)) if rule.named else ():
        written = split_name(name)
        if "%" in name or not written.is_of(rule.named):
            continue
        if written.version:
            yield name, None
        elif written.stem.startswith(binary.name.stem.partition("_")[0] + "_"):  # the version is added at run time
            yield sibling_name(binary.loader_name, written.stem), None
    if rule.any_of:
        present = [path for stem in rule.any_of if (path := _beside(binary, stem, bundle))]
        absent = binary.path.with_name(sibling_name(binary.path.name, rule.any_of[0]))
        yield from ((path.name, path) for path in present or [absent])


def _beside(opener: Binary, stem: str, bundle: Bundle) -> Path | None:
    folder = opener.path.parent
    # Linux distributions keep OpenVINO's plugins in a folder such as openvino-2025.4.1.
    present = (
        path
        for path in bundle.with_stem(stem)
        if path.parent == folder or (path.parent.parent == folder and path.parent.name.startswith(opener.name.stem))
    )
    return min(present, key=lambda path: split_name(path.name).version != opener.name.version, default=None)
