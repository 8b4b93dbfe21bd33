"""Resolves a bundle with the loader model, and reads every further fact that a rule needs."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from multiep.inspect.bundle import Bundle
from multiep.inspect.conflicts import Overlap, overlaps, rivals
from multiep.inspect.criteria import Criteria
from multiep.inspect.facts import Binary
from multiep.inspect.findings import Finding
from multiep.inspect.loader import Link, Load, resolve
from multiep.inspect.readers.built_with import has_interface, has_text, is_built_with
from multiep.inspect.vendor_presence import VendorPresence
from multiep.model import registry
from multiep.model.declarations import ExecutionProvider
from multiep.util.files import read_regular_file, sha256_of
from multiep.util.library_names import split_name
from multiep.workload.operators import CONTRIB_DOMAIN, Operator

_PACKAGE = re.compile(r"Microsoft\.ML\.OnnxRuntime(\.Managed|\.Gpu(?:\.\w+)?|\.DirectML)?/(.*)", re.IGNORECASE)


@dataclass(frozen=True)
class Process:
    """The libraries of one folder and all that they bring in, which an application holds in one process."""

    folder: Path
    binaries: tuple[Binary, ...]
    links: tuple[Link, ...]


class ResolvedBundle:
    def __init__(self, bundle: Bundle, criteria: Criteria, only: Callable[[Load], bool] | None = None) -> None:
        self.bundle, self.criteria = bundle, criteria
        loads = resolve(bundle, criteria.target.platform.arch if criteria.target else None)
        self.loads = [load for load in loads if only is None or only(load)]
        bundle.adopt(binary for load in self.loads for binary in load.binaries)
        self.presence = VendorPresence(bundle)
        self._read_candidates()

    def _read_candidates(self) -> None:
        """Read each file outside the audit's subjects that may stand in for a library which was not found."""
        self.bundle.ort_folders  # noqa: B018 (it reads ORT's libraries beside a single file)
        for link in self.links:
            if link.found is None and not self.presence.external_supplier(link) and not link.wanted.optional:
                for path in self.bundle.with_stem(split_name(link.wanted.name).stem):
                    binary = self.bundle.read(path)
                    if binary and path.parent == link.absent_path.parent:
                        self.bundle.adopt([binary])

    @cached_property
    def overlaps(self) -> list[Overlap]:
        return list(overlaps(self.bundle))

    @cached_property
    def rivals(self) -> list[tuple[Link, Binary]]:
        return list(rivals(self.links, self.bundle))

    def owner_of(self, path: Path) -> str:
        """Name the package that brought a file, or else the folder that holds it."""
        owners = (package for found in self.bundle.applications_of(path) for package in found.owners_of(path))
        return next((package.name for package in owners), self.bundle.label(path.parent))

    @cached_property
    def external_links(self) -> dict[Path, Path]:
        """Map each link that leaves the bundle to its target. One that stays inside is known by its target's path."""
        binaries = self.bundle.binaries if len(self.bundle.subjects) > 1 else ()
        return {binary.path: binary.path.readlink() for binary in binaries if binary.path.is_symlink()}

    @cached_property
    def built_with(self) -> dict[Binary, dict[str, bool | None]]:
        """Tell for each core and each EP's name whether the core was built with it. None means that nothing shows."""
        beside = (binary for binaries in self.bundle.ort_folders.values() for binary in binaries)
        reached = (binary for load in self.loads for binary in load.binaries)
        return {
            core: {name: is_built_with(core, ep) for name, ep in registry.providers().items()}
            for core in {*self.bundle.binaries, *beside, *reached}
            if core.loads_providers
        }

    def named_providers(self, core: Binary) -> list[ExecutionProvider] | None:
        """List the EPs that --target or the core's manifest promises. None means that neither says."""
        if self.criteria.target:
            return list(self.criteria.target.providers)
        names = next(
            (each.providers[core.path] for each in self.bundle.descriptions if core.path in each.providers), ()
        )
        return [ep for name, ep in registry.providers().items() if name in names] or None

    def lacks_for(self, core: Binary, ep: ExecutionProvider) -> list[str]:
        """List the libraries that an EP inside the core opens, if the bundle has none of them."""
        names = [] if ep.library else [rule.pattern for rule in ep.further_libraries(core.os)]
        is_here = any("*" in name or self.bundle.with_stem(split_name(name).stem) for name in names)
        return [] if is_here else names

    def is_left_out(self, core: Binary, ep: ExecutionProvider) -> bool:
        """Tell whether an EP inside the core ships without its libraries, because the target does not name it."""
        named = self.named_providers(core)
        return named is not None and ep not in named and bool(self.lacks_for(core, ep))

    def refuses(self, core: Binary, ep: ExecutionProvider) -> bool:
        """Tell whether a core that lacks an EP's export cannot load its provider in any other way either."""
        said = [name for name in ep.refused_with if any(word.endswith(name) for word in core.ort.refusals)]
        if said and said[0] == ep.refused_with[0]:
            return True
        # The Python module exports nothing, so only its refusal of this very EP counts. A core that was compiled for
        # this EP alone refuses the others too.
        return bool(said) and core.is_core and not has_interface(core, ep)

    @cached_property
    def unknown_operators(self) -> dict[Binary, set[Operator]]:
        """List for each core the workload's contrib operators whose names are not among its strings."""
        contrib = [operator for operator in self.criteria.workload.operators if operator.domain == CONTRIB_DOMAIN]
        cores = (binary for binary in self.bundle.binaries if binary.loads_providers)
        return {core: {op for op in contrib if core.text and not has_text(core, f"{op.name}\0")} for core in cores}

    @cached_property
    def managed_versions(self) -> dict[Path, str | None]:
        return {
            path: _managed_version(path) for path in self.bundle.subjects if path.name.lower().endswith(".deps.json")
        }

    @cached_property
    def listed_files(self) -> list[tuple[Path, int, str, tuple[int, str] | None]]:
        """List each file of a manifest with its stated size and hash, and with the real ones if it exists."""
        return [
            (path, size, sha256, (path.stat().st_size, sha256_of(path)) if path.is_file() else None)
            for description in self.bundle.descriptions
            for path, (size, sha256) in description.files.items()
            if path.is_relative_to(self.bundle.root) and self.bundle.may_read(path)
        ]

    @cached_property
    def links(self) -> list[Link]:
        return _distinct_links(self.loads)

    @cached_property
    def binaries(self) -> list[Binary]:
        """List the binaries under audit, and the libraries that they take from a search path."""
        reached = {binary.path: binary for load in self.loads for binary in load.binaries}
        return list((reached | {binary.path: binary for binary in self.bundle.binaries}).values())

    @cached_property
    def processes(self) -> list[Process]:
        groups: dict[tuple[Path, str], list[Load]] = defaultdict(list)
        for load in self.loads:
            home = next((binary for binary in load.binaries if binary.loads_providers), load.root)
            groups[home.path.parent, home.format].append(load)
        return [
            Process(
                folder,
                tuple({binary.path: binary for load in loads for binary in load.binaries}.values()),
                tuple(_distinct_links(loads)),
            )
            for (folder, _), loads in sorted(groups.items())
        ]

    def finding(
        self, code: str, file: Binary | Path, message: str, fix: str, *blames: Path, also: Iterable[Binary] = ()
    ) -> Finding:
        label = self.bundle.label
        path = file if isinstance(file, Path) else file.path
        others = tuple(dict.fromkeys(label(each.path) for each in also))
        return Finding(code, label(path), message, fix, tuple(map(label, blames)), others)


def ep_of(provider: Binary) -> ExecutionProvider | None:
    return next((ep for ep in registry.providers().values() if ep.library == provider.name.stem), None)


def is_for_other_ep(link: Link, named: Collection[ExecutionProvider]) -> bool:
    """Tell whether the core loads this library only once an application asks for an EP that is not among those."""
    rule = registry.further_libraries().get(link.wanted.name.lower())
    is_named = any(rule in ep.artifacts for ep in named)
    return link.wanted.delayed and link.importer.loads_providers and rule is not None and not is_named


def _managed_version(deps: Path) -> str | None:
    """Return the version of ONNX Runtime's managed package: "" where none is listed, None for an unreadable file."""
    try:
        packages = [
            match for name in json.loads(read_regular_file(deps))["libraries"] if (match := _PACKAGE.fullmatch(name))
        ]
    except (OSError, ValueError, KeyError, TypeError, RecursionError):
        return None
    managed = min(packages, key=lambda match: (match[1] or "").lower() != ".managed", default=None)
    return managed[2] if managed else ""


def _distinct_links(loads: list[Load]) -> list[Link]:
    distinct: dict[object, Link] = {}
    # The core's chains say most to a reader, so they come first.
    for load in sorted(loads, key=lambda load: not any(binary.is_core for binary in load.binaries)):
        for link in load.links:
            distinct.setdefault((link.importer, id(link.wanted.symbols), link.wanted.name, link.found), link)
    return list(distinct.values())
