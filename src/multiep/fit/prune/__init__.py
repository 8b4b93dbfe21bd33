"""Writes a copy of a library that holds only the GPU code that the driver would choose for some GPUs."""

import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from multiep.audit.readers import read_binary
from multiep.binary.pe import MAGIC as PE_MAGIC
from multiep.binary.raw import Bytes, FileRange, read_at
from multiep.fit.prune.containers import PackedCode, pack, read_containers
from multiep.fit.prune.edit import Edit, UnsupportedLayoutError
from multiep.fit.prune.elf import ElfLibrary
from multiep.fit.prune.pe import PeLibrary
from multiep.nvidia.gpus import gpu_title
from multiep.util.errors import UsageError
from multiep.util.files import atomic

_WRAPPER_MAGIC = struct.pack("<I", 0x466243B1)  # starts the record that hands a container to the CUDA runtime


@dataclass(frozen=True)
class Pruning:
    """What pruning makes of one library. Nothing is written until `write`."""

    source: Path
    original_size: int
    removes_signature: bool
    code: PackedCode
    edit: Edit

    @property
    def size(self) -> int:
        return self.edit.end - self.edit.replaced.size + self.code.size + len(self.edit.filler)

    def write(self, destination: Path) -> None:
        """The destination may be the source, or a hard link to it: a new file takes its name."""
        with atomic(destination) as scratch, self.source.open("rb") as source, scratch.open("wb") as output:
            self.edit.write(FileRange(source), output, self.code.pieces)
            scratch.chmod(self.source.stat().st_mode)


def plan_pruning(path: Path, gpus: Sequence[int]) -> Pruning:
    """Reads the headers alone. It refuses a library that has no code for a GPU, or that it does not understand."""
    try:
        read_binary(path)  # refuses what a loader would refuse
        with path.open("rb") as file:
            data = FileRange(file)
            library = PeLibrary(data) if data[:2] == PE_MAGIC else ElfLibrary(data)
            containers = read_containers(file, library.code)
            for gpu in gpus:
                if not any(container.chosen_for(gpu) for container in containers):
                    raise UsageError(
                        f"{path.name} has no code that runs on {gpu_title(gpu)}, so none would be left.",
                        f"Correct --gpu, or compile it: `multiep build` with --cuda-archs {gpu}.",
                    )
            code = pack(containers, library.code, gpus, library.size_step)
            edit = library.shrink(code.size)
            edit = replace(edit, patches={**edit.patches, **dict(_new_addresses(data, library, code))})
            return Pruning(path, len(data), library.is_signed, code, edit)
    except (ValueError, struct.error) as error:
        message = f"Cannot prune the GPU code of {path.name}: {error}."
        raise UsageError(message, "Leave out --prune-gpu-code, or compile it with fewer --cuda-archs.") from error


def _new_addresses(data: Bytes, library: PeLibrary | ElfLibrary, code: PackedCode) -> Iterator[tuple[int, bytes]]:
    """Moving a container is safe only if nvcc's own records are all that point to it."""
    unreached = set(code.places)
    for pointer in library.pointers():
        place = pointer.target - library.code_address
        if place not in code.places or read_at(data, pointer.offset - 8, 4) != _WRAPPER_MAGIC:
            raise UnsupportedLayoutError("something other than nvcc's records points into its GPU code")
        unreached.discard(place)
        address = struct.pack("<Q", library.code_address + code.places[place])
        yield from ((offset, address) for offset in pointer.stored_at)
    if unreached:
        raise UnsupportedLayoutError(f"nvcc's records do not point to {len(unreached)} of its containers")
