"""Fills a target's output folder, from binaries that `build` has compiled or `bundle` has unpacked."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from multiep.audit.summary import Telemetry
from multiep.fit.gpu_code import check_pruning
from multiep.model.layout import Layout
from multiep.model.manifest import encode_manifest
from multiep.model.options.vendor import VendorOptions
from multiep.model.payload import Payload
from multiep.model.target import Target
from multiep.nvidia.gpus import parse_gpus
from multiep.package.archives import build_files
from multiep.package.licenses import write_license_lists
from multiep.package.output_folder import check_output_folder
from multiep.package.write import write_packages
from multiep.plan.versions import Versions
from multiep.plugin.files import PluginFiles, plugin_files_for
from multiep.smoke.report import SmokeResult
from multiep.stage.plugins import add_plugins, require_fitting_core
from multiep.stage.publish import check_destination, fresh_output
from multiep.stage.vendor import add_vendor_libraries
from multiep.vendor.spec import VendorSpec, make_vendor_spec, runtime_kinds
from multiep.workflows.deliver import Delivery
from multiep.workflows.packs.check import check_packs
from multiep.workflows.packs.write import report_index, write_packs
from multiep.workflows.verify import verify_staged


@dataclass(frozen=True)
class OutputRequest:
    """A delivery for one target, with the vendor libraries to gather and the plugins' files."""

    delivery: Delivery
    layout: Layout
    vendor: VendorSpec | None
    plugins: Sequence[PluginFiles]


@dataclass(frozen=True)
class Outcome:
    """The result of `build` or `bundle`. With --configure-only there is a log and nothing else."""

    target: Target
    ort: str
    folder: Path | None = None
    manifest: Path | None = None
    packages: tuple[Path, ...] = ()
    smoke: SmokeResult | None = None
    log: Path | None = None
    index: Path | None = None  # with `--packs`
    telemetry: Sequence[Telemetry] = ()

    def to_json(self) -> dict[str, Any]:
        paths = {"folder": self.folder, "manifest": self.manifest, "log": self.log, "index": self.index}
        return {
            "schema": 1,
            "ok": True,
            "target": self.target.name,
            "ort": self.ort,
            **{key: path and str(path) for key, path in paths.items()},
            "packages": list(map(str, self.packages)),
            "smoke": self.smoke and self.smoke.to_json(),
            "telemetry": list(map(asdict, self.telemetry)),
        }

    def to_text(self) -> str:
        if self.folder is None:
            return f"Configured {self.target.name}. The log is {self.log}"
        return "\n".join(map(str, filter(None, [*(self.packages or [self.folder]), self.index])))


def request_output(delivery: Delivery, target: Target, versions: Versions, options: VendorOptions) -> OutputRequest:
    """Check all that can be checked before a compile or a large download."""
    layout, pins, cache, vendor = Layout(delivery.out / target.name, target), delivery.pins, delivery.cache, None
    check_destination(layout)
    if delivery.formats and not delivery.options.packs:
        check_output_folder(layout.packages)
    if options.prune_gpu_code:
        check_pruning([target])
    if options.with_vendor:
        vendor = make_vendor_spec(target.platform, runtime_kinds(target.providers), versions, options, pins, cache)
        for kind in delivery.formats:
            kind.check_options(delivery.options, "with-vendor")
    criteria = replace(delivery.criteria, gpus=parse_gpus(options.gpus), one_build=True)
    if delivery.options.packs:
        check_packs(target, versions.ort, layout.packs, delivery.formats, delivery.options, criteria.gpus)
    plugins = plugin_files_for(target, delivery.plugins, criteria, pins, cache)
    if versions.ort:
        require_fitting_core(versions.ort, plugins, "Choose another release with --ort; `pins` lists them.")
    delivery = replace(delivery, criteria=criteria, prune_gpu_code=options.prune_gpu_code)
    return OutputRequest(delivery, layout, vendor, plugins)


def write_output(request: OutputRequest, ort: str, stage: Callable[[Layout], Payload]) -> Outcome:
    """Stage, verify and package in a fresh folder, which takes the final name only if all of that succeeds."""
    delivery, final = request.delivery, request.layout
    gathering = partial(add_vendor_libraries, cache=delivery.cache, workload=delivery.criteria.workload)
    add_vendor = partial(gathering, spec=request.vendor) if request.vendor else None
    with fresh_output(final) as layout:
        staged = stage(layout)
        for name, content in build_files(staged).items():
            (layout.runtime / name).parent.mkdir(parents=True, exist_ok=True)
            (layout.runtime / name).write_bytes(content)
        staged = add_plugins(staged, request.plugins)
        checked = verify_staged(staged, delivery.criteria, delivery.why_no_smoke, add_vendor, delivery.prune_gpu_code)
        write_license_lists(checked.payloads[-1], layout, delivery.pins)
        layout.manifest.parent.mkdir()
        layout.manifest.write_bytes(encode_manifest(checked.payloads[-1].manifest))
        if delivery.options.packs:
            packs = write_packs(checked, final.packs, delivery)
            placed, index = tuple(packs.packages), packs.index
        else:
            placed, index = tuple(write_packages(final.packages, checked.payloads, delivery)), None
    checked.report_sizes()
    report_index(index)
    return Outcome(
        final.target, ort, final.root, final.manifest, placed, checked.smoke, index=index, telemetry=checked.telemetry
    )
