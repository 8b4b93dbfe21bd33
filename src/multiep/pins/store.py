"""Finds pin files, and checks what their shape alone cannot."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from multiep import registry
from multiep.declare import OS_TITLES
from multiep.errors import UsageError
from multiep.paths import content
from multiep.pins.model import ComponentPin, DefaultPins, OrtPin, StackPin
from multiep.tomlfile import read_toml

ORT, STACK = "ort", "stack"
_MANUAL = "docs/pins.md"


class PinStore:
    """Pins are files named `<kind>/<name>.toml`. The user's folders come before multiep's own."""

    def __init__(self, extra_folders: Sequence[str | Path] = ()) -> None:
        self._folders = [*map(Path, extra_folders), content("vendor-pins")]
        for folder in self._folders:
            if not folder.is_dir():
                raise UsageError(f"The pin folder {folder} does not exist.", "Correct `pin-folders` in multiep.toml.")

    @property
    def default_ort(self) -> str:
        return read_toml(self._folders[-1] / "defaults.toml", DefaultPins, see=_MANUAL).ort

    def kinds(self) -> list[str]:
        return sorted({file.parent.name for folder in self._folders for file in folder.glob("*/*.toml")})

    def names(self, kind: str) -> list[str]:
        """Newest first."""
        return sorted(sorted(self._files(kind)), key=lambda name: [*map(int, re.findall(r"\d+", name))], reverse=True)

    def ort(self, name: str) -> OrtPin:
        path = self._path(ORT, name)
        pin = read_toml(path, OrtPin, see=_MANUAL)
        _require_known(path, "platform", (package.platform for package in pin.published), registry.platforms())
        _require_known(path, "EP", (ep for package in pin.published for ep in package.eps), registry.providers())
        _require_known(path, "OS or EP", pin.cannot_build, [*OS_TITLES, *registry.providers()])
        for each in pin.combinations:
            on_platform = [ep for package in pin.published if package.platform == each.platform for ep in package.eps]
            _require_known(path, f"published EP for {each.platform}", (each.core, each.providers), on_platform)
        self._require_pins(path, pin.uses)
        return pin

    def stack(self, name: str) -> StackPin:
        path = self._path(STACK, name)
        pin = read_toml(path, StackPin, see=_MANUAL)
        _require_known(path, "platform", pin.platforms, registry.platforms())
        _require_known(path, "OS", pin.drivers, OS_TITLES)
        self._require_pins(path, pin.uses)
        return pin

    def component(self, kind: str, version: str) -> ComponentPin:
        path = self._path(kind, version)
        pin = read_toml(path, ComponentPin, see=_MANUAL)
        platforms = [name for file in pin.files for name in file.platforms]
        platforms += [wheel.platform for part in pin.parts.values() for wheel in part.wheels]
        _require_known(path, "platform", platforms, registry.platforms())
        return pin

    def _require_pins(self, path: Path, uses: Mapping[str, str]) -> None:
        for kind, version in uses.items():
            _require_known(path, f"{kind} pin", [version], self._files(kind))

    def _files(self, kind: str) -> dict[str, Path]:
        return {file.stem: file for folder in reversed(self._folders) for file in (folder / kind).glob("*.toml")}

    def _path(self, kind: str, name: str) -> Path:
        if path := self._files(kind).get(name):
            return path
        if kind not in self.kinds():
            raise UsageError(f"There are no '{kind}' pins.", f"Kinds of pin: {', '.join(self.kinds())}")
        raise UsageError(f"There is no {kind} pin '{name}'.", f"Choose from: {', '.join(self.names(kind))}")


def _require_known(path: Path, what: str, names: Iterable[str], known: Iterable[str]) -> None:
    choices = list(known)
    for name in names:
        if name not in choices:
            raise UsageError(f"{path}: unknown {what} '{name}'.", f"Known: {', '.join(choices) or 'none'}")
