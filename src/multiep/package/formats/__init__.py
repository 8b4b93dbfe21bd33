"""Package formats. Each module here declares one as `FORMAT`, and no other code names a format."""

import functools
import importlib
import pkgutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from multiep.model.binding import Binding
from multiep.model.manifest import Manifest
from multiep.model.options.package import PackageOptions, timestamp
from multiep.model.payload import Payload, Variant
from multiep.package.members import Member
from multiep.pins.store import PinStore
from multiep.util.errors import UsageError

NO_PACKAGE = "none"


@dataclass(frozen=True)
class Contents:
    """What one package file is called, and what is where in it."""

    file_name: str
    members: Sequence[Member]
    manifest: Manifest  # with the paths that the files have in this package
    may_hide_differences: bool = False  # packages for other users can have this name too, as when the user chose it


@dataclass(frozen=True, kw_only=True)
class LayoutContext:
    """What a format may look at besides the payloads that it lays out."""

    format_name: str
    options: PackageOptions
    pins: PinStore
    main: Sequence[Payload]  # those of the run's first variant, after which the other variants are named
    binding: Binding | None = None  # for a format that is for Python, unless it lays out a plugin alone


@dataclass(frozen=True, kw_only=True)
class PackageFormat:
    name: str  # as --format takes it
    lay_out: Callable[[Sequence[Payload], LayoutContext], Contents]
    write: Callable[[Path, Sequence[Member], int], None]  # the number is every entry's time
    # Raises unless the file holds these members. Without it, the package is unpacked to be checked.
    compare: Callable[[Path, Sequence[Member]], None] | None = None
    holds_several_platforms: bool = False  # otherwise `lay_out` gets one payload at a time
    may_be_split: bool = True
    needs_shared_core: bool = False  # its consumers open the core at run time
    # pip installs it. A core then needs its binding, and gives one package for each Python, with all that it ships.
    is_for_python: bool = False
    # Refuses options that cannot serve that variant. It runs before any compile or download.
    check_options: Callable[[PackageOptions, Variant], None] = lambda options, variant: None


@functools.cache
def formats() -> Mapping[str, PackageFormat]:
    modules = (importlib.import_module(f"{__name__}.{found.name}") for found in pkgutil.iter_modules(__path__))
    return dict(sorted((module.FORMAT.name, module.FORMAT) for module in modules))


def refuse_static_core(kinds: Iterable[PackageFormat]) -> None:
    for kind in (kind for kind in kinds if kind.needs_shared_core):
        able = ", ".join(name for name, other in formats().items() if not other.needs_shared_core)
        raise UsageError(f"A package of --format {kind.name} cannot use a static core.", f"Choose from: {able}")


def refuse_finished_core(kinds: Iterable[PackageFormat]) -> None:
    """Refuse the formats that only a source build can fill."""
    for kind in (kind for kind in kinds if kind.is_for_python):
        raise UsageError(
            f"--format {kind.name} cannot be made from finished libraries: ONNX Runtime's Python module has its own "
            "copy of the core linked in, for one version of Python.",
            f"Compile it with `multiep build TARGET --format {kind.name}`, or install the maker's own wheel with pip.",
        )


def parse_formats(names: Iterable[str]) -> list[PackageFormat]:
    """Return the named formats. `none` names no format, so that alone it leaves only the folder to write."""
    timestamp()  # refuses a bad SOURCE_DATE_EPOCH now, and not after a compile
    wanted = list(dict.fromkeys(names))
    for name in wanted or [""]:
        if name not in (*formats(), NO_PACKAGE):
            raise UsageError(f"'{name}' is not a package format.", f"Choose from: {', '.join(formats())}, {NO_PACKAGE}")
    return [formats()[name] for name in wanted if name != NO_PACKAGE]
