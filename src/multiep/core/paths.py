"""Finds multiep's own data and its cache."""

import os
import stat
import sys
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

from multiep.core.errors import UsageError
from multiep.core.files import can_write_in

AnyPath: TypeAlias = str | os.PathLike[str]
PACKAGE = Path(__file__).resolve().parents[1]


def content(name: str) -> Path:
    """Return a data folder: inside the package when installed from a wheel, else at the checkout's root."""
    bundled = PACKAGE / "_bundled" / name
    return bundled if bundled.is_dir() else PACKAGE.parents[1] / name


def cache_root() -> Path:
    if moved := os.environ.get("MULTIEP_CACHE"):
        return absolute(moved)
    import platformdirs

    with suppress(RuntimeError):  # the user has no home folder
        usual = platformdirs.user_cache_path("multiep", appauthor=False)
        # Earlier releases kept it in AppData, and one that is there stays in use.
        if sys.platform == "win32" and (is_redirected(usual) or not usual.is_dir()):
            usual = Path.home() / ".cache" / "multiep"
        if usual.is_absolute() and (os.access(usual, os.X_OK) or can_write_in(usual)):
            return usual
    return _cache_without_home()


def is_redirected(folder: Path) -> bool:
    """Tell whether this Python would make the folder where other programs, such as git, do not see it.

    The Microsoft Store's Python has a private copy of AppData. Only the temporary folder is shared.
    """
    parts = [part.lower() for part in folder.parts]
    below = parts[parts.index("appdata") + 1 :] if "appdata" in parts else []
    is_from_store = "PythonSoftwareFoundation.Python" in sys.base_prefix
    return is_from_store and below[:1] in (["local"], ["roaming"]) and below[:2] != ["local", "temp"]


def _cache_without_home() -> Path:
    """Return a cache in the temporary folder, as for a container's user. Programs run from it, so it is private."""
    import tempfile

    user = 0 if sys.platform == "win32" else os.getuid()  # Windows has a temporary folder for each user
    folder = Path(tempfile.gettempdir(), f"multiep-cache-{user}")
    with suppress(FileExistsError):
        folder.mkdir(mode=0o700)
    facts = folder.lstat()
    if sys.platform != "win32" and (facts.st_uid != user or not stat.S_ISDIR(facts.st_mode) or facts.st_mode & 0o022):
        message = f"There is no home folder for the cache, and {folder} is not a folder of this user's alone."
        raise UsageError(message, "Set MULTIEP_CACHE to a folder that you can write to.")
    return folder


def absolute(path: str | os.PathLike[str]) -> Path:
    # Not resolve(): on Windows that would undo a `subst` drive chosen to keep paths short.
    return Path(os.path.abspath(os.path.expanduser(path)))  # noqa: PTH100, PTH111
