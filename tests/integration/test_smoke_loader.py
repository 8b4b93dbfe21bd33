"""`smoke` on real packages with the loader, and on stand-ins for NVIDIA's libraries."""

import json
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest
from cuda_stand_ins import model_file, nvidia_machine
from helpers import compile_library, glibc_loads, need_linux_x64, rewrite
from real_packages import files, link_into

from multiep import api
from multiep.run.runners import runner_for

pytestmark = pytest.mark.network
LINUX, WINDOWS = ("linux-x64-cuda-openvino", "1.24.1"), ("win-x64-cuda-dml",)
GENERATION = ("BeamSearch", "GreedySearch", "Sampling")
COMPLETED = dict.fromkeys(("MatMul, Add and Relu", *GENERATION), "completed")


@pytest.fixture(autouse=True)
def without_a_gpu():
    need_linux_x64("gcc")
    if glibc_loads("libcuda.so.1"):
        pytest.skip("this machine has a driver")


@pytest.fixture
def linked(bundled, tmp_path):
    """A real bundle's libraries as hard links, in a folder with an awkward name."""

    def link(*target):
        native = next(bundled(*target).glob("runtimes/*/native"))
        return link_into(tmp_path / "my äpp", (path for path in native.iterdir() if not path.is_symlink()))

    return link


def by_name(results):
    return {each["name"]: each for each in results}


def states(results):
    return {each["name"]: each["state"] for each in results}


def outcomes(provider):
    return {run["model"]: run["outcome"] for run in provider["stand_ins"]}


@pytest.mark.usefixtures("wine")
@pytest.mark.parametrize(
    ("target", "other", "state"), [(LINUX, "openvino", "not-run"), (WINDOWS, "dml", "loaded")], ids=["linux", "windows"]
)
def test_a_bundle_records_each_core_the_loaders_reason_and_the_stand_ins(bundled, target, other, state):
    folder = bundled(*target)
    smoke = json.loads(next(folder.rglob("runtime-manifest.json")).read_text())["verified"]["smoke"]
    assert states(smoke["providers"]) == {"cpu": "ran", "cuda": "not-run", other: state}
    assert states(smoke["cores"]) == {"cuda": "ran", other: "ran"}
    cuda = by_name(smoke["providers"])["cuda"]
    assert outcomes(cuda) == COMPLETED
    assert "no nvidia driver" in cuda["reason"].lower()
    assert "On stand-ins, which compute nothing, its host code completed 4 of 4 models" in cuda["reason"]
    with zipfile.ZipFile(next(folder.glob("packages/*.zip"))) as package:
        names = [*(Path(name).name for name in package.namelist()), *(path.name for path in folder.rglob("*"))]
    assert not [name for name in names if name.startswith(("libcu", "cu", "nv", "libnv")) and "." in name]


def test_the_users_choice_of_core_and_a_named_loader_change_nothing(cli, linked, monkeypatch):
    folder = linked(*LINUX)
    usual = cli("smoke", folder, "--json").json
    monkeypatch.setenv("MULTIEP_CORE", "no such core")
    assert usual["ok"]
    assert cli("smoke", folder / "libonnxruntime.so.1", "--json").json == usual


def test_a_broken_core_fails_though_this_machine_would_not_get_it(cli, linked):
    folder = linked(*LINUX)
    core = folder / "libonnxruntime_core_cuda.so"
    core.unlink()
    compile_library(core, code="void *OrtGetApiBase(void) { return *(void *volatile *)0; }")
    result = cli("smoke", folder, "--ep", "cpu")
    assert result.code == 1
    assert "cpu: ran" in result.out
    assert "core cuda on the CPU: failed (crashed" in result.out
    core.unlink()
    result = cli("smoke", folder, "--json")
    assert states(result.json["cores"]) == {"cuda": "failed", "openvino": "ran"}
    assert states(result.json["providers"])["cuda"] == "failed"


def test_a_broken_provider_is_not_excused_by_a_missing_driver(cli, linked):
    folder = linked(*LINUX)
    rewrite(folder / "libonnxruntime_providers_cuda.so", b"")
    result = cli("smoke", folder, "--ep", "cuda", "--json")
    assert (result.code, states(result.json["providers"])) == (1, {"cuda": "failed"})


def test_an_ep_that_the_package_lacks_fails(cli, linked):
    result = cli("smoke", linked(*LINUX), "--ep", "tensorrt", "--json")
    assert (result.code, states(result.json["providers"])) == (1, {"tensorrt": "failed"})


def test_an_ep_of_the_other_core_and_a_model_run_where_the_loader_prefers_cuda(cli, linked, monkeypatch):
    folder = link_into(linked(*LINUX), files("openvino-ep-linux", "lib[ot][pb][eb]*"))
    for name, value in nvidia_machine(folder).env().items():
        monkeypatch.setenv(name, value)
    result = cli("smoke", folder, "--ep", "openvino", "--model", model_file("Dense"), "--json").json
    (openvino,) = result["providers"]
    assert openvino["state"] == "ran"
    assert openvino["reason"] == "with MULTIEP_CORE=openvino, since the loader takes the core cuda here"
    assert states(result["models"][0]["runs"]) == {"cpu": "ran", "openvino": "ran"}


def test_the_cuda_ep_is_tried_through_the_loader_where_that_offers_it(cli, linked, monkeypatch):
    """Here the test's own stand-ins play the GPU, and their zeroes are wrong numbers."""
    folder = linked(*LINUX)
    for name, value in nvidia_machine(folder).env().items():
        monkeypatch.setenv(name, value)
    result = cli("smoke", folder, "--ep", "cuda")
    assert (result.code, result.out[:27]) == (1, "cuda: failed (wrong numbers")


@pytest.mark.usefixtures("wine")
def test_bundled_vendor_libraries_are_loaded_and_the_stand_ins_still_take_their_place(cli, linked, reference):
    folder = link_into(linked(*WINDOWS), reference.glob("[cn]*.dll"))
    before = sorted(folder.iterdir())
    (cuda,) = cli("smoke", folder, "--ep", "cuda", "--json").json["providers"]
    assert (cuda["state"], outcomes(cuda)) == ("loaded", COMPLETED)
    assert sorted(folder.iterdir()) == before


@pytest.mark.usefixtures("wine")
def test_an_operator_that_the_loader_refuses_passes_and_the_crash_without_the_loader_fails(cli):
    made = api.bundle("win-x64-cuda-dml", combine=True)
    cuda = by_name(made.to_json()["smoke"]["providers"])["cuda"]
    assert (cuda["state"], outcomes(cuda)) == ("not-run", COMPLETED | dict.fromkeys(GENERATION, "refused"))

    native = next(made.folder.glob("runtimes/*/native"))
    bare = link_into(Path("bare").absolute(), native.glob("*.dll"))
    next(bare.glob("onnxruntime_core_*")).replace(bare / "onnxruntime.dll")
    result = cli("smoke", bare, "--ep", "cuda", "--json")
    (cuda,) = result.json["providers"]
    assert (result.code, cuda["state"], outcomes(cuda)["BeamSearch"]) == (1, "failed", "crashed")
    assert cuda["reason"].startswith("on stand-ins for NVIDIA's libraries, crashed")
    assert cuda["reason"].endswith("BeamSearch")


def test_with_no_compiler_on_path_the_pinned_one_serves_and_with_neither_there_is_a_note(cli, tmp_path, monkeypatch):
    folder = link_into(tmp_path / "plain", files("gpu-linux", "libonnxruntime*"))
    monkeypatch.setenv("PATH", "")
    (cuda,) = cli("smoke", folder, "--ep", "cuda", "--json").json["providers"]
    assert (cuda["state"], outcomes(cuda)) == ("not-run", COMPLETED)

    monkeypatch.setenv("MULTIEP_CACHE", str(tmp_path / "empty"))
    result = cli("smoke", folder, "--ep", "cuda", "--offline", "--json")
    (cuda,) = result.json["providers"]
    assert (result.code, cuda["state"], set(outcomes(cuda).values())) == (0, "not-run", {"not-run"})
    assert "Not tried on stand-ins: they need a C compiler" in cuda["reason"]


@pytest.mark.usefixtures("wine")
def test_the_pinned_compiler_makes_the_stand_ins_for_windows_too(cli, tmp_path, monkeypatch):
    """A Windows host often has no compiler. Here Wine's runner is made to have none."""
    monkeypatch.setattr("multiep.run.core.runner_for", lambda *given: replace(runner_for(*given), compiler=None))
    folder = link_into(tmp_path / "plain", files("gpu-win", "*.dll"))
    (cuda,) = cli("smoke", folder, "--ep", "cuda", "--json").json["providers"]
    assert (cuda["state"], outcomes(cuda)) == ("not-run", COMPLETED)


def test_a_plugin_runs_behind_the_loader(cli, linked):
    plugin = files("webgpu-plugin-linux", "*providers_webgpu*")[0]
    api.bundle("linux-x64", packaging=api.PackageOptions(loader=True), out="front")
    result = cli("smoke", "front", "--plugin", plugin, "--json").json
    assert (result["version"], result["plugins"][0]["registered"]) == ("1.26.0", True)
    assert cli("plugin", "devices", plugin, "--core", "front", "--json").json["version"] == "1.26.0"
