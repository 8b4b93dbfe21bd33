"""Lists the vendors' wheels that serve a target, as its pins name them."""

import re
from collections.abc import Iterator, Mapping

from multiep.model.pins import ComponentPin, Download, Part
from multiep.model.target import Target
from multiep.nvidia.sdks import CUDA
from multiep.nvidia.support import first_to_drop_gpus
from multiep.pins.store import PinStore
from multiep.util.errors import UsageError
from multiep.util.versions import is_older, major, numbers


def vendor_wheels(target: Target, versions: Mapping[str, str], pins: PinStore) -> dict[str, list[Download]]:
    """Map each kind of pin to the wheels of the libraries that the target's EPs use, directly or through others."""
    kinds = [kind for kind in dict.fromkeys(runtime.pin for runtime in target.runtimes) if kind in versions]
    pinned = {kind: pins.component(kind, versions[kind]) for kind in kinds if versions[kind] in pins.names(kind)}
    used = _used_parts([stem for ep in target.providers for stem in ep.vendor_libraries], pinned)
    cuda = major(versions.get(CUDA, ""))
    found = {
        kind: [
            wheel.download
            for part in pin.parts.values()
            for wheel in (part.wheels if part in used else ())
            if wheel.platform == target.platform.name and wheel.cuda in (None, cuda) and wheel.download.origin == "pypi"
        ]
        for kind, pin in pinned.items()
    }
    return {kind: wheels for kind, wheels in found.items() if wheels}


def _used_parts(stems: list[str], pinned: Mapping[str, ComponentPin]) -> list[Part]:
    parts, used = [part for pin in pinned.values() for part in pin.parts.values()], []
    for stem in stems:  # it grows meanwhile
        for part in parts:
            if part not in used and re.fullmatch(part.libraries, stem):
                used.append(part)
                stems += (*part.needs, *part.also)
    return used


def require_floor(wheels: Mapping[str, list[Download]], floor: str) -> None:
    """Refuse a floor that the libraries in these wheels are known to exceed, by the wheels' own tags."""
    for name in (download.file_name for downloads in wheels.values() for download in downloads):
        stated = [f"2.{minor}" for minor in re.findall(r"manylinux_2_(\d+)", name)]
        if stated and is_older(floor, needed := min(stated, key=numbers)):
            raise UsageError(
                f"{name.partition('-')[0]} needs glibc {needed}, so --with-vendor cannot keep the floor {floor}.",
                "Raise --floor, or leave --with-vendor out.",
            )


def requirements_of(wheels: Mapping[str, list[Download]]) -> Iterator[str]:
    """Yield each wheel as a requirement of its kind's extra: any later release that serves the same GPUs."""
    for kind, downloads in wheels.items():
        for name, version, *_ in (download.file_name.split("-") for download in downloads):
            # A part of CUDA has version numbers of its own, which say nothing of the toolkit's release.
            limit = (kind != CUDA and first_to_drop_gpus(kind, version)) or int(major(version)) + 1
            yield f'{name.replace("_", "-")}>={version},<{limit}; extra == "{kind}"'
