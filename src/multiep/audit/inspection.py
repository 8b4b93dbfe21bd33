"""Audits a file, a folder or an archive: it scans each bundle in it, runs the rules, and collects the results."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from multiep.audit.contents import bundles_in
from multiep.audit.criteria import Criteria, is_waived
from multiep.audit.facts import Binary
from multiep.audit.findings import Finding, root_causes
from multiep.audit.needs import Requirement, floors_by_file, needs_of
from multiep.audit.page import report_page
from multiep.audit.report import report_text, verdict
from multiep.audit.resolved import Facts
from multiep.audit.results import Results
from multiep.audit.rules import RULES
from multiep.audit.scan import scan
from multiep.audit.summary import Overview, dependencies, overviews, reasons, savings, seen_applications
from multiep.util.errors import UsageError


class Inspection(Results):
    def to_json(self) -> dict[str, Any]:
        return {
            "schema": 1,
            "ok": self.ok,
            "verdict": verdict(self),
            "applications": list(map(asdict, self.applications)),
            "files": [self._file_json(path, binary) for path, binary in {**self.files, **self.neighbours}.items()],
            "bundles": list(map(_overview_json, self.bundles)),
            "requires": list(map(_requirement_json, self.requires)),
            "savings": list(map(asdict, self.savings)),
            "findings": list(map(_finding_json, self.findings)),
            "ignored": list(map(_finding_json, self.ignored)),
        }

    def to_text(self, *, tree: bool = False) -> str:
        return report_text(self, tree=tree)

    def to_html(self) -> str:
        return report_page(self)

    def _file_json(self, path: str, binary: Binary) -> dict[str, Any]:
        code = binary.gpu_code
        return {
            "path": path,
            "judged": path in self.files,
            "format": binary.format,
            "arch": binary.arch,
            "linkage": binary.linkage,
            "version": binary.version,
            "size": binary.size,
            "reason": self.reasons.get(path),
            "ep_kind": binary.ep_kind,
            "gpu_code": {"sass": list(code.sass), "ptx": list(code.ptx)} if code else None,
            "imports": [imported.name for imported in binary.imports if not imported.delayed],
            "delay_imports": [imported.name for imported in binary.imports if imported.delayed],
            "dependencies": list(map(asdict, self.dependencies.get(path, ()))),
            "floors": dict(self.floors.get(path, {})),
        }


def _requirement_json(requirement: Requirement) -> dict[str, Any]:
    return {**asdict(requirement), "libraries": list(requirement.libraries), "operators": list(requirement.operators)}


def _finding_json(finding: Finding) -> dict[str, str]:
    return {key: getattr(finding, key) for key in ("code", "severity", "file", "message", "fix")}


def _overview_json(overview: Overview) -> dict[str, Any]:
    return {
        "folder": overview.folder,
        "platform": overview.platform,
        "ort": overview.ort,
        "providers": list(overview.providers),
        "plugins": list(overview.plugins),
        "runtimes": [{"name": use.name, "version": use.version, "bundled": use.bundled} for use in overview.runtimes],
        "gpus": {str(sm): how for sm, how in overview.gpus.items()},
    }


def audit(path: Path, criteria: Criteria | None = None) -> Inspection:
    criteria = criteria or Criteria()
    results = Inspection(path, criteria)
    for item in bundles_in(path, criteria.search_paths):
        if isinstance(item, Finding):
            results = replace(results, findings=(*results.findings, item))
        else:  # an archive's files are gone by the time that the next is read
            results = _with_bundle(results, scan(item, criteria))
    findings = root_causes([*results.findings, *_missing_core(results, criteria), *_unused_gpu(results, criteria)])
    waived = tuple(finding for finding in findings if is_waived(finding, criteria.waivers))
    return replace(results, findings=tuple(finding for finding in findings if finding not in waived), ignored=waived)


def _with_bundle(results: Inspection, facts: Facts) -> Inspection:
    bundle = facts.bundle
    # An import library only repeats its DLL's exports, so it is listed where it is all that there is.
    others = [binary for binary in bundle.other_binaries.values() if binary.path in bundle.subjects]
    others = [binary for binary in others if binary.linkage != "import" or not bundle.binaries]
    return replace(
        results,
        files={**results.files, **{bundle.label(binary.path): binary for binary in (*bundle.binaries, *others)}},
        neighbours={**results.neighbours, **{bundle.label(binary.path): binary for binary in bundle.neighbours}},
        applications=(*seen_applications(bundle), *results.applications),
        dependencies={**results.dependencies, **dependencies(facts)},
        floors={**results.floors, **floors_by_file(facts)},
        bundles=(*results.bundles, *overviews(facts)),
        reasons={**results.reasons, **reasons(facts)},
        savings=(*results.savings, *savings(facts)),
        needs=(*results.needs, *needs_of(facts)),
        findings=(*results.findings, *(finding for rule in RULES for finding in rule(facts))),
    )


def _missing_core(results: Results, criteria: Criteria) -> Iterator[Finding]:
    if any(finding.code == "damaged-file" for finding in results.findings):
        return
    if not results.files and not results.neighbours:
        unread = "".join(f"\n{finding.message}" for finding in results.findings)
        raise UsageError(
            f"{results.path} holds no PE, ELF or Mach-O file.{unread}", "Name a library, a folder or an archive."
        )
    if criteria.target and not any(binary.is_core for binary in results.files.values()):
        fix = f"Add {criteria.target.platform.library('onnxruntime')}."
        yield Finding("missing-core", ".", "No library here exports OrtGetApiBase.", fix)
    elif not results.files:
        message = "No binary here is ONNX Runtime or imports it, so none was judged."
        yield Finding("not-checked", ".", message, "Name the folder or the file that you want judged.")


def _unused_gpu(results: Results, criteria: Criteria) -> Iterator[Finding]:
    if (criteria.gpus or criteria.driver) and not results.uses_cuda:
        message = "Nothing here uses CUDA, so --gpu and --driver had nothing to check."
        yield Finding("not-checked", ".", message, "Name the bundle that has the CUDA provider.")
