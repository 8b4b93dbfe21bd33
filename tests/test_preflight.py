"""What stops a build before it downloads anything."""

from pathlib import Path

import pytest
from rigs import need_linux_x64

from multiep import api
from multiep.paths import cache_root


@pytest.fixture(autouse=True)
def linux():
    need_linux_x64()


def toolkit(name, version):
    Path(name, "include").mkdir(parents=True)
    Path(name, "include/cuda_runtime_api.h").write_text(f"#define CUDART_VERSION  {version}\n")
    return Path(name).absolute()


@pytest.mark.parametrize(("target", "host"), [("win-x64-cuda-dml", "Windows"), ("ios-arm64-coreml", "macOS")])
def test_the_wrong_host_fails_at_once(cli, tmp_path, target, host):
    result = cli("build", target)
    assert result.code == 2
    assert f"needs a {host} host" in result.err
    assert not list(tmp_path.iterdir())


def test_all_that_is_missing_is_listed_together(cli, monkeypatch):
    for name in ("ANDROID_HOME", "ANDROID_SDK_ROOT", "ANDROID_NDK_HOME", "ANDROID_NDK_ROOT"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PATH", "")
    result = cli("build", "android-arm64-nnapi")
    assert result.code == 3
    assert all(need in result.err for need in ("git is not on PATH", "ANDROID_HOME", "--sdk android-ndk=DIR"))
    assert not cache_root().exists()


def test_the_pinned_toolkit_is_preferred(monkeypatch):
    monkeypatch.setenv("CUDA_HOME", str(toolkit("newer", 13000)))
    monkeypatch.setenv("CUDA_PATH_V12_8", str(pinned := toolkit("pinned", 12080)))
    assert str(pinned) in api.plan("linux-x64-cuda").command


def test_another_major_version_is_used_only_on_purpose(cli, monkeypatch):
    monkeypatch.setattr("multiep.compile.sdks.places_of", lambda sdk, pinned: [Path("newer").absolute()])
    newer = toolkit("newer", 13000)
    found, chosen = (cli("build", "linux-x64-cuda", *flags).err for flags in ([], ["--sdk", f"cuda={newer}"]))
    assert f"- The CUDA toolkit at {newer} is 13.0, and the pin has 12.8.1" in found
    assert f"warning: The CUDA toolkit at {newer} is 13.0" in chosen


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
