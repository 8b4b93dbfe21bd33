"""Finds the way to conda-forge in conda's own settings, on a host that need not have conda."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from multiep.core.errors import ToolError, reason_of

_CHANNEL = "conda-forge"
_SYSTEM_FOLDERS = ("C:/ProgramData/conda",) if sys.platform == "win32" else ("/etc/conda", "/var/lib/conda")


class _Settings(msgspec.Struct):
    """The keys that say where a channel is and how it is reached. mirrored_channels is mamba's."""

    channel_alias: str = ""
    channels: list[str] = []
    custom_channels: dict[str, str] = {}
    custom_multichannels: dict[str, list[str]] = {}
    mirrored_channels: dict[str, list[str]] = {}
    proxy_servers: dict[str, str | None] = {}
    ssl_verify: bool | str | None = None


def conda_forge() -> tuple[str, dict[str, Any]]:
    """Return the channel's address, and the `verify` and `proxies` of requests that go with it."""
    settings = _settings()
    addresses = (os.path.expandvars(address).rstrip("/") for address in _addresses(settings))
    address = next(address for address in addresses if address.startswith(("http://", "https://")))
    route: dict[str, Any] = {
        "proxies": {key: os.path.expandvars(to) for key, to in settings.proxy_servers.items() if to}
    }
    # Its other values are `truststore`, which holds anyway, and a boolean. Verification is never turned off.
    authorities = os.environ.get("CONDA_SSL_VERIFY") or settings.ssl_verify
    if isinstance(authorities, str) and (path := _expanded(authorities)).exists():
        route["verify"] = str(path)
    return address, route


def _addresses(settings: _Settings) -> Iterator[str]:
    """Yield what may be the channel's address, the most particular setting first."""

    def below(root: str | None) -> list[str]:
        return [f"{root.rstrip('/')}/{_CHANNEL}"] if root else []

    yield from below(os.environ.get("CONDA_CHANNEL_ALIAS"))
    yield from settings.custom_multichannels.get(_CHANNEL, ())
    yield from below(settings.custom_channels.get(_CHANNEL))
    yield from (channel for channel in settings.channels if channel.rstrip("/").endswith(f"/{_CHANNEL}"))
    yield from below(settings.channel_alias)
    # After the alias, because Miniforge ships this key with the public addresses.
    yield from settings.mirrored_channels.get(_CHANNEL, ())
    from rattler import Channel

    yield str(Channel(_CHANNEL).base_url)


def _settings() -> _Settings:
    """Merge the files as conda does: a later one wins, key by key, and its list goes before an earlier one's."""
    merged: dict[str, Any] = {}
    for path in _files():
        for key, value in _read(path).items():
            if isinstance(value, dict):
                value = merged.get(key, {}) | value
            elif isinstance(value, list):
                value = value + merged.get(key, [])
            merged[key] = value
    return _Settings(**merged)


def _read(path: Path) -> dict[str, Any]:
    import yaml

    try:
        written = msgspec.convert(yaml.safe_load(path.read_bytes()) or {}, dict[str, Any])
        ours = {key: written[key] for key in _Settings.__struct_fields__ if written.get(key) is not None}
        msgspec.convert(ours, _Settings)
        return ours
    except PermissionError:  # another user's, which conda passes over too
        return {}
    except yaml.YAMLError as error:  # its own words would quote the line, which may hold a password
        mark = getattr(error, "problem_mark", None)
        cause = f"it is not YAML{f' at line {mark.line + 1}' if mark else ''}"
    except (OSError, msgspec.ValidationError) as error:
        cause = reason_of(error)
    raise ToolError(f"Cannot read conda's settings in {path}: {cause}.", "Correct that file.")


def _files() -> Iterator[Path]:
    """Yield the files on conda's search path, the weakest first."""
    installation = os.environ.get("CONDA_ROOT") or os.environ.get("MAMBA_ROOT_PREFIX")
    if not installation and (program := os.environ.get("CONDA_EXE")):
        installation = str(Path(program).parent.parent)
    configuration = os.environ.get("XDG_CONFIG_HOME")

    def within(*folders: str | None) -> list[str]:
        return [f"{folder}/{name}" for folder in folders if folder for name in (".condarc", "condarc", "condarc.d")]

    places = [
        *within(*_SYSTEM_FOLDERS, installation, configuration and f"{configuration}/conda"),
        *within("~/.config/conda", "~/.conda"),
        *("~/.condarc", "~/.mambarc"),
        *within(os.environ.get("CONDA_PREFIX")),
        *(os.environ.get(name) for name in ("CONDARC", "MAMBARC")),
    ]
    for place in map(_expanded, filter(None, places)):
        # os.path's tests, since those of Path raise for a folder that may not be entered.
        if os.path.isdir(place):  # noqa: PTH112
            yield from sorted(path for path in place.glob("*") if path.suffix in (".yml", ".yaml"))
        elif os.path.isfile(place):  # noqa: PTH113
            yield place


def _expanded(path: str) -> Path:
    return Path(os.path.expanduser(os.path.expandvars(path)))  # noqa: PTH111 (Path's raises where there is no home)
