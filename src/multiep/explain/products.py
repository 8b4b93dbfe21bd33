"""Reads the names of libraries and EPs in a message, and says which product has each and which command gets it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

from multiep.audit.findings import listed
from multiep.core import registry
from multiep.core.console import printable
from multiep.core.declarations import ExecutionProvider, VendorRuntime
from multiep.core.pins import ComponentPin
from multiep.core.tomlfile import Table, read_toml
from multiep.core.versions import LibraryName, major, split_name
from multiep.explain.logtext import Block
from multiep.explain.signatures import DATA, FULL_LINE, MANUAL
from multiep.pins.store import STACK, PinStore

_BEFORE, _AFTER = 600, 1400  # characters around a phrase
# The line breaks that a console or an editor put into one message.
_WRAPS = re.compile(rf"(?<= )\n(?=\S)|{FULL_LINE}", re.MULTILINE)


class _Library(Table, frozen=True):
    pattern: str
    product: str
    remedy: str
    command: str = ""


class _Packages(Table, frozen=True):
    title: str
    pip: str
    nuget: str = ""
    maven: str = ""


class _Products(Table, frozen=True):
    library: tuple[_Library, ...]
    providers: dict[str, _Packages]


@cache
def _products() -> _Products:
    return read_toml(DATA / "products.toml", _Products, see=MANUAL)


def with_products(names: Mapping[str, str], pins: PinStore) -> dict[str, str]:
    """Add to a message's names those that follow from them, such as `product`, `version`, `command` and `remedy`."""
    derived = _about_library(names["library"], names.get("platform"), pins) if "library" in names else {}
    if packages := _products().providers.get(names.get("provider", "").lower()):
        command = f"pip install --force-reinstall {packages.pip}"
        derived |= {"product": packages.title, "command": command}
        derived |= {"pip": packages.pip, "nuget": packages.nuget, "maven": packages.maven}
    opened = split_name(names.get("opened", "")).stem
    if owner := next((ep for ep in registry.providers().values() if ep.library == opened), None):
        derived["runtimes"] = listed(runtime.name for runtime in owner.runtimes)
        if "library" not in names:
            derived.setdefault("product", owner.title)
    found = {key: value for key, value in {**derived, **names}.items() if value}
    if "product" in found:
        found["release"] = " ".join(filter(None, (found["product"], found.get("version"))))
    return found


def _about_library(library: str, platform: str | None, pins: PinStore) -> dict[str, str]:
    for row in _products().library:
        if match := re.fullmatch(row.pattern, library.lower()):
            version, remedy = match.groupdict().get("version") or "", row.remedy.replace("{command}", row.command)
            return {"product": row.product, "version": version, "command": row.command, "remedy": remedy}
    for ep in registry.providers().values():
        for runtime in (runtime for runtime in ep.runtimes if re.fullmatch(runtime.pattern, library.lower())):
            # A log seldom says its processor, and x64 is by far the most common.
            platform = platform or ("win-x64" if library.lower().endswith(".dll") else "linux-x64")
            return _about_vendor_library(split_name(library), ep, runtime, platform, pins)
    return {}


def _about_vendor_library(
    name: LibraryName, ep: ExecutionProvider, runtime: VendorRuntime, platform: str, pins: PinStore
) -> dict[str, str]:
    version = runtime.release_of(name) or ""
    known = {"product": runtime.name, "version": version}
    source = _source_of(runtime, version, pins)
    if source is None:
        remedy = f"Install {runtime.name} {version}".strip() + " from its maker, and put it on the search path."
        return {**known, "remedy": remedy}
    argument, pin, cuda = source
    words = ["multiep fetch", argument, "--platform", platform, *(["--eps", ep.name] if cuda else []), "--out DIR"]
    command = " ".join([*words, *(["--accept-license", pin.accept] if pin.accept else [])])
    search = "PATH" if platform.startswith("win") else "LD_LIBRARY_PATH"
    remedy = f"Get it with `{command}`, and put DIR on {search} or its files beside the provider."
    if len(pin.cuda) > 1 or (cuda and not version):
        remedy += f" That is the build for CUDA {cuda}; name the stack of the CUDA that the provider was built for."
    if wheel := _wheel_of(name, pin, cuda):
        requirement = f'"{wheel}=={name.major}.*"' if name.major and name.major == major(version) else wheel
        remedy += f" For Python it is in `pip install {requirement}`, and must be loaded before the session is made."
    return {**known, "command": command, "remedy": remedy}


def _source_of(runtime: VendorRuntime, version: str, pins: PinStore) -> tuple[str, ComponentPin, str | None] | None:
    """Return what `fetch` calls that release of a runtime, its pin, and its stack's major version of CUDA."""
    fitting = [name for name in pins.names(runtime.pin) if f"{name}.".startswith(f"{version}." if version else "")]
    if not runtime.is_packaged or not fitting:
        return None
    stacks = sorted(((name, pins.stack(name)) for name in pins.names(STACK)), key=lambda item: item[1].rank)
    for name, stack in stacks:
        if stack.uses.get(runtime.pin) in fitting:
            return name, pins.component(runtime.pin, stack.uses[runtime.pin]), stack.cuda_major
    if any(runtime.pin in stack.uses for _, stack in stacks):
        return None
    return f"{runtime.pin}/{fitting[0]}" if version else runtime.pin, pins.component(runtime.pin, fitting[0]), None


def _wheel_of(name: LibraryName, pin: ComponentPin, cuda: str | None) -> str | None:
    wheels = (wheel for part in pin.parts.values() if name.is_of(part.libraries) for wheel in part.wheels)
    file = next((wheel.download.file_name for wheel in wheels if wheel.cuda in (None, cuda)), None)
    return file and file.partition("-")[0].replace("_", "-")


class _Forms(Table, frozen=True):
    shorthands: dict[str, str]
    forms: tuple[str, ...]
    formats: dict[str, str]


@dataclass(frozen=True)
class Message:
    """Holds a line in which a phrase was found, with its wraps undone, and the lines around it."""

    text: str
    phrase_at: int

    @classmethod
    def around(cls, block: Block, start: int) -> "Message":
        first = max(0, start - _BEFORE)
        raw = block.text[first : start + _AFTER]
        wraps_before = sum(wrap.start() < start - first for wrap in _WRAPS.finditer(raw))
        return cls(_WRAPS.sub("", raw), start - first - wraps_before)

    @property
    def line(self) -> str:
        return self.text[slice(*self._line_span())]

    def names(self) -> dict[str, str]:
        """Return what the known forms capture. A form must touch the line, and the one nearest to the phrase wins."""
        start, end = self._line_span()
        matches = [
            (max(match.start() - self.phrase_at, self.phrase_at - match.end(), 0), rank, match)
            for rank, form in enumerate(_forms())
            for match in form.finditer(self.text)
            if match.start() < end and match.end() > start
        ]
        found: dict[str, str] = {}
        for *_, match in sorted(matches, key=lambda item: item[:2], reverse=True):
            found |= {key: printable(" ".join(value.split())) for key, value in match.groupdict().items() if value}
        formats = _data().formats.items()
        shown = [name for text in (self.line, self.text) for name, words in formats if re.search(words, text)]
        return found | {"format": shown[0]} if shown else found

    def _line_span(self) -> tuple[int, int]:
        end = self.text.find("\n", self.phrase_at)
        return self.text.rfind("\n", 0, self.phrase_at) + 1, len(self.text) if end < 0 else end


@cache
def _data() -> _Forms:
    return read_toml(DATA / "message_forms.toml", _Forms, see=MANUAL)


@cache
def _forms() -> list[re.Pattern[str]]:
    data = _data()
    shorthand = re.compile("|".join(map(re.escape, data.shorthands)))
    return [re.compile(shorthand.sub(lambda word: data.shorthands[word[0]], form)) for form in data.forms]
