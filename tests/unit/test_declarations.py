"""Users' EP files: how they are found and checked, and what they can share."""

import os
from pathlib import Path

import pytest
from declaring import ACME, ACME_RTX, declaration
from helpers import build_plan, toolkit, write_files

from multiep import declare
from multiep.core import registry
from multiep.core.build_options import BuildOptions
from multiep.core.host import Host
from multiep.core.registry import checked
from multiep.core.target import parse_target
from multiep.pins.store import PinStore


def plan(target, host):
    return build_plan(parse_target(target), "1.26.0", PinStore().ort("1.26.0"), host, BuildOptions(), Path("/cache"))


def test_the_manuals_ep_plans_and_finds_its_sdk(cli, user_eps, monkeypatch):
    folder = user_eps(acme=ACME)
    home = write_files("sdk", {"include/acme.h": "#define ACME_MAJOR 2\n#define ACME_MINOR 1\n"})
    monkeypatch.setenv("ACME_HOME", str(home))
    target = "win-x64" if os.name == "nt" else "linux-x64"
    data = cli("plan", f"{target}-cuda-AcmeNPU", "--json").json
    assert data["target"] == f"{target}-acme-cuda"
    assert "--use_acme" in data["command"]
    assert any("onnxruntime_providers_acme" in name for name in data["artifacts"])
    assert data["blockers"] or home.as_posix() in data["command"]
    assert [path.name for path in folder.iterdir()] == ["acme.py"]


@pytest.mark.parametrize("name", registry.providers())
def test_multieps_own_eps_pass_the_checks_of_a_users(name):
    ep = registry.providers()[name]
    assert checked(ep, declare.ExecutionProvider, name, "EP").name == {ep: name}[ep]  # it serves as a key too


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("EP = (", "SyntaxError"),
        ("\n\n1 / 0", "ZeroDivisionError at line 3"),
        ("import no_such_module", "no_such_module"),
        ("raise SystemExit(0)", "SystemExit"),
        ("", "needs `EP = ExecutionProvider(...)`"),
        ("EP = 'zed'", "needs `EP = ExecutionProvider(...)`"),
        (declaration("colour='red'"), "colour"),
        (declaration("aliases='z'"), "EP.aliases has the wrong type"),
        (declaration("contribute=Contribution()"), "EP.contribute has the wrong type"),
        (declaration("runtimes=('Zed',)"), "EP.runtimes has the wrong type"),
        (declaration("runtimes=[VendorRuntime('Zed', 'lib(zed')]"), "EP.runtimes[0].pattern is not a regular"),
        (declaration("runtimes=[VendorRuntime('Zed', 'zed', lockstep=['*'])]"), "lockstep[0] is not a regular"),
        (declaration("runtimes=[VendorRuntime('Cuda', 'zed')]"), "the runtime 'Cuda' is declared differently in"),
        (declaration("library=''"), "its `library` is empty"),
        (declaration("no_device='['"), "EP.no_device is not a regular"),
        (declaration("platforms=('linux-x86',)"), "'linux-x86' is not a platform"),
        (declaration("platforms=()"), "no platforms"),
        (declaration("implies=('cdua',)"), "'cdua', which is not the name"),
        (declaration("implies=('dml',), platforms=('linux-x64',)"), "does not run on linux-x64"),
        (declaration("name='tensorrt-rtx'"), "no target can spell 'tensorrt-rtx'"),
        (declaration("aliases=('ZED',)"), "no target can spell 'ZED'"),
        (declaration("name='cuda'"), "cuda.py"),
        (declaration("aliases=('trt',)"), "'trt' is already declared"),
        (declaration("contribute=lambda context: {}['key']"), "EP.contribute raised KeyError at line 3"),
        (declaration("contribute=lambda: Contribution()"), "EP.contribute raised TypeError"),
        (declaration("contribute=lambda context: None"), "must be of the type Contribution"),
        (declaration("contribute=lambda context: Contribution(flags='--use_zed')"), "flags has the wrong type"),
        (declaration("contribute=lambda context: Contribution(off_path='(')"), "off_path is not a regular"),
    ],
)
def test_a_broken_file_is_named(cli, user_eps, text, cause):
    folder = user_eps(zed=text)
    result = cli("plan", "win-arm64-zed")
    assert result.code == 2, result.err
    assert str(folder / "zed.py") in result.err
    assert cause in result.err
    assert "Traceback" not in result.err


def test_a_failing_probe_names_its_file(user_eps):
    user_eps(acme=ACME.replace("probe=version_from(", "probe=lambda marker: int("))
    (sdk,) = plan("linux-x64-acme", Host(os="linux")).sdks
    with pytest.raises(declare.UsageError, match=r"acme\.py is broken.*probe raised TypeError"):
        sdk.probe(Path("acme.h"))


def test_a_declaration_may_refuse_a_build_and_may_print(cli, user_eps):
    refusing = "def refuse(context):\n    print(1)\n    raise UsageError('Zed needs more.', 'Give it.')\nprint(2)\n"
    user_eps(zed=refusing + declaration("contribute=refuse"))
    assert cli("plan", "linux-x64-zed", "--json").json["error"]["message"] == "Zed needs more."


def test_the_path_takes_several_folders_and_refuses_a_missing_one(cli, user_eps, monkeypatch):
    first = user_eps(acme=ACME, _helper="1 / 0")
    second = write_files("more", {"zed.py": declaration("implies=['tensorrt'], platforms=['linux-x64']")})
    monkeypatch.setenv("MULTIEP_EP_PATH", os.pathsep.join(map(str, (first, second, first, "absent"))))
    assert "absent, which is not a folder" in cli("plan", "linux-x64").err
    Path("absent").mkdir()
    assert [ep.name for ep in parse_target("linux-x64-zed-acme").providers] == [
        "cpu",
        "acme",
        "cuda",
        "tensorrt",
        "zed",
    ]


def test_no_code_runs_that_was_merely_found(cli, user_eps, monkeypatch):
    user_eps()
    monkeypatch.setenv("MULTIEP_EP_PATH", os.pathsep)
    trap = "open('ran', 'w').close()"
    write_files(".", {"zed.py": trap, "eps/zed.py": trap, "multiep.toml": 'pin-folders = [".", "eps"]'})
    assert cli("plan", "linux-x64").code == 0
    Path("multiep.toml").write_text('ep-path = ["eps"]')
    assert cli("plan", "linux-x64").code == 2
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("value", "text", "said"),
    [
        ("zed_a:EP", declaration(""), "linux-x64-zed, ONNX Runtime"),
        ("zed_b", declaration(""), "linux-x64-zed, ONNX Runtime"),
        ("zed_c:EP", "1 / 0", "zed_c.py is broken"),
        ("zed_d:OTHER", declaration(""), "zed_d.py is broken"),
        ("zed_e.absent:EP", "", "the entry point 'zed' of zed-ep"),
    ],
)
def test_an_entry_point(cli, user_eps, monkeypatch, value, text, said):
    user_eps()
    files = {
        f"{value[:5]}.py": text,
        "zed_ep-1.dist-info/METADATA": "Name: zed-ep\nVersion: 1\n",
        "zed_ep-1.dist-info/entry_points.txt": f"[multiep.eps]\nzed = {value}\n",
    }
    monkeypatch.syspath_prepend(write_files("site", files))
    result = cli("plan", "linux-x64-zed")
    assert said in result.out + result.err


def test_an_ep_shares_cuda_without_building_its_provider(cli, user_eps):
    user_eps(rtx=ACME_RTX)
    data = cli("plan", "win-x64-acme_rtx", "--gpu-stack", "cu13", "--json").json
    assert [(sdk["name"], sdk["version"][:3]) for sdk in data["sdks"]] == [("cuda", "13.")]
    assert "--use_cuda" not in data["command"]
    assert "onnxruntime_providers_cuda.dll" not in data["artifacts"]
    assert cli("matrix", "win-x64-acme_rtx").json["include"][0]["cuda"] is True
    assert [sdk.name for sdk in plan("linux-x64-acme_rtx-cuda", Host(os="linux")).sdks] == ["cuda", "cudnn"]


def test_an_ep_shares_cudas_compiler_limit(user_eps):
    user_eps(rtx=ACME_RTX)
    found = declare.InstalledSdk(
        "/cuda", declare.CUDA_TOOLKIT.probe(toolkit("t", 12080, 12) / "include/cuda_runtime_api.h")
    )
    host = Host(os="linux", compiler=("gcc", 14), other_gccs=(12, 13), sdks={"cuda": found})
    assert "CMAKE_CUDA_HOST_COMPILER=g++-12" in plan("linux-x64-acme_rtx", host).command
