"""Drives a CUDA provider's host code on the stand-ins, where the machine has no GPU for it.

That finds a core and a provider which do not fit each other. It proves nothing more, so it can only lower a state.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from msgspec import structs

from multiep.audit.facts import Binary
from multiep.audit.suppliers import vendor_of
from multiep.core.declarations import ExecutionProvider
from multiep.core.errors import MultiepError, reason_of
from multiep.nvidia.support import gpu_names
from multiep.run.attempt import Attempt, plain_error
from multiep.run.builtin_models import DENSE, GENERATION, INPUT, BuiltInModel
from multiep.run.core import Core
from multiep.run.ortapi import Environment, Session
from multiep.run.remote import RefusedError, Remote
from multiep.run.report import ProviderResult, StandInRun
from multiep.run.stand_ins import NO_COMPILER, PretendedMachine, stand_ins_for, why_no_stand_ins

_MODELS = (DENSE, *GENERATION)
_USUAL_GPU = 86


def with_stand_in_runs(result: ProviderResult, core: Core, ep: ExecutionProvider, provider: Binary) -> ProviderResult:
    """Add what happens on the stand-ins to the result of an EP that did not run. A crash makes it a failure."""
    runs: list[StandInRun] = []
    refusals: list[str] = []
    try:
        attempt = _on_stand_ins(core, ep, provider).attempt(partial(_drive, core, ep, runs, refusals))
    except (MultiepError, OSError) as error:  # no fault of the package's
        attempt = Attempt(error=error.message if isinstance(error, MultiepError) else reason_of(error))
    if attempt.crash or not (attempt.finished or attempt.error):
        runs += [StandInRun(model.title, "crashed") for model in _MODELS if attempt.stage.endswith(model.title)]
        reason = f"on stand-ins for NVIDIA's libraries, {attempt.failure}"
        return structs.replace(result, state="failed", reason=reason, stand_ins=_all(runs))
    said = _summary(runs, refusals) if runs else f"Not tried on stand-ins: {_brief(attempt.error or '')}"
    reason = f"{(result.reason or '').rstrip('.')}. {said.rstrip('.')}"
    return structs.replace(result, reason=reason, stand_ins=_all(runs))


def _brief(error: str) -> str:
    """Leave out what ONNX Runtime adds to CUDA's errors. It has this machine's name, and a manifest gets the rest."""
    return plain_error(error).partition(" ; GPU=")[0]


def _all(runs: Sequence[StandInRun]) -> tuple[StandInRun, ...]:
    return (*runs, *(StandInRun(model.title, "not-run") for model in _MODELS[len(runs) :]))


def _summary(runs: Sequence[StandInRun], refusals: Sequence[str]) -> str:
    completed = sum(run.outcome == "completed" for run in runs)
    said = f"On stand-ins, which compute nothing, its host code completed {completed} of {len(_MODELS)} models"
    refused = ", ".join(run.model for run in runs if run.outcome == "refused")
    return f"{said}; an ordinary error ended {refused}: {refusals[0]}" if refusals else said


def _on_stand_ins(core: Core, ep: ExecutionProvider, provider: Binary) -> Core:
    """Return the core on a machine whose GPU suits it. Raise MultiepError if the stand-ins cannot be had."""
    if why := why_no_stand_ins(provider):
        raise MultiepError(why)
    if core.compiler is None:
        raise MultiepError(NO_COMPILER)
    candidate = next((each for each in core.having(ep) if each.opens(provider)), None)
    rules = candidate.rules.providers if candidate else ()
    asked_for = [name for each in rules if each.name == ep.name for name in (*each.needs, *each.parts, *each.optional)]
    made = stand_ins_for(provider, core.compiler, asked_for)
    served = (sm for sm in (_USUAL_GPU, *gpu_names()) if provider.gpu_coverage(sm))
    gpu = next((sm for sm in served if not candidate or candidate.serving(sm, None)), _USUAL_GPU)
    # A library that is already loaded is taken for its name, ahead of any real one in the package or on the machine.
    others = (path for path in core.surroundings.preloaded if not vendor_of(path.name))
    return replace(
        core.with_variables(PretendedMachine(gpus=[gpu]).variables),
        surroundings=replace(core.surroundings, preloaded=(*others, *made.driver, *made.libraries)),
        choice=candidate.named_by.pack_name if candidate and candidate.pack else None,
    )


def _drive(
    core: Core, ep: ExecutionProvider, runs: list[StandInRun], refusals: list[str], remote: Remote, attempt: Attempt
) -> None:
    environment = Environment(remote, core.binary, attempt)
    for model in _MODELS:
        options = environment.session_options(cpu_fallback=True)
        environment.ort.call("SetIntraOpNumThreads", options, 1)
        environment.add_provider(options, ep)
        try:
            _complete(model, environment, options, attempt)
            runs.append(StandInRun(model.title, "completed"))
        except RefusedError as error:
            runs.append(StandInRun(model.title, "refused"))
            refusals.append(_brief(str(error)))
            remote.forget_log()
    environment.close()


def _complete(model: BuiltInModel, environment: Environment, options: int, attempt: Attempt) -> None:
    attempt.stage = f"creating a session for {model.title}"
    session = Session(environment.ort, environment.pointer, options, model.encoded())
    attempt.stage = f"running {model.title}"
    session.bind({"x": np.array(INPUT, np.float32)})
    try:
        session.run()
    except RefusedError:
        session.close()
        raise
    session.close()
