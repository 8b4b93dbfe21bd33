"""Checks a new package: it reads back whole, passes the inspection, and replaces none that is for other users."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path, PurePosixPath

from multiep.audit.contents import joined
from multiep.audit.criteria import Criteria
from multiep.audit.inspection import audit
from multiep.audit.report import findings_lines
from multiep.core.errors import CheckError, UsageError
from multiep.core.files import link_or_copy
from multiep.core.layout import MANIFEST, PACK_MANIFEST
from multiep.core.locks import scratch_folder
from multiep.core.manifest import Manifest, ManifestError, TargetRecord, read_manifest
from multiep.core.unpack import unpack
from multiep.core.unpack.destination import Budget, Destination
from multiep.pipeline.members import Member
from multiep.pipeline.plan import Contents, PackageFormat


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


def refuse_other_namesake(folder: Path, contents: Contents) -> None:
    """Compare the manifests where the names cannot tell: the user chose the name, or no record came with the files."""
    records = contents.manifest.targets or (contents.manifest,)
    if not contents.may_hide_differences and all(record.origin != "folder" for record in records):
        return
    # NuGet, and the disks of Windows and macOS, take names that differ in letter case for the same.
    names = (contents.file_name.lower(), f"{contents.file_name.lower()}.001")
    for path in sorted(folder.iterdir()):
        if path.name.lower() in names and path.is_file():
            _refuse_other_audience(path, contents)


def _refuse_other_audience(path: Path, contents: Contents) -> None:
    earlier = _manifest_in(path)
    if earlier is None:  # it is not ours, and is set aside
        return
    old, new = _audience(earlier), _audience(contents.manifest)
    differences = [
        f"  {what}: {old[what] or 'none'} there, and {new[what] or 'none'} in this run's"
        for what in old
        if what in new and old[what] != new[what]
    ]
    if differences:
        other_name = "Give this one another name or version, " if contents.may_hide_differences else ""
        raise UsageError(
            "\n".join([f"{path} is there with other contents, so it was not replaced:", *differences]),
            f"{other_name}{'choose' if other_name else 'Choose'} another --out, or delete that file to replace it."
            + ("\nOne package holds several platforms if one run names them all." * ("targets" in differences[0])),
        )


def _manifest_in(package: Path) -> Manifest | None:
    with suppress(UsageError, ManifestError), scratch_folder() as scratch, joined(package) as archive:
        unpack(archive, scratch, lambda name: PurePosixPath(name).name in (MANIFEST, PACK_MANIFEST))
        for path in scratch.rglob("*.json"):
            return read_manifest(path, Manifest)
    return None


def _audience(manifest: Manifest) -> Mapping[str, str]:
    """Describe all that decides who can use a package. A rebuild for the same users gives the same answer."""
    records = manifest.targets or (manifest,)
    described = {
        "targets": (str(record.target or record.platform) for record in records),
        "release": (record.ort.version for record in records if record.ort),
        "plugins": (plugin.name for record in records for plugin in record.plugins),
        "limits": (word for record in records for word in record.qualifiers),
        "vendor libraries": (name for record in records for name in _vendor_libraries(record)),
        "needs": (need for record in records for need in _needs(record)),
    }
    if gpu_code := [entry for file in manifest.files for entry in file.gpu_code or ()]:  # stored ones may not say
        described["GPU code"] = (entry for entry in gpu_code)
    return {what: ", ".join(sorted(set(words))) for what, words in described.items()}


def _vendor_libraries(record: TargetRecord) -> Iterator[str]:
    files = record.vendor.files if record.vendor else ()
    return (PurePosixPath(entry.path).name for entry in files if entry.role == "library")


def _needs(record: TargetRecord) -> Iterator[str]:
    return (f"{need.get('name')} {need['version']}" for need in record.requires or () if need.get("version"))
