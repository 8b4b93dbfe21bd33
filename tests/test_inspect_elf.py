"""Small compiled libraries, judged by us and by glibc itself."""

import shutil
import sys

import pytest
from rigs import compile_library, run

from multiep import api

RUNPATH, RPATH = "-Wl,--enable-new-dtags,-rpath,", "-Wl,--disable-new-dtags,-rpath,"


def codes(path, **options):
    return [finding.code for finding in api.inspect(path, **options).findings]


def glibc_loads(library):
    return run(sys.executable, "-c", "import ctypes, sys; ctypes.CDLL(sys.argv[1])", library).returncode == 0


@pytest.mark.parametrize(
    ("top_flags", "middle_flags", "expected"),
    [
        ([f"{RUNPATH}$ORIGIN/lib"], [f"{RUNPATH}${{ORIGIN}}"], []),
        ([f"{RPATH}$ORIGIN/lib"], [], []),  # RPATH is inherited
        ([f"{RUNPATH}$ORIGIN/lib"], [], ["unreachable-dependency"]),  # RUNPATH is not
        ([f"{RPATH}$ORIGIN/lib"], [f"{RUNPATH}$ORIGIN/other"], ["unreachable-dependency"]),  # and it switches RPATH off
        ([f"{RUNPATH}$ORIGIN/lib", "lib/libleaf.so"], [], []),  # already loaded
        ([], [f"{RUNPATH}$ORIGIN"], ["unreachable-dependency"]),
    ],
)
def test_search_order_agrees_with_glibc(tmp_path, top_flags, middle_flags, expected):
    leaf = compile_library(tmp_path / "lib/libleaf.so")
    middle = compile_library(tmp_path / "lib/libmiddle.so", leaf, *middle_flags)
    top = compile_library(tmp_path / "libtop.so", middle, *top_flags)
    assert codes(tmp_path) == expected
    assert glibc_loads(top) == (not expected)


def test_a_missing_library_comes_with_its_chain_and_a_search_path_can_supply_it(tmp_path):
    leaf = compile_library(tmp_path / "elsewhere/libleaf.so")
    middle = compile_library(tmp_path / "app/libmiddle.so", leaf)
    compile_library(tmp_path / "app/libtop.so", middle, f"{RUNPATH}$ORIGIN")
    (finding,) = api.inspect("app").findings
    assert finding.code == "missing-dependency"
    assert "libtop.so -> libmiddle.so needs libleaf.so" in finding.message
    assert codes("app", search_paths=["elsewhere"]) == []


def test_this_hosts_folders_do_not_count(tmp_path):
    leaf = compile_library(tmp_path / "sdk/libleaf.so")
    top = compile_library(tmp_path / "app/libtop.so", leaf, f"{RUNPATH}{leaf.parent}:")
    assert glibc_loads(top)
    assert codes("app") == ["missing-dependency", "nonportable-runpath"]


def test_libraries_that_need_each_other_are_still_judged(tmp_path):
    gone, first = compile_library(tmp_path / "libgone.so"), compile_library(tmp_path / "libfirst.so")
    compile_library(
        first, compile_library(tmp_path / "libsecond.so", first, f"{RUNPATH}$ORIGIN"), gone, f"{RUNPATH}$ORIGIN"
    )
    gone.unlink()
    assert codes(tmp_path) == ["missing-dependency"]


def test_an_executable_stack_is_an_error_that_can_be_waived(cli, tmp_path):
    library = compile_library(tmp_path / "liba.so", "-Wl,-z,execstack")
    assert cli("inspect", library).code == 1
    waived = cli("inspect", library, "--ignore", "executable-stack", "--json")
    assert (waived.code, waived.json["findings"], waived.json["ignored"][0]["code"]) == (0, [], "executable-stack")


def test_a_vendor_runtime_is_required_when_absent_and_an_error_when_partly_there(tmp_path):
    vendor = [compile_library(tmp_path / "sdk" / name) for name in ("libcudart.so.12", "libcublas.so.12")]
    compile_library(tmp_path / "app/libuser.so", *vendor, f"{RUNPATH}$ORIGIN")
    result = api.inspect("app")
    assert result.ok
    assert [(each.name, each.libraries) for each in result.requires] == [
        ("CUDA", ("libcublas.so.12", "libcudart.so.12"))
    ]
    assert codes("app", self_contained=True) == ["missing-vendor-runtime"]
    shutil.copy(vendor[0], "app")
    assert codes("app") == ["missing-dependency"]
    assert codes("app", search_paths=["sdk"], self_contained=True) == []


def test_a_file_without_section_headers_is_still_read(tmp_path):
    leaf = compile_library(tmp_path / "libleaf.so")
    top = compile_library(tmp_path / "app/libtop.so", leaf)
    image = bytearray(top.read_bytes())
    image[0x28:0x30], image[0x3C:0x40] = bytes(8), bytes(4)
    top.write_bytes(image)
    assert "answer" in api.inspect(top).files["libtop.so"].exports
    assert codes(top) == ["missing-dependency"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"liba.so.1", "flattened to text"),
        (b"<html>", "not a PE, ELF or Mach-O"),
        (b"\x7fELF\x02", "cannot be read"),
    ],
)
def test_a_file_that_only_has_a_librarys_name(tmp_path, content, cause):
    (tmp_path / "liba.so").write_bytes(content)
    (finding,) = api.inspect(tmp_path).findings
    assert finding.code == "damaged-file"
    assert cause in finding.message


def test_a_dangling_link_is_reported_once(tmp_path):
    leaf = compile_library(tmp_path / "libleaf.so")
    compile_library(tmp_path / "libtop.so", leaf, f"{RUNPATH}$ORIGIN")
    leaf.unlink()
    leaf.symlink_to("libleaf.so.1")
    assert codes(tmp_path) == ["damaged-file"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["absent"], "does not exist"),
        ([], "outputs does not exist"),
        (["."], "holds no PE, ELF or Mach-O"),
        ([".", "--ignore", "damaged"], "Nearest code: damaged-file"),
        ([".", "--search-path", "absent"], "not a folder"),
    ],
)
def test_bad_input(cli, words, cause):
    result = cli("inspect", *words)
    assert result.code == 2
    assert cause in result.err
