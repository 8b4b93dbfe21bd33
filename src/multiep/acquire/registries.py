"""Lists what the Python and npm registries serve. The host's pip and npm settings choose the registry."""

import ast
import json
import os
import subprocess
import sys
from typing import TYPE_CHECKING

from multiep.util.errors import ToolError
from multiep.util.passwords import without_password
from multiep.util.process import find_program, output_of

if TYPE_CHECKING:
    from pypi_simple import DistributionPackage

_SECONDS = 60
_PIP_ADVICE = "Check the network, or point pip at a mirror in its own configuration."


def wheels_of(project: str) -> "dict[str, DistributionPackage]":
    """Return a project's wheels by file name, from the simple API of each HTTP index that pip would ask."""
    import pypi_simple
    import requests

    from multiep.acquire import http

    settings = _pip_settings()
    named = [settings.get("index-url", pypi_simple.PYPI_SIMPLE_ENDPOINT), *settings.get("extra-index-url", "").split()]
    indexes = [index for index in named if index.startswith(("http://", "https://"))]
    if not indexes or settings.get("no-index", "0").lower() in ("1", "true", "yes", "on"):
        raise ToolError("pip is set to use no index on the network.", _PIP_ADVICE)
    wheels: dict[str, DistributionPackage] = {}
    for index in reversed(indexes):  # the first index wins
        with pypi_simple.PyPISimple(index, session=http.session()) as client:
            client.s.verify, client.s.cert = settings.get("cert", True), settings.get("client-cert")
            client.s.proxies = dict.fromkeys(("http", "https"), settings["proxy"]) if "proxy" in settings else {}
            try:
                files = client.get_project_page(project, timeout=_SECONDS).packages
            except pypi_simple.NoSuchProjectError:
                continue
            except (requests.RequestException, OSError, ValueError, pypi_simple.UnsupportedRepoVersionError) as error:
                raise ToolError(f"pip's index {without_password(index)} gives no answer.", _PIP_ADVICE) from error
        wheels |= {file.filename: file for file in files if file.package_type == "wheel"}
    return wheels


def _pip_settings() -> dict[str, str]:
    """Return the settings that `pip download` would use, from pip's files and the environment."""
    try:
        listed = output_of([sys.executable, "-m", "pip", "config", "list"])
    except (OSError, subprocess.SubprocessError) as error:
        raise ToolError("pip cannot read its configuration.", "Run `pip config list` to see why.") from error
    values = dict(line.split("=", 1) for line in listed.splitlines() if "=" in line)
    return {
        key.removeprefix(section): ast.literal_eval(value)
        for section in ("global.", "download.", ":env:.")
        for key, value in values.items()
        if key.startswith(section)
    }


def can_ask_npm() -> bool:
    return bool(find_program("npm") or _named_npm_registry())


def _named_npm_registry() -> str | None:
    return os.environ.get("NPM_CONFIG_REGISTRY") or os.environ.get("npm_config_registry")  # noqa: SIM112


def npm_registry() -> str:
    """Return the registry to ask directly, on a host that has no npm."""
    if registry := _named_npm_registry():
        return registry.rstrip("/")
    raise ToolError(
        "A package comes from npm, and npm is not installed.",
        "Install Node.js, or set NPM_CONFIG_REGISTRY to an npm registry's address.",
    )


def npm_versions(name: str) -> list[str]:
    """Return the versions of an npm package, or nothing if the registry does not know it."""
    try:
        if npm := find_program("npm"):
            command = [npm, "view", name, "versions", "--json", "--fetch-retries=0", "--loglevel=silent"]
            versions = json.loads(output_of(command, timeout=_SECONDS, env=client_environment()))
            return [versions] if isinstance(versions, str) else list(versions)
        from multiep.acquire import http

        with http.session() as client:
            response = client.get(f"{npm_registry()}/{name}", timeout=_SECONDS)
        return [] if response.status_code == 404 else list(response.json()["versions"])
    except (OSError, ValueError, KeyError, TypeError, subprocess.SubprocessError) as error:
        said = str(getattr(error, "output", ""))
        if "E404" in said:
            return []
        raise ToolError("npm's registry gives no answer.", advice_for("npm", said)) from error


def client_environment() -> dict[str, str]:
    """Return the variables for pip and npm. Node trusts the system's authorities only on request, from 22.19."""
    return {"NODE_USE_SYSTEM_CA": "1", **os.environ}


def advice_for(client: str, said: str) -> str:
    from multiep.acquire import http

    if http.is_about_certificates(said):
        return http.certificate_advice({"pip": "PIP_CERT", "npm": "NODE_EXTRA_CA_CERTS"}[client])
    return f"Check the network, or point {client} at a mirror in its own configuration."
