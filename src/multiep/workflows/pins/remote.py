"""Asks the origins whether pinned files and commits are still there, without downloading them."""

import re
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, TypeVar
from urllib.parse import unquote, urlsplit

from multiep.acquire import condarc, gitsource, http, origins, registries
from multiep.model.pins import Download, GitSource
from multiep.plan.sources import is_commit
from multiep.util.errors import ToolError
from multiep.util.passwords import without_password
from multiep.util.scratch import scratch_folder

_Answer = TypeVar("_Answer")
_GONE = "Find the file's new address. A mirror may also just lack it."
_REPLACED = "The origin serves another file than the pinned one. Do not change the pin before you know why."


@dataclass(frozen=True)
class Objection:
    """wrong: the origin answered, and contradicts the pin. unreachable: it gave no answer that tells."""

    state: Literal["wrong", "unreachable"]
    message: str
    fix: str = ""


class Origins:
    """Asks servers and registries, and keeps their answers so that one that is down costs a single wait."""

    def __init__(self) -> None:
        self._dead: dict[str, Objection] = {}
        self.wheels_of = _asked_once(registries.wheels_of)
        self.npm_versions = _asked_once(registries.npm_versions)

    def about_source(self, source: GitSource, expected: str | None) -> Objection | None:
        shown = without_password(source.repo)
        if source.repo in self._dead:
            return self._dead[source.repo]
        with scratch_folder() as folder:
            try:
                actual = gitsource.remote_commits(source.repo, [source.tag], folder).get(source.tag)
            except ToolError as error:
                self._dead[source.repo] = Objection(
                    "unreachable", f"Cannot reach {shown}: {_first_line(error.message)}"
                )
                return self._dead[source.repo]
            if actual:
                moved = f"{source.tag} at {shown} is commit {actual}, and the pin says {expected}."
                fix = "Do not change the pin before you know why it moved."
                return None if expected in (None, actual) else Objection("wrong", moved, fix)
            # A build does without the tag if the commit is there.
            commit = source.tag if is_commit(source.tag) else expected
            absent = Objection("wrong", f"{shown} has neither {source.tag} nor its commit.", "Correct `source`.")
            try:
                return None if commit and gitsource.peek(source.repo, commit, (), folder) else absent
            except ToolError as error:
                if re.search(r"not our ref|couldn't find remote ref|no such remote ref", error.message):
                    return absent
                return Objection("unreachable", f"Cannot fetch {commit} from {shown}: {_first_line(error.message)}")

    def about_file(self, download: Download) -> Objection | None:
        ask: dict[str, Callable[[Download], Objection | None]] = {
            "url": lambda file: self.about_address(file.location, file.size),
            "conda-forge": self._on_conda_forge,
            "debian": self._on_debian,
            "pypi": self._on_pypi,
            "npm": self._on_npm,
        }
        try:
            return ask[download.origin](download)
        except ToolError as error:
            return Objection("unreachable", error.message)

    def about_address(self, url: str, size: int | None = None, **route: Any) -> Objection | None:
        parts = urlsplit(url)
        server, name = parts.netloc.rpartition("@")[2], unquote(parts.path.rpartition("/")[2])
        if server in self._dead:
            return self._dead[server]
        try:
            status, length = http.probe(url, **route)
        except ToolError as error:
            return self._dead.setdefault(server, Objection("unreachable", error.message))
        if status in (404, 410):
            return Objection("wrong", f"{server} no longer has {name} (HTTP {status}).", _GONE)
        if status >= 300:
            return Objection("unreachable", f"{server} answers HTTP {status}.")
        if size and length not in (None, size):
            return Objection("wrong", f"{name} has {length} bytes at {server}, and the pin says {size}.", _REPLACED)
        return None

    def _on_conda_forge(self, download: Download) -> Objection | None:
        channel, route = condarc.conda_forge()
        return self.about_address(f"{channel}/{download.location}", download.size, **route)

    def _on_debian(self, download: Download) -> Objection | None:
        objections = []
        for mirror in origins.debian_mirrors():
            if not (objection := self.about_address(f"{mirror.rstrip('/')}/{download.location}", download.size)):
                return None
            objections.append(objection)
        none = Objection("unreachable", "This host names no Debian mirror. Set MULTIEP_DEBIAN_MIRROR.")
        return min(objections, key=lambda objection: objection.state == "wrong", default=none)

    def _on_pypi(self, download: Download) -> Objection | None:
        wheel = self.wheels_of(download.location.split("-")[0]).get(download.location)
        if wheel is None:
            return Objection("wrong", f"pip's index does not list {download.location}.", _GONE)
        if download.sha256 and wheel.digests.get("sha256") not in (None, download.sha256):
            return Objection("wrong", f"pip's index gives another SHA-256 for {download.location}.", _REPLACED)
        return None

    def _on_npm(self, download: Download) -> Objection | None:
        name, _, version = download.location.partition("@")
        if version in self.npm_versions(name):
            return None
        return Objection("wrong", f"npm's registry does not list {download.location}.", _GONE)


def _asked_once(ask: Callable[[str], _Answer]) -> Callable[[str], _Answer]:
    """Ask a registry once for each package, and not again after it has failed to answer."""
    answer, lock, failures = cache(ask), threading.Lock(), list[ToolError]()

    def ask_once(package: str) -> _Answer:
        with lock:
            if not failures:
                try:
                    return answer(package)
                except ToolError as error:
                    failures.append(error)
            raise failures[0]

    return ask_once


def _first_line(text: str) -> str:
    return text.partition("\n")[0]
