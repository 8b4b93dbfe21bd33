from pathlib import Path

import pytest
from helpers import write_files, write_ort_pin

from multiep.pins.store import PinStore

GOOD = f"""version = "1.30.0"
[[published]]
platform = "linux-x64"
eps = ["cuda"]
folder = "lib"
download = {{ origin = "url", location = "https://example.invalid/a.zip", hash = "quoted", sha256 = "{"0" * 64}" }}
"""


def test_all_shipped_pins_are_valid_and_say_how_far_they_are_checked(cli):
    notes = {pin["name"]: "; ".join(pin["notes"]) for pin in cli("pins", "--json").json["pins"]}
    assert {f"ort/{name}" for name in ("1.26.0", "1.24.4", "1.24.1", "1.23.2", "1.21.0", "1.21.0-debian")} <= set(notes)
    assert notes["ort/1.26.0"] == "default; build; bundle"
    assert "not checked against a download" in notes["cuda/12.8.1"]
    assert "no hash" in notes["tensorrt/10.14.1.48"]


def test_the_debian_pin_needs_no_github():
    pin = PinStore().ort("1.21.0-debian")
    downloads = [pin.source.download, *(each.download for each in pin.dependencies.values() if each.download)]
    assert {(each.origin, each.hash) for each in downloads} == {
        (origin, "computed") for origin in ("debian", "conda-forge", "pypi")
    }


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("0" * 64, "0" * 63, "sha256"),
        ('"quoted"', '"none"', "but not both"),
        ("folder =", "fodler =", "unknown field `fodler`"),
        ('"lib"', '"../lib"', "folder"),
        ('"linux-x64"', '"linux-x86"', "unknown platform 'linux-x86'"),
        ('["cuda"]', '["kuda"]', "unknown EP 'kuda'"),
        ("https://example.invalid/a.zip", "file:///a.zip", "http or https"),
        ("/a.zip", "/..", "plain file name"),
        ('"1.30.0"', '"1.30.0"\nuses = { cuda = "99" }', "unknown cuda pin '99'"),
        ('"1.30.0"', '"1.30.0', "line 2"),
    ],
)
def test_a_bad_pin_is_refused_with_its_file_and_cause(cli, old, new, cause):
    write_ort_pin("mine", GOOD.replace(old, new))
    result = cli("bundle", "linux-x64", "--ort", "mine", "--offline")
    assert result.code == 2
    assert "mine.toml" in result.err
    assert cause in result.err


def test_a_pin_with_binaries_only_cannot_be_built(cli):
    write_ort_pin("mine", GOOD)
    result = cli("plan", "linux-x64", "--ort", "mine")
    assert result.code == 2
    assert "published binaries only" in result.err
    write_files("tree", {"tools/ci_build/build.py": "", "VERSION_NUMBER": "1.26.0"})
    assert cli("plan", "linux-x64", "--ort", "mine", "--source", "tree").code == 0


def test_fetching_a_pin_with_no_hash_warns(cli):
    result = cli("pins", "fetch", "tensorrt/10.14.1.48", "--platform", "win-x64", "--offline")
    assert result.code == 3
    assert "warning: the pin has no hash for TensorRT" in result.err


def test_settings_give_defaults_and_flags_win(cli, tmp_path, monkeypatch):
    text = '[defaults]\r\nort = "1.23.2"\r\nparallel = 5\r\nbuild-dir = "b"\r\n'
    Path("multiep.toml").write_bytes(text.encode("utf-8-sig"))
    (tmp_path / "below").mkdir()
    monkeypatch.chdir("below")
    data = cli("plan", "android-arm64", "--json").json
    assert data["ort"] == "1.23.2"
    assert data["command"][3].startswith((tmp_path / "b").as_posix() + "/")
    assert "5" in data["command"]
    assert cli("plan", "android-arm64", "--ort", "1.21.0", "--json").json["ort"] == "1.21.0"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"[defaults]\nortt = '1'", "unknown field `ortt`"),
        (b"[defaults]\nparallel = 0", "parallel"),
        (b"schema = 2", "schema"),
        (b'[defaults]\r\nbuild-dir = "C:\\Users\\me"', "write a path with /"),
        (b'[defaults]\nbuild-dir = "C:\\build\\temp"', "write a path with /"),
        (b'[defaults]\nvendor-sources = ["installed=D:\\tensorrt"]', "write a path with /"),
        ("[defaults]\nort = \u201c1.26.0\u201d".encode(), "typographic quotes"),
        ("[defaults]\nort =\xa0'1.26.0'".encode(), "no-break space"),
        (b"[defaults]\nort = ", "Correct the file"),
        (b"[defaults]\ncuda-archs = 86", "in quotes"),
        (b"[defaults]\ncuda_archs = '86'", "and not _"),
        (b"pin-folders = ['absent']", "does not exist"),
        ("[defaults]".encode("utf-16"), "Save it as UTF-8"),
    ],
)
def test_bad_settings(cli, content, cause):
    Path("multiep.toml").write_bytes(content)
    result = cli("plan", "linux-x64")
    assert result.code == 2
    assert cause in result.err
