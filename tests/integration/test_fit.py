"""The `fit` step of the commands, on small compiled libraries."""

import json
import re
import shutil
from pathlib import Path

import pytest
from gpu_code import PROVIDER, cuda_folder
from helpers import ROOT, as_toml, compile_library, found, snapshot, write_ort_pin, zipped
from onnx import TensorProto, helper, save

from multiep import api
from multiep.core.files import sha256_of
from multiep.core.model_reader import read_workload
from multiep.core.unpack import unpack
from multiep.core.workload import Operator, read_operator_table
from multiep.steps.gpu_code import plan_pruning

TABLE = ROOT / "src/multiep/nvidia/cuda_operators.toml"
PACKAGE = ("package", "--skip-smoke", "lib", "--target", "linux-x64-cuda", "--out", "out", "--json")


@pytest.fixture
def folder():
    return cuda_folder(Path("lib").absolute())


def unpacked(result):
    """Return the one package's provider, and its manifest."""
    assert result.code == 0, result.err
    (package,) = map(Path, result.json["packages"])
    root = package.parent / "unpacked"
    unpack(package, root)
    return next(root.rglob(PROVIDER)), json.loads(next(root.rglob("runtime-manifest.json")).read_bytes())


def test_package_prunes_a_copy_and_records_both_hashes(cli, folder):
    before = snapshot(folder)
    result = cli(*PACKAGE, "--gpu", "8.6", "--prune-gpu-code")
    provider, manifest = unpacked(result)
    assert snapshot(folder) == before
    assert provider.stat().st_size < 0.4 * (folder / PROVIDER).stat().st_size
    assert manifest["fit"]["pruned"] == [
        {
            "path": PROVIDER,
            "gpus": [86],
            "original_sha256": sha256_of(folder / PROVIDER),
            "original_size": (folder / PROVIDER).stat().st_size,
            "sha256": sha256_of(provider),
            "size": provider.stat().st_size,
            "signature_removed": False,
        }
    ]
    assert f"no model has run on a GPU with this pruned {PROVIDER}" in result.err
    assert found(result.json["packages"][0], ["error"], gpus=["8.6", "8.9"]) == []


@pytest.mark.parametrize("gpu", ["7.5", "8.0"])  # one container of five keeps code for 8.0, which is too little
def test_inspect_refuses_a_pruned_provider_for_another_gpu(cli, folder, gpu):
    provider, _ = unpacked(cli(*PACKAGE, "--gpu", "8.6", "--prune-gpu-code"))
    assert found(folder, ["error"], gpus=[gpu]) == []
    assert found(provider, ["error"], gpus=[gpu]) == [("no-gpu-code", PROVIDER)]


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ("bundle win-x64-cuda --prune-gpu-code", "needs the GPUs"),
        ("plan win-x64-cuda --prune-gpu-code", "needs the GPUs"),
        ("package lib --skip-smoke --target linux-x64 --prune-gpu-code --gpu 8.6", "No provider of this target"),
    ],
)
def test_pruning_that_could_do_nothing_is_refused_at_once(cli, command, reason):
    cuda_folder(Path("lib").absolute())
    result = cli(*command.split(), "--offline")
    assert result.code == 2
    assert reason in result.err


def model(name, *operators, opset=17):
    """Write a model of these operators. No test here runs it, so its nodes need only exist."""
    nodes = [
        helper.make_node(operator.name, ["x"], [f"y{number}"], domain=operator.domain.removeprefix("ai.onnx"))
        for number, operator in enumerate(map(Operator.parse, operators))
    ]
    value = helper.make_tensor_value_info
    graph = helper.make_graph(
        nodes, "g", [value("x", TensorProto.FLOAT, [2, 2])], [value("y0", TensorProto.FLOAT, None)]
    )
    opsets = [helper.make_opsetid(domain, 1) for domain in {node.domain for node in nodes} - {""}]
    save(helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", opset), *opsets]), name)
    return name


@pytest.mark.parametrize(
    ("operators", "release", "cudnn", "cufft"),
    [
        ("MatMul Add Relu Gemm Transpose", "1.32.0", None, None),
        ("LayerNormalization Gelu LogSoftmax", "1.28.0", None, None),
        ("MatMul Conv", "1.32.0", "Conv in m.onnx", None),
        ("com.microsoft:Rfft", "1.30.0", None, "com.microsoft:Rfft in m.onnx"),
        ("Add Softmax", "1.32.0", "can turn into com.microsoft:BiasSoftmax", None),
        ("GroupNormalization", "1.32.0", "GroupNormalization in m.onnx, which .* into ReduceMean", None),
        ("Attention", "1.32.0", "Attention in m.onnx, which", None),
        ("ReduceSum", "1.28.0", "ReduceSum in m.onnx", None),
        ("ReduceSum", "1.29.0", None, None),
        ("MatMul com.example:Mine", "1.32.0", "not know what com.example:Mine", "not know what com.example:Mine"),
        ("MatMul", "1.99.0", "not know the kernels of ONNX Runtime 1.99.0", "not know the kernels"),
    ],
)
def test_which_models_reach_which_library(operators, release, cudnn, cufft):
    table, workload = read_operator_table(TABLE), read_workload([model("m.onnx", *operators.split(), opset=23)])
    for stem, expected in (("cudnn", cudnn), ("cufft", cufft)):
        use = table.use_of(stem, release, workload)
        assert re.search(expected, use.reason) if expected else use is None, use


def test_requires_lists_what_a_linux_provider_opens_on_demand(cli, folder):
    requires = {
        entry["libraries"][0]: entry
        for entry in cli("inspect", folder, "--json").json["requires"]
        if entry["libraries"]
    }
    assert requires["libcublas.so.13"]["operators"] == []
    assert requires["libcufft.so.12"]["operators"] == ["com.microsoft:Irfft", "com.microsoft:Rfft"]
    assert "Conv" in requires["libcudnn.so.9"]["operators"]
    assert "libcudnn.so.9, only for the operators" in cli("inspect", folder).out
    assert "libcudnn" not in cli("inspect", folder, "--model", model("m.onnx", "MatMul")).out


@pytest.mark.parametrize("links", [(), ("libcublas.so.12", "libcudnn.so.8", "libcufft.so.11")], ids=["minimal", "old"])
def test_other_providers_open_nothing_on_demand(links):
    inspection = api.inspect(cuda_folder(Path("lib").absolute(), "1.21.0", links=links))
    assert [requirement for requirement in inspection.requires if requirement.operators] == []


@pytest.mark.parametrize(
    ("operator", "flags", "expected"),
    [
        ("MatMul", ["--self-contained"], []),
        ("Conv", ["--self-contained"], ["missing-vendor-runtime"]),
        ("com.microsoft:Rfft", ["--self-contained"], ["missing-vendor-runtime"]),
        ("Conv", [], ["missing-optional-library"]),
        ("com.microsoft:PagedAttention", ["--self-contained"], ["not-checked", "not-checked"]),
    ],
)
def test_inspect_holds_a_bundle_without_cudnn_against_the_models(cli, folder, operator, flags, expected):
    shutil.copy("nvidia/libcublas.so.13", folder)
    result = cli("inspect", folder, "--model", model("m.onnx", operator), "--json", *flags)
    findings = [finding for finding in result.json["findings"] if "is not in the bundle" in finding["message"]]
    assert [finding["code"] for finding in findings] == expected
    assert all(f"{operator} in m.onnx" in finding["message"] for finding in findings)


def test_the_size_table_says_why_and_what_each_flag_would_save(cli, folder):
    shutil.copy("nvidia/libcublas.so.13", folder)
    cufft = compile_library(folder / "libcufft.so.12", code="char filling[3000000] = {1};")
    result = cli(*PACKAGE, "--gpu", "8.6", "--with-vendor", "--accept-license", "nvidia")
    assert re.search(rf"9\.1 MB +{PROVIDER} +the CUDA provider\n", result.err), result.err
    assert re.search(rf"3\.0 MB +libcufft.so.12 +opened by {PROVIDER} for some operators\n", result.err), result.err
    assert re.search(r"5\.6 MB +--prune-gpu-code", result.err), result.err
    inspection = api.inspect(folder, gpus=["8.6"])
    saved = {saving.flags: saving.size for saving in inspection.savings}
    assert saved["--model FILE"] == cufft.stat().st_size
    really = (folder / PROVIDER).stat().st_size - plan_pruning(folder / PROVIDER, [86]).size
    assert saved["--prune-gpu-code"] == pytest.approx(really, abs=4096)
    assert "--prune-gpu-code" in inspection.to_html()
    needing = api.inspect(folder, models=[model("m.onnx", "com.microsoft:Rfft")])
    assert needing.reasons["libcufft.so.12"] == "needed for com.microsoft:Rfft in m.onnx"
    assert [saving.flags for saving in needing.savings] == ["--gpu CC --prune-gpu-code"]


@pytest.fixture
def bundle(cli, origin, folder):
    """Bundle a published release from loopback, with vendor libraries from a toolkit that has no cuDNN."""
    compile_library(Path("nvidia/libcufft.so.12").absolute())
    wheel = origin.offer("ort.whl", zipped({f"capi/{path.name}": path.read_bytes() for path in folder.iterdir()}))
    write_ort_pin(
        "mine",
        f"""version = "1.32.0"
        source = {{ kind = "git", repo = "https://example.invalid/ort.git", tag = "v1", commit = "{"a" * 40}" }}
        uses = {{ cuda = "13.0.2", cudnn = "9.24.0.43" }}
        [[published]]
        platform = "linux-x64"
        eps = ["cuda"]
        folder = "capi"
        notices = "capi"
        download = {as_toml(wheel)}""",
    )
    command = "bundle linux-x64-cuda --ort mine --skip-smoke --format none --json --with-vendor --accept-license nvidia"

    def run(*flags):
        result = cli(*command.split(), "--vendor-source", "installed=nvidia", *flags)
        native = Path("outputs/linux-x64-cuda/runtimes/linux-x64/native")
        return result, sorted(path.name for path in native.glob("libcu*"))

    return run


def test_a_bundle_leaves_out_what_no_model_reaches(bundle):
    result, libraries = bundle("--model", model("m.onnx", "MatMul"), "--gpu", "8.6", "--prune-gpu-code")
    assert libraries == ["libcublas.so.13"], result.err
    fit = json.loads(Path(result.json["manifest"]).read_bytes())["fit"]
    assert [entry["library"] for entry in fit["left_out"]] == ["libcudnn.so.9", "libcufft.so.12"]
    assert [entry["path"] for entry in fit["pruned"]] == [PROVIDER]
    assert "Leaving out cuDNN, which saves 643.3 MB of downloads" in result.err  # with NVRTC
    assert found(result.json["folder"], ["error"], self_contained=True, gpus=["8.6"]) == []
    convolution = [model("conv.onnx", "Conv")]
    assert [code for code, _ in found(result.json["folder"], ["error"], self_contained=True, models=convolution)] == [
        "missing-vendor-runtime"
    ]


def test_a_bundle_names_the_operator_that_keeps_a_library(bundle):
    result, libraries = bundle("--model", model("m.onnx", "MatMul"), "--model", model("fft.onnx", "com.microsoft:Rfft"))
    assert libraries == ["libcublas.so.13", "libcufft.so.12"], result.err
    assert "Keeping cuFFT: it is needed for com.microsoft:Rfft in fft.onnx" in result.err


def test_a_library_that_a_model_needs_must_be_found(bundle):
    result, _ = bundle("--model", model("m.onnx", "Conv"))
    assert result.code == 3
    assert "still missing:\n  libcudnn.so.9" in result.json["error"]["message"]
