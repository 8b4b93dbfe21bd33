"""Writes the list that says which licence each file of a package has, and where to read it."""

import re
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath

from multiep.core import registry
from multiep.core.layout import Layout
from multiep.core.manifest import UNKNOWN_LICENSE, FileEntry
from multiep.pins.store import ORT, STACK, PinStore
from multiep.pipeline.payload import Payload

LICENSE_LIST = "LICENSES.txt"


def license_list(entries: Sequence[FileEntry], store: PinStore) -> bytes:
    files = [entry for entry in entries if entry.role != "license"]
    lines = ["The files of this package come under these licences.", ""]
    lines += [f"{file.path}: {_short(file.license)}" for file in files if file.role != "header"]
    folders = (f"{PurePosixPath(file.path).parent}/: {_short(file.license)}" for file in files if file.role == "header")
    lines += [*dict.fromkeys(folders), "", "Where to read them:", ""]
    for name in dict.fromkeys(file.license for file in files):
        texts = [entry.path for entry in entries if entry.role == "license" and entry.license == name]
        versions = [file.version or "" for file in files if file.license == name]
        lines.append(f"{_short(name)}: {', '.join(texts) or _elsewhere(name, versions, store)}")
    return "\n".join([*lines, ""]).encode()


def write_license_lists(payload: Payload, layout: Layout, store: PinStore) -> None:
    """Give an output folder its lists: one with ONNX Runtime's own files, and one with the vendors' and plugins'."""
    own = [entry for entry in payload.manifest.files if not entry.plugin]
    added = [entry for entry in payload.manifest.entries if entry.path not in {each.path for each in own}]
    for folder, entries in ((layout.runtime, own), (layout.native, added)):
        if entries:
            (folder / LICENSE_LIST).write_bytes(license_list(entries, store))


def _short(name: str) -> str:
    return name.replace("LicenseRef-", "")


def _elsewhere(expression: str, versions: Sequence[str], store: PinStore) -> str:
    if expression == UNKNOWN_LICENSE:
        return "the licence is not known; ask the maker of each such file"
    names = [word for word in re.findall(r"[\w.-]+", expression) if word not in ("AND", "OR", "WITH")]
    addresses = [next(_addresses(name, versions, store), None) for name in names]
    see = [f"see {' and '.join(dict.fromkeys(filter(None, addresses)))}"] * any(addresses)
    return "; ".join(
        ["its text is not in this package", *see, *["ask the maker of each such file"] * (None in addresses)]
    )


def _addresses(name: str, versions: Sequence[str], store: PinStore) -> Iterator[str]:
    """Yield where a licence is, best first: the pin of the files' own release, the EP's declaration, the newest pin."""
    is_standard = name == _short(name)  # several makers share it, so no pin tells whose terms these are
    kinds = () if is_standard else (kind for kind in store.kinds() if kind not in (ORT, STACK))
    pins = [(release, store.component(kind, release)) for kind in kinds for release in store.names(kind)]
    pinned = [(release, pin.terms) for release, pin in pins if name in pin.license.split() and pin.terms]
    yield from (address for release, address in pinned if any(version.startswith(release) for version in versions))
    yield from (rule.terms for rule in registry.further_libraries().values() if rule.license == name and rule.terms)
    yield from (address for _, address in pinned)
    if is_standard:
        yield f"https://spdx.org/licenses/{name}"
