"""Writes the report as one web page, with no script and nothing to fetch."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from multiep import __version__
from multiep.inspect.findings import Finding
from multiep.inspect.overview import Overview
from multiep.inspect.results import Results
from multiep.inspect.vendor_versions import shown_version
from multiep.inspect.views.graph import graphs
from multiep.inspect.views.markup import Markup, tag
from multiep.inspect.views.text import details, headline, most_pressing_first, scope
from multiep.inspect.views.verdict import verdict
from multiep.nvidia.support import gpu_names
from multiep.util.console import megabytes

_HEAD = Markup(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""
)
_CELLS = {"sass": "SASS", "ptx": "PTX", "supported": "yes", None: "no"}
_MOST_OF_A_CODE, _MOST_GRAPHS, _MOST_ROWS = 3, 3, 25
_LEGEND = (
    "A solid line is an import, a dashed one is opened at run time or delay-loaded. Point at a file to pick out its "
    "lines. The OS's libraries and the C++ runtime are left out."
)


def report_page(inspection: Results) -> str:
    style = Markup(Path(__file__).with_suffix(".css").read_text(encoding="utf-8"))
    body = (
        tag("h1", inspection.subject),
        tag("p", verdict(inspection), class_=f"verdict {'passed' if inspection.ok else 'error'}"),
        _definitions(scope(inspection)),
        *_section("Findings", _findings(most_pressing_first(inspection.findings))),
        *_section("Ignored", _findings(inspection.ignored)),
        *_section("Contents", (part for bundle in inspection.bundles for part in _overview(bundle))),
        *_section("The machine must supply", _requirements(inspection)),
        *_section("Dependencies", _graphs(inspection)),
        *_section("What a flag would save", _savings(inspection)),
        *_section("Files", _files(inspection)),
        *_section("Neighbours", _neighbours(inspection)),
        tag("footer", f"multiep {__version__}"),
    )
    head = tag("head", _HEAD, tag("title", f"{inspection.subject}: {verdict(inspection)}"), tag("style", style))
    return f"<!doctype html>\n{tag('html', head, tag('body', body), lang='en')}\n"


def may_replace(file: Path, audited: Path) -> bool:
    """Tell whether the page may take this file's place: an earlier report's, or a web page's that is not audited."""
    try:
        with file.open("rb") as stream:
            head = stream.read(1000)
    except OSError:
        return False
    if _HEAD.encode() in head:
        return True
    if file.is_relative_to(audited) or file.resolve().is_relative_to(audited.resolve()):
        return not head  # as `mktemp` or a shell's `>` leaves it
    is_text = b"\0" not in head and file.resolve().suffix.lower() in (".html", ".htm")
    return not head or is_text or bool(re.match(rb"\s*<(!doctype )?html", head, re.IGNORECASE))


def _section(title: str, parts: Iterable[Markup]) -> list[Markup]:
    content = list(parts)
    return [tag("section", tag("h2", title), content)] if content else []


def _table(heads: Sequence[str], rows: Iterable[Iterable[Markup]], kind: str = "") -> Markup:
    head = tag("thead", tag("tr", (tag("th", each, scope="col") for each in heads)))
    return tag("div", tag("table", head, tag("tbody", (tag("tr", row) for row in rows)), class_=kind), class_="wide")


def _definitions(rows: Iterable[tuple[str, str]]) -> Markup:
    return tag("dl", (part for title, value in rows for part in (tag("dt", title), tag("dd", value))))


def _folded(summary: str, *content: str | Iterable[str]) -> Markup:
    return tag("details", tag("summary", summary), *content)


def _findings(findings: Sequence[Finding]) -> Iterator[Markup]:
    """Show the first few findings of each code, and fold the rest away."""
    for code in dict.fromkeys(finding.code for finding in findings):
        alike = [_finding(finding) for finding in findings if finding.code == code]
        yield from alike[:_MOST_OF_A_CODE]
        if rest := alike[_MOST_OF_A_CODE:]:
            yield _folded(f"{len(rest):,} more of {code}", rest)


def _finding(finding: Finding) -> Markup:
    title = tag("p", tag("b", finding.severity), " ", tag("code", finding.code), " in ", tag("code", finding.file))
    fix = tag("p", tag("b", "Fix: "), _with_code(finding.fix))
    return tag("article", title, tag("p", finding.message), fix, class_=finding.severity)


def _with_code(text: str) -> Iterator[str]:
    """Set what stands between backticks as code."""
    for index, part in enumerate(re.split(r"`([^`]+)`", text)):
        yield tag("code", part) if index % 2 else part


def _overview(overview: Overview) -> Iterator[Markup]:
    yield tag("h3", headline(overview), [] if overview.folder == "." else [" in ", tag("code", overview.folder)])
    yield _definitions(details(overview))
    if not overview.gpu_grid:
        return
    sms = list(next(iter(overview.gpu_grid.values())))
    rows = {**overview.gpu_grid, "All together": {sm: overview.gpus.get(sm) for sm in sms}}
    yield _table(
        ["", *(tag("span", f"SM {sm}", tag("small", gpu_names().get(sm, "").partition(": ")[2])) for sm in sms)],
        (
            [tag("th", name, scope="row"), *(tag("td", _CELLS[row[sm]], class_=row[sm] or "none") for sm in sms)]
            for name, row in rows.items()
        ),
        "grid",
    )


def _requirements(inspection: Results) -> Iterator[Markup]:
    rows = [
        (need.name, need.version or "", need.kind, ", ".join(need.libraries), ", ".join(need.operators))
        for need in inspection.requires
    ]
    if rows:
        heads = ("What", "Version", "Kind", "Libraries", "Only for these operators")
        width = len(heads) if any(need.operators for need in inspection.requires) else len(heads) - 1
        yield _table(heads[:width], ([tag("td", cell) for cell in row[:width]] for row in rows))


def _savings(inspection: Results) -> Iterator[Markup]:
    rows = [
        [
            tag("td", tag("code", saving.flags)),
            tag("td", saving.what, [] if saving.folder == "." else [" in ", tag("code", saving.folder)]),
            tag("td", megabytes(saving.size), class_="number"),
        ]
        for saving in inspection.savings
    ]
    if rows:
        yield _table(("Flags", "Leave out", "Size"), rows)


def _graphs(inspection: Results) -> Iterator[Markup]:
    """Where there are many graphs, unfold only those of ONNX Runtime's own folders."""
    own = [bundle.folder for bundle in inspection.bundles][:_MOST_GRAPHS]
    drawings = list(graphs(inspection))
    yield from [tag("p", _LEGEND, class_="hint")] if drawings else []
    for folder, drawing in drawings:
        if folder in own or len(drawings) <= _MOST_GRAPHS:
            yield from [] if folder == "." else [tag("h3", tag("code", folder))]
            yield tag("div", drawing, class_="wide")
        else:
            yield _folded(folder, tag("div", drawing, class_="wide"))


def _neighbours(inspection: Results) -> Iterator[Markup]:
    sizes: dict[str, list[int]] = defaultdict(list)
    for label, binary in inspection.neighbours.items():
        sizes[label.rpartition("/")[0] or "."].append(binary.size)
    rows = (
        [
            tag("td", tag("code", folder)),
            *(tag("td", cell, class_="number") for cell in (f"{len(found):,}", megabytes(sum(found)))),
        ]
        for folder, found in sorted(sizes.items(), key=lambda item: -sum(item[1]))
    )
    if sizes:
        summary = f"{len(inspection.neighbours):,} binaries in {len(sizes):,} folders were not judged"
        yield _folded(summary, _table(("Folder", "Binaries", "Size"), rows, "folders"))


def _files(inspection: Results) -> Iterator[Markup]:
    files = sorted(inspection.files.items(), key=lambda item: -item[1].size)
    if not files:
        return
    yield tag("p", f"{megabytes(sum(binary.size for _, binary in files))} in all.", class_="hint")
    rows = [
        [
            tag("td", tag("code", label)),
            tag("td", f"{binary.format} {binary.arch}"),
            tag("td", shown_version(binary) or ""),
            tag("td", inspection.reasons.get(label, "")),
            tag("td", megabytes(binary.size), class_="number"),
            tag("td", tag("div", style=f"width:{100 * binary.size / files[0][1].size:.1f}%"), class_="bar"),
        ]
        for label, binary in files
    ]
    heads = ("File", "Built for", "Version", "Why", "Size", "")
    yield _table(heads, rows[:_MOST_ROWS])
    if smaller := rows[_MOST_ROWS:]:
        yield _folded(f"{len(smaller):,} smaller files", _table(heads, smaller))
