"""Holds the result of `plugin run`, and writes it as text."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from multiep.model.results import Result, Unprinted
from multiep.smoke.compare import Comparison
from multiep.smoke.measure import Selected
from multiep.smoke.report import Device, Latency, ModelInput, ModelRun, PluginResult, State
from multiep.util.console import printable
from multiep.workflows.plugin.devices import DeviceList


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
