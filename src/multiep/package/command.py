"""The `package` command."""

import os
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from multiep import console
from multiep.acquire.cache import Cache
from multiep.acquire.published import unpack_matching
from multiep.errors import ToolError, UsageError
from multiep.files import remove, sha256_of
from multiep.inspect.criteria import Criteria
from multiep.inspect.suppliers import runtime_of
from multiep.inspect.vendor_versions import version_of
from multiep.package.folder import Found, examine
from multiep.package.options import PackageOptions, check_formats
from multiep.package.payload import Payload, entry_for
from multiep.package.write import write_packages
from multiep.pins.store import ORT, PinStore
from multiep.stage.checks import inspect_staged, report_inspection, smoke_staged
from multiep.stage.manifest import manifest
from multiep.target import Target
from multiep.vendor.order import require_acceptance

_POINTER = """ONNX Runtime is under the MIT licence, copyright Microsoft Corporation.
The folder that this package was made from had no licence texts.
They are LICENSE and ThirdPartyNotices.txt at https://github.com/microsoft/onnxruntime/tree/v{}
"""


@dataclass(frozen=True, kw_only=True)
class Packing:
    out: Path
    formats: Sequence[str]
    options: PackageOptions
    criteria: Criteria
    with_vendor: bool
    accept_licenses: Sequence[str]
    smoke: bool
    pins: PinStore
    cache: Cache


@dataclass(frozen=True)
class Packaged:
    version: str
    packages: Sequence[Path]

    def to_json(self) -> dict[str, Any]:
        return {"schema": 1, "ok": True, "version": self.version, "packages": list(map(str, self.packages))}

    def to_text(self) -> str:
        return "\n".join(map(str, self.packages))


def package(folders: Sequence[Path], targets: Sequence[Target], packing: Packing) -> Packaged:
    _check(folders, targets, packing)
    pairs = zip(folders if len(folders) > 1 else [*folders] * len(targets), targets, strict=True)
    found = {target: examine(folder, target, with_vendor=packing.with_vendor) for folder, target in pairs}
    versions = sorted({each.version for each in found.values()})
    if len(versions) > 1 and "nupkg" in packing.formats:
        raise UsageError(f"One NuGet package cannot hold {' and '.join(versions)}.", "Package each release by itself.")
    kinds = {
        runtime.pin for each in found.values() for binary in each.vendors.values() if (runtime := runtime_of(binary))
    }
    vendor_pins = {kind: packing.pins.component(kind, packing.pins.names(kind)[0]) for kind in sorted(kinds)}
    require_acceptance(vendor_pins, packing.accept_licenses)

    with tempfile.TemporaryDirectory(prefix="multiep-") as scratch:
        terms = {kind: pin.license for kind, pin in vendor_pins.items()}
        payloads = [
            _payload(each, target, terms, Path(scratch, target.name), packing) for target, each in found.items()
        ]
        if packing.with_vendor and kinds:  # all in one NuGet package, also a platform that has none
            payloads = [replace(each, kind="with-vendor") for each in payloads]
        if packing.options.symbols:
            payloads += symbols_of([(each, found[each.target].core.path.parent) for each in payloads])
        packages = write_packages(packing.out, payloads, packing.formats, packing.options, packing.criteria)
    return Packaged(versions[0], packages)


def symbols_of(payloads: Sequence[tuple[Payload, Path]]) -> list[Payload]:
    found = [symbols for payload, folder in payloads if (symbols := payload.symbols(folder))]
    if not found:
        console.warn("--symbols found no debug information and no DirectML.Debug.dll, so there is no such package.")
    return found


def _check(folders: Sequence[Path], targets: Sequence[Target], packing: Packing) -> None:
    check_formats(packing.formats)
    if not targets or len(folders) not in (1, len(targets)):
        raise UsageError("Give one --target for each folder, in the same order.", "Or one folder that holds them all.")
    platforms = [each.platform.name for each in targets]
    if len(set(targets)) < len(targets) or ("nupkg" in packing.formats and len(set(platforms)) < len(platforms)):
        raise UsageError("A package has one core for each platform.", "Package those targets one by one.")
    for folder in (each for each in folders if not each.is_dir()):
        raise UsageError(f"{folder} is not a folder.", "Name the folder that has onnxruntime's library.")
    if not next(each for each in (packing.out, *packing.out.parents) if each.exists()).is_dir():
        raise UsageError(f"{packing.out} is not a folder.", "Choose another --out.")


def _payload(found: Found, target: Target, terms: Mapping[str, str], scratch: Path, packing: Packing) -> Payload:
    """Laid out first as it will ship, so that the checks see what a user gets and nothing else."""
    known = {rule.pattern.lower(): rule.license for rule in target.artifacts} | {
        "directml.dll": "LicenseRef-Microsoft-DirectML"
    }
    files = dict(found.others)
    # The licence and the notices: a folder with only one of them is not enough.
    if len({"notices" in name.lower() for name, (_, role) in files.items() if role == "license"}) < 2:
        files |= {
            f"licenses/{path.name}": (path, "license")
            for path in _licenses(found.version, target, scratch.with_name("texts"), packing)
        }
    entries = [entry_for(name, path, role, "MIT") for name, (path, role) in files.items()]
    for name, binary in found.own.items():
        license = known.get(name.lower(), "MIT" if binary.is_orts else "NOASSERTION")
        entries.append(entry_for(name, binary.path, "library", license, binary.version))
    sources = {name: path for name, (path, _) in files.items()} | {
        name: each.path for name, each in {**found.own, **found.vendors}.items()
    }
    vendor = _vendor(found, terms) if found.vendors else None
    for name, source in (sources | (dict(found.vendor_texts) if vendor else {})).items():
        _link(source, scratch / name)

    console.step(f"Inspecting {target.name}")
    searched = [scratch / each for each in vendor["search_paths"]] if vendor else []
    inspection = inspect_staged(scratch, replace(packing.criteria, target=target, search_paths=searched))
    report_inspection(inspection, searched)
    smoke = smoke_staged(scratch, target, found.version, searched, None if packing.smoke else "--smoke was not given")
    described = manifest(target, found.provenance, entries, inspection, smoke, vendor)
    return Payload.of(target, described, [scratch])


def _vendor(found: Found, terms: Mapping[str, str]) -> dict[str, Any]:
    kinds = {name: runtime.pin for name, each in found.vendors.items() if (runtime := runtime_of(each))}
    files = [
        entry_for(name, each.path, "library", terms[kinds[name]], version_of(each))
        for name, each in found.vendors.items()
    ]
    files += [
        entry_for(name, path, "license", terms.get(path.parent.name, "NOASSERTION"))
        for name, path in found.vendor_texts.items()
    ]
    for kind in sorted(set(kinds.values()) - {path.parent.name for path in found.vendor_texts.values()}):
        console.warn(f"the folder has no licenses/{kind}/ with the vendor's licence text; add it before you publish.")
    earlier = found.earlier.get("vendor") or {}
    # What an earlier run recorded holds only for the very same files.
    is_same = {each["sha256"] for each in files} == {each["sha256"] for each in earlier.get("files", ())}
    changed = [each for each in earlier.get("modified", ()) if each["path"] in found.own]
    return {
        "stack": earlier.get("stack") if is_same else None,
        "versions": earlier.get("versions", {}) if is_same else {},
        "search_paths": sorted({name.rpartition("/")[0] for name in found.vendors} - {""}),
        "files": files,
        "modified": [each for each in changed if each["sha256"] == sha256_of(found.own[each["path"]].path)],
    }


def _licenses(version: str, target: Target, scratch: Path, packing: Packing) -> list[Path]:
    """From the smallest published package of that release; failing that, a note on where they are."""
    remove(scratch)
    pins = (packing.pins.ort(name) for name in packing.pins.names(ORT))
    published = [each for pin in pins if pin.version == version for each in pin.published if each.notices]
    rules = [rule for rule in target.artifacts if rule.role == "license"]
    if package := min(published, key=lambda each: each.download.size or 0, default=None):
        try:
            folder = unpack_matching(package.download, str(package.notices), rules, scratch, packing.cache)
            return [folder / rule.pattern for rule in rules]
        except ToolError as error:
            console.step(error.message)
    console.warn("the folder has no licence texts; put LICENSE and ThirdPartyNotices.txt there before you publish.")
    scratch.mkdir(parents=True, exist_ok=True)
    (scratch / "NOTICE.txt").write_text(_POINTER.format(version), encoding="utf-8", newline="\n")
    return [scratch / "NOTICE.txt"]


def _link(source: Path, destination: Path) -> None:
    """Nothing writes to these, so a hard link does no harm."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(source.resolve(), destination)
    except OSError:
        shutil.copyfile(source, destination)
