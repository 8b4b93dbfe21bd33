"""Reads what a maker's package holds: its cores, their EPs, and the vendor releases that the providers ask for."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from multiep.acquire.cache import Cache
from multiep.audit.build_info import is_built_with, library_names
from multiep.audit.facts import Binary
from multiep.audit.readers import read_binary
from multiep.binary.raw import DamagedError
from multiep.model import registry
from multiep.model.declarations import ExecutionProvider, Platform, VendorRuntime
from multiep.model.pins import Download, GpuCode, Published
from multiep.model.target import CPU
from multiep.util.errors import ToolError
from multiep.util.files import walk_files
from multiep.util.library_names import split_name
from multiep.util.scratch import scratch_folder
from multiep.util.unpack import unpack

_CORE = "onnxruntime"


@dataclass(frozen=True)
class PackageContents:
    """What one package has for one platform."""

    published: Published
    release: str | None  # as its core states it
    refusals: frozenset[str]
    runtimes: dict[str, str]  # a kind of pin -> the release that the providers are bound to, such as `13`


def read_package(download: Download, cache: Cache) -> list[PackageContents]:
    """Unpack only the cores and providers, into a temporary folder, and read them."""
    stems = {_CORE, *(ep.library for ep in registry.providers().values())}
    entries: list[PurePosixPath] = []

    def is_read(entry: str) -> bool:
        entries.append(PurePosixPath(entry))
        return split_name(entry).stem in stems

    with scratch_folder() as scratch:
        unpack(cache.path_of(download), scratch, is_read)
        try:
            binaries = [binary for path in walk_files(scratch) if (binary := read_binary(path))]
        except DamagedError as error:
            raise ToolError(f"A library in {download.file_name} is damaged: {error}.") from error
        notices = min((entry.parent for entry in entries if entry.name == "LICENSE"), key=_depth, default=None)
        found = {}
        for core in (binary for binary in binaries if binary.is_core):
            folder = PurePosixPath(core.path.parent.relative_to(scratch).as_posix())
            beside = [binary for binary in binaries if binary.path.parent == core.path.parent]
            names = [entry.name for entry in entries if entry.parent == folder]
            for platform in filter(core.is_for, registry.platforms().values()):
                eps = dict(_eps(core, beside, platform))
                providers = [provider for provider in eps.values() if provider]
                runtimes = list(dict.fromkeys(runtime for ep in eps for runtime in ep.runtimes))
                code = next((provider.gpu_code for ep, provider in eps.items() if provider and ep.has_gpu_code), None)
                published = Published(
                    platform=platform.name,
                    eps=tuple(sorted(ep.name for ep in eps)),
                    folder=str(folder),
                    download=download,
                    notices=str(notices) if notices and notices.parts else None,
                    carries=tuple(runtime.pin for runtime in runtimes if _of_runtime(runtime, names)),
                    commit=core.ort.commit,
                    gpu_code=GpuCode(code.sass, code.ptx, code.ptx_isa) if code else None,
                )
                release = next(iter(core.ort.releases), None)
                found[platform.name] = PackageContents(
                    published, release, core.ort.refusals, dict(_releases(runtimes, providers))
                )
    return list(found.values())


def _depth(folder: PurePosixPath) -> int:
    return len(folder.parts)


def _eps(
    core: Binary, beside: Sequence[Binary], platform: Platform
) -> Iterator[tuple[ExecutionProvider, Binary | None]]:
    """Yield each EP that the core can use, with its provider library, or None if it is inside the core."""
    for ep in (ep for ep in registry.providers().values() if ep.name != CPU and ep.runs_on(platform.name)):
        if ep.library:
            yield from ((ep, binary) for binary in beside if binary.path.name == platform.library(ep.library))
        elif is_built_with(core, ep):
            yield ep, None


def _releases(runtimes: Sequence[VendorRuntime], providers: Sequence[Binary]) -> Iterator[tuple[str, str]]:
    """Yield each runtime's release, from the providers' imports, or else from the names that they open on demand."""
    imported = [library.name for provider in providers for library in provider.imports]
    for runtime in runtimes:
        names = _of_runtime(runtime, imported) or _of_runtime(
            runtime, [name for provider in providers for name in sorted(library_names(provider))]
        )
        if release := next(filter(None, (runtime.release_of(split_name(name)) for name in names)), None):
            yield runtime.pin, release


def _of_runtime(runtime: VendorRuntime, names: Sequence[str]) -> list[str]:
    return [name for name in names if re.fullmatch(runtime.pattern, name.lower())]
