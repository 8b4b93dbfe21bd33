"""Records how a core was built, for the manifest."""

import re
from collections.abc import Mapping
from typing import Any

from multiep.acquire.cache import Cache
from multiep.acquire.source import describe_download
from multiep.compile.kernels import compiled_kernels
from multiep.model.manifest import Provenance, Release, SdkVersions, Source
from multiep.model.options.build import last_value
from multiep.plan.build import BuildPlan
from multiep.plan.qualifiers import qualifiers_of
from multiep.util.passwords import without_password

_PATH = re.compile(
    r"""
    (?P<before> (?:^|[=;,\s"']) (?:-[A-Za-z]+|file://)? (?=/[^/\s;,:]+/) | (?=[A-Za-z]:[\\/](?![\\/])|\\\\\w) )
    # It may hold spaces, so it runs on to the next option, such as -O2 or /O2.
    (?: (?![ ,]-|\ /\w+(?![\w/])) [^;"'] )+
    """,
    re.VERBOSE,
)


def of_build(plan: BuildPlan, source: Mapping[str, Any], toolchain: Mapping[str, str], cache: Cache) -> Provenance:
    folders = {
        "source": plan.source.folder.as_posix(),
        "build": plan.build_folder.as_posix(),
        **{tree.name: tree.folder.as_posix() for tree in plan.dependencies},
        **{name: sdk.folder for name, sdk in plan.host.sdks.items()},
    }
    is_reduced = last_value(plan.flags, "--include_ops_by_config") is not None
    described = {key: without_paths(value, {}) if key == "repo" else value for key, value in source.items()}
    return Provenance(
        origin="source",
        ort=Release(pin=plan.ort, version=described.pop("version")),
        source=Source.of(described),
        dependencies={
            tree.name: Source.of(describe_download(tree.pin.download, cache), patches=tree.pin.patches)
            for tree in plan.dependencies
            if tree.pin.download
        },
        departures=plan.pin.departures,
        sdks={
            name: SdkVersions(pinned=plan.pin.uses.get(name), used=sdk.facts.get("version"))
            for name, sdk in plan.host.sdks.items()
        },
        flags=tuple(without_paths(flag, folders) for flag in plan.flags if flag != "--allow_running_as_root"),
        toolchain={"host": plan.host.platform, **toolchain},
        kernels=compiled_kernels(plan.build_folder / plan.config) if is_reduced else None,
        build_qualifiers=tuple(qualifiers_of(plan)),
    )


def without_paths(text: str, folders: Mapping[str, str]) -> str:
    """Put each known folder's name in its place and `<path>` in that of other absolute paths, and drop passwords."""
    for name, folder in sorted(folders.items(), key=lambda item: -len(item[1])):
        text = re.sub(rf"(?<![\w>/]){re.escape(folder)}(?![^/\\])", f"<{name}>", text)
    return _PATH.sub(r"\g<before><path>", without_password(text))
