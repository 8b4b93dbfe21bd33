"""Questions about binaries."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from multiep.api.defaults import AnyPath, out_folder, standing_criteria
from multiep.errors import UsageError
from multiep.host import detect_host
from multiep.paths import absolute
from multiep.settings import load_settings
from multiep.target import parse_provider, parse_target

if TYPE_CHECKING:
    from multiep.inspect.diff import Difference
    from multiep.inspect.report import Inspection
    from multiep.smoke.report import SmokeResult


def inspect(
    path: AnyPath | None = None,
    *,
    target: str | None = None,
    search_paths: Iterable[AnyPath] = (),
    self_contained: bool = False,
    ignore: Iterable[str] = (),
    gpus: Iterable[str] = (),
    driver: str | None = None,
    floors: Mapping[str, str] | None = None,
) -> Inspection:
    """Audit a library, a folder or an archive; by default the output folder. Findings are results, not exceptions."""
    from multiep.inspect.audit import audit
    from multiep.nvidia.gpus import parse_driver, parse_gpu

    settings, parsed = load_settings(), None if target is None else parse_target(target)
    standing = standing_criteria(ignore, floors or {}, settings)
    criteria = replace(
        standing,
        target=parsed,
        search_paths=[absolute(folder) for folder in search_paths],
        self_contained=self_contained,
        gpus=sorted({parse_gpu(each) for each in gpus}),
        driver=None if driver is None else parse_driver(driver),
        floors={**(parsed.platform.floors if parsed else {}), **standing.floors},
    )
    return audit(out_folder(None, settings) if path is None else absolute(path), criteria)


def diff(old: AnyPath, new: AnyPath) -> Difference:
    """What changed between two libraries, folders or archives."""
    from multiep.inspect.diff import compare

    return compare(absolute(old), absolute(new))


def smoke(
    path: AnyPath, *, eps: Iterable[str] = (), timeout: float | None = None, search_paths: Iterable[AnyPath] = ()
) -> SmokeResult:
    """Load the core for real and run a model on each EP named, or on all that it has."""
    from multiep.smoke.trial import DEFAULT_TIMEOUT, smoke_test

    if timeout is not None and not 0 < timeout < 1e6:
        raise UsageError(f"--timeout must be a number of seconds above 0, not {timeout:g}.")
    chosen, folders = [parse_provider(name) for name in eps], [absolute(folder) for folder in search_paths]
    return smoke_test(absolute(path), detect_host(), chosen, timeout or DEFAULT_TIMEOUT, folders)
