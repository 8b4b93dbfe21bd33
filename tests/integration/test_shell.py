import random
import sys

import pytest
from helpers import need, ok

from multiep.core.safe_text import command_line, quoted

LETTERS = "ab =-;&|<>()[]{}*?#~^,@!$`%\"'\\é\u201c"


def words(seed, count):
    chance = random.Random(seed)
    return ["%PATH%", "", "$HOME", *("".join(chance.choices(LETTERS, k=chance.randint(1, 6))) for _ in range(count))]


@pytest.mark.skipif(sys.platform == "win32", reason="It needs a POSIX shell.")
def test_a_posix_shell_reads_back_every_word():
    need("sh")
    given = words(1, 2000)
    assert ok("sh", "-c", command_line(["printf", "%s\\n", *given], "posix")).splitlines() == given


@pytest.mark.parametrize(
    ("word", "cmd", "powershell"),
    [
        (r"C:\a\b.exe", r"C:\a\b.exe", r"C:\a\b.exe"),
        ("a[b];c&d", '"a[b];c&d"', '"a[b];c&d"'),
        ("a%PATH%", '"a"^%"PATH"^%', '"a`%PATH`%"'),
        ("$(a)`\u201c", '"$(a)`\u201c"', '"`$(a)```\u201c"'),
        ('a"&b', '"a""&b"', '"a""&b"'),
        ("C:\\a b\\", '"C:\\a b\\\\"', '"C:\\a b\\"'),
    ],
)
def test_words_for_windows(word, cmd, powershell):
    assert (quoted(word, "cmd"), quoted(word, "powershell")) == (cmd, powershell)
