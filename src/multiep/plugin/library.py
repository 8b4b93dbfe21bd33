"""Identifies plugin libraries without running them."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from multiep.audit.bundle import Bundle
from multiep.audit.facts import FIRST_PLUGIN_ORT, Binary, lacking_export
from multiep.audit.reading import read_bundle
from multiep.model.manifest import PluginEntry
from multiep.util.errors import UsageError
from multiep.util.library_names import split_name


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
