"""Holds the small reads that all three binary formats need."""

import mmap
import re
import struct

STAMP = re.compile(r"[a-z_]+_version$")  # an exported constant such as cudnn_graph_version
LIBRARY_FILE = re.compile(r".*\.(dll|pyd|node|dylib|so(\.\d+)*)", re.IGNORECASE)
CODE_NAME = re.compile(rf"{LIBRARY_FILE.pattern}|.*\.(exe|a|lib)|[^.]*", re.IGNORECASE)


def stamp_at(data: mmap.mmap, offset: int) -> str | None:
    """Read a version that has a byte for each part: 0x090800 is 9.8.0."""
    patch, minor, major, unused = struct.unpack_from("4B", data, offset)
    return f"{major}.{minor}.{patch}" if major and not unused else None
