"""Tells which vendor runtimes a process uses: their releases, and the libraries that they open at run time."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Annotated

from msgspec import Meta, Struct

from multiep.audit.facts import Binary, Import
from multiep.audit.resolved import Link, Process
from multiep.audit.suppliers import runtime_of, supplier_of
from multiep.core import registry
from multiep.core.declarations import ExecutionProvider, RunTimeLoad, VendorRuntime
from multiep.core.results import Printed, Unprinted
from multiep.core.versions import numbers, sibling_name, split_name
from multiep.core.workload import OperatorTable, Use, Workload, read_operator_table
from multiep.nvidia.support import driver_floor

# CUDA's version resources all start with 6.14; the release is in the description.
_DESCRIBED = re.compile(r"Version (\d+(?:\.\d+)+)")
_DRIVER_STYLE = (6, 14)
_Rule = tuple[ExecutionProvider, RunTimeLoad]


class RuntimeUse(Printed, frozen=True):
    name: str
    version: Annotated[
        str | None, Meta(description="Such as 12.8.90 where it is bundled, and 12 where it is asked for.")
    ]
    bundled: bool
    runtime: Unprinted[VendorRuntime]
    shown_by: Unprinted[Binary]  # its leading library, or else the first that asks for it

    @property
    def oldest_driver(self) -> str | None:
        return driver_floor(self.version or "", self.shown_by.os) if self.runtime.needs_driver else None


def version_of(binary: Binary) -> str | None:
    if match := _DESCRIBED.search(binary.description or ""):
        return match[1]
    stated = numbers(binary.version or "")
    if binary.format == "pe" and len(stated) > 1 and stated[:2] != _DRIVER_STYLE:
        return ".".join(map(str, stated))
    in_name = split_name(binary.path.name).version
    return binary.stamp or (".".join(in_name) if binary.format != "pe" and len(in_name) > 2 else None)


def shown_version(binary: Binary) -> str | None:
    """Return the release as people name it, which a Windows version resource often is not."""
    if len(binary.ort.releases) == 1:
        return binary.ort.releases[0] + (f" ({binary.ort.commit[:7]})" if binary.ort.commit else "")
    return version_of(binary) or binary.version


def runtimes_of(process: Process) -> list[RuntimeUse]:
    """List the vendor runtimes that a process imports or holds."""
    asked: dict[VendorRuntime, tuple[Binary, str | None]] = {}
    for link in process.links:
        supplier = supplier_of(link.wanted.name, link.importer.format)
        name = split_name(link.wanted.name)
        if supplier and (runtime := supplier.runtime) and not name.is_of(runtime.borrowed):
            importer, release = asked.get(runtime, (link.importer, None))
            asked[runtime] = importer, release or runtime.release_of(name)
    for binary in process.binaries:
        if (runtime := runtime_of(binary)) and not binary.name.is_of(runtime.borrowed):
            asked.setdefault(runtime, (binary, runtime.release_of(binary.name)))
    uses = [_use(runtime, importer, release, process) for runtime, (importer, release) in asked.items()]
    return sorted(uses, key=lambda use: use.name.lower())


def _use(runtime: VendorRuntime, importer: Binary, release: str | None, process: Process) -> RuntimeUse:
    members = [
        binary
        for binary in process.binaries
        if runtime_of(binary) is runtime
        and not binary.name.is_of(runtime.borrowed)
        and runtime.release_of(binary.name) in (None, release or runtime.release_of(binary.name))
    ]
    leads = [(lead, version) for lead in members if lead.name.is_of(runtime.lead) and (version := version_of(lead))]
    shown_by, version = leads[0] if leads else (members[0] if members else importer, release)
    return RuntimeUse(runtime.name, version, bool(members), runtime, shown_by)


@cache
def _rules() -> list[_Rule]:
    return [(ep, load) for ep in registry.providers().values() for runtime in ep.runtimes for load in runtime.loads]


def rules_for(binary: Binary) -> list[_Rule]:
    name = binary.name
    fitting = ((ep, rule) for ep, rule in _rules() if name.is_of(rule.by) and rule.major in (None, name.major))
    return [] if binary.is_program else list(fitting)


def names_opened_by(binary: Binary, rules: list[_Rule], text: Callable[[], Iterable[str]]) -> Iterator[Import]:
    """Yield the libraries that the binary opens by bare name. text lists the file names in it, and is slow."""
    imported = {split_name(wanted.name).stem for wanted in binary.imports} if rules else set()
    for _, rule in rules:
        models = [wanted.name for wanted in binary.imports if split_name(wanted.name).stem == rule.like]
        names = [
            sibling_name(model, stem)
            for model in (models if rule.like else [binary.loader_name])
            for stem in rule.siblings
        ]
        if rule.operator_table:
            names += read_operator_table(rule.operator_table).opened_by([wanted.name for wanted in binary.imports])
        # A library that is imported is not opened by name too, and a provider has tens of megabytes of strings.
        is_open = rule.named and not imported.issuperset(rule.named.split("|"))
        for name in sorted(text()) if is_open else ():
            written = split_name(name)
            if "%" in name or not written.is_of(rule.named):
                continue
            if written.version:
                names.append(name)
            elif written.stem.startswith(binary.name.stem.partition("_")[0] + "_"):  # the version is added at run time
                names.append(sibling_name(binary.loader_name, written.stem))
        yield from (Import(name, optional=rule.optional, purpose=rule.purpose) for name in names)


class OperatorLink(Struct, frozen=True):
    """A provider's link to a library of its operator table. Older releases import what newer ones open on demand."""

    link: Link
    table: OperatorTable
    release: str | None

    @property
    def stem(self) -> str:
        return split_name(self.link.wanted.name).stem

    @property
    def title(self) -> str:
        return self.table.libraries[self.stem].title

    @property
    def is_on_demand(self) -> bool:
        return self.link.wanted.optional

    @property
    def operators(self) -> tuple[str, ...]:
        """Name the operators that need the library, as a model can have them."""
        needing = self.table.libraries[self.stem].operators(self.release)
        return tuple(str(operator) for operator in sorted(needing) if "internal" not in operator.domain)

    def use_by(self, workload: Workload) -> Use | None:
        return self.table.use_of(self.stem, self.release, workload)


def operator_table_of(provider: Binary) -> OperatorTable | None:
    paths = (rule.operator_table for _, rule in rules_for(provider))
    return next((read_operator_table(path) for path in paths if path), None)


def operator_links(process: Process) -> Iterator[OperatorLink]:
    releases = (binary.ort.releases for binary in sorted(process.binaries, key=lambda one: not one.loads_providers))
    release = next((stated[0] for stated in releases if len(stated) == 1), None)
    tables = {binary.path: operator_table_of(binary) for binary in process.binaries}
    for link in process.links:
        table = tables.get(link.importer.path)
        if table and split_name(link.wanted.name).stem in table.libraries:
            yield OperatorLink(link, table, release)
