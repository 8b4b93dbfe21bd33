"""Chooses the published packages that a bundle comes from, and unpacks their files."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import combinations
from pathlib import Path

from multiep.core.declarations import ArtifactRule, Target
from multiep.core.errors import UsageError
from multiep.core.host import Interpreter
from multiep.core.options import VendorOptions
from multiep.core.pins import Combination, Download, OrtPin, Published
from multiep.core.target import make_target
from multiep.core.unpack import unpack
from multiep.pins.cache import Cache
from multiep.pins.store import ORT, PinStore
from multiep.pins.versions import for_target


@dataclass(frozen=True)
class PublishedCore:
    """A maker's package, and the part of a target that its core serves."""

    package: Published
    target: Target


@dataclass(frozen=True)
class BundlePlan:
    target: Target
    ort: str
    pin: OrtPin
    cores: tuple[PublishedCore, ...]  # several where no package has all the EPs
    notices: Published | None  # where the licence texts come from: npm's package has none
    combination: Combination | None = None
    providers: Published | None = None  # in a combination, the package that is not the core's
    python: Interpreter | None = None  # where the packages are the makers' wheels for this Python

    @property
    def package(self) -> Published:
        """Return the package of a plan that has one core."""
        (core,) = self.cores
        return core.package


def plan_bundle(
    target: Target, ort: str, pins: PinStore, *, combine: bool = False, vendor: VendorOptions | None = None
) -> BundlePlan:
    """Plan from the pin that `--ort` names. `latest` is the newest that has a package and suits the vendor options."""

    def try_pin(name: str) -> None:
        _plan(target, name, pins, combine=combine)
        for_target(target, name, vendor or VendorOptions(), pins, prebuilt=True)

    return _plan(target, pins.resolve_ort(ort, try_pin), pins, combine=combine)


def plan_wheels(
    target: Target, ort: str, pins: PinStore, pythons: Sequence[Interpreter], vendor: VendorOptions
) -> list[BundlePlan]:
    """Plan from the makers' wheels, for each Python. `latest` is the newest release that serves them all."""

    def plans(name: str) -> list[BundlePlan]:
        pin, found = pins.ort(name), []
        for python in pythons:
            if not (cores := _cover(target, pin, python.tags[1])):
                raise _no_wheels(target, name, pins, python, pythons)
            found.append(BundlePlan(target, name, pin, cores, cores[0].package, python=python))
        return found

    def try_pin(name: str) -> None:
        plans(name)
        for_target(target, name, vendor, pins, prebuilt=True)

    return plans(pins.resolve_ort(ort, try_pin))


def can_bundle(target: Target, ort: str, pins: PinStore, *, combine: bool, pythons: Sequence[Interpreter] = ()) -> bool:
    pin = pins.ort(ort)
    if pythons:
        return all(_cover(target, pin, python.tags[1]) for python in pythons)
    return bool((_smallest_match(target, pin) or _combination(target, pin)) if combine else _cover(target, pin))


def _plan(target: Target, ort: str, pins: PinStore, *, combine: bool) -> BundlePlan:
    pin = pins.ort(ort)
    cores, providers = _cover(target, pin), None
    pair = _combination(target, pin) if combine and len(cores) != 1 else None
    if pair:
        package, providers = (
            _smallest_match(make_target(target.platform, [ep]), pin) for ep in (pair.core, pair.providers)
        )
        cores = (PublishedCore(package, target),) if package else ()
    if not cores or (combine and len(cores) > 1):
        raise _no_package(target, ort, pins, combine=combine)
    # The licence texts of a package that ships, where one has them.
    with_notices = [core.package for core in cores if core.package.notices]
    notices = min(with_notices or [each for each in pin.published if each.notices], key=_size, default=None)
    return BundlePlan(target, ort, pin, cores, notices, pair, providers)


def _cover(target: Target, pin: OrtPin, abi: str | None = None) -> tuple[PublishedCore, ...]:
    """Return the fewest packages that have all the EPs between them, and of those the smallest."""
    packages = pin.wheels_by_python.get(abi, ()) if abi else pin.published
    offered = [package for package in packages if package.platform == target.platform.name]
    for count in range(1, max(len(target.eps), 1) + 1):
        whole = (
            each for each in combinations(offered, count) if set(target.eps) <= {ep for one in each for ep in one.eps}
        )
        if best := min(
            whole, key=lambda each: (sum(len(one.eps) for one in each), sum(map(_size, each))), default=None
        ):
            owner = {ep: next(package for package in best if ep in package.eps) for ep in target.eps}
            served = ([ep for ep in target.eps if owner[ep] is package] for package in best)
            return tuple(
                PublishedCore(each, make_target(target.platform, eps)) for each, eps in zip(best, served, strict=True)
            )
    return ()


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
    build = f"nox -s build-{target.name} (or: multiep build {target.name})"
    names = sorted(pins.names(ORT), key=lambda name: name != pins.default_ort)
    others = [name for name in names if can_bundle(target, name, pins, combine=combine)]
    if others:
        fix = f"These pins have one: {', '.join(others)}. Add --ort {others[0]}, or compile it: {build}"
    else:
        fix = f"No other pin has one either. Compile it: {build}"
    wanted, where = " and ".join(target.eps), f"of ONNX Runtime {ort} for {target.platform.name}"
    if combine and _cover(target, pins.ort(ort)):
        fix += "\nOr leave out --combine, for a package whose loader takes one of several cores."
        return UsageError(f"--combine takes only the pairs that a pin lists, and no pair {where} has {wanted}.", fix)
    published = {ep for each in pins.ort(ort).published if each.platform == target.platform.name for ep in each.eps}
    lacking = " or ".join(ep for ep in target.eps if ep not in published)
    return UsageError(f"No published core {where} {f'has {lacking}' if lacking else 'exists'}.", fix)


def _no_wheels(
    target: Target, ort: str, pins: PinStore, python: Interpreter, pythons: Sequence[Interpreter]
) -> UsageError:
    pin, platform = pins.ort(ort), target.platform.name
    wheels = [each for packages in pin.wheels_by_python.values() for each in packages if each.platform == platform]
    lacking = " or ".join(ep for ep in target.eps if not any(ep in package.eps for package in wheels))
    served = [f"{abi[2]}.{abi[3:]}" for abi in pin.wheels_by_python if _cover(target, pin, abi)]
    if served:
        message = f"The pin {ort} has wheels for {target.name} on Python {', '.join(served)}, not on {python.title}."
        fixes = [f"Choose one of those, as in --python {served[-1].removesuffix('t')}."]
    else:
        what = f"with {lacking} for {platform}" if lacking and wheels else f"for {target.name}"
        message, fixes = f"The pin {ort} has no maker's wheel {what}.", []
    whole = [name for name in pins.orts_by_release() if can_bundle(target, name, pins, combine=False, pythons=pythons)]
    if whole:
        titles = " and ".join(each.title for each in pythons)
        fixes.append(f"These releases have all its wheels for {titles}: {', '.join(whole)}. Add --ort {whole[0]}.")
    elif not served:
        pinned = ((name, pins.ort(name)) for name in pins.orts_by_release())
        others = [name for name, other in pinned if any(_cover(target, other, abi) for abi in other.wheels_by_python)]
        fixes += [f"These releases have all its wheels, for another --python: {', '.join(others)}."] * bool(others)
    if pin.published and not pin.wheels:
        fixes.append(f"This pin has no `wheels`. `multiep pins add {pin.version} --published --name NAME` writes them.")
    can_compile = target.platform.os in target.platform.build_hosts
    last = f"`multiep build {target.name} --format whl` compiles one." if can_compile else "Choose another --format."
    return UsageError(message, "\n".join([*fixes, last]))


def unpack_matching(
    download: Download, folder: str, rules: Sequence[ArtifactRule], scratch: Path, cache: Cache
) -> Path:
    """Unpack only what the rules name, and return the folder that they count from."""
    patterns = [f"{folder}/{rule.pattern}{below}" for rule in rules for below in ("", "/*")]
    unpack(cache.fetch(download), scratch, lambda name: any(fnmatchcase(name, pattern) for pattern in patterns))
    return scratch / folder
