"""Writes the packages and their checksums."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from multiep import console
from multiep.errors import UsageError
from multiep.files import atomic, sha256_of, write_json
from multiep.package.members import Member
from multiep.stage.layout import MANIFEST

_EARLIEST_ZIP_TIME = 315532800  # 1980-01-01


@dataclass(frozen=True)
class Contents:
    files: Mapping[str, Path]
    libraries: Collection[str]
    manifest: Mapping[str, Any]

    @classmethod
    def of(cls, roles: Mapping[str, str], folders: Sequence[Path], manifest: Mapping[str, Any]) -> "Contents":
        """Each file comes from the first folder that has it."""
        files = {path: next(each / path for each in folders if (each / path).exists()) for path in roles}
        return cls(files, [path for path, role in roles.items() if role == "library"], manifest)


def timestamp() -> int:
    """One time for every entry, so that the same files give the same bytes."""
    given = os.environ.get("SOURCE_DATE_EPOCH") or "0"
    if not (given.isascii() and given.isdigit() and int(given) < 2**32):
        raise UsageError(f"SOURCE_DATE_EPOCH is '{given}'.", "Set it to the seconds since 1970, or unset it.")
    return max(int(given), _EARLIEST_ZIP_TIME)


def write_zip(path: Path, members: Mapping[str, Path], executables: Collection[str]) -> None:
    from multiep.package.zipwriter import write_zip as write

    write(
        path,
        [Member(name, file, executable=name in executables) for name, file in sorted(members.items())],
        timestamp(),
    )


WRITERS = {"zip": write_zip}


def check_formats(formats: Sequence[str]) -> None:
    timestamp()
    for name in formats or [""]:
        if name not in WRITERS:
            raise UsageError(f"'{name}' is not a package format.", f"Choose from: {', '.join(WRITERS)}")


def write_packages(folder: Path, contents: Mapping[str, Contents], formats: Sequence[str]) -> list[Path]:
    """Each archive has one top folder, of its own name."""
    packages = []
    for name, content in contents.items():
        manifest = folder / MANIFEST
        write_json(manifest, content.manifest)
        inside = {f"{name}/{path}": file for path, file in {MANIFEST: manifest, **content.files}.items()}
        for kind in formats:
            packages.append(folder / f"{name}.{kind}")
            console.step(f"Packing {packages[-1].name}")
            with atomic(packages[-1]) as scratch:
                WRITERS[kind](scratch, inside, {f"{name}/{path}" for path in content.libraries})
        manifest.unlink()
    sums = "".join(f"{sha256_of(package)}  {package.name}\n" for package in packages)
    (folder / "SHA256SUMS").write_text(sums, encoding="utf-8", newline="\n")
    return packages
