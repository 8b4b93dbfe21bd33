"""Upstream's unchanged C# on real bundles with the loader, on Linux and under Wine. NVIDIA's part is stand-ins."""

import json
import re
from pathlib import Path

import pytest
from cuda_stand_ins import MODELS, model_file, nvidia_machine
from dotnet_rig import managed_assembly, program_using, project, reference, sdk_with_feed
from helpers import ROOT, ok
from real_packages import conda_tools, dotnet_home, link_into

from multiep import api

pytestmark = [pytest.mark.network, pytest.mark.usefixtures("wine")]
PROGRAM = ROOT / "tests/support/each_provider.cs"
TARGETS = {"linux": ("linux-x64-cuda-openvino", "1.24.1"), "windows": ("win-x64-cuda-dml",)}
CUDA, DML = "CUDAExecutionProvider", "DmlExecutionProvider"
# DirectML's own words under Wine, which has no adapter for it. The loader never says them.
NO_ADAPTER = r"OnnxRuntimeException .*dml_provider_factory"
_ASSEMBLY = []


def gave(model):
    return "gave " + " ".join(f"{value:g}" for value in MODELS[model].expected)


def said_by(program, machine, *models):
    """What the program prints, by the words before each colon. It must end well."""
    env = {**machine.env(), "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT": "1"}
    command = [dotnet_home() / "dotnet", program]
    if machine.is_windows:
        env["WINEDLLOVERRIDES"] = env["WINEDLLOVERRIDES"].replace("mscoree,", "")  # .NET's assemblies import it
        # Under Wine 8 the second exception that any program throws overflows the stack of .NET 8.
        dotnet = next(conda_tools("dotnet-runtime=9", platform="win-64").rglob("dotnet.exe"))
        command = ["wine", dotnet, "--roll-forward", "Major", f"Z:{program}"]
    files = [model_file(model).name for model in models]
    lines = ok(*command, *files, env=env, timeout=60, errors="replace").splitlines()  # Windows writes in a code page
    return dict(line.strip().split(": ", 1) for line in lines)


@pytest.fixture
def assembly(request):
    """The managed half. Upstream's tree is slow to check, so only the first test asks for it."""
    _ASSEMBLY[:] = _ASSEMBLY or [managed_assembly(request.getfixturevalue("source"))]
    return _ASSEMBLY[0]


@pytest.fixture
def installed(assembly, tmp_path):
    """Lays the program out with a bundle's libraries beside it, as `dotnet publish -r` does."""

    def install(bundle):
        native = next(bundle.glob("runtimes/*/native"))
        folder = link_into(tmp_path / "my äpp", [assembly, program_using(assembly, PROGRAM)])
        link_into(folder, (path for path in native.iterdir() if not path.is_symlink()))
        for link in filter(Path.is_symlink, native.iterdir()):
            (folder / link.name).symlink_to(link.readlink())
        options = {"framework": {"name": "Microsoft.NETCore.App", "version": "8.0.0"}}
        (folder / "app.runtimeconfig.json").write_text(json.dumps({"runtimeOptions": options}))
        return folder / "app.dll"

    return install


@pytest.fixture(params=TARGETS)
def program(request, bundled, installed):
    return installed(bundled(*TARGETS[request.param]))


def assert_gets_cuda(program, machine):
    said = said_by(program, machine, "Dense", "BeamSearch")
    assert CUDA in said["listed"].split()
    for model in ("Dense", "BeamSearch"):
        assert len(said[f"CUDA {model}"].split()) == len(gave(model).split()), said
        assert said[f"CUDA {model}"].startswith("gave ")
        assert said[f"CPU {model}"] == gave(model)
    assert {"cudaLaunchKernel", "cublasCreate_v2"} <= set(machine.calls())


def assert_runs_on_what_is_left(program, machine, cause):
    said = said_by(program, machine, "Dense")
    assert CUDA not in said["listed"]
    assert re.match(rf"OnnxRuntimeException .*{cause}", said["CUDA Dense"]), said
    assert "126" not in said["CUDA Dense"].split()
    assert said["CPU Dense"] == gave("Dense")
    assert "cudaSetDevice" not in machine.calls()
    if machine.is_windows:
        assert DML in said["listed"]
        assert re.match(NO_ADAPTER, said["DML Dense"]), said


def test_on_a_good_gpu_the_plain_call_makes_sessions_and_a_beam_search(program):
    assert_gets_cuda(program, nvidia_machine(program.parent))


@pytest.mark.parametrize(
    ("machine", "cause"),
    [
        ({"driver": None}, "(?i:no) NVIDIA driver"),
        ({"driver": "470.82"}, r"470\.82"),
        ({"gpus": [35]}, r"3\.5|SM 35"),
        ({"without": r"cudnn(64_|\.so\.)9"}, r"cudnn(64_|\.so\.)9"),
        ({"without": "cudnn_graph"}, "cudnn_graph"),
    ],
    ids=["no driver", "old driver", "old GPU", "no cuDNN", "part of cuDNN"],
)
def test_without_cuda_the_program_runs_on_what_is_left_and_is_told_why(program, machine, cause):
    assert_runs_on_what_is_left(program, nvidia_machine(program.parent, **machine), f"(?:{cause})")


def test_with_no_core_there_is_an_ordinary_exception(program):
    machine = nvidia_machine(program.parent)
    for core in program.parent.glob("*onnxruntime_core_*"):
        core.unlink()
    assert "onnxruntime_core_" in said_by(program, machine)["no runtime"]


def test_combined_cuda_and_directml_are_both_reached_in_one_process_and_no_model_crashes_it(installed):
    program = installed(api.bundle("win-x64-cuda-dml", combine=True, skip_smoke=True).folder)
    machine = nvidia_machine(program.parent)
    said = said_by(program, machine, *MODELS)
    assert {CUDA, DML} <= set(said["listed"].split())
    assert said["CUDA Dense"].startswith("gave ")
    assert "cudaLaunchKernel" in machine.calls()
    assert re.match(NO_ADAPTER, said["DML Dense"]), said
    assert all(said[f"CPU {model}"] == gave(model) for model in MODELS), said
    for operator in ("BeamSearch", "GreedySearch", "Sampling"):
        assert re.match(rf"OnnxRuntimeException .*{operator}.*--combine", said[f"CUDA {operator}"]), said


def test_the_loader_works_from_a_nuget_packages_runtimes_folder(assembly, bundled):
    windows = bundled(*TARGETS["windows"])
    linux = api.bundle(
        "linux-x64-cuda", formats=["nupkg"], skip_smoke=True, packaging=api.PackageOptions(id="Linux", loader=True)
    ).folder
    options = api.PackageOptions(id="Windows")
    api.package(
        windows, targets=["win-x64-cuda-dml"], formats=["nupkg"], skip_smoke=True, out="feed", packaging=options
    )
    link_into(Path("feed"), linux.glob("packages/*.nupkg"))
    dotnet = sdk_with_feed(assembly)
    project("app", reference("Windows"), reference("Linux"), code=PROGRAM.read_text())
    dotnet("build", "app", "-o", "built")
    program = Path("built/app.dll").absolute()
    assert not list(program.parent.glob("*onnxruntime*"))
    for native in (program.parent / f"runtimes/{platform}/native" for platform in ("linux-x64", "win-x64")):
        assert_gets_cuda(program, nvidia_machine(native))
        assert_runs_on_what_is_left(program, nvidia_machine(native, driver=None), "(?i:no) NVIDIA driver")
