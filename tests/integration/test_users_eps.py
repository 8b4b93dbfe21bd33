"""Made-up EPs go through `package`, `inspect` and `smoke`, on libraries that gcc compiled."""

import zipfile
from pathlib import Path

import pytest
from declaring import ACME, acme_folder, core_folder, declaration
from helpers import compile_dll, found, need_linux_x64

from multiep import api

MARKED = declaration("marker='ep.zed.speed'")


@pytest.mark.parametrize("flags", [[], ["--with-vendor"]])
def test_the_manuals_ep_packages_and_inspects(cli, user_eps, flags):
    user_eps(acme=ACME)
    result = cli("package", "--skip-smoke", acme_folder(), "--target", "linux-x64-acme", "--out", "out", *flags)
    assert result.code == 0, result.err
    (package,) = Path("out").glob("*.zip")
    with zipfile.ZipFile(package) as archive:
        names = {Path(name).name for name in archive.namelist()}
    assert "libonnxruntime_providers_acme.so" in names
    assert ("libacmert.so.2" in names) == bool(flags)
    report = cli("inspect", package, "--target", "linux-x64-acme", "--json").json
    assert report["ok"], report["findings"]
    assert report["bundles"][0]["providers"] == ["acme", "cpu"]
    assert ("Acme" in [need["name"] for need in report["requires"]]) == (not flags)


def test_a_marker_shows_an_ep_that_has_no_export(cli, user_eps):
    user_eps(zed=MARKED)
    assert found(core_folder(), target="linux-x64-zed") == [("missing-provider", "libonnxruntime.so.1")]
    folder = core_folder('const char *key = "ep.zed.speed";')
    assert cli("package", "--skip-smoke", folder, "--target", "linux-x64-zed", "--out", "out").code == 0
    report = cli("inspect", *Path("out").glob("*.zip"), "--target", "linux-x64-zed", "--json").json
    assert report["findings"] == []
    assert report["bundles"][0]["providers"] == ["cpu", "zed"]


def test_a_marker_is_found_in_a_dll(user_eps):
    user_eps(zed=MARKED)
    core = compile_dll(Path("onnxruntime.dll"), code='const char *OrtGetApiBase() { return "ep.zed.speed"; }')
    assert api.inspect(core).bundles[0].providers == ("cpu", "zed")


def test_an_ep_that_cannot_be_recognised_is_said_to_be_unchecked(user_eps):
    user_eps(zed=declaration(""))
    assert found(core_folder(), ["error", "warning", "note"], target="linux-x64-zed") == [
        ("not-checked", "libonnxruntime.so.1")
    ]


def test_a_provider_library_needs_no_export(user_eps):
    user_eps(acme=ACME.replace("export=", "# export="))
    assert found(acme_folder(), target="linux-x64-acme") == []


@pytest.mark.network
@pytest.mark.parametrize(
    ("fields", "state", "reason"),
    [
        ("marker='CPUExecutionProvider'", "not-run", "no `export`"),
        ("marker='CPUExecutionProvider', append_by_name=('Zed', {})", "failed", "Unknown provider name"),
        ("marker='ep.zed.speed', append_by_name=('Zed', {})", "failed", "was built without Zed"),
    ],
)
def test_smoke_tries_an_ep_that_has_no_export(user_eps, bundled, fields, state, reason):
    need_linux_x64()
    folder = bundled("linux-x64")
    user_eps(zed=declaration(fields))
    (result,) = api.smoke(folder, eps=["zed"]).providers
    assert result.state == state, result.reason
    assert reason in result.reason
    assert ("zed" in [tried.name for tried in api.smoke(folder).providers]) == ("CPU" in fields)
