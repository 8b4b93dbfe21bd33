"""The toolchain of --floor, with the real compiler and sysroots, under real old loaders and C++ libraries."""

import os
from pathlib import Path

import pytest
from helpers import need_linux_x64, ok
from old_glibc import ANSWER, build_sample, old_system, toolchain

from multiep import api
from multiep.audit.readers import read_binary
from multiep.core import registry
from multiep.core.errors import CheckError
from multiep.core.host import detect_host
from multiep.run.old_glibc import run_under_sysroot

pytestmark = pytest.mark.network

MANYLINUX = {"2.28": {"glibcxx": "3.4.24", "cxxabi": "1.3.11"}, "2.17": {"glibcxx": "3.4.19", "cxxabi": "1.3.7"}}


@pytest.mark.parametrize("floor", MANYLINUX)
def test_libraries_share_the_old_systems_cxx_library(floor):
    need_linux_x64()
    defines = toolchain("linux-x64", floor)
    build_sample(defines)
    for name in ("libcore.so", "libprovider.so"):
        library = read_binary(Path(name))
        assert "libstdc++.so.6" in [each.name for each in library.imports]
        assert (*library.rpath, *library.runpath) == ("$ORIGIN",)
        findings = api.inspect(name, floors={"glibc": floor, **MANYLINUX[floor]}).findings
        assert [finding.message for finding in findings if finding.code == "floor-exceeded"] == []
    eager = {**os.environ, "LD_BIND_NOW": "1"}
    assert ok(*old_system(defines, floor), "./main", env=eager) == f"{floor} {ANSWER}"
    assert ok("./main", env={**eager, "LD_LIBRARY_PATH": "."}).endswith(ANSWER)


def test_a_core_is_run_under_the_sysroots_glibc(bundled):
    need_linux_x64("gcc")
    published = bundled("linux-x64") / "onnxruntime-runtime/libonnxruntime.so.1"  # it needs glibc 2.27

    def run_at(floor):
        defines = toolchain("linux-x64", floor)
        where = {"root": Path(defines["CMAKE_SYSROOT"]), "compiler": defines["CMAKE_C_COMPILER"]}
        run_under_sysroot(published, registry.platforms()["linux-x64"], detect_host(), **where)

    run_at("2.28")
    with pytest.raises(CheckError, match=r"GLIBC_2\.2\d' not found"):
        run_at("2.17")
