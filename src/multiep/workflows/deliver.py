"""What `build`, `bundle`, `package` and `plugin package` are asked to deliver.

All four stage their files as a `Payload`, check it with `verify_staged` and hand it to `write_packages`.
"""

import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from multiep.acquire.cache import Cache
from multiep.audit.bundle import Unread
from multiep.audit.summary import Telemetry
from multiep.model.layout import Layout
from multiep.model.payload import Payload
from multiep.model.target import Target
from multiep.package.archives import archive_members
from multiep.package.write import PackageRequest, write_packages
from multiep.plugin.spec import PluginSpec
from multiep.stage.publish import check_destination, fresh_output


@dataclass(frozen=True, kw_only=True)
class Delivery(PackageRequest):
    out: Path
    cache: Cache
    plugins: Sequence[PluginSpec] = ()
    why_no_smoke: str | None = None
    prune_gpu_code: bool = False  # for the GPUs of the criteria


@dataclass(frozen=True)
class Packaged:
    """The result of `package`, with the core's version, or of `plugin package`, with the plugin's name."""

    packages: Sequence[Path]
    folders: Sequence[Path]  # with `--format none`, what the archives would have held
    version: str | None = None
    name: str | None = None
    not_checked: Sequence[Unread] = ()  # what could not be read in the given folders, and so was left out
    telemetry: Sequence[Telemetry] = ()

    def to_json(self) -> dict[str, Any]:
        core = {"version": self.version, "telemetry": list(map(asdict, self.telemetry))}
        subject = {"name": self.name} if self.name else core
        paths = {"packages": list(map(str, self.packages)), "folders": list(map(str, self.folders))}
        unread = {"not_checked": list(map(asdict, self.not_checked))} if self.not_checked else {}
        return {"schema": 1, "ok": True, **subject, **paths, **unread}

    def to_text(self) -> str:
        return "\n".join(map(str, [*self.packages, *self.folders]))


def deliver(payloads: Sequence[Payload], delivery: Delivery) -> Packaged:
    """Write verified payloads into the delivery's folder: as packages, or with no format each as a folder."""
    folders = [] if delivery.formats else [_write_folder(payload, delivery) for payload in payloads]
    return Packaged(write_packages(delivery.out, payloads, delivery), folders)


def _write_folder(payload: Payload, delivery: Delivery) -> Path:
    folder = delivery.out / payload.name
    final = Layout(folder, payload.target or Target(payload.platform, ()))
    check_destination(final)
    with fresh_output(final) as fresh:
        for member in archive_members(payload, delivery.pins, with_links=sys.platform != "win32")[0]:
            member.write_to(fresh.root)
    return folder
