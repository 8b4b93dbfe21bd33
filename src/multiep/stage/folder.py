"""Stages the files that were found in a user's folder of libraries."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from multiep.audit.suppliers import runtime_of
from multiep.audit.vendor_runtimes import version_of
from multiep.model import registry
from multiep.model.linking import usual_link
from multiep.model.manifest import UNKNOWN_LICENSE, FileEntry, Manifest, Provenance, Release, Vendor, part_of
from multiep.model.pins import ComponentPin
from multiep.pipeline.payload import Payload
from multiep.stage.folder_contents import FolderContents
from multiep.util import console
from multiep.util.files import link_or_copy, sha256_of


def stage_folder(contents: FolderContents, vendor_pins: Mapping[str, ComponentPin], scratch: Path) -> Payload:
    """Lay the files out as they will ship, so that the checks see what a user gets and nothing else."""
    entries = [FileEntry.of(name, path, role, "MIT") for name, (path, role) in contents.others.items()]
    sources = {name: path for name, (path, _) in contents.others.items()}
    for name, binary in contents.own.items():
        rule = registry.further_libraries().get(name.lower())
        license = rule.license if rule else "MIT" if binary.is_ort_library else UNKNOWN_LICENSE
        texts = contents.own_texts.get(name, {})
        entries.append(FileEntry.of(name, binary.path, "library", license))
        entries += [FileEntry.of(text, file, "license", license) for text, file in texts.items()]
        sources |= texts
    sources |= {name: binary.path for name, binary in {**contents.own, **contents.vendors}.items()}
    for name, source in (sources | (dict(contents.vendor_texts) if contents.vendors else {})).items():
        link_or_copy(source, scratch / name)
    provenance = Provenance(origin="folder", ort=Release(pin=None, version=contents.version))
    provenance = part_of(contents.manifest, Provenance) if contents.manifest else provenance
    entries = [_with_origin(entry, contents.manifest) for entry in entries]
    payload = Payload.empty(contents.target, scratch, provenance).with_files(entries, scratch)
    payload = payload.described(fit=contents.fit)
    if contents.core.is_static_core and provenance.static is None:
        console.warn("no manifest says what this static core links, so the build files name the usual libraries.")
        payload = payload.described(static=usual_link(contents.target.platform))
    payload = replace(payload, symbol_folder=contents.core.path.parent)
    return payload.with_vendor(_vendor(contents, vendor_pins)) if contents.vendors else payload


def _with_origin(entry: FileEntry, earlier: Manifest | None) -> FileEntry:
    """Record that a library is no longer the file that an earlier run wrote."""
    namesakes = [old for old in (*earlier.files, *earlier.entries) if old.path == entry.path] if earlier else []
    if entry.role != "library" or not namesakes:
        return entry
    if entry.sha256 in {old.sha256 for old in namesakes}:
        return structs.replace(entry, original_sha256=namesakes[0].original_sha256)
    console.warn(f"{entry.path} is not as multiep wrote it. Unless you signed or changed it, it is damaged.")
    return structs.replace(entry, original_sha256=namesakes[0].original_sha256 or namesakes[0].sha256)


def _vendor(contents: FolderContents, pins: Mapping[str, ComponentPin]) -> Vendor:
    def license_of(kind: str) -> str:
        return pins[kind].license if kind in pins else UNKNOWN_LICENSE

    kinds = {name: runtime.pin for name, binary in contents.vendors.items() if (runtime := runtime_of(binary))}
    texts = contents.vendor_texts
    files = [
        FileEntry.of(name, binary.path, "library", license_of(kinds[name]), version_of(binary))
        for name, binary in contents.vendors.items()
    ]
    files += [FileEntry.of(name, path, "license", license_of(path.parent.name)) for name, path in texts.items()]
    for kind in sorted(set(kinds.values()) - {path.parent.name for path in texts.values()}):
        console.warn(f"the folder has no licenses/{kind}/ with the vendor's licence text; add it before you publish.")
    # What an earlier run recorded holds only for the very same files.
    earlier = contents.manifest.vendor if contents.manifest else None
    same = earlier if earlier and {new.sha256 for new in files} == {old.sha256 for old in earlier.files} else None
    changed = [file for file in (earlier.modified if earlier else ()) if file.path in contents.own]
    return Vendor(
        stack=same.stack if same else None,
        versions=same.versions if same else {},
        accepted_licenses=tuple(
            sorted({pin.accept for kind, pin in pins.items() if pin.accept and kind in kinds.values()})
        ),
        search_paths=tuple(sorted({name.rpartition("/")[0] for name in contents.vendors} - {""})),
        files=tuple(files),
        modified=tuple(file for file in changed if file.sha256 == sha256_of(contents.own[file.path].path)),
    )
