"""Adds plugin EPs to staged libraries."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from msgspec.structs import replace

from multiep.audit.facts import too_old
from multiep.audit.readers import read_binary
from multiep.audit.vendor_runtimes import version_of
from multiep.model import registry
from multiep.model.manifest import FileEntry
from multiep.model.payload import Payload
from multiep.plugin.files import PluginFiles
from multiep.stage.collect import copy_file
from multiep.util.errors import UsageError
from multiep.util.files import link_or_copy, sha256_of


def require_fitting_core(release: str, plugins: Sequence[PluginFiles], fix: str) -> None:
    for packed in plugins:
        name = packed.plugin.name
        if message := too_old(release, name, packed.plugin.oldest_ort):
            raise UsageError(message, fix)
        if why := packed.fails_with.get(release):
            raise UsageError(f"The plugin {name} cannot run a model in ONNX Runtime {release}: {why}.", fix)


def add_plugins(payload: Payload, plugins: Sequence[PluginFiles]) -> Payload:
    """Copy the plugins' files to the core's side, where a NuGet package keeps them too."""
    entries = []
    for packed in plugins:
        for name, (source, role) in packed.files.items():
            destination = payload.folder / name
            if present := _in_any_case(destination):
                if sha256_of(present) != sha256_of(source):
                    raise _clash(packed.plugin.name, name)
                continue
            copy_file(source, destination, role)
            binary = read_binary(destination) if role == "library" else None
            version = packed.version if source == packed.plugin.library else version_of(binary) if binary else None
            # A maker's package may hold a third party's library that its own licence does not cover.
            rule = registry.further_libraries().get(destination.name.lower())
            entry = FileEntry.of(name, destination, role, rule.license if rule else packed.license, version)
            entries.append(replace(entry, plugin=packed.plugin.name))
        for name, real in packed.second_names.items():
            try:
                (payload.folder / name).symlink_to(real)
            except OSError:  # Windows hosts and some disks have no links
                link_or_copy(payload.folder / real, payload.folder / name)
            entries += [replace(entry, path=name) for entry in entries if entry.path == real]
    return payload.with_files(entries, payload.folder).described(plugins=tuple(packed.describe() for packed in plugins))


def require_no_clash(payload: Payload, later: Iterable[FileEntry]) -> None:
    """Refuse files that were added after the plugins' and have replaced one of those."""
    hashes = {entry.path.lower(): entry.sha256 for entry in later}
    for entry in payload.manifest.files:
        if entry.plugin and hashes.get(entry.path.lower(), entry.sha256) != entry.sha256:
            raise _clash(entry.plugin, entry.path)


def _in_any_case(path: Path) -> Path | None:
    return next((other for other in path.parent.glob("*") if other.name.lower() == path.name.lower()), None)


def _clash(plugin: str, name: str) -> UsageError:
    return UsageError(
        f"The plugin {plugin} brings {name}, and the bundle has another file of that name.",
        "One process can load only one of them. Use the same release for both, or run `plugin package` for it alone.",
    )
