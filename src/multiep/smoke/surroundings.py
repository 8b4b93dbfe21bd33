"""Gives the helper process the libraries that a core would get from the application around it.

`inspect`'s model of the loader says which those are. What the core's own search paths reach is left to the real loader.
"""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from multiep.audit.facts import Binary
from multiep.audit.loader import resolve
from multiep.audit.reading import BundleReader
from multiep.audit.resolved import Link, relative_part
from multiep.audit.suppliers import supplier_of


@dataclass(frozen=True)
class Surroundings:
    folders: tuple[Path, ...] = ()  # for the search path
    preloaded: tuple[Path, ...] = ()  # libraries to open before the core


def surroundings_of(core: Binary, reader: BundleReader) -> Surroundings:
    bundle = reader.bundle
    applications = bundle.applications_of(core.path)
    if not applications and not any(binary.is_program for binary in bundle.binaries):
        return Surroundings()
    system = {folder for application in applications for folder in application.system_folders}
    folders, preloaded = [], [path for application in applications for path in application.preloaded]
    for link, found in _supplied(core, reader):
        # A system's folder on the search path would also replace the helper's own C library.
        if found.parent in system or found.name.lower() != link.wanted.name.rpartition("/")[2].lower():
            preloaded.append(link.library.path if link.library else found)
        else:
            folders.append(found.parent)
    others = (path for path in preloaded if path.resolve() != core.path.resolve())
    return Surroundings(tuple(dict.fromkeys(folders)), tuple(dict.fromkeys(others)))


def _supplied(core: Binary, reader: BundleReader) -> Iterator[tuple[Link, Path]]:
    """Yield what the core, its providers and plugins import, and would not find by themselves."""
    for link in (link for load in resolve(reader, core.arch) for link in load.links):
        is_needed = any(
            binary.fits(core)
            and (binary.is_plugin or (binary.is_ort_library and binary.path.parent == core.path.parent))
            for binary in link.chain
        )
        supplier = supplier_of(link.wanted.name, core.format)
        is_the_systems = core.format != "pe" and supplier and not supplier.runtime
        if is_needed and link.found and not is_the_systems and link.found.parent not in _own_folders(link):
            yield link, link.found


def _own_folders(link: Link) -> set[Path]:
    importer = link.importer
    parts = [part for part in map(relative_part, (*importer.rpath, *importer.runpath)) if part is not None]
    is_beside = importer.format == "pe" or link.wanted.purpose
    folders = {Path(os.path.normpath(importer.path.parent / part)) for part in (*parts, *[""] * bool(is_beside))}
    return set() if link.by_code else folders
