"""Decides whether a library failed to load through its own fault or through this machine's."""

import re
from pathlib import Path

from multiep.audit.criteria import Criteria
from multiep.audit.inspection import audit
from multiep.audit.suppliers import DRIVER, VENDOR
from multiep.smoke.attempt import Attempt
from multiep.smoke.core import Core
from multiep.smoke.report import Verdict

_LOAD_FAILURE = re.compile(r"Failed to load (shared )?library|LoadLibrary failed|Error loading")


def judge_load_failure(core: Core, attempt: Attempt, loading: Path | None) -> Verdict | None:
    """Return `not-run` if this machine is at fault, `failed` if an audit finds the cause, and otherwise None.

    `loading` is the provider or plugin that was being loaded when the attempt failed, if one was. The audit is
    needed because Windows names no library in its error, and because Wine reports a function that a bundled
    library lacks in the same words as one that Wine itself lacks.
    """
    said, runner, is_windows = f"{attempt.error} {attempt.log}", core.runner, core.binary.format == "pe"
    shortcoming = runner.shortcomings and re.search(runner.shortcomings, said)
    loading = loading if loading and loading.is_file() else None
    if not shortcoming and not (loading and _LOAD_FAILURE.search(said)):
        return None
    home = core.binary.path.parent  # on Windows it stands in for the program's folder
    folders = [*core.search_paths, *(path.parent for path in core.surroundings.preloaded), *[home] * is_windows]
    inspection = audit(loading or home, Criteria(search_paths=list(dict.fromkeys(folders))))
    if cause := next((finding for finding in inspection.findings if finding.severity == "error"), None):
        return Verdict("failed", f"{cause.message} {cause.fix}")
    if shortcoming:
        return Verdict("not-run", f"{runner.name} falls short here: {shortcoming[0]}")
    absent = [
        requirement.describe()
        for requirement in inspection.requires
        if requirement.kind in (VENDOR, DRIVER)
        and not requirement.operators
        and any(name in said or (is_windows and requirement.kind == VENDOR) for name in requirement.libraries)
    ]
    return Verdict("not-run", f"this machine lacks {'; '.join(absent)}") if absent else None
