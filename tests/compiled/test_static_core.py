"""A real static core, and programs in C and C++ that are linked with it."""

import shutil
from pathlib import Path

import pytest
from helpers import LASTING_CACHE, build_tool, need_linux_x64, ok, write_files

from multiep import api
from multiep.audit.readers import read_binary
from multiep.run.builtin_models import DENSE, INPUT

pytestmark = [pytest.mark.network, pytest.mark.timeout(4 * 3600)]

CPP = """
#include <iostream>
#include <onnxruntime_cxx_api.h>
int main() {
  Ort::Env env;
  Ort::Session session(env, "model.onnx", Ort::SessionOptions());
  float input[] = {%s};
  int64_t shape[] = {2, 3};
  auto memory = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
  auto x = Ort::Value::CreateTensor<float>(memory, input, 6, shape, 2);
  const char *in = "x", *out = "y";
  auto y = session.Run(Ort::RunOptions(), &in, &x, 1, &out, 1);
  for (int i = 0; i < 8; i++) std::cout << y[0].GetTensorData<float>()[i] << ' ';
  try { Ort::Session(env, "absent.onnx", Ort::SessionOptions()); } catch (const Ort::Exception &) { return 0; }
  return 1;
}
"""
C = """
#include <onnxruntime_c_api.h>
int main(void) {
  const OrtApi *ort = OrtGetApiBase()->GetApi(ORT_API_VERSION);
  OrtEnv *env; OrtSession *session;
  return ort->CreateEnv(ORT_LOGGING_LEVEL_ERROR, "c", &env) || ort->CreateSession(env, "model.onnx", NULL, &session);
}
"""
PROJECT = """cmake_minimum_required(VERSION 3.18)
project(app C)
find_package(onnxruntime 1.21 REQUIRED)
add_executable(app main.c)
target_link_libraries(app PRIVATE onnxruntime::onnxruntime)
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    need_linux_x64("c++", "pkg-config")
    top = tmp_path_factory.mktemp("static")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MULTIEP_CACHE", str(LASTING_CACHE))
        options = api.BuildOptions(static=True, build_dir=top / "build")
        outcome = api.build("linux-x64", ort="1.21.0-debian", options=options, out=top, formats=["none"])
    shutil.rmtree(top / "build")
    return outcome


@pytest.fixture
def sdk(built):
    Path("model.onnx").write_bytes(DENSE.encoded())
    numbers = ", ".join(str(number) for row in INPUT for number in row)
    write_files(".", {"main.cc": CPP % numbers, "main.c": C, "CMakeLists.txt": PROJECT})
    return built.folder / "onnxruntime-runtime"


def test_a_cpp_program_linked_with_the_archive_alone_runs_a_model(built, sdk):
    assert built.smoke.providers[0].state == "ran"
    ok("c++", "main.cc", f"-I{sdk}/include", sdk / "libonnxruntime.a")
    assert [float(word) for word in ok("./a.out").split()] == list(DENSE.expected)
    assert not any("onnx" in library.name for library in read_binary(Path("a.out")).imports)


def test_a_c_program_links_through_pkg_config(sdk):
    ok("cc", "main.c", *ok("pkg-config", "--cflags", "--libs", sdk / "lib/pkgconfig/libonnxruntime.pc").split())
    ok("./a.out")
    assert not read_binary(Path("a.out")).executable_stack


def test_a_c_project_links_through_cmake(sdk):
    cmake = build_tool("cmake")
    ok(cmake, "-GNinja", f"-DCMAKE_MAKE_PROGRAM={build_tool('ninja')}", f"-DCMAKE_PREFIX_PATH={sdk}", "-B", "b")
    ok(cmake, "--build", "b")
    ok("b/app")
