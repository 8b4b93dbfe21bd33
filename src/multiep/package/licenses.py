"""The list that says which licence each file of a package has, and where to read it."""

from collections.abc import Mapping, Sequence
from typing import Any

from multiep.pins.store import ORT, STACK, PinStore


def license_list(entries: Sequence[Mapping[str, Any]]) -> bytes:
    files = [each for each in entries if each["role"] != "license"]
    lines = ["The files of this package come under these licences.", ""]
    lines += [f"{each['path']}: {_short(each['license'])}" for each in files if "/include/" not in each["path"]]
    lines += ["", "Where to read them:", ""]
    for name in dict.fromkeys(each["license"] for each in files):
        texts = [each["path"] for each in entries if each["role"] == "license" and each["license"] == name]
        versions = [each.get("version") or "" for each in files if each["license"] == name]
        lines.append(f"{_short(name)}: {', '.join(texts) or _elsewhere(name, versions)}")
    return "\n".join([*lines, ""]).encode()


def _short(name: str) -> str:
    return name.removeprefix("LicenseRef-")


def _elsewhere(name: str, versions: Sequence[str]) -> str:
    """The address in the pin of the files' own release, or else in the newest."""
    store = PinStore()
    kinds = (kind for kind in store.kinds() if kind not in (ORT, STACK))
    pins = [(release, store.component(kind, release)) for kind in kinds for release in store.names(kind)]
    # A standard licence is shared by several makers, and only an own one tells whose terms these are.
    terms = [(release, pin.terms) for release, pin in pins if pin.license == name != _short(name) and pin.terms]
    fitting = [each for each in terms if any(version.startswith(each[0]) for version in versions)] or terms
    if fitting:
        return f"its text is not in this package; see {fitting[0][1]}"
    if name == "NOASSERTION":
        return "the licence is not known; ask the maker of each such file"
    if name == _short(name):
        return f"its text is not in this package; see https://spdx.org/licenses/{name}"
    return "its text is not in this package; ask the maker of each such file"
