"""Fails any audit in which a rule, or the summing up, so much as asks whether an audited file exists."""

import builtins
import io
import os
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

from multiep.audit import inspection

_SYSTEM_CALLS = ("open", "stat", "lstat", "scandir", "listdir", "readlink", "access")
_WAYS = [(builtins, "open"), (io, "open"), *((os, name) for name in _SYSTEM_CALLS)]
_JUDGE = inspection._with_bundle


def judged_without_the_disk(results, facts):
    touched = []

    def watching(real):
        def call(path=".", *more, **options):
            touched.append(path)
            return real(path, *more, **options)

        return call

    with ExitStack() as stack:
        for module, name in _WAYS:
            stack.enter_context(patch.object(module, name, watching(getattr(module, name))))
        judged = _JUDGE(results, facts)
    folders = (facts.bundle.root, *facts.bundle.search_paths)
    paths = (Path(os.fsdecode(path)) for path in touched if not isinstance(path, int))
    audited = [path for path in paths if any(map(path.is_relative_to, folders))]
    assert not audited, f"A rule touched {audited[0]}."
    return judged
