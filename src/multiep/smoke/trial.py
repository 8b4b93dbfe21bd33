"""Runs the smoke test: tries each EP and each plugin of a core in a process of its own."""

from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec.structs import replace

from multiep.audit.bundle import DamagedCoreError, unread_in
from multiep.model.declarations import ExecutionProvider, Platform
from multiep.model.host import Host
from multiep.model.manifest import StaticLink
from multiep.model.target import CPU
from multiep.plugin.library import Plugin, shipped_with
from multiep.smoke.core import found_core
from multiep.smoke.linked import UnlinkableError
from multiep.smoke.plugins import try_plugin
from multiep.smoke.providers import attempt_provider, judge_provider, providers_of
from multiep.smoke.report import ModelResult, ModelRun, PluginResult, ProviderResult, SmokeResult
from multiep.smoke.user_models import require_runnable, run_models
from multiep.workload.operators import NO_MODELS, Workload

DEFAULT_TIMEOUT = 120.0


def smoke_test(
    path: Path,
    host: Host,
    eps: Sequence[ExecutionProvider] = (),
    timeout: float = DEFAULT_TIMEOUT,
    search_paths: Sequence[Path] = (),
    plugins_for: Callable[[Platform], Sequence[Plugin]] = lambda platform: (),
    workload: Workload = NO_MODELS,
    link: StaticLink | None = None,
) -> SmokeResult:
    """Try the given EPs, or else all that the core has. If nothing is named, also try the plugins that ship with it."""
    require_runnable(workload)
    try:
        with found_core(path, host, search_paths, timeout, link) as core:
            named = plugins_for(core.platform) if core.platform else ()
            plugins = named or ([] if eps else shipped_with(core.binary, core.bundle))
            eps, unread = eps or providers_of(core), unread_in(core.bundle)
            tried = tuple(try_plugin(plugin, core) for plugin in plugins)
            if core.why_not_runnable:
                return replace(
                    not_run(eps, core.why_not_runnable, workload=workload), plugins=tried, not_checked=unread
                )
            attempts = [(ep, attempt_provider(core, ep)) for ep in eps]
            version = next((attempt.version for _, attempt in attempts if attempt.version), None)
            results = tuple(ProviderResult(ep.name, *judge_provider(core, ep, attempt)) for ep, attempt in attempts)
            basics = SmokeResult(version, core.runner_name, results, tried, not_checked=unread)
            return replace(basics, models=tuple(run_models(workload, core, basics, plugins)))
    except (DamagedCoreError, UnlinkableError) as error:
        return SmokeResult(None, None, (ProviderResult(CPU, "failed", error.message),))


def not_run(
    eps: Sequence[ExecutionProvider], reason: str, plugins: Sequence[Plugin] = (), workload: Workload = NO_MODELS
) -> SmokeResult:
    return SmokeResult(
        None,
        None,
        tuple(ProviderResult(ep.name, "not-run", reason) for ep in eps),
        tuple(PluginResult(plugin.name, "not-run", reason) for plugin in plugins),
        tuple(ModelResult(model.name, (ModelRun(CPU, "not-run", reason),)) for model in workload.models),
    )
