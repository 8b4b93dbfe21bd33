"""Fetches the pinned CMake and Ninja, so that a build does not depend on what the host happens to have."""

from pathlib import Path

from multiep.acquire.cache import Cache
from multiep.acquire.unpacked import make_once
from multiep.pins.store import PinStore
from multiep.plan.build import BuildPlan
from multiep.util import console
from multiep.util.errors import ToolError
from multiep.util.process import find_program
from multiep.util.unpack import unpack

BUILD_TOOLS = ("cmake", "ninja")


def tool_folders(plan: BuildPlan, pins: PinStore, cache: Cache) -> list[Path]:
    """Return the folders of the pinned build tools, to be put first on PATH."""
    default = pins.ort(pins.default_ort).uses
    folders = (
        _tool(name, plan.pin.uses.get(name) or default[name], plan.host.platform, pins, cache) for name in BUILD_TOOLS
    )
    return [folder for folder in folders if folder]


def _tool(name: str, version: str, platform: str, pins: PinStore, cache: Cache) -> Path | None:
    if files := pins.component(name, version).files_for(platform):
        home = cache.root / "tools" / f"{name}-{version}-{platform}"
        return make_once(home, lambda scratch: unpack(cache.fetch(files[0].download), scratch)) / (
            files[0].folder or ""
        )
    if not find_program(name):
        raise ToolError(f"No {name} is pinned for {platform}.", f"Install {name} {version} on PATH.")
    console.warn(f"no {name} is pinned for {platform}; using the one on PATH.")
    return None
