"""Declares a command-line flag. The parser, the defaults in multiep.toml and docs/reference/ all follow from it."""

import re
from argparse import ArgumentTypeError
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, get_type_hints


@dataclass(frozen=True)
class Flag:
    """A flag or a positional argument. In an options class it annotates its field: `Annotated[int, Flag(...)]`.

    `usage` is written as the help shows it. `--offline` is a switch, `--no-ptx` is a switch that gives False, and
    `-D/--define NAME=VALUE` has two names and a value. `PATH`, `[PATH]`, `DIR...` and `[DIR...]` are positional.
    """

    usage: str
    help: str | Callable[[], str]  # a function if the text is slow to make
    keyword: str = ""  # the api's argument or the field that it fills; by default made from the usage
    parse: Callable[[str], Any] = str
    collect: Callable[[list[Any]], Any] | None = None  # makes one value of all repeats; without it the last one wins
    required: bool = False
    setting: str = ""  # TABLE.KEY of its default in multiep.toml
    variable: str = ""  # the environment variable that comes before that default
    unless: tuple[str, ...] = ()  # the fields that, when set, turn those two off

    @property
    def names(self) -> list[str]:
        return self.usage.partition(" ")[0].split("/")

    @property
    def help_text(self) -> str:
        return self.help if isinstance(self.help, str) else self.help()

    @property
    def dest(self) -> str:
        return self.keyword or self.names[-1].strip("-[.]").lower().replace("-", "_")

    def but(self, help: str, **changes: Any) -> "Flag":
        """Return this flag as another command words it."""
        return replace(self, help=help, **changes)


def flags_of(options: type) -> dict[str, Flag]:
    """Return the flags of an options class, by the name of the field."""
    hints = get_type_hints(options, include_extras=True).items()
    marks = ((name, mark) for name, hint in hints for mark in getattr(hint, "__metadata__", ()))
    return {name: replace(mark, keyword=name) for name, mark in marks if isinstance(mark, Flag)}


def words(text: str) -> list[str]:
    """Split a list at commas, and at the semicolons that onnxruntime_perf_test uses."""
    return [word.strip() for word in re.split("[,;]", text) if word.strip()]


def lower_words(text: str) -> list[str]:
    return words(text.lower())


def assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals or not name or name.startswith("-"):
        raise ArgumentTypeError(f"'{text}' is not of the form NAME=VALUE")
    return name, value
