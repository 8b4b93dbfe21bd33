"""Runs the user's models on each EP and plugin that the smoke test could use."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from multiep.audit.findings import listed
from multiep.model import registry
from multiep.model.target import CPU
from multiep.plugin.library import Plugin
from multiep.smoke.attempt import Attempt
from multiep.smoke.core import Core
from multiep.smoke.environment import Environment
from multiep.smoke.inputs import UnfedInputError, read_given, require_fitting, require_known_names
from multiep.smoke.measure import RUNNING, Configure, Measurement, ModelDriver, Selected, on_devices
from multiep.smoke.remote import Remote
from multiep.smoke.report import ModelResult, ModelRun, SmokeResult, Verdict, inputs_of
from multiep.util import console
from multiep.util.errors import UsageError
from multiep.workload.operators import Model, Workload
from multiep.workload.releases import too_large

_UNREGISTERED = re.compile(r"(\S+):\w+\(-?\d+\) is not a registered function/op")


def require_runnable(workload: Workload) -> None:
    """Refuse what would stop the models' run. A build asks this before it compiles."""
    require_known_names([port for model in workload.models for port in model.inputs], workload.options)
    given = read_given(workload.options)
    for model in workload.models:
        require_fitting(model, given)
        if fault := too_large(model):
            raise UsageError(*fault)
        if absent := [name for name in model.weight_files if not (model.path.parent / name).is_file()]:
            fix = f"Put the model's external data in {model.path.parent}."
            raise UsageError(f"{model.name} keeps its weights in {listed(absent)}, which cannot be found.", fix)


def run_models(workload: Workload, core: Core, basics: SmokeResult, plugins: Sequence[Plugin]) -> Iterator[ModelResult]:
    """Run each model wherever the built-in one ran, and on each plugin that has a device."""
    places: dict[str, Configure | None] = {}
    for provider in (provider for provider in basics.providers if provider.name != CPU):
        places[provider.name] = partial(_on_provider, core, provider.name) if provider.state == "ran" else None
    for plugin, result in zip(plugins, basics.plugins, strict=True):
        selected = [Selected([device], plugin.options.get(device.type, {})) for device in result.devices[:1]]
        configure = on_devices(core, [plugin], selected, workload.options)
        places[f"plugin {plugin.name}"] = configure if selected and result.state != "failed" else None
    cpu = next((provider for provider in basics.providers if provider.name == CPU), None)
    for model in workload.models:
        console.step(f"Running {model.name}")
        if cpu and cpu.state == "not-run":  # an emulator falls short, which is no fault of the model's
            yield ModelResult(model.name, (ModelRun(CPU, cpu.state, cpu.reason),))
        else:
            yield _run_model(model, workload, core.ready_for(plugins), places)


def _run_model(model: Model, workload: Workload, core: Core, places: Mapping[str, Configure | None]) -> ModelResult:
    with ModelDriver(model.path, core, workload.options) as driver:
        try:
            reference = driver.run_on_cpu()
        except UnfedInputError as error:
            return ModelResult(model.name, (ModelRun(CPU, "loaded", f"its session opens. {error.message}"),))
        if reference.attempt.failure:
            return ModelResult(model.name, (ModelRun(CPU, *_why_the_cpu_failed(model, reference)),))
        runs = [
            driver.judge(name, driver.run(configure))
            if configure
            else ModelRun(name, "not-run", "it did not run the built-in model here")
            for name, configure in places.items()
        ]
        return ModelResult(model.name, (driver.judge(CPU, reference), *runs), inputs_of(reference.inputs))


def _on_provider(core: Core, name: str, remote: Remote, attempt: Attempt) -> tuple[Environment, int]:
    """Add an EP and then those that it implies, which an application puts between it and the CPU."""
    environment, known = Environment(remote, core.binary, attempt), registry.providers()
    options = environment.session_options(cpu_fallback=True)
    for ep in (name, *known[name].implies):
        environment.add_provider(options, known[ep])
    return environment, options


def _why_the_cpu_failed(model: Model, reference: Measurement) -> Verdict:
    failure = reference.attempt.failure or ""
    unregistered, custom = _UNREGISTERED.search(failure), [op for op in model.operators if op.is_custom]
    if unregistered and any(operator.domain == unregistered[1] for operator in custom):
        return Verdict("not-run", f"the application must register its custom operators: {listed(map(str, custom))}")
    if reference.attempt.error and reference.attempt.stage == RUNNING:
        return Verdict("failed", f"{failure}. If the inputs do not suit the model, give --dim or --input")
    return Verdict("failed", failure)
