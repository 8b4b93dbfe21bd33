import shutil

import pytest
from helpers import compile_dll, compile_library, glibc_loads, need_linux_x64
from real_packages import files, link_into

from multiep import api
from multiep.core import registry
from multiep.core.paths import cache_root
from multiep.core.unpack import unpack
from multiep.pins.cache import Cache
from multiep.pins.store import PinStore
from multiep.run import ortapi, smoke
from multiep.run.attempt import Attempt

OPENVINO = ("linux-x64-openvino", "1.24.1")


def states(result):
    return {provider.name: provider.state for provider in result.providers}


@pytest.mark.network
def test_a_real_core_runs_the_model_from_its_zip(cli, bundled):
    need_linux_x64()
    result = cli("smoke", next(bundled("linux-x64").glob("packages/*.zip")), "--json")
    assert result.code == 0
    assert result.json == {
        "schema": 1,
        "ok": True,
        "version": "1.26.0",
        "runner": "native",
        "providers": [{"name": "cpu", "state": "ran", "reason": None}],
        "plugins": [],
    }


@pytest.mark.network
def test_wrong_numbers_fail(cli, bundled, monkeypatch):
    need_linux_x64()
    folder = bundled("linux-x64")
    monkeypatch.setattr(ortapi, "INPUT", [[value + 1 for value in row] for row in ortapi.INPUT])
    result = cli("smoke", folder)
    assert result.code == 1
    assert "wrong numbers" in result.out


@pytest.mark.network
@pytest.mark.parametrize(
    ("target", "reason"),
    [
        ("win-x64-dml", "without wine; on Debian: apt install"),
        ("linux-arm64", "without qemu; on Debian: apt install"),
        ("win-arm64-dml", "cannot run win-arm64 code"),
        ("osx-arm64-coreml", "cannot run osx-arm64 code"),
    ],
)
def test_without_a_runner_nothing_is_run(cli, bundled, monkeypatch, target, reason):
    need_linux_x64()
    folder = bundled(target)
    monkeypatch.setenv("PATH", "")
    result, data = cli("smoke", folder), cli("smoke", folder, "--json").json
    assert (result.code, data["runner"], data["version"]) == (0, None, None)
    assert {each["state"] for each in data["providers"]} == {"not-run"}
    assert "cpu: not run" in result.out
    assert reason in result.out


@pytest.mark.network
def test_qemu_runs_arm64_code(libraries):
    need_linux_x64("qemu-aarch64", "aarch64-linux-gnu-gcc")
    result = api.smoke(libraries("linux-arm64"))
    assert (result.runner, result.version, states(result)) == ("qemu", "1.26.0", {"cpu": "ran"})


@pytest.mark.network
def test_an_emulator_that_does_not_start_is_no_fault_of_the_bundle(bundled, tmp_path, monkeypatch):
    need_linux_x64("aarch64-linux-gnu-gcc")
    folder = bundled("linux-arm64")
    (tmp_path / "qemu-aarch64").symlink_to(shutil.which("false"))
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    (cpu,) = api.smoke(folder).providers
    assert cpu.state == "not-run"
    assert "qemu does not start here" in cpu.reason


@pytest.mark.network
@pytest.mark.usefixtures("wine")
def test_wine_loads_directml_and_notices_a_bad_one(libraries):
    folder = libraries("win-x64-dml")
    result = api.smoke(folder)
    assert (result.runner, result.version) == ("wine", "1.26.0")
    assert states(result) == {"cpu": "ran", "dml": "loaded"}  # the core has WebGPU too, but not its libraries
    (folder / "DirectML.dll").write_bytes(b"")
    assert states(api.smoke(folder, eps=["dml"])) == {"dml": "failed"}


@pytest.mark.network
@pytest.mark.usefixtures("wine")
def test_wine_loads_cuda_with_its_runtime_only(reference, tmp_path):
    assert states(api.smoke(reference)) == {"cpu": "ran", "cuda": "loaded"}
    (tmp_path / "cuda_v12").mkdir()
    (reference / "cudart64_12.dll").rename(tmp_path / "cuda_v12/cudart64_12.dll")
    assert states(api.smoke(reference, eps=["cuda"])) == {"cuda": "failed"}
    assert states(api.smoke(reference, eps=["cuda"], search_paths=["cuda_v12"])) == {"cuda": "loaded"}
    bare = link_into(tmp_path / "bare", files("gpu-win", "*.dll"))
    assert states(api.smoke(bare, eps=["cuda"])) == {"cuda": "not-run"}


@pytest.mark.network
@pytest.mark.usefixtures("wine")
def test_wine_loads_an_old_cuda_provider_with_a_stand_in_driver(libraries, reference):
    folder = link_into(libraries("win-x64-cuda", "1.21.0"), reference.glob("[cn]*.dll"))
    (cuda,) = api.smoke(folder, eps=["cuda"]).providers
    assert cuda.state == "loaded"
    assert "no nvcuda.dll" in cuda.reason


@pytest.mark.network
@pytest.mark.usefixtures("wine")
@pytest.mark.parametrize(("body", "reason"), [("*(volatile int *)0 = 1;", "crashed"), ("Sleep(-1);", "hung for 3 s")])
def test_a_crash_or_a_hang_under_wine(tmp_path, body, reason):
    code = f"#include <windows.h>\nvoid *OrtGetApiBase(void) {{ {body} return 0; }}"
    (cpu,) = api.smoke(compile_dll(tmp_path / "onnxruntime.dll", code=code), timeout=3).providers
    assert (cpu.state, cpu.reason[: len(reason)]) == ("failed", reason)


@pytest.mark.network
def test_openvino_is_not_run_without_its_runtime_runs_with_it_and_fails_with_part(libraries, tmp_path):
    need_linux_x64()
    folder = libraries(*OPENVINO)
    assert states(api.smoke(folder)) == {"cpu": "ran", "openvino": "not-run"}

    package = next(p for p in PinStore().ort("1.24.1").published if (p.platform, p.eps) == ("linux-x64", ("openvino",)))
    unpack(
        Cache(cache_root()).fetch(package.download), tmp_path / "w", lambda name: "libopenv" in name or "libtbb" in name
    )
    shutil.copytree(tmp_path / "w" / package.folder, folder, dirs_exist_ok=True)
    assert states(api.smoke(folder)) == {"cpu": "ran", "openvino": "ran"}

    (folder / "libopenvino_onnx_frontend.so.2541").unlink()
    assert states(api.smoke(folder)) == {"cpu": "ran", "openvino": "failed"}


@pytest.mark.network
def test_a_broken_provider_is_a_failure_even_without_its_runtime(libraries):
    need_linux_x64()
    folder = libraries(*OPENVINO)
    (folder / "libonnxruntime_providers_openvino.so").write_bytes(b"")
    assert states(api.smoke(folder, eps=["openvino"])) == {"openvino": "failed"}


@pytest.mark.parametrize(
    ("beside", "error", "state"),
    [
        ([], "CUDA failure 35: CUDA driver version is insufficient", "loaded"),
        ([], "CUDA failure 209: no kernel image is available", "failed"),
        (["tensorrt"], "graph nodes that are assigned to the default CPU EP", "loaded"),
        ([], "graph nodes that are assigned to the default CPU EP", "failed"),
    ],
)
def test_what_cudas_errors_prove(tmp_path, monkeypatch, beside, error, state):
    exports = ["OrtGetApiBase", *(registry.providers()[name].export for name in ("cuda", "tensorrt"))]
    compile_library(tmp_path / "libonnxruntime.so", code="".join(f"void {name}(void) {{}}" for name in exports))
    for name in ("cuda", *beside):
        compile_library(tmp_path / f"libonnxruntime_providers_{name}.so")
    monkeypatch.setattr(smoke, "attempt_provider", lambda *arguments: Attempt("adding the provider", error=error))
    assert states(api.smoke(tmp_path, eps=["cuda"])) == {"cuda": state}


@pytest.mark.parametrize(
    ("version", "has_driver", "tries"), [("1.22.0", False, 2), ("1.22.0", True, 1), ("1.23.0", False, 1)]
)
def test_a_missing_driver_excuses_no_other_crash(tmp_path, monkeypatch, version, has_driver, tries):
    core = compile_library(tmp_path / "libonnxruntime.so", code="void OrtGetApiBase(void) {}")
    if has_driver:
        compile_library(tmp_path / "driver/libcuda.so.1")
    elif glibc_loads("libcuda.so.1"):
        pytest.skip("this machine has a driver")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path / "driver"), prepend=":")
    made = []

    def crash(*arguments):
        made.append(arguments)
        return Attempt("adding the provider", version, crash="crashed")

    monkeypatch.setattr("multiep.run.smoke.attempt_provider", crash)
    assert states(api.smoke(core, eps=["cuda"])) == {"cuda": "failed"}
    assert len(made) == tries


@pytest.mark.network
def test_asking_for_a_provider_that_is_not_there_fails(cli, bundled):
    need_linux_x64()
    result = cli("smoke", bundled("linux-x64"), "--ep", "CUDA")
    assert result.code == 1
    assert "built without CUDA" in result.out


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("*(volatile int *)0 = 1;", "crashed (Segmentation fault) while loading the library"),
        ("for (;;) sleep(1);", "hung for 2 s while loading the library"),
        ("if (!fork()) sleep(4); _exit(0);", "the process ended while loading the library"),  # its helper lives on
        ("_exit(0);", "the process ended while loading the library"),
        (
            'write(2, "out of luck", 11); _exit(7);',
            "crashed (exit code 7; it said: out of luck) while loading the library",
        ),
    ],
)
def test_a_crash_or_a_hang_is_a_reported_failure(cli, tmp_path, body, reason):
    code = f"#include <unistd.h>\nvoid *OrtGetApiBase(void) {{ {body} return 0; }}"
    result = cli("smoke", compile_library(tmp_path / "libonnxruntime.so", code=code), "--timeout", "2", "--json")
    assert (result.code, result.json["ok"]) == (1, False)
    assert result.json["providers"] == [{"name": "cpu", "state": "failed", "reason": reason}]


def test_a_damaged_core_fails_and_another_library_is_bad_input(cli, tmp_path):
    (tmp_path / "onnxruntime.dll").write_bytes(b"")
    assert cli("smoke", "onnxruntime.dll").code == 1
    result = cli("smoke", compile_library(tmp_path / "libz.so"))
    assert result.code == 2
    assert "holds no ONNX Runtime core" in result.err
