"""Finds installed SDKs."""

import os
from collections.abc import Iterator
from pathlib import Path

from multiep.declare import InstalledSdk, Sdk
from multiep.errors import UsageError
from multiep.paths import absolute
from multiep.plan.build import Plan


def find_sdks(plan: Plan) -> dict[str, InstalledSdk]:
    needed = [sdk.name for sdk in plan.sdks]
    for name in plan.options.sdks:
        if name not in needed:
            raise UsageError(
                f"--sdk {name}: {plan.target.name} needs no SDK of that name.",
                f"It needs: {', '.join(needed) or 'none'}",
            )
    found = {sdk.name: _find(sdk, plan.pin.uses.get(sdk.name), plan.options.sdks.get(sdk.name)) for sdk in plan.sdks}
    return {name: installed for name, installed in found.items() if installed}


def matches(installed: InstalledSdk, pinned: str | None, parts: int) -> bool:
    """Whether the first parts of the two versions agree. An unknown version disagrees with nothing."""
    version = installed.facts.get("version")
    return not version or not pinned or version.split(".")[:parts] == pinned.split(".")[:parts]


def variables_of(sdk: Sdk, pinned: str | None) -> list[str]:
    return [_for_version(variable, pinned) for variable in sdk.variables]


def _find(sdk: Sdk, pinned: str | None, given: Path | None) -> InstalledSdk | None:
    """The folder that the user gave; else the first of the pinned version; else the first at all."""
    if given:
        if installed := look_in(sdk, given):
            return installed
        raise UsageError(f"--sdk {sdk.name}: {given} has no {sdk.markers[0]}.", f"Name the top folder of: {sdk.title}")
    candidates = [installed for folder in places_of(sdk, pinned) if (installed := look_in(sdk, folder))]
    return min(candidates, key=lambda each: (not matches(each, pinned, 2), not matches(each, pinned, 1)), default=None)


def places_of(sdk: Sdk, pinned: str | None) -> Iterator[Path]:
    yield from (absolute(value) for name in variables_of(sdk, pinned) if (value := os.environ.get(name)))
    yield from (Path(_for_version(folder, pinned)) for folder in sdk.folders)


def _for_version(template: str, pinned: str | None) -> str:
    major, minor, *_ = (pinned or "0.0").split(".")
    return template.format(major=major, minor=minor)


def look_in(sdk: Sdk, folder: Path) -> InstalledSdk | None:
    marker = next((path for pattern in sdk.markers for path in sorted(folder.glob(pattern))), None)
    return InstalledSdk(folder.as_posix(), sdk.probe(marker)) if marker else None
