"""Resolves a `--plugin` argument to a library. It is `[NAME=]PATH`, or `[NAME=]PIN[/VERSION]` for a pinned plugin."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from multiep.acquire.cache import Cache
from multiep.acquire.unpacked import unpacked
from multiep.audit.bundle import LIBRARY_NAME
from multiep.audit.reading import read_bundle
from multiep.model.declarations import Platform
from multiep.model.pins import ComponentFile, ComponentPin, PluginTraits
from multiep.pins.store import PinStore
from multiep.pins.terms import require_acceptance
from multiep.plugin.library import Plugin, default_name
from multiep.util.errors import UsageError
from multiep.util.files import link_or_copy
from multiep.util.paths import absolute

_KIND = "plugin-"
_NAME = re.compile(r"[A-Za-z\d][\w.-]{0,63}", re.ASCII)  # it also goes into the names of packages


@dataclass(frozen=True)
class PluginPath:
    name: str
    library: Path

    def plugin(self, platform: Platform, cache: Cache) -> Plugin:
        return Plugin(self.name, self.library)


@dataclass(frozen=True)
class PinnedPlugin:
    name: str
    maker: str  # the pin's kind, without its prefix
    version: str
    pin: ComponentPin
    traits: PluginTraits

    def file_for(self, platform: Platform) -> ComponentFile:
        if files := self.pin.files_for(platform.name):
            return files[0]
        offered = ", ".join(name for file in self.pin.files for name in file.platforms)
        raise UsageError(f"{self.pin.title} {self.version} has no build for {platform.name}.", f"It has: {offered}")

    def root(self, platform: Platform, cache: Cache) -> Path:
        file = self.file_for(platform)
        patterns = [f"{file.folder}/*" if file.folder else "*", *self.traits.notices, *self.traits.more_libraries]
        title = f"{_KIND}{self.maker}-{self.version}-{platform.name}"
        return unpacked(title, file.download, patterns, cache, lambda root: self._add_names(root / (file.folder or "")))

    def _add_names(self, folder: Path) -> None:
        """Give each library the names that a wheel cannot hold as links: its SONAME, and those that the pin lists."""
        binaries = read_bundle(folder).binaries if folder.is_dir() else ()
        sonames = {
            binary.path.with_name(binary.loader_name): binary.path
            for binary in binaries
            if binary.path.name.startswith(f"{binary.loader_name}.")
        }
        listed = {folder / name: folder / real for name, real in self.traits.second_names.items()}
        for name, real in (sonames | listed).items():
            if real.is_file() and not name.exists():
                link_or_copy(real, name)

    def plugin(self, platform: Platform, cache: Cache) -> Plugin:
        file = self.file_for(platform)
        inside = Path(file.folder or "", platform.library(self.traits.library))
        if not (library := self.root(platform, cache) / inside).is_file():
            message = f"{file.download.file_name} has no {inside.as_posix()}."
            raise UsageError(message, f"Correct `folder` or `library` in the pin {_KIND}{self.maker}/{self.version}.")
        needs_search_path = self.traits.needs_search_path and platform.format == "elf"
        options = {str(kind): dict(settings) for kind, settings in self.traits.options.items()}
        return Plugin(self.name, library, self.traits.oldest_ort, needs_search_path, options)


PluginSpec = PluginPath | PinnedPlugin


def choose(
    texts: Iterable["str | os.PathLike[str]"], pins: PinStore, accept_licenses: Iterable[str]
) -> Sequence[PluginSpec]:
    choices = [_parse(text, pins) for text in dict.fromkeys(os.fspath(text) for text in texts)]
    require_acceptance((choice.pin for choice in choices if isinstance(choice, PinnedPlugin)), accept_licenses)
    return choices


def require_distinct(choices: Sequence[PluginSpec]) -> Sequence[PluginSpec]:
    """Refuse two plugins of one name, which one process cannot register."""
    names = [choice.name.lower() for choice in choices]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise UsageError(f"Two plugins would be registered as '{twice}'.", "Give one another name: --plugin NAME=PATH")
    return choices


def _parse(text: str, pins: PinStore) -> PluginSpec:
    name, equals, rest = text.partition("=")
    if not equals or Path(text).is_file() or re.search(r"[/\\]", name):
        name, rest = "", text
    elif not _NAME.fullmatch(name):
        raise UsageError(f"'{name}' is not a name for a plugin.", "Use up to 64 letters, digits, dots, dashes and _.")
    makers = [kind.removeprefix(_KIND) for kind in pins.kinds() if kind.startswith(_KIND)]
    maker, _, version = rest.lower().partition("/")
    path = absolute(rest)
    if maker in makers and not path.is_file() and not LIBRARY_NAME.fullmatch(path.name):
        version = version or pins.names(_KIND + maker)[0]
        pin = pins.component(_KIND + maker, version)
        if pin.plugin is None:
            raise UsageError(f"The pin {_KIND}{maker}/{version} has no [plugin].", "See docs/reference/pins.md.")
        return PinnedPlugin(name or maker, maker, version, pin, pin.plugin)
    if not path.is_file():
        what = "a folder" if rest and path.is_dir() else "neither a file nor a pinned plugin"
        raise UsageError(f"'{rest}' is {what}.", f"Name the plugin's library, or one of: {', '.join(makers)}")
    return PluginPath(name or default_name(path), path)
