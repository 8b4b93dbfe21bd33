"""libdeflate's pieces join into one stream, whose bytes do not depend on the processor."""

import io
import random
import sys
import zlib
from pathlib import Path

from helpers import need_linux_x64, ok

from multiep.formats.deflate import deflating
from multiep.pipeline import members

PACK = """
import sys
from pathlib import Path
from multiep.formats.deflate import _quickly, _thoroughly
data = Path("input").read_bytes()
Path(sys.argv[1]).write_bytes(_quickly(data, False) + _thoroughly(data, True))
"""


def samples():
    """Data that gives stored, fixed and dynamic blocks, several blocks in one piece, and every length of padding."""
    draw = random.Random(5)
    words = [draw.randbytes(4) for _ in range(400)]
    yield from (b"", b"a", bytes(0xFFFF), bytes(0x10000), draw.randbytes(140_000), b"\0\0\xff\xff" * 20_000)
    yield b"".join(draw.choices(words, k=40_000))
    yield from (bytes(draw.choices(range(draw.randint(2, 200)), k=draw.randint(1, 3000))) for _ in range(300))


def test_the_pieces_of_a_bulky_file_join(monkeypatch):
    monkeypatch.setattr(members, "BULKY", -1)
    for data in samples():
        with deflating(packed := io.BytesIO()) as deflater:
            deflater.expect(members.Member("a", data))
            deflater.write(data)
        assert zlib.decompress(packed.getvalue(), -15) == data


def test_every_processor_writes_the_same_bytes():
    need_linux_x64("qemu-x86_64")
    Path("input").write_bytes(b"".join(samples()))
    ok(sys.executable, "-c", PACK, "native")
    ok("qemu-x86_64", "-cpu", "qemu64", sys.executable, "-c", PACK, "emulated")  # SSE2 alone
    assert Path("emulated").read_bytes() == Path("native").read_bytes()
