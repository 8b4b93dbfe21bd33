"""The smoke test with a damaged cache, and on a core inside an application."""

import shutil
from pathlib import Path

import pytest
from helpers import RPATH, compile_library, need_linux_x64, ok, write_files
from plugin_helpers import variant
from real_packages import files, link_into, unpacked

from multiep import api

pytestmark = pytest.mark.network
DAMAGE = {
    "emptied": lambda path: path.write_bytes(b""),
    "cut": lambda path: path.write_bytes(path.read_bytes()[:100]),
    "one-weight": lambda path: path.write_bytes(path.read_bytes().replace(b"\0\0\x40\x40", b"\0\0\x50\x40")),
    "a-folder": lambda path: (path.unlink(), path.mkdir()),
}


def states(result):
    return {each.name: each.state for each in (*result.providers, *result.plugins)}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_model_in_the_cache_is_made_anew(cli, bundled, monkeypatch, tmp_path, damage):
    need_linux_x64()
    folder = bundled("linux-x64")
    monkeypatch.setenv("MULTIEP_CACHE", str(tmp_path / "cache"))
    assert cli("smoke", folder).code == 0
    (model,) = tmp_path.glob("cache/smoke/*.onnx")
    whole = model.read_bytes()
    DAMAGE[damage](model)
    assert model.is_dir() or model.read_bytes() != whole
    assert (cli("smoke", folder).code, model.read_bytes()) == (0, whole)


@pytest.mark.parametrize("damage", [DAMAGE["emptied"], lambda path: path.chmod(0o644)], ids=["emptied", "mode"])
def test_a_damaged_helper_in_the_cache_is_made_anew(bundled, monkeypatch, tmp_path, damage):
    need_linux_x64("qemu-aarch64", "aarch64-linux-gnu-gcc")
    folder = bundled("linux-arm64")
    monkeypatch.setenv("MULTIEP_CACHE", str(tmp_path / "cache"))
    api.smoke(folder)
    damage(next(tmp_path.glob("cache/smoke/*/helper")))
    assert states(api.smoke(folder)) == {"cpu": "ran"}


@pytest.mark.usefixtures("wine")
def test_a_python_environment_supplies_nvidias_wheels():
    site = Path("venv/Lib/site-packages")
    write_files("venv", {"pyvenv.cfg": ""})
    for name in ("gpu-win", "cudart-win", "cublas-win", "cufft-win", "curand-win", "nvjitlink-win", "cudnn-win"):
        for path in files(name):
            link_into(site / path.parent.relative_to(unpacked(name)), [path])
    assert states(api.smoke("venv", eps=["cuda"])) == {"cuda": "loaded"}
    shutil.rmtree(site / "nvidia")
    assert states(api.smoke("venv", eps=["cuda"])) == {"cuda": "not-run"}


def python_package():
    metadata = {"needy-1.dist-info/METADATA": "Name: needy", "needy/__init__.py": "ctypes.CDLL(helper)"}
    write_files("app/lib/python3.12/site-packages", metadata)
    return Path("app/lib/python3.12/site-packages/needy"), Path("app/lib/python3.12/site-packages/other/lib")


def debian_package():
    write_files("app", {"DEBIAN/control": "Package: needy\nVersion: 1\n"})
    return Path("app/opt/needy"), Path("app/usr/lib/x86_64-linux-gnu")


def program_with_rpath():
    Path("app/bin").mkdir(parents=True)
    rpath = f"{RPATH}$ORIGIN/../ort:$ORIGIN/../more"
    ok("gcc", "-o", "app/bin/main", "-x", "c", "-", rpath, input="int main(void) { return 0; }")
    return Path("app/ort"), Path("app/more")


@pytest.mark.parametrize("application", [python_package, debian_package, program_with_rpath])
def test_a_plugin_gets_the_library_that_its_application_supplies(bundled, application):
    need_linux_x64("gcc")
    (core,) = {path.resolve() for path in bundled("linux-x64").glob("runtimes/*/native/libonnxruntime.so*")}
    home, elsewhere = application()
    helper = compile_library(Path("libhelper.so").absolute())
    # An RPATH, since a RUNPATH would hide the program's from it.
    call = "int answer(void);\nint use(void) { return answer(); }\nconst OrtApi *ort;"
    plugin = variant("needy", ("factory.c", "const OrtApi *ort;", call), flags=[helper, "-Wl,--disable-new-dtags"])
    link_into(home, [core, plugin])
    link_into(elsewhere, [helper])
    assert states(api.smoke("app")) == {"cpu": "ran", "needy": "ran"}
    (elsewhere / helper.name).unlink()
    assert states(api.smoke("app")) == {"cpu": "ran", "needy": "failed"}
