"""Reads a wheel's platform tags from its binaries, so that pip refuses it wherever it could not load."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from multiep.audit.inspection import audit
from multiep.model.declarations import OS_TITLES, Platform
from multiep.toolchain.manylinux import LIMITS
from multiep.util.errors import UsageError
from multiep.util.versions import numbers

_PROCESSORS = {
    "windows": {"x64": "amd64", "arm64": "arm64"},
    "linux": {"x64": "x86_64", "arm64": "aarch64"},
    "macos": {"x64": "x86_64", "arm64": "arm64"},
}


def platform_tags(platform: Platform, paths: Iterable[Path], glibc: str | None = None) -> list[str]:
    """Return the tags for the binaries in these files and folders. `glibc` is the floor that the user asked for."""
    processor = _PROCESSORS.get(platform.os, {}).get(platform.arch)
    if processor is None:
        title = OS_TITLES.get(platform.os, platform.os)
        raise UsageError(f"multiep makes no wheels for {title} on {platform.arch}.", "Choose another --format.")
    if platform.os == "windows":
        return [f"win_{processor}"]
    inspections = [audit(path) for path in paths]
    floors = [floors for inspection in inspections for floors in inspection.floors.values()]
    highest = {kind: max(numbers(each.get(kind, "0")) for each in floors) for each in floors for kind in each}
    if platform.os == "macos":
        major, minor = (*max(highest.get("macos", ()), (11,)), 0)[:2]
        return [f"macosx_{major + bool(minor)}_0_{processor}"]  # from macOS 11 on, pip knows whole versions only
    if any(binary.libc == "musl" for inspection in inspections for binary in inspection.files.values()):
        return [f"musllinux_1_2_{processor}"]
    oldest = _oldest_manylinux(highest)
    versions = sorted({oldest, max(oldest, numbers(glibc or "")[:2])})
    return [f"manylinux_{major}_{minor}_{processor}" for major, minor in versions]


def _oldest_manylinux(needs: Mapping[str, tuple[int, ...]]) -> tuple[int, ...]:
    """Return the glibc of the oldest manylinux whose C library and C++ library are both new enough."""
    glibc = needs.get("glibc", ())[:2]
    for name, limits in LIMITS.items():
        if numbers(name) >= glibc and all(needs.get(kind.lower(), ()) <= numbers(top) for kind, top in limits.items()):
            return numbers(name)
    major, minor = numbers([*LIMITS][-1])
    return max(glibc, (major, minor + 1))
