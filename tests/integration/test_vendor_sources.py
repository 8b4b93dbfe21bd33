"""`fetch` from origins that are out of reach: servers on loopback and made-up toolkits, with stand-in libraries."""

import hashlib
import io
import json
import shutil
import tarfile
import zipfile
from pathlib import Path

import pytest
from helpers import ROOT, compile_dll, compile_library, found, snapshot

from multiep.core.paths import cache_root

COMMIT = "a" * 40
CUDA = ["cudart64_12.dll", "cublas64_12.dll", "cublasLt64_12.dll", "cufft64_11.dll", "curand64_10.dll"]
NVRTC = ["nvrtc64_120_0.dll", "nvrtc-builtins64_128.dll"]
CUDNN = [
    f"cudnn{part}64_9.dll"
    for part in (
        "",
        "_graph",
        "_ops",
        "_cnn",
        "_adv",
        "_heuristic",
        "_engines_precompiled",
        "_engines_runtime_compiled",
    )
]
TENSORRT = ["nvinfer_10.dll", "nvinfer_plugin_10.dll", "nvonnxparser_10.dll"]
RESOURCES = [
    f"nvinfer_builder_resource_{each}_10.dll" for each in ("ptx", "sm75", "sm80", "sm86", "sm89", "sm90", "sm120")
]
UNWANTED = ["nvcuda.dll", "nvblas64_12.dll", "cusparse64_12.dll", "nvinfer_lean_10.dll", "onnxruntime.dll"]
FOR_CUDA = sorted([*CUDA, *NVRTC, *CUDNN])


@pytest.fixture(scope="module")
def dlls(tmp_path_factory):
    """Each has the right name inside; NVRTC names its builtins."""
    folder, placeholder = tmp_path_factory.mktemp("dlls"), "x" * 44 + ".dll"
    image = compile_dll(folder / placeholder, code=f'const char *answer() {{ return "{"y" * 30}"; }}').read_bytes()

    def dll(name):
        text = NVRTC[1] if name == NVRTC[0] else ""
        named = image.replace(placeholder.encode(), name.encode().ljust(48, b"\0"))
        return named.replace(b"y" * 30, text.encode().ljust(30, b"\0"))

    return dll


def zipped(entries):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, content in entries.items():
            archive.writestr(name, content)
    return stream.getvalue()


def write(folder, names, dlls):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name in names:
        Path(folder, name).write_bytes(dlls(name))


def libraries(folder="out"):
    return sorted(path.relative_to(folder).as_posix() for path in Path(folder).rglob("*.dll"))


@pytest.fixture
def fetch(cli):
    def run(*words, stack="cu12", platform="win-x64"):
        return cli("fetch", stack, "--platform", platform, "--out", "out", "--accept-license", "nvidia", *words)

    return run


@pytest.fixture
def redist(origin, dlls):
    """NVIDIA's layout, for pins that quote no hash of these archives."""

    def leaf(product, name, files):
        content = zipped(
            {f"{name}/LICENSE": f"terms of {product}", **{f"{name}/bin/{each}": dlls(each) for each in files}}
        )
        origin.files[f"/{product}/redist/{name}/{name}.zip"] = content
        return {
            "relative_path": f"{name}/{name}.zip",
            "sha256": hashlib.sha256(content).hexdigest(),
            "size": str(len(content)),
        }

    parts = {
        "cuda_cudart": ("12.9.79", CUDA[:1]),
        "libcublas": ("12.9.1.4", [*CUDA[1:3], "nvblas64_12.dll"]),
        "libcufft": ("11.4.1.4", CUDA[3:4]),
        "libcurand": ("10.3.10.19", CUDA[4:]),
        "cuda_nvrtc": ("12.9.86", NVRTC),
        "libcusparse": ("12.5.10.65", ["cusparse64_12.dll"]),
    }
    cuda = {name: {"version": v, "windows-x86_64": leaf("cuda", name, files)} for name, (v, files) in parts.items()}
    flavours = {"cuda11": leaf("cudnn", "old", []), "cuda12": leaf("cudnn", "new", CUDNN)}
    origin.files["/cuda/redist/redistrib_12.9.1.json"] = json.dumps({"release_label": "12.9.1", **cuda}).encode()
    cudnn = {"cudnn": {"version": "9.8.0.87", "windows-x86_64": flavours}}
    origin.files["/cudnn/redist/redistrib_9.8.0.json"] = json.dumps(cudnn).encode()
    return ["--cuda-version", "12.9", "--vendor-source", f"redist={origin.address}"]


def test_redistributables_by_need_with_dropped_connections(fetch, origin, redist):
    origin.faults = [503, None, None, "drop", "drop"]
    result = fetch(*redist, "--json")
    assert (result.code, libraries()) == (0, FOR_CUDA), result.err
    assert result.err.index("6 to download") < result.err.index("Downloading")
    assert Path("out/licenses/cudnn/LICENSE").read_text() == "terms of cudnn"
    assert (result.json["versions"], found("out")) == ({"cuda": "12.9.1", "cudnn": "9.8.0.87"}, [])

    requests = len(origin.ranges)
    assert (fetch(*redist).code, len(origin.ranges)) == (0, requests)
    assert (fetch(*redist, "--vendor-library", "cuSPARSE").code, len(origin.ranges)) == (0, requests + 1)
    assert "cusparse64_12.dll" in libraries()
    assert (fetch(*redist, "--offline").code, libraries()) == (0, sorted([*FOR_CUDA, "cusparse64_12.dll"]))


@pytest.mark.parametrize(
    ("path", "content", "says"),
    [
        ("/cuda/redist/libcufft/libcufft.zip", None, "404"),
        ("/cuda/redist/libcufft/libcufft.zip", b"other", "was expected"),
        ("/cuda/redist/redistrib_12.9.1.json", b"<html>", "is not JSON"),
        ("/cuda/redist/redistrib_12.9.1.json", b"[]", "not one of NVIDIA's manifests"),
        ("/cudnn/redist/redistrib_9.8.0.json", b"{}", "still missing:\n  cudnn"),
    ],
)
def test_a_bad_origin_leaves_nothing_behind(fetch, origin, redist, path, content, says):
    origin.files[path] = content
    result = fetch(*redist)
    assert result.code == 3, result.err
    assert says in result.err, result.err
    assert libraries() == [], result.err
    assert not list(cache_root().rglob("libcufft.zip")) or "json" in path


def test_too_little_room_is_said_before_any_download(fetch, origin, redist, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: shutil._ntuple_diskusage(1, 1, 1000))
    result = fetch(*redist)
    assert result.code == 3, result.err
    assert "Free some space" in result.err
    assert len(origin.ranges) == 2


@pytest.mark.parametrize("user", [0, 1000])
def test_an_edited_output_never_spoils_a_later_one(fetch, redist, dlls, monkeypatch, user):
    monkeypatch.setattr("os.geteuid", lambda: user)
    assert fetch(*redist).code == 0
    library = Path("out/cudart64_12.dll")
    assert library.stat().st_nlink == 1 or (user and not library.stat().st_mode & 0o222)
    library.chmod(0o644)
    library.write_bytes(b"signed")
    assert "multiep did not write: cudart64_12.dll" in fetch(*redist).err
    assert library.read_bytes() == b"signed"
    library.unlink()
    assert (fetch(*redist).code, library.read_bytes()) == (0, dlls(library.name))


@pytest.mark.parametrize("stops_at", ["cublas64_12.dll", "cufft64_11.dll", "vendor-manifest.json"])
def test_a_killed_fetch_knows_its_own_files(fetch, dlls, monkeypatch, stops_at):
    """Each release has other bytes under the same names."""

    def release(number):
        write(f"{number}/bin", FOR_CUDA, lambda name: dlls(name) + bytes([number]))
        return fetch("--vendor-source", f"installed={number}")

    def replace(source, destination, original=Path.replace):
        if Path(destination) == Path("out", stops_at).absolute():
            raise KeyboardInterrupt
        return original(source, destination)

    def killed(number):
        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", replace)
            assert release(number).code == 130

    killed(1)
    assert release(1).code == 0
    killed(2)
    killed(3)
    result = release(4)
    assert result.code == 0, result.err
    assert {Path("out", name).read_bytes()[-1] for name in FOR_CUDA} == {4}
    assert not any(file.get("was_there") for file in json.loads(Path("out/vendor-manifest.json").read_text())["files"])
    assert not list(Path("out").glob(".*"))

    killed(5)
    Path("out/cublas64_12.dll").write_bytes(b"signed")
    assert "multiep did not write: cublas64_12.dll\n" in release(6).err


def test_the_users_files_stay(fetch, redist):
    Path("out").mkdir()
    Path("out/app.txt").write_text("mine")
    assert (fetch(*redist).code, fetch(*redist, "--vendor-layout", "companion").code) == (0, 0)
    assert (libraries(), Path("out/app.txt").read_text()) == ([f"cuda_v12/{name}" for name in FOR_CUDA], "mine")


@pytest.fixture
def hub(origin, dlls, monkeypatch):
    monkeypatch.setenv("HF_ENDPOINT", origin.address)

    def publish(names, kind="datasets/"):
        contents = {f"cu12/{name}": dlls(name) for name in names} | {
            "cu11/cudart64_110.dll": b"old",
            "LICENSE": b"terms",
        }
        listing = [{"type": "directory", "path": "cu12"}]
        for path, content in contents.items():
            origin.files[f"/{kind}me/libs/resolve/{COMMIT}/{path}"] = content
            large = {"lfs": {"oid": hashlib.sha256(content).hexdigest()}} if path.endswith(".dll") else {}
            listing.append({"type": "file", "path": path, "size": len(content), **large})
        origin.files[f"/api/{kind or 'models/'}me/libs/tree/{COMMIT}?recursive=true"] = json.dumps(listing).encode()
        return ["--vendor-source", f"hf={kind}me/libs@{COMMIT}"]

    return publish


@pytest.mark.parametrize(
    ("words", "resources", "says"),
    [
        (["--gpu", "8.0"], ["ptx", "sm80"], "not taken: onnxruntime.dll"),
        (["--gpu", "87,120"], ["ptx", "sm86", "sm120"], "SM 87 has no TensorRT builder resource of its own"),
        (["--gpu", "100"], ["ptx"], "gets the PTX one alone"),
        (["--no-builder-resources"], [], ""),
        ([], ["ptx", "sm75", "sm80", "sm86", "sm89", "sm90", "sm120"], "--gpu takes only those"),
    ],
)
def test_tensorrt_selectively_from_the_hub(fetch, hub, words, resources, says):
    source = hub([*FOR_CUDA, *TENSORRT, *RESOURCES, *UNWANTED])
    result = fetch(*source, "--eps", "tensorrt", "--vendor-layout", "companion", *words)
    own = [*TENSORRT, *(f"nvinfer_builder_resource_{each}_10.dll" for each in resources)]
    expected = [*(f"cuda_v12/{name}" for name in (CUDA[0], *NVRTC)), *(f"trt_v12/{name}" for name in own)]
    assert result.code == 0, result.err
    assert libraries() == sorted(expected), result.err
    assert says in result.err, result.err
    assert sorted(path.name for path in cache_root().rglob("*.dll")) == sorted(Path(name).name for name in expected)


def test_what_a_model_repository_lacks_is_named_or_taken_from_the_next_source(fetch, hub, dlls):
    source = hub([*CUDA[:3], *NVRTC, *CUDNN], kind="")
    result = fetch(*source)
    assert result.code == 3, result.err
    assert "still missing:\n  cufft, for cu12\n  curand, for cu12" in result.err
    write("toolkit/bin", CUDA, dlls)
    assert (fetch(*source, "--vendor-source", "installed=toolkit").code, libraries()) == (0, FOR_CUDA)


@pytest.mark.parametrize(("cuda", "cudnn"), [("bin", "bin"), ("bin/x64", "bin/12.8"), (".", "bin/12.9/x64")])
def test_installed_windows_layouts(fetch, dlls, monkeypatch, tmp_path, cuda, cudnn):
    write(f"CUDA é/{cuda}", [*CUDA, *NVRTC, *UNWANTED], dlls)
    write(f"CUDNN/{cudnn}", CUDNN, dlls)
    write("CUDNN/bin/13.0", CUDNN, lambda name: b"for another CUDA")
    write("on-path", ["nvJitLink_120_0.dll"], dlls)
    Path("CUDA é/version.json").write_text('{"cuda": {"version": "12.8.1"}}')
    monkeypatch.setenv("PATH", str(tmp_path / "on-path"), prepend=":")
    monkeypatch.setenv("CUDA_PATH", str(tmp_path / "CUDA é"))
    monkeypatch.setenv("CUDNN_PATH", str(tmp_path / "CUDNN"))
    before = snapshot(Path("CUDA é"))
    result = fetch("--vendor-source", "installed")
    assert (result.code, libraries(), snapshot(Path("CUDA é"))) == (0, FOR_CUDA, before), result.err
    assert str(tmp_path) not in Path("out/vendor-manifest.json").read_text()


def test_an_installed_version_is_held_to_the_pin(fetch, dlls):
    write("toolkit/bin", FOR_CUDA, dlls)
    Path("toolkit/include").mkdir()
    Path("toolkit/include/cuda_runtime_api.h").write_text("#define CUDART_VERSION 12090")
    result = fetch("--vendor-source", "installed=toolkit")
    assert result.code == 3, result.err
    assert "is of version 12.9, and the pin CUDA 12.8.1" in result.err
    assert fetch("--vendor-source", "installed=toolkit", "--cuda-version", "12.9").code == 0
    compile_dll(Path("toolkit/bin/cudnn64_9.dll"), version="9.1.0.70")
    assert "is of version 9.1.0.70" in fetch("--vendor-source", "installed=toolkit", "--cuda-version", "12.9").err


def test_an_older_tensorrt_archive_for_linux_with_one_resource(fetch, origin, tmp_path):
    for stem, version in (("nvinfer", "10.9.0"), ("nvinfer_plugin", "10.9.0"), ("nvonnxparser", "10.9.0")):
        library = compile_library(tmp_path / f"T/lib/lib{stem}.so.10")
        library.symlink_to(library.rename(library.with_name(f"lib{stem}.so.{version}")).name)
    compile_library(tmp_path / "T/lib/libnvinfer_builder_resource.so.10.9.0", "-Wl,-soname,do_not_link_against_it")
    compile_library(tmp_path / "T/lib/stubs/libnvinfer.so.10")
    runtime = compile_library(tmp_path / "cuda/lib64/libcudart.so.12")
    runtime.symlink_to(runtime.rename(f"{runtime}.8.90").name)
    with tarfile.open("a.tar.gz", "w:gz") as archive:
        archive.add("T")
    file = origin.offer("TensorRT.tar.gz", Path("a.tar.gz").read_bytes())
    pin = (ROOT / "vendor-pins/tensorrt/10.9.0.34.toml").read_text()
    listed = (
        f'download = {{ origin = "url", location = "{file.location}", hash = "computed", sha256 = "{file.sha256}" }}'
    )
    Path("pins/tensorrt").mkdir(parents=True)
    head, parts = pin[: pin.index("[[files]]")], pin[pin.index("[parts") :]
    Path("pins/tensorrt/10.9.0.34.toml").write_text(f'{head}[[files]]\nplatforms = ["linux-x64"]\n{listed}\n{parts}')
    compile_library(tmp_path / "cuda/lib64/libnvrtc.so.12")
    Path("multiep.toml").write_text('pin-folders = ["pins"]\n[defaults]\nvendor-sources = ["installed=cuda", "wheels"]')
    result = fetch("--eps", "tensorrt", "--tensorrt-version", "10.9", "--gpu", "86", platform="linux-x64")
    assert result.code == 0, result.err
    assert "one builder resource for all GPUs" in result.err, result.err
    assert sorted(path.name for path in Path("out").glob("lib*") if not path.is_symlink()) == [
        "libcudart.so.12",
        "libnvinfer.so.10",
        "libnvinfer_builder_resource.so.10.9.0",
        "libnvinfer_plugin.so.10",
        "libnvonnxparser.so.10",
        "libnvrtc.so.12",
    ]


def test_what_was_there_before_is_never_removed(fetch, dlls):
    write("out", [*FOR_CUDA, *TENSORRT, *RESOURCES], dlls)
    before = libraries()
    for words in (["--eps", "cuda,tensorrt"], ["--eps", "tensorrt", "--gpu", "86"], ["--vendor-layout", "companion"]):
        assert fetch("--vendor-source", "installed=out", *words).code == 0
        assert set(before) <= set(libraries())


def test_a_second_runtime_joins_the_first(fetch, dlls):
    write("toolkit", [*FOR_CUDA, "DirectML.dll"], dlls)
    assert [fetch("--vendor-source", "installed=toolkit", stack=name).code for name in ("cu12", "directml")] == [0, 0]
    assert (libraries(), found("out")) == (sorted([*FOR_CUDA, "DirectML.dll"]), [])
    assert "docs.nvidia.com" in Path("out/licenses/cuda/TERMS.txt").read_text()


def test_only_the_stacks_own_release_is_taken_from_a_folder_of_several(fetch, dlls):
    write("toolkit", [*FOR_CUDA, "cudart64_110.dll", "cudnn64_8.dll"], dlls)
    assert (fetch("--vendor-source", "installed=toolkit").code, libraries()) == (0, FOR_CUDA)
    result = fetch("--vendor-source", "installed=toolkit", stack="cu11")
    assert result.code == 3, result.err
    assert "cublas, for cu11" in result.err


@pytest.mark.parametrize(
    ("gone", "says"), [(NVRTC, "nvrtc, for"), (RESOURCES[:1], "resource_ptx, for"), (RESOURCES, "resource_ptx, for")]
)
def test_tensorrt_is_incomplete_without_these(fetch, dlls, gone, says):
    write("toolkit", {*FOR_CUDA, *TENSORRT, *RESOURCES} - set(gone), dlls)
    result = fetch("--vendor-source", "installed=toolkit", "--eps", "tensorrt", "--gpu", "86")
    assert result.code == 3, result.err
    assert says in result.err


def test_what_no_source_has_is_said_before_any_download(fetch):
    result = fetch("--eps", "cuda,tensorrt", platform="linux-arm64")
    assert result.code == 3, result.err
    assert "nvinfer, for cu12" in result.err
    assert not cache_root().exists()


def test_a_pin_without_packages_is_refused(fetch):
    Path("pins/cudnn").mkdir(parents=True)
    Path("pins/cudnn/9.8.0.87.toml").write_text('schema = 1\ntitle = "cuDNN"\nlicense = "LicenseRef-NVIDIA-cuDNN"')
    Path("multiep.toml").write_text('pin-folders = ["pins"]')
    assert "cudnn/9.8.0.87 has no [parts]" in fetch().err
