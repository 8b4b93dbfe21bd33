"""Bundles with the makers' own run-time libraries, loaded for real."""

import json
import os
import re
import sys
import zipfile
from pathlib import Path

import pytest
from helpers import RUNPATH, compile_library, found, glibc_loads, need, need_linux_x64, ok, run
from real_packages import files, reference_bundle

from multiep import api
from multiep.audit.readers import read_binary
from multiep.core import registry
from multiep.core.files import sha256_of
from multiep.core.paths import cache_root
from multiep.core.pins import Download
from multiep.pins.cache import Cache
from multiep.steps.runpath import set_runpath
from multiep.vendor.gather import libraries_needed_by

NVIDIA = ("--with-vendor", "--accept-license", "nvidia", "--json")


@pytest.fixture
def unpacked_only(monkeypatch):
    """Deflating gigabytes takes a minute, and the OpenVINO test covers the packages."""
    monkeypatch.setattr("multiep.release.run.write_artifacts", lambda *arguments: [])


def states(smoke):
    return {each["name"]: each["state"] for each in smoke["providers"]}


@pytest.mark.network
@pytest.mark.usefixtures("wine", "unpacked_only")
def test_cuda_and_directml_for_windows(cli):
    need("npm")
    result = cli("bundle", "win-x64-cuda-dml", "--combine", "--gpu", "8.6", *NVIDIA)
    assert states(result.json["smoke"]) == {"cpu": "ran", "cuda": "loaded", "dml": "loaded"}
    assert "Microsoft does not ship this pair" in result.err
    folder, manifest = Path(result.json["folder"]), json.loads(Path(result.json["manifest"]).read_text())
    assert found(folder, ["error"], self_contained=True) == []
    assert manifest["combined"]["providers"]["origin"] == "pypi"

    vendors = {each["path"]: each["sha256"] for each in manifest["vendor"]["files"] if each["role"] == "library"}
    unneeded = re.compile("onnxruntime|curand")  # the Windows provider does not import cuRAND
    assert vendors == {
        path.name: sha256_of(path) for path in reference_bundle().iterdir() if not unneeded.match(path.name)
    }
    assert "NVIDIA" in (folder / "runtimes/win-x64/native/licenses/cudnn/License.txt").read_text(encoding="utf-8")
    assert not list((folder / "onnxruntime-runtime").glob("cu*"))


@pytest.mark.network
@pytest.mark.usefixtures("unpacked_only")
def test_cuda_for_linux_loads_after_a_move(cli):
    need_linux_x64()
    data = cli("bundle", "linux-x64-cuda", "--vendor-layout", "companion", "--skip-smoke", *NVIDIA).json
    (changed,) = json.loads(Path(data["manifest"]).read_text())["vendor"]["modified"]
    assert found(data["folder"], ["error"], self_contained=True) == []
    moved = Path(data["folder"], "runtimes/linux-x64/native").rename("moved é")
    assert states(api.smoke(moved).to_json()) == {"cpu": "ran", "cuda": "loaded"}
    assert changed["sha256"] == sha256_of(moved / changed["path"])
    assert changed["original_sha256"] == sha256_of(*files("gpu-linux", changed["path"]))


@pytest.mark.network
@pytest.mark.usefixtures("unpacked_only")
def test_a_provider_that_crashes_without_a_driver_is_still_shown_to_load(cli, monkeypatch):
    need_linux_x64("gcc")
    if glibc_loads("libcuda.so.1"):
        pytest.skip("this machine has a driver")
    data = cli("bundle", "linux-x64-cuda", "--ort", "1.21.0", *NVIDIA).json
    _, cuda = data["smoke"]["providers"]
    assert cuda["state"] == "loaded"
    assert "stand-in driver" in cuda["reason"]
    assert not list(Path(data["folder"]).rglob("libcuda.so*"))
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("MULTIEP_CACHE", str(Path("without zig").absolute()))
    (cuda,) = api.smoke(data["folder"], eps=["cuda"], offline=True).providers
    assert cuda.state == "not-run"
    assert "no libcuda.so.1" in cuda.reason


@pytest.mark.network
def test_openvino_runs_and_stays_out_of_the_default_package(cli):
    need_linux_x64()
    data = cli("bundle", "linux-x64-openvino", "--ort", "1.24.1", "--with-vendor", "--json").json
    plain, full = data["packages"]
    assert states(data["smoke"]) == {"cpu": "ran", "openvino": "ran"}
    assert not [name for name in zipfile.ZipFile(plain).namelist() if "libopenvino" in name or "libtbb" in name]
    assert (found(plain), found(full, self_contained=True)) == ([], [])
    assert states(api.smoke(full).to_json())["openvino"] == "ran"
    assert cli("bundle", "linux-x64-openvino", "--ort", "1.24.1", "--with-vendor", "--offline").code == 0


@pytest.mark.network
def test_a_gpu_without_code_is_said_before_the_vendors_files_are_touched(cli):
    result = cli("bundle", "win-x64-cuda", "--gpu", "80", *NVIDIA)
    assert result.code == 1, result.err
    assert "`multiep build` with --cuda-archs 80" in result.err
    assert not list(Path("outputs").rglob("cudart*"))


@pytest.mark.network
@pytest.mark.parametrize(
    ("name", "platform", "library"), [("directml", "win-arm64", "DirectML.dll"), ("openvino", "win-x64", "tbb12.dll")]
)
def test_fetch_needs_no_acceptance_for_these(cli, name, platform, library):
    need("npm")
    assert cli("fetch", name, "--platform", platform, "--out", "out").code == 0
    assert (found("out"), read_binary(Path("out", library)).arch) == ([], platform.partition("-")[2])


@pytest.mark.network
def test_fetched_openvino_suits_the_published_provider(cli, libraries):
    folder = libraries("linux-x64-openvino", "1.24.1")
    assert cli("fetch", "openvino", "--platform", "linux-x64", "--out", folder).code == 0
    assert found(folder, self_contained=True) == []


@pytest.mark.network
def test_fetch_covers_what_the_published_providers_import():
    imported = {
        want.stem
        for package in ("gpu-win", "gpu-linux")
        for path in files(package, "*providers_cuda.*")
        for want in libraries_needed_by(read_binary(path))
    }
    assert imported == set(registry.providers()["cuda"].vendor_libraries)


@pytest.mark.parametrize(
    "flags", [[], [f"{RUNPATH}/opt/build:"], ["-Wl,--spare-dynamic-tags=1", "-Wl,-z,max-page-size=65536"]]
)
def test_a_runpath_set_by_us_serves_glibc_and_survives_strip(tmp_path, flags):
    need("readelf", "strip")
    leaf = compile_library(tmp_path / "sub/libleaf.so")
    top = compile_library(
        tmp_path / "libtop.so", leaf, *flags, code="int answer(); int twice() { return 2 * answer(); }"
    )
    assert not glibc_loads(top)
    set_runpath(top, "$ORIGIN:$ORIGIN/sub")
    listing = run("readelf", "--all", "--wide", top)
    assert "runpath: [$ORIGIN:$ORIGIN/sub]" in listing.stdout
    assert listing.stderr == ""
    assert found(tmp_path) == []
    for _ in range(2):
        assert ok(sys.executable, "-c", "import ctypes, sys; print(ctypes.CDLL(sys.argv[1]).twice())", top) == "84"
        ok("strip", top)


def test_an_rpath_reaches_what_a_library_without_a_path_opens(tmp_path):
    compile_library(tmp_path / "libnvrtc-builtins.so.13.0")
    opens = '#include <dlfcn.h>\nint answer() { return !!dlopen("libnvrtc-builtins.so.13.0", RTLD_NOW); }'
    compile_library(tmp_path / "libnvrtc.so.13", code=opens)
    script = "import ctypes, sys; print(ctypes.CDLL(sys.argv[1]).answer())"
    for inherited, expected in ((False, [("unreachable-dependency", "libnvrtc.so.13")]), (True, [])):
        top = compile_library(tmp_path / "libtop.so", code="void other() {}")
        set_runpath(top, "$ORIGIN", inherited=inherited, needed=["libnvrtc.so.13"])
        assert (found(tmp_path), ok(sys.executable, "-c", script, top)) == (expected, str(int(inherited)))


def test_a_large_wheel_resumes_where_a_killed_run_left_it(origin, monkeypatch):
    name, content = "big-1.0-py3-none-win_amd64.whl", os.urandom(30_000_001)
    served = origin.offer(f"files/{name}", content)
    origin.files["/big/"] = f'<a href="/files/{name}">{name}</a>'.encode()
    for variable, value in {
        "PIP_INDEX_URL": origin.address,
        "PIP_EXTRA_INDEX_URL": "",
        "PIP_CONFIG_FILE": os.devnull,
    }.items():
        monkeypatch.setenv(variable, value)
    download, cache = Download("pypi", name, "computed", served.sha256, len(content)), Cache(cache_root())
    cache.path_of(download).parent.mkdir(parents=True)
    cache.path_of(download).with_name(f"{name}.partial").write_bytes(content[:20_000_000])
    assert cache.fetch(download).read_bytes() == content
    assert origin.ranges[-1] == "bytes=20000000-"
