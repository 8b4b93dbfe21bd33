"""Reaches each registry through its own client or the host's configuration, so that mirrors and logins just work."""

import os
import re
import subprocess
import sys
from contextlib import suppress
from importlib.metadata import version as installed_version
from pathlib import Path

from multiep.acquire import condarc, http, registries
from multiep.model.pins import Download
from multiep.util import console
from multiep.util.errors import ToolError
from multiep.util.files import remove, rename
from multiep.util.locks import note_use
from multiep.util.process import find_program, isolated, lines_of, output_of, running
from multiep.util.versions import is_older

_WORTH_RESUMING = 30_000_000


def retrieve(download: Download, partial: Path) -> None:
    """Put the file at partial. The cache verifies it."""
    match download.origin:
        case "url":
            http.download(download.location, partial)
        case "pypi":
            _from_pypi(download, partial)
        case "npm":
            _from_npm(download, partial)
        case "debian":
            _from_debian(download.location, partial)
        case "conda-forge":
            channel, route = condarc.conda_forge()
            http.download(f"{channel}/{download.location}", partial, **route)


def _from_pypi(download: Download, partial: Path) -> None:
    """Download a large wheel directly, because pip does not resume across runs. pip does all the rest."""
    name, version, *_, python, abi, platforms = download.location.removesuffix(".whl").split("-")
    if (download.size or 0) >= _WORTH_RESUMING:
        with suppress(ToolError, KeyError):  # pip may know a local folder, a proxy or a password that we do not
            http.download(registries.wheels_of(name)[download.location].url, partial)
            return
    # A wheel for any Python 3 still states the oldest that it supports; we only unpack it.
    python_version = "3.12" if python.startswith("py") else f"{python[2]}.{python[3:]}"
    command = [
        *(sys.executable, "-m", "pip", "download", f"{name}=={version}", "--dest", ".", "--no-deps"),
        *("--only-binary=:all:", "--no-cache-dir", "--no-input", "--disable-pip-version-check"),
        *("--python-version", python_version, "--abi", abi, "--platform", platforms.split(".")[0]),
        *("--retries", "2", "--progress-bar", "off" if is_older(installed_version("pip"), "24.1") else "raw"),
    ]
    _from_client("pip", command, download, partial)


def _from_npm(download: Download, partial: Path) -> None:
    if npm := find_program("npm"):
        command = [npm, "pack", download.location, "--ignore-scripts", "--loglevel=error", "--fetch-retries=0"]
        _from_client("npm", command, download, partial)
    else:
        name = download.location.partition("@")[0]
        http.download(f"{registries.npm_registry()}/{name}/-/{download.file_name}", partial)


def _from_client(client: str, command: list[str], download: Download, partial: Path) -> None:
    scratch = partial.with_name("client")
    note_use(scratch)  # Windows keeps no lock file, so nothing else would show what a kill leaves here to be ours
    try:
        for _ in range(3):
            remove(scratch)
            scratch.mkdir()
            code, said = _run_client(command, scratch)
            if code == 0 or not re.search(
                r"ECONNRESET|ERR_SOCKET_TIMEOUT|IncompleteRead|Connection broken|E50\d", said
            ):
                break
            console.step("  The transfer broke off; trying again")
        fetched = scratch / download.file_name
        if code or not fetched.is_file():
            raise ToolError(
                f"{client} could not download {download.file_name}:\n{said}", registries.advice_for(client, said)
            )
        rename(fetched, partial)
    finally:
        remove(scratch)


def _run_client(command: list[str], folder: Path) -> tuple[int, str]:
    said = []
    # pip downloads into the temporary folder, where a kill would leave gigabytes that nothing removes.
    environment = {**isolated(registries.client_environment()), "TMPDIR": str(folder)}
    with (
        running(command, cwd=folder, env=environment) as child,
        console.progress("download", console.megabytes) as advance,
    ):
        for line in lines_of(child):
            if match := re.match(r"Progress (\d+) of (\d+)", line):
                advance(int(match[1]), int(match[2]) or None)
            elif line.strip():
                said.append(f"  {line.strip()[:300]}")
    return child.returncode, "\n".join(said[-6:])


def _from_debian(pool_path: str, partial: Path) -> None:
    failure = ToolError("This host's apt configuration names no Debian mirror.")
    for mirror in debian_mirrors():
        try:
            http.download(f"{mirror.rstrip('/')}/{pool_path}", partial)
            return
        except ToolError as error:
            failure = error
    raise ToolError(
        failure.message, "Set MULTIEP_DEBIAN_MIRROR to a Debian mirror: the address that has pool/ below it."
    )


def debian_mirrors() -> list[str]:
    if chosen := os.environ.get("MULTIEP_DEBIAN_MIRROR"):
        return [chosen]
    try:
        listed = output_of(["apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)"]).split()
    except (OSError, subprocess.SubprocessError):
        return []
    addresses = []
    for address in listed:
        # Debian's cloud images keep their mirrors in a list of their own.
        mirror_list = Path(address.removeprefix("mirror+file:"))
        if address.startswith("mirror+file:") and mirror_list.is_file():
            addresses += mirror_list.read_text(encoding="utf-8").split()
        else:
            addresses.append(address)
    return [address for address in dict.fromkeys(addresses) if re.fullmatch(r"https?://.*/debian/?", address)]
