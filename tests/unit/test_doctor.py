"""`doctor`, and what stops a build before it downloads anything."""

import shutil
from pathlib import Path

import pytest
from helpers import need_linux_x64, toolkit, write_files

from multiep import api
from multiep.core.paths import cache_root


@pytest.fixture(autouse=True)
def linux():
    need_linux_x64()


@pytest.mark.parametrize(("target", "host"), [("win-x64-cuda-dml", "Windows"), ("ios-arm64-coreml", "macOS")])
def test_the_wrong_host_fails_at_once(cli, tmp_path, target, host):
    result = cli("build", target)
    assert result.code == 2
    assert f"needs a {host} host" in result.err
    assert not list(tmp_path.iterdir())


def test_all_that_is_missing_is_listed_together(cli, monkeypatch):
    for name in ("ANDROID_HOME", "ANDROID_SDK_ROOT", "ANDROID_NDK_HOME", "ANDROID_NDK_ROOT"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(Path.cwd()))
    monkeypatch.setenv("PATH", "")
    result = cli("build", "android-arm64-nnapi")
    assert result.code == 3
    assert all(need in result.err for need in ("git is not on PATH", "ANDROID_HOME", "--sdk android-ndk=DIR"))
    assert not cache_root().exists()


def test_the_pinned_toolkit_is_preferred(monkeypatch):
    monkeypatch.setenv("CUDA_HOME", str(toolkit("newer", 13000)))
    monkeypatch.setenv("CUDA_PATH_V12_8", str(pinned := toolkit("pinned", 12080)))
    assert str(pinned) in api.plan("linux-x64-cuda").command


def problems(cli, *words):
    return [
        (each["severity"], each["code"])
        for each in cli("doctor", *words, "--json").json["problems"]
        if each["code"] not in ("memory", "disk")
    ]


def test_another_major_version_is_used_only_on_purpose(cli, monkeypatch):
    need_linux_x64("c++", "git", "patch")
    newer = toolkit("newer", 13000)
    monkeypatch.setattr("multiep.build.sdks.places_of", lambda sdk, pinned: [newer])
    accepting = ("linux-x64-cuda", "--accept-license", "nvidia")
    assert problems(cli, *accepting) == [("note", "fetch"), ("note", "fetch")]
    assert problems(cli, *accepting, "--sdk", f"cuda={newer}") == [("warning", "sdk-version"), ("note", "fetch")]


def test_nvidias_terms_are_accepted_before_anything_is_fetched(cli, monkeypatch):
    monkeypatch.setattr("multiep.build.sdks.places_of", lambda sdk, pinned: [])
    result = cli("build", "linux-x64-cuda-tensorrt")
    assert result.code == 3
    assert result.err.count("--accept-license nvidia") == 2
    assert "--sdk tensorrt=DIR" in result.err
    assert not cache_root().exists()


def test_a_toolkit_without_a_component_serves_only_the_minimal_provider(cli):
    need_linux_x64("c++", "git", "patch")
    folder = toolkit("partial", 12080)
    (folder / "include/cufft.h").unlink()
    words = ("linux-x64-cuda", "--sdk", f"cuda={folder}", "--accept-license", "nvidia")
    result = cli("doctor", *words)
    assert result.code == 1, result.err
    assert "lacks the development files of cuFFT." in result.out
    assert cli("doctor", *words, "--cuda-minimal").code == 0


def test_nvccs_own_header_decides_which_gcc_it_gets(cli, monkeypatch):
    need_linux_x64("c++", "git", "patch")
    monkeypatch.setattr("multiep.toolchain.linux.identify", lambda program: ("gcc", 14))
    words = ("linux-x64-cuda", "--sdk", f"cuda={toolkit('old', 12080, gcc=12)}", "--accept-license", "nvidia", "--json")
    monkeypatch.setattr("multiep.toolchain.linux.versioned_gccs", lambda: (14,))
    assert cli("doctor", *words).json["problems"][0]["command"][-4:] == ["apt-get", "install", "--yes", "g++-12"]
    monkeypatch.setattr("multiep.toolchain.linux.versioned_gccs", lambda: (11, 12, 14))
    assert "CMAKE_CUDA_HOST_COMPILER=g++-12" in cli("plan", *words[:3], "--json").json["command"]


def test_install_commands_run_only_on_request(cli, monkeypatch, tmp_path):
    scripts = {"sudo": 'exec "$@"', "apt-get": f"cd {tmp_path}/bin; echo > $3; {shutil.which('chmod')} +x $3"}
    folder = write_files(
        "bin", {name: f"#!/bin/sh\n{text}\n" for name, text in {**scripts, "c++": "", "patch": ""}.items()}
    )
    for program in folder.iterdir():
        program.chmod(0o755)
    monkeypatch.setenv("PATH", str(folder))
    monkeypatch.delenv("CXX", raising=False)
    shown = cli("doctor", "linux-x64")
    assert shown.code == 1, shown.err
    assert "apt-get install --yes git" in shown.out
    assert not (folder / "git").exists()
    assert cli("doctor", "linux-x64", "--install").code == 0


def test_the_newest_ndk_of_the_android_sdk_is_found(monkeypatch):
    versions = {f"ndk/{each}/source.properties": f"Pkg.Revision = {each}" for each in ("9.1.1", "27.2.1")}
    monkeypatch.setenv("ANDROID_HOME", str(home := write_files("sdk", versions)))
    for name in ("ANDROID_NDK_HOME", "ANDROID_NDK_ROOT"):
        monkeypatch.delenv(name, raising=False)
    assert f"{home}/ndk/27.2.1" in api.plan("android-arm64").command


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--source", "."], "not an ONNX Runtime source tree"),
        (["--sdk", "cuda=."], "needs no SDK of that name"),
        (["--format", "rar"], "not a package format"),
    ],
)
def test_bad_flags(cli, flags, cause):
    result = cli("build", "linux-x64", *flags)
    assert result.code == 2
    assert cause in result.err
    assert not cache_root().exists()


@pytest.mark.parametrize("ref", ["my branch", "main~1", "v1.26.0^{}", "a..b", "main:main", "v1.*"])
def test_what_cannot_be_a_ref_is_refused_before_any_fetch(cli, ref):
    said = {
        (done.code, done.err)
        for name in ("plan", "doctor", "build")
        for done in [cli(name, "linux-x64", "--offline", "--ref", ref)]
    }
    ((code, message),) = said
    assert (code, "cannot be the name of a branch" in message) == (2, True)


def test_plan_tells_of_the_terms_that_build_will_ask_for(cli):
    words = ("linux-x64-cuda", "--with-vendor", "--offline")
    refusal = cli("build", *words).err.removeprefix("error: ")
    done = cli("plan", *words)
    assert (done.code, refusal in done.err) == (0, True)
    assert "will refuse" not in cli("plan", *words, "--accept-license", "nvidia").err
