"""Published cores with WebGPU, and for Intel Macs."""

import pytest
from helpers import need, need_linux_x64
from real_packages import conda_tools

from multiep import api

pytestmark = pytest.mark.network


def test_webgpu_is_seen_in_the_core_and_runs_on_a_software_driver(bundled, monkeypatch):
    need_linux_x64("npm")
    folder, tools = bundled("linux-x64-webgpu"), conda_tools("mesa-lavapipe", "libvulkan-loader")
    assert api.inspect(folder, target="linux-x64-webgpu").bundles[0].providers == ("cpu", "webgpu")
    monkeypatch.setenv("VK_ICD_FILENAMES", str(next(tools.glob("share/vulkan/icd.d/lvp*"))))
    states = {tried.name: tried.state for tried in api.smoke(folder, search_paths=[tools / "lib"]).providers}
    assert states == {"cpu": "ran", "webgpu": "ran"}


def test_the_last_release_for_intel_macs(bundled):
    (overview, *_) = api.inspect(bundled("osx-x64-coreml", "1.23.2"), target="osx-x64-coreml").bundles
    assert (overview.platform, overview.providers) == ("osx-x64", ("coreml", "cpu"))


def test_npms_two_copies_of_a_macos_core_count_as_one(bundled):
    need("npm")
    assert api.inspect(bundled("osx-arm64-webgpu"), target="osx-arm64-webgpu").ok
