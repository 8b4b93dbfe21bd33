"""Reads a section of NVIDIA's fat binaries strictly, and lays out the entries that are to stay."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import IO

from multiep.binary.fatbin import CONTAINER, CUBIN, ENTRY, MAGIC, PTX
from multiep.fit.prune.edit import Span, UnsupportedLayoutError, read_at
from multiep.nvidia.fatbin import Architecture, chosen_for

_VERSION, _ENTRY_VERSION = 1, 0x101
_ALIGNMENT = 8
_chosen_for = cache(chosen_for)  # hundreds of containers have the same few lists


@dataclass(frozen=True)
class Container:
    offset: int
    entries: dict[Span, Architecture]

    def chosen_for(self, gpu: int) -> list[Span]:
        chosen = _chosen_for(gpu, frozenset(self.entries.values()))
        return [span for span, architecture in self.entries.items() if architecture in chosen]


@dataclass(frozen=True)
class PackedCode:
    """The new contents of the section, and each container's new place. Places count from the section's start."""

    pieces: tuple[Span | bytes, ...]
    size: int
    places: dict[int, int]


def read_containers(file: IO[bytes], section: Span) -> list[Container]:
    """Accounts for every byte of the section: it is a container or zero padding."""
    containers, position = [], section.offset
    while position < section.end:
        header = read_at(file, position, min(CONTAINER.size, section.end - position))
        if not any(header[:_ALIGNMENT]):
            position += _ALIGNMENT
            continue
        magic, version, header_size, size = CONTAINER.unpack(header.ljust(CONTAINER.size, b"\xff"))
        payload = Span(position + CONTAINER.size, size)
        if (magic, version, header_size) != (MAGIC, _VERSION, CONTAINER.size) or payload.end > section.end:
            raise UnsupportedLayoutError(f"its GPU code has an unknown container at offset {position:#x}")
        containers.append(Container(position, dict(_entries(file, payload))))
        position = payload.end
    return containers


def _entries(file: IO[bytes], payload: Span) -> Iterator[tuple[Span, Architecture]]:
    position = payload.offset
    while position < payload.end:
        kind, version, header_size, size, _, _, sm, flags = ENTRY.unpack(read_at(file, position, ENTRY.size))
        span = Span(position, header_size + size)
        is_whole = header_size >= ENTRY.size and span.end <= payload.end and not span.size % _ALIGNMENT
        if kind not in (PTX, CUBIN) or version != _ENTRY_VERSION or not is_whole:
            raise UnsupportedLayoutError(f"its GPU code has an unknown entry (kind {kind}) at offset {position:#x}")
        yield span, Architecture.of(kind, sm, flags)
        position = span.end


def pack(containers: Sequence[Container], section: Span, gpus: Sequence[int], step: int) -> PackedCode:
    """Lays the chosen entries end to end, to a multiple of `step` bytes.

    A container with no chosen entry keeps its header, as it does under nvprune. The padding stands before the last
    container, because cuobjdump accepts zeros only between two.
    """
    pieces: list[Span | bytes] = []
    places, size = {}, 0
    for container in containers:
        kept = sorted({span for gpu in gpus for span in container.chosen_for(gpu)})
        payload = sum(span.size for span in kept)
        if container is containers[-1]:
            pieces.append(bytes(padding := -(size + CONTAINER.size + payload) % step))
            size += padding
        pieces += [CONTAINER.pack(MAGIC, _VERSION, CONTAINER.size, payload), *kept]
        places[container.offset - section.offset] = size
        size += CONTAINER.size + payload
    return PackedCode(tuple(pieces), size, places)
