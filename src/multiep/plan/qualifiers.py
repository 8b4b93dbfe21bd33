"""Names the options of a build that change which machines, programs or models can use its result."""

import re
from collections.abc import Iterator
from pathlib import Path

from multiep.model.manifest import gpu_qualifier
from multiep.plan.build import BuildPlan
from multiep.util.files import sha256_of, short_digest

# Upstream's flags that leave out kernels or types, or set the oldest system.
_NARROWING = re.compile(
    r"--(minimal_build|include_ops_by_config|disable_\w*(ops|types?)|android_api|apple_deploy_target)"
)
_ARCHITECTURES = "CMAKE_CUDA_ARCHITECTURES"


def qualifiers_of(plan: BuildPlan) -> Iterator[str]:
    """Yield the words for the packages' names."""
    options, own, sdks = plan.options, plan.spec.pin, {sdk.name for sdk in plan.sdks}
    yield from (f"{kind}{name}" for kind, name in plan.pin.uses.items() if kind in sdks and name != own.uses.get(kind))
    yield from _architectures(plan)
    for flag in (switch.flag for part in plan.parts for switch in part.switches if switch.is_on):
        yield f"ops-{short_digest(plan.operator_config)[:6]}" if flag == "--reduce-ops" else flag.lstrip("-")
    if any(map(_NARROWING.match, options.upstream_flags)):
        words = (word for flag in options.upstream_flags for word in flag.split("=", 1))
        yield f"custom-{short_digest(*(sha256_of(Path(word)) if Path(word).is_file() else word for word in words))[:6]}"
    yield from (word for part in plan.parts for word in part.qualifiers)
    if plan.config == "Debug":
        yield "debug"


def architecture_lists(plan: BuildPlan) -> list[str]:
    """List each value that the command gives CMake's architectures. The last one counts."""
    return [match[1] for flag in plan.flags if (match := re.search(rf"\b{_ARCHITECTURES}[:\w]*=(.*)", flag))]


def _architectures(plan: BuildPlan) -> Iterator[str]:
    lists = architecture_lists(plan)
    if not (entries := re.findall(r"(\w+)(-real|-virtual)?", lists[-1]) if lists else []):
        return
    if (
        plan.options.cuda_archs
        or any(name.startswith(_ARCHITECTURES) for name in plan.options.defines)
        or len(lists) > 1
    ):
        compiled = {number for number, kind in entries if kind != "-virtual"}
        yield gpu_qualifier(number if number in compiled else f"{number}ptx" for number, _ in entries)
    if not plan.options.ptx or all(kind == "-real" for _, kind in entries):
        yield "no-ptx"
