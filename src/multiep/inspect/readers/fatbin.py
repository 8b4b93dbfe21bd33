"""Lists the GPUs that NVIDIA's fat binary section has code for, from its headers alone."""

import mmap
import struct

from multiep.inspect.facts import GpuCode

_MAGIC = struct.pack("<I", 0xBA55ED50)
_CONTAINER = struct.Struct("<4xHHQ")  # version, header size, payload size
_ENTRY = struct.Struct("<H2xIQ12xI8xQ")  # kind, header size, payload size, SM, flags
_PTX, _CUBIN = 1, 2
_SUFFIXES = {0x100000: "a", 0x200000: "f"}


def gpu_code(data: mmap.mmap, start: int, size: int) -> GpuCode | None:
    found: dict[int, set[tuple[int, str]]] = {_PTX: set(), _CUBIN: set()}
    position, end = start, min(start + size, len(data))
    # Containers may be padded, so look for each next one.
    while 0 <= (position := data.find(_MAGIC, position, end)) <= end - _CONTAINER.size:
        _, header, payload = _CONTAINER.unpack_from(data, position)
        entry = position + max(header, _CONTAINER.size)
        position = min(entry + payload, end)
        while entry + _ENTRY.size <= position:
            kind, header, payload, sm, flags = _ENTRY.unpack_from(data, entry)
            if kind in found:
                found[kind].add((sm, "".join(suffix for bit, suffix in _SUFFIXES.items() if flags & bit)))
            entry += max(header, _ENTRY.size) + payload
    ptx, sass = (tuple(f"{sm}{suffix}" for sm, suffix in sorted(found[kind])) for kind in (_PTX, _CUBIN))
    return GpuCode(sass, ptx) if sass or ptx else None
