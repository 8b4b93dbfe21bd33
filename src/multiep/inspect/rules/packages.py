"""Checks what the packages of a Python or Node.js application do to each other's libraries."""

from collections import defaultdict
from collections.abc import Iterator

from multiep.inspect.applications.base import Application
from multiep.inspect.applications.python import pip_command
from multiep.inspect.conflicts import Overlap
from multiep.inspect.facts import Binary
from multiep.inspect.findings import Finding, listed
from multiep.inspect.loader import Link
from multiep.inspect.resolved import ResolvedBundle
from multiep.inspect.suppliers import Supplier, runtime_of, supplier_of
from multiep.inspect.vendor_versions import shown_version
from multiep.model.declarations import VendorRuntime
from multiep.util.library_names import split_name


def overwritten_distributions(resolved: ResolvedBundle) -> Iterator[Finding]:
    for overlap in resolved.overlaps:
        first, winner = overlap.files[0], overlap.winner
        names = list(dict.fromkeys(package.name for package in overlap.packages))
        message = f"{listed(package.title for package in overlap.packages)} are installed over each other. "
        message += f"The files of {winner.title} won" if winner else f"{first.path.name} is that of neither"
        # The one with the most libraries has an EP that the others lack.
        kept = max(overlap.packages, key=lambda package: (len(package.libraries or ()), package is winner))
        fix = f"Run {pip_command('uninstall -y', names, first.path)}, "
        fix += f"then install only one: {pip_command('install', [kept.pin], first.path)}."
        if first.is_ort_library and (left := _left_over(overlap, resolved)):
            message += f", and their core was not built for the other's {listed(binary.path.name for binary in left)}."
            blamed = {path for package in overlap.packages for path in package.libraries or ()}
            yield resolved.finding("overwritten-distribution", first, message, fix, *sorted(blamed))
        else:
            message += ". That works until one of them is updated or removed."
            yield resolved.finding("overlapping-distributions", first, message, fix)


def _left_over(overlap: Overlap, resolved: ResolvedBundle) -> list[Binary]:
    """List the libraries that only the overwritten packages have."""
    own = (overlap.winner.libraries or {}) if overlap.winner else {binary.path for binary in overlap.files}
    paths = {path for package in overlap.packages for path in package.libraries or () if path not in own}
    return [binary for binary in resolved.bundle.binaries if binary.path in paths]


def removed_modules(resolved: ResolvedBundle) -> Iterator[Finding]:
    """Uninstalling one of two distributions of ONNX Runtime takes the files of both."""
    bundle = resolved.bundle
    for package in (package for application in bundle.applications for package in application.packages):
        for path in (path for path in package.libraries or () if path.name.startswith("onnxruntime_pybind11_state.")):
            if path.is_relative_to(bundle.root) and path not in bundle.tree.named("onnxruntime_pybind11_state.*"):
                message = f"{package.title} is installed, but its {path.name} is gone, as after removing a second one."
                fix = f"Run {pip_command('install --force-reinstall --no-deps', [package.pin], path)}."
                yield resolved.finding("missing-core", path, message, fix)


def vendor_wheels(resolved: ResolvedBundle) -> Iterator[Finding]:
    """Say what the program must do before an EP can use a vendor's libraries that another package holds."""
    by_call: dict[tuple[str | None, Application], list[tuple[Link, VendorRuntime]]] = defaultdict(list)
    for link, supplier, application in _vendor_imports(resolved):
        if link.by_code and (runtime := supplier.runtime):
            call = runtime.python_loaders.get(link.importer.os or "")
            by_call[call if call and application.defines(call) else None, application].append((link, runtime))
    for (call, _), cases in by_call.items():
        importer = cases[0][0].importer
        runtimes = list(dict.fromkeys(runtime.name for _, runtime in cases))
        folders = listed(resolved.bundle.label(link.found.parent) for link, _ in cases if link.found)
        message = f"{listed(runtimes)} {'is' if len(runtimes) == 1 else 'are'} here, in {folders}, "
        message += f"where {importer.path.name} does not look by itself."
        variable = "PATH" if importer.format == "pe" else "LD_LIBRARY_PATH"
        fix = f"add the folder to {variable}, or first import a package that loads the libraries."
        fix = f"Call `{call}()` before the first session. Or {fix}" if call else f"Before Python starts, {fix}"
        yield resolved.finding("needs-preload", importer, message, fix)


def unfitting_vendor_wheels(resolved: ResolvedBundle) -> Iterator[Finding]:
    """Warn where a vendor's packages are installed and do not serve the EP, so that it depends on the machine."""
    absent: dict[tuple[Supplier, Application], list[Link]] = defaultdict(list)
    for link, supplier, application in _vendor_imports(resolved):
        if link.found is None and not link.wanted.optional and resolved.presence.external_supplier(link):
            absent[supplier, application].append(link)
    for (supplier, application), links in absent.items():
        members = [path for path in resolved.presence.members_of(supplier) if application.holds(path)]
        here = {path.name.lower() for path in members}
        names = [link.wanted.name for link in links if link.wanted.name.lower() not in here]
        if not (members and names and (runtime := supplier.runtime)):
            continue
        importer = links[0].importer
        needed = next(filter(None, (runtime.release_of(split_name(name)) for name in names)), "")
        others = sorted({runtime.release_of(split_name(name)) or needed for name in here} - {needed})
        title, owners = f"{runtime.name} {needed}".strip(), listed(map(resolved.owner_of, members))
        has = f"are for {runtime.name} {listed(others)}" if others else "do not include that"
        message = f"{importer.path.name} needs {listed(names)} of {title}. The packages here ({owners}) {has}."
        extra = next(
            (package for package in application.owners_of(importer.path) if runtime.pin in package.extras), None
        )
        command = extra and pip_command("install", [f"{extra.name}[{runtime.pin}]"], importer.path)
        fix = f"Run {command}" if command else f"Install the rest of {title}"
        fix += f", or use a build of ONNX Runtime for {runtime.name} {others[-1]}" if others else ""
        yield resolved.finding(
            "vendor-wheel-mismatch", importer, message, f"{fix}. Else the machine must have {title}."
        )


def _vendor_imports(resolved: ResolvedBundle) -> Iterator[tuple[Link, Supplier, Application]]:
    for link in (link for link in resolved.links if link.importer.is_provider or link.importer.is_plugin):
        supplier = supplier_of(link.wanted.name, link.importer.format)
        homes = (found for found in resolved.bundle.applications_of(link.importer.path) if found.packages_folder)
        if supplier and supplier.runtime and (application := next(homes, None)):
            yield link, supplier, application


def rival_libraries(resolved: ResolvedBundle) -> Iterator[Finding]:
    """Warn of a second core or vendor library under one name: a process keeps whichever it loads first."""
    in_use = {link.library.path for link in resolved.links if link.library}
    reported: set[frozenset[object]] = set()
    for link, rival in sorted(resolved.rivals, key=lambda pair: (not pair[1].is_core, shown_version(pair[1]) is None)):
        own = link.library
        if own is None or not (runtime_of(own) or (own.is_ort_library and rival.path in in_use)):
            continue
        ours, theirs = shown_version(own), shown_version(rival)
        pair = frozenset((resolved.owner_of(own.path), resolved.owner_of(rival.path), runtime_of(own)))
        if pair in reported or (ours == theirs if ours and theirs else own.size == rival.size):
            continue
        reported.add(pair)
        owner = resolved.owner_of(rival.path)
        message = (
            f"{owner} brings another {rival.loader_name}{f' ({theirs})' if theirs else ''}. If it is imported first, "
            f"{link.importer.path.name} gets that one in place of {resolved.bundle.label(own.path)}"
            f"{f' ({ours})' if ours else ''}."
        )
        fix = "Install releases of the two that hold the same version, or use them in separate processes."
        yield resolved.finding("import-order", rival, message, fix)
