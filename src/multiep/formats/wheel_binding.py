"""Takes upstream's Python binding from the makers' wheels: each maker's module, and one copy of the Python files."""

from collections.abc import Iterator, Sequence
from email.parser import BytesHeaderParser
from pathlib import Path, PurePosixPath

from multiep.audit.bundle import LIBRARY_NAME
from multiep.core.binding import Binding, module_file
from multiep.core.declarations import BRIDGE, Platform
from multiep.core.errors import ToolError
from multiep.core.files import rename, walk_files
from multiep.core.host import Interpreter
from multiep.core.pins import OrtPin
from multiep.core.unpack import unpack
from multiep.loader.rules import core_name
from multiep.pins.cache import Cache
from multiep.pins.published import PublishedCore


def published_binding(
    cores: Sequence[PublishedCore], pin: OrtPin, python: Interpreter, scratch: Path, cache: Cache
) -> Binding:
    """Unpack the wheels of these cores below scratch. Of a Python file that several have, the first's is taken."""
    platform, package = cores[0].target.platform, scratch / "binding/onnxruntime"
    modules, requirements = {}, list[str]()
    for core in cores:
        name, download = core_name(core.target.providers), core.package.download
        root = scratch / f"binding-{name}"
        unpack(cache.fetch(download), root, lambda entry: _is_taken(PurePosixPath(entry), platform))
        module = next((root / core.package.folder).glob(_module_pattern(platform)), None)
        if module is None:
            raise ToolError(f"{download.file_name} has no Python module.", "Take that wheel out of the pin.")
        # A module looks for the providers in its own folder, so the modules share one, under names of their own.
        modules[name] = root / (module.name.replace(".", f".{name}.", 1) if len(cores) > 1 else module.name)
        rename(module, modules[name])
        requirements += _requirements(root)
        for file in list(walk_files(root / package.name)):
            if not (place := package.parent / file.relative_to(root)).exists():
                place.parent.mkdir(parents=True, exist_ok=True)
                rename(file, place)
    return Binding(
        interpreter=python,
        modules=modules,
        bridge=next(package.glob(f"capi/{platform.library(BRIDGE)}"), None),
        package=package,
        requirements=tuple(dict.fromkeys(requirements)),
        sdk_versions=pin.uses,
    )


def _module_pattern(platform: Platform) -> str:
    return module_file(platform.os).replace(".", "*.")  # the name may have an interpreter's tag in it


def _is_taken(entry: PurePosixPath, platform: Platform) -> bool:
    """Leave out the libraries that are staged as for any bundle."""
    is_binding = entry.match(_module_pattern(platform)) or entry.name == platform.library(BRIDGE)
    return is_binding or not LIBRARY_NAME.fullmatch(entry.name)


def _requirements(root: Path) -> Iterator[str]:
    for metadata in root.glob("*.dist-info/METADATA"):
        yield from BytesHeaderParser().parsebytes(metadata.read_bytes()).get_all("Requires-Dist", ())
