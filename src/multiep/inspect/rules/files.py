"""Finds damaged and unread files, mixed architectures, bundled drivers and links that leave the bundle."""

import errno
import os
import re
from collections import Counter
from collections.abc import Iterator

from multiep.inspect.facts import ANY_ARCH, Binary
from multiep.inspect.findings import Finding
from multiep.inspect.links import LINK_TO
from multiep.inspect.resolved import ResolvedBundle
from multiep.inspect.suppliers import DRIVER, supplier_of
from multiep.util.errors import GIVE_ACCESS
from multiep.util.unpack.formats import UNREAD_ARCHIVE

_ARCH_WORD = re.compile(r"[._-]?(x86[_-]64|x86|x64|amd64|arm64|aarch64|i[36]86|win(32|64)|32|64)$")


def damaged_files(resolved: ResolvedBundle) -> Iterator[Finding]:
    for path, reason in sorted(resolved.bundle.damaged.items()):
        yield resolved.finding("damaged-file", path, f"{path.name} cannot load: {reason}.", _fix_for(reason))


def unread_files(resolved: ResolvedBundle) -> Iterator[Finding]:
    for path, reason in resolved.bundle.unread.items():
        yield resolved.finding("not-checked", path, f"{path.name} was not read: {reason}.", _fix_for(reason))
    for path in (path for path in resolved.bundle.subjects if UNREAD_ARCHIVE.fullmatch(path.name)):
        message = f"{path.name} was not read: multiep does not open this kind of archive."
        yield resolved.finding("not-checked", path, message, "Unpack it yourself, and inspect that folder.")


def _fix_for(reason: str) -> str:
    if reason == os.strerror(errno.EACCES).lower():
        return GIVE_ACCESS
    if reason.startswith(LINK_TO):
        return "If the application needs what it leads to, ship that in the link's place."
    return "Copy or download it again, with a tool that keeps links and large files."


def damaged_signatures(resolved: ResolvedBundle) -> Iterator[Finding]:
    for binary in resolved.bundle.binaries:
        for flaw in binary.flaws:
            message = f"{binary.path.name} still loads, but {flaw}."
            yield resolved.finding("damaged-signature", binary, message, "Copy or download it again.")


def mixed_architectures(resolved: ResolvedBundle) -> Iterator[Finding]:
    for binaries in resolved.bundle.folders.values():
        for binary_format in dict.fromkeys(each.format for each in binaries):
            group = [each for each in binaries if each.format == binary_format and each.arch != ANY_ARCH]
            # Programs never share a process, so they count only where none of them could load the core beside them.
            cores, programs = [each for each in group if each.is_core], [each for each in binaries if each.is_program]
            if not cores or any(each.fits(cores[0]) for each in programs):
                group = [each for each in group if not each.is_program]
            if not group:
                continue
            counts = Counter(each.arch for each in group)
            # The majority sets the standard, and the core breaks a tie.
            standard = max(group, key=lambda binary: (not binary.is_program, counts[binary.arch], binary.is_core))
            for odd in (
                binary for binary in group if not binary.fits(standard) and _is_in_the_way(binary, group, resolved)
            ):
                message = f"{odd.path.name} is for {odd.arch}, and {standard.path.name} beside it for {standard.arch}."
                yield resolved.finding("mixed-architectures", odd, message, f"Use its {standard.arch} build.")


def _is_in_the_way(odd: Binary, group: list[Binary], resolved: ResolvedBundle) -> bool:
    """Tell whether a file of another architecture is likely to meet the others in one process."""
    others = [binary for binary in group if not binary.fits(odd)]
    is_asked_for = any(
        (link.importer in others and link.absent_path.name.lower() == odd.path.name.lower())
        or (
            link.importer is odd and any(link.absent_path.name.lower() == binary.path.name.lower() for binary in others)
        )
        for link in resolved.links
        if not link.found
    )
    if is_asked_for:
        return True
    if any(_ARCH_WORD.sub("", binary.name.stem) == _ARCH_WORD.sub("", odd.name.stem) for binary in others):
        return False  # one library, built for each kind of process
    is_ours = odd.is_ort_library or odd.is_plugin or odd.is_program or odd.path.suffix in (".pyd", ".node")
    return is_ours or not any(found.has_neighbours for found in resolved.bundle.applications_of(odd.path))


def bundled_drivers(resolved: ResolvedBundle) -> Iterator[Finding]:
    for binary in resolved.bundle.binaries:
        supplier = supplier_of(binary.loader_name, binary.format)
        if supplier and supplier.kind == DRIVER and not resolved.bundle.system_root(binary.path):
            message = f"{binary.path.name} belongs to the {supplier.name}, and would be taken before the machine's own."
            yield resolved.finding(
                "bundled-driver", binary, message, "Leave it out: it must match the installed driver."
            )


def external_links(resolved: ResolvedBundle) -> Iterator[Finding]:
    for path, target in resolved.external_links.items():
        message = f"{path.name} is a link to {target}, which is outside the bundle."
        yield resolved.finding("external-link", path, message, "Ship the file itself.")
    for link, target in resolved.bundle.linked.targets.items():
        if any(binary.path.is_relative_to(link) for binary in resolved.bundle.binaries):
            message = f"{link.name} is a link to the folder {target}, which is outside the bundle."
            yield resolved.finding("external-link", link, message, "Ship the folder itself.")
