"""A real core from `build --combine`, beside Microsoft's own pair of that release."""

import sys

import pytest
from helpers import need_linux_x64, ok

from multiep import api
from multiep.audit.readers import read_binary

pytestmark = [pytest.mark.network, pytest.mark.timeout(4 * 3600)]

GET_AVAILABLE_PROVIDERS = 125  # its place in OrtApi
LIST_PROVIDERS = f"""
import sys
from ctypes import *
base = CDLL(sys.argv[1]).OrtGetApiBase
base.restype = POINTER(CFUNCTYPE(POINTER(c_void_p), c_uint32))
names, count = POINTER(c_char_p)(), c_int()
CFUNCTYPE(c_void_p, c_void_p, c_void_p)(base()[0](17)[{GET_AVAILABLE_PROVIDERS}])(byref(names), byref(count))
print(*(name.decode() for name in names[: count.value]))
"""


def test_it_gets_as_far_as_microsofts_own_pair(capsys):
    need_linux_x64("c++")
    vendor = api.VendorOptions(with_vendor=True, accept_licenses=("nvidia",))
    options = api.BuildOptions(combine=True)
    ours = api.build("linux-x64-cuda", ort="1.21.0-debian", options=options, vendor=vendor, formats=["none"])
    assert "was not compared" not in capsys.readouterr().err
    theirs = api.bundle("linux-x64-cuda", ort="1.21.0", vendor=vendor, formats=["none"], out="theirs")
    assert ours.smoke.providers == theirs.smoke.providers
    assert ours.smoke.providers[1].state in ("loaded", "ran")

    core = ours.folder / "onnxruntime-runtime/libonnxruntime.so.1"
    assert "OrtSessionOptionsAppendExecutionProvider_CUDA" in read_binary(core).exports
    assert ok(sys.executable, "-c", LIST_PROVIDERS, core) == "CUDAExecutionProvider CPUExecutionProvider"
