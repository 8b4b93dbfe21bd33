"""Gathers the facts about packages that get in each other's way: on disk, or in one process."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from multiep.inspect.applications.base import Package
from multiep.inspect.bundle import Bundle
from multiep.inspect.facts import Binary, DamagedError
from multiep.inspect.loader import Link
from multiep.inspect.readers import read_binary
from multiep.inspect.suppliers import MSVC, runtime_of, supplier_of
from multiep.util.files import sha256_of
from multiep.util.library_names import split_name


@dataclass(frozen=True)
class Overlap:
    """Packages that installed different files under the same paths."""

    packages: tuple[Package, ...]
    files: tuple[Binary, ...]  # the core comes first
    winner: Package | None  # the one whose copy of the first file is on disk


def overlaps(bundle: Bundle) -> Iterator[Overlap]:
    shared: dict[tuple[Package, ...], list[Binary]] = defaultdict(list)
    for binary in sorted(bundle.binaries, key=lambda binary: not binary.loads_providers):
        for application in bundle.applications_of(binary.path) if binary.is_ort_library or runtime_of(binary) else ():
            owners = application.owners_of(binary.path)
            if len({package.libraries.get(binary.path) for package in owners if package.libraries}) > 1:
                shared[tuple(owners)].append(binary)
    for packages, files in shared.items():
        if not any({*packages} < {*more} for more in shared):
            yield Overlap(packages, tuple(files), _winner(packages, files[0]))


def _winner(packages: Iterable[Package], binary: Binary) -> Package | None:
    recorded = {package: package.libraries[binary.path] for package in packages if package.libraries}
    fitting = [package for package, (size, _) in recorded.items() if size == binary.size]
    if len(fitting) > 1:
        digest = sha256_of(binary.path)
        fitting = [package for package in fitting if recorded[package][1] == digest]
    return next(iter(fitting), None)


def rivals(links: Iterable[Link], bundle: Bundle) -> Iterator[tuple[Link, Binary]]:
    """Pair each import that matters to ONNX Runtime with every other library that could take its name first."""
    copies: dict[Path, Binary | None] = {}
    for link in filter(_matters, links):
        name = link.wanted.name.lower()
        applications = [found for found in bundle.applications_of(link.importer.path) if found.imports_in_any_order]
        for path in bundle.with_stem(split_name(name).stem) if applications else ():
            if path.is_symlink() or not applications[-1].holds(path) or (link.library and path == link.library.path):
                continue
            if path not in copies:
                copies[path] = None
                with suppress(DamagedError, OSError):  # a neighbour's damage is not ours to report
                    copies[path] = bundle.binary_at(path) or read_binary(path)
            copy = copies[path]
            if copy and copy.loader_name.lower() == name and copy.fits(link.importer) and copy.os == link.importer.os:
                yield link, copy


def _matters(link: Link) -> bool:
    if link.importer.format == "macho":  # it binds each import to one file
        return False
    supplier = supplier_of(link.wanted.name, link.importer.format)
    if supplier and supplier.runtime:
        return link.library is not None and (link.importer.is_provider or link.importer.is_plugin)
    return bool(supplier and supplier.name == MSVC) or bool(link.library and link.library.is_ort_library)
