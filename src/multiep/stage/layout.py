"""The folders of one target's output."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from multiep.target import Target

MANIFEST = "runtime-manifest.json"
_RUNTIME, _METADATA = "onnxruntime-runtime", "runtime-metadata"


@dataclass(frozen=True)
class Layout:
    root: Path
    target: Target

    @property
    def runtime(self) -> Path:
        """ORT's own files and DirectML, with headers and licences: safe to publish."""
        return self.root / _RUNTIME

    @property
    def native(self) -> Path:
        """All the libraries that an application ships."""
        return self.root / "runtimes" / self.target.platform.name / "native"

    @property
    def manifest(self) -> Path:
        return self.root / _METADATA / MANIFEST

    @property
    def created(self) -> Path:
        """The list of files that multiep made, which are the only ones that it may delete."""
        return self.root / _METADATA / "created-files.json"

    @property
    def packages(self) -> Path:
        return self.root / "packages"


def folders_described_by(manifest: Path, content: Mapping[str, Any]) -> list[tuple[Path, list[Any]]]:
    """The folders that a manifest's paths count from, each with its entries: in a package, or in an output folder."""
    files = list(content["files"])
    if manifest.parent.name != _METADATA:
        return [(manifest.parent, files)]
    root = manifest.parent.parent
    libraries = [each for each in files if each["role"] == "library"]
    folders = [(root / _RUNTIME, files), *((native, libraries) for native in root.glob("runtimes/*/native"))]
    return [(folder, entries) for folder, entries in folders if folder.is_dir()]
