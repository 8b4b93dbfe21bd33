from pathlib import Path

import pytest

from multiep.declare import InstalledSdk
from multiep.host import Host
from multiep.options import BuildOptions
from multiep.pins.store import PinStore
from multiep.plan.build import plan_build
from multiep.target import legal_targets, parse_target

LINUX, WINDOWS, MAC = Host(os="linux"), Host(os="windows"), Host(os="macos", arch="arm64")


def plan(target, host=LINUX, ort="1.26.0", **options):
    return plan_build(parse_target(target), ort, PinStore().ort(ort), host, BuildOptions(**options), Path("/cache"))


def after(command, flag):
    return command[command.index(flag) + 1]


@pytest.mark.parametrize("host", [LINUX, WINDOWS, MAC], ids=lambda host: host.os)
def test_every_target_has_a_plan_on_every_host(host):
    for target in legal_targets():
        planned = plan(target.name, host)
        assert planned.host.os in target.platform.build_hosts
        assert all(f"--use_{ep}" in planned.command for ep in target.eps)
        if host.os not in target.platform.build_hosts:
            assert "host" in planned.blockers[0]
        if "--use_cuda" in planned.command:
            assert "--nvcc_threads" in planned.command
            assert any(word.startswith("CMAKE_CUDA_ARCHITECTURES=") for word in planned.command)


def test_flagship(cli):
    data = cli("plan", "win-x64-dml-cuda", "--json").json
    assert (data["schema"], data["target"], data["ort"]) == (1, "win-x64-cuda-dml", "1.26.0")
    assert {"--use_cuda", "--use_dml", "--build_shared_lib"} <= set(data["command"])
    assert "--allow_running_as_root" not in data["command"]  # Windows' build.py does not know it
    assert data["artifacts"] == [
        "onnxruntime.dll",
        "onnxruntime_providers_shared.dll",
        "onnxruntime_providers_cuda.dll",
        "DirectML.dll",
    ]
    assert [(sdk["name"], sdk["version"]) for sdk in data["sdks"]] == [("cuda", "12.8.1"), ("cudnn", "9.8.0.87")]


def test_planning_writes_nothing(cli, tmp_path):
    assert cli("plan", "linux-x64-cuda").code == 0
    assert not list(tmp_path.iterdir())


def test_tensorrt_alone_is_the_slim_build():
    slim, full = plan("linux-x64-tensorrt"), plan("linux-x64-cuda-tensorrt")
    assert "--enable_cuda_minimal_build" in slim.command
    assert "--enable_cuda_minimal_build" not in full.command
    assert slim.target.artifacts == full.target.artifacts


def test_arm64_is_crossed_only_from_another_processor():
    assert "--arm64" in plan("win-arm64", WINDOWS).command
    assert "--arm64" not in plan("win-arm64", Host(os="windows", arch="arm64")).command
    assert "CMAKE_CXX_COMPILER=aarch64-linux-gnu-g++" in plan("linux-arm64").command
    assert "CMAKE_SYSTEM_NAME=Linux" not in plan("linux-arm64", Host(os="linux", arch="arm64")).command
    assert "cross" in plan("linux-arm64-cuda").blockers[0]


@pytest.mark.parametrize(
    ("target", "gib", "threads", "jobs"),
    [
        ("linux-x64", 64, 1, "16"),
        ("linux-x64", 9, 1, "4"),
        ("linux-x64-cuda", 32, 2, "3"),
        ("linux-x64-cuda", 1, 1, "1"),
    ],
)
def test_jobs_fit_the_memory(target, gib, threads, jobs):
    host = Host(os="linux", cpus=16, memory_gib=gib)
    assert after(plan(target, host, nvcc_threads=threads).command, "--parallel") == jobs


def test_flags_pass_through(cli):
    command = cli(
        *("plan", "win-x64-cuda", "--json", "--parallel", "7", "--nvcc-threads", "3", "--config", "Debug"),
        *("--cuda-archs", "8.6, sm_89;90-virtual", "-DA=b c", "--define", "onnxruntime_BUILD_UNIT_TESTS=ON"),
        *("--", "--enable_lto", "--json"),
    ).json["command"]
    assert [after(command, flag) for flag in ("--parallel", "--nvcc_threads", "--config")] == ["7", "3", "Debug"]
    assert {"CMAKE_CUDA_ARCHITECTURES=86;89;90-virtual", "A=b c", "onnxruntime_BUILD_UNIT_TESTS=ON"} <= set(command)
    assert "onnxruntime_BUILD_UNIT_TESTS=OFF" not in command
    assert command[-2:] == ["--enable_lto", "--json"]


def test_a_users_linker_flags_add_to_ours(cli):
    name = "CMAKE_SHARED_LINKER_FLAGS_RELEASE"
    command = cli("plan", "linux-x64", f"-D{name}=-s", f"-D{name}=-g", "--json").json["command"]
    assert f"{name}=-Wl,-z,noexecstack -s -g" in command


def test_a_define_that_upstream_would_overwrite_is_refused():
    assert "CL environment" in plan("win-x64", WINDOWS, defines={"CMAKE_CXX_FLAGS": "/x"}).blockers[0]
    assert not plan("linux-x64", defines={"CMAKE_CXX_FLAGS": "-x"}).blockers


def test_one_job_is_enforced_although_upstream_passes_no_limit_for_it():
    assert plan("linux-x64", parallel=1).env["CMAKE_BUILD_PARALLEL_LEVEL"] == "1"


@pytest.mark.parametrize(
    ("target", "flags", "folder"),
    [
        ("linux-x64", (), "Release"),
        ("win-x64", (), "Release/Release"),
        ("win-x64", ("--cmake_generator", "Ninja"), "Release"),
        ("osx-arm64", ("--cmake_generator=Xcode",), "Release/Release"),
        ("ios-arm64", (), "Release/Release-iphoneos"),
    ],
)
def test_the_libraries_folder_follows_the_generator(target, flags, folder):
    planned = plan(target, upstream_flags=flags)
    assert planned.binary_folder == planned.build_folder / folder


def test_openvinos_old_string_abi_reaches_every_file():
    host = Host(os="linux", sdks={"openvino": InstalledSdk("/ov", {"cmake": "/ov/cmake", "cxx11_abi": "0"})})
    command = plan("linux-x64-openvino", host).command
    assert {"OpenVINO_DIR=/ov/cmake", "CMAKE_CXX_FLAGS=-D_GLIBCXX_USE_CXX11_ABI=0"} <= set(command)


def test_a_pin_says_what_it_cannot_build():
    assert "CUTLASS" in plan("linux-x64-cuda", ort="1.21.0-debian").blockers[0]
    assert not plan("linux-x64-tensorrt", ort="1.21.0-debian").blockers


def test_each_source_has_a_build_folder_of_its_own():
    choices = [{}, {"ref": "main"}, {"ref": "main", "repo": "fork"}, {"ref": "a" * 40}, {"source": Path("/tree")}]
    assert len({plan("linux-x64", **choice).build_folder for choice in choices}) == len(choices)
    assert plan("linux-x64", repo="mirror").build_folder == plan("linux-x64").build_folder


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--parallel", "0"], "--parallel must be 1 or more"),
        (["--parallel", "many"], "--parallel"),
        (["--config", "Fast"], "RelWithDebInfo"),
        (["--cuda-archs", "86,ampere"], "'ampere'"),
        (["--", "--build_dir=x"], "Give --build-dir before"),
        (["-D", "NOVALUE"], "NAME=VALUE"),
        (["--ort", "9.9"], "1.21.0-debian"),
        (["--ort", "../cmake/3.31.10"], "There is no ort pin"),
        (["--ref=--upload-pack=x"], "start with '-'"),
        (["--source", ".", "--ref", "main"], "--source cannot go with"),
        (["--ort", "1.21.0-debian", "--ref", "main"], "both --repo and --ref"),
    ],
)
def test_bad_flags(cli, flags, cause):
    result = cli("plan", "win-x64-cuda", *flags)
    assert (result.code, result.out) == (2, "")
    assert cause in result.err
