"""The quick part of `nox -s ep-matrix`: makers' EPs pass on real models, and spoiled outputs of those fail."""

import pytest
from real_models import real_ep, real_model, run_on, run_spoiled

pytestmark = pytest.mark.network


@pytest.mark.parametrize(("ep", "model"), [("openvino", "detector"), ("qnn", "classifier")])
def test_a_makers_ep_passes(cli, bundled, monkeypatch, ep, model):
    run = run_on(cli, *real_ep(ep, bundled, monkeypatch), *real_model(model))[ep]
    assert (run["state"], run["cpu_fallback"]) == ("ran", []), run
    assert run["largest_difference"] > 0


def test_a_real_detector_fails_without_one_row(cli, bundled):
    (run,) = run_spoiled(cli, bundled("linux-x64"), "detector", ["channel"]).values()
    assert run["reason"] == "the CPU EP gives other values for marked"
