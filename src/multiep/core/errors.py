"""Every failure that a user can cause or meet, with its exit code."""

import sys
from collections.abc import Iterable
from pathlib import Path

from multiep.core.safe_text import clean_exception, without_password

GIVE_ACCESS = "Give your user read access to it, or run multiep as its owner."


class MultiepError(Exception):
    """A failure with a cause and, where one is known, a fix."""

    exit_code = 3

    def __init__(self, message: str, fix: str = "") -> None:
        message, fix = without_password(message), without_password(fix)
        clean_exception(sys.exception())  # it becomes this one's cause
        super().__init__(f"{message}\n{fix}" if fix else message)
        self.message = message
        self.fix = fix


class CheckError(MultiepError):
    """An inspection or a smoke test rejected the result."""

    exit_code = 1


class UsageError(MultiepError):
    """Bad usage or unreadable input."""

    exit_code = 2


class UnreadableError(UsageError):
    """The system refuses to read a file or a folder."""

    def __init__(self, path: Path, error: Exception) -> None:
        fix = GIVE_ACCESS if isinstance(error, PermissionError) else "Check the path, and the disk that holds it."
        super().__init__(f"Cannot read {path}: {reason_of(error)}.", fix)


class ToolError(MultiepError):
    """A tool, a download or a compile failed."""

    exit_code = 3


def reason_of(error: Exception) -> str:
    """Return an error's own words, without the number and the path that OSError adds."""
    words = getattr(error, "strerror", None)
    return words[0].lower() + words[1:] if words else str(error)


def closest(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str | None:
    import difflib

    matches = difflib.get_close_matches(word, list(choices), n=1, cutoff=cutoff)
    return matches[0] if matches else None
