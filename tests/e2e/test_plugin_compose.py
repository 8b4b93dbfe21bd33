"""Plugins in the audit and in packages."""

import json
import shutil
import zipfile
from pathlib import Path

import pytest
from helpers import RUNPATH, compile_dll, compile_library, found, need_linux_x64, ok, the_finding
from plugin_helpers import needing
from real_packages import files

from multiep import api

network = pytest.mark.network
PLUGIN = "void CreateEpFactories(void) {} void ReleaseEpFactory(void) {}"
CORE = 'const char *release = "{}"; void OrtGetApiBase() {{}} void OrtSessionOptionsAppendExecutionProvider_CPU() {{}}'


def core(folder, release, compile=compile_library, name="libonnxruntime.so.1"):
    """A stand-in, with the licence texts that spare `package` a download."""
    compile(Path(folder, name), code=CORE.format(release))
    Path(folder, "LICENSE").write_text("MIT License, Microsoft")
    Path(folder, "ThirdPartyNotices.txt").write_text("Third party software notices of Microsoft")
    return Path(folder)


def contents(package):
    with zipfile.ZipFile(package) as archive:
        (manifest,) = (name for name in archive.namelist() if name.endswith("runtime-manifest.json"))
        return json.loads(archive.read(manifest))


@network
@pytest.mark.parametrize(
    ("package", "pattern", "kind"),
    [
        ("gpu-win", "*providers_tensorrt.dll", "legacy"),
        ("gpu-win", "*providers_cuda.dll", "hybrid"),
        ("webgpu-plugin-win", "*providers_webgpu.dll", "pure"),
        ("gpu-win", "onnxruntime.dll", None),
    ],
)
def test_real_libraries_are_told_apart(package, pattern, kind):
    assert api.inspect(files(package, pattern)[0]).to_json()["files"][0]["ep_kind"] == kind


def test_a_pure_plugin_may_be_of_any_build_but_needs_a_recent_core():
    folder = core("lib", "1.23.0")
    plugin = compile_library(folder / "libonnxruntime_providers_cuda.so", code=f'char *v = "1.28.0"; {PLUGIN}')
    assert found(folder) == []
    assert [each.name for each in api.smoke(folder).providers] == ["cpu"]  # by its exports, whatever its name
    core("lib", "1.22.2")
    assert found(folder) == found(plugin) == [("core-too-old", plugin.name)]
    (folder / "plugins").mkdir()
    plugin.rename(folder / "plugins" / plugin.name)
    assert "ONNX Runtime 1.22.2 is too old" in the_finding(folder).message


def test_one_export_alone_is_an_error():
    finding = the_finding(compile_library(Path("libhalf.so"), code="void ReleaseEpFactory(void) {}"))
    assert finding.code == "incomplete-plugin"
    assert "and not CreateEpFactories" in finding.message


@network
def test_intels_plugin_is_bundled_inspected_and_registered(cli):
    need_linux_x64()
    outcome = api.bundle("linux-x64", ort="1.26.0", plugins=["intel=openvino"])
    manifest, native = json.loads(outcome.manifest.read_text()), outcome.folder / "runtimes/linux-x64/native"
    (plugin,) = manifest["plugins"]
    assert plugin["name"] == "intel"
    assert plugin["version"] == "1.8.1"
    assert (native / plugin["library"]).is_file()
    assert manifest["verified"]["smoke"]["plugins"][0]["registered"]
    assert [each.name for each in outcome.packages] == ["onnxruntime-1.26.0-linux-x64-plugin-intel.zip"]
    assert len(list(native.glob("*providers_openvino*"))) == 1
    assert (native / "cache.json").is_file()
    assert not list((outcome.folder / "onnxruntime-runtime").glob("*openvino*"))

    shutil.rmtree(outcome.folder / "packages")
    assert found(outcome.folder) == []
    (tried,) = cli("smoke", outcome.folder, "--json").json["plugins"]
    assert (tried["name"], tried["registered"]) == ("intel", True)
    (native / "libopenvino_hetero_plugin.so").unlink()
    assert the_finding(outcome.folder).code == "manifest-mismatch"


@network
def test_a_users_plugin_ships_with_what_it_needs_and_runs_from_the_package(cli, bundled, tmp_path):
    plugin = needing("mine", compile_library(tmp_path / "libhelper.so"))
    compile_library(tmp_path / "libunrelated.so")
    folder = bundled("linux-x64") / "onnxruntime-runtime"
    (package,) = api.package(folder, targets=["linux-x64"], formats=["nupkg"], plugins=[plugin], smoke=True).packages
    manifest, native = contents(package), "runtimes/linux-x64/native"
    assert package.name == "multiep.OnnxRuntime.linux-x64.Plugin.mine.1.26.0.nupkg"
    assert [each["path"] for each in manifest["files"] if "plugin" in each] == [
        f"{native}/libhelper.so",
        f"{native}/libmine.so",
    ]
    assert manifest["plugins"][0]["library"] == f"{native}/libmine.so"
    assert "multiep-" not in json.dumps(manifest)  # the scratch folder, which the device's metadata names

    plugin.with_name("libhelper.so").unlink()
    assert cli("plugin", "run", "projects/mine/mul.onnx", "--core", package, "--json").json["state"] == "ran"
    result = cli("bundle", "linux-x64", "--plugin", plugin)
    assert result.code == 1, result.err
    assert "libmine.so needs libhelper.so" in result.err


@network
@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["build", "linux-x64", "--ort", "1.21.0-debian", "--plugin", "libp.so"], "1.21.0 is too old for the plugin p"),
        (["bundle", "linux-x64", "--ort", "1.24.1", "--plugin", "webgpu"], "which needs 1.24.4 or later"),
        (["bundle", "linux-x64", "--ort", "1.26.0", "--plugin", "webgpu"], "cannot run a model in ONNX Runtime 1.26.0"),
        (["bundle", "linux-x64", "--plugin", "libplain.so"], "libplain.so is no plugin"),
        (["bundle", "linux-x64", "--plugin", "libhybrid.so"], "only with the core of its own build"),
        (["bundle", "win-x64", "--plugin", "libp.so"], "which win-x64 cannot load"),
        (["bundle", "linux-x64-openvino", "--ort", "1.24.1", "--plugin", "openvino"], "has the openvino provider"),
    ],
)
def test_a_plugin_that_cannot_serve_is_refused_before_any_work(cli, words, cause):
    codes = {"libp.so": PLUGIN, "libplain.so": "int answer;", "libhybrid.so": f"{PLUGIN} void GetProvider() {{}}"}
    if words[-1] in codes:
        compile_library(Path(words[-1]), code=codes[words[-1]])
    result = cli(*words)
    assert result.code == 2, result.err
    assert cause in result.err
    assert not Path("outputs").exists()


def test_two_plugins_may_share_a_library_only_if_it_is_the_same(cli):
    def plugin(name, answer):
        shared = compile_library(Path(name, "libshared.so"), code=f"int answer = {answer};")
        return ("--plugin", compile_library(Path(name, f"lib{name}.so"), shared, f"{RUNPATH}$ORIGIN", code=PLUGIN))

    words = ("package", "--skip-smoke", core("lib", "1.26.0"), "--target", "linux-x64", *plugin("a", 1))
    assert cli(*words, *plugin("b", 1)).code == 0
    result = cli(*words, *plugin("b", 2))
    assert result.code == 2, result.err
    assert "The plugin b brings libshared.so" in result.err


def test_each_platform_gets_its_own_build_of_a_plugin():
    folders = core("linux", "1.26.0"), core("win", "1.26.0", compile_dll, "onnxruntime.dll")
    plugins = compile_library(Path("libp.so"), code=PLUGIN), compile_dll(Path("p.dll"), code=PLUGIN)
    (package,) = api.package(
        *folders, targets=["linux-x64", "win-x64"], skip_smoke=True, formats=["nupkg"], plugins=plugins
    ).packages
    assert [each["plugins"][0]["library"] for each in contents(package)["targets"]] == [
        "runtimes/linux-x64/native/libp.so",
        "runtimes/win-x64/native/p.dll",
    ]


def test_a_plugin_alone_leaves_the_core_and_nvidias_libraries_behind(cli):
    needs = [core("lib", "1.21.0") / "libonnxruntime.so.1"]
    needs += [compile_library(Path("lib", name)) for name in ("libcudart.so.12", "libhelper.so")]
    plugin = compile_library(Path("lib/libp.so"), *needs, f"{RUNPATH}$ORIGIN", code=PLUGIN)
    words = ("plugin", "package", plugin, "--out", "out", "--ignore", "missing-dependency:libonnxruntime.so.1")
    assert "add --package-version" in cli(*words, "--format", "nupkg").err

    result = cli(*words, "--format", "zip,tar.gz,7z,nupkg", "--package-version", "2.0.1", "--json")
    assert "left out: libcudart.so.12 and libonnxruntime.so.1" in result.err
    manifest = contents(result.json["packages"][0])
    assert [each["path"] for each in manifest["files"]] == ["libhelper.so", "libp.so"]
    assert "CUDA" in [each["name"] for each in manifest["requires"]]
    assert ok("sha256sum", "--check", "SHA256SUMS", cwd="out").count("OK") == 8 == len(list(Path("out").iterdir())) - 1
    bill = json.loads(Path(f"{result.json['packages'][0]}.cdx.json").read_text())
    assert [each["name"] for each in bill["components"]] == ["libhelper.so", "libp.so"]
