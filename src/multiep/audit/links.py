"""Follows symbolic links: those that lead out of an audited folder, and those inside a system's root folder."""

import errno
import os
import shutil
from collections import deque
from collections.abc import Iterable
from pathlib import Path

from multiep.core.errors import reason_of
from multiep.core.files import walk_files

LINK_TO = "it is a link to"  # how the reason starts for a link that was not followed
_MOST_LINKS = 40  # the kernel's own limit


class LinkedFolders:
    """Lists the folders outside an audited one that its links lead to, as if they lay where the links do.

    A link that cannot be followed goes into `unread`.
    """

    def __init__(self, root: Path, links: Iterable[Path], unread: dict[Path, str]) -> None:
        self.targets: dict[Path, Path] = {}  # by the links that were followed
        self.files: list[Path] = []
        self._root = root
        waiting = deque(sorted(links))
        while waiting:
            link = waiting.popleft()
            if reason := self._obstacle(link):
                unread[link] = f"{LINK_TO} {link.readlink()}, {reason}"
            elif link.is_dir() and self.place_of(link) is None:  # so no folder is listed twice, and loops end
                further: list[Path] = []
                listed = walk_files(link, unread, further)
                # It may hold a folder that an earlier link has led to.
                repeated = [
                    link / seen.relative_to(real)
                    for real in [link.resolve()]
                    for seen in self.targets.values()
                    if seen.is_relative_to(real)
                ]
                self.files += (path for path in listed if not any(map(path.is_relative_to, repeated)))
                waiting += (path for path in sorted(further) if not any(map(path.is_relative_to, repeated)))
                self.targets[link] = link.resolve()

    def place_of(self, link: Path) -> Path | None:
        """Return the path under which the target of a link is listed, or None if it is not."""
        target = link.resolve()
        folders = {self._root: self._root, **self.targets}.items()
        return next((place / target.relative_to(real) for place, real in folders if target.is_relative_to(real)), None)

    def _obstacle(self, link: Path) -> str | None:
        try:
            link.stat()
            if not link.is_dir() or self.place_of(link):
                return None
            if self._root.is_relative_to(link.resolve()):
                return "which holds the audited folder itself"
            # Reading a file of /proc may never end.
            return None if shutil.disk_usage(link).total else "which is on no disk"
        except OSError as error:
            known = {errno.ENOENT: "which does not exist", errno.ELOOP: "and the links run in a circle"}
            return known.get(error.errno or 0, f"which cannot be reached: {reason_of(error)}")


def follow_links(root: Path, path: Path) -> Path:
    """Return where a path below root leads once root is `/`. Links that run in a circle lead to no file."""
    reached, pending, followed = root, list(reversed(path.relative_to(root).parts)), 0
    while pending:
        name = pending.pop()
        if name == "..":
            reached = reached if reached == root else reached.parent
        elif not os.path.islink(reached / name):  # noqa: PTH114 (it does not raise for a name that is too long)
            reached /= name
        elif (followed := followed + 1) > _MOST_LINKS:
            return root
        else:
            target = (reached / name).readlink()
            reached = root if target.anchor else reached
            pending += reversed(target.parts[bool(target.anchor) :])
    return reached
