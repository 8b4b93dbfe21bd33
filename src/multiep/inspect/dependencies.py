"""Judges the imports that the loader model could not resolve: a fault, or something for the machine to supply."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from multiep.inspect.bundle import Bundle
from multiep.inspect.findings import Finding, Requirement
from multiep.inspect.loader import Link
from multiep.inspect.suppliers import OS, VENDOR, Supplier, supplier_of

_SEARCH_FIXES = {
    "pe": "Put it in the folder of {importer}.",
    "elf": "Put it beside {importer} under exactly that name, and give {importer} $ORIGIN in its RUNPATH.",
    "macho": "Put it beside {importer}, and give {importer} the rpath @loader_path.",
}


def judge_imports(
    bundle: Bundle, links: Sequence[Link], *, self_contained: bool
) -> tuple[list[Finding], list[Requirement]]:
    findings: dict[tuple[Path, str], Finding] = {}  # one for each missing name in each folder
    required: dict[Supplier, dict[str, str]] = defaultdict(dict)
    for link in links:
        name, importer = link.wanted.name, link.importer
        supplier = supplier_of(name, importer.format)
        if link.found or link.wanted.optional or (supplier and supplier.kind == OS):
            continue
        key = (importer.path.parent, name.lower())
        if supplier is None or (supplier.kind == VENDOR and _partly_here(supplier, link, bundle)):
            if finding := _unresolved(link, bundle, supplier):
                findings.setdefault(key, finding)
            continue
        required[supplier].setdefault(name.lower(), name)
        if supplier.kind == VENDOR and self_contained:
            message = f"{_need(link)}, and the bundle has no {supplier.name} libraries."
            fix = f"Add the {supplier.name} libraries, or leave out --self-contained."
            findings.setdefault(
                (key[0], supplier.name), Finding("missing-vendor-runtime", bundle.label(importer.path), message, fix)
            )
    requirements = [
        Requirement(supplier.kind, supplier.name, tuple(names[key] for key in sorted(names)))
        for supplier, names in sorted(required.items())
    ]
    return list(findings.values()), requirements


def _partly_here(supplier: Supplier, link: Link, bundle: Bundle) -> bool:
    importer = link.importer
    near = [path for path in bundle.paths if path.is_relative_to(importer.path.parent)]
    near += [path for folder in bundle.search_paths for path in bundle.files_in(folder)]
    return any(
        supplier_of(path.name, importer.format) == supplier and (binary := bundle.read(path)) and binary.fits(importer)
        for path in near
    )


def _need(link: Link) -> str:
    chain = " -> ".join(binary.path.name for binary in link.chain)
    return f"{chain} {'delay-loads' if link.wanted.delayed else 'needs'} {link.wanted.name}"


def _unresolved(link: Link, bundle: Bundle, supplier: Supplier | None) -> Finding | None:
    importer, name = link.importer, link.wanted.name.rpartition("/")[2]
    file = bundle.label(importer.path)
    for path in (path for path in bundle.paths if path.name.lower() == name.lower()):
        binary = bundle.read(path)
        if binary and binary.fits(importer):
            message = f"{_need(link)}. It is here as {bundle.label(path)}, but the loader will not look there."
            fix = _SEARCH_FIXES[importer.format].format(importer=importer.path.name)
            return Finding("unreachable-dependency", file, message, f"{fix} Or add its folder with --search-path.")
        if path.parent == importer.path.parent and (binary is None or binary.format == importer.format):
            return None  # damaged, or of another architecture: that is the root cause, and it has its own finding
    part = f", though other {supplier.name} libraries are" if supplier else ""
    fix = f"Add {name}, or name the folder that will hold it with --search-path."
    return Finding("missing-dependency", file, f"{_need(link)}, which is not in the bundle{part}.", fix)
