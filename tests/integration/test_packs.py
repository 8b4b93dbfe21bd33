"""`--packs` on small compiled stand-ins for a core and its CUDA provider."""

import hashlib
import json
import shutil
import xml.etree.ElementTree as ET
import zipfile
from contextlib import nullcontext
from pathlib import Path

import pytest
from gpu_code import PROVIDER, cuda_folder
from helpers import compile_library, found, snapshot, write_files
from schemas import assert_valid
from selector_rig import index_of

from multiep import api
from multiep.core.errors import UsageError
from multiep.core.loader_rules import decode_rules
from multiep.core.manifest import Source
from multiep.core.pack_index import Base, InstalledFile
from multiep.nvidia.packs import interface_features
from multiep.steps.pack_parts import require_suitable

pytestmark = pytest.mark.network  # for the loader's compiler
BASE = "onnxruntime-1.26.0-linux-x64-base"
CORE = "libonnxruntime.so.1"
BRIDGE = "libonnxruntime_providers_shared.so"
OUT = Path("my pâcks")


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    """Has a folder for each stack. Their cores are the same file."""
    root = tmp_path_factory.mktemp("stand-ins")
    for major in (12, 13):
        folder = cuda_folder(root / f"cu{major}" / "lib", "1.26.0", links=(f"libcublas.so.{major}",))
        (folder / "ThirdPartyNotices.txt").write_text("Third party software notices, Microsoft")
    return root


@pytest.fixture
def package(cli, stand_ins):
    def run(folder, *words, code=0):
        folder = stand_ins / folder / "lib" if isinstance(folder, str) else folder
        done = cli(
            "package",
            "--skip-smoke",
            folder,
            "--target",
            "linux-x64-cuda",
            "--packs",
            "--out",
            OUT,
            "--json",
            *words,
        )
        assert done.code == code, done.err
        return done

    return run


def index():
    """Returns the index, once it has been held to its schema and to the files beside it."""
    content = json.loads((OUT / "pack-index.json").read_bytes())
    assert_valid("pack-index", content)
    listed = (OUT / "SHA256SUMS").read_text()
    for download in (each for entry in (content["base"], *content["packs"]) for each in entry["downloads"]):
        data = (OUT / download["file"]).read_bytes()
        assert (download["size"], download["sha256"]) == (len(data), hashlib.sha256(data).hexdigest())
        assert f"{download['sha256']}  {download['file']}\n" in listed
    return content


def names():
    return [pack["name"] for pack in index()["packs"]]


def with_core(stand_ins, text):
    """Copies the CUDA 13 folder, and gives it another core."""
    folder = shutil.copytree(stand_ins / "cu13/lib", Path("other").absolute())
    exports = "".join(f"void OrtSessionOptionsAppendExecutionProvider_{ep}() {{}}" for ep in ("CPU", "CUDA"))
    compile_library(folder / CORE, code=f"{text} void OrtGetApiBase() {{}} {exports}")
    return folder


@pytest.mark.parametrize("format", ["zip", "tar.gz"])
def test_a_base_passes_alone_and_its_pack_unpacks_over_it_without_replacing_a_file(package, format):
    base, pack = package("cu12", "--format", format).json["packages"]
    assert (Path(base).name, Path(pack).name) == (
        f"{BASE}.{format}",
        f"onnxruntime-1.26.0-linux-x64-pack-cu12.{format}",
    )
    options = {} if format == "zip" else {"filter": "data"}
    shutil.unpack_archive(base, "app", **options)
    before = snapshot(Path("app"))
    libraries = {path.name for path in before if path.name.startswith("libonnxruntime") and path.suffix != ".pc"}
    assert libraries - {"libonnxruntime.so"} == {CORE, "libonnxruntime_core_cpu.so"}
    assert found("app", target="linux-x64", severities=["error"]) == []
    shutil.unpack_archive(pack, "app", **options)
    assert before.items() <= snapshot(Path("app")).items()
    assert found("app", target="linux-x64-cuda", severities=["error"]) == []

    (entry,) = index()["packs"]
    assert (entry["stack"], entry["gpus"], entry["driver"]) == ("cu12", [75, 80, 86, 89], "525.60.13")
    assert Path("app", BASE, "pack-id.txt").read_text() == f"{entry['id']}\n"
    with Path("app", BASE, PROVIDER).open("ab") as provider:
        provider.write(b"changed")
    assert found("app", severities=["error"]) == [("manifest-mismatch", f"{BASE}/{PROVIDER}")]


def test_later_runs_add_packs_and_leave_the_rest_alone(package):
    package("cu12")
    first = {path: state for path, state in snapshot(OUT).items() if path.suffix == ".zip"}
    assert Path(package("cu13").json["packages"][0]).name == f"{BASE}.zip"
    package("cu12", "--gpu", "8.6", "--prune-gpu-code", "--format", "zip,tar.gz")
    package("cu13")
    assert names() == ["cu12", "cu13", "cu12-sm86"]
    assert first.items() <= snapshot(OUT).items()
    full, newer, pruned = index()["packs"]
    assert (newer["driver"], pruned["gpus"]) == ("580", [86, 89])
    assert pruned["installed_size"] < full["installed_size"] / 2
    for selector in ("multiep_selector.h", "MultiepSelector.cs"):
        assert all(pack["id"] in (OUT / selector).read_text() for pack in (full, newer, pruned))


def test_a_pack_for_other_gpus_never_replaces_its_namesake(package, cli, stand_ins):
    package("cu12")
    words = ("--target", "linux-x64-cuda", "--gpu", "7.5", "--prune-gpu-code", "--format", "none", "--json")
    (turing,) = cli("package", "--skip-smoke", stand_ins / "cu12/lib", *words).json["folders"]
    for _ in range(2):
        package(Path(turing))
        assert names() == ["cu12", "cu12-sm75"]


@pytest.mark.parametrize(("first", "second"), [("nupkg", "none"), ("none", "zip")])
def test_a_later_run_writes_the_listed_base_in_a_format_that_it_lacks(package, first, second):
    package("cu12", "--format", first)
    written = package("cu13", "--format", second).json
    base = index()["base"]
    assert {each["format"] for each in base["downloads"]} == {first, second} - {"none"}
    assert base["folder"] == (BASE if "none" in (first, second) else None)
    assert found([*written["packages"], *written["folders"]][0], target="linux-x64", severities=["error"]) == []


def test_a_base_that_is_gone_is_written_again(package):
    package("cu12", "--format", "tar.gz")
    before = index()["base"]
    (OUT / f"{BASE}.tar.gz").unlink()
    package("cu13", "--format", "tar.gz")
    assert (index()["base"], names()) == (before, ["cu12", "cu13"])


def test_a_packs_nuget_package_depends_on_its_base_and_has_the_vendor_libraries(package, stand_ins):
    folder = shutil.copytree(stand_ins / "cu12/lib", Path("full").absolute())
    shutil.copy(stand_ins / "cu12/nvidia/libcublas.so.12", folder)
    flags = ("--format", "nupkg", "--with-vendor", "--accept-license", "nvidia")
    base, pack = map(zipfile.ZipFile, package(folder, *flags, "--package-id", "My.Ort").json["packages"])
    with base, pack:
        native = [{Path(name).name for name in each.namelist() if "/native/" in name} for each in (base, pack)]
        needs = ET.fromstring(pack.read("My.Ort.Pack.cu12.WithVendor.nuspec")).findall(".//{*}dependency")
    assert native == [
        {"libonnxruntime.so", "libonnxruntime_core_cpu.so"},
        {"libonnxruntime_core_cuda.so", PROVIDER, BRIDGE, "libcublas.so.12", "pack-id.txt", "pack-rules.txt"},
    ]
    assert {(each.get("id"), each.get("version")) for each in needs} == {("My.Ort", "[1.26.0]")}
    assert "Give the --package-id" in package("cu13", "--format", "nupkg", code=2).err


def test_a_base_that_fails_alone_gives_no_package(package, stand_ins):
    folder = shutil.copytree(stand_ins / "cu12/lib", Path("linked").absolute())
    code = (
        'const char *release = "1.26.0"; void OrtGetApiBase() {} void OrtSessionOptionsAppendExecutionProvider_CPU() {}'
    )
    compile_library(folder / CORE, folder / "libonnxruntime_providers_shared.so", "-Wl,-rpath,$ORIGIN", code=code)
    said = package(folder, code=1).err
    assert "missing-dependency" in said.partition("Checking the base alone")[2]
    assert not OUT.exists()


def test_a_base_has_the_same_bytes_whichever_pack_it_was_made_with(package):
    def base(*words):
        shutil.rmtree(OUT, ignore_errors=True)
        return Path(package(*words).json["packages"][0]).read_bytes()

    assert base("cu12") == base("cu13") == base("cu12", "--gpu", "8.6", "--prune-gpu-code")


def test_another_core_or_another_package_id_gives_a_base_its_own_family(package, stand_ins):
    def family(*words):
        shutil.rmtree(OUT, ignore_errors=True)
        package(*words)
        return index()["base"]["family"]

    other = with_core(stand_ins, 'const char *release = "1.26.0", *other = "build";')
    assert len({family("cu13"), family(other), family("cu13", "--package-id", "Mine")}) == 3


def test_a_pack_of_another_release_or_telemetry_is_refused_and_nothing_changes(package, stand_ins):
    package("cu12", "--telemetry", "allow")
    before, newer = snapshot(OUT), with_core(stand_ins, 'const char *release = "1.27.0";')
    assert "it is of ONNX Runtime 1.26.0, and this pack is of 1.27.0" in package(newer, code=2).err
    assert "it was made with --telemetry allow" in package("cu13", code=2).err
    assert snapshot(OUT) == before


def test_a_pack_from_another_build_brings_its_core_and_is_checked_with_the_listed_base(package, stand_ins):
    def build(number):
        shutil.rmtree("other", ignore_errors=True)
        return with_core(stand_ins, f'const char *release = "1.26.0"; int build = {number};')

    package(build(1))
    base, second = index()["base"], build(2)
    written = package(second, "--gpu", "8.6").json["packages"][1]
    assert (index()["base"], names()) == (base, ["cu13", "cu13-sm86"])
    with zipfile.ZipFile(written) as pack:
        assert pack.read(f"{BASE}/libonnxruntime_core_cuda.so") == (second / CORE).read_bytes()
        assert decode_rules(pack.read(f"{BASE}/pack-rules.txt").decode()).pack_family == base["family"]
    (OUT / f"{BASE}.zip").write_text("damaged")
    assert "is not the file that the index lists" in package(build(2), code=2).err
    (OUT / f"{BASE}.zip").unlink()
    assert "Put one of the base's packages back" in package(build(2), code=2).err


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"flags": ["--use_cuda", "--use_tensorrt", "--enable_cuda_minimal_build", "--nvcc_threads", "2"]}, None),
        ({"flags": ["--use_cuda", "--disable_contrib_ops"]}, "only one was built with --disable_contrib_ops"),
        ({"flags": ["--config", "Debug"]}, "only one was built with Debug"),
        ({"commit": "1234567"}, "it is of commit abcdef0, and this pack is of 1234567"),
        ({"source": Source(dirty=True)}, "a source tree with changes"),
        ({"providers": ("cpu", "dml")}, "it lacks dml"),
    ],
)
@pytest.mark.parametrize(("family", "shared"), [(None, CORE), ("some", "libonnxruntime_providers_openvino.so")])
def test_which_builds_suit_a_base_whose_core_or_provider_the_pack_uses(changes, reason, family, shared):
    def base(sha256, flags=("--use_cuda",), **more):
        files = (InstalledFile(path=shared, role="library", size=1, sha256=sha256),)
        fields = {
            "providers": ("cpu",),
            "commit": "abcdef0123",
            "source": None,
            "requires": (),
            "family": family,
            **more,
        }
        return Base(name="", target="", installed_size=1, files=files, features=interface_features(flags), **fields)

    with pytest.raises(UsageError, match=reason) if reason else nullcontext():
        require_suitable(base("a"), base("b", **changes), [shared] if family else [], OUT)
    if family and "providers" not in changes:
        require_suitable(base("a"), base("b", **changes), [], OUT)


@pytest.mark.parametrize("command", ["plan", "doctor", "build", "bundle"])
def test_what_cannot_work_is_refused_before_any_compile_or_download(cli, command):
    def refusal(target, *words):
        done = cli(command, target, "--packs", "--offline", *words)
        assert done.code == 2, done.err
        return done.err

    assert "linux-x64 has none" in refusal("linux-x64")
    assert "NuGet takes" in refusal("linux-x64-cuda", "--format", "nupkg", "--package-id", "a" * 90)
    if command != "bundle":
        assert "--format whl has no base and packs" in refusal("linux-x64-cuda", "--format", "whl")
        assert "Leave out --packs or --static" in refusal("linux-x64-cuda", "--static")
    folder = write_files("outputs/linux-x64-cuda/packs", {"pack-index.json": index_of([]).encoded().decode()})
    assert "it is of ONNX Runtime 1.26.0, and this pack is of 1.27.0" in refusal("linux-x64-cuda", "--ort", "1.27.0")
    for encoding in ("utf-8-sig", "utf-16"):  # as Windows PowerShell saves it
        Path(folder, "pack-index.json").write_text(index_of([]).encoded().decode(), encoding, newline="\r\n")
        assert "it is of ONNX Runtime 1.26.0" in refusal("linux-x64-cuda", "--ort", "1.27.0")
    Path(folder, "pack-index.json").write_text('{"mine": true}')
    assert "is not an index that this multiep can add to" in refusal("linux-x64-cuda")


def test_plan_says_what_goes_where_and_a_plugin_has_no_packs(cli):
    assert "the base win-x64-dml and a pack with CUDA and TensorRT" in cli("plan", "win-x64-dml-trt", "--packs").err
    with pytest.raises(UsageError, match="no base"):
        api.plugin_package("webgpu", packaging=api.PackageOptions(packs=True))
