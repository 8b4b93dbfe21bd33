"""Writes a package's bill of materials, as CycloneDX 1.6."""

import uuid
from collections.abc import Iterator
from datetime import UTC, datetime

from cyclonedx.model import HashAlgorithm, HashType, Property
from cyclonedx.model.bom import Bom, BomMetaData
from cyclonedx.model.component import Component, ComponentType
from cyclonedx.model.license import LicenseExpression
from cyclonedx.output.json import JsonV1Dot6
from packageurl import PackageURL

from multiep import __version__
from multiep.core.manifest import UNKNOWN_LICENSE, Manifest
from multiep.core.safe_text import without_passwords


def sbom(name: str, sha256: str | None, manifest: Manifest, timestamp: int) -> str:
    """Describe a package. An SBOM that lies inside its package cannot know that one's hash."""
    identity = sha256 or "".join([name, *(entry.sha256 for entry in manifest.entries)])
    version = manifest.ort.version if manifest.ort else manifest.plugins[0].version
    package = Component(name=name, version=version, bom_ref="package", hashes=_hashes(sha256))
    metadata = BomMetaData(component=package, timestamp=datetime.fromtimestamp(timestamp, UTC))
    metadata.tools.components.add(
        Component(name="multiep", version=__version__, type=ComponentType.APPLICATION, bom_ref="multiep")
    )
    parts = list({part.bom_ref.value: part for part in (*_projects(manifest), *_files(manifest))}.values())
    bom = Bom(components=parts, metadata=metadata, serial_number=uuid.uuid5(uuid.NAMESPACE_OID, identity))
    bom.register_dependency(package, parts)
    return str(JsonV1Dot6(bom).output_as_string(indent=2)) + "\n"


def _projects(manifest: Manifest) -> Iterator[Component]:
    if manifest.ort is None:
        return
    version = manifest.ort.version
    purl = PackageURL("github", "microsoft", "onnxruntime", f"v{version}")
    yield Component(
        name="onnxruntime", version=version, bom_ref="onnxruntime", purl=purl, licenses=[LicenseExpression("MIT")]
    )
    for target in manifest.targets or [manifest]:
        for name, release in target.vendor.versions.items() if target.vendor else ():
            yield Component(name=name, version=release, bom_ref=f"{name}@{release}")
        for name, download in (target.dependencies or {}).items():  # linked into the core
            where = Property(name="multiep:download", value=without_passwords(download.location))
            yield Component(
                name=name, bom_ref=f"source:{name}", hashes=_hashes(download.sha256 or None), properties=[where]
            )


def _files(manifest: Manifest) -> Iterator[Component]:
    for entry in manifest.entries:
        yield Component(
            name=entry.path,
            type=ComponentType.LIBRARY if entry.role == "library" else ComponentType.FILE,
            version=entry.version,
            bom_ref=f"file:{entry.path}",
            hashes=_hashes(entry.sha256),
            licenses=[LicenseExpression(entry.license)] if entry.license != UNKNOWN_LICENSE else [],
        )


def _hashes(sha256: str | None) -> list[HashType]:
    return [HashType(alg=HashAlgorithm.SHA_256, content=sha256)] if sha256 else []
