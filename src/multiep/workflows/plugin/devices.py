"""Lists the devices that a core has once some plugins are registered."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from multiep.audit.facts import FIRST_PLUGIN_ORT
from multiep.model.results import Result, printed_property
from multiep.smoke.attempt import Attempt
from multiep.smoke.environment import PluginEnvironment
from multiep.smoke.plugins import try_plugin
from multiep.smoke.remote import Remote
from multiep.smoke.report import Device, PluginResult
from multiep.util.console import printable
from multiep.util.errors import CheckError
from multiep.util.versions import is_older
from multiep.workflows.plugin.core_selector import PluginTestSetup


class DeviceList(Result, frozen=True):
    version: str | None
    runner: str | None
    plugins: Sequence[PluginResult]
    devices: Sequence[Device] = ()
    reason: str | None = None  # why nothing could be listed

    @printed_property
    def ok(self) -> bool:
        return all(plugin.state != "failed" for plugin in self.plugins)

    @property
    def heading(self) -> str:
        return f"ONNX Runtime {self.version or 'of an unknown release'} ({self.runner or f'not run: {self.reason}'})"

    def to_text(self) -> str:
        devices = (printable(line) for device in self.devices for line in _lines(device))
        return "\n".join([self.heading, *(plugin.to_text() for plugin in self.plugins), *devices])


def list_devices(setup: PluginTestSetup) -> DeviceList:
    """Register each plugin alone first, so that a failure names its plugin and spoils no other, and then all."""
    core = setup.core
    results = [try_plugin(plugin, core, run=False) for plugin in setup.plugins]
    if core.why_not_runnable:
        return DeviceList(core.version, None, results, reason=core.why_not_runnable)
    if core.version and is_older(core.version, FIRST_PLUGIN_ORT):
        if not results:
            message = f"ONNX Runtime {core.version} is too old for plugins, which need {FIRST_PLUGIN_ORT} or later."
            raise CheckError(message, "Use a later core.")
        return DeviceList(core.version, core.runner_name, results)
    sound = [plugin for plugin, result in zip(setup.plugins, results, strict=True) if result.state == "loaded"]
    devices: list[Device] = []

    def steps(remote: Remote, attempt: Attempt) -> None:
        environment = PluginEnvironment(remote, core.binary, attempt)
        for plugin in sound:
            environment.register(plugin)
        devices.extend(environment.devices)
        environment.close()

    if failure := core.attempt(steps).failure:
        if any(result.state == "failed" for result in results) and not sound:
            return DeviceList(core.version, core.runner_name, results)
        fix = "Each of these plugins registers alone, so use them one at a time." if sound else "Run `inspect` on it."
        raise CheckError(f"ONNX Runtime could not list its devices: {failure}", fix)
    results = [
        replace(result, devices=tuple(device for device in devices if device.plugin == result.name))
        for result in results
    ]
    return DeviceList(core.version, core.runner_name, results, devices)


def _lines(device: Device) -> Iterator[str]:
    origin = f"plugin {device.plugin}" if device.plugin else "built in"
    yield f"{device.index}: {device.ep_name} by {device.vendor} ({origin})"
    identity = f"{device.vendor_id:04x}:{device.device_id:04x}"
    yield "     " + " ".join(filter(None, (device.type, device.hardware_vendor, identity)))
    for prefix, pairs in (("", device.metadata), ("option ", device.options), ("hardware ", device.hardware_metadata)):
        yield from (f"     {prefix}{key} = {value}" for key, value in pairs.items())
