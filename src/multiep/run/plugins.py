"""Resolves a `--plugin` argument, `[NAME=]PATH` or `[NAME=]PIN[/VERSION]`, to a library, without running it."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from multiep.audit.bundle import LIBRARY_NAME, Bundle
from multiep.audit.facts import FIRST_PLUGIN_ORT, Binary, lacking_export
from multiep.audit.reading import read_bundle
from multiep.core.declarations import Platform
from multiep.core.errors import UsageError
from multiep.core.files import link_or_copy
from multiep.core.manifest import PluginEntry
from multiep.core.paths import absolute
from multiep.core.pins import ComponentFile, ComponentPin, PluginTraits
from multiep.core.versions import split_name
from multiep.pins.cache import Cache, unpacked
from multiep.pins.store import PinStore, require_acceptance

_KIND = "plugin-"
_NAME = re.compile(r"[A-Za-z\d][\w.-]{0,63}", re.ASCII)  # it also goes into the names of packages


@dataclass(frozen=True)
class Plugin:
    name: str  # to register it under
    library: Path
    oldest_ort: str = FIRST_PLUGIN_ORT
    needs_search_path: bool = False  # it finds the libraries beside it only through the loader's search path
    options: dict[str, dict[str, str]] = field(default_factory=dict, hash=False)  # provider options, by device type

    @classmethod
    def listed(cls, entry: PluginEntry, library: Path) -> "Plugin":
        """Return the plugin that a manifest describes."""
        return cls(entry.name, library, entry.oldest_ort, entry.needs_search_path, entry.options or {})


def default_name(library: Path) -> str:
    """Derive a registration name: `libonnxruntime_providers_openvino_plugin.so.1` gives `openvino`."""
    # Not the stem of a DLL's name, which would drop the 2 of `mul_2.dll`.
    stem = library.stem.lower() if library.suffix.lower() == ".dll" else split_name(library.name).stem
    short = stem.removeprefix("onnxruntime_providers_").removesuffix("_plugin")
    return "_".join(re.findall(r"[a-z\d]+", short)) or "plugin"


def read_plugin(library: Path) -> Binary:
    """Read a plugin's library. For a file that is no plugin, raise an error that says what it is."""
    bundle = read_bundle(library)
    binary = next(iter(bundle.binaries), None)
    if binary is None:
        why = next(iter(bundle.damaged.values()), "it is not a PE, ELF or Mach-O file")
        raise UsageError(f"{library.name} is no plugin: {why}.", "Name the plugin's shared library.")
    if binary.ep_kind in ("pure", "hybrid"):
        return binary
    if binary.ep_kind == "legacy":
        message = f"{library.name} is no plugin: it is a legacy provider, which only the core of its own build loads."
        raise UsageError(message, "Name its EP in the target, or with `smoke --ep`.")
    if fault := lacking_export(binary):
        raise UsageError(*fault)
    if binary.is_core:
        raise UsageError(f"{library.name} is no plugin: it is ONNX Runtime's core.", "Name the plugin's library.")
    raise UsageError(
        f"{library.name} is no plugin: it exports neither CreateEpFactories nor ReleaseEpFactory.",
        'Name the plugin\'s library, or export those two, with extern "C" in C++.',
    )


def shipped_with(core: Binary, bundle: Bundle) -> list[Plugin]:
    """List the pure plugins in a core's folder and below it, under the names that a manifest gives them."""
    listed = {path: entry for found in bundle.descriptions for path, entry in found.plugins.items()}
    plugins: dict[str, Plugin] = {}
    for binary in bundle.binaries:
        if binary.ep_kind == "pure" and binary.fits(core) and binary.path.is_relative_to(core.path.parent):
            known = listed.get(binary.path)
            plugin = Plugin.listed(known, binary.path) if known else Plugin(default_name(binary.path), binary.path)
            # A wheel has no links, so it may hold one library under several names.
            plugins.setdefault(plugin.name, plugin)
    return list(plugins.values())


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
