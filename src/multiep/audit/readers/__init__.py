"""Reads a file as PE, ELF or Mach-O, by its content. Each format's library is imported when it is first needed."""

import importlib
import mmap
import re
from dataclasses import replace
from pathlib import Path
from typing import IO

from multiep.audit.build_info import ort_build
from multiep.audit.facts import Binary
from multiep.audit.readers.raw import CODE_NAME
from multiep.binary.raw import DamagedError

# Each reader's magic number, and what follows it in a healthy file. Data may start with the first by chance.
_STARTS = {
    "elf": (rb"\x7fELF", rb"[\x01\x02][\x01\x02]\x01"),
    "pe": (rb"MZ", rb""),  # its second signature lies further on
    "macho": (rb"[\xce\xcf]\xfa\xed\xfe", rb"[\x07\x0c]\0\0[\0-\2]"),
    # A Java class starts like a universal file, but goes on with a number of 45 or more.
    "universal": (rb"\xca\xfe\xba\xbe\0\0\0[\0-\x2c]", rb"[\0-\2]\0\0[\x07\x0c\x12]"),
    "static": (rb"!<arch>\n", rb""),
}
_START = re.compile(b"|".join(b"(?P<%s>%s)" % (name.encode(), magic) for name, (magic, _) in _STARTS.items()))


def _reader_for(path: Path, file: IO[bytes]) -> str | None:
    head = file.read(64)
    start = _START.match(head)
    if start is None or (name := start.lastgroup) is None:
        return None
    if name == "pe":
        file.seek(int.from_bytes(head[60:], "little"))
        signature = file.read(4)
        is_for_dos_or_16_bits = path.suffix.lower() == ".exe" and signature[:2] in (b"NE", b"LE", b"LX")
        is_broken = path.suffix and CODE_NAME.fullmatch(path.name) and b"\0" in head and not is_for_dos_or_16_bits
        return name if signature == b"PE\0\0" or is_broken else None
    if not CODE_NAME.fullmatch(path.name) and not re.match(_STARTS[name][1], head[start.end() :]):
        return None
    if name == "universal":
        file.seek(int.from_bytes(head[16:20], "big"))  # the first slice
        return "static" if re.match(_STARTS["static"][0], file.read(8)) else "macho"
    return name


def read_binary(path: Path, *, static: bool = False) -> Binary | None:
    """Return a binary's facts, or None for any other file. Static and import libraries count only with `static`."""
    with path.open("rb") as file:
        name = _reader_for(path, file)
        if name is None or (name == "static" and not static):
            return None
        reader = importlib.import_module(f"{__name__}.{name}")
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            try:
                binary: Binary | None = reader.read(path, data)
            except DamagedError:
                raise
            except Exception as error:  # on bad headers the parsers raise nearly every type there is
                raise DamagedError(f"its headers cannot be read ({error})") from error
            size = len(data)
    return binary and _completed(binary, size)


def _completed(binary: Binary, size: int) -> Binary:
    binary = replace(binary, size=size, slices=tuple(_completed(part, size) for part in binary.slices))
    has_build = binary.is_static_core or (binary.is_ort_library and binary.is_loadable)
    return replace(binary, ort=ort_build(binary)) if has_build else binary
