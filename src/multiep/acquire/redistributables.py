"""Reads NVIDIA's lists of redistributable archives, which a pin names as its `manifest`."""

from pathlib import PurePosixPath
from typing import Any

import msgspec

from multiep.acquire.cache import Cache
from multiep.model.pins import ComponentPin, Download
from multiep.util.errors import ToolError
from multiep.util.passwords import without_password

_PLATFORMS = {"win-x64": "windows-x86_64", "linux-x64": "linux-x86_64", "linux-arm64": "linux-sbsa"}


def listed_archive(
    pin: ComponentPin, component: str, platform: str, cuda: str | None, cache: Cache, mirror: str | None = None
) -> Download | None:
    """Return the archive of one component, or None if the list has none for this platform and CUDA major.

    mirror takes the place of the list's address, up to and including `/compute`.
    """
    address = pin.manifest or ""
    if mirror and "/compute/" in address:
        address = f"{mirror.rstrip('/')}/{address.partition('/compute/')[2]}"
    try:
        listed = cache.index(address)[0].get(component, {})
        entry = listed.get(_PLATFORMS.get(platform))
        if entry and "relative_path" not in entry:  # some libraries have a build for each CUDA major
            entry = entry.get(f"cuda{cuda}") if cuda else next(iter(entry.values()))
        if not entry:
            return None
        if component in pin.parts and listed["version"] != pin.parts[component].version:
            raise ValueError(f"it lists {component} {listed['version']} in place of {pin.parts[component].version}")
        return _download(entry, address, pin)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        cache.forget_index(address)
        message = f"{PurePosixPath(without_password(address)).name} is not one of NVIDIA's manifests: {error!r}"
        raise ToolError(message, "Check the address, or choose another --vendor-source.") from error


def _download(entry: Any, address: str, pin: ComponentPin) -> Download:
    location = f"{address.rpartition('/')[0]}/{entry['relative_path']}"
    fields = {"origin": "url", "location": location, "hash": "quoted", "sha256": entry["sha256"]}
    download = msgspec.convert({**fields, "size": int(entry["size"])}, Download)
    for pinned in (file.download for file in pin.files):
        if pinned.file_name == download.file_name and pinned.sha256 not in (None, download.sha256):
            raise ValueError(f"its hash for {download.file_name} is not the pinned one")
    return download
