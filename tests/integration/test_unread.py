"""What cannot be read is an error or is named as `not-checked`, in `inspect`, `diff`, `smoke` and `package`."""

import json
import os
import shutil
from pathlib import Path

import pytest
from helpers import compile_library, found, ok, write_files, zipped
from schemas import assert_valid_output
from unprivileged import multiep, python

from multiep import api
from multiep.core.errors import UsageError
from multiep.core.paths import cache_root
from multiep.pins.cache import Cache, unpacked

CORE = 'const char *release = "1.99.0"; void OrtGetApiBase() {} void OrtSessionOptionsAppendExecutionProvider_CPU() {}'
TEXTS = {"LICENSE": "MIT License, Microsoft", "ThirdPartyNotices.txt": "Third party software notices of Microsoft"}
DENIED = "permission denied"
# Runs several commands in one process, and prints the exit code and the JSON of each.
SEVERAL = """
import contextlib, io, json, sys
from multiep.cli.main import main
for command in sys.argv[1:]:
    with contextlib.redirect_stdout(io.StringIO()) as out:
        code = main([*command.split(), "--json"])
    print(json.dumps([code, json.loads(out.getvalue())]))
"""


def run_all(*commands):
    results = [json.loads(line) for line in python("-c", SEVERAL, *commands).stdout.splitlines()]
    for command, (_, content) in zip(commands, results, strict=True):
        assert_valid_output([*command.split(), "--json"], content)
    return results


@pytest.fixture
def lib():
    compile_library(Path("lib/libonnxruntime.so.1"), code=CORE)
    yield write_files("lib", TEXTS)
    ok("chmod", "-R", "u+rwX", ".")


def test_unreadable_folders_and_files_are_named_and_counted(lib):
    write_files(lib, {"secret/a.txt": "", "listed/a.txt": "", ".env": "KEY=1", "data.zip": ""})
    (lib / "link").symlink_to("secret/a.txt")
    shutil.copytree(lib, "open", symlinks=True)
    for name, mode in {"secret": 0, "listed": 0o444, ".env": 0, "data.zip": 0}.items():
        (lib / name).chmod(mode)
    names = [".env", "data.zip", "link", "listed", "secret"]
    results = run_all("inspect lib", "diff open lib", "package lib --skip-smoke --target linux-x64 --format none")
    assert [code for code, _ in results] == [0, 0, 0]
    inspection, difference, package = (content for _, content in results)
    assert [(finding["code"], finding["file"]) for finding in inspection["findings"]] == [
        ("not-checked", name) for name in names
    ]
    assert all(DENIED in finding["message"] for finding in inspection["findings"])
    assert "not-checked: 5)" in inspection["verdict"]
    assert (difference["same"], difference["files"]) == (False, [])
    assert difference["not_checked"] == package["not_checked"] == [{"file": name, "reason": DENIED} for name in names]
    text = multiep("diff", "open", "lib").stdout
    assert text.startswith("No difference in what was read")
    assert text.splitlines()[0].endswith("not-checked: 5)")


def test_what_is_named_or_needed_and_cannot_be_read_is_an_error(lib):
    write_files(lib, {"include/onnxruntime_c_api.h": "", "libother.so": ""})
    for name in ("include", "libother.so"):
        (lib / name).chmod(0)
    commands = ("inspect lib/include", "smoke lib/include/a.so", "diff lib/libother.so lib")
    *refused, (code, inspection) = run_all(*commands, "package lib --skip-smoke --target linux-x64", "inspect lib")
    for refused_code, content in refused:
        assert (refused_code, DENIED in content["error"]["message"]) == (2, True)
        assert "read access" in content["error"]["fix"]
    assert (code, inspection["findings"][0]["file"]) == (1, "libother.so")
    assert "read access" in inspection["findings"][0]["fix"]


def test_a_listed_file_that_cannot_be_read_is_not_called_changed(lib):
    write_files(lib, {"include/onnxruntime_c_api.h": ""})
    (folder,) = api.package("lib", targets=["linux-x64"], skip_smoke=True, out="out", formats=["none"]).folders
    for name in ("licenses", "include/onnxruntime_c_api.h"):
        (folder / name).chmod(0)
    ((_, inspection),) = run_all("inspect out")
    assert [finding["code"] for finding in inspection["findings"]] == ["not-checked"] * 2


def test_a_neighbour_that_cannot_be_read_is_named(lib):
    site = write_files(
        "env/lib/python3.12/site-packages", {"a-1.dist-info/METADATA": "", "onnxruntime/__init__.py": ""}
    )
    write_files("env", {"pyvenv.cfg": ""})
    shutil.copytree(lib, site / "onnxruntime/capi")
    for name in ("cut", "denied"):
        compile_library(site / f"other/lib{name}.so")
    os.truncate(site / "other/libcut.so", 500)
    (site / "other/libdenied.so").chmod(0)
    ((code, inspection),) = run_all("inspect env")
    assert code == 0
    assert [(finding["code"], Path(finding["file"]).name) for finding in inspection["findings"]] == [
        ("not-checked", "libcut.so"),
        ("not-checked", "libdenied.so"),
    ]


@pytest.mark.network
def test_smoke_names_what_it_could_not_read(cli, libraries):
    folder = libraries("linux-x64")
    (folder / "libonnxruntime_providers_cuda.so").write_bytes(b"")
    result = cli("smoke", folder, "--json")
    assert result.json["not_checked"] == [{"file": "libonnxruntime_providers_cuda.so", "reason": "it is empty"}]
    assert "not-checked: 1\n" in api.smoke(folder).to_text()


def test_diff_says_that_it_did_not_open_a_changed_archive(lib):
    shutil.copytree(lib, "new")
    for folder in ("lib", "new"):
        Path(folder, "more.zip").write_bytes(zipped({"a.txt": folder}))
        shutil.copy("lib/more.zip", Path(folder, "same.zip"))
    difference = api.diff("lib", "new")
    assert [item["file"] for item in difference.to_json()["not_checked"]] == ["more.zip"]
    assert "in what was read" in difference.to_text().splitlines()[1]


@pytest.mark.parametrize("name", ["setup.msi", "a.rar", "libb.so.1.gz", "runtime-manifest.json", "a.deps.json"])
def test_an_unknown_archive_or_a_fifo_is_not_passed_over(lib, name):
    os.mkfifo(lib / name) if name.endswith(".json") else (lib / name).write_text("packed")
    assert found(lib) == [("not-checked", name)]


@pytest.mark.parametrize("command", [["inspect"], ["smoke"], ["diff", "lib"]])
def test_every_command_refuses_a_fifo_and_a_damaged_archive(cli, lib, command):
    os.mkfifo("liba.so")
    ok("tar", "-czf", "a.tgz", "lib")
    os.truncate("a.tgz", Path("a.tgz").stat().st_size - 6)
    for name, said in (("liba.so", "not a regular file"), ("a.tgz", "Cannot unpack")):
        result = cli(*command, name)
        assert (result.code, said in result.err) == (2, True)


def test_a_download_that_matches_its_pin_is_still_read_to_its_end(origin, lib):
    ok("tar", "-czf", "a.tgz", "lib")
    download = origin.offer("a.tgz", Path("a.tgz").read_bytes()[:-6])
    with pytest.raises(UsageError, match="Cannot unpack"):
        unpacked("a", download, ["lib/LICENSE"], Cache(cache_root()))
    assert list(cache_root().rglob("LICENSE")) == []


def test_an_archive_under_a_wrong_name_is_called_what_it_is(cli, lib):
    ok("tar", "czf", "made.tgz", "lib")
    tar, zip_ = Path("made.tgz").read_bytes(), zipped({"a.txt": ""})
    wrong = {"a.zip": (tar, ".tar"), "download": (tar, ".tar"), "a.tar.gz": (zip_, ".zip"), "a.zip.txt": (zip_, ".zip")}
    for name, (content, suffix) in wrong.items():
        Path(name).write_bytes(content)
        for words in (("inspect", name), ("smoke", name), ("diff", "lib", name)):
            result = cli(*words)
            assert (result.code, f"ends in {suffix}." in result.err) == (2, True), result.err
    Path("a.whl").write_bytes(zip_[:-30])
    assert "cut short" in cli("inspect", "a.whl").err
    for name in ("a.tar(1).gz", "a.tar (2).gz", "a.tar-2.gz"):
        Path(name).write_bytes(tar)
        assert api.diff("lib", name).to_json()["same"]


def test_two_joined_zips_and_a_clash_of_names_are_refused_in_plain_words(cli):
    Path("joined.zip").write_bytes(zipped({"a.dll": "damaged"}) + zipped({"b.txt": ""}))
    assert "two were joined" in cli("inspect", "joined.zip").err
    Path("clash.zip").write_bytes(zipped({"a": "", "a/b": ""}))
    assert "a file and a folder of one name" in cli("inspect", "clash.zip").err


@pytest.mark.parametrize("name", ["gpu.rar", "setup.msi", "gpu.zip.001", "gpu.z01"])
def test_diff_names_every_changed_container_that_it_did_not_open(lib, name):
    shutil.copytree(lib, "new")
    write_files(".", {f"lib/{name}": "old", f"new/{name}": "new"})
    assert [item["file"] for item in api.diff("lib", "new").to_json()["not_checked"]] == [name]
