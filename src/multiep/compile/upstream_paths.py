"""Checks the files and folders that the user names in upstream's own flags. Upstream would find out much later."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from multiep.model.declarations import Problem
from multiep.model.options.build import last_value
from multiep.util.process import find_program

# Upstream's flags say by their endings that they take a path, so those of later releases are covered too.
_KINDS = (
    (r"--c(make|test)_path", "a program", find_program),
    (r"--\w+_(by_config|file|exe)", "a file", os.path.isfile),
    (r"--(?!allow_)\w+_(home|root)", "a folder", os.path.isdir),
    (r"--\w+_path", "a file or a folder", os.path.exists),
)


def missing_paths(upstream_flags: Sequence[str]) -> Iterator[Problem]:
    for flag in dict.fromkeys(word.partition("=")[0] for word in upstream_flags):
        kind = next((kind for kind in _KINDS if re.fullmatch(kind[0], flag)), None)
        value = last_value(upstream_flags, flag)
        if kind and value and not value.startswith("--") and not kind[2](value):
            message = f"{value}, which you give upstream with {flag}, is not {kind[1]}."
            yield Problem("path", message, "Correct it. A relative path starts in the current folder.")


def with_absolute_paths(command: Sequence[str]) -> list[str]:
    """Keep the user's relative paths right for a command that runs in another folder."""
    words = list(command)
    for index, word in enumerate(command):
        flag, equals, value = word.partition("=")
        if not equals:
            flag, value = command[index - 1], word
        kind = next((kind for kind in _KINDS if re.fullmatch(kind[0], flag)), None)
        is_on_path = kind is _KINDS[0] and not os.path.dirname(value)  # noqa: PTH120 (Path would drop a `./`)
        if kind and value and not is_on_path and not Path(value).is_absolute() and kind[2](value):
            words[index] = word.removesuffix(value) + Path(value).absolute().as_posix()
    return words
