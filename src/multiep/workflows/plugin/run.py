"""Runs a model on plugins' devices, and on the CPU EP in another process for comparison."""

from pathlib import Path

from multiep.audit.findings import listed
from multiep.model.options.plugin import PluginRunOptions
from multiep.smoke.inputs import read_given
from multiep.smoke.measure import ModelDriver, on_devices
from multiep.smoke.plugins import NO_DEVICE
from multiep.smoke.report import CPU_EP, Latency, ModelRun, State, inputs_of
from multiep.util import console
from multiep.util.errors import UsageError
from multiep.workflows.plugin.core_selector import PluginTestSetup
from multiep.workflows.plugin.device_selection import select, with_pinned_options
from multiep.workflows.plugin.devices import list_devices
from multiep.workflows.plugin.run_report import RunResult


def run_model(model: Path, setup: PluginTestSetup, options: PluginRunOptions) -> RunResult:
    read_given(options)  # a bad file is refused before anything runs
    if not setup.plugins and not options.eps and not options.devices:
        raise UsageError("There is no plugin to run the model on.", "Add --plugin LIB, or a --core that ships one.")
    listing, core = list_devices(setup), setup.core

    def result(state: State, reason: str) -> RunResult:
        return RunResult.of(listing, ModelRun(model.name, state, reason))

    if not listing.ok:
        return result("failed", "a plugin does not register")
    if core.why_not_runnable:
        return result("not-run", core.why_not_runnable)
    selected = select(listing.devices, [plugin.name for plugin in listing.plugins], options)
    selected = [with_pinned_options(selection, setup.plugins) for selection in selected]
    if not selected:
        if any(plugin.registered for plugin in listing.plugins):
            return result("loaded", NO_DEVICE)
        return result("not-run", "no plugin could be registered")

    names = [selection.ep_name for selection in selected]
    plugins = [plugin for plugin, tried in zip(setup.plugins, listing.plugins, strict=True) if tried.registered]
    with ModelDriver(model, core, options, check_names=True) as driver:
        cpu = _cpu_latency(model, driver) if options.compare else None
        console.step(f"Running on {listed(names)}")
        found = driver.run(on_devices(core, plugins, selected, options, options.cpu_fallback))
        run = driver.judge(model.name, found, cpu_is_chosen=CPU_EP in names)
    if found.attempt.failure:
        return RunResult.of(listing, run, selected)
    return RunResult.of(listing, run, selected, inputs_of(found.inputs), cpu)


def _cpu_latency(model: Path, driver: ModelDriver) -> Latency | None:
    console.step("Running on the CPU EP, for comparison")
    reference = driver.run_on_cpu()
    if reference.attempt.failure:
        raise UsageError(
            f"The CPU EP cannot run {model.name}: {reference.attempt.failure}",
            "If random inputs do not suit it, give --dim or --input. If only a plugin can run it, add --no-compare.",
        )
    return reference.latency
