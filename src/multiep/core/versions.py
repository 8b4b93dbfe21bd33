"""Reads and compares version numbers, also those in the file names of shared libraries."""

import re
from dataclasses import dataclass
from functools import lru_cache

_FORMS = (
    re.compile(r"(?P<stem>.+?)(?:(?:(?:64|32)?_|-)(?P<version>\d+(?:_\d+)*))?\.dll"),
    re.compile(r"(?:lib)?(?P<stem>.+?)\.so(?:\.(?P<version>\d+(?:\.\d+)*))?"),
    re.compile(r"(?:lib)?(?P<stem>.+?)(?:\.(?P<version>\d+(?:\.\d+)*))?\.dylib"),
)


def numbers(version: str) -> tuple[int, ...]:
    """Return a version's leading numbers, for comparing: `14.29.30133 built by` gives (14, 29, 30133)."""
    match = re.match(r"\d{1,9}(\.\d{1,9})*", version, re.ASCII)
    return tuple(map(int, match[0].split("."))) if match else ()


def is_older(version: str, other: str) -> bool:
    """Compare as far as both versions go: `12` is not older than `12.8`."""
    ours, theirs = numbers(version), numbers(other)
    return ours[: len(theirs)] < theirs[: len(ours)]


def leading(version: str, parts: int) -> str:
    """Return the first parts of a version: two parts of `12.8.1` are `12.8`, and two parts of `7` are `7`."""
    return ".".join(version.split(".")[:parts])


def major(version: str) -> str:
    """Return `12` for `12.8.1`."""
    return leading(version, 1)


def minor(version: str) -> str:
    """Return `8` for `12.8.1`, and `0` for `7`."""
    return [*version.split("."), "0"][1]


def natural_order(name: str) -> list[int]:
    """Return a sort key of every number in a name, so that `cu9` comes before `cu12` and `v1.9` before `v1.10`."""
    return [int(number) for number in re.findall(r"\d{1,18}", name, re.ASCII)]


@dataclass(frozen=True)
class LibraryName:
    """`cudnn_ops64_9.dll` and `libcudnn_ops.so.9` both have the stem `cudnn_ops` and the version `("9",)`."""

    stem: str
    version: tuple[str, ...] = ()

    @property
    def major(self) -> str | None:
        return self.version[0] if self.version else None

    def is_of(self, stems: str) -> bool:
        return re.fullmatch(stems, self.stem) is not None


@lru_cache(maxsize=8192)
def split_name(name: str) -> LibraryName:
    base = name.rpartition("/")[2].lower()
    for form in _FORMS:
        if match := form.fullmatch(base):
            return LibraryName(match["stem"], tuple(re.findall(r"\d+", match["version"] or "")))
    return LibraryName(base)


def sibling_name(name: str, stem: str) -> str:
    """Return the file name of another library of the same family and version."""
    return name.lower().replace(split_name(name).stem, stem, 1)
