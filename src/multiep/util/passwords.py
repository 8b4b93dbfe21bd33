"""Keeps the secrets in addresses out of all that leaves the process: messages, logs, results, manifests and pins."""

import re
from typing import TypeVar, cast
from urllib.parse import urlsplit

_Value = TypeVar("_Value")

# An address follows its scheme, or the words with which urllib3, requests and pip name one that has no scheme.
_BEFORE = r"://|(?:with url: |\)': (?=/)|were found for '|Invalid URL '|Failed to parse: )(?![\w+]+://)"
_SPACED_PASSWORD = r"[^/\s:@\[]{0,200}:(?!\d+\b|\s)[^/\n'\"]{0,200}@"
_ADDRESS = re.compile(rf"({_BEFORE})((?:{_SPACED_PASSWORD})?(?:[?]\S*|(?!://)\S)+)")
# A query, a fragment or path parameter that sets something, or ccache's `|bearer-token=...`. Punctuation may follow.
_SETTINGS = re.compile(r"(?:\?|[#;|][\w.-]+=)(?:[^'\"<>]*[^'\"<>.,:)])?")
# conda's /t/TOKEN, and the like of other package servers. A file in such a folder is no token.
_TOKEN = re.compile(r"/(?:t|auth|priv|token)/(?:[^/'\"]+(?<!\.git)(?=/)|[\w-]+(?![\w-]|\.\w))")


def without_password(text: str) -> str:
    """Remove the user name, password, query and token from every address in text."""
    return _ADDRESS.sub(lambda match: match[1] + _cleaned(match[2], has_scheme=match[1] == "://"), text)


def without_passwords(value: _Value) -> _Value:
    """Clean every text in a JSON-like value."""
    if isinstance(value, dict):
        return cast("_Value", {key: without_passwords(each) for key, each in value.items()})
    if isinstance(value, list | tuple):
        return cast("_Value", type(value)(map(without_passwords, value)))
    return cast("_Value", without_password(value)) if isinstance(value, str) else value


def clean_exception(error: BaseException | None) -> None:
    """Clean the text of an exception and of its causes, which a caller's traceback would show."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        texts = map(without_password, map(str, error.args))
        error.args = tuple(each if text == str(each) else text for each, text in zip(error.args, texts, strict=True))
        if "cmd" in vars(error):  # subprocess's errors quote the command
            vars(error)["cmd"] = without_passwords(vars(error)["cmd"])
        error = error.__cause__ or error.__context__


def _cleaned(address: str, *, has_scheme: bool) -> str:
    if has_scheme and address.startswith("/"):  # file:///home/t/...
        return address
    return _TOKEN.sub("", _SETTINGS.sub("", _from_host_on(address)))


def _from_host_on(address: str) -> str:
    try:
        parts = urlsplit(f"//{address}")
        _ = parts.port
    except ValueError:  # an unescaped `/`, `?`, `#` or `[` in the password makes it look like a bad host or port
        return address.rpartition("@")[2]
    return address[parts.netloc.rfind("@") + 1 :]
