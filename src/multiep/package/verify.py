"""Reads a written package back, and inspects what it holds."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from multiep.audit.criteria import Criteria
from multiep.audit.inspection import audit
from multiep.audit.report import findings_lines
from multiep.pipeline.members import Member
from multiep.pipeline.plan import PackageFormat
from multiep.util.errors import CheckError, UsageError
from multiep.util.files import link_or_copy
from multiep.util.scratch import scratch_folder
from multiep.util.unpack import unpack
from multiep.util.unpack.destination import Destination
from multiep.util.unpack.limits import Budget


def verify_package(
    path: Path, kind: PackageFormat, members: Sequence[Member], criteria: Criteria | None, base: Sequence[Member] = ()
) -> None:
    """Inspect a package, which checks each file against the manifest inside. Without criteria, only read it.

    A pack is inspected together with the members of its base.
    """
    if kind.compare is None:
        with scratch_folder() as scratch:
            unpack(path, scratch)
            _link_members(path, [member for member in base if not member.link], scratch)
            _inspect(path, scratch, criteria)
        return
    # The package is shown equal to its members, so links to those can be inspected meanwhile, and nothing is unpacked.
    largest = max(members, key=lambda member: member.size).content
    is_near = isinstance(largest, Path) and largest.stat().st_dev == path.stat().st_dev
    with (
        scratch_folder(path.parent if is_near else None) as scratch,
        ThreadPoolExecutor(1) as aside,
    ):
        _link_members(path, [*base, *members], scratch)
        inspected = aside.submit(_inspect, path, scratch, criteria)
        kind.compare(path, members)
        inspected.result()


def _link_members(package: Path, members: Sequence[Member], folder: Path) -> None:
    into = Destination(package, folder, lambda name: True, Budget())
    for member in members:
        try:
            place = into.path_of(member.name)
        except ValueError as error:
            raise UsageError(f"{package.name} cannot be unpacked safely: {error}.", "Rename that file.") from error
        place.parent.mkdir(parents=True, exist_ok=True)
        place.unlink(missing_ok=True)  # never write through a link, as with two names that differ in case
        if isinstance(member.content, bytes):
            place.write_bytes(member.content)
        else:
            link_or_copy(member.content, place)


def _inspect(package: Path, contents: Path, criteria: Criteria | None) -> None:
    findings = audit(contents, criteria).findings if criteria else ()
    if errors := [finding for finding in findings if finding.severity == "error"]:
        lines = [f"{package.name} fails the inspection, so nothing was packaged:", *findings_lines(errors)]
        raise CheckError("\n".join(lines), "To accept a finding, add --ignore CODE.")
