"""Compiles small libraries with the toolchain of --floor, and runs them as an old distribution would."""

from pathlib import Path

from helpers import ok

from multiep import api
from multiep.build.sdks import downloadable
from multiep.core.build_options import BuildOptions
from multiep.core.paths import cache_root
from multiep.core.pins import Download
from multiep.pins.cache import Cache, unpacked
from multiep.pins.sdk_download import download_sdk
from multiep.pins.store import PinStore
from multiep.run.old_glibc import loader_command

# The libstdc++ of GCC 7 and of GCC 4.8, which have exactly what manylinux allows at these floors.
_OLD_LIBSTDCXX = {
    "2.28": ("libstdcxx-ng-7.5.0-h6de172a_20", "dd55cecc089a9e3901f9ad8c9ef968ca95c7fdb045694e1e296ccc5087d94d96"),
    "2.17": ("libgcc-4.8.5-2", "784aa7009a912d07e7d25f3d9b68375252e9f9c4bfc98d227cbb2e66eb395708"),
}

# Each side uses what the old libstdc++ lacks, and they hand each other strings, a stream and an exception.
PROVIDER = """
#include <filesystem>
#include <ostream>
#include <stdexcept>
extern "C" void provide(std::string &text, std::ostream &log) {
  text = std::string();  // with the old ABI, the one empty string that no library may free
  log << 1.5 << " " << (std::filesystem::path("a") / "b").string() << " ";
  throw std::runtime_error("thrown");
}
"""
CORE = """
#include <charconv>
#include <condition_variable>
#include <iostream>
#include <sstream>
#include <thread>
extern "C" void provide(std::string &text, std::ostream &log);
extern "C" void run() {
  std::stringstream log;
  std::exception_ptr error;
  std::thread([&] {
    std::string text(100, 'x');
    try { provide(text, log); } catch (...) { error = std::current_exception(); }
    text.shrink_to_fit();
    text += "grown";
  }).join();
  try { std::rethrow_exception(error); } catch (const std::runtime_error &caught) { log << caught.what(); }
  char digits[32] = "";
  std::to_chars(digits, digits + 31, 2.5);
  std::cout << log.str() << " " << digits << std::endl;
}
"""
PROGRAM = """
#include <gnu/libc-version.h>
#include <stdio.h>
void run(void);
int main(void) { printf("%s ", gnu_get_libc_version()); fflush(stdout); run(); }
"""
ANSWER = "1.5 a/b thrown 2.5"


def toolchain(platform, floor):
    """Fetch the plan's SDKs, prepare the working folder as a build does, and return the plan's CMake defines."""
    options = BuildOptions(floors={"glibc": floor})
    plan = api.plan(platform, options=options).build
    for sdk in plan.sdks:
        download_sdk(downloadable(sdk, plan, PinStore()), Cache(cache_root()))
    part = api.plan(platform, options=options).build.platform_part
    part.prepare(Path.cwd())
    return part.defines


def build_sample(defines, *flags):
    """Link the two libraries and their program in the working folder. Like ORT's, each library exports one function."""
    sysroot, linker = f"--sysroot={defines['CMAKE_SYSROOT']}", defines["CMAKE_SHARED_LINKER_FLAGS_RELEASE"].split()
    Path("exports").write_text("{ global: run; provide; local: *; };")
    Path("main.c").write_text(PROGRAM)
    common = [*defines.get("CMAKE_CXX_FLAGS", "").split(), *flags, *linker, "-std=c++17", "-shared", "-fPIC"]
    common += ["-Wl,--version-script=exports,--no-undefined,--gc-sections,-rpath,$ORIGIN", "-L."]
    for name, code, libraries in (("provider", PROVIDER, ()), ("core", CORE, ("-lprovider",))):
        Path(f"{name}.cc").write_text(code)
        ok(defines["CMAKE_CXX_COMPILER"], sysroot, f"{name}.cc", "-o", f"lib{name}.so", *common, *libraries)
    linking = ("-no-pie", "-L.", "-lcore", "-Wl,--allow-shlib-undefined")
    ok(defines["CMAKE_C_COMPILER"], sysroot, "main.c", "-o", "main", *linking)


def old_system(defines, floor=None):
    """Return the words that start a program under the sysroot's glibc; with a floor, also under its old libstdc++."""
    folders = [Path(ok(defines["CMAKE_C_COMPILER"], "-print-file-name=libstdc++.so.6")).resolve().parent]
    if floor:
        name, sha256 = _OLD_LIBSTDCXX[floor]
        download = Download(origin="conda-forge", location=f"linux-64/{name}.tar.bz2", hash="computed", sha256=sha256)
        folder = unpacked("old-libstdcxx", download, ["*libstdc++.so*"], Cache(cache_root()))
        folders.insert(0, next(path for path in folder.rglob("libstdc++.so.6") if path.is_file()).parent)
    return loader_command(Path(defines["CMAKE_SYSROOT"]), [Path.cwd(), *folders])
