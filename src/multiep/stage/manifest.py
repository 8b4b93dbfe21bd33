"""`runtime-manifest.json`: what a package holds, where it came from, and what was verified."""

from collections.abc import Mapping, Sequence
from typing import Any

from multiep import __version__
from multiep.inspect.report import Inspection
from multiep.smoke.report import SmokeResult
from multiep.target import Target


def manifest(
    target: Target,
    provenance: Mapping[str, Any],
    files: Sequence[Mapping[str, Any]],
    inspection: Inspection,
    smoke: SmokeResult,
    vendor: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """It has no time and no path of this machine, so that the same files give the same package anywhere."""
    inspected = inspection.to_json()
    return {
        "schema": 1,
        "generator": f"multiep {__version__}",
        "target": target.name,
        "platform": target.platform.name,
        "providers": [ep.name for ep in target.providers],
        **provenance,
        "files": sorted(files, key=lambda each: each["path"]),
        **({"vendor": vendor} if vendor else {}),
        "requires": inspected["requires"],
        "verified": {
            "inspect": {key: inspected[key] for key in ("ok", "findings", "ignored")},
            "smoke": {key: value for key, value in smoke.to_json().items() if key != "schema"},
        },
    }
