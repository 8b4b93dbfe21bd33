"""Tells which of a fat binary's code the driver would load.

It chooses in each container separately, and containers differ: some hold only PTX, or only some architectures.
"""

from collections.abc import Collection
from typing import NamedTuple

from multiep.binary.fatbin import PTX
from multiep.nvidia.gpus import coverage

_SUFFIXES = {0x100000: "a", 0x200000: "f"}
_TEGRA = (53, 62, 72, 87, 101, 110)


class Architecture(NamedTuple):
    """What one entry was compiled for."""

    sm: int
    suffix: str
    is_ptx: bool

    @classmethod
    def of(cls, kind: int, sm: int, flags: int) -> "Architecture":
        return cls(sm, "".join(suffix for bit, suffix in _SUFFIXES.items() if flags & bit), kind == PTX)

    @property
    def name(self) -> str:
        return f"{self.sm}{self.suffix}"

    def runs_on(self, gpu: int) -> bool:
        return (coverage(gpu, (), [self.name]) if self.is_ptx else coverage(gpu, [self.name], ())) is not None


def chosen_for(gpu: int, container: Collection[Architecture]) -> set[Architecture]:
    """Return the nearest machine code, or else the nearest PTX. Variants of one SM, such as 90 and 90a, all count."""
    usable = {entry for entry in container if entry.runs_on(gpu)}
    machine_code = {entry for entry in usable if not entry.is_ptx}
    if gpu in _TEGRA and all(entry.sm != gpu for entry in machine_code):
        return usable  # NVIDIA promises that an older minor version's machine code runs only on desktop GPUs
    candidates = machine_code or usable
    nearest = max((entry.sm for entry in candidates), default=0)
    return {entry for entry in candidates if entry.sm == nearest}
