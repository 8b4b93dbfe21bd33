"""Defines pack-index.json, which lists one base package and the GPU packs that go with it."""

import json
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from multiep.core.errors import UsageError
from multiep.core.files import read_regular_file
from multiep.core.manifest import Source
from multiep.core.safe_text import without_passwords

INDEX = "pack-index.json"
Driver = Annotated[str, Meta(pattern=r"^\d+(\.\d+)*$")]
FileName = Annotated[str, Meta(pattern=r"^[^./\\][^/\\]*$")]
InnerPath = Annotated[str, Meta(pattern=r"^(?!/|(.*/)?\.\.(/|$))[^\\:]+$")]


class PackageFile(Struct, frozen=True, kw_only=True):
    """A file to download, which lies beside the index. A split archive has one for each volume, in order."""

    format: str
    file: FileName
    size: int
    sha256: str


class InstalledFile(Struct, frozen=True, kw_only=True):
    """A file of a package, by its path from the core's folder."""

    path: InnerPath
    role: str
    size: int
    sha256: str


class ServedGpus(Struct, frozen=True, kw_only=True, repr_omit_defaults=True):
    """GPUs from one SM number to another, or to any later one, and the oldest driver on which the pack runs on them.

    `code` is `ptx` where the driver must compile at the first start. `first_choice` is false where the stack's
    TensorRT has dropped these GPUs. `made_for` says that --gpu named them. Of packs that serve the same GPUs of a
    machine, the one with the lowest `rank` for the newest of those is taken.
    """

    lowest: Annotated[int, Meta(ge=1)]
    highest: int | None
    driver: Driver
    providers: tuple[str, ...]
    code: Literal["sass", "ptx"]
    first_choice: bool
    made_for: bool
    rank: int = 0


class Listed(Struct, frozen=True, kw_only=True):
    name: str
    providers: tuple[str, ...]
    downloads: tuple[PackageFile, ...] = ()
    folder: FileName | None = None
    installed_size: int
    requires: tuple[str, ...]
    files: tuple[InstalledFile, ...]


class Base(Listed, frozen=True, kw_only=True):
    """The package for every machine. `folder` holds its files if they were written with `--format none`.

    Its loader takes the packs of its `family`. A base that has none has no loader, and its packs have no core.
    `commit`, `source` and `features` tell which build its core and its providers are of.
    """

    target: str
    commit: str | None
    source: Source | None
    features: tuple[str, ...] | None
    family: str | None = None


class Pack(Listed, frozen=True, kw_only=True):
    """The providers of one CUDA stack. `id` is the text of its pack-id.txt, and `rank` is its stack's.

    `serves` decides whether it runs on a machine. `gpus` and `driver` sum that up: the well-known GPUs, by SM number,
    and the oldest driver for any of them. `versions` has the vendors' libraries that are inside.
    """

    id: str
    stack: str
    rank: int
    gpus: tuple[int, ...]
    driver: Driver
    serves: tuple[ServedGpus, ...]
    versions: dict[str, str]
    search_paths: tuple[InnerPath, ...]


class PackIndex(Struct, frozen=True, kw_only=True):
    """The base and its packs, for one platform and one release of ONNX Runtime."""

    schema: Literal[1]
    generator: str
    platform: str
    ort: str
    base: Base
    packs: tuple[Pack, ...]

    def encoded(self) -> bytes:
        return (json.dumps(without_passwords(msgspec.to_builtins(self)), indent=2) + "\n").encode()


def packs_bring_cores(folder: Path) -> bool:
    """Tell whether the base in that folder has a loader, as a new one will."""
    index = read_index(folder)
    return index is None or index.base.family is not None


def read_index(folder: Path) -> PackIndex | None:
    """Return the index in a folder, or None if it has none."""
    path = folder / INDEX
    if not path.exists():
        return None
    try:
        return msgspec.convert(json.loads(read_regular_file(path)), PackIndex)
    except (OSError, ValueError, RecursionError) as error:
        fix = f"Restore it. To start a new index, move {folder} away or choose another --out."
        raise UsageError(f"{path} is not an index that this multiep can add to: {error}.", fix) from error
