"""Writing, building and running plugins, in the makers' own cores."""

import re
from pathlib import Path

import pytest
from helpers import LASTING_CACHE, MINGW, compile_dll, compile_library, need_linux_x64, ok, snapshot
from plugin_helpers import FLOAT, INT64, headers, needing, variant, write_model, write_npy
from real_packages import files, link_into

from multiep import api
from multiep.run.ortapi import SLOTS
from multiep.run.plugin_run import select
from multiep.run.report import Device

network = pytest.mark.network
MUL, CPU = "MulExecutionProvider", "CPUExecutionProvider"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    need_linux_x64("gcc", MINGW, "aarch64-linux-gnu-gcc")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MULTIEP_CACHE", str(LASTING_CACHE))
        folder = api.plugin_new("mul", out=tmp_path_factory.mktemp("é a")).folder
        return folder, api.plugin_build(folder, platforms=["linux-x64", "linux-arm64", "win-x64"]).libraries


@pytest.fixture
def mul(project):
    return project[1]["linux-x64"]


@pytest.fixture
def model(project):
    return project[0] / "mul.onnx"


@pytest.fixture
def chain():
    """Three Mul nodes, with broadcasting on both sides and a square, around one that no plugin here takes."""
    inputs = [("a", FLOAT, ["rows", 1, 5]), ("b", FLOAT, [3, 1]), ("c", FLOAT, [])]
    nodes = [("Mul", ["b", "a"], "ab"), ("Sin", ["ab"], "s"), ("Mul", ["s", "s"], "ss"), ("Mul", ["ss", "c"], "y")]
    return write_model("chain.onnx", inputs, nodes, [("y", FLOAT, None)])


@network
def test_the_slots_are_those_of_the_real_header():
    checks = "".join(f'_Static_assert(offsetof(OrtApi, {name}) == {8 * at}, "{name}");' for name, at in SLOTS.items())
    source = f"#include <stddef.h>\n#include <onnxruntime_c_api.h>\n{checks}"
    ok("gcc", "-fsyntax-only", "-isystem", headers(), "-x", "c", "-", input=source)


@network
def test_one_binary_runs_mul_in_old_and_new_releases(cli, mul):
    result = cli("plugin", "check", mul, "--ort", "1.23.2,1.26.0")
    assert result.code == 0
    assert re.findall(r"^(\S+) +yes +1 +ran: Mul .* without CPU fallback$", result.out, re.M) == ["1.23.2", "1.26.0"]


@network
@pytest.mark.usefixtures("wine")
def test_the_windows_build_runs_under_wine(cli, project, model):
    data = cli("plugin", "run", model, "--plugin", project[1]["win-x64"], "--no-cpu-fallback", "--json").json
    assert (data["runner"], data["state"], data["nodes"]) == ("wine", "ran", {MUL: 1})
    assert data["outputs"][0]["matches"]
    assert 0 < data["latency_ms"]["min"] < 1000
    assert api.inspect(project[1]["win-x64"]).requires == ()


@network
def test_the_arm_build_runs_under_qemu(project):
    need_linux_x64("qemu-aarch64")
    table = api.plugin_check(project[1]["linux-arm64"], orts=["1.26.0"])
    assert (table.runner, table.releases[0].state) == ("qemu", "ran")


@network
def test_devices(cli, mul):
    data = cli("plugin", "run", "--plugin_ep_libs", f"one|{mul} gpu|webgpu", "--list_ep_devices", "--json").json
    assert [(each["name"], each["registered"]) for each in data["plugins"]] == [("one", True), ("gpu", True)]
    first, second = data["devices"][:2]
    assert (first["index"], first["ep_name"], first["plugin"]) == (0, CPU, None)
    assert (second["index"], second["ep_name"], second["vendor"], second["type"]) == (1, MUL, "mul", "CPU")
    assert second["metadata"]["operators"] == "Mul"


@network
def test_a_model_is_split_compared_and_timed(cli, mul, chain):
    # Over a megabyte, so that it crosses the pipe in pieces.
    data = cli("plugin", "run", chain, "--plugin", mul, "--dim", "rows=60000", "-r", "3", "--json").json
    assert (data["state"], data["nodes"], data["operators"][CPU]) == ("ran", {MUL: 3, CPU: 1}, {"Sin": 1})
    assert (data["outputs"][0]["matches"], data["outputs"][0]["detail"][:20]) == (True, "float32[60000, 3, 5]")
    assert data["latency_ms"]["runs"] == data["cpu_latency_ms"]["runs"] == 3
    assert data["latency_ms"]["min"] > 0.1

    result = cli("plugin", "run", chain, "--plugin", mul, "--no-cpu-fallback", "--no-compare")
    assert result.code == 1, result.err
    assert "some nodes need the CPU EP" in result.out


@network
def test_options_reach_their_own_ep_in_perf_tests_spelling(cli, mul, chain):
    libraries = ("--plugin_ep_libs", f"mul|{mul} other|{variant('other')}", "--no-compare", "--json")
    words = ("--plugin_eps", f"OtherExecutionProvider;{CPU};{MUL}", "--plugin_ep_options", "node_limit|1 a|b;;c|d")
    data = cli("plugin", "run", chain, *libraries, *words).json
    assert [each["options"] for each in data["selected"]] == [{"node_limit": "1", "a": "b"}, {}, {"c": "d"}]
    assert data["nodes"]["OtherExecutionProvider"] == 1
    words = ("--select_ep_devices", "2;1", "--option", "other:node_limit=2")
    assert cli("plugin", "run", chain, *libraries, *words).json["nodes"] == {
        "OtherExecutionProvider": 2,
        MUL: 1,
        CPU: 1,
    }


@network
def test_a_plugin_that_takes_no_node_has_not_run(cli, mul):
    integers = write_model("i.onnx", [("a", INT64, [4])], [("Mul", ["a", "a"], "y")], [("y", INT64, None)])
    data = cli("plugin", "run", integers, "--plugin", mul, "--no-compare", "--json").json
    assert (data["ok"], data["state"], data["nodes"]) == (True, "loaded", {CPU: 1})


@network
def test_wrong_numbers_fail(cli, model):
    wrong = variant("wrong", ("mul.c", "*x * *y", "*x + *y"))
    given = write_npy("x.npy", (2, 3), [7, 0, 0, 0, 0, 0])
    result = cli("plugin", "run", model, "--plugin", wrong, "--input", f"x={given}")
    assert result.code == 1, result.err
    assert "element 0 is 9, and the CPU EP gives 14" in result.out
    assert "wrong numbers" in api.plugin_check(wrong, orts=["1.26.0"]).releases[0].reason


@network
def test_no_device_is_a_success_that_says_so(cli, model):
    idle = variant("idle", ("factory.c", "i < hardware_count", "i < 0"))
    result = cli("plugin", "run", model, "--plugin", idle, "--plugin_eps", "IdleExecutionProvider")
    assert (result.code, result.out.splitlines()[-1]) == (0, "Result: loaded (registered, but no device here)")


@network
def test_a_device_with_no_driver_is_no_failure(monkeypatch):
    need_linux_x64()
    monkeypatch.setenv("ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER", "1")  # it then offers the CPU
    monkeypatch.setenv("VK_ICD_FILENAMES", str(Path("none.json").absolute()))
    result = api.plugin_check("webgpu", orts=["1.26.0"]).releases[0]
    assert result.state == "loaded"
    assert bool(result.devices)
    assert "has a driver" in result.reason


@network
@pytest.mark.parametrize(
    ("file", "before", "fault", "registered", "reason"),
    [
        ("factory.c", "ort = api;", "abort();", False, "crashed (Aborted) while registering libbad.so"),
        ("mul.c", "Factor a, b;", "*(volatile int *)0 = 1;", True, "crashed (Segmentation fault) while running Mul"),
        ("factory.c", "free(factory);", "_Exit(0);", True, "the process ended while shutting down"),
    ],
)
def test_a_crash_is_a_reported_failure(cli, bundled, file, before, fault, registered, reason):
    result = cli("smoke", bundled("linux-x64"), "--plugin", variant("bad", (file, before, fault + before)), "--json")
    (plugin,) = result.json["plugins"]
    assert (result.code, plugin["state"], plugin["registered"]) == (1, "failed", registered)
    assert plugin["reason"].startswith(reason)
    assert result.json["providers"][0]["state"] == "ran"


@network
def test_what_cannot_register_is_told_why(cli, mul, project):
    helper = compile_library(Path("libhelper.so").absolute())
    needy, plain = needing("needy", helper), helper.rename("libplain.so")
    half = compile_library(Path("libhalf.so"), code="void CreateEpFactories(void) {}")
    result = cli("plugin", "devices", mul, plain, half, needy, f"arm={project[1]['linux-arm64']}", "--json")
    reasons = {each["name"]: each["reason"] for each in result.json["plugins"]}
    assert (result.code, result.json["devices"][-1]["ep_name"]) == (1, MUL)
    assert "is no plugin: it exports neither CreateEpFactories nor ReleaseEpFactory" in reasons["plain"]
    assert "exports CreateEpFactories and not ReleaseEpFactory" in reasons["half"]
    assert "libneedy.so needs libhelper.so" in reasons["needy"]
    assert "arm64, and the core for" in reasons["arm"]

    result = cli("plugin", "devices", mul, "--ort", "1.21.0")
    assert result.code == 1, result.err
    assert "ONNX Runtime 1.21.0 is too old for the plugin libmul.so" in result.out


@network
@pytest.mark.usefixtures("wine")
def test_a_missing_dll_is_named_though_windows_does_not_name_it():
    helper = compile_dll(Path("elsewhere/helper.dll").absolute())
    (plugin,) = api.plugin_devices([needing("needy", helper, MINGW)]).plugins
    assert plugin.state == "failed"
    assert "needy.dll needs helper.dll" in plugin.reason


@network
def test_a_makers_plugin_without_its_runtime_is_not_run():
    need_linux_x64()
    folder = link_into(Path("bare"), files("openvino-plugin-linux", "libonnxruntime_*.so"))
    (plugin,) = api.plugin_devices(folder.iterdir()).plugins
    assert plugin.name == "openvino"
    assert plugin.state == "not-run"
    assert "lacks OpenVINO 2026.4.1" in plugin.reason


@network
@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--device", "7"], "There is no device 7"),
        (["--dim", "batch=2"], "No input has an axis 'batch'"),
        (["--input", "x=mul.npy"], "Cannot read"),
    ],
)
def test_a_run_that_does_not_fit_the_model_or_the_machine(cli, mul, model, words, cause):
    result = cli("plugin", "run", model, "--plugin", mul, *words)
    assert result.code == 2, result.err
    assert cause in result.err


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["run"], "needs a model"),
        (["run", "absent.onnx"], "is not a file"),
        (["run", "m", "-r", "0"], "1 or more"),
        (["run", "m", "--plugin_ep_libs", "lib.so"], "'lib.so' is not two parts"),
        (["run", "m", "--plugin_ep_options", "a|b c|;"], "'c|' is not two parts"),
        (["run", "m", "--select_ep_devices", "0;x"], "not a list of indices"),
        (["devices", "opnvino"], "one of: openvino, qnn, tensorrt-rtx, webgpu"),
        (["devices", "openvino/0.1"], "Choose from: 1.8.1"),
        (["devices", "a=openvino", "A=webgpu"], "Two plugins would be registered as 'a'"),
        (["devices", "--core", ".", "--ort", "1.26.0"], "Leave out --ort"),
        (["check", "webgpu", "--platform", "osx-arm64"], "no build for osx-arm64"),
        (["new", "../up"], "not a name for a plugin"),
        (["build"], "has no plugin.toml"),
    ],
)
def test_bad_usage(cli, words, cause):
    result = cli("plugin", *words)
    assert result.code == 2, result.err
    assert cause in result.err


def test_new_never_overwrites(cli):
    assert cli("plugin", "--json", "new", "my-ep").json["ep_name"] == "MyEpExecutionProvider"
    Path("my-ep/src/mul.c").write_text("mine")
    before = snapshot(Path())
    assert cli("plugin", "new", "my-ep").code == 2
    assert snapshot(Path()) == before


@network
def test_build_takes_cpp_and_keeps_the_last_good_library(cli, monkeypatch):
    need_linux_x64("g++")
    folder = api.plugin_new("tiny").folder
    for source in folder.glob("src/*.c"):
        source.unlink()
    export = 'extern "C" __attribute__((visibility("default"))) void {}() {{ throw 1; }}\n'
    source = folder / "src/tiny.cpp"
    source.write_text(export.format("CreateEpFactories") + export.format("ReleaseEpFactory"))
    assert cli("plugin", "build", folder, "--headers", headers()).code == 0
    before = snapshot(folder / "build")
    for text, code, cause in (
        ("oops", 3, "tiny.cpp:1:1: error"),
        (export.format("CreateEpFactories"), 1, "and not Rel"),
    ):
        source.write_text(text)
        result = cli("plugin", "build", folder)
        assert result.code == code, result.err
        assert cause in result.err
        assert snapshot(folder / "build") == before
    assert "has no onnxruntime_ep_c_api.h" in cli("plugin", "build", folder, "--headers", folder).err
    monkeypatch.setenv("PATH", "")
    assert "apt install g++-mingw-w64-x86-64" in cli("plugin", "build", folder, "--platform", "win-x64").err


def device(index, ep_name, plugin):
    hardware = {"type": "GPU", "hardware_vendor": "", "vendor_id": 0, "device_id": 0, "hardware_metadata": {}}
    return Device(index=index, ep_name=ep_name, plugin=plugin, vendor="", metadata={}, options={}, **hardware)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"option_groups": [{"k": "idle's"}, {"k": "1"}]}, [([1], {"k": "1"}), ([3], {})]),
        ({"devices": [2, 3, 1], "option_groups": [{}, {"k": "1"}]}, [([2, 1], {}), ([3], {"k": "1"})]),
        ({"eps": ["IdleEP", "b"], "option_groups": [{"k": "idle's"}]}, [([3], {})]),
        ({"eps": ["a"], "ep_options": {"": {"k": "1", "m": "1"}, "AEP": {"k": "2"}}}, [([1], {"k": "2", "m": "1"})]),
        ({"eps": ["a"], "option_groups": [{}, {"k": "1"}]}, "2 groups of options, and 1 EPs"),
        ({"eps": ["a"], "devices": [3]}, "Device 3 is of BEP, which is not named"),
        ({"eps": ["a", "AEP"]}, "chosen twice"),
        ({"eps": ["a"], "ep_options": {"b": {"k": "1"}}}, "options for b, which is not chosen"),
    ],
)
def test_options_go_to_the_ep_in_their_place(options, expected):
    devices = [device(0, CPU, None), device(1, "AEP", "a"), device(2, "AEP", "a"), device(3, "BEP", "b")]

    def chosen():
        selected = select(devices, ["idle", "a", "b"], api.PluginRunOptions(**options))
        return [([one.index for one in each.devices], each.options) for each in selected]

    if isinstance(expected, str):
        with pytest.raises(api.UsageError, match=expected):
            chosen()
    else:
        assert chosen() == expected
