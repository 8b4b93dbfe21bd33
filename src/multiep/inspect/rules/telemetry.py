"""Tells of a core that reports to its maker."""

from collections.abc import Iterator

from multiep.inspect.findings import Finding
from multiep.inspect.resolved import ResolvedBundle
from multiep.inspect.telemetry import telemetry_in


def telemetry(resolved: ResolvedBundle) -> Iterator[Finding]:
    for core in telemetry_in({resolved.bundle.label(binary.path): binary for binary in resolved.bundle.binaries}):
        yield Finding("telemetry", core.file, core.message, core.fix)
