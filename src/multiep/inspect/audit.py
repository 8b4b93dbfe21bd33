"""Runs the three parts of the audit over a file, a folder or an archive."""

import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from multiep.acquire.unpack import is_archive, unpack
from multiep.errors import UsageError, closest
from multiep.inspect import rules
from multiep.inspect.bundle import Bundle
from multiep.inspect.dependencies import judge_imports
from multiep.inspect.findings import SEVERITIES
from multiep.inspect.loader import resolve
from multiep.inspect.report import Inspection
from multiep.target import Target

_ORDER = ("error", "warning", "note")


def check_codes(codes: Collection[str]) -> None:
    for code in codes:
        if code not in SEVERITIES:
            raise UsageError(f"'{code}' is not a finding code.", f"Nearest code: {closest(code, SEVERITIES, cutoff=0)}")


@contextmanager
def opened(path: Path) -> Iterator[Path]:
    """path itself, or a scratch folder with an archive's contents."""
    if not path.exists():
        raise UsageError(f"{path} does not exist.", "Name a library, a folder or an archive.")
    if path.is_dir() or not is_archive(path):
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="multiep-") as scratch:
        unpack(path, Path(scratch))
        yield Path(scratch)


def audit(
    path: Path,
    *,
    target: Target | None = None,
    search_paths: Sequence[Path] = (),
    self_contained: bool = False,
    ignore: Collection[str] = (),
) -> Inspection:
    check_codes(ignore)
    for folder in search_paths:
        if not folder.is_dir():
            raise UsageError(f"The search path {folder} is not a folder.", "Correct --search-path.")
    with opened(path) as contents:
        bundle = Bundle(contents, search_paths)
        if not bundle.binaries and not bundle.damaged:
            raise UsageError(f"{path} holds no PE, ELF or Mach-O file.", "Name a library, a folder or an archive.")
        findings, requires = judge_imports(bundle, resolve(bundle), self_contained=self_contained)
        findings += [finding for rule in rules.RULES for finding in rule(bundle)]
        findings += rules.against_target(bundle, target) if target else ()
    findings.sort(key=lambda finding: (_ORDER.index(finding.severity), finding.file, finding.code))
    return Inspection(
        files={bundle.label(binary.path): binary for binary in bundle.binaries},
        requires=tuple(requires),
        findings=tuple(finding for finding in findings if finding.code not in ignore),
        ignored=tuple(finding for finding in findings if finding.code in ignore),
    )
