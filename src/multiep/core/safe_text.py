"""Makes text safe to show: addresses lose their secrets, and names in suggested commands are quoted for their shell."""

import re
import shlex
from collections.abc import Iterable
from typing import Literal, TypeAlias, TypeVar, cast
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
Shell: TypeAlias = Literal["posix", "cmd", "powershell"]

_PLAIN = re.compile(r"[\w./:=+-]+")
_PLAIN_ON_WINDOWS = re.compile(r"[\w./:=+\\-]+")
# What some shell acts on even between double quotes. To PowerShell the typographic quotes are quotes too.
_ACTIVE = re.compile(r'[$`%!"\u201c-\u201e]')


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


def shell_of(os: str | None) -> Shell:
    """Return the shell that a terminal opens on this OS."""
    return "powershell" if os == "windows" else "posix"


def command_line(words: Iterable[str], shell: Shell) -> str:
    return " ".join(quoted(word, shell) for word in words)


def quoted(word: str, shell: Shell) -> str:
    """Quote one word. Where double quotes will do, it gets those, since every shell reads them alike."""
    if (_PLAIN if shell == "posix" else _PLAIN_ON_WINDOWS).fullmatch(word):
        return word
    if shell == "posix":
        return shlex.quote(word) if _ACTIVE.search(word) or "\\" in word else f'"{word}"'
    if shell == "powershell":  # cmd would keep the backticks, and run nothing either
        return '"' + _ACTIVE.sub(lambda match: '""' if match[0] == '"' else f"`{match[0]}", word) + '"'
    # cmd expands %NAME% between quotes too, and a program takes a backslash before a quote for an escape.
    parts = (re.sub(r'(\\+)(?="|\Z)', r"\1\1", part).replace('"', '""') for part in word.split("%"))
    return "^%".join(f'"{part}"' if part else "" for part in parts) or '""'
