"""Wraps an OrtEnv in a helper process, and adds EPs to the options of its sessions."""

from collections.abc import Mapping, Sequence

from multiep.audit.facts import Binary
from multiep.model.declarations import ExecutionProvider
from multiep.plugin.library import Plugin
from multiep.smoke.attempt import ADDING, Attempt
from multiep.smoke.ortapi import API_VERSION, PLUGIN_API_VERSION, Ort, pointers
from multiep.smoke.remote import RefusedError, Remote
from multiep.smoke.report import Device

CANNOT_ADD = "its declaration has no `export`, `append_by_name` or `options_api` to add it with"
_TYPES = {0: "CPU", 1: "GPU", 2: "NPU"}
_LOW_HALF = 0xFFFFFFFF  # of a register, when a function returns 32 bits
_LOG_ERRORS_ONLY = 3


class Environment:
    """The environment of a core of any release. Its methods keep the attempt's stage up to date."""

    _api_version = API_VERSION

    def __init__(self, remote: Remote, core: Binary, attempt: Attempt) -> None:
        self.ort, self._core, self._attempt = Ort(remote, core.path, self._api_version), core, attempt
        attempt.stage, attempt.version = "starting ONNX Runtime", self.ort.version
        self.pointer = self.ort.make("CreateEnv", _LOG_ERRORS_ONLY, b"multiep")
        self.ort.call("DisableTelemetryEvents", self.pointer)

    def session_options(self, *, cpu_fallback: bool) -> int:
        options = self.ort.make("CreateSessionOptions")
        if not cpu_fallback:
            self.ort.call("AddSessionConfigEntry", options, b"session.disable_cpu_ep_fallback", b"1")
        return options

    def add_provider(self, options: int, ep: ExecutionProvider) -> None:
        """Add one of the core's own EPs to a session's options, in the way that its declaration gives."""
        ort, self._attempt.stage = self.ort, ADDING
        ort.call("DisableMemPattern", options)  # DirectML insists
        if ep.append_by_name:
            name, settings = ep.append_by_name
            keys, values = ort.strings(settings), ort.strings(settings.values())
            ort.call("SessionOptionsAppendExecutionProvider", options, name.encode(), keys, values, len(settings))
        elif ep.options_api and ep.export not in self._core.exports:
            defaults = ort.make(f"Create{ep.options_api}ProviderOptions")
            ort.call(f"SessionOptionsAppendExecutionProvider_{ep.options_api}_V2", options, defaults)
        elif ep.export:
            ort.call_export(ep.export, options, ep.export_argument)
        else:
            raise RefusedError(CANNOT_ADD)

    def close(self) -> None:
        """Release the environment. Its sessions must be closed first."""
        self._attempt.stage = "shutting down"
        self.ort.release("Env", self.pointer)


class PluginEnvironment(Environment):
    """The environment of a core that can register plugins, with the devices that it then has."""

    _api_version = PLUGIN_API_VERSION

    def __init__(self, remote: Remote, core: Binary, attempt: Attempt) -> None:
        super().__init__(remote, core, attempt)
        self._registered: list[str] = []
        self._known: dict[int, Device] = {}
        self._discover(None)

    @property
    def devices(self) -> list[Device]:
        return list(self._known.values())

    def register(self, plugin: Plugin) -> list[Device]:
        """Register a plugin, and return the devices that it adds."""
        self._attempt.stage = f"registering {plugin.library.name}"
        self.ort.call(
            "RegisterExecutionProviderLibrary", self.pointer, plugin.name.encode(), self.ort.path(plugin.library)
        )
        self._registered.append(plugin.name)
        self._discover(plugin.name)
        return [device for device in self.devices if device.plugin == plugin.name]

    def add_devices(self, options: int, devices: Sequence[Device], settings: Mapping[str, str]) -> None:
        """Add one EP to a session's options. The devices must all be that EP's."""
        self._attempt.stage = f"adding {devices[0].ep_name}"
        by_index = {device.index: pointer for pointer, device in self._known.items()}
        chosen = pointers(by_index[device.index] for device in devices)
        pairs = self.ort.strings(settings), self.ort.strings(settings.values()), len(settings)
        self.ort.call("SessionOptionsAppendExecutionProvider_V2", options, self.pointer, chosen, len(devices), *pairs)

    def close(self) -> None:
        """Unregister the plugins first. One that crashes here would do so in an application too."""
        self._attempt.stage = "shutting down"
        for name in reversed(self._registered):
            self.ort.call("UnregisterExecutionProviderLibrary", self.pointer, name.encode())
        super().close()

    def _discover(self, plugin: str | None) -> None:
        first = self.ort.remote.put(bytes(8))
        count = self.ort.make("GetEpDevices", self.pointer, first)
        for index, pointer in enumerate(self.ort.array(self.ort.remote.pointer_at(first), count)):
            if pointer not in self._known:
                self._known[pointer] = self._describe(pointer, index, plugin)

    def _describe(self, pointer: int, index: int, plugin: str | None) -> Device:
        invoke, text = self.ort.invoke, self.ort.remote.text
        hardware = invoke("EpDevice_Device", pointer)
        kind = invoke("HardwareDevice_Type", hardware) & _LOW_HALF
        return Device(
            index=index,
            ep_name=text(invoke("EpDevice_EpName", pointer)),
            vendor=text(invoke("EpDevice_EpVendor", pointer)),
            plugin=plugin,
            type=_TYPES.get(kind, f"type {kind}"),
            hardware_vendor=text(invoke("HardwareDevice_Vendor", hardware)),
            vendor_id=invoke("HardwareDevice_VendorId", hardware) & _LOW_HALF,
            device_id=invoke("HardwareDevice_DeviceId", hardware) & _LOW_HALF,
            metadata=self._pairs(invoke("EpDevice_EpMetadata", pointer)),
            options=self._pairs(invoke("EpDevice_EpOptions", pointer)),
            hardware_metadata=self._pairs(invoke("HardwareDevice_Metadata", hardware)),
        )

    def _pairs(self, pointer: int) -> dict[str, str]:
        ort, results = self.ort, self.ort.remote.put(bytes(24))
        ort.invoke("GetKeyValuePairs", pointer, results, results + 8, results + 16)
        *columns, count = ort.array(results, 3)
        keys, values = (map(ort.remote.text, ort.array(column, count)) for column in columns)
        return dict(sorted(zip(keys, values, strict=True)))
