"""Reads a log once, and records where each known failure first shows and which lines look like errors."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from multiep.explain.logtext import Block, LogLine
from multiep.explain.names import Message
from multiep.explain.prefilter import Prefilter
from multiep.explain.signatures import Signature, pattern_of, signatures

_MOST_ERRORS = 8
_MOST_LIBRARIES, _MOST_MESSAGES = 6, 100  # that are read for one signature
# A warning, or source code that a compiler quotes, may hold any words. So may upstream's trial of an nvcc flag.
# TensorFlow reports every CUDA library that it can do without.
_HARMLESS = re.compile(
    r"NVCC_ERROR = |dso_loader\.cc|(?:^|\s)\d+ \| |\bwarning ?(?:[A-Z#]+[\d-]+D?)? ?:(?!.*\berror\b)"
)
_ERROR_HINTS = (b"error", b"failed", b"fatal", b"[e:", b"exception")
_ERROR = re.compile(
    # CMake's message is in the indented lines below.
    r"CMake Error.*(?:\n  .+){0,4}"
    r"|(?<![\w/\\=.:'\"-])(?:(?i:error)(?: [A-Z]+\d+)? ?:(?!:)|Error \d+$|FAILED:)"
    # Upstream asks git for the commit even in a snapshot.
    r"|\bfatal *:(?! not a git repository)"
    r"|\[ONNXRuntimeError\] : |: Assertion .{1,200} failed\."
    r"|\[ERROR\]|##\[error\]|\[E:onnxruntime|\*\* BUILD FAILED"
    r"|(?:^|^Exception in thread .*|Caused by: |Unhandled exception\. |---> )[\w.]+(?:Error|Exception): ",
    re.MULTILINE,
)


@dataclass(frozen=True, eq=False)
class Sighting:
    """Holds a known failure as one line of the log shows it."""

    signature: Signature
    place: LogLine
    message: str  # the whole line
    names: Mapping[str, str]

    @property
    def subject(self) -> str:
        """Return the library that it is about, in a form that its spellings share: libfoo.so.1 and foo.dll are foo."""
        return re.sub(r"^lib|\..*", "", self.names.get("library", "").lower())


class Scan:
    def __init__(self, blocks: Iterable[Block]) -> None:
        self._owners = {phrase: signature for signature in signatures() for phrase in signature.phrases}
        self._prefilter = Prefilter(self._owners)
        self._seen: dict[str, dict[str, Sighting]] = {}  # by code, and then by library
        self._messages: Counter[str] = Counter()
        self._errors: dict[str, LogLine] = {}  # by their text, because MSBuild prints each error twice
        block = Block("", 1)
        for block in blocks:
            self._read(block)
        self.is_empty = not block.text.strip() and block.first_line == 1
        end = len(block.text.rstrip())
        self.last = block.excerpt(end, end)
        for signature in signatures():
            if any(pattern_of(phrase).search(self.last.excerpt) for phrase in signature.last_words):
                self._seen.setdefault(signature.code, {"": Sighting(signature, self.last, self.last.excerpt, {})})

    @property
    def errors(self) -> tuple[LogLine, ...]:
        return tuple(self._errors.values())

    @property
    def sightings(self) -> list[Sighting]:
        """List the failures. A line that names no library is left out where another of its kind names one."""
        found = []
        for alike in (list(by_library.values()) for by_library in self._seen.values()):
            named = [sighting for sighting in alike if sighting.subject]
            found += named or [sighting for sighting in alike if "opened" in sighting.names] or alike
        return found

    def _read(self, block: Block) -> None:
        phrases, new_lines = self._prefilter.candidates(block.text)
        for phrase in phrases:
            self._search(phrase, block)
        if len(self._errors) < _MOST_ERRORS and any(hint in new_lines for hint in _ERROR_HINTS):
            self._add_errors(block)

    def _search(self, phrase: str, block: Block) -> None:
        signature = self._owners[phrase]
        for match in pattern_of(phrase).finditer(block.text):
            if _is_harmless(block, match.start()):
                continue
            message = Message.around(block, match.start())
            self._messages[phrase] += 1
            is_done = self._messages[phrase] >= _MOST_MESSAGES
            if not signature.unless or not re.search(signature.unless, message.line):
                count = self._add(Sighting(signature, block.excerpt(*match.span()), message.line, message.names()))
                is_done = is_done or not signature.for_each_library or count >= _MOST_LIBRARIES
            if is_done:
                self._prefilter.drop([phrase])
                return

    def _add(self, sighting: Sighting) -> int:
        """Keep the earliest line for each library, and return how many libraries this failure has."""
        signature, names = sighting.signature, sighting.names
        seen = self._seen.setdefault(signature.code, {})
        key = names.get("library", names.get("opened", "")).lower() if signature.for_each_library else ""
        if key not in seen or sighting.place.line < seen[key].place.line:
            seen[key] = sighting
        return len(seen)

    def _add_errors(self, block: Block) -> None:
        lines = {error.line for error in self._errors.values()}
        done = 0
        for match in _ERROR.finditer(block.text):
            start = match.start()
            if start < done or _is_harmless(block, start):
                continue
            done = block.line_end(match.end())
            place = block.excerpt(start, match.end())
            if place.line not in lines:
                self._errors.setdefault(place.excerpt, place)
            if len(self._errors) == _MOST_ERRORS:
                return


def _is_harmless(block: Block, start: int) -> bool:
    return bool(_HARMLESS.search(block.text[max(0, start - 400) : start].rpartition("\n")[2]))
