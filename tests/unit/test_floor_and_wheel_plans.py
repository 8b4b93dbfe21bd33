"""What --floor and --format whl plan, and what they refuse before anything compiles."""

import sys
from dataclasses import replace
from pathlib import Path

import pytest
from helpers import ROOT, build_plan, need_linux_x64, write_files

from multiep.core.build_options import BuildOptions
from multiep.core.host import Host, InstalledSdk, Interpreter
from multiep.core.target import parse_target
from multiep.formats.wheel_metadata import requirements_of, vendor_wheels
from multiep.pins.store import PinStore
from multiep.toolchain.sysroot import COMPILERS, SYSROOTS

LINUX = Host(os="linux")


def plan(target, host=LINUX, ort="1.26.0", **options):
    return build_plan(parse_target(target), ort, PinStore().ort(ort), host, BuildOptions(**options), Path("/cache"))


def defines(planned):
    return dict(word.split("=", 1) for word in planned.flags if "=" in word)


@pytest.mark.parametrize(
    ("floor", "sysroot"), [("2.17", "2.17"), ("2.27", "2.17"), ("2.28", "2.28"), ("2.31", "2.28"), ("2.100", "2.28")]
)
@pytest.mark.parametrize("target", ["linux-x64", "linux-arm64"])
def test_a_floor_takes_the_newest_sysroot_that_is_not_above_it(cli, target, floor, sysroot):
    data = cli("plan", target, "--floor", f"GLIBC={floor}", "--json").json
    assert {sdk["name"]: sdk["version"] for sdk in data["sdks"]}["sysroot"] == sysroot
    assert any(word.startswith("CMAKE_SYSROOT=") for word in data["command"])
    assert any("_GLIBCXX_USE_CXX11_ABI=0" in word for word in data["command"]) == (sysroot == "2.17")


def test_each_toolchain_is_pinned():
    pins = PinStore()
    assert sorted(pins.names("sysroot")) == list(SYSROOTS)
    for (host, target), version in COMPILERS.items():
        (kit,) = pins.component("gcc", version).kits
        assert kit.platforms == (f"linux-{host}",)
        assert {"x64": "gcc_impl_linux-64", "arm64": "gcc_impl_linux-aarch64"}[target] in kit.downloads[0].location


def test_a_floor_in_the_settings_is_only_a_check(cli):
    write_files(".", {"multiep.toml": '[floors]\nglibc = "2.28"\n'})
    assert cli("plan", "linux-x64", "--json").json["sdks"] == []


@pytest.mark.usefixtures("linux_host")
def test_a_floor_keeps_the_batches_and_needs_no_compiler_of_the_hosts(cli, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    words = ("linux-x64", "--ort", "1.21.0-debian", "--floor", "glibc=2.28", "--json")
    assert any("batch" in line for line in cli("plan", *words).json["speed"])
    assert "no-such-compiler" not in cli("doctor", *words).out


def test_nvcc_gets_the_sysroot_and_a_compiler_that_it_accepts():
    chosen = defines(plan("linux-x64-cuda", floors={"glibc": "2.28"}))
    assert chosen["CMAKE_CUDA_HOST_COMPILER"] == chosen["CMAKE_CXX_COMPILER"]
    assert f"--sysroot={chosen['CMAKE_SYSROOT']}" in chosen["CMAKE_CUDA_FLAGS"]
    newer = replace(LINUX, sdks={"gcc": InstalledSdk("/env", {"version": "16.1.0"})})
    assert "accepts GCC up to" in plan("linux-x64-cuda", newer, floors={"glibc": "2.28"}).blockers[0]


def test_an_sdk_with_the_newer_strings_cannot_have_the_oldest_floor():
    host = replace(LINUX, sdks={"openvino": InstalledSdk("/ov", {"cxx11_abi": "1"})})
    assert "glibc=2.28" in plan("linux-x64-openvino", host, floors={"glibc": "2.17"}).blockers[0]
    assert plan("linux-x64-openvino", host, floors={"glibc": "2.28"}).blockers == ()


@pytest.mark.parametrize("command", ["plan", "doctor", "build"])
@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("linux-x64 --floor glibc=2.12", "2.17"),
        ("linux-x64 --floor glibc=2", "glibc=2.28"),
        ("linux-x64 --floor glibc=new", "glibc=2.28"),
        ("linux-x64 --floor musl=1.2", "glibc"),
        ("osx-arm64 --floor macos=12", "[floors]"),
        ("win-x64 --floor glibc=2.28", "has no glibc"),
        ("android-arm64 --floor glibc=2.28", "has no glibc"),
        ("linux-x64 --floor glibc=2.28 -DCMAKE_CXX_COMPILER=clang++", "--sdk gcc"),
        ("linux-x64-cuda --floor glibc=2.17 --with-vendor --accept-license nvidia", "needs glibc 2.27"),
        ("linux-x64 --python 3.12", "--format whl"),
        ("linux-x64 --format whl --python ./absent", "no such Python"),
        ("linux-x64 --format whl --static", "static"),
        ("linux-x64 --format whl --wheel-name a/b", "name of a Python distribution"),
        ("linux-x64 --format whl --package-id é", "name of a Python distribution"),
        ("linux-x64 --format whl --package-version 1.26.0-cuda.2", "pip takes"),
        ("linux-x64 --format whl -- --disable_rtti", "--disable_rtti"),
        ("android-arm64 --format whl", "no Python binding"),
        ("ios-arm64 --format whl", "no Python binding"),
    ],
)
@pytest.mark.usefixtures("linux_host")
def test_what_cannot_work_is_refused_at_once(cli, command, words, cause):
    result = cli(command, "--offline", *words.split())
    assert result.code == 2
    assert cause in result.err
    assert not Path("build").exists()


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("package . --target linux-x64", ["own copy of the core", "multiep bundle"]),
        ("bundle win-x64-cuda-dml --combine", ["its own core linked in", "Leave out --combine"]),
        ("bundle win-x64-cuda-dml --packs", ["Python needs a module", "without --packs"]),
        ("bundle win-x64-cuda-dml --python 3.12", ["1.26.0 has no maker's wheel with dml", "1.30.0, 1.28.0, 1.27.0"]),
        ("bundle linux-x64-cuda-openvino --python 3.12", ["with openvino", "for Python 3.12: 1.24.1."]),
        ("bundle linux-x64-cuda-openvino --ort 1.24.1 --python 3.14", ["3.11, 3.12, 3.13, not on Python 3.14"]),
        ("bundle win-x64-cuda-dml --ort 1.30.0 --python 3.12 --python 3.10", ["3.10: 1.23.2, 1.21.0, 1.19.2."]),
        ("bundle win-x64-cuda-dml --ort latest --python 3.14t", ["for another --python: 1.30.0"]),
        ("bundle android-arm64", ["no maker's wheel for android-arm64", "another --format"]),
        ("bundle linux-x64 --python three", ["there is no such Python"]),
        ("bundle linux-x64 --python 3.12 --wheel-name é", ["name of a Python distribution"]),
    ],
)
def test_a_wheel_that_the_makers_files_cannot_give_is_refused_at_once(cli, words, said):
    result = cli(*words.split(), "--format", "whl", "--offline")
    assert result.code == 2
    assert [part for part in said if part not in result.err] == [], result.err
    assert not Path("outputs").exists()


def test_a_python_is_named_only_for_a_wheel(cli):
    result = cli("bundle", "linux-x64", "--python", "3.12", "--offline")
    assert (result.code, "does nothing without --format whl" in result.err) == (2, True)


@pytest.mark.parametrize(("pythons", "ort"), [(["3.12"], "1.30.0"), (["3.12", "3.10"], "1.23.2")])
def test_latest_is_the_newest_release_with_both_wheels_for_every_python(cli, pythons, ort):
    named = [word for python in pythons for word in ("--python", python)]
    result = cli("bundle", "win-x64-cuda-dml", "--ort", "latest", "--format", "zip,whl", *named, "--offline")
    assert f"--ort latest is {ort}." in result.err
    assert "is not in the cache" in result.err


def test_a_pin_without_wheels_serves_the_python_of_its_published_ones(cli):
    Path("multiep.toml").write_text(f"pin-folders = ['{ROOT / 'tests/promises/4c5a734/pins'}']")
    words = ("bundle", "win-x64-cuda-dml", "--ort", "1.24.4", "--format", "whl", "--offline", "--python")
    assert "is not in the cache" in cli(*words, "3.12").err
    refusal = cli(*words, "3.13").err
    assert "on Python 3.12, not on Python 3.13" in refusal
    assert "pins add 1.24.4 --published" in refusal


@pytest.mark.parametrize("target", ["linux-x64-cuda-openvino", "win-x64-cuda-dml", "osx-arm64-coreml"])
def test_a_wheel_adds_the_binding_to_the_plan(cli, target):
    data = cli("plan", target, "--format", "whl", "--json").json
    assert "onnxruntime_ENABLE_PYTHON=ON" in data["command"]
    assert any(name.startswith("onnxruntime_pybind11_state") for name in data["artifacts"])
    assert "onnxruntime_ENABLE_PYTHON=ON" not in cli("plan", target, "--json").json["command"]


def test_only_the_interpreter_differs_between_two_pythons():
    plain = plan("linux-x64", ort="1.21.0-debian")
    one, other = (
        plan("linux-x64", replace(LINUX, interpreter=Interpreter(program=name)), "1.21.0-debian") for name in "ab"
    )
    assert set(one.command) ^ set(other.command) == {"Python_EXECUTABLE=a", "Python_EXECUTABLE=b"}
    added = {tree.name for tree in one.dependencies} - {tree.name for tree in plain.dependencies}
    assert added == {"pybind11_project", "dlpack"}


@pytest.mark.parametrize(
    ("target", "facts", "cause"),
    [
        ("linux-x64", {}, None),
        ("linux-arm64", {}, None),
        ("linux-x64", {"version": (3, 9)}, "too old"),
        ("linux-x64", {"numpy": None}, "no NumPy"),
        ("linux-x64", {"numpy": "1.26.4"}, "NumPy 1.26.4"),
        ("linux-x64", {"include": "absent"}, "no Python.h"),
        ("linux-x64", {"machine": "x86"}, "is for x86"),
        ("win-arm64", {}, "is for x64"),
    ],
)
def test_an_interpreter_that_cannot_serve_is_reported(target, facts, cause):
    write_files("include", {"Python.h": ""})
    sound = Interpreter(program="python", version=(3, 12), machine="x64", include="include", numpy="2.1.0")
    host = Host(os=parse_target(target).platform.os, interpreter=replace(sound, **facts))
    problems = [problem for part in plan(target, host).feature_parts for problem in part.problems]
    assert [cause in problem.message for problem in problems] == [True] * bool(cause)


def test_doctor_checks_every_named_python(cli):
    need_linux_x64()
    write_files(".", {"no-numpy": f'#!/bin/sh\nexec "{sys.executable}" -S "$@"\n', "text": "#!/bin/sh\necho 1\n"})
    for name in ("no-numpy", "text"):
        Path(name).chmod(0o755)
    words = ("doctor", "linux-x64", "--format", "whl", "--python", sys.executable, "--python")
    assert "has no NumPy" in cli(*words, "./no-numpy").out
    assert "does not run as a Python" in cli(*words, "./text").err


@pytest.mark.parametrize(
    ("ort", "target", "some", "none"),
    [
        ("1.26.0", "linux-x64-cuda", 'nvidia-cublas-cu12>=12.8.4.1,<13; extra == "cuda"', "cusolver"),
        ("1.26.0", "win-x64-cuda-dml", "nvidia-cudnn-cu12>=9.", "cu11"),
        ("1.26.0", "linux-arm64-cuda", "nvidia-cuda-nvrtc-cu12>=", "cusparse"),
        ("1.27.0", "linux-x64-cuda", "nvidia-cuda-runtime>=13.", "cu12"),
    ],
)
def test_the_extras_name_nvidias_wheels_of_the_builds_own_cuda(ort, target, some, none):
    pins = PinStore()
    requirements = "\n".join(requirements_of(vendor_wheels(parse_target(target), pins.ort(ort).uses, pins)))
    assert some in requirements
    assert none not in requirements


@pytest.mark.parametrize("command", ["plan", "doctor", "build"])
@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("--cuda-archs 89 --gpu 7.5 --prune-gpu-code", "no code for SM 75"),
        ("--cuda-archs 86 --no-ptx --gpu 8.9,12.0", "Name 120 in --cuda-archs"),
        ("--gpu 5.2", "no code for SM 52"),
        ("--gpu nonsense", "not a compute capability"),
        ("--out file", "Choose another --out"),
    ],
)
def test_what_would_fail_after_the_compile_is_refused_before_it(cli, command, words, said):
    Path("file").touch()
    result = cli(command, "linux-x64-cuda", "--offline", *words.split())
    assert (result.code, said in result.err) == (2, True), result.err


@pytest.mark.parametrize(
    "words",
    [
        "--cuda-archs 86 --gpu 8.9,12.0",
        "--cuda-archs 89 --gpu 7.5 --ignore no-gpu-code",
        "--cuda-archs 89 --gpu 7.5 --combine",
        "--gpu 5.2 -D CMAKE_CUDA_ARCHITECTURES=all",
    ],
)
def test_a_gpu_that_may_get_code_is_taken(cli, words):
    assert cli("plan", "linux-x64-cuda", *words.split()).code == 0


def test_a_python_that_fails_is_quoted(cli):
    need_linux_x64()
    write_files(".", {"shim": "#!/bin/sh\necho 3.13 is not active >&2\nexit 127\n"})
    Path("shim").chmod(0o755)
    assert "3.13 is not active" in cli("plan", "linux-x64", "--format", "whl", "--python", "./shim").err


@pytest.mark.parametrize(
    ("floor", "flags", "warns"), [("2.28", [], True), ("2.28", ["--floor", "glibc=2.28"], False), ("2.36", [], False)]
)
@pytest.mark.usefixtures("linux_host")
def test_a_floor_that_only_the_settings_name_is_mentioned_before_the_compile(cli, monkeypatch, floor, flags, warns):
    monkeypatch.setattr("platform.libc_ver", lambda: ("glibc", "2.36"))
    Path("multiep.toml").write_text(f'[floors]\nglibc = "{floor}"\n')
    done = cli("plan", "linux-x64", *flags)
    assert (done.code, f"Add --floor glibc={floor}" in done.err) == (0, warns)
