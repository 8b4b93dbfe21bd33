"""Writes packages. Each is read back and inspected under a temporary name, and only then do all get their own."""

import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeAlias

from multiep.audit.criteria import Criteria
from multiep.model.binding import Binding, Interpreter
from multiep.model.manifest import Manifest
from multiep.model.options.package import GITHUB_LIMIT, PackageOptions, timestamp
from multiep.model.pack_index import PackageFile
from multiep.model.payload import Payload
from multiep.package.formats import Contents, LayoutContext, PackageFormat, refuse_static_core
from multiep.package.namesakes import refuse_other_namesake
from multiep.package.output_folder import SBOM_SUFFIX, check_output_folder, locked_folder, publish
from multiep.package.symbols import symbols_of
from multiep.package.verify import verify_package
from multiep.pins.store import PinStore
from multiep.util import console
from multiep.util.files import remove, rename, sha256_of

_SCRATCH = ".multiep-packing"
# Gets the written files by the name of their payload, and returns more files to publish with them, by name.
Describe: TypeAlias = Callable[[Mapping[str, Sequence[PackageFile]]], Mapping[str, bytes]]


@dataclass(frozen=True, kw_only=True)
class PackageRequest:
    formats: Sequence[PackageFormat]
    options: PackageOptions
    criteria: Criteria
    pins: PinStore
    kept: Sequence[str] = ()  # the names of packages that are there already, and are not to be written again
    bindings: Sequence[Binding] = ()
    # Installs a package that is for Python, and raises unless it works.
    try_with_pip: Callable[[Path, Payload, Interpreter | None], None] | None = None


@dataclass(frozen=True)
class _Planned:
    kind: PackageFormat
    contents: Contents
    criteria: Criteria | None  # what its inspection holds it to; a package of symbols has none
    payload: Payload  # the first that it holds
    binding: Binding | None


def write_packages(
    folder: Path, payloads: Sequence[Payload], request: PackageRequest, describe: Describe | None = None
) -> list[Path]:
    """Return the packages, or their volumes. The SBOMs and the checksums are written beside them."""
    if not request.formats and not describe:
        return []
    if any(payload.manifest.static for payload in payloads):
        refuse_static_core(request.formats)
    # A base and its pack never share a package. A bad name is refused before anything is packed.
    groups = [[payload] for payload in payloads] if payloads[0].manifest.part else [payloads]
    planned = [each for group in groups for each in _planned(group, request)]
    planned = [each for each in planned if each.contents.file_name not in request.kept]
    names = [each.contents.file_name for each in planned]
    check_output_folder(folder, names)
    scratch, packages = folder / _SCRATCH, []
    sums: dict[str, str] = {}
    written: dict[str, list[PackageFile]] = {}
    with locked_folder(folder):
        for each in planned:
            refuse_other_namesake(folder, each.contents)
        remove(scratch)
        scratch.mkdir()
        try:
            for each in planned:
                kind, contents = each.kind, each.contents
                console.step(f"Packing {contents.file_name}")
                path = scratch / contents.file_name
                kind.write(path, contents.members, timestamp())
                with ThreadPoolExecutor(1) as aside:
                    described = aside.submit(_write_sbom, path, contents.manifest)
                    base = contents_of(kind, each.payload.base, request).members if each.payload.base else ()
                    verify_package(path, kind, contents.members, each.criteria, base)
                    if kind.is_for_python and request.try_with_pip:
                        request.try_with_pip(path, each.payload, each.binding.interpreter if each.binding else None)
                whole, sbom = described.result()
                parts = _volumes(path, request.options.volume_size or GITHUB_LIMIT - 1) if kind.may_be_split else [path]
                sums |= {file.name: whole if file == path else sha256_of(file) for file in (*parts, sbom)}
                packages += [folder / part.name for part in parts]
                written.setdefault(each.payload.name, []).extend(
                    PackageFile(format=kind.name, file=part.name, size=part.stat().st_size, sha256=sums[part.name])
                    for part in parts
                )
            for name, content in describe(written).items() if describe else ():
                (scratch / name).write_bytes(content)
                sums[name] = sha256_of(scratch / name)
            publish(scratch, folder, sums, names)
        finally:
            remove(scratch)
    return packages


def contents_of(kind: PackageFormat, payload: Payload, request: PackageRequest) -> Contents:
    """Lay out the package that holds this payload alone."""
    context = LayoutContext(format_name=kind.name, options=request.options, pins=request.pins, main=[payload])
    return kind.lay_out([payload], context)


def _planned(payloads: Sequence[Payload], request: PackageRequest) -> Iterator[_Planned]:
    main = [payload for payload in payloads if payload.variant == payloads[0].variant]
    symbols = list(filter(None, map(symbols_of, main))) if request.options.symbols else []
    if request.options.symbols and not symbols:
        console.warn("--symbols found no debug information, so there is no such package.")
    every = [*payloads, *symbols]
    for variant in dict.fromkeys(payload.variant for payload in every):
        alike = [payload for payload in every if payload.variant == variant]
        for kind in (kind for kind in request.formats if not kind.is_for_python or variant == payloads[-1].variant):
            context = LayoutContext(format_name=kind.name, options=request.options, pins=request.pins, main=main)
            for group in [alike] if kind.holds_several_platforms else [[payload] for payload in alike]:
                criteria = replace(request.criteria, target=group[0].target if len(group) == 1 else None)
                for binding in request.bindings if kind.is_for_python and request.bindings else [None]:
                    contents = kind.lay_out(group, replace(context, binding=binding))
                    yield _Planned(kind, contents, None if variant == "symbols" else criteria, group[0], binding)


def _write_sbom(package: Path, manifest: Manifest) -> tuple[str, Path]:
    """Return the package's hash and its SBOM's file."""
    from multiep.package.sbom import sbom

    whole, path = sha256_of(package), package.with_name(package.name + SBOM_SUFFIX)
    path.write_text(sbom(package.name, whole, manifest, timestamp()), encoding="utf-8", newline="\n")
    return whole, path


def _volumes(path: Path, size: int) -> list[Path]:
    """Cut a file into pieces that `cat` joins and 7-Zip opens. Cutting from the end needs little more room."""
    if path.stat().st_size <= size:
        return [path]
    starts = range(0, path.stat().st_size, size)
    volumes = [path.with_name(f"{path.name}.{index:03}") for index in range(1, len(starts) + 1)]
    with path.open("r+b") as whole:
        for start, volume in list(zip(starts, volumes, strict=True))[:0:-1]:
            whole.seek(start)
            with volume.open("wb") as part:
                shutil.copyfileobj(whole, part, 1 << 20)
            whole.truncate(start)
    rename(path, volumes[0])
    console.step(f"  Split into {len(volumes)} volumes. Join them in order, or open the first with 7-Zip.")
    return volumes
