"""Holds what an audit found, as plain data for the views and for the rules about the whole."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from multiep.audit.criteria import Criteria
from multiep.audit.facts import Binary
from multiep.audit.findings import Finding
from multiep.audit.needs import Need, Requirement, requirements
from multiep.audit.summary import Overview, ResolvedImport, Saving, SeenApplication
from multiep.nvidia.support import is_nvidias


@dataclass(frozen=True)
class Results:
    path: Path  # what was audited
    criteria: Criteria
    files: Mapping[str, Binary] = field(default_factory=dict)  # by their paths in the bundle
    neighbours: Mapping[str, Binary] = field(default_factory=dict)  # an application's other binaries, in outline
    applications: tuple[SeenApplication, ...] = ()
    dependencies: Mapping[str, Sequence[ResolvedImport]] = field(default_factory=dict)
    floors: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    bundles: tuple[Overview, ...] = ()
    reasons: Mapping[str, str] = field(default_factory=dict)  # why each file is there
    savings: tuple[Saving, ...] = ()
    needs: tuple[Need, ...] = ()
    findings: tuple[Finding, ...] = ()
    ignored: tuple[Finding, ...] = ()

    @property
    def requires(self) -> tuple[Requirement, ...]:
        return tuple(requirements(self.needs))

    @property
    def uses_cuda(self) -> bool:
        runtimes = [need.supplier.runtime for need in self.needs]
        runtimes += [use.runtime for bundle in self.bundles for use in bundle.runtimes]
        has_code = any(binary.gpu_code for binary in self.files.values())
        return has_code or any(runtime and is_nvidias(runtime.name) for runtime in runtimes)

    @property
    def subject(self) -> str:
        return self.path.name

    @property
    def ok(self) -> bool:
        return all(finding.severity != "error" for finding in self.findings)
