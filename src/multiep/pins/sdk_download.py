"""Fetches an SDK into the cache. It needs no administrator, and runs nothing that it downloads."""

import os
import shutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import msgspec

from multiep.core import console
from multiep.core.errors import ToolError
from multiep.core.files import remove, rename, walk_files
from multiep.core.pins import ComponentPin, Download, SdkArchives
from multiep.core.safe_text import without_password
from multiep.pins.cache import Cache, make_once
from multiep.pins.store import PinStore

_PLATFORMS = {"win-x64": "windows-x86_64", "linux-x64": "linux-x86_64", "linux-arm64": "linux-sbsa"}


def listed_archive(
    pin: ComponentPin, component: str, platform: str, cuda: str | None, cache: Cache, mirror: str | None = None
) -> Download | None:
    """Return the archive of one component, or None if the list has none for this platform and CUDA major.

    mirror takes the place of the list's address, up to and including `/compute`.
    """
    address = pin.manifest or ""
    if mirror and "/compute/" in address:
        address = f"{mirror.rstrip('/')}/{address.partition('/compute/')[2]}"
    try:
        listed = cache.index(address)[0].get(component, {})
        entry = listed.get(_PLATFORMS.get(platform))
        if entry and "relative_path" not in entry:  # some libraries have a build for each CUDA major
            entry = entry.get(f"cuda{cuda}") if cuda else next(iter(entry.values()))
        if not entry:
            return None
        if component in pin.parts and listed["version"] != pin.parts[component].version:
            raise ValueError(f"it lists {component} {listed['version']} in place of {pin.parts[component].version}")
        return _download(entry, address, pin)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        cache.forget_index(address)
        message = f"{PurePosixPath(without_password(address)).name} is not one of NVIDIA's manifests: {error!r}"
        raise ToolError(message, "Check the address, or choose another --vendor-source.") from error


def _download(entry: Any, address: str, pin: ComponentPin) -> Download:
    location = f"{address.rpartition('/')[0]}/{entry['relative_path']}"
    fields = {"origin": "url", "location": location, "hash": "quoted", "sha256": entry["sha256"]}
    download = msgspec.convert({**fields, "size": int(entry["size"])}, Download)
    for pinned in (file.download for file in pin.files):
        if pinned.file_name == download.file_name and pinned.sha256 not in (None, download.sha256):
            raise ValueError(f"its hash for {download.file_name} is not the pinned one")
    return download


@dataclass(frozen=True)
class DownloadableSdk:
    name: str
    version: str
    pin: ComponentPin
    platform: str
    cuda: str | None  # the major version that it must be built for

    @classmethod
    def of(
        cls, name: str, version: str | None, platform: str, cuda: str | None, pins: PinStore
    ) -> "DownloadableSdk | None":
        if version is None or version not in pins.names(name):
            return None
        pin = pins.component(name, version)
        found = cls(name, version, pin, platform, cuda if pin.cuda else None)
        return found if found.kits else None

    @property
    def kits(self) -> list[SdkArchives]:
        fitting = (kit for kit in self.pin.kits if self.platform in kit.platforms)
        return [kit for kit in fitting if kit.components or self.pinned_downloads(kit)]

    def folder(self, cache: Path) -> Path:
        return cache / "sdks" / f"{self.name}-{self.version}{f'-cu{self.cuda}' if self.cuda else ''}-{self.platform}"

    def pinned_downloads(self, kit: SdkArchives) -> list[Download]:
        """Return the archives that the pin itself names, which are none where only its `manifest` lists them."""
        if kit.take == "files":
            return [file.download for file in self.pin.files_for(self.platform) if self._suits(file.cuda)]
        if kit.take == "wheels":
            wheels = (wheel for part in self.pin.parts.values() for wheel in part.wheels if self._suits(wheel.cuda))
            return [wheel.download for wheel in wheels if wheel.platform == self.platform]
        return list(kit.downloads)

    def _suits(self, cuda: str | None) -> bool:
        return cuda is None or self.cuda in (None, cuda)


def download_sdk(wanted: DownloadableSdk, cache: Cache, adapt: Callable[[Path], None] = lambda folder: None) -> None:
    """Put the SDK into the cache, from the first of the pin's `kits` whose archives can all be downloaded."""

    def make(scratch: Path) -> None:
        failures = []
        for kit in wanted.kits:
            console.step(f"Fetching {wanted.pin.title} {wanted.version} for {wanted.platform}")
            try:
                archives = [cache.fetch(download) for download in _downloads(wanted, kit, cache)]
            except ToolError as error:
                failures.append(error)
            else:
                _assemble(kit, archives, scratch)
                return adapt(scratch)
        by_hand = f"Or install {wanted.pin.title} yourself, and name it with --sdk {wanted.name}=DIR."
        raise ToolError("\n".join(error.message for error in failures), f"{failures[0].fix}\n{by_hand}".strip())

    make_once(wanted.folder(cache.root), make)


def can_assemble_offline(wanted: DownloadableSdk, cache: Cache) -> bool:
    """Tell whether the cache, which is offline, has every archive of one of the pin's `kits`."""
    for kit in wanted.kits:
        with suppress(ToolError):  # the manifest that lists them is not there either
            if all(cache.path_of(download).is_file() for download in _downloads(wanted, kit, cache)):
                return True
    return False


def copy_flat(home: Path, copies: Mapping[str, Path]) -> None:
    """Copy the scattered folders and files of an installed SDK into home, each under its name in copies."""

    def make(scratch: Path) -> None:
        for name, path in copies.items():
            if not path.exists():
                raise ToolError(f"{path} is missing.", "Install that SDK again, with its development files.")
            (scratch / name).parent.mkdir(parents=True, exist_ok=True)
            (shutil.copytree if path.is_dir() else shutil.copyfile)(path, scratch / name)

    make_once(home, make)


def _downloads(wanted: DownloadableSdk, kit: SdkArchives, cache: Cache) -> list[Download]:
    return wanted.pinned_downloads(kit) or [_listed(wanted, name, cache) for name in kit.components]


def _listed(wanted: DownloadableSdk, component: str, cache: Cache) -> Download:
    if download := listed_archive(wanted.pin, component, wanted.platform, wanted.cuda, cache):
        return download
    raise ToolError(f"{wanted.pin.manifest} does not list {component} for {wanted.platform}.")


def _assemble(kit: SdkArchives, archives: list[Path], home: Path) -> None:
    from multiep.core.unpack import unpack  # `plan` imports this module, and unpacks nothing

    piece = home.with_name(f"{home.name}-piece")
    try:
        for archive in archives:
            remove(piece)
            unpack(archive, piece, lambda name: kit.folder is None or name.startswith(f"{kit.folder}/"))
            tops = list(piece.iterdir())
            top = piece / kit.folder if kit.folder else tops[0] if len(tops) == 1 and tops[0].is_dir() else piece
            for file in walk_files(top):
                (home / file.relative_to(top)).parent.mkdir(parents=True, exist_ok=True)
                rename(file, home / file.relative_to(top))
    finally:
        remove(piece)
    for name, original in kit.links.items():
        if not (home / original).exists():
            raise ToolError(f"The archives have no {original}.", "Correct `folder` or `links` in the pin.")
        _link(home / original, home / name)


def _link(original: Path, name: Path) -> None:
    name.parent.mkdir(parents=True, exist_ok=True)
    if name.exists():
        return
    if os.name != "nt":
        name.symlink_to(os.path.relpath(original, name.parent))
    elif original.is_dir():  # links need a privilege there
        shutil.copytree(original, name)
    else:
        shutil.copy2(original, name)
