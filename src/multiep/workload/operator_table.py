"""Reads the table of the operators for which a provider opens a vendor's library, and holds a workload against it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import msgspec

from multiep.util.library_names import sibling_name, split_name
from multiep.util.tomlfile import Table, read_toml
from multiep.workload.operators import Operator, Workload

_ByDomain = Mapping[str, str]  # a domain -> the names of its operators, with spaces between them


def _operators(listed: _ByDomain) -> set[Operator]:
    return {Operator(domain, name) for domain, names in listed.items() for name in names.split()}


@dataclass(frozen=True)
class Use:
    """Why a workload keeps a library. It is not certain where the table does not know the operator or the release."""

    reason: str
    is_certain: bool


class OnDemandLibrary(Table, frozen=True):
    title: str
    majors: Mapping[str, str]  # the major version of the provider's `linked` library -> this one's
    needed_by: _ByDomain
    needed_in: Mapping[str, _ByDomain] = msgspec.field(default_factory=dict)  # further operators, by release

    def operators(self, release: str | None) -> set[Operator]:
        return _operators(self.needed_by) | _operators(self.needed_in.get(_series(release), {}))


class OperatorTable(Table, frozen=True):
    releases: tuple[str, ...]
    linked: str  # the stem of a library that every provider with these kernels imports
    libraries: Mapping[str, OnDemandLibrary]  # by stem
    inlined: _ByDomain
    independent: _ByDomain

    def opened_by(self, imports: Sequence[str]) -> list[str]:
        """Name the table's libraries that a provider with these imports does not link, and so opens on demand."""
        by_stem = {split_name(name).stem: name for name in imports}
        model = by_stem.get(self.linked, "")
        major = split_name(model).major or ""
        return [
            library.majors[major].join(sibling_name(model, stem).rsplit(major, 1))
            for stem, library in self.libraries.items()
            if stem not in by_stem and major in library.majors
        ]

    def knows(self, release: str | None) -> bool:
        return _series(release) in self.releases

    def use_of(self, stem: str, release: str | None, workload: Workload) -> Use | None:
        """Return None only if no operator can reach the library, before or after ONNX Runtime's optimisers."""
        needing, inlined = self.libraries[stem].operators(release), _operators(self.inlined)
        with_kernel = _operators(self.independent).union(
            *(other.operators(release) for other in self.libraries.values())
        )
        reached = workload.reachable(with_kernel.__contains__)
        # An operator as the user wrote it is the plainest reason.
        for operator in sorted(needing & set(reached), key=lambda found: (reached[found].operator != found, found)):
            origin = reached[operator]
            made = "" if origin.operator == operator else f", which ONNX Runtime can turn into {operator}"
            return Use(f"{origin}{made}", is_certain=True)
        if not self.knows(release):
            return Use(f"multiep does not know the kernels of ONNX Runtime {release or 'of this build'}", False)
        # The optimisers make other operators only for the EPs that have kernels for them.
        for operator, model in sorted(workload.operators.items()):
            if operator not in with_kernel | inlined:
                return Use(f"multiep does not know what {operator} in {model} needs", is_certain=False)
        return None


def _series(release: str | None) -> str:
    return ".".join((release or "").split(".")[:2])


@cache
def read_operator_table(path: Path) -> OperatorTable:
    return read_toml(path, OperatorTable, see="docs/reference/declarations.md")
