"""Fetching SDKs and upstream's dependencies, from a server on loopback."""

import hashlib
import json
import subprocess
from pathlib import Path

import pytest
from helpers import as_toml, closed_address, need, need_linux_x64, write_files, write_ort_pin, zipped
from real_packages import CACHE

from multiep import api
from multiep.build import checkout
from multiep.build.checkout import source_ready
from multiep.core.errors import ToolError
from multiep.core.paths import cache_root
from multiep.pins.cache import Cache
from multiep.pins.sdk_download import DownloadableSdk, download_sdk
from multiep.pins.store import PinStore


def fetched(text, cuda=None):
    write_files("pins", {"thing/1.0.toml": f'schema = 1\ntitle = "Thing"\nlicense = "MIT"\n{text}'})
    wanted = DownloadableSdk.of("thing", "1.0", "linux-x64", cuda, PinStore(["pins"]))
    download_sdk(wanted, Cache(cache_root()))
    return wanted.folder(cache_root())


def kit(*downloads, more=""):
    return f'[[kits]]\nplatforms = ["linux-x64"]\ndownloads = [{", ".join(map(as_toml, downloads))}]\n{more}\n'


def test_archives_are_merged_once_and_the_next_kit_stands_in_for_one_that_is_out_of_reach(origin):
    away = origin.offer("away.zip", b"x", location=f"{closed_address()}/away.zip")
    pieces = [origin.offer(f"{name}.zip", zipped({f"{name}-archive/lib/{name}": name})) for name in "ab"]
    text = kit(away) + kit(*pieces, more='links = { lib64 = "lib" }')
    assert sorted(each.name for each in (fetched(text) / "lib64").iterdir()) == ["a", "b"]
    origin.files.clear()
    assert (fetched(text) / "lib/a").read_text() == "a"


def test_a_kit_that_fails_leaves_no_sdk(origin):
    with pytest.raises(ToolError, match="no lib"):
        fetched(kit(origin.offer("a.zip", zipped({"top/bin/a": ""})), more='links = { lib64 = "lib" }'))
    assert [each.name for each in (cache_root() / "sdks").iterdir() if each.is_dir()] == []


def test_nvidias_manifest_gives_the_flavour(origin):
    flavours = {f"cuda{major}": origin.offer(f"{major}.zip", zipped({"top/is": str(major)})) for major in (11, 12)}
    entries = {
        key: {"relative_path": each.file_name, "sha256": each.sha256, "size": "1"} for key, each in flavours.items()
    }
    origin.files["/list.json"] = json.dumps({"cudnn": {"linux-x86_64": entries}}).encode()
    text = f'manifest = "{origin.address}/list.json"\ncuda = ["11", "12"]\n[[kits]]\nplatforms = ["linux-x64"]\n'
    for major in ("11", "12"):
        assert (fetched(f'{text}take = "manifest"\ncomponents = ["cudnn"]', major) / "is").read_text() == major


@pytest.mark.network
@pytest.mark.parametrize(("name", "version"), [("ccache", "4.10.1"), ("protoc", "3.21.12")])
def test_the_pinned_tools_run(name, version):
    need_linux_x64()
    wanted = DownloadableSdk.of(name, version, "linux-x64", None, PinStore())
    download_sdk(wanted, Cache(CACHE))
    assert version in subprocess.check_output([wanted.folder(CACHE) / "bin" / name, "--version"], text=True)


def row(origin, name, content, served=None):
    origin.files[f"/{name}.zip"] = served or content
    return name, f"{origin.address}/{name}.zip", hashlib.sha1(content).hexdigest()


def test_the_mirror_then_serves_an_offline_machine(origin):
    rows = [row(origin, "a", b"one")]
    with pytest.raises(ToolError, match="The mirror lacks"):
        checkout.fill(Path("tree"), rows, Cache(cache_root(), offline=True))
    checkout.fill(cache_root() / "mirror", rows, Cache(cache_root()))
    origin.files.clear()
    checkout.fill(Path("tree"), rows, Cache(cache_root(), offline=True))
    assert [each.read_bytes() for each in Path("tree").rglob("a.zip")] == [b"one"]


def test_every_changed_archive_is_named_and_none_is_kept(origin):
    rows = [row(origin, "a", b"one", b"other"), row(origin, "b", b"two"), row(origin, "c", b"three", b"other")]
    with pytest.raises(ToolError, match=r"(?s)- a: .*- c: .*overrides"):
        checkout.fill(Path("tree"), rows, Cache(cache_root()))
    assert [each.name for each in cache_root().rglob("*.zip")] == ["b.zip"]


def test_only_the_rows_that_a_target_needs_are_taken():
    requested = {name for part in api.plan("win-x64-cuda-dml").build.parts for name in part.archives}
    rows = ("onnx", "cutlass", "directx_headers", "microsoft_wil", "a_new_one", "dawn", "coremltools", "protoc_win64")
    rows += ("cpp_client_telemetry", "curl", "mbedtls")
    assert tuple(name for name in rows if checkout.is_needed(name, requested)) == rows[:5]


def test_a_pins_patches_and_overrides(origin):
    need("git")
    files = {"tools/ci_build/build.py": "", "VERSION_NUMBER": "1.21.0", "a.cc": "wrong\n"}
    source = origin.offer("ort.zip", zipped({f"ort/{name}": text for name, text in files.items()}))
    _, url, sha1 = row(origin, "eigen", zipped({"eigen-1/Eigen": "header"}))
    pin = f'version = "1.21.0"\n[source]\nkind = "archive"\ndownload = {as_toml(source)}\n'
    pin += f'[overrides.eigen]\nurl = "{url}"\nsha1 = "{sha1}"\n'
    pin += '[patches]\nmend = """\n--- a/a.cc\n+++ b/a.cc\n@@ -1 +1 @@\n-wrong\n+right\n"""\n'
    write_ort_pin("mine", pin)
    plan = api.plan("android-arm64", ort="mine").build
    with source_ready(plan.source, plan.dependencies, Cache(cache_root())) as origin_said:
        assert origin_said["patches"] == ["mend"]
    assert [(tree.folder / "a.cc").read_text() for tree in (plan.source, plan.source.original)] == [
        "right\n",
        "wrong\n",
    ]
    (eigen,) = (word.partition("=")[2] for word in plan.command if word.startswith("FETCHCONTENT_SOURCE_DIR_EIGEN"))
    assert Path(eigen, "Eigen").read_text() == "header"
    assert "FETCHCONTENT_FULLY_DISCONNECTED=ON" not in plan.command

    write_ort_pin("mine", pin.replace("-wrong", "-absent"))
    plan = api.plan("android-arm64", ort="mine").build
    with (
        pytest.raises(ToolError, match="patch mend does not apply"),
        source_ready(plan.source, (), Cache(cache_root())),
    ):
        pass


def test_every_cuda_kit_has_the_components_that_upstream_includes():
    pins, needed = PinStore(), ("nvcc", "cudart", "cccl", "nvrtc", "cublas", "cufft", "curand", "cusparse")
    for version in pins.names("cuda"):
        for platform in ("win-x64", "linux-x64", "linux-arm64"):
            wanted = DownloadableSdk.of("cuda", version, platform, None, pins)
            for each in wanted.kits:
                names = " ".join([*each.components, *(file.file_name for file in wanted.pinned_downloads(each))])
                assert [name for name in needed if name not in names] == [], (version, platform)
