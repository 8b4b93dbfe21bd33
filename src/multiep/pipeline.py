"""The one road: acquire, compile, stage, inspect, smoke-test, package. A bundle skips the compile."""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from multiep import console
from multiep.acquire.cache import Cache
from multiep.acquire.published import unpack_matching
from multiep.acquire.source import source_ready
from multiep.acquire.tools import tool_folders
from multiep.compile.preflight import preflight
from multiep.compile.upstream import run_upstream, toolchain_of
from multiep.declare import ArtifactRule
from multiep.errors import CheckError
from multiep.files import locked, write_json
from multiep.host import detect_host
from multiep.inspect.audit import audit
from multiep.inspect.criteria import Criteria
from multiep.inspect.report import Inspection
from multiep.inspect.views.text import findings_lines
from multiep.package.archives import check_formats, write_packages
from multiep.pins.store import PinStore
from multiep.plan.build import Plan
from multiep.plan.bundle import BundlePlan
from multiep.smoke.report import SmokeResult
from multiep.smoke.trial import not_run, smoke_test
from multiep.stage.collect import stage
from multiep.stage.layout import MANIFEST, Layout
from multiep.stage.manifest import manifest
from multiep.stage.provenance import of_build, of_bundle
from multiep.stage.publish import check_destination, fresh_output
from multiep.target import Target


@dataclass(frozen=True)
class Delivery:
    """Where the result goes and what it must pass. Checked on creation, so never only after a compile."""

    layout: Layout
    formats: Sequence[str]
    criteria: Criteria
    skip_smoke: bool

    def __post_init__(self) -> None:
        check_formats(self.formats)
        check_destination(self.layout)


@dataclass(frozen=True)
class Outcome:
    """With --configure-only there is a log and nothing else."""

    target: Target
    ort: str
    folder: Path | None = None
    manifest: Path | None = None
    packages: tuple[Path, ...] = ()
    smoke: SmokeResult | None = None
    log: Path | None = None

    def to_json(self) -> dict[str, Any]:
        paths = {"folder": self.folder, "manifest": self.manifest, "log": self.log}
        return {
            "schema": 1,
            "ok": True,
            "target": self.target.name,
            "ort": self.ort,
            **{key: path and str(path) for key, path in paths.items()},
            "packages": list(map(str, self.packages)),
            "smoke": self.smoke and self.smoke.to_json(),
        }

    def to_text(self) -> str:
        return "\n".join(map(str, self.packages)) or f"Configured {self.target.name}. The log is {self.log}"


def run_build(plan: Plan, delivery: Delivery, pins: PinStore, cache: Cache) -> Outcome:
    preflight(plan, delivery.layout.root, offline=cache.offline)
    for departure in plan.pin.departures:
        console.step(f"note: {departure}")
    with locked(plan.build_folder), source_ready(plan.source, plan.dependencies, cache) as source:
        if source["version"] != plan.pin.version:
            console.warn(f"the source is version {source['version']}; flags and SDKs are those of pin {plan.ort}.")
        log = run_upstream(plan, tool_folders(plan, pins, cache))
        if plan.options.configure_only:
            return Outcome(plan.target, plan.ort, log=log)
        provenance = of_build(plan, source, toolchain_of(plan), cache)
        outcome = _deliver(delivery, provenance, plan.target.artifacts, plan.binary_folder, plan.source.folder)
    return replace(outcome, log=log)


def run_bundle(plan: BundlePlan, delivery: Delivery, cache: Cache) -> Outcome:
    for ep in plan.target.providers[1:]:
        if ep.name not in plan.target.eps:
            console.warn(f"the published {ep.title} provider is the full one; only `build` gives the slim one.")
    libraries = [rule for rule in plan.target.artifacts if rule.role == "library"]
    licenses = [rule for rule in plan.target.artifacts if rule.role == "license" and plan.notices]
    cache.root.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="unpack-", dir=cache.root) as scratch:
        binaries = texts = unpack_matching(plan.package.download, plan.package.folder, libraries, Path(scratch), cache)
        if plan.notices and plan.notices.notices:
            texts = unpack_matching(plan.notices.download, plan.notices.notices, licenses, Path(scratch), cache)
        else:
            console.warn(f"no package of pin {plan.ort} has licence texts; add them before you publish.")
        return _deliver(delivery, of_bundle(plan, cache), [*libraries, *licenses], binaries, texts)


def _deliver(
    delivery: Delivery, provenance: Mapping[str, Any], rules: Sequence[ArtifactRule], binaries: Path, texts: Path
) -> Outcome:
    final, target = delivery.layout, delivery.layout.target
    with fresh_output(final) as layout:
        staged = stage(rules, layout, binaries=binaries, texts=texts)
        inspection = _inspect(layout, delivery.criteria, compiled=provenance["origin"] == "source")
        smoke = _smoke(layout, provenance["ort"]["version"], skip=delivery.skip_smoke)
        write_json(layout.manifest, manifest(layout, provenance, staged, inspection, smoke))
        packages = write_packages(
            layout.packages,
            f"onnxruntime-{provenance['ort']['version']}-{target.name}",
            {MANIFEST: layout.manifest, **{file.path: layout.runtime / file.path for file in staged}},
            [file.path for file in staged if file.rule.role == "library"],
            delivery.formats,
        )
    placed = tuple(final.packages / package.name for package in packages)
    return Outcome(target, provenance["ort"]["pin"], final.root, final.manifest, placed, smoke)


def _inspect(layout: Layout, criteria: Criteria, *, compiled: bool) -> Inspection:
    console.step("Inspecting")
    inspection = audit(layout.native, replace(criteria, target=layout.target, one_build=True))
    findings = findings_lines(inspection.findings)
    # Others' files we can only warn about; our own must run from any folder.
    is_ours = compiled and layout.target.platform.format == "elf"
    leaky = is_ours and any(finding.code == "nonportable-runpath" for finding in inspection.findings)
    if leaky or not inspection.ok:
        raise CheckError(
            "\n".join(["The inspection failed, so nothing was packaged:", *findings]),
            "To accept a finding, add --ignore CODE.",
        )
    needs = [f"The user's machine must supply {each.describe()}" for each in inspection.requires]
    _say([f"No errors (binaries: {len(inspection.files)})", *findings, *needs])
    return inspection


def _smoke(layout: Layout, version: str, *, skip: bool) -> SmokeResult:
    console.step("Smoke test")
    eps = layout.target.providers
    result = not_run(eps, "--skip-smoke was given") if skip else smoke_test(layout.native, detect_host(), eps)
    if not result.ok:
        raise CheckError(
            f"The smoke test failed, so nothing was packaged:\n{result.to_text()}",
            "If this machine is at fault, as with a GPU that the build is not for, add --skip-smoke.",
        )
    if result.version not in (None, version):
        raise CheckError(f"The library says that it is version {result.version}, and {version} was expected.")
    _say(result.to_text().splitlines())
    return result


def _say(lines: Sequence[str]) -> None:
    for line in lines:
        console.step(f"  {line}")
