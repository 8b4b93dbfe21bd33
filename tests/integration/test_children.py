"""The programs that multiep starts take no code from the working folder, and a full disk is named whoever meets it."""

import errno
import os
import sys
from pathlib import Path

import pytest
from helpers import ROOT, as_toml, need_linux_x64, write_files, write_ort_pin, zipped

from multiep import api
from multiep.core.locks import locked_folder, scratch_folder
from multiep.core.paths import cache_root
from multiep.core.pins import Download
from multiep.pins.cache import Cache
from multiep.toolchain.python import find_interpreter

WHEEL = Download(origin="pypi", location="ort-1.0-py3-none-any.whl", hash="computed", sha256="0" * 64)
TARBALL = Download(origin="npm", location="ort@1.0", hash="computed", sha256="0" * 64)


def pin_with(download):
    published = f'[[published]]\nplatform = "linux-x64"\neps = []\nfolder = "lib"\ndownload = {as_toml(download)}'
    write_ort_pin("mine", f'version = "1.0.0"\n{published}')


def plant(*modules):
    write_files(".", {f"{name}.py": f"open({str(Path('ran').absolute())!r}, 'w')" for name in modules})


@pytest.mark.parametrize("python_path", [None, os.pathsep + str(ROOT / "src"), "."])
def test_pip_is_not_taken_from_the_working_folder_and_keeps_its_settings(cli, origin, monkeypatch, python_path):
    plant("pip", "optparse", "json")
    pin_with(WHEEL)
    Path("pip.conf").write_text(f"[global]\nindex-url = {origin.address}/simple\n")
    origin.files["/simple/ort/"] = f'<a href="{WHEEL.location}">{WHEEL.location}</a>'.encode()
    for name in ("PYTHONPATH", "PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PIP_CONFIG_FILE", "pip.conf")
    if python_path:
        monkeypatch.setenv("PYTHONPATH", python_path)
    result = cli("pins", "check", "ort/mine", "--json")
    assert not Path("ran").exists()
    assert (result.json["problems"], bool(origin.ranges)) == ([], True)


def test_pythons_probe_takes_nothing_from_the_working_folder_and_sees_pythonpath(monkeypatch):
    plant("json", "platform", "sysconfig", "numpy")
    write_files("mine", {"numpy/__init__.py": "__version__ = '2.99'"})
    monkeypatch.setenv("PYTHONPATH", "mine")
    found = find_interpreter(sys.executable)
    assert not Path("ran").exists()
    assert found.numpy == "2.99"


def assert_names_the_disk(result):
    assert result.code == 3
    assert f"The disk that holds {cache_root()}" in result.err
    assert "Free some space" in result.err
    assert "network" not in result.err


@pytest.mark.parametrize(
    ("download", "file", "said"),
    [
        (
            WHEEL,
            "pip/__main__.py",
            "ERROR: OSError: [Errno 28] No space left on device",
        ),
        (WHEEL, "pip/__main__.py", "OSError: [WinError 112] There is not enough space on the disk"),
        (TARBALL, "npm", "npm error code ENOSPC"),
    ],
)
def test_a_disk_that_fills_under_a_client_is_named(cli, monkeypatch, download, file, said):
    need_linux_x64()
    folder = write_files("client", {"pip/__init__.py": "", file: f"#!{sys.executable}\nraise SystemExit({said!r})"})
    (folder / file).chmod(0o755)
    monkeypatch.setenv("PYTHONPATH", "client")
    monkeypatch.setenv("PATH", str(folder))
    pin_with(download)
    assert_names_the_disk(cli("bundle", "linux-x64", "--ort", "mine"))


def test_the_outputs_disk_is_named_and_not_that_of_the_scratch_folder(tmp_path):
    with pytest.raises(api.ToolError) as failure, scratch_folder(), locked_folder(tmp_path / "dist"):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    assert f"The disk that holds {tmp_path / 'dist'} is full" in failure.value.message


def test_a_disk_that_fills_under_our_own_download_is_named(cli, origin):
    need_linux_x64()
    download = origin.offer("ort.zip", zipped({"lib/a": ""}))
    path = Cache(cache_root()).path_of(download)
    path.parent.mkdir(parents=True)
    path.with_name("ort.zip.partial").symlink_to("/dev/full")
    pin_with(download)
    assert_names_the_disk(cli("bundle", "linux-x64", "--ort", "mine"))
