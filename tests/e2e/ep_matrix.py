"""Every real model on every maker's EP that runs on a processor, and on every wrong EP. `nox -s ep-matrix` runs it."""

import pytest
from real_models import EPS, MODELS, real_ep, real_model, run_on, run_spoiled
from wrong_eps import FAULTS

pytestmark = [pytest.mark.network, pytest.mark.timeout(3600)]
# Where a maker's EP does not pass, with the outputs that differ. docs/status.md gives the causes.
DIFFERING = {
    ("webgpu", "silero"): ["speech_probs", "hn", "cn"],
    ("qnn", "magika"): ["target_label"],
    ("qnn", "silero"): ["hn", "cn"],
}
# The faults that lie within what rounding does to the model.
UNSEEN = {
    "detector": {"small"},
    "classifier": {"offset", "gain"},
    "orientation": {"gain"},
    "silero": {"offset", "gain"},
    "magika": {"gain"},
}


def show(capsys, model, runs):
    with capsys.disabled():
        for name, run in runs.items():
            details = "; ".join(output["detail"] for output in run["outputs"])
            print(f"\n{model} on {name}: {run['state']}, nodes {run['nodes']}: {details or run['reason']}", end=" ")


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("ep", EPS)
def test_a_makers_ep(cli, capsys, bundled, monkeypatch, ep, model):
    run = run_on(cli, *real_ep(ep, bundled, monkeypatch), *real_model(model))[ep]
    show(capsys, model, {ep: run})
    assert run["nodes"].keys() - {"CPUExecutionProvider"}
    differing = [output["name"] for output in run["outputs"] if output["matches"] is False]
    assert differing == DIFFERING.get((ep, model), [])
    # On noise the detector finds no text, and all its probabilities are next to 0.
    assert run["state"] == ("failed" if differing else "loaded" if model == "detector-on-noise" else "ran")


@pytest.mark.parametrize("model", [model for model in MODELS if model != "detector-on-noise"])
def test_the_wrong_eps(cli, capsys, bundled, model):
    runs = run_spoiled(cli, bundled("linux-x64"), model, FAULTS)
    show(capsys, model, runs)
    # A fault changes nothing where the output has no such rows or values. None here has the three rows of `one`.
    unspoiled = runs["one"]
    assert unspoiled["state"] == "ran"
    spoiled = {name: run["state"] for name, run in runs.items() if run["outputs"] != unspoiled["outputs"]}
    assert {name for name, state in spoiled.items() if state != "failed"} <= UNSEEN.get(model, set())
    assert {"channel", "sign", "nan"} <= spoiled.keys()
