"""Works out a pack's stack, its name and the machines that it serves, by the rules that `stack` follows."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import groupby
from typing import Protocol

from msgspec.structs import replace

from multiep.core.declarations import ExecutionProvider, Target
from multiep.core.manifest import Provenance
from multiep.core.pack_index import Pack, ServedGpus
from multiep.core.pins import StackPin
from multiep.core.target import make_target
from multiep.core.versions import major, numbers
from multiep.nvidia import support
from multiep.nvidia.gpus import Coverage
from multiep.nvidia.machine import Code, driver_for_ptx, first_driver
from multiep.nvidia.sdks import CUDA, TENSORRT, uses_cuda

_ALL_GPUS = range(20, 200)  # all that --gpu takes; the last stands for every later one
# The switches of a build that can change the C++ interface between the core and a provider, and those that a pack owns.
_FEATURE = re.compile(r"(?i)(--|onnxruntime_)(use|enable|disable|minimal|extended_minimal)_\S+|Debug$")
_OF_A_PACK = re.compile(r"(?i)cuda|tensorrt|attention|cache")


class GpuLibrary(Protocol):
    @property
    def gpu_code(self) -> Code | None: ...
    def gpu_coverage(self, gpu: int) -> Coverage | None: ...


@dataclass(frozen=True)
class PackedProvider:
    """What an EP of a pack runs with: its own library and those of the EPs that it implies, and their runtimes."""

    libraries: Sequence[GpuLibrary]
    runtimes: Mapping[str, str]  # versions, by the kind of pin

    def code_for(self, sm: int) -> list[Coverage | None]:
        """Tell how a GPU gets the code of each library. None among them means that the EP cannot run on it."""
        ranges = (support.gpu_range(kind, version) for kind, version in self.runtimes.items())
        if not all(each.holds(sm) for each in ranges if each):
            return [None]
        return [library.gpu_coverage(sm) for library in self.libraries if library.gpu_code]


def stack_for(versions: Mapping[str, str | None], stacks: Mapping[str, StackPin]) -> str | None:
    """Return the best stack that has the major version of CUDA which these runtimes have."""
    fitting = (name for name, stack in stacks.items() if major(stack.uses[CUDA]) == major(versions.get(CUDA) or ""))
    return min(fitting, key=lambda name: stacks[name].rank, default=None)


def packed_providers(target: Target) -> list[ExecutionProvider]:
    """List the EPs that go into a pack: those that use CUDA, themselves or through an EP that they imply."""
    return [ep for ep in target.providers if uses_cuda(make_target(target.platform, [ep.name]))]


def providers_of_pack(target: Target, provenance: Provenance) -> list[str]:
    """List the EPs of a target's pack that can run a model, which a slim CUDA provider cannot."""
    is_slim = any("cuda_minimal" in flag.lower() for flag in provenance.flags or ())
    is_full = not is_slim and (CUDA in target.eps or provenance.origin == "prebuilt")
    return [ep.name for ep in packed_providers(target) if ep.name != CUDA or is_full]


def pack_name(stack: str, providers: Collection[str], gpus: Iterable[int | str]) -> str:
    """Return a name such as `cu12` or `cu12-tensorrt-sm86-89`."""
    further = [name for name in providers if name != CUDA] + ["slim"] * (CUDA not in providers)
    listed = "-".join(map(str, gpus))
    return "-".join([stack, *further, *([f"sm{listed}"] if listed else [])])


def interface_features(flags: Sequence[str] | None) -> tuple[str, ...] | None:
    """Return those of a build's flags in which a pack's build must agree with the base's."""
    if flags is None:
        return None
    return tuple(sorted({flag for flag in flags if _FEATURE.match(flag) and not _OF_A_PACK.search(flag)}))


def served_gpus(
    stack: StackPin, os: str, providers: Mapping[str, PackedProvider], made_for: Collection[int]
) -> tuple[ServedGpus, ...]:
    """List the GPUs on which any of a pack's EPs runs. Neighbours that are served alike make one range."""
    ways = {sm: _serving(sm, stack, os, providers, made_for) for sm in _ALL_GPUS}
    return tuple(_ranges(ways))


def _serving(
    sm: int, stack: StackPin, os: str, providers: Mapping[str, PackedProvider], made_for: Collection[int]
) -> ServedGpus | None:
    running = {name: provider for name, provider in providers.items() if None not in provider.code_for(sm)}
    if not running or not support.GpuRange(stack.lowest_gpu, stack.highest_gpu).holds(sm):
        return None
    libraries = (library for provider in running.values() for library in provider.libraries)
    compiled = [library.gpu_code for library in libraries if library.gpu_code and library.gpu_coverage(sm) == "ptx"]
    drivers = filter(None, (stack.drivers[os], first_driver(sm), *map(driver_for_ptx, compiled)))
    return ServedGpus(
        lowest=1,
        highest=None,
        driver=max(drivers, key=numbers),
        providers=tuple(running),
        code="ptx" if compiled else "sass",
        first_choice=TENSORRT not in providers or sm >= (stack.lowest_gpu_with_tensorrt or 0),
        made_for=sm in made_for,
    )


def _ranges(ways: Mapping[int, ServedGpus | None]) -> Iterator[ServedGpus]:
    for way, alike in groupby(ways, ways.__getitem__):
        gpus = list(alike)
        if way:
            yield replace(way, lowest=gpus[0], highest=None if gpus[-1] == _ALL_GPUS[-1] else gpus[-1])


def ranked(pack: Pack) -> Pack:
    """Give each of a pack's ranges of GPUs its rank. This is the order of choice of the loader and of both selectors.

    A rank depends on no other pack, since the loader compares packs from different runs. It fits a C int.
    """
    megabytes = sum(file.size for file in pack.files if file.role == "library") >> 20

    def rank(gpus: ServedGpus) -> int:
        digits = (  # each with its base, the weightiest first
            (pack.rank, 1000),
            (4 - len(pack.providers), 4),
            (not pack.versions, 2),
            (gpus.code != "sass", 2),
            (not gpus.made_for, 2),
            (megabytes, 1 << 16),
        )
        return reduce(lambda number, digit: number * digit[1] + min(max(digit[0], 0), digit[1] - 1), digits, 0)

    return replace(pack, serves=tuple(replace(gpus, rank=rank(gpus)) for gpus in pack.serves))


def well_known_gpus(serves: Iterable[ServedGpus]) -> tuple[int, ...]:
    """Return the served GPUs that reports show, and those that the pack was made for."""
    shown = support.gpu_names()
    return tuple(
        sm
        for each in serves
        for sm in range(each.lowest, (each.highest or _ALL_GPUS[-1]) + 1)
        if sm in shown or each.made_for
    )
