"""Lists the GPUs that NVIDIA's fat binary section has code for, from its headers alone."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import IO

from multiep.audit.facts import Containers, EmbeddedGpuCode
from multiep.binary.fatbin import CONTAINER, CUBIN, ENTRY, MAGIC, PTX
from multiep.nvidia.fatbin import Architecture

_MAGIC = MAGIC.to_bytes(4, "little")
_WINDOW = 512
_architecture = lru_cache(Architecture.of)  # a library has thousands of entries, for a few architectures
_Entry = tuple[Architecture, int, tuple[int, int]]  # with its size, and its version of the PTX language


def gpu_code(path: Path, linked: tuple[int, int] | None, relocatable: tuple[int, int] | None) -> EmbeddedGpuCode | None:
    """Read the two sections, each given as offset and size. Separately compiled code keeps its PTX in the second."""
    if linked is None:
        return None
    counts: Counter[frozenset[Architecture]] = Counter()
    sizes: dict[frozenset[Architecture], Counter[Architecture]] = defaultdict(Counter)
    # Plain reads: through a mapping, each header would bring its neighbouring pages into memory.
    with path.open("rb", buffering=0) as file:
        unlinked = {
            (architecture, isa)
            for container in _containers(file, *relocatable or (0, 0))
            for architecture, _, isa in container
            if architecture.is_ptx
        }
        found = set(unlinked)
        for container in filter(None, _containers(file, *linked)):
            listed = frozenset([architecture for architecture, _, _ in container])
            counts[listed] += 1
            totals = sizes[listed]
            for architecture, size, isa in container:
                totals[architecture] += size
                found.add((architecture, isa))
    architectures = sorted({architecture for architecture, _ in found})
    sass, ptx = (tuple(entry.name for entry in architectures if entry.is_ptx == is_ptx) for is_ptx in (False, True))
    major, minor = max((isa for architecture, isa in found if architecture.is_ptx), default=(0, 0))
    # The driver links unlinked PTX across containers, so they then say nothing one by one.
    containers = () if unlinked else tuple(Containers(counts[listed], sizes[listed]) for listed in counts)
    return EmbeddedGpuCode(sass, ptx, f"{major}.{minor}" if major else None, containers) if found else None


def _containers(file: IO[bytes], position: int, size: int) -> Iterator[list[_Entry]]:
    end = min(position + size, file.seek(0, 2))
    while position + CONTAINER.size <= end:
        file.seek(position)
        window = file.read(min(_WINDOW, end - position))
        at = window.find(_MAGIC)  # containers may be padded
        if at < 0 or at + CONTAINER.size > len(window):
            position += at if at > 0 else _WINDOW - len(_MAGIC)
            continue
        _, _, header, payload = CONTAINER.unpack_from(window, at)
        first = position + at + max(header, CONTAINER.size)
        position = min(first + payload, end)
        yield list(_entries(file, first, position))


def _entries(file: IO[bytes], position: int, end: int) -> Iterator[_Entry]:
    while position + ENTRY.size <= end:
        file.seek(position)
        kind, _, header, payload, minor, major, sm, flags = ENTRY.unpack(file.read(ENTRY.size))
        if header < ENTRY.size:
            return
        if kind in (PTX, CUBIN):
            yield _architecture(kind, sm, flags), header + payload, (major, minor)
        position += header + payload
