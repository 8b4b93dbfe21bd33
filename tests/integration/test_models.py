"""`--model` with real cores."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import need_linux_x64, ok
from model_helpers import convolutional, quantised, transformer, weights, write_onnx
from msgspec import structs
from plugin_helpers import variant

from multiep import api
from multiep.build.kernels import compiled_kernels
from multiep.core.manifest import Manifest, encode_manifest, read_manifest
from multiep.core.model_reader import read_model
from multiep.core.workload import limits_of

pytestmark = pytest.mark.network
CPU = "CPUExecutionProvider"


@pytest.fixture
def core(bundled):
    need_linux_x64()
    return bundled("linux-x64") / "runtimes"


def relu(opset=17, ir_version=8):
    return write_onnx("relu.onnx", "relu (float[n] x) => (float[n] y) { y = Relu(x) }", opset, ir_version)


def codes(inspection):
    return [finding.code for finding in inspection.findings]


@pytest.mark.parametrize(("target", "runner"), [("linux-x64", "native"), ("linux-arm64", "qemu"), ("win-x64", "wine")])
def test_models_run_and_the_optimiser_adds_only_what_the_workload_foresees(cli, bundled, request, target, runner):
    need_linux_x64("qemu-aarch64", "aarch64-linux-gnu-gcc")
    if runner == "wine":
        request.getfixturevalue("wine")
    models = [convolutional(), transformer(), quantised()]
    words = [word for model in models for word in ("--model", model)]
    result = cli("smoke", bundled(target), *words, "--dim", "height=12", "--dim", "width=12", "--json")
    assert result.code == 0, result.out
    assert result.json["runner"] == runner
    assert result.json["models"][1]["inputs"][0] == {"name": "input_ids", "type": "int64", "shape": [1, 16]}
    for path, smoked in zip(models, result.json["models"], strict=True):
        model, (run,) = read_model(path), smoked["runs"]
        assert run["state"] == "ran", run
        added = run["operators"][CPU].keys() - {operator.name for operator in model.operators}
        assert added, "the model must give the optimiser something to do"
        assert added <= {operator.name for operator in model.reachable()}


def test_a_plugin_is_compared_with_the_cpu_and_its_fallback_is_named(cli, core):
    text = "m (float[4, 3] x) => (float[4, 3] y) { a = Mul(x, x) [wave] b = Sin(a) y = Mul(b, x) }"
    model, wrong = write_onnx("m.onnx", text), variant("wrong", ("mul.c", "*x * *y", "*x * *y * (*y == *x ? 2 : 1)"))
    result = cli("smoke", core, "--model", model, "--plugin", variant("right"), "--plugin", wrong, "--json")
    _, right, wrong = result.json["models"][0]["runs"]
    assert right["state"] == "ran", right
    assert right["cpu_fallback"] == [{"name": "wave", "operator": "Sin"}]
    assert right["largest_difference"] < 1e-6
    assert right["latency_ms"]["runs"] == 3
    assert wrong["reason"] == "the CPU EP gives other values for y"
    assert result.code == 1


def test_a_cores_own_ep_runs_a_model_and_random_outputs_are_not_compared():
    need_linux_x64()
    folder = api.bundle(
        "linux-x64-openvino", ort="1.24.1", vendor=api.VendorOptions(with_vendor=True), formats=["none"]
    )
    noisy = write_onnx("noisy.onnx", "m (float[9] x) => (float[9] y) { n = RandomNormalLike(x) y = Add(n, x) }")
    text = api.smoke(folder.folder, models=[convolutional(), noisy]).to_text()
    assert "openvino: ran (nodes: 1, on the CPU: 0; largest difference" in text
    assert "Output y: not compared (float32[9], which is random" in text


def test_unsuitable_inputs_fail_until_the_user_gives_their_own(cli, core):
    text = "m (float[?] x) => (float[7, 3] y) <int64[2] shape = {7, 3}> { y = Reshape(x, shape) }"
    model = write_onnx("m.onnx", text)
    result = cli("smoke", core, "--model", model)
    assert result.code == 1
    assert "give --dim or --input" in result.out
    np.save("x.npy", np.ones(21, np.float32))
    assert cli("smoke", core, "--model", model, "--input", "x=x.npy").code == 0


def test_what_multiep_cannot_feed_or_register_is_no_failure(core):
    words = write_onnx("words.onnx", "m (string[1] x) => (string[1] y) { y = Identity(x) }")
    custom = write_onnx("custom.onnx", "m (float[1] x) => (float[1] y) { y = com.acme.Magic(x) }", com_acme=1)
    result = api.smoke(core, models=[words, custom])
    assert [model.runs[0].state for model in result.models] == ["loaded", "not-run"], result.to_text()
    assert codes(api.inspect(core, models=[custom])) == ["custom-operator"]


def test_a_bundle_records_its_models_without_paths_or_times(cli, tmp_path):
    need_linux_x64()
    model = onnx.load(convolutional())
    for tensor in model.graph.initializer:
        tensor.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor), tensor.name))
    onnx.save(model, "outer.onnx", save_as_external_data=True, location="outer.data")
    result = cli("bundle", "linux-x64", "--model", tmp_path / "outer.onnx", "--format", "none", "--json")
    text = Path(result.json["manifest"]).read_text()
    (recorded,) = json.loads(text)["verified"]["smoke"]["models"]
    assert recorded["name"] == "outer.onnx"
    assert recorded["runs"][0]["state"] == "ran"
    assert str(tmp_path) not in text
    assert "latency" not in text

    broken = write_onnx("broken.onnx", f"m (float[2] x) => (float[2] y) <{weights('w', 3)}> {{ y = Add(x, w) }}")
    result = cli("bundle", "linux-x64", "--model", broken, "--out", "other")
    assert result.code == 1
    assert "nothing was packaged" in result.err
    assert not list(Path().glob("other/**/*.zip"))


def test_inspect_and_the_real_core_agree_on_what_is_too_new(core):
    limits = limits_of("1.26.0")
    opset, ir_version = limits.opsets["ai.onnx"], limits.ir_version
    for versions, takes in (((opset, ir_version), True), ((opset + 1, 8), False), ((17, ir_version + 1), False)):
        assert codes(api.inspect(core, models=[relu(*versions)])) == ([] if takes else ["model-too-new"])
        assert api.smoke(core, models=[relu(*versions)]).ok is takes


def test_a_contrib_operator_that_the_core_lacks(core):
    text = "m (float[1] x) => (float[1] y) { a = com.microsoft.FastGelu(x) y = com.microsoft.NotYetInvented(a) }"
    (finding,) = api.inspect(core, models=[write_onnx("m.onnx", text, com_microsoft=1)]).findings
    assert finding.code == "missing-kernel"
    assert "needs com.microsoft:NotYetInvented, which" in finding.message


def test_the_first_line_answers_for_the_models(cli, core):
    custom = write_onnx("custom.onnx", "m (float[1] x) => (float[1] y) { y = com.acme.Magic(x) }", com_acme=1)

    def first_line(*models):
        return api.inspect(core, models=models).to_text().splitlines()[0]

    assert first_line(relu()).endswith("nothing that was checked stops it from running relu.onnx")
    assert first_line(relu(opset=99)).endswith("it cannot run relu.onnx")
    assert first_line(relu(), custom).endswith("but it may not run every model as it is")


def test_a_local_function_with_the_name_of_a_kernel_counts_as_that_kernel_too(core):
    function = '<domain: "com.microsoft", opset_import: ["": 17]> {} (a) => (b) {{ b = Relu(a) }}'
    text = "m (float[4] x) => (float[4] y) { a = com.microsoft.FastGelu(x) y = com.microsoft.Mine(a) }"
    model = write_onnx("m.onnx", text + function.format("FastGelu") + function.format("Mine"), com_microsoft=1)
    ran = api.smoke(core, models=[model]).to_json()["models"][0]["runs"][0]["operators"][CPU]
    assert ran.keys() == {"FastGelu", "Relu"}
    assert ran.keys() <= {operator.name for operator in read_model(model).reachable()}
    assert codes(api.inspect(core, models=[model])) == []


def test_a_model_with_over_2_gib_in_one_file_cannot_run(cli, core):
    def header(field, size):
        return bytes([field << 3 | 2, *(size >> shift & 0x7F | 0x80 for shift in (0, 7, 14, 21)), size >> 28])

    with (path := relu()).open("ab") as file:  # an initializer whose raw data is a hole
        file.write(header(7, 2**31 + 12) + header(5, 2**31 + 6) + header(9, 2**31))
        file.truncate(file.tell() + 2**31)
    assert codes(api.inspect(core, models=[path])) == ["model-too-large"]
    result = cli("smoke", core, "--model", path)
    assert result.code == 2
    assert "as external data" in result.err


def test_upstream_trims_by_our_list_and_inspect_knows_what_is_left(source, bundled):
    options = api.BuildOptions(reduce_ops=True)
    plan = api.plan("linux-x64", ort="1.21.0-debian", options=options, models=[transformer()]).build
    Path("list").write_text("\n".join(plan.operator_config))
    ok(sys.executable, "-B", source / "tools/ci_build/reduce_op_kernels.py", "list", "--cmake_build_dir", "cmake")
    kernels = compiled_kernels(Path("cmake"))
    assert kernels.kept["ReduceMean"] == "11-12"
    assert kernels.kept["com.microsoft:BiasGelu"] == "1-"
    assert "Conv" not in kernels.kept

    folder = shutil.copytree(bundled("linux-x64"), "out", symlinks=True, ignore=shutil.ignore_patterns("packages"))
    (path,) = Path(folder).glob("*/runtime-manifest.json")
    path.write_bytes(encode_manifest(structs.replace(read_manifest(path, Manifest), kernels=kernels)))
    assert codes(api.inspect(folder, models=[transformer()])) == []
    for model, needed in ((convolutional(), "Conv"), (relu(opset=14), "Relu, which relu.onnx needs at opset 14")):
        findings = api.inspect(folder, models=[model]).findings
        assert {finding.code for finding in findings} == {"missing-kernel"}
        assert needed in findings[0].message
