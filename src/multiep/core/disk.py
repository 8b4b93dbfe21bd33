"""Checks for free disk space before a large write, and names the disk when a write has failed for lack of it."""

import errno
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from msgspec import Struct

from multiep.core.errors import MultiepError, ToolError, UsageError

MAKE_ROOM = "Free some space. MULTIEP_CACHE moves the cache, --out the output, and TMPDIR or TEMP the scratch folders."
# As the C library, Node and Windows say it.
_SAYS_FULL = re.compile(
    r"no space left on device|disk quota exceeded|\b(ENOSPC|EDQUOT)\b|not enough space on the disk", re.IGNORECASE
)
_CLIENTS_FOLDERS = ("TMPDIR", "TEMP", "HOME", "LOCALAPPDATA")
_AS_GOOD_AS_FULL = 1 << 20


class DiskFullError(ToolError):
    """A write failed for lack of space. No other origin and no second attempt would help."""


class Shortage(Struct, frozen=True):
    folder: Path  # an existing folder on the disk that is too full
    needed: int
    free: int


def shortages(needs: Iterable[tuple[Path, int]]) -> Iterator[Shortage]:
    """Add up the bytes to be written to each disk, and yield the disks that lack them. The folders need not exist."""
    disks: dict[int, tuple[Path, int]] = {}
    for folder, size in needs:
        existing = next((path for path in (folder, *folder.parents) if path.exists()), Path.cwd())
        first, earlier = disks.get(existing.stat().st_dev, (existing, 0))
        disks[existing.stat().st_dev] = first, earlier + size
    for folder, size in disks.values():
        if size > (free := shutil.disk_usage(folder).free):
            yield Shortage(folder, size, free)


def require_space(what: str, needs: Iterable[tuple[Path, int]]) -> None:
    """Raise where a disk lacks the space. what is the subject of the message, such as "Unpacking a.zip"."""
    for short in shortages(needs):
        raise DiskFullError(
            f"{what} takes about {short.needed / 1e9:,.1f} GB, and {short.folder} has {short.free / 1e9:,.1f} GB free.",
            MAKE_ROOM,
        )


@contextmanager
def writing_in(folder: Path) -> Iterator[None]:
    """Name the disk if it fills up, whichever program or library was writing, and whatever that was taken for."""
    try:
        yield
    except DiskFullError:
        raise
    except Exception as error:
        if full := full_disk(error, folder):
            raise full from error
        raise


def full_disk(error: Exception, folder: Path | None = None) -> DiskFullError | None:
    """Return the error to report if this one came of a full disk. folder is where the failed step wrote."""
    if isinstance(error, DiskFullError):
        return error
    said = next(_complaints(error), None)
    if said is None:
        return None
    # A client may keep files of its own elsewhere, as npm and the compilers do.
    places = [*filter(None, [folder]), *map(Path, filter(None, map(os.environ.get, _CLIENTS_FOLDERS)))]
    place = next(filter(_is_full, places), folder)
    return DiskFullError(f"{f'The disk that holds {place}' if place else 'A disk'} is full: {said}", MAKE_ROOM)


def _complaints(error: BaseException | None) -> Iterator[str]:
    while error is not None:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            yield str(error)
        # A file's name may hold any words, so the system's own errors count only by their number.
        elif not isinstance(error, OSError | UsageError):
            own = error.message if isinstance(error, MultiepError) else str(error)
            printed = (str(getattr(error, stream, "")) for stream in ("stderr", "stdout"))
            yield from (
                line.strip() for text in (own, *printed) for line in text.splitlines() if _SAYS_FULL.search(line)
            )
        error = error.__cause__


def _is_full(folder: Path) -> bool:
    with suppress(OSError):
        return any(shortages([(folder, _AS_GOOD_AS_FULL)]))
    return False
