"""Runs every single-operator model that we can make on the core of `bundle --combine` and on the CUDA provider's own.

`nox -s combine-sweep` runs it. It is not collected otherwise, as it takes minutes.
"""

from collections import Counter

import pytest
from session_rig import compile_program, operator_models, sweep

from multiep import api

pytestmark = [pytest.mark.network, pytest.mark.timeout(3600)]


@pytest.mark.parametrize("provider", ["cuda-options", "cuda-nhwc"])
def test_both_cores_give_the_same_answers_and_make_the_same_calls(provider, tmp_path, capsys):
    ours, theirs = (
        api.bundle(target, combine=True, skip_smoke=True, formats=["none"]).folder / "onnxruntime-runtime"
        for target in ("win-x64-cuda-dml", "win-x64-cuda")
    )
    models = operator_models(every=True)
    results = sweep(compile_program(tmp_path / "sessions.exe", ours / "include"), ours, theirs, models, provider)
    by_outcome = Counter(answer.split()[0] for answer in results.answers)
    operators = {outcome: set() for outcome in by_outcome}
    for model, answer in zip(models, results.answers, strict=True):
        operators[answer.split()[0]].add(model.partition("-")[0])
    with capsys.disabled():
        print(f"\n{len(models)} models: {dict(by_outcome)}; {len(operators['ok'])} operators ran")
        print(f"{results.launches} kernel launches; crashed: {sorted(operators.get('crashed', ()))}")
    assert results.differences == []
