"""Static cores, with real compilers, archivers and linkers on a project that is laid out like upstream's."""

import json
import os
import shutil
import zipfile
from pathlib import Path

import pytest
from helpers import ROOT, build_tool, found, need, need_linux_x64, ok, run, write_files

from multiep import api
from multiep.audit.readers import read_binary
from multiep.build.static import LinkLine, merge, read_link_line
from multiep.core import registry
from multiep.core.errors import ToolError

pytestmark = pytest.mark.network  # for the pinned CMake

BUILD = """
import pathlib, subprocess, sys
words, top = sys.argv, pathlib.Path(__file__).parents[2]
folder = words[words.index("--build_dir") + 1] + "/Release"
defines = ["-D" + word for word in words[words.index("--cmake_extra_defines") + 1 :]]
configure = ["cmake", "-G", "Ninja", "-S", top, "-B", folder, "-DCMAKE_BUILD_TYPE=Release", *defines]
sys.exit(subprocess.call(configure) or subprocess.call(["cmake", "--build", folder]))
"""
# Two archives have objects of one name, one is reached only through another, and one is not linked at all.
LIBRARIES = """
add_library(onnxruntime_session STATIC core.c a/utils.cc b/utils.cc)
add_subdirectory("third party")
add_library(objects OBJECT loose.cc)
add_library(unused STATIC unused.cc)
target_link_libraries(onnxruntime_session PRIVATE dependency)
add_library(onnxruntime SHARED dll.cc $<TARGET_OBJECTS:objects>)
target_link_libraries(onnxruntime PRIVATE onnxruntime_session ${SYSTEM})
"""
SOURCES = {
    "a/utils.cc": 'extern "C" int b(); extern "C" int loose(); extern "C" int answer() { return b() + loose(); }',
    "b/utils.cc": 'extern "C" int third(); extern "C" int b() { return third(); }',
    "third party/CMakeLists.txt": "add_library(dependency STATIC utils.cc)",
    "third party/utils.cc": 'extern "C" int third() { return 40; }',
    "loose.cc": 'extern "C" int loose() { return 2; }',
    "unused.cc": 'extern "C" int unused() { return 0; }',
    "dll.cc": 'extern "C" int only_in_the_dll() { return 0; }',
    "core.c": "int OrtGetApiBase(void) { return 0; }",
}
NEEDS_THE_SYSTEM = """
#include <cmath>
#include <string>
volatile double number = 1600;
extern "C" int third() { return std::stoi(std::to_string(std::pow(number, number / 3200))); }
"""
PROGRAM = "#include <onnxruntime_c_api.h>\nint main(void) { return answer() != 42; }"
CONSUMER = """cmake_minimum_required(VERSION 3.20)
project(app C)
find_package(onnxruntime 1.26 REQUIRED)
add_executable(app main.c)
target_link_libraries(app onnxruntime::onnxruntime)
"""


def project(folder, system="", **changes):
    top = "cmake_minimum_required(VERSION 3.28)\nproject(onnxruntime C CXX)\nset(CMAKE_POSITION_INDEPENDENT_CODE ON)\n"
    return write_files(folder, {**SOURCES, "CMakeLists.txt": f"{top}set(SYSTEM {system})\n{LIBRARIES}", **changes})


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The result of `build --static` on a tree whose core is the stand-in that `smoke` can drive."""
    need_linux_x64("c++", "patch")
    top = tmp_path_factory.mktemp("static é")
    others = {
        "core.c": (ROOT / "tests/promises/core.c").read_text() + "int answer(void); void *keep = answer;",
        "third party/utils.cc": NEEDS_THE_SYSTEM,
        "tools/ci_build/build.py": BUILD,
        "include/onnxruntime/core/session/onnxruntime_c_api.h": "int answer(void);",
        "include/onnxruntime/core/providers/cpu/cpu_provider_factory.h": "",
        "LICENSE": "MIT License, Microsoft",
        "ThirdPartyNotices.txt": "THIRD PARTY SOFTWARE NOTICES, Microsoft",
        "VERSION_NUMBER": "1.26.0\n",
    }
    options = api.BuildOptions(
        source=project(top / "ort", "dl /usr/lib/x86_64-linux-gnu/librt.a", **others),
        build_dir=top / "build",
        static=True,
        plain=True,
    )
    return api.build("linux-x64", options=options, out=top / "out")


@pytest.fixture
def sdk(built):
    """The package, unpacked elsewhere."""
    shutil.unpack_archive(built.packages[0])
    write_files(".", {"main.c": PROGRAM, "CMakeLists.txt": CONSUMER})
    return Path("onnxruntime-1.26.0-linux-x64-static").absolute()


def has_executable_stack(program):
    return read_binary(Path(program)).executable_stack


def test_the_build_delivers_one_archive_that_smoke_has_linked(built):
    names = {name.partition("/")[2] for name in zipfile.ZipFile(built.packages[0]).namelist()}
    assert {name for name in names if "/" not in name} == {"LICENSES.txt", "libonnxruntime.a", "runtime-manifest.json"}
    manifest = json.loads(built.manifest.read_text())
    assert manifest["verified"]["smoke"]["providers"] == [{"name": "cpu", "state": "ran", "reason": None}]
    link = {"libraries": ["dl", "rt", "m"], "options": ["-Wl,-z,noexecstack"], "cxx_runtime": "stdc++"}
    assert manifest["static"] == link
    symbols = ok("nm", "--defined-only", built.folder / "onnxruntime-runtime/libonnxruntime.a")
    assert [name for name in ("third", "loose", "unused", "only_in_the_dll") if f"T {name}" in symbols] == [
        "third",
        "loose",
    ]


def test_a_c_program_links_through_pkg_config_and_not_without(sdk):
    need("pkg-config")
    assert run("gcc", "main.c", f"-I{sdk}/include", sdk / "libonnxruntime.a").returncode
    ok("gcc", "main.c", *ok("pkg-config", "--cflags", "--libs", sdk / "lib/pkgconfig/libonnxruntime.pc").split())
    ok("./a.out")
    assert not has_executable_stack("a.out")


def test_a_c_project_links_through_cmake(sdk):
    cmake = build_tool("cmake")
    ok(cmake, "-GNinja", f"-DCMAKE_MAKE_PROGRAM={build_tool('ninja')}", f"-DCMAKE_PREFIX_PATH={sdk}", "-B", "b")
    ok(cmake, "--build", "b")
    ok("b/app")


def test_the_commands_take_a_static_package(cli, built, sdk):
    assert cli("smoke", built.packages[0], "--json").json["providers"][0]["state"] == "ran"
    inspected = cli("inspect", built.packages[0], "--target", "linux-x64", "--json").json
    assert (inspected["ok"], inspected["bundles"][0]["ort"]) == (True, "1.26.0")
    assert cli("inspect", sdk, "--target", "linux-x64-xnnpack").code == 1

    again = cli("package", sdk, "--target", "linux-x64", "--out", "again", "--json").json["packages"][0]
    pc = f"{sdk.name}/lib/pkgconfig/libonnxruntime.pc"
    assert zipfile.ZipFile(again).read(pc) == Path(pc).read_bytes()
    refused = cli("package", sdk, "--target", "linux-x64", "--format", "nupkg")
    assert (refused.code, "cannot use a static core" in refused.err) == (2, True)


def test_smoke_links_a_bare_archive_and_names_what_an_incomplete_one_lacks(cli, sdk):
    (sdk / "runtime-manifest.json").unlink()
    assert cli("smoke", sdk / "libonnxruntime.a").code == 0
    ok(
        "ar",
        "d",
        sdk / "libonnxruntime.a",
        next(n for n in ok("ar", "t", sdk / "libonnxruntime.a").split() if "loose" in n),
    )
    (cpu,) = cli("smoke", sdk, "--json").json["providers"]
    assert cpu["state"] == "failed"
    assert "undefined reference to `loose'" in cpu["reason"]


def test_smoke_links_for_arm64_and_runs_under_qemu(cli):
    need_linux_x64("aarch64-linux-gnu-g++", "qemu-aarch64")
    ok("aarch64-linux-gnu-gcc", "-c", ROOT / "tests/promises/core.c")
    ok("aarch64-linux-gnu-ar", "rcs", "libonnxruntime.a", "core.o")
    result = cli("smoke", "libonnxruntime.a", "--json").json
    assert (result["runner"], result["providers"][0]["state"]) == ("qemu", "ran")


def archive_of(*codes):
    need_linux_x64("gcc")
    for index, code in enumerate(codes):
        ok("gcc", "-c", "-xc", "-", "-o", f"{index}.o", input=code)
    ok("ar", "rcs", "liba.a", *(f"{index}.o" for index in range(len(codes))))
    return Path("liba.a")


def calling(*names):
    return "".join(f"void {name}(void); void *use_{name} = {name};" for name in names)


@pytest.mark.parametrize(
    ("codes", "floors"),
    [
        ([calling("__isoc23_strtol", "gettid")], {"glibc": "2.38"}),
        ([calling("gettid", "_ZSt28__throw_bad_array_new_lengthv")], {"glibc": "2.30", "glibcxx": "3.4.29"}),
        # These have new versions in glibc 2.33 and 2.34, and link against any older one too.
        ([calling("pthread_create", "dlopen", "fstat")], {}),
        ([calling("gettid"), "void gettid(void) {}"], {}),
        (["#pragma weak gettid\n" + calling("gettid")], {}),
        ([calling("gettid", "__errno")], {}),  # Android's
    ],
)
def test_an_archives_floor_comes_from_its_undefined_symbols(codes, floors):
    archive = archive_of(*codes)
    assert api.inspect(archive).to_json()["files"][0]["floors"] == floors
    assert found(archive, floors={"glibc": "2.28"}) == [("floor-exceeded", "liba.a")] * bool(floors)


def cross_compiled(platform, defines, system):
    """Compile the project's archives with Clang for a system whose SDK is not here, and merge them."""
    need_linux_x64("clang", "llvm-config")
    cmake, platform = build_tool("cmake"), registry.platforms()[platform]
    defines |= {
        "CMAKE_BUILD_TYPE": "Release",
        "CMAKE_MAKE_PROGRAM": build_tool("ninja"),
        "CMAKE_TRY_COMPILE_TARGET_TYPE": "STATIC_LIBRARY",
        "CMAKE_PROJECT_onnxruntime_INCLUDE": ROOT / "src/multiep/build/cmake/project.cmake",
        "MULTIEP_STATIC": "ON",
    }
    ok(cmake, "-GNinja", "-S", project("ort", system), "-B", "my build", *(f"-D{n}={v}" for n, v in defines.items()))
    ok(cmake, "--build", "my build", "--target", "onnxruntime_session", "dependency", "objects")
    line = read_link_line(Path("my build").absolute(), "Release", platform, "linux")
    merge(line, platform.format, Path(platform.static_core).absolute())
    assert read_binary(Path(platform.static_core), static=True).is_static_core
    return line


def llvm(tool):
    need("llvm-config", "clang")
    return Path(ok("llvm-config", "--bindir"), tool)


def compilers(program, target):
    return {
        f"CMAKE_{kind}_COMPILER{key}": value
        for kind in ("C", "CXX")
        for key, value in (("", program), ("_TARGET", target))
    }


def test_a_windows_library_holds_the_import_libraries_and_names_the_systems(wine):
    Path("a.def").write_text("LIBRARY DirectML.dll\nEXPORTS\nDMLCreateDevice\n")
    ok(llvm("llvm-dlltool"), "-m", "i386:x86-64", "-d", "a.def", "-l", "DirectML.lib")
    Path("clang-cl").symlink_to(llvm("clang"))
    defines = {"CMAKE_SYSTEM_NAME": "Windows", "CMAKE_AR": llvm("llvm-lib"), "CMAKE_RC_COMPILER": llvm("llvm-rc")}
    system = f"{Path('DirectML.lib').absolute()} d3d12.lib dbghelp -DELAYLOAD:DirectML.dll"
    line = cross_compiled("win-x64", defines | compilers(Path("clang-cl").absolute(), "x86_64-pc-windows-msvc"), system)
    assert {"d3d12", "dbghelp", "advapi32"} < set(line.libraries)
    assert (line.options, line.cxx_runtime) == (("-DELAYLOAD:DirectML.dll",), None)
    link = ("lld-link", "/dll", "/noentry", "/nodefaultlib", "/export:answer", "onnxruntime.lib")
    ok(*link, "/out:dml.dll", "/include:DMLCreateDevice")
    ok(*link, "/out:app.dll")
    assert wine(Path("app.dll").absolute()) == 42


def test_an_apple_library_is_merged_by_libtool_and_names_its_frameworks(monkeypatch):
    xcrun = write_files("bin", {"xcrun": f'#!/bin/sh\nshift\nexec "{llvm("llvm-libtool-darwin")}" "$@"\n'}) / "xcrun"
    xcrun.chmod(0o755)
    monkeypatch.setenv("PATH", f"{xcrun.parent}{os.pathsep}{os.environ['PATH']}")
    defines = {"CMAKE_SYSTEM_NAME": "Darwin", "CMAKE_INSTALL_NAME_TOOL": llvm("llvm-install-name-tool")}
    system = '"-framework Foundation" /SDK/Frameworks/CoreML.framework /SDK/usr/lib/libiconv.tbd'
    line = cross_compiled("osx-arm64", defines | compilers(llvm("clang"), "arm64-apple-macos14"), system)
    assert (line.frameworks, line.libraries, line.cxx_runtime) == (("Foundation", "CoreML"), ("iconv",), "c++")
    platform = ("-arch", "arm64", "-platform_version", "macos", "14.0", "14.0")
    ok(llvm("ld64.lld"), "-dylib", *platform, "-u", "_answer", "libonnxruntime.a", "-o", "app.dylib")


def test_an_android_library_is_merged_by_llvm_ar_and_keeps_the_page_size():
    defines = {"CMAKE_SYSTEM_NAME": "Linux", "CMAKE_AR": llvm("llvm-ar")}
    system = "/ndk/sysroot/usr/lib/27/liblog.so -Wl,-z,max-page-size=16384 -Wl,--gc-sections"
    line = cross_compiled("android-arm64", defines | compilers(llvm("clang"), "aarch64-linux-android27"), system)
    assert (line.libraries, line.options, line.cxx_runtime) == (("log",), ("-Wl,-z,max-page-size=16384",), "c++")
    ok("ld.lld", "-maarch64linux", "-shared", "--no-undefined", "-u", "answer", "libonnxruntime.a", "-o", "app.so")


def test_a_failed_merge_keeps_the_earlier_archive():
    earlier = archive_of("int a;").absolute()
    content, damaged = earlier.read_bytes(), write_files(".", {"damaged.a": "no archive"}) / "damaged.a"
    with pytest.raises(ToolError, match="could not merge"):
        merge(LinkLine((damaged,), (), (), (), None, "ar"), "elf", earlier)
    assert earlier.read_bytes() == content
