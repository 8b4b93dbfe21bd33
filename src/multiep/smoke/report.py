"""Holds the result of the smoke test, and writes it as text and JSON."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

from multiep.audit.bundle import Unread, unread_lines
from multiep.audit.findings import listed
from multiep.smoke.compare import Comparison
from multiep.smoke.tensors import Tensor, describe
from multiep.util.console import printable

State: TypeAlias = Literal["ran", "loaded", "not-run", "failed"]
CPU_EP = "CPUExecutionProvider"  # as ONNX Runtime's profile names it
_MATCHES = {True: "matches the CPU EP", False: "DIFFERS", None: "not compared"}


class Verdict(NamedTuple):
    state: State
    reason: str | None = None


@dataclass(frozen=True)
class ProviderResult:
    name: str
    state: State
    reason: str | None = None


@dataclass(frozen=True, kw_only=True)
class Device:
    """One EP on one piece of hardware."""

    index: int
    ep_name: str
    vendor: str  # the EP's
    plugin: str | None  # the registration name; None for an EP of the core's own
    type: str
    hardware_vendor: str
    vendor_id: int
    device_id: int
    metadata: Mapping[str, str]
    options: Mapping[str, str]  # the EP's defaults for it
    hardware_metadata: Mapping[str, str]

    @property
    def title(self) -> str:
        return f"{self.ep_name} on {self.type}"


@dataclass(frozen=True)
class PluginResult:
    name: str
    state: State
    reason: str | None = None
    registered: bool = False
    devices: tuple[Device, ...] = ()

    def to_json(self) -> dict[str, Any]:
        return {**asdict(self), "devices": list(map(asdict, self.devices))}

    def to_text(self) -> str:
        return _line(f"plugin {self.name}", self.state, self.reason)


class Node(NamedTuple):
    name: str
    operator: str


@dataclass(frozen=True)
class Latency:
    """Times in milliseconds. The first run is profiled and warms up, and is not among the others."""

    runs: int
    first: float
    min: float
    median: float
    mean: float
    p90: float
    max: float

    def __str__(self) -> str:
        spread = f"min {self.min:.4g}, 90th percentile {self.p90:.4g}, max {self.max:.4g}; first run {self.first:.4g}"
        return f"median {self.median:.4g} ms of {self.runs} runs ({spread})"


@dataclass(frozen=True)
class ModelRun:
    """One model on one EP or plugin."""

    name: str
    state: State
    reason: str | None = None
    outputs: Sequence[Comparison] = ()
    nodes: Mapping[str, Sequence[Node]] = field(default_factory=dict)  # by the EP that ran them
    latency: Latency | None = None
    is_reference: bool = False  # the CPU EP's own run, in which no node counts as fallen back

    @property
    def cpu_fallback(self) -> Sequence[Node]:
        return () if self.is_reference else self.nodes.get(CPU_EP, ())

    @property
    def largest_difference(self) -> float | None:
        differences = (output.largest_difference for output in self.outputs)
        return max((difference for difference in differences if difference is not None), default=None)

    def details_json(self) -> dict[str, Any]:
        """Return the keys that `smoke` and `plugin run` share."""
        return {
            "state": self.state,
            "reason": self.reason,
            "outputs": list(map(asdict, self.outputs)),
            "nodes": {ep: len(nodes) for ep, nodes in self.nodes.items()},
            "operators": {ep: dict(Counter(node.operator for node in nodes)) for ep, nodes in self.nodes.items()},
            "latency_ms": self.latency and asdict(self.latency),
        }

    def to_json(self) -> dict[str, Any]:
        fallback = [node._asdict() for node in self.cpu_fallback]
        return {
            "name": self.name,
            **self.details_json(),
            "cpu_fallback": fallback,
            "largest_difference": self.largest_difference,
        }

    def node_lines(self) -> Iterator[str]:
        for ep, nodes in self.nodes.items():
            # ONNX Runtime names a fused node after its EP.
            kinds = Counter("compiled" if node.operator.startswith(ep) else node.operator for node in nodes)
            yield f"Nodes on {ep}: {listed((f'{count} {kind}' for kind, count in kinds.most_common()), 6)}"

    def output_lines(self) -> Iterator[str]:
        return (f"Output {output.name}: {_MATCHES[output.matches]} ({output.detail})" for output in self.outputs)

    def lines(self) -> Iterator[str]:
        """Yield a summary, and then the nodes that fell back and the outputs that did not match."""
        total, fallback = sum(map(len, self.nodes.values())), self.cpu_fallback
        facts = [self.reason] if self.reason else []
        if self.latency:
            facts.append(f"nodes: {total}" + ("" if self.is_reference else f", on the CPU: {len(fallback)}"))
            facts += [] if self.largest_difference is None else [f"largest difference {self.largest_difference:.3g}"]
            facts.append(f"{self.latency.median:.4g} ms")
        yield _line(self.name, self.state, "; ".join(facts))
        if fallback:
            kinds = Counter(node.operator for node in fallback).most_common()
            yield f"  Fell back to the CPU: {listed((f'{count} {kind}' for kind, count in kinds), 8)}"
        for output, line in zip(self.outputs, self.output_lines(), strict=True):
            yield from [f"  {line}"] if not output.matches and not self.is_reference else ()


@dataclass(frozen=True)
class ModelResult:
    """One of the user's models, with the CPU EP's run first."""

    name: str
    runs: Sequence[ModelRun]
    inputs: Mapping[str, Tensor] = field(default_factory=dict)

    def to_json(self) -> dict[str, Any]:
        return {"name": self.name, "inputs": inputs_json(self.inputs), "runs": [run.to_json() for run in self.runs]}

    def to_text(self) -> str:
        inputs = listed((f"{name} {describe(tensor)}" for name, tensor in self.inputs.items()), 4)
        heading = f"model {self.name}" + (f", with {inputs}" if inputs else "")
        return "\n".join(map(printable, [heading, *(f"  {line}" for run in self.runs for line in run.lines())]))


def inputs_json(inputs: Mapping[str, Tensor]) -> list[dict[str, Any]]:
    return [{"name": name, "type": tensor.dtype.name, "shape": list(tensor.shape)} for name, tensor in inputs.items()]


@dataclass(frozen=True)
class SmokeResult:
    version: str | None
    runner: str | None
    providers: tuple[ProviderResult, ...]
    plugins: tuple[PluginResult, ...] = ()
    models: tuple[ModelResult, ...] = ()
    not_checked: tuple[Unread, ...] = ()

    @property
    def ok(self) -> bool:
        """Say whether nothing failed, which also holds when nothing could run."""
        states = [*(ep.state for ep in self.providers), *(plugin.state for plugin in self.plugins)]
        return "failed" not in (*states, *(run.state for model in self.models for run in model.runs))

    def to_json(self) -> dict[str, Any]:
        providers = [asdict(provider) for provider in self.providers]
        return {
            "schema": 1,
            "ok": self.ok,
            "version": self.version,
            "runner": self.runner,
            "providers": providers,
            "plugins": [plugin.to_json() for plugin in self.plugins],
            **({"models": [model.to_json() for model in self.models]} if self.models else {}),
            **({"not_checked": list(map(asdict, self.not_checked))} if self.not_checked else {}),
        }

    def to_text(self) -> str:
        providers = (_line(provider.name, provider.state, provider.reason) for provider in self.providers)
        others = [*(plugin.to_text() for plugin in self.plugins), *(model.to_text() for model in self.models)]
        return "\n".join([*providers, *others, *map(printable, unread_lines(self.not_checked))])


def _line(name: str, state: State, reason: str | None) -> str:
    return printable(f"{name}: {state.replace('-', ' ')}{f' ({reason})' if reason else ''}")
