"""Lists, downloads, checks and adds pins, and measures and prunes the cache."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from multiep.core.errors import UsageError
from multiep.workspace import Workspace

if TYPE_CHECKING:
    from multiep.upkeep.add import AddedPin
    from multiep.upkeep.cache import CacheSizes, Pruned
    from multiep.upkeep.check import PinCheck
    from multiep.upkeep.listing import Fetched, PinList
    from multiep.upkeep.published import AddedRelease


def pins_list() -> PinList:
    """Validate and list every pin."""
    from multiep.upkeep.listing import list_pins

    return list_pins(Workspace().pins)


def pins_fetch(pin: str, *, platform: str | None = None, offline: bool = False) -> Fetched:
    """Download the files of the pin `KIND/NAME` into the cache, by default those for this host."""
    from multiep.upkeep.listing import fetch_pin

    return fetch_pin(pin, platform, Workspace(offline))


def pins_check(pin: str | None = None, *, offline: bool = False) -> PinCheck:
    """Verify the pin `KIND/NAME`, the pins of a `KIND`, or all pins, against the cache and their origins."""
    from multiep.upkeep.check import check_pins

    return check_pins(pin, Workspace(offline))


def pins_add(
    ref: str, *, published: bool = False, repo: str | None = None, name: str | None = None, like: str | None = None
) -> AddedPin | AddedRelease:
    """Write an ORT pin for the source at a tag, a branch or a commit, or with `published` for a release's binaries."""
    from multiep.upkeep.add import add_pin
    from multiep.upkeep.published import add_published

    if not published:
        return add_pin(ref, Workspace(), repo=repo, name=name, like=like)
    if repo is not None:
        raise UsageError("--published reads the registries, and no repository.", "Leave out --repo or --published.")
    return add_published(ref, Workspace(), name=name, like=like)


def cache_show() -> CacheSizes:
    """Measure each area of the cache."""
    from multiep.upkeep.cache import measure

    return measure(Workspace().cache.root)


def cache_prune(
    *, areas: Iterable[str] = (), older_than: float | None = None, max_size: int | None = None, dry_run: bool = False
) -> Pruned:
    """Remove what was not used for `older_than` seconds, and the least recently used down to `max_size` bytes."""
    from multiep.upkeep.cache import prune

    return prune(Workspace().cache.root, areas=list(areas), older_than=older_than, max_size=max_size, dry_run=dry_run)
