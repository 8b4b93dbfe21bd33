"""Describes a Python interpreter, and upstream's binding as it was compiled for one."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from multiep.model.declarations import ArtifactRule

PYTHON = "python"  # as the `only-for` of a pin's dependency


def module_file(os: str) -> str:
    return f"onnxruntime_pybind11_state.{'pyd' if os == 'windows' else 'so'}"


@dataclass(frozen=True, kw_only=True)
class Interpreter:
    """A CPython. On a plan for another host only `program` is known, as a placeholder."""

    program: str
    version: tuple[int, int] = (0, 0)
    abi_flags: str = ""  # `t` without the GIL, `d` for a debug build
    machine: str = ""  # x64 or arm64
    include: str = ""  # the folder of Python.h
    split_config: str | None = None  # the real pyconfig.h, which Debian keeps in a folder for each processor
    numpy: str | None = None  # its version
    numpy_parent: str = ""  # the folder that NumPy is imported from

    @property
    def title(self) -> str:
        return "Python {}.{}{}".format(*self.version, self.abi_flags)

    @property
    def tags(self) -> tuple[str, str]:
        """Return a wheel's Python tag and ABI tag."""
        python = "cp{}{}".format(*self.version)
        return python, python + self.abi_flags


@dataclass(frozen=True, kw_only=True)
class Binding:
    interpreter: Interpreter
    module: Path  # the extension module, which has a core linked in
    bridge: Path | None = None  # it warns at every import unless that is beside it, even with no provider to load
    package: Path  # the `onnxruntime` folder that upstream's build fills with Python files
    requirements: tuple[str, ...]
    sdk_versions: Mapping[str, str]  # what it was built with, by kind of pin
    carried: tuple[tuple[ArtifactRule, Path], ...] = ()  # the files of `Contribution.for_wheel`
    glibc: str | None = None  # the floor that it was built for
