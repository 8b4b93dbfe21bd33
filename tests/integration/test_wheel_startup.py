"""What a CUDA wheel asks pip for, and how its start-up file then finds those libraries."""

import sys
from pathlib import Path

import pytest
from helpers import compile_library, ok, write_files
from packaging.requirements import Requirement

from multiep.core.target import parse_target
from multiep.formats.archives import TEMPLATES
from multiep.formats.wheel_metadata import requirements_of, vendor_wheels, whole_runtimes
from multiep.pins.store import PinStore


@pytest.mark.parametrize(("ort", "taken", "refused"), [("1.26.0", "9.10.2.21", "9.11.0.98"), ("1.27.0", "9.99", "10")])
def test_the_cudnn_extra_serves_the_gpus_of_the_builds_own_release(ort, taken, refused):
    pins = PinStore()
    lines = requirements_of(vendor_wheels(parse_target("win-x64-cuda"), pins.ort(ort).uses, pins))
    (cudnn,) = (Requirement(line).specifier for line in lines if "nvidia-cudnn" in line)
    assert (taken in cudnn, refused in cudnn) == (True, False)


def test_the_openvino_extra_asks_for_the_release_that_intels_provider_was_linked_against():
    pins = PinStore()
    lines = whole_runtimes(parse_target("win-x64-cuda-openvino"), pins.ort("1.24.1").uses, pins)
    assert list(lines) == ['openvino==2025.4.*; extra == "openvino"']


def installed(site):
    files = {
        "capi/_ld_preload/__init__.py": (TEMPLATES / "wheel-startup.py.txt").read_text(),
        "capi/build_and_package_info.py": "cuda_extra = '13'",
    }
    return write_files(Path(site, "onnxruntime"), files).parent


@pytest.mark.parametrize(("first", "expected"), [("", "13"), ("ctypes.CDLL('own/libcublas.so.13')", "1")])
def test_the_shared_folder_of_cuda_13_is_found_on_linux(first, expected):
    site = installed("site")
    cublas = compile_library(site / "nvidia/cu13/lib/libcublas.so.13", code="int version(void) { return 13; }")
    compile_library(Path("own/libcublas.so.13"), code="int version(void) { return 1; }")
    provider = compile_library(Path("capi/libprovider.so"), cublas, code="int version(); int f() { return version(); }")
    code = f"import ctypes\n{first}\nimport onnxruntime.capi._ld_preload\nprint(ctypes.CDLL('{provider}').f())"
    assert ok(sys.executable, "-S", "-B", "-c", code, env={"PYTHONPATH": str(site)}) == expected
