"""Finds a build's SDKs and tools: the one that the user named, an installed one, or the pinned one in the cache."""

from pathlib import Path

from multiep.build.command import BuildPlan
from multiep.core import console
from multiep.core.build_options import FETCH
from multiep.core.declarations import Sdk
from multiep.core.errors import ToolError, UsageError
from multiep.core.host import InstalledSdk
from multiep.core.paths import cache_root
from multiep.core.process import find_program
from multiep.core.unpack import unpack
from multiep.core.versions import leading
from multiep.pins.cache import Cache, make_once
from multiep.pins.sdk_download import DownloadableSdk
from multiep.pins.store import PinStore
from multiep.toolchain.installed import look_in, places_of

BUILD_TOOLS = ("cmake", "ninja")


def find_sdks(plan: BuildPlan, pins: PinStore) -> dict[str, InstalledSdk]:
    wanted = {sdk.name: sdk for sdk in (*plan.sdks, *plan.speed.optional_tools)}
    for name in plan.options.sdks:
        if name not in wanted:
            raise UsageError(
                f"--sdk {name}: {plan.target.name} needs no SDK of that name.",
                f"It needs: {', '.join(wanted) or 'none'}",
            )
    found = {name: _find(sdk, plan, pins) for name, sdk in wanted.items()}
    return {name: installed for name, installed in found.items() if installed}


def downloadable(sdk: Sdk, plan: BuildPlan, pins: PinStore) -> DownloadableSdk | None:
    platform = plan.host.platform if sdk.for_host else plan.target.platform.name
    return DownloadableSdk.of(sdk.name, sdk.pin_in(plan.pin), platform, plan.pin.cuda_major, pins)


def matches(installed: InstalledSdk, pinned: str | None, parts: int) -> bool:
    """Tell whether the first parts of the installed and the pinned version agree. An unknown version matches."""
    version = installed.facts.get("version")
    return not version or not pinned or leading(version, parts) == leading(pinned, parts)


def _find(sdk: Sdk, plan: BuildPlan, pins: PinStore) -> InstalledSdk | None:
    """Choose the SDK to build with. An installed one of the wrong version comes last, for `doctor` to report."""
    pinned, given, cuda = sdk.pin_in(plan.pin), plan.options.sdks.get(sdk.name), plan.pin.cuda_major
    if given and given != FETCH:
        if installed := look_in(sdk, given, cuda):
            return installed
        raise UsageError(f"--sdk {sdk.name}: {given} has no {sdk.markers[0]}.", f"Name the top folder of: {sdk.title}")
    found = (look_in(sdk, folder, cuda) for folder in ([] if given else places_of(sdk, pinned)))
    usable = [install for install in found if install and "broken" not in install.facts]
    best = max(usable, key=lambda install: (matches(install, pinned, 2), matches(install, pinned, 1)), default=None)
    if best and matches(best, pinned, sdk.must_match):
        return best
    if download := downloadable(sdk, plan, pins):
        home = download.folder(cache_root())
        if not home.is_dir():
            return InstalledSdk(home.as_posix(), to_fetch=True)
        fetched = look_in(sdk, home, cuda) or InstalledSdk(home.as_posix(), {"broken": f"{home} is damaged"})
        return None if "broken" in fetched.facts and sdk in plan.speed.optional_tools else fetched
    if given:
        raise UsageError(f"--sdk {sdk.name}=fetch: its pin has nothing to download for this build.", "Name a folder.")
    return None if sdk in plan.speed.optional_tools else best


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
