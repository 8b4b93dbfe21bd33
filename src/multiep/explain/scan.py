"""Reads a log once, and records where each known failure first shows and which lines look like errors.

One search for each phrase through 500 MB takes most of a minute. But a large log repeats a few thousand lines with
other numbers. A line's shape is its text in lower case, with no blanks and with every digit as 0. Only lines of a new
shape are searched for all phrases. A phrase that has fitted a shape is searched for in every later block.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from multiep.explain.logtext import Block, LogLine
from multiep.explain.products import Message
from multiep.explain.signatures import Signature, literal_parts, pattern_of, signatures

_LOWER = bytes(range(256)).lower()
_SHAPE = _LOWER.translate(bytes.maketrans(b"123456789", b"000000000"))
_BLANKS = b" \t"
_MEMORY = 24 << 20  # bytes
_BYTES_AN_ENTRY = 100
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


class Prefilter:
    def __init__(self, phrases: Iterable[str]) -> None:
        self._unseen = {phrase: _squeezed_parts(phrase, _SHAPE) for phrase in phrases}
        self._watched: dict[str, list[bytes]] = {}
        self._shapes: set[bytes] = set()
        self._held = 0

    def candidates(self, text: str) -> tuple[list[str], bytes]:
        """Return the phrases whose literal parts are all in the text, and the shapes of its new lines."""
        data = text.encode()
        new_lines = self._new_shapes(data)
        for phrase in _present(self._unseen, new_lines):
            del self._unseen[phrase]
            self._watched[phrase] = _squeezed_parts(phrase, _LOWER)
        return _present(self._watched, data.translate(_LOWER, _BLANKS + b"\n")) if self._watched else [], new_lines

    def drop(self, phrases: Iterable[str]) -> None:
        for phrase in phrases:
            self._unseen.pop(phrase, None)
            self._watched.pop(phrase, None)

    def _new_shapes(self, data: bytes) -> bytes:
        if self._held > _MEMORY:
            self._shapes, self._held = set(), 0
        lines = data.translate(_SHAPE, _BLANKS).split(b"\n")
        new = set(lines) - self._shapes
        if not new:
            return b""
        self._shapes |= new
        self._held += sum(map(len, new)) + len(new) * _BYTES_AN_ENTRY
        # Their neighbours come along, as those may hold the rest of a wrapped phrase.
        places = {line: index for index, line in reversed([*enumerate(lines)]) if line in new}.values()
        around = {near for index in places for near in range(max(0, index - 2), min(index + 3, len(lines)))}
        return b"".join(lines[index] for index in sorted(around))


def _squeezed_parts(phrase: str, table: bytes) -> list[bytes]:
    """Return the phrase's literal parts without blanks. The longest comes first, as it is the rarest."""
    return sorted((part.encode().translate(table, _BLANKS) for part in literal_parts(phrase)), key=len, reverse=True)


def _present(phrases: dict[str, list[bytes]], text: bytes) -> list[str]:
    return [phrase for phrase, parts in phrases.items() if all(part in text for part in parts)] if text else []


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
