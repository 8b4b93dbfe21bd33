"""Names a wheel, and writes its .dist-info folder."""

import base64
import csv
import hashlib
import io
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from msgspec import structs

from multiep.model.layout import MANIFEST
from multiep.model.manifest import GENERATOR, UNKNOWN_LICENSE, Manifest, encode_manifest
from multiep.model.options.package import PackageOptions, timestamp
from multiep.package.licenses import license_list
from multiep.pipeline.members import Member
from multiep.pipeline.payload import Payload
from multiep.pipeline.plan import Contents, Plan
from multiep.util.errors import UsageError
from multiep.util.files import sha256_of

_LONGEST_NAME = 100  # the file's name must fit into 255 bytes, with the version and the tags


@dataclass(frozen=True, kw_only=True)
class Distribution:
    name: str
    version: str
    summary: str
    python_tags: tuple[str, str]
    platform_tags: Sequence[str]
    top_level: str  # the package that it installs
    requirements: Sequence[str] = ()
    extras: Sequence[str] = ()
    scripts: Mapping[str, str] = field(default_factory=dict)


def chosen_name(options: PackageOptions) -> str | None:
    name = options.id if options.wheel_name is None else options.wheel_name
    is_legal = name and re.fullmatch(r"[a-z\d]([\w.-]*[a-z\d])?", name, re.IGNORECASE | re.ASCII)
    if name is not None and not (is_legal and len(name) <= _LONGEST_NAME):
        fix = f"Give --wheel-name up to {_LONGEST_NAME} ASCII letters and digits, with . - or _ between them."
        raise UsageError(f"{name!r} is not the name of a Python distribution.", fix)
    return name


def python_version(version: str) -> str:
    from packaging.version import InvalidVersion, Version

    try:
        return str(Version(version))
    except InvalidVersion as error:
        fix = "Give --package-version one such as 1.26.0, 1.26.0-rc.1, 1.26.0-post.1 or 1.26.0+cuda.2."
        raise UsageError(f"{version!r} is not a version that pip takes.", fix) from error


def file_stem(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name).lower()


def wheel_contents(about: Distribution, payload: Payload, folder: str, code: Sequence[Member], plan: Plan) -> Contents:
    """Lay out a wheel: the Python code, the payload's libraries and data in folder, and the metadata."""
    from multiep.package.sbom import sbom

    stem = f"{file_stem(about.name)}-{about.version}"
    info, whole = f"{stem}.dist-info", _without(payload.manifest, ("header", "import-library"))
    places = {
        entry.path: f"{info}/licenses/{entry.path.removeprefix('licenses/')}"
        if entry.role == "license"
        else f"{folder}/{entry.path}"
        for entry in whole.entries
    }
    libraries, manifest = payload.paths("library"), whole.moved(places)
    file_name = "-".join([stem, *about.python_tags, ".".join(about.platform_tags)]) + ".whl"
    texts: dict[str, Path | bytes] = {
        # Its paths count from its own folder, which the licences lie outside of.
        f"{folder}/{MANIFEST}": encode_manifest(_without(whole, ("license",))),
        f"{info}/licenses/LICENSES.txt": license_list(manifest.entries, plan.pins),
        f"{info}/sboms/{file_stem(about.name)}.cdx.json": sbom(file_name, None, manifest, timestamp()).encode(),
        f"{info}/WHEEL": _wheel_file(about),
        f"{info}/top_level.txt": f"{about.top_level}\n".encode(),
    }
    if about.scripts:
        scripts = "".join(f"{name} = {function}\n" for name, function in about.scripts.items())
        texts[f"{info}/entry_points.txt"] = f"[console_scripts]\n{scripts}".encode()
    members = [*code, *(Member(place, payload.sources[path], path in libraries) for path, place in places.items())]
    members += [Member(*each) for each in texts.items()]
    licenses = [member.name.removeprefix(f"{info}/licenses/") for member in members if f"{info}/lic" in member.name]
    members.append(Member(f"{info}/METADATA", _metadata(about, manifest, sorted(licenses), plan.request.packaging)))
    # The format asks for the metadata at the archive's end.
    members = sorted({member.name: member for member in members}.values(), key=lambda m: (info in m.name, m.name))
    # The name says nothing of vendor libraries inside, and the user may have chosen it.
    return Contents(
        file_name, [*members, _record(f"{info}/RECORD", members)], manifest, [payload], may_hide_differences=True
    )


def _without(manifest: Manifest, roles: Sequence[str]) -> Manifest:
    vendor = manifest.vendor and structs.replace(
        manifest.vendor, files=tuple(entry for entry in manifest.vendor.files if entry.role not in roles)
    )
    return structs.replace(manifest, files=tuple(e for e in manifest.files if e.role not in roles), vendor=vendor)


def _wheel_file(about: Distribution) -> bytes:
    tags = "".join("Tag: {}-{}-{}\n".format(*about.python_tags, platform) for platform in about.platform_tags)
    return f"Wheel-Version: 1.0\nGenerator: {GENERATOR}\nRoot-Is-Purelib: false\n{tags}".encode()


def _metadata(about: Distribution, manifest: Manifest, license_files: Sequence[str], options: PackageOptions) -> bytes:
    licenses = sorted({entry.license for entry in manifest.entries if entry.role != "license"})
    expression = " AND ".join(f"({name})" if " " in name else name for name in licenses)
    fields = [
        ("Metadata-Version", "2.4"),
        ("Name", about.name),
        ("Version", about.version),
        ("Summary", about.summary),
        ("Author", options.authors),
        ("Project-URL", options.repository and f"Repository, {options.repository}"),
        ("License-Expression", None if UNKNOWN_LICENSE in licenses else expression),
        *(("License-File", name) for name in license_files),
        *(("Requires-Dist", requirement) for requirement in about.requirements),
        *(("Provides-Extra", extra) for extra in about.extras),
        ("Description-Content-Type", "text/plain"),
    ]
    # A line break in a user's text would start another field.
    head = "".join(f"{key}: {' '.join(value.split())}\n" for key, value in fields if value)
    return f"{head}\n{options.description or about.summary}\n".encode()


def _record(name: str, members: Sequence[Member]) -> Member:
    text = io.StringIO()
    rows = csv.writer(text, lineterminator="\n")
    for member in members:
        content = member.content
        digest = hashlib.sha256(content).digest() if isinstance(content, bytes) else bytes.fromhex(sha256_of(content))
        rows.writerow([member.name, f"sha256={base64.urlsafe_b64encode(digest).decode().rstrip('=')}", member.size])
    rows.writerow([name, "", ""])
    return Member(name, text.getvalue().encode())
