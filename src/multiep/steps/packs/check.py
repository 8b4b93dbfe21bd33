"""Refuses a `--packs` that cannot work."""

from pathlib import Path

from multiep.model.options.package import check_id, pack_id
from multiep.model.pack_index import PackIndex, read_index
from multiep.model.target import Target
from multiep.nvidia.packs import pack_name, packed_providers
from multiep.package.output_folder import check_output_folder
from multiep.pipeline.plan import Plan
from multiep.util import console
from multiep.util.errors import UsageError


def base_of(target: Target) -> Target:
    return Target.of(target.platform, set(target.eps) - {ep.name for ep in packed_providers(target)})


def check_packs(plan: Plan) -> None:
    if len(plan.targets) > 1:
        raise UsageError("--packs takes one target at a time.", "Run it for each. Packs of one base share an --out.")
    (planned,), options = plan.targets, plan.request.packaging
    target = planned.target
    assert target
    if planned.origin.is_static:
        raise UsageError("A pack goes beside a shared core, and this one is static.", "Leave out --packs or --static.")
    if not (packed := packed_providers(target)):
        fix = "Leave out --packs, or add cuda or tensorrt to the target."
        raise UsageError(f"A pack holds the CUDA stack, and {target.name} has none.", fix)
    for ep in (ep for ep in packed if not ep.library):
        raise UsageError(f"{ep.title} is compiled into the core, so it cannot go into a pack.", "Leave out --packs.")
    if options.id:
        name = pack_name("cuNN", [ep.name for ep in packed], planned.criteria.gpus)
        check_id(pack_id(options.id, name), "with-vendor")
    check_output_folder(plan.folder)
    if index := read_index(plan.folder):
        require_same_release(index, target, planned.origin.version, plan.folder)
    console.step(_describe_split(target, plan.folder))


def _describe_split(target: Target, folder: Path) -> str:
    """Say what goes where."""
    base, index = base_of(target), read_index(folder)
    pack = " and ".join(ep.title for ep in packed_providers(target))
    if index:
        return f"note: --packs adds a pack with {pack} to the index in {folder}, whose base is {index.base.target}."
    return f"note: --packs writes the base {base.name} and a pack with {pack} into {folder}."


def require_same_release(index: PackIndex, target: Target, version: str | None, folder: Path) -> None:
    if index.platform != target.platform.name:
        raise unsuited(folder, f"it is for {index.platform}, and this pack is for {target.platform.name}")
    if version not in (None, index.ort):
        raise unsuited(folder, f"it is of ONNX Runtime {index.ort}, and this pack is of {version}")


def unsuited(folder: Path, reason: str) -> UsageError:
    return UsageError(
        f"This pack does not suit the base in {folder}: {reason}.",
        "Make the pack from the base's own release and build flags. For a new base, move that folder away or choose "
        "another --out.",
    )
