"""Static libraries, code for other processors, damaged headers, and data that only looks like code."""

from pathlib import Path

import pytest
from helpers import MINGW, compile_dll, compile_library, found, glibc_loads, need, need_linux_x64, ok
from real_packages import files

from multiep.audit.readers import read_binary
from multiep.binary.raw import DamagedError

CORE = "int OrtGetApiBase(void) { return 0; } int other(void) { return 1; }"


@pytest.fixture
def llvm():
    """Runs one of LLVM's tools. Debian puts only some of them on PATH."""
    need("llvm-config")
    folder = Path(ok("llvm-config", "--bindir"))
    return lambda tool, *words, **options: ok(folder / f"llvm-{tool}", *words, **options)


def assemble(llvm, triple, name, symbol="OrtGetApiBase", directive=""):
    source = f"{directive}\n.globl {symbol}\n{symbol}: nop\n"
    llvm("mc", f"-triple={triple}", "-filetype=obj", "-o", name, input=source)
    return name


def facts(path):
    binary = read_binary(Path(path), static=True)
    return binary.format, binary.arch, binary.os, binary.linkage, binary.is_core


@pytest.mark.parametrize(
    ("prefix", "flags", "expected"),
    [
        ("", [], ("elf", "x64", None)),
        ("aarch64-linux-gnu-", [], ("elf", "arm64", None)),
        ("x86_64-w64-mingw32-", [], ("pe", "x64", "windows")),
        ("x86_64-w64-mingw32-", ["-Wa,-mbig-obj"], ("pe", "x64", "windows")),
    ],
)
def test_a_static_library_from_gcc(prefix, flags, expected):
    need_linux_x64(f"{prefix}gcc")
    ok(f"{prefix}gcc", *flags, "-c", "-xc", "-", "-o", "an_object_with_a_long_name.o", input=CORE)
    ok(f"{prefix}ar", "rcs", "liba.a", "an_object_with_a_long_name.o")
    assert facts("liba.a") == (*expected, "static", True)


def test_a_universal_static_library_for_ios(llvm):
    for arch in ("arm64", "x86_64"):
        member = assemble(llvm, f"{arch}-apple-ios", f"{arch}.o", "_OrtGetApiBase", ".build_version ios, 15, 1")
        llvm("libtool-darwin", "-static", "-o", f"{arch}.a", member)
    Path("Plugins/iOS/onnxruntime.framework").mkdir(parents=True)
    library = Path("Plugins/iOS/onnxruntime.framework/onnxruntime")
    llvm("lipo", "-create", "arm64.a", "x86_64.a", "-output", library)
    Path("arm64.a").rename("Plugins/iOS/libonnxruntime.a")
    assert facts(library) == ("macho", "arm64+x64", "ios", "static", True)
    assert read_binary(library, static=True).oldest_os == "15.1"
    assert found("Plugins") == []
    library.write_bytes(library.read_bytes()[:-20])
    assert [code for code, _ in found("Plugins")] == ["damaged-file"]


def test_import_libraries_name_their_dll(llvm):
    need(MINGW)
    Path("a.def").write_text("LIBRARY onnxruntime.dll\nEXPORTS\nOrtGetApiBase\n")
    llvm("dlltool", "-m", "arm64", "-d", "a.def", "-l", "onnxruntime.lib")
    ok(MINGW.replace("gcc", "dlltool"), "-d", "a.def", "-l", "libonnxruntime.dll.a")
    llvm("lib", "/out:static.lib", assemble(llvm, "aarch64-pc-windows-msvc", "a.obj"))
    assert facts("static.lib") == ("pe", "arm64", "windows", "static", True)
    for name, arch in (("onnxruntime.lib", "arm64"), ("libonnxruntime.dll.a", "x64")):
        assert facts(name) == ("pe", arch, "windows", "import", False)
        assert read_binary(Path(name), static=True).own_name == "onnxruntime.dll"


def test_a_static_library_that_has_lost_its_last_member(llvm):
    llvm("ar", "rcs", "liba.a", *(assemble(llvm, "x86_64-linux", f"{name}.o", name) for name in "ab"))
    whole = Path("liba.a").read_bytes()
    Path("liba.a").write_bytes(whole[: whole.index(b"b.o/")])
    with pytest.raises(DamagedError, match="cut short"):
        read_binary(Path("liba.a"), static=True)


@pytest.mark.parametrize(("triple", "arch"), [("hexagon", "hexagon"), ("bpf", "bpf"), ("amdgcn--amdhsa", "amdgpu")])
def test_code_for_another_processor_beside_a_library(llvm, triple, arch):
    compile_library(Path("app/liba.so").absolute())
    llvm("mc", f"-triple={triple}", "-filetype=obj", "-o", "app/libQnnHtpV73Skel.so", input=".text\n")
    binary = read_binary(Path("app/libQnnHtpV73Skel.so"))
    assert (binary.arch, binary.is_loadable) == (arch, False)
    assert found("app") == []


def test_the_c_library_is_told_from_a_files_needs(tmp_path):
    need_linux_x64("musl-gcc")
    code = 'int puts(const char *); int main(void) { return puts("a"); }'
    for compiler, libc in (("gcc", "glibc"), ("musl-gcc", "musl")):
        for flags in (["-shared", "-fPIC"], []):
            ok(compiler, *flags, "-xc", "-", "-o", "a", input=code)
            binary = read_binary(tmp_path / "a")
            assert (binary.libc, binary.os, binary.is_program) == (libc, "linux", not flags)


@pytest.mark.parametrize(
    ("offset", "value"),
    [(6, 2), (7, 9), (8, 1), (12, 1), (16, 1), (16, 2), (18, 58), (20, 7), (54, 57), (56, 0)],
)
def test_an_elf_header_that_glibc_refuses(tmp_path, offset, value):
    library = compile_library(tmp_path / "liba.so")
    content = bytearray(library.read_bytes())
    content[offset] = value
    library.write_bytes(content)
    assert not glibc_loads(library)
    assert found(tmp_path) == [("damaged-file", "liba.so")]


@pytest.mark.network
@pytest.mark.parametrize(("offset", "value"), [(4, 7), (24, 0x8B), (264 + 11, 1), (264 + 13, 0x14), (264 + 40 + 14, 2)])
def test_a_pe_header_that_wine_refuses(wine, tmp_path, offset, value):
    """The offsets count from the signature: the processor, the magic number, and sections' sizes and addresses."""
    library = compile_dll(tmp_path / "a.dll")
    content = bytearray(library.read_bytes())
    content[content.index(b"PE\0\0") + offset] = value
    library.write_bytes(content)
    assert wine(library) is None
    assert found(tmp_path) == [("damaged-file", "a.dll")]


def test_debug_information_and_a_static_program_may_have_a_librarys_name(tmp_path):
    library = compile_library(tmp_path / "liba.so", "-g")
    ok("objcopy", "--only-keep-debug", library, "libdebug.so")
    ok("gcc", "-static", "-nostdlib", "-xc", "-", "-o", "libtool.so", input="void _start(void) {}")
    assert found(tmp_path) == []


@pytest.mark.parametrize("start", [b"MZ", b"MZ\x90\0", b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe\0\0\0\2"])
def test_data_that_starts_like_a_binary(tmp_path, start):
    compile_library(tmp_path / "liba.so")
    Path("weights.bin").write_bytes(start + bytes(range(256)) * 4)
    assert found(tmp_path) == []
    Path("weights.bin").rename("weights.dll")
    assert found(tmp_path) == [("damaged-file", "weights.dll")]


def test_a_program_that_is_cut_short_is_damaged_under_any_name(tmp_path):
    Path("a.bin").write_bytes(compile_library(tmp_path / "a.bin").read_bytes()[:3000])
    Path("b.bin").write_bytes(compile_dll(tmp_path / "b.bin").read_bytes()[:3000])
    assert found(tmp_path) == [("damaged-file", "a.bin"), ("damaged-file", "b.bin")]


@pytest.mark.network
def test_a_dll_that_is_cut_short_inside_its_signature(tmp_path):
    (signed,) = files("cpu-win", "*shared.dll")
    assert read_binary(signed).flaws == ()
    (tmp_path / signed.name).write_bytes(signed.read_bytes()[:-100])
    (flaw,) = read_binary(tmp_path / signed.name).flaws
    assert "signature is cut short" in flaw
    assert found(tmp_path) == [("damaged-signature", signed.name)]
