"""Makes scratch folders, and removes those that killed runs left behind.

A run locks a file beside its folder before it makes the folder, and deletes that file last. So a lock file that
nobody holds proves both that the folder is multiep's and that its run has ended.
"""

import os
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from multiep.util.disk import writing_in
from multiep.util.files import remove
from multiep.util.locks import lock_file, locked_if_free

SCRATCH_NAME = re.compile(r"\.?multiep-scratch-[0-9a-f]{12}")
_LOCK_NAME = re.compile(rf"\.({SCRATCH_NAME.pattern})\.lock")


@contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """Yield an empty private folder: a hidden one in `parent`, or else one in the system's temporary folder."""
    import filelock

    name = f"multiep-scratch-{os.urandom(6).hex()}"
    folder = parent / f".{name}" if parent else Path(tempfile.gettempdir(), name)
    with writing_in(folder.parent):
        folder.parent.mkdir(parents=True, exist_ok=True)
    remove_abandoned(folder.parent)
    try:
        with writing_in(folder.parent), filelock.FileLock(lock_file(folder), thread_local=False):
            folder.mkdir(mode=0o700)
            try:
                yield folder
            finally:
                with suppress(OSError):  # Windows may still hold a library open; a later run tries again
                    remove(folder)
    finally:
        if not os.path.lexists(folder):
            with suppress(OSError):
                lock_file(folder).unlink()


def remove_abandoned(parent: Path, *, dry_run: bool = False) -> list[Path]:
    """Remove the scratch folders in `parent` whose runs have ended, and return them."""
    names, removed = [], []
    with suppress(OSError):
        names = os.listdir(parent)  # noqa: PTH208 (a temporary folder may hold thousands of names)
    for folder in (parent / match[1] for match in map(_LOCK_NAME.fullmatch, sorted(names)) if match):
        with suppress(OSError), ExitStack() as held:  # it may be another user's
            if not held.enter_context(locked_if_free(folder)):
                continue
            if os.path.lexists(folder):
                if not dry_run:
                    remove(folder)
                removed.append(folder)
            if not dry_run:
                if sys.platform == "win32":  # it cannot delete an open file
                    held.close()
                lock_file(folder).unlink(missing_ok=True)
    return removed
