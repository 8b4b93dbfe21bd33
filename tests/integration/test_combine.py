"""The parts of `build --combine`, on Microsoft's real cores and on a project that lists its EPs as upstream's does."""

import json
import re
from pathlib import Path

import pytest
from helpers import ROOT, build_tool, compile_library, found, need_linux_x64, ok, patch_bytes, write_files
from real_packages import files, link_into
from shared_conditionals import shaped_operators

from multiep import api
from multiep.audit.build_info import vtable_length
from multiep.audit.readers import read_binary
from multiep.build.combine import require_same_interface
from multiep.core.errors import CheckError

pytestmark = pytest.mark.network

PROJECT = """cmake_minimum_required(VERSION 3.28)
project(onnxruntime C)
set(ONNXRUNTIME_PROVIDER_NAMES cpu)
list(APPEND ONNXRUNTIME_PROVIDER_NAMES dml)
file(WRITE "${CMAKE_BINARY_DIR}/names" "${ONNXRUNTIME_PROVIDER_NAMES}")
add_library(onnxruntime_providers STATIC own.c)
add_library(onnx STATIC other.c)
add_custom_target(onnxruntime_generate_def)
"""


def core(package, pattern="*onnxruntime.[ds]*"):
    return read_binary(next(path for path in files(package, pattern) if path.suffix != ".py"))


def combination(target):
    return api.plan(target, options=api.BuildOptions(combine=True)).build.combination


def test_upstreams_own_targets_get_the_macros_and_the_export():
    sources = {"own.c": "int a = USE_CUDA;", "other.c": "#ifdef USE_CUDA\n#error\n#endif\nint b;"}
    write_files(".", {"CMakeLists.txt": PROJECT, **sources})
    defines = api.plan("linux-x64-cuda", options=api.BuildOptions(combine=True)).build.ep_parts[1].defines | {
        "CMAKE_MAKE_PROGRAM": build_tool("ninja"),
        "CMAKE_PROJECT_onnxruntime_INCLUDE": ROOT / "src/multiep/build/cmake/project.cmake",
    }
    ok(build_tool("cmake"), "-GNinja", "-B", "b", *(f"-D{name}={value}" for name, value in defines.items()))
    ok(build_tool("cmake"), "--build", "b")
    assert Path("b/names").read_text() == "cpu;cuda;dml"


def test_virtual_functions_are_counted_in_a_stripped_library(tmp_path):
    need_linux_x64("g++")
    code = """namespace a { struct Base { virtual int f() = 0; virtual int g() = 0; };
        struct Impl : Base { int f() override { return 1; } int g() override { return 2; } virtual void h() {} }; }
        extern "C" __attribute__((visibility("default"))) void *make() { return new a::Impl; }"""
    ok("g++", "-shared", "-fPIC", "-s", "-fvisibility=hidden", "-xc++", "-", "-o", "liba.so", input=code)
    library = read_binary(tmp_path / "liba.so")
    assert (vtable_length(library, "a::Impl"), vtable_length(library, "a::Other")) == (3, None)


@pytest.mark.parametrize(("system", "target"), [("win", "win-x64-cuda-dml"), ("linux", "linux-x64-cuda")])
def test_a_core_without_the_interface_is_not_packaged(system, target):
    with pytest.raises(CheckError, match="ProviderHostCPUImpl has 4 virtual functions here, and 56"):
        require_same_interface(core(f"cpu-{system}"), core(f"gpu-{system}"), combination(target))


def npm_core(system):
    return read_binary(next(path for path in files("node", "*onnxruntime.[ds]*") if path.match(f"{system}/x64/*")))


def test_a_core_with_the_same_tables_and_other_data_members_is_not_packaged():
    """Its ProviderHost and ProviderHostCPU are the GPU wheel's, and yet a beam search crashes it."""
    with pytest.raises(CheckError, match="classes of BeamSearch, GreedySearch, Sampling, WhisperBeamSearch lack"):
        require_same_interface(npm_core("win32"), core("gpu-win"), combination("win-x64-cuda-dml"))


def test_another_core_that_was_compiled_for_the_provider_fits_it(capsys):
    require_same_interface(npm_core("linux"), core("gpu-linux"), combination("linux-x64-cuda"))
    assert capsys.readouterr().err == ""


def test_cores_that_cannot_be_compared_give_warnings(tmp_path, capsys):
    blank = read_binary(compile_library(tmp_path / "libonnxruntime.so.1"))
    require_same_interface(blank, blank, combination("linux-x64-cuda"))
    said = " ".join(capsys.readouterr().err.split())
    assert "its layout was not compared" in said
    assert "Neither core shows how the classes of BeamSearch" in said


def test_the_declared_operators_are_those_whose_classes_differ_in_upstreams_source(source):
    assert shaped_operators(source) == set(combination("linux-x64-cuda").interface.shaped_operators)


def test_every_library_of_the_real_core_is_compiled_with_the_macros(cli, source, tmp_path):
    need_linux_x64("c++")
    words = ("--combine", "--ort", "1.21.0-debian", "--configure-only", "-D", "CMAKE_EXPORT_COMPILE_COMMANDS=ON")
    result = cli("build", "linux-x64-cuda", "--plain", *words)  # in batches the files would have other names
    assert result.code == 0, result.err
    compiles = json.loads(next(tmp_path.glob("build/*/Release/compile_commands.json")).read_text())
    # The one program among upstream's targets is a tool, which is not built.
    own = [each for each in compiles if re.search(r"CMakeFiles/onnxruntime(?!_mlas_q4dq)\w*\.dir", each["command"])]
    assert {"beam_search.cc", "cpu_provider_shared.cc"} <= {Path(each["file"]).name for each in own}
    for macro in combination("linux-x64-cuda").interface.macros:
        assert [each["file"] for each in own if f"-D{macro}" not in each["command"].split()] == []


def test_a_core_with_the_interface_for_cuda_alone_does_not_refuse_it(tmp_path):
    """It lacks the export and refuses TensorRT. So does a core for the CPU, whose words on CUDA may be split up."""
    link_into(tmp_path, [*files("gpu-linux", "*cuda.so"), *files("gpu-linux", "*shared.so"), core("gpu-linux").path])
    library = next(tmp_path.glob("libonnxruntime.so*"))
    patch_bytes(library, "ExecutionProvider_CUDA\0", "ExecutionProvider_XXXX\0")
    patch_bytes(library, "CANN execution provider is not enabled in th", "TensorRT execution provider is not enabled  ")
    assert [code for code, _ in found(tmp_path)] == ["missing-provider-export"]
