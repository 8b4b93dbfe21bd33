"""Tells of the cores that report to their maker. Their strings show that, so no release number is needed."""

from collections.abc import Mapping
from dataclasses import dataclass

from multiep.inspect.facts import Binary


@dataclass(frozen=True)
class Telemetry:
    """A core that uploads usage data to `address`. `fix` says how to stop it."""

    file: str
    address: str
    message: str
    fix: str


def telemetry_in(binaries: Mapping[str, Binary]) -> tuple[Telemetry, ...]:
    """Describe those of the binaries, given by their labels, that upload telemetry."""
    found = []
    for label, core in binaries.items():
        if address := core.ort.telemetry_host:
            message = f"{core.path.name} sends usage data to {address} unless it is told not to."
            switch = core.ort.telemetry_switch
            way = f"Set {switch}=1 in the environment before it loads" if switch else "Call DisableTelemetryEvents"
            found.append(Telemetry(label, address, message, f"{way}, or use a core from `build`, which leaves it out."))
    return tuple(found)
