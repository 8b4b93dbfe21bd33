"""Judges the imports that the loader model could not resolve and that the machine is not to supply."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from multiep.inspect.applications.base import Package
from multiep.inspect.applications.python import pip_command
from multiep.inspect.findings import Finding, listed
from multiep.inspect.loader import Link
from multiep.inspect.on_demand import operator_table_of
from multiep.inspect.package_requirements import uninstalled_requirement
from multiep.inspect.resolved import ResolvedBundle, is_for_other_ep
from multiep.inspect.suppliers import PACKAGE, VENDOR, supplier_of
from multiep.util.library_names import split_name

# What goes wrong in the same way for a whole vendor runtime has one cause.
_ONCE_A_RUNTIME = ("missing-vendor-runtime", "wrong-major-version")
_HOMEBREW = re.compile(r"/(?:usr/local|opt/homebrew)/opt/(\w[\w@.+-]*)/")  # a formula's name needs no quotes


def unresolved_imports(resolved: ResolvedBundle) -> Iterator[Finding]:
    groups: dict[tuple[Path, str, str], list[tuple[Link, Path | None]]] = defaultdict(list)
    for link in sorted(resolved.links, key=lambda link: link.wanted.optional):
        if link.found is None and (case := _case(link, resolved)):
            code, other = case
            supplier = supplier_of(link.wanted.name, link.importer.format)
            whole = supplier and supplier.kind == VENDOR and code in _ONCE_A_RUNTIME
            what = supplier.name if supplier and whole else link.absent_path.name.lower()
            if code == "unreachable-dependency" and other and other.name.lower() == what:
                what = str(other.parent)  # one folder that is not searched
            groups[link.importer.path.parent, code, what].append((link, other))
    for (_, code, _), cases in groups.items():
        link, other = cases[0]
        message, fix = _wording(code, link, other, resolved)
        if more := [each.wanted.name for each, _ in cases if each.wanted.name.lower() != link.wanted.name.lower()]:
            message += "" if code == "missing-vendor-runtime" else f" The same goes for {listed(more)}."
        absent = dict.fromkeys(each.absent_path for each, _ in cases)
        yield resolved.finding(code, link.importer, message, fix, *absent, also=(each.importer for each, _ in cases))


def _case(link: Link, resolved: ResolvedBundle) -> tuple[str, Path | None] | None:
    """Return the finding's code for an import that was not found, and the file that is here instead."""
    if supplier := resolved.presence.external_supplier(link):
        is_fault = supplier.kind == VENDOR and resolved.criteria.self_contained and not link.wanted.optional
        is_fault = is_fault and not resolved.bundle.excludes_vendor_libraries(link.importer.path)
        if resolved.criteria.self_contained and (supplier.kind == PACKAGE or (is_fault and not supplier.runtime)):
            return "missing-dependency", None
        return ("missing-vendor-runtime", None) if is_fault else None
    if (
        (table := operator_table_of(link.importer))
        and link.wanted.optional
        and split_name(link.wanted.name).stem in table.libraries
    ):
        return None  # it is listed under `requires`, and another rule holds it against the models
    if (named := resolved.named_providers(link.importer)) is not None and is_for_other_ep(link, named):
        return None
    if link.wanted.optional:
        return ("missing-optional-library", None) if link.wanted.purpose else None

    importer, absent, bundle = link.importer, link.absent_path, resolved.bundle
    alike = bundle.with_stem(split_name(absent.name).stem)
    alike = sorted(
        alike, key=lambda path: (-len({*path.parents} & {*absent.parents}), len(path.parts))
    )  # nearest first
    fitting = [path for path in alike if (binary := bundle.binary_at(path)) and binary.fits(importer)]
    beside = next((path for path in alike if str(path).lower() == str(absent).lower() and path not in fitting), None)
    if beside and (binary := bundle.binary_at(beside)) and binary.format == importer.format:
        # Libraries that do not fit each other have a rule of their own. Here it is a program, or a missing slice.
        whole = bundle.binary_at(importer.path)
        return ("mixed-architectures", beside) if importer.is_program or (whole and whole.fits(binary)) else None
    if beside and beside in bundle.damaged:
        return None  # that is the root cause, and it has its own finding
    same = next((path for path in fitting if path.name.lower() == absent.name.lower()), None)
    # Where a package has lost its own file, another package's copy is no remedy.
    if same and (same.parent == absent.parent or not _installer_of(link, resolved)):
        return "unreachable-dependency", same
    near = [
        path for path in fitting if path.is_relative_to(absent.parent) or path.parent in bundle.searched_for(importer)
    ]
    if other := next((path for path in near if _is_another_version(path, link, resolved)), None):
        return "wrong-major-version", other
    return "missing-runtime-library" if link.wanted.purpose else "missing-dependency", next(iter(near), None)


def _installer_of(link: Link, resolved: ResolvedBundle) -> Package | None:
    """Return the package whose record lists the absent file."""
    packages = (package for found in resolved.bundle.applications_of(link.importer.path) for package in found.packages)
    return next((package for package in packages if link.absent_path in (package.libraries or ())), None)


def _is_another_version(path: Path, link: Link, resolved: ResolvedBundle) -> bool:
    binary = resolved.bundle.binary_at(path)
    return binary is not None and binary.name.version != split_name(link.wanted.name).version


def _wording(code: str, link: Link, other: Path | None, resolved: ResolvedBundle) -> tuple[str, str]:
    need, name, importer = link.describe(), link.absent_path.name, link.importer
    need += f" for {link.wanted.purpose}" if link.wanted.purpose else ""
    supplier = supplier_of(link.wanted.name, importer.format)
    runtime = supplier.runtime if supplier else None
    here = resolved.bundle.label(other) if other else None
    release = runtime.release_of(split_name(name)) if runtime else None
    source = " ".join(filter(None, (runtime.name if runtime else None, release)))

    if code == "missing-vendor-runtime":
        return f"{need}, and the bundle has no {source} libraries.", "Add them, or leave out --self-contained."
    if code == "mixed-architectures":
        return f"{need}, and {here} has no code for {importer.arch}.", f"Use a build of it for {importer.arch}."
    if code == "unreachable-dependency":
        fix = _search_fix(link, other)
        where = f"It is here as {here}, but the loader will not look there."
        return f"{need}. {where}", f"{fix}. Or, if the application adds that folder, name it with --search-path."
    if code == "wrong-major-version":
        fix = f"Ship {source if release else name}, or a build of {importer.path.name} for the version that is here."
        return f"{need}, and another version is here: {here}.", f"{fix} Renaming the file does not help."
    if here:
        return f"{need}. It is here as {here}, and not under that name.", f"Store it as {name}, or add that link."
    part = f", though other {runtime.name} libraries are" if runtime else ""
    origin = f" from the same {runtime.name} package as the others" if runtime else ""
    if supplier and not runtime and resolved.bundle.libcs_for(importer) and importer.os != "android":
        return f"{need}, which this system does not have.", f"Install the system's package that has {name}."
    if owner := _installer_of(link, resolved):
        fix = f"Run {pip_command('install --force-reinstall --no-deps', [owner.pin], importer.path)}."
        return f"{need}, which {owner.title} installed and which is gone.", fix
    if uninstalled := uninstalled_requirement(link, resolved.bundle):
        owner, requirement = uninstalled
        message = f"{need}. {owner.title} asks for {requirement}, which is not installed."
        return message, f"Run {pip_command('install', [requirement], importer.path)}."
    if importer.format == "macho" and link.wanted.name.startswith("/"):
        fix = _search_fix(link, None)
        if formula := _HOMEBREW.match(link.wanted.name):
            fix += f". Or have each user run `brew install {formula[1]}`"
        return f"{need}, a path of the machine that built it. A clean Mac has no such file.", f"{fix}."
    if code == "missing-optional-library":
        return f"{need}, and does not find it. All else works without it.", f"If you need that, add {name}."
    return (
        f"{need}{'. It' if link.wanted.purpose else ', which'} is not in the bundle{part}.",
        f"Add {name}{origin}, or name the folder that will hold it with --search-path.",
    )


def _search_fix(link: Link, here: Path | None) -> str:
    importer, name = link.importer.path.name, link.absent_path.name
    if link.importer.format == "pe":
        opened = next((each for each in link.chain if each.is_provider), link.chain[0])
        return f"Put {name} in the folder of {opened.path.name}"
    if link.importer.format == "elf":
        search = f"give {importer} the RUNPATH $ORIGIN" + (
            f", and have it name just {name}" * ("/" in link.wanted.name)
        )
    else:
        search = f"have {importer} name it @rpath/{name}, with the rpath @loader_path"
    if here == link.absent_path:
        return search[0].upper() + search[1:]
    return f"Put {name} beside {importer} under exactly that name, and {search}"
