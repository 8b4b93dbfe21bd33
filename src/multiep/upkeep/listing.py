"""`pins list` and `pins fetch` show the pins and download their files."""

from pathlib import Path

from multiep.core.errors import UsageError
from multiep.core.pins import ArchiveSource, Download, GitSource
from multiep.core.results import Printed, Result
from multiep.core.target import parse_target
from multiep.pins.store import ORT, STACK, PinStore
from multiep.workspace import Workspace

_HASH_NOTES = {"quoted": "has hashes that are not checked against a download", "none": "has files with no hash"}


class ListedPin(Printed, frozen=True):
    name: str  # KIND/NAME
    notes: list[str]


class PinList(Result, frozen=True):
    pins: list[ListedPin]

    def to_text(self) -> str:
        return "\n".join(f"{pin.name:<22} {'; '.join(pin.notes)}".rstrip() for pin in self.pins)


class Fetched(Result, frozen=True):
    files: list[Path]

    def to_text(self) -> str:
        return "\n".join(map(str, self.files))


def list_pins(pins: PinStore) -> PinList:
    """List every pin. Reading them validates them too."""
    kinds = sorted(pins.kinds(), key=lambda kind: kind != ORT)
    return PinList(
        [ListedPin(f"{kind}/{name}", _notes(pins, kind, name)) for kind in kinds for name in pins.names(kind)]
    )


def fetch_pin(pin: str, platform: str | None, workspace: Workspace) -> Fetched:
    kind, _, name = pin.partition("/")
    platform = parse_target(platform).platform.name if platform else workspace.host.platform
    downloads = _downloads(workspace.pins, kind, name, platform)
    if not downloads:
        raise UsageError(f"{pin} has no files for {platform}.", "Choose another --platform.")
    return Fetched([workspace.cache.fetch(download) for download in downloads])


def _downloads(pins: PinStore, kind: str, name: str, platform: str | None = None) -> list[Download]:
    if kind == STACK:
        return []  # it only names other pins
    if kind != ORT:
        component = pins.component(kind, name)
        files = [file.download for file in (component.files_for(platform) if platform else component.files)]
        wheels = (wheel for part in component.parts.values() for wheel in part.wheels)
        return files or [wheel.download for wheel in wheels if platform in (None, wheel.platform)]
    pin = pins.ort(name)
    return [
        *([pin.source.download] if isinstance(pin.source, ArchiveSource) else []),
        *(dependency.download for dependency in pin.dependencies.values() if dependency.download),
        *(package.download for package in pin.published if platform in (None, package.platform)),
    ]


def _notes(pins: PinStore, kind: str, name: str) -> list[str]:
    if kind == STACK:
        return [f"{used} {version}" for used, version in pins.stack(name).uses.items()]
    hashes = {download.hash for download in _downloads(pins, kind, name)}
    notes = [note for state, note in _HASH_NOTES.items() if state in hashes]
    if kind != ORT:
        return notes
    pin = pins.ort(name)
    traits = {
        "default": name == pins.default_ort,
        "build": pin.source is not None,
        "bundle": bool(pin.published),
        "has no commit": isinstance(pin.source, GitSource) and pin.source.commit == "none",
    }
    return [trait for trait, holds in traits.items() if holds] + notes
