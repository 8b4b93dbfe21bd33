import os
from pathlib import Path

import pytest
from helpers import write_files, write_ort_pin

from multiep.core.options import VendorOptions
from multiep.core.target import parse_target
from multiep.core.versions import is_older
from multiep.pins.store import PinStore
from multiep.pins.versions import for_target
from multiep.upkeep.folder import write_pin
from multiep.workspace import Workspace

TABLE = {"schema": 1, "version": "1.90.0", "source": {"kind": "git", "repo": "a", "tag": "b", "commit": "none"}}
BINARIES_ONLY = """version = "1.99.0"
[[published]]
platform = "linux-x64"
eps = []
folder = "lib"
download = { origin = "url", location = "https://example.invalid/a.zip", hash = "none" }
"""


def chosen(result):
    return result.err.partition("--ort latest is ")[2].split()[0].rstrip(".")


def test_latest_is_the_newest_pin_that_serves_the_command_and_the_target(cli):
    newest = PinStore().orts_by_release()[0]
    assert not is_older(newest, "1.32.0")
    write_ort_pin("mine", BINARIES_ONLY)
    for words, expected in {
        "bundle linux-x64": "mine",
        "bundle win-x64": newest,
        "bundle linux-arm64-cuda": newest,
        "bundle linux-x64-openvino": "1.24.1",
        "bundle win-x64-cuda --gpu-stack cu12": "1.26.0",
        "bundle win-x64-cuda-dml --combine": "1.30.0",
        "plan linux-x64": newest,
        "plan linux-x64 --source tree": "mine",
    }.items():
        assert chosen(cli(*words.split(), "--ort", "latest", "--offline")) == expected, words
    result = cli("bundle", "android-arm64", "--ort", "latest")
    assert result.code == 2
    assert "No other pin has one either" in result.err


def test_latest_serves_as_a_default_and_in_stack(cli):
    assert cli("plan", "linux-x64", "--json").json["ort"] == "1.26.0"
    assert cli("stack", "--gpu", "8.6", "--driver", "580", "--os", "linux", "--ort", "latest").code == 0
    Path("multiep.toml").write_text('[defaults]\nort = "latest"')
    assert cli("plan", "linux-x64", "--json").json["ort"] == PinStore().orts_by_release()[0]
    assert cli("plan", "linux-x64", "--ort", "v1.27.0", "--json").json["ort"] == "1.27.0"
    assert "multiep pins add 1.25.0 --published" in cli("plan", "linux-x64", "--ort", "1.25.0").err


def test_a_pin_with_no_commit_says_what_build_needs(cli):
    for command in ("plan", "doctor"):
        said = cli(command, "linux-x64", "--ort", "1.32.0", "--offline").out
        assert "no commit for v1.32.0" in said, said
        assert "--ref COMMIT or --source DIR" in said
    assert "no commit" not in cli("plan", "linux-x64", "--ort", "1.32.0", "--ref", "0" * 40).out
    assert "no commit" not in cli("plan", "linux-x64", "--ort", "1.27.0").out


def test_a_pin_builds_with_what_it_uses_and_gathers_what_it_ships_unless_the_user_chooses():
    def versions(**chosen):
        options = VendorOptions(with_vendor=True, **chosen)
        return for_target(parse_target("win-x64-cuda"), "1.32.0", options, PinStore(), prebuilt=True)

    assert versions().to_build["cuda"] == "13.0.2"
    assert versions().to_ship["cuda"] == "13.5.1"
    assert versions(cuda_version="13.0").to_ship["cuda"] == "13.0.2"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("# mine\n[nuget]  # too\nid = 'A'", "pin-folders = [\"pins\"]\n# mine\n[nuget]  # too\nid = 'A'"),
        ("\ufeff# é\r\nschema = 1\r\n", '\ufeffpin-folders = ["pins"]\r\n# é\r\nschema = 1\r\n'),
        ("# a\r\npin-folders = []  # b\r\n\r\n[ci]\r\n", '# a\r\npin-folders = ["pins"]  # b\r\n\r\n[ci]\r\n'),
    ],
)
def test_the_pin_folder_is_named_in_the_nearest_settings_and_all_else_there_stays(tmp_path, monkeypatch, before, after):
    Path("multiep.toml").write_bytes(before.encode())
    Path("multiep.toml").chmod(0o600)
    Path("below").mkdir()
    monkeypatch.chdir("below")
    for name in ("one", "two"):
        assert write_pin(name, "", TABLE, Workspace()) == tmp_path / f"pins/ort/{name}.toml"
    assert (tmp_path / "multiep.toml").read_bytes().decode() == after
    assert os.name == "nt" or (tmp_path / "multiep.toml").stat().st_mode & 0o777 == 0o600
    assert Workspace().pins.ort("two").version == "1.90.0"


def test_a_folder_that_has_other_things_in_it_is_left_alone(tmp_path):
    write_files("pins", {"board/layout.toml": "gpio = 4"})
    assert write_pin("one", "", TABLE, Workspace()) == tmp_path / "pins-2/ort/one.toml"
    assert Path("multiep.toml").read_text() == 'pin-folders = ["pins-2"]\n'


def test_hidden_files_in_a_pin_folder_are_no_pins(cli):
    write_ort_pin("mine", BINARIES_ONLY)
    write_files("pins", {"ort/._mine.toml": "\0\5\x16\7Mac OS X", "other/.#a.toml": ""})
    assert cli("plan", "linux-x64", "--ort", "latest").code == 0
    assert "other" not in Workspace().pins.kinds()
