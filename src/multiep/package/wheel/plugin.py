"""Lays out the wheel of a plugin EP, which suits every Python and every distribution of ONNX Runtime."""

import keyword
import sys
from graphlib import CycleError, TopologicalSorter

from multiep.audit.readers import read_binary
from multiep.model.manifest import PluginEntry
from multiep.package.archives import filled
from multiep.package.wheel.metadata import Distribution, chosen_name, file_stem, python_version, wheel_contents
from multiep.package.wheel.tags import platform_tags
from multiep.pipeline.members import Member
from multiep.pipeline.payload import Payload
from multiep.pipeline.plan import Contents, Plan
from multiep.util.errors import UsageError


def plugin_wheel(payload: Payload, plan: Plan) -> Contents:
    (plugin,) = payload.manifest.plugins
    version = plan.request.packaging.version or payload.version
    if version is None:
        raise UsageError(f"{plugin.library} states no version.", "A wheel needs one: add --package-version.")
    name = chosen_name(plan.request.packaging) or f"onnxruntime-multiep-ep-{plugin.name}"
    package = file_stem(name)
    is_taken = keyword.iskeyword(package) or package in ("onnxruntime", *sys.stdlib_module_names)
    if is_taken or not (package.isascii() and package.isidentifier()) or package.endswith("_"):
        raise UsageError(f"A plugin's wheel cannot install the package {package}.", "Choose another --wheel-name.")
    about = Distribution(
        name=name,
        version=python_version(version),
        summary=f"The plugin EP {plugin.name} for ONNX Runtime {plugin.oldest_ort} and later.",
        python_tags=("py3", "none"),
        platform_tags=platform_tags(payload.platform, [payload.folder]),
        top_level=package,
    )
    values = {"name": plugin.name, "library": plugin.library, "load_first": _load_first(payload, plugin)}
    code = filled("wheel-plugin.py.txt", **{key: ascii(value) for key, value in values.items()})
    return wheel_contents(about, payload, package, [Member(f"{package}/__init__.py", code)], plan)


def _load_first(payload: Payload, plugin: PluginEntry) -> list[str]:
    """List the libraries that no search would find, each after its own imports. A running Python cannot add a path."""
    if not plugin.needs_search_path or payload.platform.format != "elf":
        return []
    binaries = {path: read_binary(payload.sources[path]) for path in payload.paths("library") if path != plugin.library}
    imports = {
        path: [library.name for library in binary.imports]
        for path, binary in binaries.items()
        if binary and binary.is_loadable and (binary.own_name == path or binary.own_name not in binaries)
    }
    try:
        return [path for path in TopologicalSorter(imports).static_order() if path in imports]
    except CycleError:
        return list(imports)
