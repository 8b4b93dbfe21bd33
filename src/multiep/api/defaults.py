"""Fills in from multiep.toml what a call leaves open."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, TypeAlias

from multiep.model.options.models import ModelOptions
from multiep.model.options.vendor import VendorOptions
from multiep.model.settings import FILE_NAME, Settings
from multiep.util.errors import UsageError

if TYPE_CHECKING:
    from multiep.audit.criteria import Criteria
    from multiep.workload.operators import Workload

AnyPath: TypeAlias = "str | os.PathLike[str]"


def checked_timeout(timeout: float | None) -> float:
    from multiep.smoke.trial import DEFAULT_TIMEOUT

    if timeout is not None and not 0 < timeout < 1e6:
        raise UsageError(f"--timeout must be a number of seconds above 0, not {timeout:g}.")
    return timeout or DEFAULT_TIMEOUT


def vendor_options(vendor: VendorOptions | None, settings: Settings) -> VendorOptions:
    """Refuse flags that would do nothing, and fill in the defaults."""
    if vendor and vendor.gathering_flags and not vendor.with_vendor:
        flag = vendor.gathering_flags[0]
        raise UsageError(f"{flag} does nothing without --with-vendor.", "Add that, or leave this out.")
    return settings.fill(vendor or VendorOptions())


def delivered_workload(models: Iterable[AnyPath], options: ModelOptions | None, skip_smoke: bool) -> Workload:
    """Read the models of a build or a bundle, and refuse now what would stop their run after the compile."""
    from multiep.workload.reader import read_workload

    workload = read_workload(models, options)
    if workload and not skip_smoke:
        from multiep.smoke.user_models import require_runnable

        require_runnable(workload)
    return workload


def standing_criteria(ignore: Iterable[str], floors: Mapping[str, str], settings: Settings) -> Criteria:
    """Combine flags with multiep.toml: they add to its waivers, and replace its floors."""
    from multiep.audit.criteria import Criteria, Waiver, parse_floors

    try:
        waivers = [Waiver(waiver.code, waiver.file) for waiver in settings.waivers]
        standing = parse_floors(settings.floors.items())
    except UsageError as error:
        raise UsageError(f"In {FILE_NAME}: {error.message}", error.fix) from error
    return Criteria(waivers=[*waivers, *map(Waiver.parse, ignore)], floors=standing | parse_floors(floors.items()))
