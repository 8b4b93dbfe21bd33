"""Downloads over HTTP, resuming and retrying, with the certificates that the system trusts."""

import json
import os
import re
import ssl
import time
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import requests
import truststore
import urllib3

from multiep import __version__
from multiep.core import console
from multiep.core.errors import ToolError
from multiep.core.safe_text import without_password

_TIMEOUT = (10, 60)  # seconds to connect, and of silence
_PAUSES = (0.25, 1, 4)  # between attempts that got no further
_MAX_ATTEMPTS = 50
_WORTH_RETRYING = {408, 425, 429, 500, 502, 503, 504}
_LONGEST_WAIT, _MOST_WAITS = 300, 5  # that Retry-After gets for one request: seconds in all, and times
_ADVICE = "Check the network and the proxy settings (HTTPS_PROXY)."
_UNTRUSTED = re.compile(
    r"SSLCertVerificationError|CERTIFICATE_VERIFY_FAILED|NO_CERTIFICATE_OR_CRL_FOUND|CA certificate bundle"  # Python
    r"|SELF_SIGNED_CERT|UNABLE_TO_GET_ISSUER_CERT|UNABLE_TO_VERIFY_LEAF_SIGNATURE"  # Node
    r"|SSL certificate (problem|OpenSSL verify result)|server (certificate )?verification failed|_UNTRUSTED_ROOT"  # git
)


class _InterruptedError(Exception):
    pass


class _Adapter(requests.adapters.HTTPAdapter):
    """Trusts the system's authorities beside requests' own, as pip does, and waits when a server asks for it."""

    def __init__(self) -> None:
        # Not truststore.inject_into_ssl(), which would change every connection of a program that imports multiep.
        self._context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        super().__init__()

    def init_poolmanager(self, *arguments: Any, **options: Any) -> None:
        super().init_poolmanager(*arguments, **options, ssl_context=self._context)

    def proxy_manager_for(self, proxy: str, **options: Any) -> Any:
        if proxy.lower().startswith("https:"):
            options["proxy_ssl_context"] = self._context
        return super().proxy_manager_for(proxy, **options, ssl_context=self._context)

    def send(self, request: requests.PreparedRequest, *arguments: Any, **options: Any) -> requests.Response:
        host, waits = urlsplit(request.url or "").hostname, list[float]()
        while wait := _wait_asked_by(response := self._send_once(request, *arguments, **options)):
            response.close()
            asked = f"{host} answered HTTP {response.status_code} and asks for a wait of {wait:.0f} s"
            if len(waits) == _MOST_WAITS or sum(waits) + wait > _LONGEST_WAIT:
                limit = f"multiep waits at most {_MOST_WAITS} times, and {_LONGEST_WAIT} s in all."
                raise ToolError(f"{asked}.", f"Run again later: {limit}")
            console.step(f"  {asked}")
            time.sleep(wait)
            waits.append(wait)
        return response

    def _send_once(self, request: requests.PreparedRequest, *arguments: Any, **options: Any) -> requests.Response:
        try:
            return super().send(request, *arguments, **options)
        except OSError as error:  # requests' errors are among them, and so is that for a missing file of authorities
            if not is_about_certificates(f"{error!r}"):
                raise
            # The variable is in the message too, since some callers give a fix of their own.
            message = f"Cannot verify {urlsplit(request.url or '').hostname} with the system's certificates"
            message += f" or REQUESTS_CA_BUNDLE: {_root_cause(error)}"
            raise ToolError(message, certificate_advice("REQUESTS_CA_BUNDLE")) from error


def _wait_asked_by(response: requests.Response) -> float:
    """Return the seconds of Retry-After, which is a number or a date (RFC 9110, 10.2.3). GitHub sends it with 403."""
    asked = response.headers.get("Retry-After", "").strip()
    if response.status_code not in {403, *_WORTH_RETRYING}:
        return 0
    if asked.isdecimal():
        return float(asked)
    # By the server's own clock where it tells the time, since ours may be off.
    until, now = _date(asked), _date(response.headers.get("Date", "")) or datetime.now(UTC)
    return max(0, (until - now).total_seconds()) if until else 0


def _date(text: str) -> datetime | None:
    try:
        date = parsedate_to_datetime(text)
    except (ValueError, OverflowError):
        return None
    return date if date.tzinfo else date.replace(tzinfo=UTC)


def session() -> requests.Session:
    """Return the session that every request of multiep's goes through."""
    made, adapter = requests.Session(), _Adapter()
    made.headers["User-Agent"] = f"multiep/{__version__}"
    for scheme in ("http://", "https://"):
        made.mount(scheme, adapter)
    return made


def is_about_certificates(said: str) -> bool:
    """Tell whether Python, pip, npm or git complains of a server's certificate, or of the file of authorities."""
    return bool(_UNTRUSTED.search(said))


def certificate_advice(variable: str) -> str:
    return f"If a proxy or a mirror uses your organisation's own authority, set {variable} to a PEM file that has it."


def hub_address() -> str:
    return (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")


def size_of(url: str) -> int | None:
    """Return the size that the server states, or None on any failure: the download itself will explain that."""
    try:
        with session() as client:
            response = client.head(url, allow_redirects=True, timeout=_TIMEOUT[0])
        return int(response.headers["Content-Length"]) if response.ok else None
    except (requests.RequestException, ToolError, KeyError, ValueError):
        return None


def probe(url: str, **route: Any) -> tuple[int, int | None]:
    """Return the status and the size without reading the content. It is a GET, since some servers refuse a HEAD."""
    headers = {"Accept-Encoding": "identity"}
    try:
        with (
            session() as client,
            client.get(url, headers=headers, stream=True, timeout=_TIMEOUT[0], **route) as response,
        ):
            length = response.headers.get("Content-Length", "")
            is_page = response.headers.get("Content-Type", "").startswith("text/html")
            # A sign-in page says nothing about the file.
            return 401 if response.ok and is_page else response.status_code, int(length) if length.isdigit() else None
    except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
        raise ToolError(f"Cannot reach {urlsplit(url).hostname}: {_root_cause(error)}", _ADVICE) from error


def listing(url: str, scratch: Path) -> tuple[Any, str | None]:
    """Return parsed JSON, and the address of its next page."""
    scratch.unlink(missing_ok=True)
    try:
        following = download(url, scratch)
        return json.loads(scratch.read_bytes()), following
    except ValueError as error:
        parts = urlsplit(without_password(url))
        raise ToolError(
            f"What {parts.hostname} sent for {parts.path} is not JSON.", "It may want a sign-in."
        ) from error
    finally:
        scratch.unlink(missing_ok=True)


def download(url: str, partial: Path, **route: Any) -> str | None:
    """Complete the file partial, keeping what it holds. Return the address of the next page, if there is one.

    route is requests' `verify` and `proxies`, where a registry's own settings give them.
    """
    host = urlsplit(url).hostname
    furthest, stalls = _size(partial), 0
    for _ in range(_MAX_ATTEMPTS):
        try:
            return _attempt(url, partial, route)
        except (_InterruptedError, requests.RequestException, urllib3.exceptions.HTTPError) as error:
            cause = _root_cause(error)
            if _unreachable(error):
                raise ToolError(f"Cannot reach {host}: {cause}", _ADVICE) from error
        if _size(partial) > furthest:
            furthest, stalls = _size(partial), 0
        elif stalls == len(_PAUSES):
            break
        else:
            time.sleep(_PAUSES[stalls])
            stalls += 1
        console.step(f"  {cause}; trying again")
    raise ToolError(f"The download from {host} keeps failing: {cause}", f"Run again to resume. {_ADVICE}")


def _attempt(url: str, partial: Path, route: dict[str, Any]) -> str | None:
    have = _size(partial)
    headers = {"Accept-Encoding": "identity"}
    # requests drops it again when it is redirected to another host.
    if (token := "".join(os.environ.get("HF_TOKEN", "").split())) and url.startswith(f"{hub_address()}/"):
        headers["Authorization"] = f"Bearer {token}"
    if have:
        headers["Range"] = f"bytes={have}-"
    with session() as client, client.get(url, headers=headers, stream=True, timeout=_TIMEOUT, **route) as response:
        status = f"HTTP {response.status_code} {response.reason}"
        if have and response.status_code == 416:
            return None  # nothing is left to send; the hash decides whether it is whole
        if response.status_code in _WORTH_RETRYING:
            raise _InterruptedError(status)
        if not response.ok:
            parts = urlsplit(without_password(url))
            raise ToolError(f"{parts.hostname} answered {status} for {parts.path}.")
        if response.status_code != 206:
            have = 0
        length = response.headers.get("Content-Length", "")
        total = have + int(length) if length.isdigit() else None
        with partial.open("ab" if have else "wb") as file, console.progress("download", console.megabytes) as advance:
            # Undecoded: some servers label a .tar.gz as gzip-encoded, and the pin's hash is that of the file.
            for chunk in response.raw.stream(1 << 16, decode_content=False):
                have += file.write(chunk)
                advance(have, total)
        return response.links.get("next", {}).get("url")


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _unreachable(error: Exception) -> bool:
    """Tell whether no connection was ever made, or the address is unusable. Trying again would not help then."""
    cause = error.args[0] if error.args else None
    return isinstance(cause, urllib3.exceptions.MaxRetryError) or isinstance(error, ValueError)


def _root_cause(error: BaseException) -> str:
    while (deeper := error.__cause__ or error.__context__) is not None:
        error = deeper
    return str(error) or type(error).__name__
