"""Reads NVIDIA's fat binaries."""

import struct

MAGIC, PTX, CUBIN = 0xBA55ED50, 1, 2
CONTAINER = struct.Struct("<IHHQ")  # magic, version, header size, payload size
ENTRY = struct.Struct("<HHIQ8xHHI8xQ")  # kind, version, header size, payload size, PTX's minor and major, SM, flags
