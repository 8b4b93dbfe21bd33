"""Chooses the published package that a bundle comes from, or a pair that its pin lists, and unpacks its files."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from multiep.core.declarations import ArtifactRule, Target
from multiep.core.errors import UsageError
from multiep.core.options import VendorOptions
from multiep.core.pins import Combination, Download, OrtPin, Published
from multiep.core.target import make_target
from multiep.core.unpack import unpack
from multiep.pins.cache import Cache
from multiep.pins.store import ORT, PinStore
from multiep.pins.versions import for_target


@dataclass(frozen=True)
class BundlePlan:
    target: Target
    ort: str
    pin: OrtPin
    package: Published
    notices: Published | None  # where the licence texts come from: npm's package has none
    combination: Combination | None = None
    providers: Published | None = None  # in a combination, the package that is not the core's


def plan_bundle(
    target: Target, ort: str, pins: PinStore, *, combine: bool = False, vendor: VendorOptions | None = None
) -> BundlePlan:
    """Plan from the pin that `--ort` names. `latest` is the newest that has a package and suits the vendor options."""

    def try_pin(name: str) -> None:
        _plan(target, name, pins, combine=combine)
        for_target(target, name, vendor or VendorOptions(), pins, prebuilt=True)

    return _plan(target, pins.resolve_ort(ort, try_pin), pins, combine=combine)


def can_bundle(target: Target, ort: str, pins: PinStore, *, combine: bool) -> bool:
    pin = pins.ort(ort)
    return bool(_smallest_match(target, pin) or (combine and _combination(target, pin)))


def _plan(target: Target, ort: str, pins: PinStore, *, combine: bool) -> BundlePlan:
    pin = pins.ort(ort)
    package, providers = _smallest_match(target, pin), None
    pair = _combination(target, pin) if combine and package is None else None
    if pair:
        package, providers = (
            _smallest_match(make_target(target.platform, [ep]), pin) for ep in (pair.core, pair.providers)
        )
    if package is None:
        raise _no_package(target, ort, pins, combine=combine)
    with_notices = [candidate for candidate in pin.published if candidate.notices]
    notices = package if package.notices else min(with_notices, key=_size, default=None)
    return BundlePlan(target, ort, pin, package, notices, pair, providers)


def _combination(target: Target, pin: OrtPin) -> Combination | None:
    listed = (combination for combination in pin.combinations if combination.platform == target.platform.name)
    return next((pair for pair in listed if {pair.core, pair.providers} == set(target.eps)), None)


def _size(package: Published) -> int:
    return package.download.size or 0


def _smallest_match(target: Target, pin: OrtPin) -> Published | None:
    matches = [
        package
        for package in pin.published
        if package.platform == target.platform.name and set(target.eps) <= set(package.eps)
    ]
    return min(matches, key=lambda package: (len(package.eps), _size(package)), default=None)


def _no_package(target: Target, ort: str, pins: PinStore, *, combine: bool) -> UsageError:
    wanted = f"has {' and '.join(target.eps)}" if target.eps else "exists"
    build = f"nox -s build-{target.name} (or: multiep build {target.name})"
    names = sorted(pins.names(ORT), key=lambda name: name != pins.default_ort)
    others = [name for name in names if _smallest_match(target, pins.ort(name))]
    if others:
        fix = f"These pins have one: {', '.join(others)}. Add --ort {others[0]}, or compile it: {build}"
    else:
        fix = f"No other pin has one either, and multiep does not mix packages. Compile it: {build}"
    if paired := next(
        (name for name in sorted(names, key=lambda name: name != ort) if _combination(target, pins.ort(name))), None
    ):
        flags = "--combine" if paired == ort else f"--ort {paired}{'' if combine else ' --combine'}"
        fix += f"\nOr add {flags}, for a pair of packages that is only shown to load."
    elif combine:
        fix += "\n--combine takes only the pairs that a pin lists, and none lists this one."
    return UsageError(f"No single published core of ONNX Runtime {ort} {wanted} for {target.platform.name}.", fix)


def unpack_matching(
    download: Download, folder: str, rules: Sequence[ArtifactRule], scratch: Path, cache: Cache
) -> Path:
    """Unpack only what the rules name, and return the folder that they count from."""
    patterns = [f"{folder}/{rule.pattern}{below}" for rule in rules for below in ("", "/*")]
    unpack(cache.fetch(download), scratch, lambda name: any(fnmatchcase(name, pattern) for pattern in patterns))
    return scratch / folder
