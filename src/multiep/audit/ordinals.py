"""Works out which functions a Windows program means when it imports from the core by number."""

import re
import tomllib
from collections.abc import Collection, Iterable, Mapping
from functools import cache
from pathlib import Path

from msgspec import Struct

from multiep.audit.facts import Binary, Import
from multiep.core import registry
from multiep.core.target import CPU

_APPEND = "OrtSessionOptionsAppendExecutionProvider"


class Clash(Struct, frozen=True):
    """An ordinal that has another meaning in the package that a program was probably linked against."""

    ordinal: str
    here: str
    there: str
    package: str
    is_certain: bool


@cache
def _numberings() -> dict[str, dict[str, str]]:
    packages = tomllib.loads(Path(__file__).with_name("core-ordinals.toml").read_text(encoding="utf-8"))
    return {
        package: {f"#{ordinal}": re.sub("^(?=(Ex)?_)", _APPEND, name) for ordinal, name in enumerate(names, 1)}
        for package, names in packages.items()
    }


def numbered_imports(wanted: Import) -> list[str]:
    """List the ordinals of an import whose meaning depends on the build. The first is OrtGetApiBase in all."""
    return [symbol for symbol in wanted.symbols if symbol.startswith("#") and symbol != "#1"]


def clash_in(ordinals: Collection[str], core: Binary, mentioned: Collection[str]) -> Clash | None:
    """Compare what these ordinals mean in a core and in the makers' packages.

    A program holds only the numbers. The hints are the EPs that its text mentions, and that programs call an EP's
    plain function far more often than the CPU's, and that more often than any other.
    """
    if not all(ordinal in core.ordinals for ordinal in ordinals):
        return None  # it does not even load
    possible = {package: names for package, names in _numberings().items() if all(map(names.__contains__, ordinals))}
    differing = {
        package: [ordinal for ordinal in ordinals if names[ordinal] != core.ordinals[ordinal]]
        for package, names in possible.items()
    }
    alike = [name for package, names in possible.items() if not differing[package] for name in names.values()]
    is_at_home = _mentions_any(mentioned, [*alike, *map(core.ordinals.__getitem__, ordinals)])
    clashes = []
    for package, names in ((package, names) for package, names in possible.items() if differing[package]):
        is_meant = _mentions_any(mentioned, map(names.__getitem__, differing[package]))
        is_likelier = _likelihood(ordinals, names) > _likelihood(ordinals, core.ordinals)
        is_certain = is_meant and not is_at_home
        if is_certain or (is_likelier and (is_meant or not is_at_home)):
            first = max(differing[package], key=lambda ordinal: _mentions_any(mentioned, [names[ordinal]]))
            clashes.append(Clash(first[1:], core.ordinals[first], names[first], package, is_certain))
    return max(clashes, key=lambda clash: (clash.is_certain, _mentions_any(mentioned, [clash.there])), default=None)


def _mentions_any(mentioned: Collection[str], functions: Iterable[str]) -> bool:
    exports = {ep.export for name, ep in registry.providers().items() if name in mentioned}
    return not exports.isdisjoint(functions)


def _likelihood(ordinals: Iterable[str], names: Mapping[str, str]) -> int:
    weights = {ep.export: 2 for name, ep in registry.providers().items() if name != CPU} | {f"{_APPEND}_CPU": 1}
    return sum(weights.get(names[ordinal], 0) for ordinal in ordinals)
