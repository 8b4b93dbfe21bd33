"""Choosing a CUDA stack, and refusing versions that do not go together."""

import sys
from pathlib import Path

import pytest
from helpers import ROOT, write_files

from multiep.core.errors import UsageError
from multiep.core.paths import cache_root
from multiep.core.versions import is_older
from multiep.nvidia import support
from multiep.nvidia.machine import parse_gpus
from multiep.pins.store import STACK, PinStore


@pytest.mark.parametrize(
    ("words", "stack", "says"),
    [
        ("--gpu 8.6 --driver 551.61", "cu12", "cu13 needs driver 580"),
        ("--gpu sm_75 --driver 590.44", "cu12", "cu13 would run too"),
        ("--gpu 120", "cu12", "a driver from 570 on"),
        ("--gpu 86", "cu12", "a driver from 525.60.13 on"),
        ("--gpu 12.0 --driver 551.61", None, "cu12 needs driver 570 or later for SM 120"),
        ("--gpu 61 --driver 560", "cu11", "TensorRT 10, which has dropped SM 61"),
        ("--gpu 70 --driver 580", "cu11", "cu13 has CUDA 13.0.2, which supports SM 75 and later"),
        ("--gpu 70 --driver 560 --eps cuda", "cu12", "cu12 runs on SM 70"),
        ("--gpu 86 --driver 470.82", "cu11", "470.82 stops at CUDA 11.4"),
        ("--gpu 86 --driver 527.41 --os windows", "cu11", "needs driver 528.33"),
        ("--gpu 86 --driver 12.0 --os windows", "cu12", "cu12 runs"),
        ("--gpu 86 --driver 580 --ort 1.27.0", "cu12", "1.27.0 has no published provider for cu12"),
        ("--gpu 86 --driver 580 --ort latest", "cu12", "With cu13, which also runs here, `bundle` serves it"),
        ("--gpu 120 --driver 470 --ort latest", None, "cu11 has CUDA 11.8.0"),
        ("--gpu 35 --driver 470", "cu11", "its cuDNN 8.9.4.25 supports SM 50 to 90"),
        ("--gpu 86,61 --driver 560", "cu11", "cu11 runs on SM 61"),
        ("--gpu 35,120", "cu12", "No stack serves all"),
        ("--gpu 130 --driver 620", "cu13", "cu12 has CUDA 12.8.1, which supports SM 50 to 120"),
        ("--gpu 61 --ort 1.21.0", "cu11", "cu11 runs"),
        ("--gpu 61 --ort 1.26.0", None, "cu11 goes with ONNX Runtime 1.18 to 1.23"),
        ("--gpu 120 --driver 470", None, "cu11 has CUDA 11.8.0"),
        ("--gpu 30 --driver 470", None, "not SM 30"),
        ("--gpu 75 --driver 440", None, "older than 11"),
    ],
)
def test_the_choice_and_its_reasons(cli, words, stack, says):
    result = cli("stack", "--os", "linux", *words.split(), "--json")
    assert (result.json["stack"], result.code) == (stack, 0 if stack else 1)
    assert says in " ".join(result.json["reasons"])


@pytest.mark.parametrize(
    ("words", "stack", "first", "second"),
    [
        ("--gpu 6.1 --driver 572.61 --os windows", "cu11", "cu12: cuda 12", "cu11: cuda 11"),
        ("--gpu 6.1 --ort 1.26.0 --os linux", None, "cu12: cuda 12", "no stack fits."),
    ],
)
def test_both_answers_lead_where_only_tensorrt_is_in_the_way(cli, words, stack, first, second):
    lines = cli("stack", *words.split()).out.splitlines()
    assert lines[0].startswith(f"Without TensorRT (--eps cuda), {first}")
    assert lines[1].startswith(f"With TensorRT, {second}")
    data = cli("stack", *words.split(), "--json").json
    assert (data["stack"], data["stack_without_tensorrt"]) == (stack, "cu12")


def test_one_answer_leads_where_tensorrt_makes_no_difference(cli):
    assert cli("stack", "--gpu", "RTX 3060", "--os", "linux").out.startswith("cu12: ")


CARDS = {
    120: "NVIDIA GeForce RTX 5090, rtx5060ti, RTX PRO 6000 Blackwell",
    110: "Jetson AGX Thor T5000",
    100: "B200, GB200",
    90: "H100, NVIDIA H100 80GB HBM3, h200, GH200",
    89: "RTX 4060 Laptop GPU, RTX 4070S, GeForce 4090, RTX 2000E Ada, L2, "
    "RTX 4070 Ti SUPER, RTX 2000 Ada Generation, RTX 5000 Ada, L4, L40S",
    87: "Jetson Orin Nano",
    86: "RTX 3060, 3060, GeForce RTX™ 3060, RTX 3060M, A4500, "
    "rtx-3080, RTX 2050, RTX A4000, A6000, A10G, A40, GeForce MX570",
    80: "A100-SXM4-40GB, a30",
    75: "RTX 2080 Ti, RTX 8000, GTX 1660S, T550, MX 450, "
    "GTX 1660 SUPER, Quadro RTX 5000, Tesla T4, T1000, TITAN RTX, GeForce MX450",
    70: "Tesla V100-SXM2, TITAN V",
    61: "GTX 1080 Ti, 1080ti, P5000, gtx1050, GT 1030, Tesla P40, TITAN Xp, Quadro P4000",
    60: "Tesla P100-PCIE",
    52: "GTX 970, GTX 980M, GTX TITAN X, Tesla M60, M60, Quadro M2000",
    50: "GTX 750 Ti, GTX 960M, GTX 860M, Quadro M2000M, Quadro M1200",
    37: "Tesla K80",
}


@pytest.mark.parametrize(("sm", "names"), CARDS.items())
def test_cards_names(sm, names):
    assert {name: parse_gpus([name]) for name in names.split(", ")} == {name: [sm] for name in names.split(", ")}


@pytest.mark.parametrize(
    "text",
    [
        "RTX 6090",
        "RTX 30600",
        "Radeon RX 7900",
        "Arc A770",
        "Apple M4",
        "RTX",
        "",
        "750",
        "1030",
        "RTX 6000",
        "GT 610",
        "Intel Arc Pro A40",
        "AMD A10-7850K",
        "Apple A16",
    ],
)
def test_an_unknown_card_is_refused(text):
    with pytest.raises(UsageError, match="not a compute capability"):
        parse_gpus([text])


@pytest.mark.parametrize("text", ["RTX 3060 RTX 4090", "GTX 1080 and RTX 5090", "T4/A100"])
def test_two_cards_in_one_name_are_not_taken_for_one(text):
    with pytest.raises(UsageError, match="names several GPUs"):
        parse_gpus([text])


def test_presets_and_names_serve_every_command(cli):
    assert cli("stack", "--gpu", "Ampere,RTX 4090", "--os", "linux", "--json").json["gpus"] == ["80", "86", "89"]
    for words in (
        ["fetch", "cu13", "--platform", "linux-x64", "--out", "o"],
        ["bundle", "win-x64-cuda-tensorrt", "--with-vendor"],
    ):
        assert "and not SM 61" in cli(*words, "--gpu", "consumer", "--offline").err


@pytest.mark.parametrize(("os", "fallback"), [("windows", "dml"), ("linux", "cpu")])
def test_the_fallback(cli, os, fallback):
    data = cli("stack", "--gpu", "30", "--os", os, "--json").json
    assert (data["fallback"], data["tensorrt_files"]) == (fallback, [])


def test_tensorrts_files(cli):
    data = cli("stack", "--gpu", "8.0,8.7,10.0", "--os", "windows", "--json").json
    assert data["tensorrt_files"] == [
        *("nvinfer_10.dll", "nvinfer_plugin_10.dll", "nvonnxparser_10.dll"),
        *("nvrtc64_120_0.dll", "nvrtc-builtins64_128.dll"),
        *(f"nvinfer_builder_resource_{name}_10.dll" for name in ("ptx", "sm80", "sm86", "sm100")),
    ]
    assert "SM 87 has no TensorRT builder resource of its own, and gets the compatible sm86." in data["reasons"]
    assert data["pins"]["cuda"] == "12.8.1"
    assert cli("stack", "--gpu", "80", "--os", "linux", "--eps", "cuda", "--json").json["tensorrt_files"] == []


def test_a_pin_is_offered_for_bundle_only_if_its_provider_runs_here(cli):
    def answer(gpu, driver):
        data = cli("stack", "--gpu", gpu, "--driver", driver, "--os", "windows", "--json").json
        return data["ort"]["bundle"], " ".join(data["reasons"])

    assert "1.26.0" in answer("8.6", "551.61")[0]
    assert "1.27.0" not in answer("8.6", "551.61")[0]  # it is for CUDA 13
    assert "1.26.0" in answer("9.0", "572.61")[0]
    for gpu, lack in (("9.0", "only PTX that needs driver 570"), ("8.0", "no code")):
        offered, reasons = answer(gpu, "551.61")
        assert "1.26.0" not in offered
        assert lack in reasons


def test_an_override_warns_only_if_it_cannot_run(cli):
    bad, good = (cli("stack", "--os", "linux", "--gpu", gpu, "--gpu-stack", "cu13", "--json") for gpu in ("61", "86"))
    assert bad.code == 0, bad.err
    assert bad.json["stack"] == "cu13"
    assert "cu13 cannot run here" in bad.err
    assert good.err == ""


@pytest.mark.parametrize(
    ("new", "old", "code", "gpus", "says"),
    [
        ("NVIDIA RTX 3090, 8.6, 550.54.14\nTesla P40, 6.1, 550.54.14", None, 0, ["61", "86"], "cu11 runs"),
        (None, "GeForce GTX 1080 Ti, 470.82.01\nTesla T4, 470.82.01", 0, ["61", "75"], "stops at CUDA 11.4"),
        (None, "NVIDIA RTX A4000, 470.82.01\nA100-SXM4-40GB, 470.82.01", 0, ["80", "86"], "cu11 runs"),
        ("Tesla V100-SXM2, [N/A], 535.54", None, 0, ["70"], "cu11 runs"),
        ("No devices were found", "No devices were found", 1, [], "finds no GPU"),
        (None, "Mystery 9, 470.82.01", 2, None, "does not know that name"),
        (None, "Failed to initialize NVML: Driver/library version mismatch", 3, None, "version mismatch"),
    ],
)
def test_nvidia_smi(cli, tmp_path, monkeypatch, new, old, code, gpus, says):
    refusal = 'Field "compute_cap" is not a valid field to query.'
    answer = f"{new or refusal!r} if 'compute_cap' in sys.argv[1] else {old!r}"
    script = f"import sys\nprint(said := {answer})\nsys.exit(',' not in said)"
    (tmp_path / "nvidia-smi").write_text(f"#!{sys.executable}\n{script}")
    # Windows knows a program by its suffix.
    (tmp_path / "nvidia-smi.cmd").write_text(f'@"{sys.executable}" "%~dp0nvidia-smi" %*\n')
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    result = cli("stack", "--os", "linux", "--json")
    assert result.code == code, result.err
    assert result.json.get("gpus") == gpus
    assert says in result.out


def test_without_nvidia_smi(cli, monkeypatch):
    monkeypatch.setenv("PATH", "")
    result = cli("stack", "--os", "windows")
    assert result.code == 1, result.err
    assert "Use dml" in result.out


@pytest.mark.parametrize("name", PinStore().names(STACK))
def test_a_stack_agrees_with_the_audits_tables(name):
    stack = PinStore().stack(name)
    assert support.gpu_range("CUDA", stack.uses["cuda"]) == support.GpuRange(stack.lowest_gpu, stack.highest_gpu)
    assert stack.drivers == {os: support.driver_floor(stack.uses["cuda"], os) for os in ("linux", "windows")}
    assert not is_older(stack.newest_ort or "", stack.oldest_ort)


@pytest.mark.parametrize(
    ("words", "says"),
    [
        ("build linux-x64-cuda --gpu-stack cu11", "These pins build with it: 1.23.2, 1.21.0"),
        ("build linux-x64-cuda --ort 1.21.0 --cuda-version 13", "cu13 goes with ONNX Runtime 1.24 and later"),
        ("build linux-x64-cuda --gpu-stack cu12 --cuda-version 11.8", "cu12 is a stack of CUDA 12"),
        ("build linux-x64-cuda --cudnn-version 8.9", "cuDNN 8.9.4.25 is for CUDA 11"),
        ("build linux-x64-cuda --cuda-version 12.3", "There is no cuda pin '12.3'"),
        ("build linux-x64-cuda --gpu-stack cu10", "Choose from: cu13, cu12, cu11"),
        ("build linux-x64-cuda --gpu-stack cu13 --cuda-archs 61", "compiles for 75, 80"),
        ("build linux-arm64-cuda --ort 1.21.0 --gpu-stack cu11", "no libraries for linux-arm64"),
        ("bundle win-x64-cuda --gpu-stack cu13", "Add --ort 1.3"),
        ("bundle win-x64-cuda --ort 1.21.0 --gpu-stack cu11", "Compile it: multiep build"),
        ("bundle win-x64-dml --gpu-stack cu12", "has no CUDA"),
        ("bundle win-x64-cuda --vendor-library cusparse", "does nothing without --with-vendor"),
        ("bundle win-x64-cuda --with-vendor --vendor-library nvcuda", "No pinned package has a library 'nvcuda'"),
        ("bundle win-x64-cuda --with-vendor --vendor-source hf=a/b@main", "at a pinned revision"),
        ("bundle win-x64-cuda --with-vendor --vendor-source path", "not a source"),
        ("bundle win-x64-cuda --with-vendor --cudnn-version 9.24 --gpu 61", "supports SM 75 and later"),
        ("bundle win-x64-cuda --with-vendor", "https://docs.nvidia.com/cuda/eula/"),
        ("build linux-x64-cuda --with-vendor --accept-license intel", "Redistribution is your responsibility"),
        (f"build linux-x64-openvino --with-vendor --format nupkg --package-id {'a' * 90}", "--package-id to 89"),
        ("fetch cu12 --platform win-x64 --out here", "add --accept-license nvidia"),
        ("fetch cu12 --platform osx-arm64 --out here", "no libraries for osx-arm64"),
        ("fetch cu9 --out here", "Choose from: cu13, cu12, cu11, directml, openvino"),
        ("bundle win-x64-cuda-dml --ort 1.24.4 --combine", "Add --ort 1.26.0"),
        ("bundle win-x64-dml-tensorrt --combine", "only the pairs that a pin lists"),
    ],
)
def test_refusals_come_before_any_download(cli, words, says):
    result = cli(*words.split())
    assert result.code == 2, result.err
    assert says in result.err, result.err
    assert not cache_root().exists(), result.err


@pytest.mark.usefixtures("linux_host")
def test_a_plan_follows_the_stack(cli):
    plain, chosen = (
        cli("plan", "linux-x64-cuda", "--ort", "1.21.0", "--json", *more).json for more in ([], ["--gpu-stack", "cu11"])
    )
    assert {each["name"]: each["version"] for each in chosen["sdks"]} == {"cuda": "11.8.0", "cudnn": "8.9.4.25"}
    assert ["120-real" in " ".join(each["command"]) for each in (plain, chosen)] == [True, False]
    assert plain["command"][3] != chosen["command"][3]


def test_a_pins_title_does_not_switch_the_check_of_gpus_off(cli):
    Path("multiep.toml").write_text('pin-folders = ["pins"]')
    for kind, version in PinStore().stack("cu13").uses.items():
        text = (ROOT / f"vendor-pins/{kind}/{version}.toml").read_text(encoding="utf-8")
        write_files(f"pins/{kind}", {f"{version}.toml": text.replace('title = "', 'title = "NVIDIA ')})
    result = cli("fetch", "cu13", "--gpu", "6.1", "--out", "out", "--platform", "linux-x64", "--offline")
    assert result.code == 2, result.err
    assert "NVIDIA CUDA 13" in result.err
    assert "and not SM 61" in result.err
