"""The folders of one target's output."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from multiep.core.declarations import Target

MANIFEST, VENDOR_MANIFEST, PACK_MANIFEST = "runtime-manifest.json", "vendor-manifest.json", "pack-manifest.json"
RUNTIME, METADATA, PACKAGES, PACKS = "onnxruntime-runtime", "runtime-metadata", "packages", "packs"
PACK_ID, PACK_RULES = "pack-id.txt", "pack-rules.txt"
CORE_STEM = "onnxruntime_core_"  # behind the loader, a core's file has this stem and then the core's name
SET_ASIDE = "set-aside"  # holds files that the user changed, where a run would have replaced them
SUMS = "SHA256SUMS"
STAGING, RETIRED = ".{}.staging", ".{}.old"  # beside an output folder: the next one, and the last one during the swap
_UNFINISHED = ".multiep-"  # starts the name of a scratch folder inside the folder that it will fill


def without_leftovers(root: Path, files: Sequence[Path]) -> list[Path]:
    """Leave out the files that a run set aside, rejected, or had not finished when it was killed. They do not ship."""
    beside_output = "|".join(re.escape(name).replace(r"\{\}", ".+") for name in (STAGING, RETIRED))

    def is_leftover(folder: Path) -> bool:
        if folder.name == SET_ASIDE:
            return any(os.path.lexists(folder.with_name(name)) for name in (METADATA, SUMS))
        if re.fullmatch(beside_output, folder.name):
            return any(os.path.lexists(folder / name) for name in (RUNTIME, MANIFEST))
        return folder.name.startswith(_UNFINISHED)

    depth = len(root.parts)
    folders = {file.parts[:-1] for file in files}
    above = {parts[:end] for parts in folders for end in range(depth + 1, len(parts) + 1)}
    leftovers = [parts for parts in above if parts[-1].startswith((".", SET_ASIDE)) and is_leftover(Path(*parts))]
    return [file for file in files if not any(file.parts[: len(parts)] == parts for parts in leftovers)]


@dataclass(frozen=True)
class OutputFolder:
    root: Path

    @property
    def runtime(self) -> Path:
        """Return the folder of ONNX Runtime's own files, with headers and licences and without vendor libraries."""
        return self.root / RUNTIME

    def is_native(self, path: Path) -> bool:
        """Tell whether a path is, or is in, a platform's folder of libraries."""
        return path.relative_to(self.root).parts[:3:2] == ("runtimes", "native")

    @property
    def manifest(self) -> Path:
        return self.root / METADATA / MANIFEST

    @property
    def created(self) -> Path:
        """Return the list of files that multiep made, which are the only ones that it may delete."""
        return self.root / METADATA / "created-files.json"

    @property
    def packages(self) -> Path:
        """Return the folder of the packages. A run adds to it, and replaces only a package of its own name."""
        return self.root / PACKAGES

    @property
    def packs(self) -> Path:
        """Return the folder of `--packs`, which runs add to as well."""
        return self.root / PACKS


@dataclass(frozen=True)
class Layout(OutputFolder):
    """The output folder of one target."""

    target: Target

    @property
    def native(self) -> Path:
        """Return the folder of all the libraries that an application ships."""
        return self.root / "runtimes" / self.target.platform.name / "native"
