"""Pruning GPU code, judged by glibc, qemu, Wine, binutils and NVIDIA's cuobjdump."""

import random
import re
import struct
import sys
from collections import Counter
from pathlib import Path

import pefile
import pytest
from gpu_code import checksum, container, source_with
from helpers import compile_dll, compile_library, need_linux_x64, ok
from real_packages import files

from multiep.core.errors import UsageError
from multiep.core.files import sha256_of
from multiep.steps.gpu_code import plan_pruning
from multiep.steps.runpath import set_runpath

WHOLE = ["sm_75 sm_80 sm_86 sm_90a compute_90", "sm_80 sm_120a", "sm_90a", "compute_61 compute_75 compute_90"]
FOR_86 = checksum(map(container, ["sm_86", "sm_80", "", "compute_75"]))
# The unwinder's tables follow the GPU code, so a backtrace shows that they are still mapped.
UNWINDS = "int backtrace(void **, int); int depth(void) { void *frames[9]; return backtrace(frames, 9); }"


def library(*flags, containers=WHOLE, extra=UNWINDS):
    code = source_with(Path.cwd(), [container(names) for names in containers], extra=extra)
    return compile_library(Path("libgpu.so").absolute(), *flags, code=code)


def dll(containers=WHOLE):
    code = source_with(Path.cwd(), [container(names) for names in containers], windows=True)
    return compile_dll(Path("gpu.dll").absolute(), "-Wl,--build-id", code=code, exports=["answer"])


def pruned(path, *gpus):
    destination = Path("pruned", path.name).absolute()
    pruning = plan_pruning(path, gpus)
    pruning.write(destination)
    assert destination.stat().st_size == pruning.size
    return destination


def call(path, function="answer"):
    return int(ok(sys.executable, "-c", f"import ctypes, sys; print(ctypes.CDLL(sys.argv[1]).{function}())", path))


@pytest.mark.parametrize(
    ("entries", "gpus", "kept"),
    [
        ("sm_75 sm_80 sm_86 sm_89 compute_75", [86], "sm_86"),
        ("sm_75 sm_80 sm_86 compute_89", [89], "sm_86"),
        ("sm_80 compute_86", [86], "sm_80"),
        ("sm_75 sm_89 compute_61 compute_75 compute_90", [86], "compute_75"),
        ("sm_90 sm_90a sm_100a compute_90", [90], "sm_90 sm_90a"),
        ("sm_120a compute_90a compute_80", [121], "compute_80"),
        ("sm_100f compute_90", [103], "sm_100f"),
        ("sm_75 sm_86 sm_89 compute_90", [120, 75], "sm_75 compute_90"),
        ("sm_75 sm_80 sm_89 compute_80", [87], "sm_80 compute_80"),  # a Jetson
        ("sm_80 sm_87 compute_80", [87], "sm_87"),
    ],
)
def test_a_container_keeps_what_the_driver_would_choose(entries, gpus, kept):
    assert call(pruned(library(containers=[entries]), *gpus)) == checksum([container(kept)])


@pytest.mark.parametrize(
    "flags",
    [
        "-Wl,--build-id",
        "-Wl,--build-id=none",  # no note, so the table of segments must move
        "-Wl,-z,noseparate-code,-z,max-page-size=0x10000",
        "-Wl,-z,pack-relative-relocs",
        "-fuse-ld=gold",
    ],
)
def test_a_linux_library_shrinks_and_still_loads(flags):
    original = library(flags)
    before, result = original.read_bytes(), pruned(original, 86)
    assert original.read_bytes() == before
    assert result.stat().st_size <= len(before) - 8 * 40_000 + 0x10000
    assert call(result) == FOR_86
    assert call(result, "depth") == call(original, "depth") > 2
    assert pruned(result, 86).read_bytes() == result.read_bytes()


def test_it_survives_strip_and_a_new_runpath_in_either_order():
    original = library()
    stripped = pruned(original, 86)
    ok("strip", stripped)
    assert call(stripped) == FOR_86
    first_pruned = pruned(original, 86)
    set_runpath(first_pruned, "$ORIGIN")
    assert call(first_pruned) == FOR_86
    set_runpath(original, "$ORIGIN")
    assert call(pruned(original, 86)) == FOR_86


def test_an_arm64_library_still_loads():
    need_linux_x64("aarch64-linux-gnu-gcc", "qemu-aarch64")
    code = source_with(Path.cwd(), [container(names) for names in WHOLE])
    ok("aarch64-linux-gnu-gcc", "-shared", "-fPIC", "-o", "libgpu.so", "-x", "c", "-", input=code)
    result = pruned(Path("libgpu.so"), 86)
    main = f"int answer(void); int main(void) {{ return answer() != {FOR_86}; }}"
    ok("aarch64-linux-gnu-gcc", "-o", "main", "-x", "c", "-", "-x", "none", result, input=main)
    ok("qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "main")
    assert result.stat().st_size < Path("libgpu.so").stat().st_size - 250_000


def test_a_windows_library_shrinks_and_still_loads(wine):
    original = dll()
    result = pruned(original, 86)
    assert result.stat().st_size <= original.stat().st_size - 8 * 40_000
    assert wine(result) == FOR_86
    symbols = (ok("x86_64-w64-mingw32-nm", path) for path in (original, result))
    assert next(symbols) == next(symbols)


@pytest.mark.parametrize(
    ("extra", "change", "reason"),
    [
        ("const unsigned char *other = code1;", None, "something other than nvcc's records"),
        ("", (b"\xb1\x43\x62\x46", b"\0\0\0\0"), "something other than nvcc's records"),
        ('asm(".section .nv_fatbin\\n.quad 0x100001ba55ed50, 0\\n.text");', None, "do not point to 1 of"),
        ('asm(".section .nv_fatbin\\n.globl end\\nend: .quad 0\\n.text");', None, "exports a symbol"),
        ('asm(".section .nv_fatbin\\n.quad 7\\n.text");', None, "unknown container"),
        ("", (b"\x02\0\x01\x01\x40\0\0\0", b"\x08\0\x01\x01\x40\0\0\0"), r"unknown entry \(kind 8\)"),
        ("", (b".nv_fatbin\0", b".something\0"), "0 sections of GPU code"),
    ],
)
def test_what_is_not_understood_is_refused(extra, change, reason):
    path = library(extra=extra)
    if change:
        path.write_bytes(path.read_bytes().replace(*change))
    with pytest.raises(UsageError, match=f"Cannot prune the GPU code of libgpu.so: .*{reason}"):
        plan_pruning(path, [86])


def test_a_gpu_with_no_code_is_refused():
    with pytest.raises(UsageError, match="no code that runs on SM 52"):
        plan_pruning(library(), [86, 52])


@pytest.mark.parametrize("make", [library, dll])
def test_damaged_headers_give_an_error_and_no_crash(make):
    path, chance, refused = make(containers=["sm_75 sm_86"]), random.Random(5), 0
    whole = path.read_bytes()
    for _ in range(100):
        content = bytearray(whole[: chance.choice([len(whole)] * 9 + [chance.randrange(len(whole))])])
        for _ in range(chance.randint(1, 6)):
            content[chance.randrange(-min(2000, len(content)), min(700, len(content)))] = chance.randrange(256)
        path.write_bytes(content)
        try:
            plan_pruning(path, [86]).write(Path("out"))
        except UsageError:
            refused += 1
    assert 0 < refused < 100


def cubins(path, folder):
    """Gives the hashes of the machine code for SM 86 that cuobjdump extracts, and a count of all that it lists."""
    (cuobjdump,) = files("cuobjdump", "cuobjdump")
    folder.mkdir()
    if path.suffix == ".dll":  # cuobjdump reads a DLL's section only as a file of its own
        with pefile.PE(path, fast_load=True) as image:
            (section,) = (section for section in image.sections if section.Name == b".nv_fatb")
            (path := folder / "section.fatbin").write_bytes(section.get_data()[: section.Misc_VirtualSize])
    listed = Counter(re.findall(r"sm_\w+\.\w+", ok(cuobjdump, "-lelf", "-lptx", path)))
    ok(cuobjdump, "-xelf", "sm_86", path, cwd=folder)
    return sorted(map(sha256_of, folder.glob("*.cubin"))), listed


@pytest.mark.network
def test_microsofts_provider_keeps_the_same_code_and_loses_its_signature(tmp_path):
    need_linux_x64()
    (original,) = files("gpu-win", "*providers_cuda.dll")
    assert plan_pruning(original, [86]).removes_signature
    result = pruned(original, 86)
    assert result.stat().st_size < 115e6 < 340e6 < original.stat().st_size
    (before, _), (after, listed) = cubins(original, tmp_path / "before"), cubins(result, tmp_path / "after")
    assert listed == {"sm_86.cubin": 230}
    assert after == before
    assert len(after) == 230
    with pefile.PE(result, fast_load=True) as image:
        assert image.OPTIONAL_HEADER.DATA_DIRECTORY[4].Size == 0
        assert image.get_overlay_data_start_offset() is None
        (records,) = (section for section in image.sections if section.Name == b".nvFatBi")
        for _, _, address, _ in struct.iter_unpack("<IIQQ", records.get_data()[: records.Misc_VirtualSize]):
            assert image.get_dword_at_rva(address - image.OPTIONAL_HEADER.ImageBase) == 0xBA55ED50
