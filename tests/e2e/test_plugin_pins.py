"""Makers' plugins whose packages need more than unpacking: licence gates, names for the loader, and options."""

import json
import tarfile
import zipfile
from pathlib import Path

import pytest
from helpers import RUNPATH, as_toml, compile_library, found, need_linux_x64, write_files, zipped

from multiep import api
from multiep.core.files import sha256_of

PLUGIN = "void CreateEpFactories(void) {} void ReleaseEpFactory(void) {}"
PIN = """schema = 1
title = "Acme's plugin"
license = "LicenseRef-Acme"
accept = "acme"
terms = "https://example.invalid/terms"
[plugin]
library = "acme"
oldest-ort = "1.23.0"
needs-search-path = true
more-libraries = ["acme.libs/*"]
second-names = {{ "libengine.so" = "libengine.so.1" }}
leave-out = {{ "libunused.so" = "Acme says so." }}
[[files]]
platforms = ["linux-x64"]
folder = "acme"
download = {}
"""


@pytest.fixture
def acme(origin):
    """Pin a wheel that has a library only under its full version, and a plugin with no RUNPATH."""
    engine = compile_library(Path("wheel/acme/libengine.so.1"), compile_library(Path("wheel/acme.libs/libc++-1a2b.so")))
    compile_library(Path("wheel/acme/libacme.so"), engine, code=PLUGIN)
    compile_library(Path("wheel/acme/libunused.so"), f"{RUNPATH}/opt")
    engine.rename(f"{engine}.7.1")
    files = {path.relative_to("wheel").as_posix(): path.read_bytes() for path in Path("wheel").rglob("lib*")}
    pin = PIN.format(as_toml(origin.offer("acme.zip", zipped(files))))
    write_files(".", {"multiep.toml": 'pin-folders = ["pins"]\n', "pins/plugin-acme/1.0.toml": pin})


@pytest.mark.parametrize(
    "line",
    [
        "bundle linux-x64 --plugin {}",
        "plan linux-x64 --plugin {}",
        "package . --target linux-x64 --plugin {}",
        "smoke . --plugin {}",
        "plugin devices {}",
        "plugin check {}",
        "plugin package {}",
    ],
)
@pytest.mark.parametrize(("plugin", "maker"), [("qnn", "qualcomm"), ("tensorrt-rtx", "nvidia")])
def test_a_makers_terms_are_accepted_before_any_download(cli, line, plugin, maker):
    result = cli(*line.format(plugin).split(), "--offline", "--accept-license", "another")
    assert result.code == 2, result.err
    assert f"add --accept-license {maker}" in result.err


def test_a_package_has_the_names_that_the_loader_asks_for_and_the_makers_bytes(cli, acme):
    words = ("plugin", "package", "acme", "--platform", "linux-x64", "--accept-license", "acme")
    result = cli(*words, "--format", "zip,tar.gz,nupkg", "--json")
    assert "must put the libraries' folder on the loader's search path" in result.err
    zip_file, tar_file, _ = packages = result.json["packages"]
    assert [found(package) for package in packages] == [[], [], []]
    with tarfile.open(tar_file) as archive:
        assert {Path(entry.name).name: entry.linkname for entry in archive if entry.issym()} == {
            "libengine.so": "libengine.so.1"
        }
    with zipfile.ZipFile(zip_file) as archive:
        packed = {Path(name).name: archive.read(name) for name in archive.namelist()}
    manifest = json.loads(packed.pop("runtime-manifest.json"))
    assert b"libacme.so: " in packed.pop("LICENSES.txt")
    assert sorted(packed) == ["libacme.so", "libc++-1a2b.so", "libengine.so", "libengine.so.1"]
    assert packed["libengine.so"] == packed["libengine.so.1"] == Path("wheel/acme/libengine.so.1.7.1").read_bytes()
    assert manifest["files"][0]["sha256"] == sha256_of(Path("wheel/acme/libacme.so"))
    (entry,) = manifest["plugins"]
    assert (entry["accepted_license"], entry["left_out"]) == ("acme", {"libunused.so": "Acme says so."})


@pytest.mark.network
def test_qnn_runs_a_model_in_a_bundle_and_again_from_its_folder():
    need_linux_x64()
    vendor = api.VendorOptions(accept_licenses=["qualcomm"])
    outcome = api.bundle("linux-x64", plugins=["qnn"], vendor=vendor, formats=["none"])
    for result in (outcome.smoke, api.smoke(outcome.folder)):
        assert "plugin qnn: ran" in result.to_text()
    assert (outcome.folder / "runtimes/linux-x64/native/licenses/plugins/qnn/Qualcomm_LICENSE.pdf").is_file()
