"""Writes the commands that multiep suggests, so that pasting one runs nothing else. multiep itself runs no shell."""

import re
import shlex
from collections.abc import Iterable
from typing import Literal, TypeAlias

Shell: TypeAlias = Literal["posix", "cmd", "powershell"]

_PLAIN = re.compile(r"[\w./:=+-]+")
_PLAIN_ON_WINDOWS = re.compile(r"[\w./:=+\\-]+")
# What some shell acts on even between double quotes. To PowerShell the typographic quotes are quotes too.
_ACTIVE = re.compile(r'[$`%!"\u201c-\u201e]')


def shell_of(os: str | None) -> Shell:
    """Return the shell that a terminal opens on this OS."""
    return "powershell" if os == "windows" else "posix"


def command_line(words: Iterable[str], shell: Shell) -> str:
    return " ".join(quoted(word, shell) for word in words)


def quoted(word: str, shell: Shell) -> str:
    """Quote one word. Where double quotes will do, it gets those, since every shell reads them alike."""
    if (_PLAIN if shell == "posix" else _PLAIN_ON_WINDOWS).fullmatch(word):
        return word
    if shell == "posix":
        return shlex.quote(word) if _ACTIVE.search(word) or "\\" in word else f'"{word}"'
    if shell == "powershell":  # cmd would keep the backticks, and run nothing either
        return '"' + _ACTIVE.sub(lambda match: '""' if match[0] == '"' else f"`{match[0]}", word) + '"'
    # cmd expands %NAME% between quotes too, and a program takes a backslash before a quote for an escape.
    parts = (re.sub(r'(\\+)(?="|\Z)', r"\1\1", part).replace('"', '""') for part in word.split("%"))
    return "^%".join(f'"{part}"' if part else "" for part in parts) or '""'
