"""Runs a source build, from the checks of the host to the delivery."""

import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from multiep.acquire import mirror
from multiep.acquire.cache import Cache
from multiep.acquire.sdk_download import copy_flat, download_sdk
from multiep.acquire.sdks import downloadable
from multiep.acquire.source import source_ready, tree_version
from multiep.acquire.tools import tool_folders
from multiep.acquire.tree_facts import dependencies
from multiep.audit.bundle import LIBRARY_NAME
from multiep.compile.binding import keep_binding
from multiep.compile.combine import take_published
from multiep.compile.doctor import diagnose
from multiep.compile.planner import Planner
from multiep.compile.recovery import compile_with_recovery
from multiep.compile.static import build_static_core, static_rules
from multiep.compile.upstream import toolchain_of
from multiep.model.binding import Binding
from multiep.model.layout import Layout
from multiep.model.payload import Payload
from multiep.package.formats import refuse_static_core
from multiep.plan.build import Plan
from multiep.plan.sources import LocalTree
from multiep.smoke.old_glibc import run_under_sysroot
from multiep.stage.collect import add_license_texts, stage_artifacts
from multiep.toolchain.manylinux import limits_of
from multiep.util import console
from multiep.util.errors import ToolError, UsageError
from multiep.util.files import check_output
from multiep.util.locks import locked
from multiep.vendor.sources.installed import library_folders
from multiep.workflows.output import Outcome, OutputRequest, write_output
from multiep.workflows.provenance import of_build


def run_build(planner: Planner, request: OutputRequest, accept_licenses: Sequence[str]) -> Outcome:
    plan, cache = planner.plan(), request.delivery.cache
    _refuse_misuse(plan, request.layout.root)
    if plan.options.static:
        refuse_static_core(request.delivery.formats)
    said = _require_healthy(plan, planner, cache, accept_licenses, already=set())
    for departure in plan.pin.departures:
        console.step(f"note: {departure}")
    with locked(plan.build_folder), source_ready(plan.source, plan.dependencies, cache) as source:
        if source["version"] != plan.pin.version:
            console.warn(f"the source is version {source['version']}; flags and SDKs are those of pin {plan.ort}.")
        _fetch_sdks(plan, planner, cache)
        plan = planner.plan()  # now with the tree's own flags, and the SDKs' own facts
        _require_healthy(plan, planner, cache, accept_licenses, already=said)
        _fill_mirror(plan, cache)
        tools = tool_folders(plan, planner.pins, cache)
        plan, log = compile_with_recovery(plan, planner, tools)
        if plan.options.configure_only:
            return Outcome(plan.target, plan.ort, log=log)
        request = replace(request, delivery=replace(request.delivery, bindings=_bindings(plan, planner, tools)))
        if floor := plan.options.floors.get("glibc"):
            request = _held_to(floor, request)
            _run_on_old_glibc(plan, request)
        for file in (plan.build_folder / plan.config / name for part in plan.parts for name in part.beside_core):
            if file.is_file():
                shutil.copyfile(file, plan.binary_folder / file.name)
        provenance = of_build(plan, planner.pins.ort(plan.ort), source, toolchain_of(plan), cache)
        rules, built, tree = plan.artifacts, plan.binary_folder, plan.source.folder
        if plan.options.static:
            provenance, rules = structs.replace(provenance, static=build_static_core(plan)), static_rules(plan)
        if plan.combination:
            rules = tuple(take_published(plan, plan.combination, rules, cache))
            console.warn(plan.combination.caveat)

        def stage(layout: Layout) -> Payload:
            staged = stage_artifacts(rules, layout, provenance, binaries=built, texts=tree)
            texts = {stem: files for part in plan.parts for stem, files in part.license_texts.items()}
            staged = add_license_texts(staged, texts, plan.build_folder / plan.config, layout.runtime)
            return replace(staged, sdk_libraries=_sdk_libraries(plan))

        outcome = write_output(request, plan.ort, stage)
    return replace(outcome, log=log)


def _bindings(plan: Plan, planner: Planner, tools: Sequence[Path]) -> list[Binding]:
    """Keep the binding that was just compiled, and compile it again for each further Python."""
    if plan.host.interpreter is None:
        return []
    bindings = [keep_binding(plan, plan.host.interpreter)]
    for interpreter in plan.host.further_interpreters:
        console.step(f"Compiling the binding again, for {interpreter.title}")
        again = replace(planner, machine=replace(planner.machine, interpreter=interpreter))
        compiled, _ = compile_with_recovery(replace(again.plan(), parallelism=plan.parallelism), again, tools)
        bindings.append(keep_binding(compiled, interpreter))
    return bindings


def _held_to(glibc: str, request: OutputRequest) -> OutputRequest:
    """Have every shipped file checked against the floor, and against manylinux's limits for libstdc++ there."""
    limits, criteria = limits_of(glibc), request.delivery.criteria
    floors = {"glibcxx": limits["GLIBCXX"], "cxxabi": limits["CXXABI"], **criteria.floors, "glibc": glibc}
    return replace(request, delivery=replace(request.delivery, criteria=replace(criteria, floors=floors)))


def _run_on_old_glibc(plan: Plan, request: OutputRequest) -> None:
    platform, defines = plan.target.platform, plan.platform_part.defines
    core = plan.binary_folder / platform.library("onnxruntime")
    if core.is_file() and not request.delivery.why_no_smoke:  # staging reports a missing one
        root, compiler = Path(defines["CMAKE_SYSROOT"]), defines["CMAKE_C_COMPILER"]
        run_under_sysroot(core.resolve(), platform, plan.host, root=root, compiler=compiler)


def _sdk_libraries(plan: Plan) -> tuple[Path, ...]:
    """List the folders in which the build's SDKs have the vendor runtimes. No loader looks in a fetched one."""
    folders = []
    for runtime in plan.target.runtimes:
        if runtime.sdk and (found := plan.host.sdks.get(runtime.sdk.name)):
            home = Path(os.path.commonpath(list(found.copies.values())) if found.copies else found.folder)
            for folder in library_folders(home, plan.target.platform, lambda major: major == plan.pin.cuda_major):
                names = (path.name.lower() for path in folder.iterdir() if LIBRARY_NAME.fullmatch(path.name))
                folders += [folder] * any(re.fullmatch(runtime.pattern, name) for name in names)
    return tuple(dict.fromkeys(folders))


def _refuse_misuse(plan: Plan, output: Path) -> None:
    if plan.blockers:
        raise UsageError("\n".join(plan.blockers), f"`multiep plan {plan.target.name}` prints the command on any host.")
    check_output("--build-dir", plan.build_folder)
    if isinstance(plan.source, LocalTree):
        tree_version(plan.source.folder)
        for flag, folder in (("--build-dir", plan.build_folder), ("--out", output)):
            if folder.resolve().is_relative_to(plan.source.folder.resolve()):
                raise UsageError(
                    f"{folder.parent} lies inside your source tree.", f"Name a folder outside it with {flag}."
                )


def _require_healthy(
    plan: Plan, planner: Planner, cache: Cache, accept_licenses: Sequence[str], already: set[str]
) -> set[str]:
    """Refuse a host that lacks something. Return the warnings, so that they are given once."""
    found = diagnose(plan, planner.pins, cache, accept_licenses)
    warnings = [found.describe(problem) for problem in found.problems if problem.severity == "warning"]
    for warning in (each for each in warnings if each not in already):
        console.warn(warning)
    if found.errors:
        listed = "\n".join(f"  - {found.describe(error)}" for error in found.errors)
        can_install = any(error.command for error in found.errors)
        fix = f"`multiep doctor {plan.target.name} --install` runs the commands shown." if can_install else ""
        raise ToolError(f"This host lacks what {plan.target.name} needs:\n{listed}", fix)
    return set(warnings)


def _fetch_sdks(plan: Plan, planner: Planner, cache: Cache) -> None:
    for sdk in (*plan.sdks, *plan.speed.optional_tools):
        found = plan.host.sdks.get(sdk.name)
        if found and found.copies:
            copy_flat(Path(found.folder), found.copies)
        kit = downloadable(sdk, plan, planner.pins)
        # Also once it is there, to keep `cache prune` off.
        if found and kit and Path(found.folder) == kit.folder(cache.root):
            try:
                download_sdk(kit, cache, sdk.adapt)
            except ToolError as error:
                if sdk in plan.sdks:
                    raise
                console.warn(f"the build goes on without {sdk.name}, and takes longer: {error.message}")
                planner.lacking.add(sdk.name)


def _fill_mirror(plan: Plan, cache: Cache) -> None:
    if plan.mirror is None:
        if cache.offline and not plan.pin.dependencies:
            console.warn("--offline does not reach this tree's CMake, which downloads the dependencies that it lacks.")
        return
    if not (plan.source.folder / "cmake" / "deps.txt").is_file():
        return
    requested = {name for part in plan.parts for name in part.archives}
    prefix = "FETCHCONTENT_SOURCE_DIR_"
    replaced = {name.removeprefix(prefix).lower() for name in plan.options.defines if name.startswith(prefix)}
    replaced |= {
        row for row, each in plan.pin.overrides.items() if each in (tree.override for tree in plan.dependencies)
    }
    rows = [
        (row.name, row.url, row.sha1)
        for row in dependencies(plan.source.folder)
        if row.url.startswith("https://") and row.name not in replaced and mirror.is_needed(row.name, requested)
    ]
    mirror.fill(plan.mirror, rows, cache)
