"""Each shipped file has its terms, and nothing ships for an EP that was not asked for."""

import json
import shutil
from pathlib import Path

import pytest
from helpers import need, write_files
from real_packages import files, link_into

from multiep import api
from multiep.core.unpack import unpack

pytestmark = pytest.mark.network
SHADER_COMPILER = ["dxcompiler.dll", "dxil.dll"]
ADDRESSES = {
    "DirectML.dll": "Microsoft.AI.DirectML/1.15.4/License",
    "dxcompiler.dll": "DirectXShaderCompiler/blob/main/LICENSE.TXT",
    "dxil.dll": "windows-sdk/license",
}


@pytest.fixture(autouse=True)
def npm():
    need("npm")


def dlls(folder):
    return sorted({path.name for path in Path(folder).rglob("*.dll")})


def terms_in(folder):
    """Map each listed file's name to where its licence is."""
    lists = list(Path(folder).rglob("LICENSES.txt"))
    assert len(lists) == 1
    _, files, _, places = lists[0].read_text().split("\n\n")
    where = dict(line.split(": ", 1) for line in places.splitlines())
    return {Path(file).name: where[name] for file, name in (line.split(": ") for line in files.splitlines())}


def test_the_output_folder_and_its_zip_give_the_terms_of_every_library(bundled):
    folder = bundled("win-arm64-dml-webgpu")
    unpack(next(folder.glob("packages/*.zip")), Path("zip"))
    for terms in map(terms_in, (folder, "zip")):
        assert terms["onnxruntime.dll"] == "licenses/LICENSE, licenses/ThirdPartyNotices.txt"
        assert all(terms[name].endswith(address) for name, address in ADDRESSES.items())


@pytest.mark.parametrize("kind", ["tar.gz", "nupkg", "none"])
def test_package_keeps_a_librarys_own_text_in_every_format(bundled, kind):
    shutil.copytree(bundled("win-arm64-dml-webgpu") / "onnxruntime-runtime", "libraries")
    write_files("libraries/licenses/directml", {"LICENSE.txt": "DirectML's terms"})
    done = api.package("libraries", targets=["win-arm64-dml"], formats=[kind])
    if done.packages:
        unpack(done.packages[0], Path("unpacked"))
    folder = Path("unpacked") if done.packages else done.folders[0]
    assert dlls(folder) == ["DirectML.dll", "onnxruntime.dll"]
    assert terms_in(folder)["DirectML.dll"] == "licenses/directml/LICENSE.txt"
    assert next(folder.rglob("licenses/directml/LICENSE.txt")).read_text() == "DirectML's terms"


@pytest.mark.parametrize(
    ("ep", "other", "expected"), [("dml", "webgpu", ["DirectML.dll"]), ("webgpu", "dml", SHADER_COMPILER)]
)
def test_files_of_an_unnamed_ep_stay_out(bundled, ep, other, expected):
    target = f"win-arm64-{ep}"
    folder = bundled(target)
    assert dlls(folder) == [*expected, "onnxruntime.dll"]
    whole = bundled("win-arm64-dml-webgpu")
    assert dlls(api.package(whole, targets=[target], formats=["none"]).folders[0]) == dlls(folder)

    inspection = api.inspect(folder)
    assert not inspection.findings
    assert {overview.providers for overview in inspection.bundles} == {("cpu", ep)}
    (note,) = api.inspect(folder / "runtimes", target=target).findings
    assert (note.code, note.fix.rpartition("then ")[2]) == ("unshipped-provider", f"add {other} to the target.")
    assert not api.inspect(folder / "runtimes", target="win-arm64-dml-webgpu").ok


@pytest.mark.parametrize(("ep", "codes"), [("dml", []), ("webgpu", ["missing-optional-library"])])
def test_an_application_has_no_manifest_to_say_that_an_ep_was_left_out(libraries, ep, codes):
    folder = libraries(f"win-arm64-{ep}")
    inspection = api.inspect(folder)
    assert (inspection.ok, [finding.code for finding in inspection.findings]) == (True, codes)
    assert [overview.providers for overview in inspection.bundles] == [("cpu", ep)]
    assert [result.name for result in api.smoke(folder).providers] == ["cpu", ep]


def test_npms_own_package_needs_all_its_libraries(tmp_path):
    whole = files("node", "**/win32/arm64/*")
    link_into(tmp_path / "app", [file for file in whole if file.name != "DirectML.dll"])
    assert [finding.code for finding in api.inspect(tmp_path / "app").findings] == ["missing-dependency"]


def test_explain_blames_the_library_of_an_ep_that_was_left_out(cli, libraries):
    Path("log").write_text("dml_provider_factory.cc(524): Exception(1) tid(8) 887A0004\n")
    assert "DirectML.dll, and does not find it" in cli("explain", "log", libraries("win-arm64-webgpu")).out


def test_smoke_does_not_try_an_ep_that_was_left_out(bundled):
    assert [result.name for result in api.smoke(bundled("win-arm64-webgpu")).providers] == ["cpu", "webgpu"]


def test_a_plugins_licence_is_not_put_on_a_third_partys_library(cli):
    (folder,) = cli("plugin", "package", "webgpu", "--platform", "win-x64", "--format", "none", "--json").json[
        "folders"
    ]
    files = json.loads(Path(folder, "runtime-manifest.json").read_text())["files"]
    assert {file["path"]: file["license"] for file in files}["dxcompiler.dll"] == "NCSA"
    assert all(terms_in(folder)[name].endswith(ADDRESSES[name]) for name in SHADER_COMPILER)
