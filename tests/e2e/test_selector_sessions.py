"""The manual's programs create sessions through the selector, on real cores and a stand-in driver."""

from pathlib import Path

import pytest
from helpers import compile_dll, write_files
from real_packages import link_into
from selector_rig import (
    SOURCES,
    c_program,
    csc,
    csharp_program,
    install_driver,
    machine_line,
    manuals_program,
    pack,
    write_selector,
)

from multiep.run.builtin_models import DENSE

pytestmark = pytest.mark.network


@pytest.fixture
def application(bundled, tmp_path):
    def make(windows):
        """Returns a folder with a real core, a model and the selector, and the flags to compile C with."""
        runtime = bundled("win-x64-dml" if windows else "linux-x64") / "onnxruntime-runtime"
        folder = link_into(tmp_path / "my äpp", runtime.glob("*.dll" if windows else "*.so*"))
        (folder / "model.onnx").write_bytes(DENSE.encoded())
        cu12 = pack("cu12", "windows", ("cuda", "tensorrt"), libraries=["parts/part.dll"], folders=["parts"])
        write_selector(folder, [cu12], ("cpu", "dml") if windows else ("cpu",))
        core = runtime / "onnxruntime.lib" if windows else folder / "libonnxruntime.so.1"
        return folder, ("-isystem", runtime / "include", core)

    return make


@pytest.mark.parametrize("language", ["c-linux", "c-wine", "csharp"])
def test_the_manuals_program_falls_back_to_the_cpu_with_its_reasons(application, request, language):
    windows = language == "c-wine"
    folder, flags = application(windows)
    if language == "csharp":
        code = (request.getfixturevalue("source") / "csharp/src/Microsoft.ML.OnnxRuntime").rglob("*.shared.cs")
        managed = csc(folder / "Microsoft.ML.OnnxRuntime.dll", "-t:library", "-unsafe", *code)
        Path("a.cs").write_text(manuals_program("csharp"))
        run = csharp_program(folder, f"-r:{managed}", "a.cs")
    else:
        Path("a.c").write_text(manuals_program("c"))
        run = c_program(folder, "a.c", *flags, windows=windows)

    def reasons(wanted, files):
        write_files(folder, files)
        first, *lines, last = run().splitlines()
        assert (first, last) == (f"This machine wants {wanted}", "The session runs on CPU")
        found = dict(line.split(" is skipped: ") for line in lines if " is skipped: " in line)
        assert list(found) == ["TensorRT", "CUDA", "DirectML"]
        return found

    said = reasons("no pack", {})
    driver = "nvcuda.dll" if windows else "libcuda.so.1"
    assert said["TensorRT"] == said["CUDA"] == f"there is no NVIDIA driver: {driver} does not load"
    assert ("dml_provider_factory" if windows else "the base has no DirectML") in said["DirectML"]

    install_driver(folder, windows=windows)
    (folder / "DirectML.dll").unlink(missing_ok=True)
    said = reasons("cu12", {"machine.txt": machine_line([61], "551.61")})
    assert said["CUDA"] == "no pack is installed beside the core; this machine wants the pack cu12"
    assert ("DirectML.dll does not load" if windows else "no DirectML") in said["DirectML"]
    assert "(cu12 older) is not one of this program's" in reasons("cu12", {"pack-id.txt": "cu12 older\n"})["CUDA"]
    assert "cu12 lacks parts/part.dll" in reasons("cu12", {"pack-id.txt": "cu12 0123\r\n"})["CUDA"]
    said = reasons("cu12", {"part.dll": ""})
    assert said["TensorRT"] == "TensorRT in the pack cu12 does not serve a GPU of SM 61"
    assert any(words in said["CUDA"] for words in ("not enabled in this build", "onnxruntime_providers_"))  # the core's
    said = reasons("no pack", {"machine.txt": machine_line([120], "551.61")})
    assert said["CUDA"].endswith("needs driver 570 or later for SM 120, and it is 551.61; no pack serves this machine")


@pytest.mark.parametrize("windows", [False, True])
def test_a_working_pack_runs_on_the_newest_gpu_that_it_serves(application, windows):
    folder, flags = application(windows)
    run = c_program(folder, SOURCES / "accepting.c", *flags, windows=windows)
    install_driver(folder, windows=windows)
    compile_dll(folder / "parts/part.dll")
    write_files(folder, {"pack-id.txt": "cu12 0123\n", "machine.txt": machine_line([61, 120, 86], "551.61")})
    both = ["TensorRT device_id=2 trt_engine_cache_enable=1", "CUDA device_id=2", "TensorRT"]
    assert run().splitlines() == [*both, *["finds its part"] * windows]
    assert run(8).splitlines() == ["CPU", *["lacks its part"] * windows]
