"""Tries each EP of a core in a process of its own, and says what the outcome proves."""

import re
from collections.abc import Sequence
from pathlib import Path

from multiep import registry
from multiep.declare import ExecutionProvider, Platform
from multiep.errors import UsageError
from multiep.host import Host
from multiep.inspect.audit import audit, opened
from multiep.inspect.bundle import Bundle
from multiep.inspect.facts import Binary
from multiep.inspect.suppliers import VENDOR
from multiep.smoke import model
from multiep.smoke.native import Attempt, attempt
from multiep.smoke.report import ProviderResult, SmokeResult

DEFAULT_TIMEOUT = 120.0
_NO_KERNELS = "nodes that are assigned to the default CPU EP"
_LOAD_FAILURE = re.compile(r"Failed to load (shared )?library|LoadLibrary failed|Error loading")


def smoke_test(
    path: Path, host: Host, eps: Sequence[ExecutionProvider] = (), timeout: float = DEFAULT_TIMEOUT
) -> SmokeResult:
    """Try the given EPs, or else all that the core has."""
    with opened(path) as contents:
        bundle = Bundle(contents)
        core = _core_of(bundle, path, host)
        if core is None:
            file, damage = next(iter(bundle.damaged.items()))
            return SmokeResult(None, None, (ProviderResult("cpu", "failed", f"{file.name}: {damage}"),))
        platform = _platform_of(core, host)
        eps = eps or _providers_of(core, platform)
        if platform is None or platform.name != host.platform:
            what = platform.name if platform else f"{core.format} {core.arch}"
            return not_run(eps, f"this host is {host.platform} and cannot run {what} code")

        attempts = [(ep, attempt(core.path, ep, timeout)) for ep in eps]
        version = next((each.version for _, each in attempts if each.version), None)
        return SmokeResult(version, "native", tuple(_judge(ep, each, core, platform) for ep, each in attempts))


def not_run(eps: Sequence[ExecutionProvider], reason: str) -> SmokeResult:
    return SmokeResult(None, None, tuple(ProviderResult(ep.name, "not-run", reason) for ep in eps))


def _core_of(bundle: Bundle, path: Path, host: Host) -> Binary | None:
    cores = [binary for binary in bundle.binaries if binary.is_core]
    if not cores:
        if bundle.damaged:
            return None
        raise UsageError(f"{path} holds no ONNX Runtime core.", "Name onnxruntime's own library, or its folder.")
    # An output folder has the core twice; the full bundle is the one to try.
    cores = [core for core in cores if core.path.parent.name == "native"] or cores
    cores = [core for core in cores if (on := _platform_of(core, host)) and on.name == host.platform] or cores
    if len({core.path.parent for core in cores}) > 1:
        listed = "\n".join(f"  {bundle.label(core.path)}" for core in cores)
        raise UsageError(f"{path} holds several cores:\n{listed}", "Name the folder of one.")
    return cores[0]


def _platform_of(core: Binary, host: Host) -> Platform | None:
    fitting = filter(core.is_for, registry.platforms().values())
    return min(fitting, key=lambda each: each.name != host.platform, default=None)


def _provider_file(ep: ExecutionProvider, core: Binary, platform: Platform | None) -> Path | None:
    return core.path.with_name(platform.library(ep.library)) if ep.library and platform else None


def _providers_of(core: Binary, platform: Platform | None) -> list[ExecutionProvider]:
    """A core may export an EP whose provider is not shipped, and that is no fault."""
    return [
        ep
        for ep in sorted(registry.providers().values(), key=lambda ep: ep.name != "cpu")
        if ep.name == "cpu"
        or (ep.export in core.exports and ((file := _provider_file(ep, core, platform)) is None or file.exists()))
    ]


def _judge(ep: ExecutionProvider, outcome: Attempt, core: Binary, platform: Platform) -> ProviderResult:
    if outcome.crash:
        return ProviderResult(ep.name, "failed", f"{outcome.crash} while {outcome.stage}")
    if outcome.error is None:
        if outcome.output is None:
            return ProviderResult(ep.name, "failed", f"the process ended while {outcome.stage}")
        if model.is_correct(outcome.output):
            return ProviderResult(ep.name, "ran")
        return ProviderResult(ep.name, "failed", f"wrong numbers: {outcome.output}, expected {model.EXPECTED}")
    if ep.export not in core.exports:
        return ProviderResult(ep.name, "failed", f"{core.path.name} was built without {ep.title}")
    if ep.no_device and re.search(ep.no_device, outcome.error):
        return ProviderResult(ep.name, "loaded", "this machine has no device or driver for it")
    if _NO_KERNELS in outcome.error and any(ep.name in other.implies for other in _providers_of(core, platform)):
        return ProviderResult(ep.name, "loaded", "it is the minimal build, which has no kernels of its own")
    if _LOAD_FAILURE.search(outcome.error) and (absent := _absent_runtimes(ep, outcome.error, core, platform)):
        return ProviderResult(ep.name, "not-run", f"its vendor runtime is absent: {', '.join(absent)}")
    return ProviderResult(ep.name, "failed", f"{outcome.error} (while {outcome.stage})")


def _absent_runtimes(ep: ExecutionProvider, error: str, core: Binary, platform: Platform) -> list[str]:
    """The vendor runtimes that explain a load failure. There are none if the bundle itself is at fault."""
    file = _provider_file(ep, core, platform)
    if file is None or not file.is_file():
        return []
    inspection = audit(file)
    absent = [each for each in inspection.requires if each.kind == VENDOR]
    # glibc names the library that it missed. Windows gives error 126 and no name.
    named = platform.format == "pe" or any(name in error for each in absent for name in each.libraries)
    return [each.name for each in absent] if inspection.ok and named else []
