"""Says who supplies a library on a clean machine: the OS, a runtime, a driver, the host program or a vendor."""

import re
import tomllib
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from multiep import registry

OS, VENDOR = "os", "vendor"


@dataclass(frozen=True, order=True)
class Supplier:
    kind: str
    name: str


@cache
def _patterns(binary_format: str) -> list[tuple[re.Pattern[str], Supplier]]:
    rows = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))["supplier"]
    listed = [
        (re.compile("|".join(row["patterns"])), Supplier(row["kind"], row["name"]))
        for row in rows
        if row["format"] == binary_format
    ]
    runtimes = (runtime for ep in registry.providers().values() for runtime in ep.runtimes)
    return listed + [(re.compile(runtime.pattern), Supplier(VENDOR, runtime.name)) for runtime in runtimes]


def supplier_of(name: str, binary_format: str) -> Supplier | None:
    return next((supplier for pattern, supplier in _patterns(binary_format) if pattern.fullmatch(name.lower())), None)
