"""Describes upstream's binding as it was compiled or published for one Python."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from multiep.core.declarations import ArtifactRule
from multiep.core.host import Interpreter

PYTHON = "python"  # as the `only-for` of a pin's dependency
WHEEL_LOADER = "multiep_loader"  # the stem of the loader that a wheel asks which module to import


def module_file(os: str) -> str:
    return f"onnxruntime_pybind11_state.{'pyd' if os == 'windows' else 'so'}"


@dataclass(frozen=True, kw_only=True)
class Binding:
    interpreter: Interpreter
    # The extension modules, by the loader's name for the core that each has linked in. A compiled one has no name.
    modules: Mapping[str, Path]
    bridge: Path | None = None  # it warns at every import unless that is beside it, even with no provider to load
    package: Path  # the `onnxruntime` folder that upstream's build fills with Python files
    requirements: tuple[str, ...]
    sdk_versions: Mapping[str, str]  # what it was built with, by kind of pin
    carried: tuple[tuple[ArtifactRule, Path], ...] = ()  # the files of `Contribution.for_wheel`
    glibc: str | None = None  # the floor that it was built for

    @property
    def is_published(self) -> bool:
        return "" not in self.modules
