"""Reads what multiep's own manifests say about the files that they came with."""

from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath

from msgspec import Struct, field

from multiep.core.layout import METADATA, PACKAGES, RUNTIME, VENDOR_MANIFEST
from multiep.core.manifest import (
    FileEntry,
    Kernels,
    Manifest,
    ManifestError,
    PluginEntry,
    StaticLink,
    VendorManifest,
    read_manifest,
)


class Description(Struct, frozen=True):
    files: Mapping[Path, tuple[int, str]] = field(default_factory=dict)  # size and SHA-256
    search_paths: Mapping[Path, tuple[Path, ...]] = field(default_factory=dict)  # that an application adds for a folder
    without_vendor: tuple[Path, ...] = ()  # copies that are meant to lack the vendor libraries which the bundle has
    plugins: Mapping[Path, PluginEntry] = field(default_factory=dict)  # by their libraries
    kernels: Mapping[Path, Kernels] = field(default_factory=dict)  # of a reduced build, by each of its files
    static_links: Mapping[Path, StaticLink] = field(default_factory=dict)  # of a static build, likewise
    providers: Mapping[Path, tuple[str, ...]] = field(default_factory=dict)  # the EPs that its target names, likewise


def read_description(path: Path) -> Description:
    """Resolve a manifest's paths. They count from its folder, or in an output folder from each folder of libraries."""
    if path.name == VENDOR_MANIFEST:
        if (fetched := read_manifest(path, VendorManifest)) is None:
            return Description()
        return Description(_files(path.parent, fetched.files), _searched([path.parent], fetched.search_paths))
    if (manifest := read_manifest(path, Manifest)) is None:
        return Description()
    if path.parent.name != METADATA:
        folders, files, lacking = [path.parent], _files(path.parent, manifest.entries), []
    else:
        root = path.parent.parent
        folders = sorted(root.glob("runtimes/*/native"))
        own = [entry for entry in manifest.files if not entry.plugin]
        files = _files(root / RUNTIME, own)
        texts = {entry.path for entry in own if entry.role != "library"}
        for folder in folders:
            files |= _files(folder, (entry for entry in manifest.entries if entry.path not in texts))
        packages = (root / PACKAGES).glob("*")
        plain = (package for package in packages if "withvendor" not in package.name.lower().replace("-", ""))
        lacking = [root / RUNTIME, *plain] if manifest.vendor else []
    plugins = {
        _inside(folder, plugin.library): plugin
        for target in manifest.targets or [manifest]
        for plugin in target.plugins
        for folder in folders
    }
    searched = _searched(
        folders, tuple(name for target in manifest.targets or [manifest] for name in target.search_paths)
    )
    targets = {
        file: target
        for target in manifest.targets or [manifest]
        for file in files
        if not manifest.targets or target.platform in file.parts
    }
    kernels = {file: target.kernels for file, target in targets.items() if target.kernels}
    providers = {file: target.providers for file, target in targets.items() if target.providers}
    static_links = dict.fromkeys(files, manifest.static) if manifest.static else {}
    return Description(files, searched, tuple(lacking), plugins, kernels, static_links, providers)


def _searched(folders: Iterable[Path], names: tuple[str, ...]) -> dict[Path, tuple[Path, ...]]:
    return {folder: tuple(_inside(folder, name) for name in names) for folder in folders}


def _files(folder: Path, entries: Iterable[FileEntry]) -> dict[Path, tuple[int, str]]:
    listed = {_inside(folder, entry.path): (entry.size, entry.sha256) for entry in entries}
    return listed if folder.is_dir() else {}


def _inside(folder: Path, name: str) -> Path:
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts or any(character in name for character in "\\\0:"):
        raise ManifestError(f"{name} is outside the package")
    return folder / path
