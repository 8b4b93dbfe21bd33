"""Lays out the wheel of a core: upstream's Python package, with all the target's libraries in its `capi` folder."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from multiep.audit.bundle import LIBRARY_NAME
from multiep.model.binding import Binding
from multiep.model.declarations import ArtifactRule
from multiep.model.manifest import FileEntry
from multiep.model.target import CPU, Target
from multiep.nvidia.sdks import CUDA, uses_cuda
from multiep.package.archives import TEMPLATES
from multiep.package.wheel.extras import requirements_of, vendor_wheels
from multiep.package.wheel.metadata import Distribution, chosen_name, python_version, wheel_contents
from multiep.package.wheel.tags import platform_tags
from multiep.pipeline.members import Member
from multiep.pipeline.payload import Payload
from multiep.pipeline.plan import Contents, Plan
from multiep.util.files import walk_files
from multiep.util.versions import leading, major

PACKAGE, LIBRARIES = "onnxruntime", "onnxruntime/capi"
# Every release imports `_ld_preload` before its module, and a package comes before a file of the same name. So this
# still runs when another distribution has overwritten all of upstream's files.
_STARTUP = f"{LIBRARIES}/_ld_preload/__init__.py"
_SCRIPT = "onnxruntime_test"


def core_wheel(payload: Payload, target: Target, binding: Binding, plan: Plan) -> Contents:
    eps = [ep.name for ep in target.providers if ep.name != CPU]
    plugins = [f"plugin-{plugin.name}" for plugin in payload.manifest.plugins]
    qualifiers = [word for word in payload.qualifiers if not word.startswith("glibc")]  # the platform tag has that
    name = chosen_name(plan.request.packaging) or "-".join(["onnxruntime-multiep", *eps, *plugins, *qualifiers])
    inside = payload.manifest.vendor.versions if payload.manifest.vendor else {}
    wheels = vendor_wheels(target, binding.sdk_versions, plan.pins)
    wheels = {kind: downloads for kind, downloads in wheels.items() if kind not in inside}
    code = [*_upstream_files(binding), *_own_files(name, payload, target, binding, wheels)]
    has_script = any(member.name == f"{PACKAGE}/tools/{_SCRIPT}.py" for member in code)
    titles = ", ".join(ep.title for ep in target.providers)
    about = Distribution(
        name=name,
        version=python_version(plan.request.packaging.version or str(payload.version)),
        summary=f"ONNX Runtime {payload.version} with {titles}. Not published by Microsoft.",
        python_tags=binding.interpreter.tags,
        platform_tags=platform_tags(payload.platform, [payload.folder, binding.module], binding.glibc),
        top_level=PACKAGE,
        requirements=[*binding.requirements, *requirements_of(wheels)],
        extras=list(wheels),
        scripts={_SCRIPT: f"{PACKAGE}.tools.{_SCRIPT}:main"} if has_script else {},
    )
    return wheel_contents(about, _with_binding(payload, binding), LIBRARIES, code, plan)


def _with_binding(payload: Payload, binding: Binding) -> Payload:
    """Add the module, and the libraries that only a wheel ships."""
    files = [(ArtifactRule(file.name), file) for file in (binding.module, binding.bridge) if file]
    lacking = {name for requirement in payload.manifest.requires or () for name in requirement["libraries"]}
    if carried := lacking.intersection(file.name for _, file in binding.carried):
        files += binding.carried
        left = (
            each | {"libraries": sorted({*each["libraries"]} - carried)} for each in payload.manifest.requires or ()
        )
        payload = payload.described(requires=tuple(left))
    for rule, file in files:
        path = file.name if rule.role == "library" else f"licenses/{rule.pattern}"
        if path not in payload.sources:
            payload = payload.with_files([FileEntry.of(path, file, rule.role, rule.license)], file.parent)
            payload = replace(payload, sources={**payload.sources, path: file})
    return payload


def _upstream_files(binding: Binding) -> Iterator[Member]:
    """Yield the package without its binaries. Those are the staged ones, which have passed the checks."""
    for file in walk_files(binding.package):
        path = file.relative_to(binding.package.parent)
        if not (LIBRARY_NAME.fullmatch(file.name) or file.suffix in (".pyc", ".pdb") or file.is_symlink()):
            yield Member(path.as_posix(), file)


def _own_files(
    name: str, payload: Payload, target: Target, binding: Binding, extras: Collection[str]
) -> Iterator[Member]:
    """Yield the file that upstream's setup script would write, and ours that runs at import."""
    facts: dict[str, object] = {"package_name": name, "__version__": payload.version}
    if uses_cuda(target):  # `onnxruntime.preload_dlls` chooses its libraries by this
        facts["cuda_version"] = leading(binding.sdk_versions[CUDA], 2)
    if CUDA in extras:
        facts["cuda_extra"] = major(binding.sdk_versions[CUDA])
    if payload.manifest.vendor or payload.manifest.plugins:
        facts["library_folders"] = list(dict.fromkeys(["", *payload.manifest.search_paths]))
    lines = "".join(f"{key} = {value!r}\n" for key, value in facts.items())
    yield Member(f"{LIBRARIES}/build_and_package_info.py", lines.encode())
    yield Member(_STARTUP, TEMPLATES / "wheel-startup.py.txt")
