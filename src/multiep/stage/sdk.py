"""Adds to published binaries what a C or C++ program needs to compile and link against them."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from multiep.acquire.cache import Cache
from multiep.acquire.headers import headers_up_to
from multiep.audit.readers import read_binary
from multiep.binary.raw import DamagedError
from multiep.model.declarations import ArtifactRule
from multiep.model.manifest import FileEntry, Headers, Source
from multiep.pins.store import PinStore
from multiep.pipeline.payload import Payload
from multiep.stage.collect import copy_file
from multiep.stage.import_library import import_library
from multiep.util import console
from multiep.util.versions import numbers


def add_import_libraries(payload: Payload, rules: Sequence[ArtifactRule], folder: Path) -> Payload:
    """Make each import library that the rules name from the exports of its DLL, which is in folder."""
    entries = []
    for rule in (rule for rule in rules if rule.role == "import-library"):
        path = folder / rule.pattern
        with suppress(DamagedError):  # the inspection reports that
            if dll := read_binary(path.with_suffix(".dll")):
                path.write_bytes(import_library(dll.path.name, payload.platform.arch, dll.exports))
                entries.append(FileEntry.of(rule.pattern, path, rule.role, rule.license))
    return payload.with_files(entries, folder)


def add_headers(payload: Payload, rules: Sequence[ArtifactRule], folder: Path, pins: PinStore, cache: Cache) -> Payload:
    """Copy the headers that the rules name into folder, each from the newest release that has it and is no newer."""
    release = str(payload.version)
    wanted = {PurePosixPath(rule.pattern).name: rule for rule in rules if rule.role == "header"}
    entries: list[FileEntry] = []
    sources: list[Source] = []
    for root, source in headers_up_to(release, pins, cache):
        found = {pattern: files for pattern in wanted if (files := sorted(root.rglob(pattern)))}
        for pattern, files in found.items():
            rule = wanted.pop(pattern)
            for name, file in {f"include/{file.name}": file for file in files}.items():
                copy_file(file, folder / name, rule.role)
                entries.append(FileEntry.of(name, file, rule.role, rule.license, source.version or None))
        sources += [source] if found else []
        if not wanted:
            break
    if not sources:
        why = "none are in the cache; run it once without --offline" if cache.offline else "no pin could supply them"
        console.warn(f"the bundle has no headers, and so no CMake or pkg-config files: {why}.")
        return payload
    if wanted:
        console.warn(f"no pin of headers could supply {', '.join(wanted)}.")
    version = str(sources[0].version)
    headers = Headers(version=version, older=numbers(version)[:2] < numbers(release)[:2], sources=tuple(sources))
    if headers.older:
        console.step(
            f"note: the headers are those of {version}. They work with {release}, and lack its newer functions."
        )
    return payload.with_files(entries, folder).described(headers=headers)
