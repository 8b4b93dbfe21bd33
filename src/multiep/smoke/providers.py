"""Runs the built-in model on one of a core's own EPs, and says what the outcome proves."""

import re
from contextlib import suppress
from pathlib import Path

from multiep.audit.build_info import is_built_with
from multiep.audit.criteria import Criteria
from multiep.audit.inspection import audit
from multiep.audit.readers import read_binary
from multiep.audit.resolved import ResolvedBundle
from multiep.binary.raw import DamagedError
from multiep.model import registry
from multiep.model.declarations import ExecutionProvider
from multiep.model.target import CPU
from multiep.smoke.attempt import ADDING, NO_KERNELS, Attempt
from multiep.smoke.core import Core
from multiep.smoke.driver import may_have_died_without, stand_in
from multiep.smoke.environment import CANNOT_ADD, Environment
from multiep.smoke.load_failure import judge_load_failure
from multiep.smoke.model import DENSE
from multiep.smoke.remote import Remote
from multiep.smoke.report import Verdict
from multiep.smoke.session import Session

_NOT_BUILT = re.compile(r"is not (enabled|supported) in this build")


def providers_of(core: Core) -> list[ExecutionProvider]:
    """List a core's EPs, the CPU first. It may export one that is not shipped, and load one that it does not export."""
    others = dict(registry.providers())
    cpu = others.pop(CPU)
    return [cpu, *(ep for ep in others.values() if _has_provider(core, ep))]


def attempt_provider(core: Core, ep: ExecutionProvider, driver: Path | None = None) -> Attempt:
    """Run the built-in model without CPU fallback. `driver` is loaded first, and the provider then finds it by name."""

    def steps(remote: Remote, attempt: Attempt) -> None:
        environment = Environment(remote, core.binary, attempt)
        # The core delay-loads these only once it has a device, and "loaded" must hold for them too.
        for delayed in (imported.name for imported in core.binary.imports if imported.delayed):
            if any(rule.pattern.lower() == delayed.lower() for rule in ep.artifacts):
                attempt.stage = f"loading {delayed}"
                remote.open(core.binary.path.with_name(delayed))
        if driver:
            attempt.stage = f"loading a stand-in for {driver.name}"
            remote.open(driver)
        options = environment.session_options(cpu_fallback=ep.name == CPU)
        environment.ort.call("SetIntraOpNumThreads", options, 1)
        environment.add_provider(options, ep)
        attempt.stage = "creating the session"
        session = Session(environment.ort, environment.pointer, options, DENSE.encoded())
        attempt.stage = "running the model"
        session.check(DENSE)
        attempt.stage = "shutting down"
        session.close()
        environment.close()

    return core.attempt(steps)


def judge_provider(core: Core, ep: ExecutionProvider, attempt: Attempt) -> Verdict:
    return _retry_with_stand_in(core, ep, attempt) or _judge(core, ep, attempt)


def _retry_with_stand_in(core: Core, ep: ExecutionProvider, attempt: Attempt) -> Verdict | None:
    """Try again with a stand-in driver, if this machine's lack of a driver may be what ended the attempt."""
    driver = ep.eager_driver
    file = driver.files.get(core.platform.os) if driver and core.platform else None
    if not (driver and file and may_have_died_without(driver, file, attempt, core)):
        return None
    cause = f"this machine has no {file}, and the provider of {attempt.version} cannot load without one"
    with stand_in(driver, file, core.runner) as library:
        if library is None:
            is_sound = audit(core.binary.path.parent, Criteria(search_paths=core.search_paths)).ok
            return Verdict("not-run", f"{cause}; with gcc on PATH it is tried with a stand-in") if is_sound else None
        verdict = _judge(core, ep, attempt_provider(core, ep, library))
    return Verdict("loaded", f"with a stand-in driver: {cause}") if verdict.state == "loaded" else verdict


def _judge(core: Core, ep: ExecutionProvider, attempt: Attempt) -> Verdict:
    if not attempt.failure:
        return Verdict("ran")
    if (error := attempt.error) and not attempt.crash:
        is_loaded = not attempt.stage.startswith("loading")
        has_it = is_built_with(core.binary, ep)
        says_so = (ep.export and ep.export in error) or _NOT_BUILT.search(error)
        if is_loaded and not has_it and (says_so or (has_it is False and not ep.library)):
            return Verdict("failed", f"{core.binary.path.name} was built without {ep.title}")
        if CANNOT_ADD in error:
            return Verdict("not-run", CANNOT_ADD)
        if is_loaded and ep.no_device and re.search(ep.no_device, f"{error} {attempt.log}"):
            return Verdict("loaded", "this machine has no device or driver for it")
        if NO_KERNELS in error and any(ep.name in other.implies for other in providers_of(core)):
            return Verdict("loaded", "it is the minimal build, which has no kernels of its own")
    loading = _provider_file(core, ep) if attempt.stage == ADDING else None
    return judge_load_failure(core, attempt, loading) or Verdict("failed", attempt.failure)


def _provider_file(core: Core, ep: ExecutionProvider) -> Path | None:
    """Return where the EP's own library belongs, whether or not it is there."""
    if not ep.library or not core.platform:
        return None
    file = core.binary.path.with_name(core.platform.library(ep.library))
    siblings = file.parent.glob("*") if core.platform.format == "pe" else ()
    return next((sibling for sibling in siblings if sibling.name.lower() == file.name), file)


def _has_provider(core: Core, ep: ExecutionProvider) -> bool:
    """Say whether to try this EP. A damaged library is tried, and a plugin with its name is tried as a plugin."""
    if (file := _provider_file(core, ep)) is None:
        described = ResolvedBundle(bundle=core.bundle, criteria=Criteria(), loads=())
        return bool(is_built_with(core.binary, ep)) and not described.is_left_out(core.binary, ep)
    binary = None
    with suppress(DamagedError, OSError):
        binary = read_binary(file)
    return file.exists() and not (binary and binary.ep_kind == "pure")
