"""A real wheel with OpenVINO inside, built for glibc 2.28, in the hands of pip, auditwheel and an old loader."""

import os
import sys
from pathlib import Path

import pytest
from helpers import ROOT, need_linux_x64, ok, run
from old_glibc import old_system, toolchain

from multiep.run.builtin_models import DENSE, INPUT

pytestmark = [pytest.mark.network, pytest.mark.timeout(4 * 3600)]

SESSION = """
import sys, numpy, onnxruntime as ort
for name in ort.get_available_providers():
    options = ort.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", str(int(not name.startswith("CPU"))))
    session = ort.InferenceSession("model.onnx", options, providers=[name])
    print(session.get_providers()[0], session.run(None, {"x": numpy.float32(eval(sys.argv[1]))})[0].ravel().tolist())
"""
PROGRAM = """
#include <cstdio>
#include <gnu/libc-version.h>
#include <onnxruntime_cxx_api.h>
int main() {
  Ort::Env env;
  std::printf("%s", gnu_get_libc_version());
  for (bool openvino : {false, true}) {
    Ort::SessionOptions options;
    if (openvino) options.AddConfigEntry("session.disable_cpu_ep_fallback", "1");
    if (openvino) options.AppendExecutionProvider("OpenVINO", {{"device_type", "CPU"}});
    Ort::Session session(env, "model.onnx", options);
    float x[] = {1, -2, 0.5, 3, 0.25, -1};
    int64_t shape[] = {2, 3};
    auto memory = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
    auto input = Ort::Value::CreateTensor<float>(memory, x, 6, shape, 2);
    const char *in = "x", *out = "y";
    auto y = session.Run(Ort::RunOptions(), &in, &input, 1, &out, 1);
    for (int i = 0; i < 8; i++) std::printf(" %g", y[0].GetTensorData<float>()[i]);
  }
}
"""


def test_a_manylinux_wheel_with_openvino(cli):
    need_linux_x64()
    builds = os.environ.get("MULTIEP_TEST_BUILDS", ROOT / "build")
    target = ("linux-x64-openvino", "--ort", "1.21.0-debian", "--build-dir", builds)
    result = cli("build", *target, "--floor", "glibc=2.28", "--with-vendor", "--format", "whl", "--json")
    assert result.code == 0, result.err
    (wheel,) = map(Path, result.json["packages"])
    Path("model.onnx").write_bytes(DENSE.encoded())

    tags = wheel.stem.rpartition("-")[2].split(".")
    assert "manylinux_2_28_x86_64" in tags
    audited = " ".join(ok(sys.executable, "-m", "auditwheel", "show", wheel).split())
    assert f'is consistent with the following platform tag: "{tags[0]}"' in audited

    ok(sys.executable, "-m", "venv", "env")
    ok("env/bin/pip", "install", wheel)
    done = run("env/bin/python", "-W", "error", "-c", SESSION, INPUT)
    assert done.stdout.splitlines() == [f"{ep}ExecutionProvider {DENSE.expected}" for ep in ("OpenVINO", "CPU")]
    assert done.stderr == ""

    defines, folder = toolchain("linux-x64", "2.28"), Path(result.json["folder"])
    Path("main.cc").write_text(PROGRAM)
    native = folder / "runtimes/linux-x64/native"
    flags = [f"--sysroot={defines['CMAKE_SYSROOT']}", *defines["CMAKE_SHARED_LINKER_FLAGS_RELEASE"].split()]
    flags += [f"-I{folder}/onnxruntime-runtime/include", f"-L{native}", f"-Wl,-rpath,{native}", "-lonnxruntime"]
    ok(defines["CMAKE_CXX_COMPILER"], "main.cc", "-o", "main", *flags)
    printed = ok(*old_system(defines, "2.28"), "./main", env={**os.environ, "LD_BIND_NOW": "1"}).split()
    assert (printed[0], list(map(float, printed[1:]))) == ("2.28", DENSE.expected * 2)
