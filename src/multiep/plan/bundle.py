"""Chooses the one published package that a bundle comes from."""

from dataclasses import dataclass

from multiep.errors import UsageError
from multiep.pins.model import OrtPin, Published
from multiep.pins.store import ORT, PinStore
from multiep.target import Target


@dataclass(frozen=True)
class BundlePlan:
    target: Target
    ort: str
    pin: OrtPin
    package: Published
    notices: Published | None  # where the licence texts come from: npm's package has none


def plan_bundle(target: Target, ort: str, pins: PinStore) -> BundlePlan:
    pin = pins.ort(ort)
    package = _smallest_match(target, pin)
    if package is None:
        raise _no_package(target, ort, pins)
    with_notices = [candidate for candidate in pin.published if candidate.notices]
    notices = package if package.notices else min(with_notices, key=_size, default=None)
    return BundlePlan(target, ort, pin, package, notices)


def _size(package: Published) -> int:
    return package.download.size or 0


def _smallest_match(target: Target, pin: OrtPin) -> Published | None:
    matches = [
        package
        for package in pin.published
        if package.platform == target.platform.name and set(target.eps) <= set(package.eps)
    ]
    return min(matches, key=lambda package: (len(package.eps), _size(package)), default=None)


def _no_package(target: Target, ort: str, pins: PinStore) -> UsageError:
    wanted = f"has {' and '.join(target.eps)}" if target.eps else "exists"
    build = f"nox -s build-{target.name} (or: multiep build {target.name})"
    others = [name for name in pins.names(ORT) if _smallest_match(target, pins.ort(name))]
    if others:
        fix = f"These pins have one: {', '.join(others)}. Add --ort {others[0]}, or compile it: {build}"
    else:
        fix = f"No other pin has one either, and multiep does not mix packages. Compile it: {build}"
    return UsageError(f"No single published core of ONNX Runtime {ort} {wanted} for {target.platform.name}.", fix)
