"""`runtime-manifest.json`: what a package holds, where it came from, and what was verified."""

from collections.abc import Mapping, Sequence
from typing import Any

from multiep import __version__
from multiep.files import sha256_of
from multiep.inspect.report import Inspection
from multiep.smoke.report import SmokeResult
from multiep.stage.collect import StagedFile
from multiep.stage.layout import Layout


def manifest(
    layout: Layout,
    provenance: Mapping[str, Any],
    staged: Sequence[StagedFile],
    inspection: Inspection,
    smoke: SmokeResult,
    vendor: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """It has no time and no path of this machine, so that the same files give the same package anywhere."""
    inspected = inspection.to_json()
    return {
        "schema": 1,
        "generator": f"multiep {__version__}",
        "target": layout.target.name,
        "platform": layout.target.platform.name,
        "providers": [ep.name for ep in layout.target.providers],
        **provenance,
        "files": [
            {
                "path": file.path,
                "role": file.rule.role,
                "sha256": sha256_of(layout.runtime / file.path),
                "size": (layout.runtime / file.path).stat().st_size,
                "version": binary.version if (binary := inspection.files.get(file.path)) else None,
                "license": file.rule.license,
            }
            for file in sorted(staged, key=lambda file: file.path)
        ],
        **({"vendor": vendor} if vendor else {}),
        "requires": inspected["requires"],
        "verified": {
            "inspect": {key: inspected[key] for key in ("ok", "findings", "ignored")},
            "smoke": {key: value for key, value in smoke.to_json().items() if key != "schema"},
        },
    }
