"""Holds a log's failures against the audit of the application that wrote it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from msgspec import structs

from multiep.audit.facts import ANY_ARCH, Binary
from multiep.audit.findings import Finding, listed
from multiep.audit.suppliers import CPP_RUNTIME, DRIVER, VENDOR
from multiep.core.versions import split_name
from multiep.explain.scan import Sighting

if TYPE_CHECKING:
    from multiep.audit.inspection import Inspection

_LEFT_TO_THE_MACHINE = (VENDOR, CPP_RUNTIME, DRIVER)  # the likeliest to be absent comes first
_NOT_FOUND = ("missing-dependency", "unreachable-dependency", "missing-loader")


@dataclass(frozen=True)
class Attribution:
    """Says how well the application accounts for one failure."""

    sighting: Sighting  # with the names that the application adds
    findings: tuple[Finding, ...] = ()
    is_confirmed: bool = False  # the application has this fault, or leaves that library to the machine


def best_fit(sightings: list[Sighting], inspection: Inspection) -> Attribution:
    """Choose the failure that the application accounts for best. Of equals, the first wins."""
    fits = [_fit(sighting, _for_format(inspection, sighting.names.get("format"))) for sighting in sightings]
    return max(fits, key=lambda fit: (bool(fit.findings), fit.is_confirmed))


def _for_format(inspection: Inspection, binary_format: str | None) -> Inspection:
    """Leave out the binaries of other systems, which packages of npm, NuGet and Maven hold side by side."""
    native = {label: binary.format for label, binary in inspection.files.items() if binary.arch != ANY_ARCH}
    if binary_format not in native.values():
        return inspection
    foreign = {label for label, own in native.items() if own != binary_format}
    return structs.replace(
        inspection,
        files={label: binary for label, binary in inspection.files.items() if label not in foreign},
        findings=tuple(found for found in inspection.findings if not foreign.issuperset((found.file, *found.also_in))),
    )


def _fit(sighting: Sighting, inspection: Inspection) -> Attribution:
    names = {**_application_names(sighting.names, inspection), **sighting.names}
    lost = sighting.signature.absent
    findings = tuple(dict.fromkeys((*_about_absent(lost, inspection), *_fitting_findings(sighting, inspection))))
    is_lost = bool(lost and inspection.files and not _files_named(lost, inspection))
    absent = (
        _left_to_the_machine(sighting, inspection) if "missing-vendor-runtime" in sighting.signature.findings else []
    )
    if absent and not findings:
        names |= {"absent": listed(absent, most=8), "library": names.get("library", absent[0])}
    return Attribution(replace(sighting, names=names), findings, bool(findings or absent or is_lost))


def _application_names(names: Mapping[str, str], inspection: Inspection) -> dict[str, str]:
    bundles = [bundle for bundle in inspection.bundles if bundle.ort]
    platforms = {bundle.platform for bundle in bundles}
    places = _files_named(names.get("library", ""), inspection)
    return {
        "shipped_at": places[0] if places else "",
        "shipped_ort": listed(bundle.ort or "" for bundle in bundles),
        "shipped_providers": listed((name for bundle in bundles for name in bundle.providers), most=8),
        "platform": platforms.pop() if len(platforms) == 1 else "",
    }


def _about_absent(library: str, inspection: Inspection) -> Iterator[Finding]:
    """Yield the findings that say that the loader does not find the application's own copy of a library."""
    for finding in (finding for finding in inspection.findings if finding.code in _NOT_FOUND):
        if library in (split_name(label.rpartition("/")[2]).stem for label in finding.culprits):
            yield finding


def _fitting_findings(sighting: Sighting, inspection: Inspection) -> Iterator[Finding]:
    """Yield the findings that would bring this failure about, and that concern the files which its line names."""
    codes, names = sighting.signature.findings, sighting.names
    findings = [finding for finding in inspection.findings if finding.code in codes]
    findings.sort(key=lambda finding: (finding.severity != "error", codes.index(finding.code)))
    if "symbol" in names and (exact := [finding for finding in findings if names["symbol"] in finding.message]):
        yield from exact
        return
    loaded = _loaded_with(_files_named(names.get("opened", names.get("library", "")), inspection), inspection)
    for finding in findings:
        labels = (finding.file, *finding.also_in, *finding.blames)
        if sighting.signature.for_each_library and sighting.subject:
            if names["library"].lower() in " ".join((finding.message, *labels)).lower():
                yield finding
        elif not loaded or not loaded.isdisjoint(labels) or not any(label in inspection.files for label in labels):
            yield finding


def _left_to_the_machine(sighting: Sighting, inspection: Inspection) -> list[str]:
    """List the libraries that the failing file needs and that the application does not hold."""
    names = sighting.names
    start = _files_named(names.get("opened", ""), inspection) or _files_named(names.get("library", ""), inspection)
    labels = _loaded_with(start, inspection) if start else inspection.files if sighting.subject else ()
    needed = [wanted for label in sorted(labels) for wanted in inspection.dependencies.get(label, ())]
    absent = [wanted for wanted in needed if wanted.kind in _LEFT_TO_THE_MACHINE and not wanted.optional]
    if sighting.subject and not _files_named(names["library"], inspection):
        return [wanted.name for wanted in absent if wanted.name.lower() == names["library"].lower()][:1]
    linked = [wanted for wanted in absent if wanted.load == "linked"]
    first = min((_LEFT_TO_THE_MACHINE.index(wanted.kind) for wanted in linked), default=0)
    return list(dict.fromkeys(wanted.name for wanted in linked if wanted.kind == _LEFT_TO_THE_MACHINE[first]))


def _files_named(name: str, inspection: Inspection) -> list[str]:
    """Find a file by the name in a message. Python, .NET and Java leave out its suffix, and .NET and Java its `lib`."""
    form = re.escape(name) if "." in name else rf"(lib)?{re.escape(name)}\..*"
    return [
        label
        for label, binary in inspection.files.items()
        if name and any(re.fullmatch(form, own, re.IGNORECASE) for own in _names_of(binary))
    ]


def _names_of(binary: Binary) -> tuple[str, ...]:
    """A renamed core still has the usual name inside, but that name in a message means the loader."""
    return (binary.path.name,) if binary.is_renamed_core else (binary.path.name, binary.loader_name)


def _loaded_with(labels: list[str], inspection: Inspection) -> set[str]:
    """Return these files and all that they load from the application."""
    found, waiting = set(labels), list(labels)
    while waiting:
        for wanted in inspection.dependencies.get(waiting.pop(), ()):
            if wanted.file and wanted.file not in found:
                found.add(wanted.file)
                waiting.append(wanted.file)
    return found
