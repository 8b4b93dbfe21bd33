"""Finding codes. They are a public contract: add to them, never rename one."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

Severity: TypeAlias = Literal["error", "warning", "note"]

SEVERITIES: dict[str, Severity] = {
    "damaged-file": "error",
    "missing-dependency": "error",
    "unreachable-dependency": "error",
    "missing-vendor-runtime": "error",
    "missing-bridge": "error",
    "mixed-architectures": "error",
    "executable-stack": "error",
    "wrong-platform": "error",
    "missing-core": "error",
    "missing-provider": "error",
    "nonportable-runpath": "warning",
}


@dataclass(frozen=True)
class Finding:
    code: str
    file: str
    message: str
    fix: str

    @property
    def severity(self) -> Severity:
        return SEVERITIES[self.code]


@dataclass(frozen=True)
class Requirement:
    """Something that the user's machine must supply."""

    kind: str
    name: str
    libraries: tuple[str, ...]
