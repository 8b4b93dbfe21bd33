"""No secret in an address leaves the process."""

import json
import traceback
from pathlib import Path

import pytest
from helpers import as_toml, closed_address, compile_library, write_ort_pin, zipped

from multiep import api
from multiep.core.paths import cache_root
from multiep.core.pins import Download
from multiep.pins.cache import Cache

CORE = 'const char *release = "1.25.7"; void OrtGetApiBase() {} void OrtSessionOptionsAppendExecutionProvider_CPU() {}'


def pin_with(download):
    published = f'[[published]]\nplatform = "linux-x64"\neps = []\nfolder = "lib"\ndownload = {as_toml(download)}'
    write_ort_pin("mine", f'version = "1.25.7"\n{published}')


def everything_in(folder):
    return b"".join(path.read_bytes() for path in Path(folder).rglob("*") if path.is_file())


@pytest.mark.parametrize("name", ["ort.zip?sig=SECRET", "t/SECRET/ort.zip"])
def test_a_signed_address_is_used_and_not_recorded(cli, origin, name):
    core = compile_library(Path("libonnxruntime.so.1"), code=CORE)
    pin_with(origin.offer(name, zipped({"lib/libonnxruntime.so.1": core.read_bytes()})))
    result = cli("bundle", "linux-x64", "--ort", "mine", "--skip-smoke", "-v", "--json")
    assert result.code == 0, result.err
    manifest = Path(result.json["manifest"])
    assert json.loads(manifest.read_text())["source"]["location"] == f"{origin.address}/ort.zip"
    assert "SECRET" not in result.out + result.err
    assert b"SECRET" not in everything_in("outputs")

    # As the manifest of an earlier release has it.
    manifest.write_text(manifest.read_text().replace("/ort.zip", f"/{name}"))
    words = ("--target", "linux-x64", "--skip-smoke", "--offline", "--out", "again", "--format", "none")
    again = cli("package", result.json["folder"], *words)
    assert again.code == 0, again.err
    assert b"/ort.zip" in everything_in("again")
    assert b"SECRET" not in everything_in("again")


@pytest.mark.parametrize(
    "words", [["pins", "fetch", "ort/mine", "--platform", "linux-x64"], ["pins", "check", "ort/mine"]]
)
@pytest.mark.parametrize("is_up", [True, False])
def test_a_mirrors_token_is_in_no_failure(cli, origin, monkeypatch, words, is_up):
    server = origin.address if is_up else closed_address()
    monkeypatch.setenv("CONDA_CHANNEL_ALIAS", f"{server}/t/SECRET")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    pin_with(Download(origin="conda-forge", location="linux-64/ort.conda", hash="computed", sha256="0" * 64))
    result = cli(*words, "-v", "--debug", "--json")
    assert "127.0.0.1" in result.out
    assert "SECRET" not in result.out + result.err


def test_a_callers_traceback_has_no_secret():
    address = closed_address().replace("//", "//SECRET@") + "/t/SECRET/a.zip?sig=SECRET"
    with pytest.raises(api.ToolError) as failure:
        Cache(cache_root()).fetch(Download(origin="url", location=address, hash="none"))
    shown = "".join(traceback.format_exception(failure.value))
    assert "Max retries exceeded" in shown
    assert "SECRET" not in shown


@pytest.mark.parametrize("form", [[], ["--json"]])
def test_a_plan_has_no_secret(cli, form):
    address = "https://me:SECRET@example.invalid/a.git?token=SECRET"
    result = cli("plan", "linux-x64", "--repo", address, "-D", f"MIRROR={address}", *form)
    assert "MIRROR=https://example.invalid/a.git" in result.out
    assert "SECRET" not in result.out + result.err
