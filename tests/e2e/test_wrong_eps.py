"""The comparison with the CPU EP, through the commands, on plugins that are wrong in one way each."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import LASTING_CACHE, need_linux_x64
from model_helpers import write_onnx
from plugin_helpers import variant
from wrong_eps import FAULTS, spoiling

pytestmark = pytest.mark.network
ROUNDED = "q, s, z = DynamicQuantizeLinear(x) r = DequantizeLinear(q, s, z)"


@pytest.fixture(scope="module")
def plugins(tmp_path_factory):
    need_linux_x64("gcc")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MULTIEP_CACHE", str(LASTING_CACHE))
        patch.chdir(tmp_path_factory.mktemp("wrong"))
        half = variant("half", ("mul.c", "*x * *y", "(_Float16)((_Float16)*x * (_Float16)*y)"))
        return {"right": variant("right"), "half": half, **{name: spoiling(name) for name in FAULTS}}


def with_weights(path, **weights):
    model = onnx.load(path)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.float32(v), name) for name, v in weights.items())
    onnx.save(model, path)
    return path


def detector(first):
    """As in YOLO, rows 0 to 3 of `y` are boxes up to 640, and the others are scores up to 1."""
    text = f"""m (float[1, 84, 100] x, float[3, 5] u) => (float[1, 84, 100] y, float[3, 5] extra)
    {{ {first} a = Abs(r) y = Mul(a, rows) extra = Mul(u, u) }}"""
    return with_weights(write_onnx("detector.onnx", text), rows=[[640]] * 4 + [[1]] * 80)


def smoked(cli, bundled, model, libraries, *more):
    words = [word for library in libraries for word in ("--plugin", library)]
    result = cli("smoke", bundled("linux-x64"), "--model", model, *words, *more, "--json")
    return result.code, {run["name"].removeprefix("plugin "): run for run in result.json["models"][0]["runs"][1:]}


@pytest.mark.parametrize("first", ["r = Neg(x)", ROUNDED], ids=["float", "quantised"])
def test_each_wrong_ep_fails_and_half_precision_passes(cli, bundled, plugins, first):
    code, runs = smoked(cli, bundled, detector(first), plugins.values())
    states = {name: run["state"] for name, run in runs.items()}
    assert states == {"right": "ran", "half": "ran", **dict.fromkeys(FAULTS, "failed")}
    assert {name for name, run in runs.items() if run["outputs"][0]["matches"]} == {"right", "half", "one"}
    assert (code, runs["one"]["reason"]) == (1, "the CPU EP gives other values for extra")


@pytest.mark.parametrize(("name", "state"), [("half", "ran"), ("scores", "failed")])
def test_plugin_run_has_the_same_rule(cli, plugins, name, state):
    result = cli("plugin", "run", detector("r = Neg(x)"), "--plugin", plugins[name], "-r", "1", "--json")
    assert (result.json["state"], result.code) == (state, int(state == "failed"))


def test_given_tolerances_replace_the_measured_slack(cli, plugins):
    words = ("plugin", "run", detector("r = Neg(x)"), "-r", "1", "--plugin")
    assert cli(*words, plugins["half"], "--rtol", "1e-4").code == 1
    assert cli(*words, plugins["gain"], "--rtol", "0.05").code == 0


def test_a_quantised_output_lends_no_slack_to_another(cli, bundled):
    text = f"m (float[20, 9] x) => (float[20, 9] r, float[20, 9] y) {{ {ROUNDED} y = Mul(x, x) }}"
    _, runs = smoked(cli, bundled, write_onnx("m.onnx", text), [spoiling("slight", "v *= 1.02f;")])
    assert [output["matches"] for output in runs["slight"]["outputs"]] == [True, False]


@pytest.mark.parametrize("is_external", [False, True])
def test_slack_comes_from_the_weights_where_no_input_is_a_float(cli, bundled, plugins, is_external):
    """The sums cancel, so half precision is off by far more than the rounding of the result."""
    text = "m (int64[16] ids) => (float[16, 64] y) { e = Gather(table, ids) g = Mul(e, gain) y = MatMul(g, w) }"
    normal = np.random.default_rng(0).normal
    sizes = {"table": (24, 64), "gain": 64, "w": (64, 64)}
    model = with_weights(write_onnx("m.onnx", text), **{name: normal(size=size) for name, size in sizes.items()})
    onnx.save(onnx.load(model), model, save_as_external_data=is_external, location="é.data", size_threshold=0)
    before = {path: path.read_bytes() for path in Path().iterdir()}
    _, runs = smoked(cli, bundled, model, [plugins["half"], plugins["gain"]])
    assert (runs["half"]["state"], runs["gain"]["state"]) == ("ran", "failed")
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize(
    ("body", "why"),
    [
        ("n = RandomNormalLike(x) y = Mul(n, x)", "random"),
        ("a = Mul(x, x) b = Neg(a) y = Sqrt(b)", "only NaN"),
        ("a = Mul(x, x) b = Neg(a) y = Relu(b)", "no finite value but 0"),
        ("k = Constant<value_float = 9999.5>() a = Mul(x, k) y = Sin(a)", "the slack is as large as the values"),
    ],
)
def test_an_ep_has_not_run_if_nothing_could_be_compared(cli, bundled, plugins, body, why):
    model = write_onnx("m.onnx", f"m (float[20, 9] x) => (float[20, 9] y) {{ {body} }}")
    code, runs = smoked(cli, bundled, model, [plugins["half"]])
    assert (code, runs["half"]["state"]) == (0, "loaded")
    assert why in runs["half"]["outputs"][0]["detail"]


def test_no_compare_proves_no_numbers(cli, plugins):
    result = cli("plugin", "run", detector("r = Neg(x)"), "--plugin", plugins["scores"], "--no-compare", "--json")
    assert (result.code, result.json["state"]) == (0, "loaded")


def test_a_wrong_first_run_fails(cli, bundled):
    cold = spoiling("cold", "static int calls; if (!calls++) v = 1;")
    _, runs = smoked(cli, bundled, detector("r = Neg(x)"), [cold])
    assert runs["cold"]["state"] == "failed"
