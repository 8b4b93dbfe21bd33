"""Writes the import library of a DLL, on any host.

It has the layout of those that lib.exe writes: an `ar` archive with three small objects that frame the DLL's import
table, and a short import record for each function. See "Import Library Format" in Microsoft's PE specification.
"""

import struct
from collections.abc import Iterable, Sequence
from itertools import accumulate
from pathlib import PurePath
from typing import NamedTuple

from multiep.binary import ar, pe

# Each processor's machine number, and its relocation for an address relative to the image.
_MACHINES = {"x64": (pe.X64, 3), "arm64": (pe.ARM64, 2)}
_READ_WRITE_DATA, _ALIGN_2, _ALIGN_4, _ALIGN_8 = 0xC0000040, 0x200000, 0x300000, 0x400000
_EXTERNAL, _STATIC, _SECTION = 2, 3, 0x68  # storage classes
_CODE_BY_NAME = 1 << 2
_DESCRIPTOR_SIZE = 20


class _Section(NamedTuple):
    name: bytes
    alignment: int
    data: bytes
    relocations: Sequence[tuple[int, int, int]] = ()  # offset, symbol's index, type


class _Symbol(NamedTuple):
    name: bytes
    section: int  # counted from 1; 0 is undefined
    storage_class: int = _EXTERNAL


class _Member(NamedTuple):
    content: bytes
    defines: Sequence[bytes]


def import_library(dll: str, arch: str, functions: Iterable[str]) -> bytes:
    """Return a library through which a program imports these functions from the DLL of that name, by their names."""
    (machine, relative), stem, name = _MACHINES[arch], PurePath(dll).stem.encode(), dll.encode()
    descriptor, last_descriptor = b"__IMPORT_DESCRIPTOR_" + stem, b"__NULL_IMPORT_DESCRIPTOR"
    last_thunk = b"\x7f" + stem + b"_NULL_THUNK_DATA"
    # The descriptor points to the DLL's name, to the table of names and to the table of addresses.
    pointers = [(12, 2, relative), (0, 3, relative), (16, 4, relative)]
    head = _object(
        machine,
        [
            _Section(b".idata$2", _ALIGN_4, bytes(_DESCRIPTOR_SIZE), pointers),
            _Section(b".idata$6", _ALIGN_2, name + b"\0"),
        ],
        [
            _Symbol(descriptor, 1),
            _Symbol(b".idata$2", 1, _SECTION),
            _Symbol(b".idata$6", 2, _STATIC),
            _Symbol(b".idata$4", 0, _SECTION),
            _Symbol(b".idata$5", 0, _SECTION),
            _Symbol(last_descriptor, 0),
            _Symbol(last_thunk, 0),
        ],
    )
    end = _object(machine, [_Section(b".idata$3", _ALIGN_4, bytes(_DESCRIPTOR_SIZE))], [_Symbol(last_descriptor, 1)])
    tables = [_Section(section, _ALIGN_8, bytes(8)) for section in (b".idata$5", b".idata$4")]
    members = [
        _Member(head, [descriptor]),
        _Member(end, [last_descriptor]),
        _Member(_object(machine, tables, [_Symbol(last_thunk, 1)]), [last_thunk]),
    ]
    for function in sorted(function.encode() for function in functions):
        names = function + b"\0" + name + b"\0"
        record = struct.pack("<HHHHIIHH", 0, 0xFFFF, 0, machine, 0, len(names), 0, _CODE_BY_NAME) + names
        members.append(_Member(record, [b"__imp_" + function, function]))
    return _archive(name, members)


def _object(machine: int, sections: Sequence[_Section], symbols: Sequence[_Symbol]) -> bytes:
    """Return a COFF object: its header, the sections' headers, their contents, the symbols and their long names."""
    headers, contents, table, strings = b"", b"", b"", b""
    start = 20 + 40 * len(sections)
    for name, alignment, data, relocations in sections:
        place = start + len(contents)
        places = (place, place + len(data) if relocations else 0)
        headers += struct.pack(
            "<8s8xIII4xH2xI", name, len(data), *places, len(relocations), _READ_WRITE_DATA | alignment
        )
        contents += data + b"".join(struct.pack("<IIH", *relocation) for relocation in relocations)
    for name, section, storage_class in symbols:
        is_long = len(name) > 8
        short = struct.pack("<4xI", 4 + len(strings)) if is_long else name
        table += struct.pack("<8s4xh2xBx", short, section, storage_class)
        strings += name + b"\0" if is_long else b""
    header = struct.pack("<HH4xII4x", machine, len(sections), start + len(contents), len(symbols))
    return header + headers + contents + table + struct.pack("<I", 4 + len(strings)) + strings


def _archive(name: bytes, members: Sequence[_Member]) -> bytes:
    """Return an archive with both indexes of its symbols: the one of Unix, and Microsoft's sorted one."""
    owners = {symbol: index for index, member in enumerate(members) for symbol in member.defines}
    is_long = len(name) > 15
    long_names = ar.encoded_member(b"//", name + b"\0") if is_long else b""
    entries = [ar.encoded_member(b"/0" if is_long else name + b"/", member.content) for member in members]

    def indexes(start: int) -> bytes:
        places, ordered = list(accumulate(map(len, entries[:-1]), initial=start)), sorted(owners)
        first = struct.pack(f">I{len(owners)}I", len(owners), *(places[index] for index in owners.values()))
        second = struct.pack(f"<I{len(places)}I", len(places), *places)
        second += struct.pack(f"<I{len(owners)}H", len(owners), *(owners[symbol] + 1 for symbol in ordered))
        return ar.encoded_member(b"/", first + b"\0".join([*owners, b""])) + ar.encoded_member(
            b"/", second + b"\0".join([*ordered, b""])
        )

    start = len(ar.MAGIC + indexes(0) + long_names)
    return ar.MAGIC + indexes(start) + long_names + b"".join(entries)
