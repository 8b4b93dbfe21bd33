"""Loads the known failures and compiles their phrases. data/build_failures.toml describes the notation."""

import re
from functools import cache
from pathlib import Path
from typing import Annotated

from msgspec import Meta
from msgspec.structs import replace

from multiep.core.tomlfile import Table, read_toml

DATA = Path(__file__).with_name("data")
MANUAL = "the top of build_failures.toml"

# Where a message may go on in the next line: PowerShell leaves a space or fills the console, and CMake indents.
FULL_LINE = "|".join(rf"(?<=^.{{{width}}})\n" for width in (79, 80, 119, 120))
_ANYTHING = rf"(?:.|\n(?=  )|(?<= )\n|{FULL_LINE}){{0,400}}?"
# CI services, Docker and MSBuild put a time or a number before each line.
_LINE_START = r"^[#\d \t.:TZ>-]{0,40}"


class Variant(Table, frozen=True):
    """Gives closer words for a failure. It applies when all the names in its braces are known."""

    cause: str = ""
    fix: str = ""
    when: str = ""  # a regular expression that the message must also hold


class Signature(Table, frozen=True):
    code: Annotated[str, Meta(pattern="^[a-z0-9]+(-[a-z0-9]+)*$")]
    cause: str
    fix: str
    phrases: tuple[str, ...] = ()
    windows_errors: tuple[int, ...] = ()
    last_words: tuple[str, ...] = ()
    unless: str = ""
    follows: tuple[str, ...] = ()
    repeats: tuple[str, ...] = ()
    needs: tuple[str, ...] = ()
    vague: bool = False
    for_each_library: bool = False
    findings: tuple[str, ...] = ()
    absent: str = ""
    variants: tuple[Variant, ...] = ()


class _Catalogue(Table, frozen=True):
    signature: tuple[Signature, ...]


@cache
def signatures() -> tuple[Signature, ...]:
    files = (DATA / f"{kind}_failures.toml" for kind in ("build", "load", "loader"))
    return tuple(
        replace(known, phrases=(*known.phrases, *_windows_phrases(known.windows_errors)))
        for file in files
        for known in read_toml(file, _Catalogue, see=MANUAL).signature
    )


@cache
def _windows_wordings() -> dict[str, dict[str, list[str]]]:
    return read_toml(DATA / "windows_errors.toml", dict[str, dict[str, list[str]]], see=MANUAL)


def _windows_phrases(numbers: tuple[int, ...]) -> list[str]:
    """List how programs quote these errors of Windows: by number, as an HRESULT, and in words."""
    phrases = []
    for number in numbers:
        phrases += [f"{before}{number}" for before in ("WinError ", "LoadLibrary failed with error ", "(os error ")]
        phrases += [f"Error {number}: ", f"0x8007{number:04X}"]
        phrases += [phrase for wordings in _windows_wordings()[str(number)].values() for phrase in wordings]
    return phrases


def literal_parts(phrase: str) -> list[str]:
    return phrase.removeprefix("^").removesuffix("$").split("*")


@cache
def pattern_of(phrase: str) -> re.Pattern[str]:
    """Compile a phrase so that a line break may come anywhere in it, as consoles wrap in the middle of words."""
    parts = literal_parts(phrase)
    body = _ANYTHING.join(
        r"\s{0,40}".join(r"\n?".join(map(re.escape, word)) for word in part.split()) for part in parts
    )
    before = _LINE_START if phrase.startswith("^") else ""
    # So that `Error 137` is not `Error 1370`.
    after = r"[ \t]*$" if phrase.endswith("$") else r"(?!\d)" if phrase[-1].isdigit() else ""
    return re.compile(before + body + after, re.IGNORECASE | re.MULTILINE | re.ASCII)
