"""Registers a plugin EP in a process of its own, runs a model on each of its devices, and says what that proves."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from multiep.audit.facts import Binary, too_old
from multiep.plugin.library import Plugin, read_plugin
from multiep.smoke.attempt import NO_KERNELS, Attempt
from multiep.smoke.core import Core
from multiep.smoke.environment import PluginEnvironment
from multiep.smoke.load_failure import judge_load_failure
from multiep.smoke.model import DENSE, MUL
from multiep.smoke.remote import RefusedError, Remote
from multiep.smoke.report import Device, PluginResult, Verdict
from multiep.smoke.session import Session
from multiep.util.errors import UsageError

NO_DEVICE = "registered, but no device here"
_NO_DRIVER = re.compile(r"Failed to get a WebGPU adapter")


@dataclass
class _Progress:
    devices: Sequence[Device] | None = None  # None until the plugin is registered
    ran: list[str] = field(default_factory=list)


def try_plugin(plugin: Plugin, core: Core, *, run: bool = True) -> PluginResult:
    """Register the plugin and, with `run`, run a built-in model. A fault that its file shows fails on any host."""
    if fault := _fault(plugin, core.binary):
        return PluginResult(plugin.name, "failed", fault)
    core = core.ready_for([plugin])
    if core.why_not_runnable:
        return PluginResult(plugin.name, "not-run", core.why_not_runnable)
    progress = _Progress()

    def steps(remote: Remote, attempt: Attempt) -> None:
        environment = PluginEnvironment(remote, core.binary, attempt)
        progress.devices = environment.register(plugin)
        for device in progress.devices if run else ():
            if operators := _run_on(device, plugin, environment, attempt):
                progress.ran.append(f"{operators} with {device.title}")
        environment.close()

    attempt = core.attempt(steps)
    verdict = _failure(plugin, core, attempt, progress) if attempt.failure else _success(progress, run)
    return PluginResult(plugin.name, *verdict, progress.devices is not None, tuple(progress.devices or ()))


def no_driver(error: str | None) -> str | None:
    """Recognise the error of a plugin that offers a GPU, and finds only in a session that it has no driver for it."""
    said = _NO_DRIVER.search(error or "")
    return f"registered, but no device here has a driver that it can use: {said[0]}" if said else None


def _fault(plugin: Plugin, core: Binary) -> str | None:
    try:
        binary = read_plugin(plugin.library)
    except UsageError as error:
        return f"{error.message} {error.fix}"
    name = plugin.library.name
    if not binary.fits(core):
        kinds = [f"{library.os or library.format} {library.arch}" for library in (binary, core)]
        return f"{name} is for {kinds[0]}, and the core for {kinds[1]}. Use a build for the core's platform."
    if message := too_old(next(iter(core.ort.releases), plugin.oldest_ort), name, plugin.oldest_ort):
        return f"{message} Use a later core."
    if binary.ep_kind == "hybrid" and binary.path.parent != core.path.parent:
        return f"{name} is also a provider, and so works only with the core of its own build. Use the core beside it."
    return None


def _run_on(device: Device, plugin: Plugin, environment: PluginEnvironment, attempt: Attempt) -> str | None:
    """Run the first built-in model that the device takes whole, and return its title."""
    for model in (DENSE, MUL):
        options = environment.session_options(cpu_fallback=False)
        environment.add_devices(options, [device], plugin.options.get(device.type, {}))
        attempt.stage = f"creating a session with {device.title}"
        try:
            session = Session(environment.ort, environment.pointer, options, model.encoded())
        except RefusedError as error:
            if NO_KERNELS not in str(error):
                raise
            environment.ort.release("SessionOptions", options)
            environment.ort.remote.forget_log()
            continue
        attempt.stage = f"running {model.title} with {device.title}"
        session.check(model)
        attempt.stage = "releasing the session"
        session.close()
        return model.title
    return None


def _success(progress: _Progress, run: bool) -> Verdict:
    if progress.ran:
        return Verdict("ran", f"{'; '.join(progress.ran)}, without CPU fallback")
    if not progress.devices:
        return Verdict("loaded", NO_DEVICE)
    return Verdict("loaded", "registered, and takes neither test model whole" if run else "registered")


def _failure(plugin: Plugin, core: Core, attempt: Attempt, progress: _Progress) -> Verdict:
    if not attempt.crash and (reason := no_driver(attempt.error)):
        return Verdict("loaded", reason)
    loading = plugin.library if progress.devices is None else None
    return judge_load_failure(core, attempt, loading) or Verdict("failed", attempt.failure)
