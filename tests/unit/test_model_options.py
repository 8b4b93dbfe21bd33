"""The inputs that models get, and what `plan` makes of `--model` and `--reduce-ops`."""

from pathlib import Path

import numpy as np
import pytest
from model_helpers import convolutional, transformer, write_onnx

from multiep.build.kernels import SMOKE_MODELS
from multiep.core.model_reader import read_workload
from multiep.core.options import ModelOptions
from multiep.core.workload import Input
from multiep.run.builtin_models import DENSE, MUL
from multiep.run.inputs import make_inputs

FLOAT, INT64, BOOL = 1, 7, 9


def made(*inputs, **options):
    return make_inputs([Input(*port) for port in inputs], ModelOptions(**options), typical=True)


def test_a_decoder_gets_its_first_step():
    ports = [
        ("input_ids", INT64, ("batch_size", "sequence_length")),
        ("attention_mask", INT64, ("batch_size", "past_sequence_length + 1")),
        ("position_ids", INT64, ("batch_size", "sequence_length")),
        ("past_key_values.0.key", FLOAT, ("batch_size", 12, "past_sequence_length", 64)),
        ("use_cache_branch", BOOL, (1,)),
    ]
    inputs = made(*ports)
    assert inputs["attention_mask"].tolist() == [[1] * 16]
    assert inputs["position_ids"].tolist() == [list(range(16))]
    assert inputs["past_key_values.0.key"].shape == (1, 12, 0, 64)
    assert inputs["use_cache_branch"].tolist() == [False]
    assert len(np.unique(inputs["input_ids"])) > 5
    assert inputs["input_ids"].tolist() == made(*ports)["input_ids"].tolist()


@pytest.mark.parametrize(
    ("name", "axes", "shape"),
    [
        ("x", ("", "", "", ""), (1, 3, 224, 224)),
        ("x", ("", "", "", 3), (1, 224, 224, 3)),
        ("input_features", ("batch_size", "feature_size", "encoder_sequence_length"), (1, 80, 3000)),
        ("input_values", ("batch_size", "sequence_length"), (1, 16000)),
        ("state", (2, "", 128), (2, 1, 128)),
        ("scalar", (), ()),
    ],
)
def test_open_axes_get_typical_sizes(name, axes, shape):
    assert made((name, FLOAT, axes))[name].shape == shape


def test_a_given_input_sets_the_axes_and_lengths_of_the_others():
    np.save("ids.npy", np.ones((2, 5), np.int64))
    ports = ("ids", INT64, ("b", "t")), ("mask", INT64, ("b", "t")), ("lengths", INT64, ("b",))
    inputs = made(*ports, inputs={"ids": "ids.npy"})
    assert inputs["mask"].shape == (2, 5)
    assert inputs["lengths"].tolist() == [5, 5]


def test_a_reduced_build_keeps_the_smoke_tests_own_operators():
    for model in (DENSE, MUL):
        Path(f"{model.title}.onnx").write_bytes(model.encoded())
    workload = read_workload(Path().glob("*.onnx"))
    assert workload.operators.keys() == SMOKE_MODELS.operators.keys()
    assert [model.opsets for model in workload.models] == [SMOKE_MODELS.opsets] * 2


def test_the_plan_lists_each_models_operators_at_its_own_opset(cli):
    plan = cli("plan", "linux-x64", "--reduce-ops", "--model", transformer(), "--model", convolutional(), "--json").json
    listed = {tuple(line.split(";")[:2]): line.split(";")[2].split(",") for line in plan["operator_config"]}
    assert "LayerNormalization" in listed["ai.onnx", "11"]
    assert "Conv" not in listed["ai.onnx", "11"]
    assert "Conv" in listed["ai.onnx", "17"]
    assert "ReorderInput" in listed["com.microsoft.nchwc", "1"]
    other = cli("plan", "linux-x64", "--reduce-ops", "--model", transformer(), "--json").json
    assert "--include_ops_by_config" in other["command"]
    assert other["command"] != plan["command"], "another list must configure the build again"
    assert "--include_ops_by_config" not in cli("plan", "linux-x64", "--model", transformer(), "--json").json["command"]


def test_a_model_that_is_too_new_stops_a_build_before_the_compile(cli):
    result = cli("build", "linux-x64", "--ort", "1.21.0-debian", "--model", convolutional(opset=23), "--offline")
    assert result.code == 2
    assert "has ai.onnx opset 23, and ONNX Runtime 1.21.0 takes up to ai.onnx opset 22" in result.err


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["plan", "linux-x64", "--reduce-ops"], "Add --model FILE"),
        (["plan", "linux-x64", "--model", "absent.onnx"], "is not a file"),
        (["build", "linux-x64", "--model", "m.onnx", "--dim", "rows=2"], "The named axes are: n"),
        (["bundle", "linux-x64", "--model", "m.onnx", "--input", "z=x.npy"], "Its inputs are: x"),
        (["doctor", "linux-x64", "--model", "m.onnx", "--input", "x=x.npy"], "Cannot read"),
        (["smoke", ".", "--atol", "1"], "do nothing without --model"),
    ],
)
def test_bad_usage_is_refused_before_any_work(cli, words, cause):
    write_onnx("m.onnx", "m (float[n] x) => (float[n] y) { y = Relu(x) }")
    result = cli(*words)
    assert result.code == 2
    assert cause in result.err


@pytest.mark.parametrize(("shape", "kind"), [((2, 3), "float64"), ((3,), "float32"), ((2, 4), "float32")])
def test_an_input_that_the_model_does_not_take_is_refused_before_a_compile(cli, shape, kind):
    write_onnx("m.onnx", "m (float[n, 3] x) => (float[n, 3] y) { y = Relu(x) }")
    np.save("x.npy", np.ones(shape, kind))
    result = cli("build", "linux-x64", "--model", "m.onnx", "--input", "x=x.npy", "--offline")
    assert result.code == 2
    assert f"--input x is {kind}{list(shape)}, and m.onnx takes float32[n, 3]" in result.err
