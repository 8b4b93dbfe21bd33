"""Describes a changed binary as ranges of the original and a few patches, and writes it in one pass."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import IO, NamedTuple

from multiep.binary.raw import Bytes, read_at

_CHUNK = 1 << 20


class UnsupportedLayoutError(ValueError):
    """The binary has something that pruning does not fully understand. The text says what."""


class Span(NamedTuple):
    """A range of the original file."""

    offset: int
    size: int

    @property
    def end(self) -> int:
        return self.offset + self.size


class Pointer(NamedTuple):
    """An address that the loader relocates. The file offsets of its value may be two: ELF also has an addend."""

    offset: int
    target: int
    stored_at: tuple[int, ...]


@dataclass(frozen=True)
class Edit:
    """Replaces one range with shorter contents. Patches are keyed by their offset in the original file."""

    replaced: Span
    filler: bytes  # follows the new GPU code, so that the rest of the file stays aligned
    end: int  # what the original has past this offset is dropped
    patches: Mapping[int, bytes]

    def write(self, source: Bytes, destination: IO[bytes], code: Iterable[Span | bytes]) -> None:
        rest = Span(self.replaced.end, self.end - self.replaced.end)
        for piece in (Span(0, self.replaced.offset), *code, self.filler, rest):
            if isinstance(piece, bytes):
                destination.write(piece)
                continue
            for offset in range(piece.offset, piece.end, _CHUNK):
                destination.write(read_at(source, offset, min(_CHUNK, piece.end - offset)))
        saved = self.end - destination.tell()
        for offset, patch in self.patches.items():
            destination.seek(offset - saved if offset >= self.replaced.end else offset)
            destination.write(patch)
