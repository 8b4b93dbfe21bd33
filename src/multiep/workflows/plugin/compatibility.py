"""Loads one plugin binary into each pinned release of ONNX Runtime."""

from collections.abc import Sequence

from msgspec.structs import asdict

from multiep.audit.facts import FIRST_PLUGIN_ORT, too_old
from multiep.model.results import Result, printed_property
from multiep.pins.store import ORT
from multiep.plugin.library import read_plugin
from multiep.smoke.plugins import try_plugin
from multiep.smoke.report import PluginResult
from multiep.util import console
from multiep.util.errors import CheckError, UsageError
from multiep.util.versions import is_older
from multiep.workflows.plugin.core_selector import CoreSelector


class CheckedRelease(PluginResult, frozen=True, kw_only=True):
    ort: str  # the pin


class Compatibility(Result, frozen=True):
    library: str
    platform: str
    runner: str | None
    releases: Sequence[CheckedRelease]

    @printed_property
    def ok(self) -> bool:
        return all(result.state != "failed" for result in self.releases)

    def to_text(self) -> str:
        rows = [("ORT", "Registers", "Devices", "Result")]
        for result in self.releases:
            registers = "yes" if result.registered else "-" if result.state == "not-run" else "no"
            count = str(len(result.devices)) if result.registered else "-"
            rows.append((result.ort, registers, count, f"{result.state.replace('-', ' ')}: {result.reason}"))
        width = max(len(row[0]) for row in rows)
        table = (console.printable(f"{a:<{width}}  {b:<9}  {c:<7}  {d}") for a, b, c, d in rows)
        return "\n".join([f"{self.library} on {self.platform} ({self.runner or 'not run'})", *table])


def check_releases(selector: CoreSelector, named: Sequence[str]) -> Compatibility:
    platform, pins = selector.platform, selector.pins
    plugin = selector.choices[0].plugin(platform, selector.cache)
    try:
        read_plugin(plugin.library)  # before any core is downloaded
    except UsageError as error:
        raise CheckError(error.message, error.fix) from error
    recent = [name for name in reversed(pins.names(ORT)) if not is_older(pins.ort(name).version, FIRST_PLUGIN_ORT)]
    releases, runner = {}, None
    for name, pin in {name: pins.ort(name) for name in named or recent}.items():
        if message := too_old(pin.version, plugin.name, plugin.oldest_ort):
            releases[name] = PluginResult(plugin.name, "failed" if named else "not-run", message)
        elif not any(package.platform == platform.name for package in pin.published):
            releases[name] = PluginResult(plugin.name, "not-run", f"the pin has no published core for {platform.name}")
        else:
            console.step(f"Trying ONNX Runtime {name}")
            with selector.setup(selector.published(name)) as setup:
                releases[name], runner = try_plugin(plugin, setup.core), setup.core.runner_name
    checked = [CheckedRelease(ort=name, **asdict(result)) for name, result in releases.items()]
    return Compatibility(plugin.library.name, platform.name, runner, checked)
