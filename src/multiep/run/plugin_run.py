"""`plugin run` chooses plugins' devices, runs a model on them, and compares it with the CPU EP."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from multiep.audit.findings import listed
from multiep.core import console
from multiep.core.console import printable
from multiep.core.errors import UsageError
from multiep.core.options import PluginRunOptions
from multiep.core.results import Result, Unprinted
from multiep.run.inputs import read_given
from multiep.run.measure import ModelDriver, Selected, on_devices
from multiep.run.plugin_devices import DeviceList, PluginTestSetup, list_devices
from multiep.run.plugins import Plugin
from multiep.run.report import CPU_EP, Comparison, Device, Latency, ModelInput, ModelRun, PluginResult, State, inputs_of
from multiep.run.smoke import NO_DEVICE


def select(devices: Sequence[Device], plugins: Sequence[str], options: PluginRunOptions) -> list[Selected]:
    # Only a device tells an EP's name, so an unknown name may be that of a plugin with none.
    idle = set(plugins) - {device.plugin for device in devices}
    for name in (*options.eps, *options.ep_options):
        if name and not idle and not any(_is_named(device, name) for device in devices):
            raise UsageError(f"No EP or plugin here is called '{name}'.", _choices(devices))
    slots = _by_index(devices, options) if options.devices else _by_name(devices, options.eps, plugins)
    if any(options.option_groups[len(slots) :]):
        message = f"There are {len(options.option_groups)} groups of options, and {len(slots)} EPs to take them."
        raise UsageError(message, "Give one group for each EP, in the same order; a group may be empty.")
    selected = []
    for slot, group in zip(slots, [*options.option_groups, *[{}] * len(slots)], strict=False):
        if slot:
            named = (pairs for name, pairs in options.ep_options.items() if name and _is_named(slot[0], name))
            layers = (options.ep_options.get("", {}), group, *named)
            selected.append(Selected(slot, {key: value for layer in layers for key, value in layer.items()}))
    names = [selection.ep_name for selection in selected]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise UsageError(f"{twice} is chosen twice, and a session can have it once.", "Choose one with --device INDEX.")
    for name in (key for key in options.ep_options if key and any(_is_named(device, key) for device in devices)):
        if not any(_is_named(selection.devices[0], name) for selection in selected):
            raise UsageError(f"There are options for {name}, which is not chosen.", "Choose it, or leave those out.")
    return selected


def with_pinned_options(selection: Selected, plugins: Sequence[Plugin]) -> Selected:
    """Give a device the options that its plugin's pin has for it, unless the user has given any."""
    device = selection.devices[0]
    pinned = next((plugin.options.get(device.type) for plugin in plugins if plugin.name == device.plugin), None)
    return Selected(selection.devices, selection.options or pinned or {})


def _by_name(devices: Sequence[Device], names: Sequence[str], plugins: Sequence[str]) -> list[list[Device]]:
    """Take each EP's first device, since many take only one. An EP with none keeps its place, for its options."""
    if names:
        ordered = sorted(devices, key=lambda device: device.plugin is None)  # a plugin may share a built-in EP's name
        return [[device for device in ordered if _is_named(device, name)][:1] for name in names]
    return [[device for device in devices if device.plugin == name][:1] for name in plugins]


def _by_index(devices: Sequence[Device], options: PluginRunOptions) -> list[list[Device]]:
    known, by_ep = {device.index: device for device in devices}, dict[tuple[str, str | None], list[Device]]()
    for index in dict.fromkeys(options.devices):
        if index not in known:
            raise UsageError(f"There is no device {index}.", _choices(devices))
        device = known[index]
        if options.eps and not any(_is_named(device, name) for name in options.eps):
            raise UsageError(f"Device {index} is of {device.ep_name}, which is not named.", "Name it too, or no EP.")
        by_ep.setdefault((device.ep_name, device.plugin), []).append(device)
    slots = list(by_ep.values())
    return [next((slot for slot in slots if _is_named(slot[0], name)), []) for name in options.eps] or slots


def _is_named(device: Device, name: str) -> bool:
    return name.lower() in (device.ep_name.lower(), (device.plugin or "").lower())


def _choices(devices: Sequence[Device]) -> str:
    return f"The devices are: {'; '.join(f'{device.index} ({device.title})' for device in devices) or 'none'}"


@dataclass(frozen=True)
class SelectedEp:
    ep_name: str
    devices: Sequence[int]
    options: Mapping[str, str]


class RunResult(Result, frozen=True, kw_only=True):
    """A model's run on the selected devices. `nodes` counts the nodes that each EP ran, and `operators` by operator."""

    ok: bool
    version: str | None
    runner: str | None
    plugins: Sequence[PluginResult]
    devices: Sequence[Device]
    state: State
    reason: str | None
    selected: Sequence[SelectedEp]
    inputs: Sequence[ModelInput]
    outputs: Sequence[Comparison]
    nodes: Mapping[str, int]
    operators: Mapping[str, Mapping[str, int]]
    latency_ms: Latency | None
    cpu_latency_ms: Latency | None
    heading: Unprinted[str]
    run: Unprinted[ModelRun]

    @classmethod
    def of(
        cls,
        listing: DeviceList,
        run: ModelRun,
        selected: Sequence[Selected] = (),
        inputs: Sequence[ModelInput] = (),
        cpu: Latency | None = None,
    ) -> "RunResult":
        return cls(
            ok=run.state != "failed",
            version=listing.version,
            runner=listing.runner,
            plugins=listing.plugins,
            devices=listing.devices,
            state=run.state,
            reason=run.reason,
            selected=[SelectedEp(ep.ep_name, [device.index for device in ep.devices], ep.options) for ep in selected],
            inputs=inputs,
            outputs=run.outputs,
            nodes=run.nodes,
            operators=run.operators,
            latency_ms=run.latency_ms,
            cpu_latency_ms=cpu,
            heading=listing.heading,
            run=run,
        )

    def to_text(self) -> str:
        return "\n".join(map(printable, self._lines()))

    def _lines(self) -> Iterator[str]:
        yield self.heading
        yield from (plugin.to_text() for plugin in self.plugins)
        types = {device.index: device.type for device in self.devices}
        for ep in self.selected:
            devices = ", ".join(f"{index} ({types[index]})" for index in ep.devices)
            options = "".join(f" {key}={value}" for key, value in ep.options.items())
            yield f"Chosen: {ep.ep_name} on device {devices}{options}"
        yield from (f"Input {each.name}: {each.description}" for each in self.inputs)
        yield from self.run.node_lines()
        yield from self.run.output_lines()
        times = {"Latency": self.latency_ms, "CPU EP alone": self.cpu_latency_ms}
        yield from (f"{title}: {latency}" for title, latency in times.items() if latency)
        yield f"Result: {self.state.replace('-', ' ')}" + (f" ({self.reason})" if self.reason else "")


def run_model(model: Path, setup: PluginTestSetup, options: PluginRunOptions) -> RunResult:
    read_given(options)  # a bad file is refused before anything runs
    if not setup.plugins and not options.eps and not options.devices:
        raise UsageError("There is no plugin to run the model on.", "Add --plugin LIB, or a --core that ships one.")
    listing, core = list_devices(setup), setup.core

    def result(state: State, reason: str) -> RunResult:
        return RunResult.of(listing, ModelRun(model.name, state, reason))

    if not listing.ok:
        return result("failed", "a plugin does not register")
    if core.why_not_runnable:
        return result("not-run", core.why_not_runnable)
    selected = select(listing.devices, [plugin.name for plugin in listing.plugins], options)
    selected = [with_pinned_options(selection, setup.plugins) for selection in selected]
    if not selected:
        if any(plugin.registered for plugin in listing.plugins):
            return result("loaded", NO_DEVICE)
        return result("not-run", "no plugin could be registered")

    names = [selection.ep_name for selection in selected]
    plugins = [plugin for plugin, tried in zip(setup.plugins, listing.plugins, strict=True) if tried.registered]
    with ModelDriver(model, core, options, check_names=True) as driver:
        cpu = _cpu_latency(model, driver) if options.compare else None
        console.step(f"Running on {listed(names)}")
        found = driver.run(on_devices(core, plugins, selected, options, options.cpu_fallback))
        run = driver.judge(model.name, found, cpu_is_chosen=CPU_EP in names)
    if found.attempt.failure:
        return RunResult.of(listing, run, selected)
    return RunResult.of(listing, run, selected, inputs_of(found.inputs), cpu)


def _cpu_latency(model: Path, driver: ModelDriver) -> Latency | None:
    console.step("Running on the CPU EP, for comparison")
    reference = driver.run_on_cpu()
    if reference.attempt.failure:
        raise UsageError(
            f"The CPU EP cannot run {model.name}: {reference.attempt.failure}",
            "If random inputs do not suit it, give --dim or --input. If only a plugin can run it, add --no-compare.",
        )
    return reference.latency
