"""Facts from Windows binaries.

pefile reads the headers and the version resource. The import and export tables are walked here, because pefile
drops entries past its built-in limits and is thirty times slower on large tables.
"""

import mmap
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pefile

from multiep.inspect.facts import ANY_ARCH, Binary, DamagedError, Import
from multiep.inspect.readers.fatbin import gpu_code
from multiep.inspect.readers.raw import require_length, text_at

_ARCHS = {0x8664: "x64", 0xAA64: "arm64", 0x14C: "x86", 0x1C4: "arm", 0xA641: "arm64ec", 0xA64E: "arm64x"}
_EXPORTS, _IMPORTS, _RESOURCES, _DELAY_IMPORTS, _CLR = 0, 1, 2, 13, 14
_IL_ONLY, _NEEDS_32_BITS, _PREFERS_32_BITS = 0x1, 0x2, 0x20000


def read(path: Path, data: mmap.mmap) -> Binary:
    image = _Image(data)
    pe = image.pe
    for section in pe.sections:
        require_length(data, section.PointerToRawData + section.SizeOfRawData if section.SizeOfRawData else 0)
    if len(pe.sections) < pe.FILE_HEADER.NumberOfSections:
        raise DamagedError("it is cut short, or its section table is broken")

    fatbin = next((section for section in pe.sections if section.Name == b".nv_fatb"), None)
    machine = pe.FILE_HEADER.Machine
    return Binary(
        path=path,
        format="pe",
        archs=(ANY_ARCH if machine == 0x14C and image.is_any_cpu() else _ARCHS.get(machine, hex(machine)),),
        imports=(
            *(Import(name) for name in image.libraries(_IMPORTS, entry_size=20, name_at=12)),
            *(Import(name, delayed=True) for name in image.libraries(_DELAY_IMPORTS, entry_size=32, name_at=4)),
        ),
        exports=frozenset(image.exports()),
        version=_version(pe),
        gpu_code=gpu_code(data, fatbin.PointerToRawData, fatbin.SizeOfRawData) if fatbin else None,
    )


class _Image:
    def __init__(self, data: mmap.mmap) -> None:
        self.data = data
        self.pe = pefile.PE(data=data, fast_load=True)

    def offset(self, address: int) -> int:
        return int(self.pe.get_offset_from_rva(address))

    def word(self, offset: int) -> int:
        return int(struct.unpack_from("<I", self.data, offset)[0])

    def directory(self, index: int) -> int | None:
        directories = self.pe.OPTIONAL_HEADER.DATA_DIRECTORY
        address = directories[index].VirtualAddress if index < len(directories) else 0
        return self.offset(address) if address else None

    def libraries(self, index: int, *, entry_size: int, name_at: int) -> Iterator[str]:
        entry = self.directory(index)
        while entry is not None and (name := self.word(entry + name_at)):
            yield text_at(self.data, self.offset(name))
            entry += entry_size

    def exports(self) -> Iterator[str]:
        table = self.directory(_EXPORTS)
        if table is not None and (count := self.word(table + 24)):
            for address in struct.unpack_from(f"<{count}I", self.data, self.offset(self.word(table + 32))):
                yield text_at(self.data, self.offset(address))

    def is_any_cpu(self) -> bool:
        header = self.directory(_CLR)
        flags = 0 if header is None else self.word(header + 16)
        return bool(flags & _IL_ONLY and (not flags & _NEEDS_32_BITS or flags & _PREFERS_32_BITS))


def _version(pe: Any) -> str | None:
    pe.parse_data_directories([_RESOURCES])
    blocks = (block for info in getattr(pe, "FileInfo", ()) for block in info)
    for table in (table for block in blocks for table in getattr(block, "StringTable", ())):
        if version := table.entries.get(b"FileVersion"):
            return str(version.decode("utf-8", "replace").strip())
    return None
