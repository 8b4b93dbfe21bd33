"""What `build --combine` plans, refuses and is suggested for."""

from dataclasses import replace

import pytest
from helpers import toolkit

from multiep import api
from multiep.pins.store import ORT, PinStore
from multiep.workspace import Workspace

PAIRS = [(name, pair) for name in PinStore().names(ORT) for pair in PinStore().ort(name).build_pairs]


@pytest.mark.usefixtures("linux_host")
def test_the_flagship_is_planned_with_no_toolkit_and_no_heavy_jobs(cli):
    plan = cli("plan", "win-x64-cuda-dml", "--combine", "--json").json
    assert "--use_dml" in plan["command"]
    others = [word for word in plan["command"] if not word.startswith("MULTIEP_COMBINED") and "LAUNCHER" not in word]
    assert [word for word in others if "cuda" in word.lower()] == []
    assert ([sdk["name"] for sdk in plan["sdks"]], plan["heavy_jobs"]) == (["directml"], None)
    assert plan["artifacts"] == cli("plan", "win-x64-cuda-dml", "--json").json["artifacts"]
    assert plan["combined"] == {"provider": "cuda", "package": "onnxruntime_gpu-1.26.0-cp312-cp312-win_amd64.whl"}


@pytest.mark.parametrize(("ort", "pair"), PAIRS, ids=[f"{name}-{pair.platform}" for name, pair in PAIRS])
def test_every_listed_pair_has_a_package_of_its_own_release(ort, pair):
    plan = api.plan(
        "-".join((pair.platform, pair.provider, *pair.core)), ort=ort, options=api.BuildOptions(combine=True)
    ).build
    assert f"-{plan.pin.version}-" in plan.combination.package.download.file_name


def test_latest_is_the_newest_pin_with_the_pair(cli):
    assert cli("plan", "win-x64-cuda-dml", "--combine", "--ort", "latest", "--json").json["ort"] == "1.27.0"


@pytest.mark.parametrize("command", ["plan", "doctor", "build"])
@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("linux-x64", "this pin builds: win-x64-cuda, win-x64-cuda-dml, linux-x64-cuda"),
        ("linux-x64-cuda-migraphx", "lists no published provider"),
        ("linux-x64-tensorrt", "lists no published provider"),
        ("linux-x64-cuda --ort 1.30.0", "These pins list it"),
        ("linux-x64-cuda --ref main", "--ref may be another source"),
        ("linux-x64-cuda --no-contrib-ops", "--no-contrib-ops changes the interface"),
        ("linux-x64-cuda --config Debug", "Debug changes the interface"),
        ("linux-x64-cuda --cuda-minimal", "is for compiling that provider"),
        ("linux-x64-cuda --floor glibc=2.17", "needs glibc 2.28"),
        ("linux-x64-cuda --gpu-stack cu13", "are for CUDA"),
        ("linux-x64-cuda --format whl", "CUDA's headers"),
        ("win-x64-cuda --msvc-runtime static", "would not share a C++ library"),
        ("linux-x64-cuda -- --disable_types float8", "upstream's --disable_types is not known"),
        ("linux-x64-cuda -- --cmake_extra_defines A=1", "upstream's --cmake_extra_defines is not known"),
        ("linux-x64-cuda -D onnxruntime_DISABLE_SPARSE_TENSORS=ON", "-D onnxruntime_DISABLE_SPARSE_TENSORS is not"),
        ("linux-x64-cuda -D CMAKE_CXX_FLAGS=-D_GLIBCXX_USE_CXX11_ABI=0", "-D_GLIBCXX_USE_CXX11_ABI=0 in CMAKE_CXX"),
        ("linux-x64-cuda -D CMAKE_CXX_FLAGS_RELEASE=-UNDEBUG", "-UNDEBUG in"),
    ],
)
def test_what_may_change_the_interface_is_refused_with_the_reason(cli, command, words, said):
    result = cli(command, "--combine", "--offline", *words.split())
    assert (result.code, said in result.err) == (2, True), result.err


def test_what_leaves_the_interface_alone_is_taken(cli):
    flags = ("--static", "--config", "RelWithDebInfo", "-D", "CMAKE_CXX_FLAGS=-O2 -DNDEBUG -D_FORTIFY_SOURCE=2 -mavx2")
    assert cli("plan", "linux-x64-cuda", "--combine", *flags).code == 0
    assert cli("plan", "linux-x64-cuda", "--combine", "--", "--use_binskim_compliant_compile_flags").code == 0


@pytest.mark.usefixtures("linux_host")
def test_doctor_checks_the_compilers_variables_and_the_download(cli, monkeypatch):
    monkeypatch.setenv("CXXFLAGS", "-O2 -stdlib=libc++")
    said = cli("doctor", "linux-x64-cuda", "--combine", "--offline", "--cuda-archs", "86").out
    assert "error: -stdlib=libc++ in the variable CXXFLAGS" in said
    assert "which has the CUDA provider, is not in the cache" in said
    assert "--cuda-archs has no effect" in said


def suggesting(cli, *words):
    return [each["code"] for each in cli("doctor", *words, "--json").json["problems"] if "--combine" in each["fix"]]


@pytest.mark.usefixtures("linux_host")
def test_doctor_suggests_it_for_a_lacking_toolkit_only_where_it_would_be_taken(cli):
    lacking = ("--sdk", "cuda=fetch")
    assert suggesting(cli, "linux-x64-cuda", *lacking)[0] == "license"
    assert suggesting(cli, "linux-x64-cuda", *lacking, "--no-contrib-ops") == []
    assert suggesting(cli, "linux-x64-cuda", *lacking, "--ort", "1.30.0") == []


@pytest.mark.usefixtures("linux_host")
def test_doctor_suggests_it_for_lacking_memory(cli, monkeypatch):
    monkeypatch.setattr(Workspace, "host", replace(Workspace().host, memory_gib=4), raising=False)
    assert "memory" in suggesting(cli, "linux-x64-cuda", "--sdk", f"cuda={toolkit('cuda', 12080)}")


@pytest.mark.parametrize(("command", "other"), [("plan", "1.27.0"), ("bundle", "1.30.0")])
def test_the_pin_that_is_suggested_for_another_stack_has_the_pair(cli, command, other):
    said = cli(command, "win-x64-cuda-dml", "--combine", "--gpu-stack", "cu13", "--offline").err
    assert f"Add --ort {other}," in said
