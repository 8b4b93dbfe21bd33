"""Writes the packages and their checksums."""

import os
import time
import zipfile
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from multiep import console
from multiep.errors import UsageError
from multiep.files import atomic, sha256_of

_EARLIEST_ZIP_TIME = 315532800  # 1980-01-01


def timestamp() -> int:
    """One time for every entry, so that the same files give the same bytes."""
    given = os.environ.get("SOURCE_DATE_EPOCH") or "0"
    if not (given.isascii() and given.isdigit() and int(given) < 2**32):
        raise UsageError(f"SOURCE_DATE_EPOCH is '{given}'.", "Set it to the seconds since 1970, or unset it.")
    return max(int(given), _EARLIEST_ZIP_TIME)


def write_zip(path: Path, members: Mapping[str, Path], executables: Collection[str]) -> None:
    total, done = sum(file.stat().st_size for file in members.values()), 0
    with zipfile.ZipFile(path, "w") as archive, console.progress("zip", console.megabytes) as advance:
        for name, file in sorted(members.items()):
            entry = zipfile.ZipInfo(name, time.gmtime(timestamp())[:6])
            entry.compress_type = zipfile.ZIP_DEFLATED
            entry.create_system = 3  # Unix, on every host, so that the modes count
            entry.external_attr = (0o100755 if name in executables else 0o100644) << 16
            entry.file_size = file.stat().st_size  # lets zipfile choose ZIP64
            with file.open("rb") as source, archive.open(entry, "w") as destination:
                while chunk := source.read(1 << 20):
                    done += destination.write(chunk)
                    advance(done, total)


WRITERS = {"zip": write_zip}


def check_formats(formats: Sequence[str]) -> None:
    timestamp()
    for name in formats or [""]:
        if name not in WRITERS:
            raise UsageError(f"'{name}' is not a package format.", f"Choose from: {', '.join(WRITERS)}")


def write_packages(
    folder: Path, name: str, members: Mapping[str, Path], libraries: Collection[str], formats: Sequence[str]
) -> list[Path]:
    """Each archive has one top folder, of its own name."""
    packages = [folder / f"{name}.{kind}" for kind in formats]
    inside = {f"{name}/{path}": file for path, file in members.items()}
    for kind, package in zip(formats, packages, strict=True):
        console.step(f"Packing {package.name}")
        with atomic(package) as scratch:
            WRITERS[kind](scratch, inside, {f"{name}/{path}" for path in libraries})
    sums = "".join(f"{sha256_of(package)}  {package.name}\n" for package in packages)
    (folder / "SHA256SUMS").write_text(sums, encoding="utf-8", newline="\n")
    return packages
