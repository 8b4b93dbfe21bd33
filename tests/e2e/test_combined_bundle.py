"""The real `bundle win-x64-cuda-dml --combine` under Wine, with stand-ins for NVIDIA's driver and libraries."""

import pytest
from cuda_stand_ins import nvidia_machine
from helpers import LASTING_CACHE, need
from real_packages import unpacked
from session_rig import (
    COMPILES,
    CRASHED,
    WAYS,
    answers,
    built_in,
    compile_program,
    in_branch,
    in_function,
    operator_models,
    saved,
    sweep,
)

from multiep import api
from multiep.audit.readers import read_binary
from multiep.pins.store import PinStore
from multiep.run.builtin_models import DENSE

pytestmark = pytest.mark.network

(PAIR,) = PinStore().ort("1.26.0").combinations
DENSE_RESULT = "ok " + " ".join(f"{value:g}" for value in DENSE.expected)
TOKENS = "ok 1 2 0 1 2 3 0 1 2 3"
NO_ADAPTER = "dml_provider_factory"  # Wine has no Direct3D 12 device, which the core's own DirectML code finds out


@pytest.fixture(scope="module")
def runtime(tmp_path_factory):
    need("npm")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MULTIEP_CACHE", str(LASTING_CACHE))
        out = tmp_path_factory.mktemp("combined")
        made = api.bundle("win-x64-cuda-dml", combine=True, skip_smoke=True, formats=["none"], out=out)
    return made.folder / "onnxruntime-runtime"


@pytest.fixture(scope="module")
def program(runtime, tmp_path_factory):
    return compile_program(tmp_path_factory.mktemp("program") / "sessions.exe", runtime / "include")


@pytest.fixture
def machine(runtime):
    return nvidia_machine(runtime)


@pytest.fixture
def obey(runtime, program, machine):
    return lambda *orders, core="onnxruntime.dll": answers(program, runtime / core, orders, machine.env())


def refusal(operator):
    return (
        f"The model has the operator {operator}, which this package cannot run with CUDA: its core and that provider "
        "were compiled differently. Run this model without CUDA, or use a bundle of win-x64-cuda-dml without --combine."
    )


def test_one_process_lists_and_reaches_cuda_directml_and_the_cpu(obey, machine):
    dense = saved("dense.onnx", built_in("Dense"))
    listed, cpu, dml, cuda = obey(("list", "-", "-"), *(("path", ep, dense) for ep in ("cpu", "dml", "cuda")))
    assert {"CUDAExecutionProvider", "DmlExecutionProvider", "CPUExecutionProvider"} <= set(listed.split())
    assert cpu == DENSE_RESULT
    assert NO_ADAPTER in dml
    assert cuda.startswith("ok")
    assert "cudaLaunchKernel" in machine.calls()


def test_each_refused_operator_would_crash_the_bare_core_and_gives_an_error(obey):
    orders = [
        ("path", "cuda-options", saved(name, built_in(name))) for name in (each[14:] for each in PAIR.refused_operators)
    ]
    assert obey(*orders, core="onnxruntime_core_cuda.dll") == [CRASHED] * 4
    assert obey(*orders) == [f"error {refusal(operator)}" for operator in PAIR.refused_operators]
    assert obey(*(("path", "cpu", name) for name in ("BeamSearch", "GreedySearch", "Sampling"))) == [TOKENS] * 3


def test_no_way_to_make_a_session_gets_past_the_guard(obey):
    model = built_in("BeamSearch")
    beam, branch = saved("é 光 beam.onnx", model), saved("branch.onnx", in_branch(model))
    assert obey(("save-ort", "cpu", branch)) == [TOKENS]
    orders = [(way, ep, beam) for way in (*WAYS, *COMPILES) for ep in ("cuda", "cuda-struct", "cuda-options")]
    others = (branch, f"{branch}.ort", saved("function.onnx", in_function(model)))
    orders += [(way, "cuda", name) for way in ("path", "bytes") for name in others]
    assert set(obey(*orders)) == {f"error {refusal('com.microsoft:BeamSearch')}"}
    (by_hand,) = obey(("editor-node", "cuda", "BeamSearch"))
    assert "Required attribute 'decoder' is missing" in by_hand


def test_other_sessions_are_made_as_the_bare_core_makes_them(obey):
    model = built_in("BeamSearch")
    beam, dense, whole = saved("beam.onnx", model), saved("dense.onnx", built_in("Dense")), model.SerializeToString()
    served = [(way, "cuda-options", dense) for way in (*WAYS, *COMPILES)] + [(way, "cpu", beam) for way in WAYS]
    served += [("path", "cuda-options", saved("uncalled.onnx", in_function(model, is_called=False)))]
    served += [("path", "prefer-gpu", beam)]  # no device of CUDA's is registered
    broken = {"empty.onnx": b"", "short.onnx": whole[:500], "noise.ort": b"\xff\0\0\0ORTM" + whole}
    rejected = [("path", "cuda-options", name) for name in ("absent.onnx", ".", *map(saved, broken, broken.values()))]
    given = obey(*served, *rejected)
    assert given == obey(*served, *rejected, core="onnxruntime_core_cuda.dll")
    assert [answer.split()[0] for answer in given] == ["ok"] * len(served) + ["error"] * len(rejected)


def test_other_operators_do_what_they_do_on_the_providers_own_core(runtime, program):
    models = operator_models(every=False)
    results = sweep(program, runtime, unpacked("gpu-win") / "onnxruntime/capi", models, "cuda-options")
    assert results.differences == []
    assert sum(answer.startswith("ok") for answer in results.answers) > len(models) / 2
    assert results.launches > len(models) / 2


def test_packaging_the_folder_again_keeps_the_guard(runtime, cli):
    """A folder has no pin. The loader would be made anew if other operators were found from its core."""
    assert read_binary(runtime / "onnxruntime.dll").loader.providers[0].refused_operators == PAIR.refused_operators
    result = cli("package", runtime, "--target", "win-x64-cuda-dml", "--skip-smoke", "--format", "none")
    assert result.code == 0, result.err
    assert "Building the loader" not in result.err
