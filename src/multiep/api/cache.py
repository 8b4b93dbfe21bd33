"""Measures and prunes the cache."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from multiep.workspace import Workspace

if TYPE_CHECKING:
    from multiep.workflows.cache.inventory import CacheSizes
    from multiep.workflows.cache.prune import Pruned


def cache_show() -> CacheSizes:
    """Measure each area of the cache."""
    from multiep.workflows.cache.inventory import measure

    return measure(Workspace().cache.root)


def cache_prune(
    *, areas: Iterable[str] = (), older_than: float | None = None, max_size: int | None = None, dry_run: bool = False
) -> Pruned:
    """Remove what was not used for `older_than` seconds, and the least recently used down to `max_size` bytes."""
    from multiep.workflows.cache.prune import prune

    return prune(Workspace().cache.root, areas=list(areas), older_than=older_than, max_size=max_size, dry_run=dry_run)
