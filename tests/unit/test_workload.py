"""Reading models, and the operators that ONNX Runtime can make of theirs."""

import random
import tracemalloc
from pathlib import Path

import numpy as np
import onnx
import pytest
from model_helpers import write_onnx
from msgspec.structs import replace

from multiep.core.errors import UsageError
from multiep.core.model_reader import read_model, read_workload
from multiep.core.workload import Input, Operator

NESTED = """nested (float[batch, 3, ?] x, bool c) => (float y) {
  a = local.Outer(x)
  y = If(c) <then_branch = t () => (float u) { u = com.microsoft.FastGelu(a) },
             else_branch = e () => (float v) { w = Relu(a) v = com.acme.Magic(w) }>
}
<domain: "local", opset_import: ["": 17, "local": 1]> Outer (p) => (q) { r = local.Inner(p) q = Relu(r) }
<domain: "local", opset_import: ["": 17, "ai.onnx.ml": 3]> Inner (p) => (q) { q = ai.onnx.ml.Binarizer(p) }
<domain: "local", opset_import: ["": 17]> Unused (p) => (q) { q = Conv(p, p) }"""


def nested():
    return write_onnx("nested.onnx", NESTED, local=1, com_microsoft=1, com_acme=2)


def reachable(*operators, opset=17, **keywords):
    nodes = " ".join(f"y{index} = {operator}(x)" for index, operator in enumerate(operators))
    workload = read_workload([write_onnx("m.onnx", f"m (float x) => (float y0) {{ {nodes} }}", opset)])
    return {str(operator): str(origin) for operator, origin in workload.reachable(**keywords).items()}


def test_subgraphs_and_called_functions_count():
    model = read_model(nested())
    counts = {str(operator): count for operator, count in model.operators.items()}
    assert counts == {"If": 1, "Relu": 2, "ai.onnx.ml:Binarizer": 1, "com.acme:Magic": 1, "com.microsoft:FastGelu": 1}
    assert model.opsets == {"ai.onnx": 17, "ai.onnx.ml": 3, "local": 1, "com.microsoft": 1, "com.acme": 2}
    assert model.inputs == (Input("x", 1, ("batch", 3, "")), Input("c", 9, ()))
    assert [operator.name for operator in model.operators if operator.is_custom] == ["Magic"]


def test_models_of_one_name_are_told_apart_by_their_folders():
    paths = ["a/onnx/model.onnx", "b/onnx/model.onnx", "b/model.onnx", "b/other.onnx"]
    for path in map(Path, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        nested().rename(path)
    assert [model.name for model in read_workload(paths).models] == [*paths[:3], "other.onnx"]


def test_external_weights_need_not_be_there():
    model = onnx.load(nested())
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(5000, np.float32), "w"))
    onnx.save(model, "outer.onnx", save_as_external_data=True, location="outer.data")
    Path("outer.data").unlink()
    assert read_model(Path("outer.onnx")).weight_files == ("outer.data",)


@pytest.mark.timeout(300)  # Windows writes the hole out
def test_a_file_of_3_gb_is_read_without_its_weights():
    def header(field, size):
        return bytes([field << 3 | 2, *(size >> shift & 0x7F | 0x80 for shift in (0, 7, 14, 21)), size >> 28])

    path, size = nested(), 3 << 30
    expected = read_model(path)
    with path.open("r+b") as file:  # a second part of the graph, with one initializer, whose raw data is a hole
        file.seek(0, 2)
        file.write(header(7, size + 12) + header(5, size + 6) + header(9, size))
        file.truncate(file.tell() + size)
    tracemalloc.start()
    try:
        assert read_model(path) == replace(expected, size=path.stat().st_size)
        assert tracemalloc.get_traced_memory()[1] < 5e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "no graph"),
        (b"<!DOCTYPE html><title>Sign in</title>", "is no ONNX model"),
        (b"PK\3\4" + bytes(100), "is no ONNX model"),
        (b"\x14\0\0\0ORTM" + bytes(50), r"\.ort format"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    ],
)
def test_other_files_are_refused(content, cause):
    Path("m.onnx").write_bytes(content)
    with pytest.raises(UsageError, match=cause):
        read_workload(["m.onnx"])


def test_a_cut_file_is_refused_and_a_garbled_one_never_crashes():
    path = write_onnx("m.onnx", "m (float[n] x) => (float y) <float[400] w = {" + "1, " * 399 + "1}> { y = Add(x, w) }")
    whole, source = path.read_bytes(), random.Random(0)
    for length in (*range(0, len(whole), 37), len(whole) - 6, len(whole) - 1):
        path.write_bytes(whole[:length])
        with pytest.raises(UsageError, match="damaged"):
            read_model(path)
    whole, refused = nested().read_bytes(), 0
    for _ in range(300):
        at = source.randrange(len(whole))
        path.write_bytes(whole[:at] + source.randbytes(1) + whole[at + 1 :])
        try:
            model = read_model(path)
            assert all(isinstance(name, str) for name in (*model.opsets, *(port.name for port in model.inputs)))
        except UsageError:
            refused += 1
    assert refused > 50


def test_rewrites_chain_and_name_their_origin():
    found = reachable("ReduceMean", "Sqrt", "Add", "Conv")
    assert found["com.microsoft:SkipLayerNormalization"] == "ReduceMean in m.onnx"
    assert found["com.microsoft.nchwc:Conv"] == "Conv in m.onnx"
    assert "Squeeze" in found, "a change of layout adds Transpose, which the transpose optimiser then moves"


def test_matrix_products_reach_no_convolution_or_attention():
    added = reachable("MatMul", "Add", "Relu").keys() - {"Cast", "Identity", "MemcpyFromHost", "MemcpyToHost"}
    assert added == {"MatMul", "Add", "Relu", "Gemm", "Reshape", "com.microsoft:FusedGemm"}


def test_a_function_is_inlined_from_its_opset_on_unless_it_has_a_kernel():
    assert "ReduceMax" in reachable("Softmax", opset=13)
    assert "ReduceMax" not in reachable("Softmax", opset=12)
    assert "ReduceMax" not in reachable("Softmax", has_kernel=lambda operator: operator == Operator.parse("Softmax"))
