"""Explains why a build or a load failed."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

from multiep.util.errors import UsageError
from multiep.util.paths import AnyPath, absolute
from multiep.workspace import Workspace

if TYPE_CHECKING:
    from multiep.explain.report import Explanation


def explain(log: AnyPath, path: AnyPath | None = None, *, encoding: str = "utf-8") -> Explanation:
    """Find the known failures in a log, root cause first. `"-"` reads standard input.

    With `path`, audit that application too, and give the one cause that fits both.
    """
    from multiep.explain.diagnose import Context, explain_log, explain_stream

    context = Context(Workspace().pins, encoding, None if path is None else absolute(path))
    if log != "-":
        return explain_log(absolute(log), context)
    if sys.stdin is None or sys.stdin.isatty():
        raise UsageError("Nothing is piped to standard input.", "Name the log's file, or: COMMAND 2>&1 | explain -")
    with open(sys.stdin.fileno(), "rb", closefd=False) as stream:
        return explain_stream(stream, "standard input", context)
