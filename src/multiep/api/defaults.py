"""The arguments that several of the public functions share."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypedDict

from multiep.core.errors import UsageError
from multiep.core.options import ModelOptions, PackageOptions, VendorOptions
from multiep.core.paths import AnyPath


def checked_timeout(timeout: float | None) -> float:
    from multiep.run.smoke import DEFAULT_TIMEOUT

    if timeout is not None and not 0 < timeout < 1e6:
        raise UsageError(f"--timeout must be a number of seconds above 0, not {timeout:g}.")
    return timeout or DEFAULT_TIMEOUT


class Keywords(TypedDict, total=False):
    """The keyword arguments that `plan`, `doctor`, `build` and `bundle` share. `make_request` has their defaults."""

    ort: str | None
    out: AnyPath | None
    formats: Iterable[str]
    ignore: Iterable[str]
    skip_smoke: bool
    vendor: VendorOptions | None
    packaging: PackageOptions | None
    plugins: Iterable[AnyPath]
    models: Iterable[AnyPath]
    model_options: ModelOptions | None
