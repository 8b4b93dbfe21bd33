"""The `package` command, which packages folders of libraries from anywhere."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from multiep.acquire.published import unpack_matching
from multiep.audit.bundle import unread_lines
from multiep.audit.suppliers import runtime_of
from multiep.fit.gpu_code import check_pruning
from multiep.model.target import Target
from multiep.package.output_folder import check_output_folder
from multiep.pins.store import ORT
from multiep.pins.terms import require_acceptance
from multiep.plugin.files import PluginFiles, plugin_files_for
from multiep.plugin.library import read_plugin
from multiep.plugin.spec import PluginPath, PluginSpec
from multiep.stage.folder import stage_folder
from multiep.stage.folder_contents import FolderContents, examine
from multiep.stage.plugins import add_plugins, require_fitting_core
from multiep.util import console
from multiep.util.errors import ToolError, UsageError
from multiep.util.files import check_output
from multiep.util.scratch import scratch_folder
from multiep.workflows.deliver import Delivery, Packaged, deliver
from multiep.workflows.packs.check import check_packs
from multiep.workflows.packs.write import PackagedPacks, report_index, write_packs
from multiep.workflows.verify import verify_staged

_POINTER = """ONNX Runtime is under the MIT licence, copyright Microsoft Corporation.
The folder that this package was made from had no licence texts.
They are LICENSE and ThirdPartyNotices.txt at https://github.com/microsoft/onnxruntime/tree/v{}
"""


def package_folders(
    folders: Sequence[Path],
    targets: Sequence[Target],
    delivery: Delivery,
    *,
    with_vendor: bool,
    accept_licenses: Sequence[str],
) -> Packaged:
    """Package one folder for each target, or one folder that holds them all."""
    has_shared_package = any(kind.holds_several_platforms for kind in delivery.formats)
    _check(folders, targets, has_shared_package)
    check_output_folder(delivery.out)
    if delivery.options.packs:
        if len(targets) > 1:
            raise UsageError(
                "--packs takes one target at a time.", "Run it for each. Packs of one base share an --out."
            )
        check_packs(targets[0], None, delivery.out, delivery.formats, delivery.options, delivery.criteria.gpus)
    if delivery.prune_gpu_code:
        check_pruning(targets)
    plugins = {target: _plugins_for(target, targets, delivery) for target in targets}
    brought = {path.resolve() for listed in plugins.values() for plugin in listed for path, _ in plugin.files.values()}
    pairs = zip(folders if len(folders) > 1 else [*folders] * len(targets), targets, strict=True)
    found = [examine(folder, target, with_vendor=with_vendor, plugins=brought) for folder, target in pairs]
    for contents in found:
        require_fitting_core(
            contents.version, plugins[contents.target], "Package another core, or leave the plugin out."
        )
    versions = sorted({contents.version for contents in found})
    if len(versions) > 1 and has_shared_package:
        raise UsageError(f"One package cannot hold {' and '.join(versions)}.", "Package each release by itself.")
    runtimes = (runtime_of(binary) for contents in found for binary in contents.vendors.values())
    kinds, pins = sorted({runtime.pin for runtime in runtimes if runtime}), delivery.pins
    vendor_pins = {kind: pins.component(kind, names[0]) for kind in kinds if (names := pins.names(kind))}
    require_acceptance(vendor_pins.values(), accept_licenses)

    with scratch_folder() as scratch:
        checks = []
        for contents in found:
            name = contents.target.name
            complete = _with_license_texts(contents, scratch / "texts" / name, delivery)
            staged = add_plugins(stage_folder(complete, vendor_pins, scratch / name), plugins[contents.target])
            checks.append(
                verify_staged(staged, delivery.criteria, delivery.why_no_smoke, prune=delivery.prune_gpu_code)
            )
        payloads = [payload for checked in checks for payload in checked.payloads]
        if kinds:  # so that a platform without vendor libraries joins the others in a package for several
            payloads = [replace(payload, variant="with-vendor") for payload in payloads]
        for payload in () if delivery.formats else payloads:  # each becomes a folder, in place of the one that is there
            check_output("--out", delivery.out / payload.name, folders)
        is_split = delivery.options.packs
        packaged = write_packs(checks[0], delivery.out, delivery) if is_split else deliver(payloads, delivery)
    for checked in checks:
        checked.report_sizes()
    report_index(packaged.index if isinstance(packaged, PackagedPacks) else None)
    unread = sorted({item for contents in found for item in contents.unread})
    if unread:
        console.warn("\n".join(["what could not be read was left out.", *unread_lines(unread)]))
    telemetry = [core for checked in checks for core in checked.telemetry]
    return replace(packaged, version=versions[0], not_checked=unread, telemetry=telemetry)


def _check(folders: Sequence[Path], targets: Sequence[Target], has_shared_package: bool) -> None:
    if not targets or len(folders) not in (1, len(targets)):
        raise UsageError("Give one --target for each folder, in the same order.", "Or one folder that holds them all.")
    if len({target.platform.name if has_shared_package else target.name for target in targets}) < len(targets):
        raise UsageError("A package has one core for each platform.", "Package those targets one by one.")
    for folder in (folder for folder in folders if not folder.is_dir()):
        raise UsageError(f"{folder} is not a folder.", "Name the folder that has onnxruntime's library.")


def _plugins_for(target: Target, targets: Sequence[Target], delivery: Delivery) -> list[PluginFiles]:
    """Give a target the plugins that it can load. One that no target can load goes to all, and is refused there."""

    def belongs(choice: PluginSpec) -> bool:
        if not isinstance(choice, PluginPath):
            return True
        binary = read_plugin(choice.library)
        return binary.is_for(target.platform) or not any(binary.is_for(other.platform) for other in targets)

    chosen = list(filter(belongs, delivery.plugins))
    return plugin_files_for(target, chosen, delivery.criteria, delivery.pins, delivery.cache)


def _with_license_texts(contents: FolderContents, scratch: Path, delivery: Delivery) -> FolderContents:
    if contents.has_license_texts:
        return contents
    texts = {f"licenses/{path.name}": (path, "license") for path in _license_texts(contents, scratch, delivery)}
    return replace(contents, others={**contents.others, **texts})


def _license_texts(contents: FolderContents, scratch: Path, delivery: Delivery) -> list[Path]:
    """Take the texts from the smallest published package of the release, or else write a note on where they are."""
    pins = (pin for pin in map(delivery.pins.ort, delivery.pins.names(ORT)) if pin.version == contents.version)
    published = [package for pin in pins for package in pin.published if package.notices]
    rules = [rule for rule in contents.target.artifacts if rule.role == "license"]
    if package := min(published, key=lambda package: package.download.size or 0, default=None):
        try:
            folder = unpack_matching(package.download, str(package.notices), rules, scratch, delivery.cache)
            return [folder / rule.pattern for rule in rules]
        except ToolError as error:
            console.step(error.message)
    console.warn("the folder has no licence texts; put LICENSE and ThirdPartyNotices.txt there before you publish.")
    scratch.mkdir(parents=True, exist_ok=True)
    (scratch / "NOTICE.txt").write_text(_POINTER.format(contents.version), encoding="utf-8", newline="\n")
    return [scratch / "NOTICE.txt"]
