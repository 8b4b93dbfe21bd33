"""Splits a verified payload into the base and the pack, and lays either out in a folder to check it."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path, PurePosixPath

from msgspec import structs

from multiep.audit.facts import Binary
from multiep.audit.suppliers import runtime_of
from multiep.model.manifest import FileEntry, Part, Vendor
from multiep.model.pack_index import PACK_ID
from multiep.model.target import Target
from multiep.pipeline.payload import Payload
from multiep.steps.packs.check import base_of
from multiep.util.files import link_or_copy, short_digest


def split(whole: Payload, target: Target, binaries: Mapping[str, Binary]) -> tuple[Payload, Payload]:
    """Return the base, which has all that does not serve CUDA, and the rest. `binaries` has the inspected files."""
    small = base_of(target)
    patterns = [rule.pattern for rule in target.artifacts if rule.role == "library" and rule not in small.artifacts]
    kinds = {runtime.pin for runtime in target.runtimes} - {runtime.pin for runtime in small.runtimes}

    def is_packed(entry: FileEntry) -> bool:
        path = PurePosixPath(entry.path.lower())
        if entry.role == "license":
            return path.parent.name in kinds
        runtime = runtime_of(binaries[entry.path]) if entry.path in binaries else None
        return runtime.pin in kinds if runtime else any(path.match(pattern.lower()) for pattern in patterns)

    entries = whole.manifest.entries
    packed = {entry.path for entry in entries if not entry.plugin and is_packed(entry)}
    others = {entry.path for entry in entries} - packed
    base = _for_target(_only(whole, others, {runtime.pin for runtime in small.runtimes}), small)
    return base.described(fit=None, part=Part(kind="base")), _only(whole, packed, kinds).described(plugins=())


def _only(payload: Payload, paths: Collection[str], kinds: Collection[str]) -> Payload:
    vendor = payload.manifest.vendor and _vendor_part(payload.manifest.vendor, paths, kinds)
    files = tuple(entry for entry in payload.manifest.files if entry.path in paths)
    return replace(
        payload.described(files=files, vendor=vendor),
        sources={path: file for path, file in payload.sources.items() if path in paths},
        variant="with-vendor" if vendor else "",
    )


def _vendor_part(vendor: Vendor, paths: Collection[str], kinds: Collection[str]) -> Vendor | None:
    files = tuple(entry for entry in vendor.files if entry.path in paths)
    modified = tuple(file for file in vendor.modified if file.path in paths)
    if not files and not modified:
        return None
    return structs.replace(
        vendor,
        versions={kind: version for kind, version in vendor.versions.items() if kind in kinds},
        search_paths=tuple(name for name in vendor.search_paths if any(p.startswith(f"{name}/") for p in paths)),
        files=files,
        modified=modified,
    )


def _for_target(payload: Payload, target: Target) -> Payload:
    described = payload.described(target=target.name, providers=tuple(ep.name for ep in target.providers))
    return replace(described, target=target)


def on_base(pack: Payload, base: Payload) -> Payload:
    """Return the pack as one for that base, whose EPs may be others than those that it was staged with."""
    assert pack.target
    assert base.target
    own = set(pack.target.eps) - set(base_of(pack.target).eps)
    return replace(_for_target(pack, Target.of(pack.platform, {*own, *base.target.eps})), base=base)


def laid_out(base: Payload, pack: Payload | None, folder: Path) -> Payload:
    """Put a base into a folder as a user will have it, alone or with a pack, and return that folder's payload."""
    for path, file in {**base.sources, **(pack.sources if pack else {})}.items():
        link_or_copy(file, folder / path)
    if pack is None:
        return replace(base, folder=folder)
    assert pack.target
    vendors = [vendor for vendor in (pack.manifest.vendor, base.manifest.vendor) if vendor]
    searched = tuple(name for vendor in vendors for name in vendor.search_paths)
    both = _for_target(base, pack.target).described(
        files=(*base.manifest.files, *pack.manifest.files),
        vendor=structs.replace(vendors[0], search_paths=searched) if vendors else None,
    )
    return replace(both, folder=folder)


def identity(name: str, pack: Payload) -> str:
    """Return the text of a pack's id file. It changes with any library, so that the selector sees an outdated pack."""
    assert pack.base
    entries = (*pack.base.manifest.entries, *pack.manifest.entries)
    return f"{name} {short_digest(*(entry.sha256 for entry in entries if entry.role == 'library'))}"


def completed(pack: Payload, name: str, text: str, texts_of: Payload, folder: Path) -> Payload:
    """Name a pack, and add its id file and ONNX Runtime's licences, under paths that no file of the base has."""
    folder.mkdir()
    (folder / PACK_ID).write_text(f"{text}\n", encoding="utf-8", newline="\n")
    entries = [FileEntry.of(PACK_ID, folder / PACK_ID, "data", "MIT")]
    for entry in (each for each in texts_of.manifest.files if each.role == "license" and each.path.count("/") == 1):
        entries.append(structs.replace(entry, path=f"licenses/pack-{PurePosixPath(entry.path).name}"))
        link_or_copy(texts_of.sources[entry.path], folder / entries[-1].path)
    return pack.with_files(entries, folder).described(part=Part(kind="pack", name=name))
