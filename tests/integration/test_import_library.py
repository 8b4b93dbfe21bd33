"""Import libraries that multiep writes, in the hands of real linkers."""

from pathlib import Path

import pytest
from helpers import MINGW, compile_dll, need, ok

from multiep.audit.readers import read_binary
from multiep.pipeline.import_library import import_library

FUNCTIONS = ["a", "OrtGetApiBase", "eight888", "with_a_name_of_odd_length"]
DLLS = ["onnxruntime.dll", "a.dll", "a_name_too_long_for_the_header.dll"]


def imports_of(path, dll):
    return [sorted(library.symbols) for library in read_binary(path).imports if library.name == dll]


@pytest.mark.parametrize("dll", DLLS)
def test_mingw_links_a_program_that_calls_through_it(wine, dll):
    compile_dll(Path(dll), code="".join(f"int {name}(void) {{ return {len(name)}; }}" for name in FUNCTIONS))
    Path("other.lib").write_bytes(import_library(dll, "x64", FUNCTIONS))
    code = "int a(void); __declspec(dllimport) int eight888(void); int answer(void) { return 10 * a() + eight888(); }"
    user = compile_dll(Path("user.dll").absolute(), "-L.", "-lother", code=code)
    assert imports_of(user, dll) == [["a", "eight888"]]
    assert wine(user) == 18


@pytest.mark.parametrize("dll", DLLS)
@pytest.mark.parametrize("arch", ["x64", "arm64"])
def test_lld_link_imports_by_name(arch, dll):
    need("lld-link")
    Path("other.lib").write_bytes(import_library(dll, arch, FUNCTIONS))
    wanted = ("/include:a", "/include:__imp_OrtGetApiBase")
    ok("lld-link", "/dll", "/noentry", f"/machine:{arch}", "/out:user.dll", *wanted, "other.lib")
    assert read_binary(Path("user.dll")).archs == (arch,)
    assert imports_of(Path("user.dll"), dll) == [["OrtGetApiBase", "a"]]


def test_binutils_finds_each_symbol_through_the_index():
    need(MINGW)
    Path("a.lib").write_bytes(import_library("onnxruntime.dll", "x64", ["OrtGetApiBase"]))
    listed = ok(MINGW.replace("gcc", "nm"), "--print-armap", "a.lib")
    for symbol in ("__IMPORT_DESCRIPTOR_onnxruntime", "__NULL_IMPORT_DESCRIPTOR", "__imp_OrtGetApiBase"):
        assert f"{symbol} in onnxruntime.dll" in listed
