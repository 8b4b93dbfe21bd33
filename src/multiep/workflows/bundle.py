"""The `bundle` command, which makes an output folder from the makers' published binaries."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from multiep.acquire.cache import Cache
from multiep.acquire.published import unpack_matching
from multiep.model.declarations import ArtifactRule
from multiep.model.layout import Layout
from multiep.model.payload import Payload
from multiep.plan.bundle import BundlePlan
from multiep.stage.collect import stage_artifacts
from multiep.stage.sdk import add_headers, add_import_libraries
from multiep.util import console
from multiep.util.files import can_write_in, rename
from multiep.util.scratch import scratch_folder
from multiep.workflows.output import Outcome, OutputRequest, write_output
from multiep.workflows.provenance import of_bundle


def run_bundle(plan: BundlePlan, request: OutputRequest) -> Outcome:
    cache = request.delivery.cache
    for ep in plan.target.providers[1:]:
        if ep.name not in plan.target.eps:
            console.warn(f"the published {ep.title} provider is the full one; only `build` gives the slim one.")
    libraries = [rule for rule in plan.target.artifacts if rule.role == "library"]
    licenses = [rule for rule in plan.target.artifacts if rule.role == "license" and plan.notices]
    if plan.combination:
        console.warn(plan.combination.caveat)
    if request.vendor and plan.package.carries:
        request = replace(request, vendor=request.vendor.with_carrier(plan.package, cache))
    # The temporary folder may be small, and held in memory.
    with scratch_folder(cache.root if can_write_in(cache.root) else None) as scratch:
        binaries = texts = _published_libraries(plan, libraries, scratch, cache)
        if plan.notices and plan.notices.notices:
            texts = unpack_matching(plan.notices.download, plan.notices.notices, licenses, scratch, cache)
        else:
            console.warn(f"no package of pin {plan.ort} has licence texts; add them before you publish.")

        def stage(layout: Layout) -> Payload:
            staged = stage_artifacts(
                [*libraries, *licenses], layout, of_bundle(plan, cache), binaries=binaries, texts=texts
            )
            staged = add_import_libraries(staged, plan.target.artifacts, layout.runtime)
            return add_headers(staged, plan.target.artifacts, layout.runtime, request.delivery.pins, cache)

        return write_output(request, plan.ort, stage)


def _published_libraries(plan: BundlePlan, rules: Sequence[ArtifactRule], scratch: Path, cache: Cache) -> Path:
    if plan.providers is None:
        return unpack_matching(plan.package.download, plan.package.folder, rules, scratch, cache)
    others = [rule for rule in rules if "_providers_" in rule.pattern]
    own = [rule for rule in rules if rule not in others]
    folder = unpack_matching(plan.package.download, plan.package.folder, own, scratch, cache)
    for file in unpack_matching(plan.providers.download, plan.providers.folder, others, scratch / "2", cache).iterdir():
        rename(file, folder / file.name)
    return folder
