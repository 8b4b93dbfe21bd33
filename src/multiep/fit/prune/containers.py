"""Reads a section of NVIDIA's fat binaries strictly, and lays out the entries that are to stay."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import IO

from multiep.binary import fatbin
from multiep.binary.fatbin import CONTAINER
from multiep.binary.raw import FileRange, read_at
from multiep.fit.prune.edit import Span, UnsupportedLayoutError
from multiep.nvidia.fatbin import Architecture, chosen_for

_ALIGNMENT, _CHUNK = 8, 1 << 20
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
    for found in fatbin.containers(file, *section):
        _require_padding(file, position, found.offset)
        position = found.offset + CONTAINER.size + found.payload_size
        is_known = (found.version, found.header_size) == (fatbin.VERSION, CONTAINER.size)
        if not is_known or position > section.end or (found.offset - section.offset) % _ALIGNMENT:
            raise UnsupportedLayoutError(f"its GPU code has an unknown container at offset {found.offset:#x}")
        containers.append(Container(found.offset, dict(_entries(found, position))))
    _require_padding(file, position, section.end)
    return containers


def _require_padding(file: IO[bytes], start: int, end: int) -> None:
    for offset in range(start, end, _CHUNK):
        if read_at(FileRange(file), offset, min(_CHUNK, end - offset)).strip(b"\0"):
            raise UnsupportedLayoutError(f"its GPU code has an unknown container at offset {start:#x}")


def _entries(container: fatbin.Container, end: int) -> Iterator[tuple[Span, Architecture]]:
    position = container.offset + CONTAINER.size
    for kind, version, header_size, size, _, _, sm, flags in container.entries:
        span = Span(position, header_size + size)
        if kind not in (fatbin.PTX, fatbin.CUBIN) or version != fatbin.ENTRY_VERSION or span.size % _ALIGNMENT:
            raise UnsupportedLayoutError(f"its GPU code has an unknown entry (kind {kind}) at offset {position:#x}")
        yield span, Architecture.of(kind, sm, flags)
        position = span.end
    if position != end:
        raise UnsupportedLayoutError(f"its GPU code has an unknown entry in the container at {container.offset:#x}")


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
        pieces += [CONTAINER.pack(fatbin.MAGIC, fatbin.VERSION, CONTAINER.size, payload), *kept]
        places[container.offset - section.offset] = size
        size += CONTAINER.size + payload
    return PackedCode(tuple(pieces), size, places)
