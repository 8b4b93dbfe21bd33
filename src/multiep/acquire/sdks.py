"""Finds SDKs: the one that the user named, an installed one, or the one that is or will be in the cache."""

import glob
import os
from collections.abc import Iterator
from pathlib import Path

from multiep.acquire.sdk_download import DownloadableSdk
from multiep.model.declarations import InstalledSdk, Sdk
from multiep.model.options.build import FETCH
from multiep.pins.store import PinStore
from multiep.plan.build import BuildPlan
from multiep.util.errors import UsageError
from multiep.util.files import short_digest
from multiep.util.paths import absolute, cache_root
from multiep.util.process import find_program
from multiep.util.versions import leading, major, minor, natural_order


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


def variables_of(sdk: Sdk, pinned: str | None) -> list[str]:
    return [_for_version(variable, pinned) for variable in sdk.variables]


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


def places_of(sdk: Sdk, pinned: str | None) -> Iterator[Path]:
    yield from (absolute(value) for name in variables_of(sdk, pinned) if (value := os.environ.get(name)))
    if sdk.program and (program := find_program(sdk.program)):
        yield absolute(program).parent.parent
    for template in sdk.folders:
        pattern = os.path.expandvars(_for_version(template, pinned))
        found = glob.glob(os.path.expanduser(pattern)) if "*" in pattern else [pattern]  # noqa: PTH111, PTH207
        yield from sorted((Path(os.path.expanduser(name)) for name in found), key=_newest_first)  # noqa: PTH111


def _newest_first(folder: Path) -> list[int]:
    return [-number for number in natural_order(folder.name)]


def _for_version(template: str, pinned: str | None) -> str:
    return template.replace("{major}", major(pinned or "0")).replace("{minor}", minor(pinned or "0"))


def look_in(sdk: Sdk, folder: Path, cuda: str | None = None) -> InstalledSdk | None:
    patterns = (pattern.replace("{cuda}", cuda or "*") for pattern in sdk.markers)
    marker = next((path for pattern in patterns for path in sorted(folder.glob(pattern))), None)
    if marker is None:
        return None
    if copies := sdk.flatten(marker):
        folder = cache_root() / "sdks" / f"{sdk.name}-flat-{short_digest(copies, marker.stat().st_mtime_ns)}"
    return InstalledSdk(folder.as_posix(), sdk.probe(marker), copies=copies)
