"""What `inspect` takes: output folders, manifests, archives, and files that are damaged or hostile."""

import io
import json
import random
import shutil
import struct
import tarfile
import zipfile
from pathlib import Path

import pytest
from helpers import compile_library, found, need, ok
from real_packages import files, link_into

from multiep import api
from multiep.core.unpack import destination

BRIDGE = "libonnxruntime_providers_shared.so"


def zipped(name, content):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr(name, content)
    return stream.getvalue()


@pytest.mark.network
def test_with_no_path_all_of_outputs_is_checked_against_its_manifest(cli, bundled):
    output = shutil.copytree(bundled("linux-arm64"), Path("outputs/linux-arm64"), symlinks=True)
    data = cli("inspect", "--json").json
    assert (data["findings"], len(data["files"])) == ([], 3)
    assert "packages/onnxruntime-1.26.0-linux-arm64.zip!/" in data["files"][-1]["path"]

    core = output / "runtimes/linux-arm64/native/libonnxruntime.so.1"
    core.write_bytes(core.read_bytes().replace(b"ORT Build Info", b"ORT build info"))
    (output / "onnxruntime-runtime/licenses/LICENSE").write_text("mine")
    assert [(code, Path(file).name) for code, file in found(output)] == [
        ("manifest-mismatch", "LICENSE"),
        ("manifest-mismatch", core.name),
    ]


@pytest.mark.network
def test_a_library_that_left_its_package(bundled, tmp_path):
    shutil.unpack_archive(next(bundled("win-x64-dml").glob("packages/*.zip")), tmp_path)
    (folder,) = tmp_path.iterdir()
    shutil.rmtree(folder / "licenses")
    (folder / "DirectML.dll").unlink()
    assert found(folder) == [("missing-dependency", "onnxruntime.dll")]
    shutil.copy(*files("cpu-win", "onnxruntime.dll"), folder)
    assert found(folder) == [("manifest-mismatch", "DirectML.dll"), ("manifest-mismatch", "onnxruntime.dll")]


@pytest.mark.parametrize(
    "content",
    ["{", '{"generator": "multiep"}', json.dumps({"generator": "multiep", "files": [{"path": "../a.so"}]}), "[" * 9999],
)
def test_a_manifest_that_cannot_be_read_is_a_warning(tmp_path, content):
    compile_library(tmp_path / "liba.so")
    (tmp_path / "runtime-manifest.json").write_text(content)
    assert found(tmp_path) == [("not-checked", "runtime-manifest.json")]


@pytest.mark.parametrize(
    "command",
    [
        ["zip", "-ry", "a.NUPKG"],
        ["tar", "-caf", "a.tar.gz"],
        ["tar", "-caf", "a.tar.xz"],
        ["tar", "-caf", "a.tar.bz2"],
        ["tar", "-caf", "a.tar.zst"],
        ["7zz", "a", "-snl", "a.7z"],
        ["7zz", "a", "-snl", "-mf=BCJ2", "a.7z"],  # py7zr cannot read this one
    ],
)
def test_archives_from_real_tools(tmp_path, command):
    need(command[0], "zstd")
    leaf = compile_library(tmp_path / "é x/libleaf.so.1", "-Wl,-z,execstack")
    compile_library(tmp_path / "é x/libtop.so", leaf, "-Wl,-rpath,$ORIGIN")
    leaf.symlink_to(leaf.rename(f"{leaf}.0").name)
    (tmp_path / "é x/empty").touch()
    ok(*command, "é x")
    assert found(command[-1]) == [("executable-stack", "é x/libleaf.so.1.0")]


@pytest.mark.parametrize(
    ("system", "encoding"), [(3, "utf-8"), (19, "utf-8"), (0, "cp850")], ids=["Info-ZIP", "macOS", "Explorer"]
)
def test_a_dependency_is_found_under_an_unmarked_zip_name(tmp_path, system, encoding):
    leaf = compile_library(tmp_path / "libgröße.so")
    top = compile_library(tmp_path / "libtop.so", leaf, "-Wl,-rpath,$ORIGIN")
    stored = leaf.name.encode(encoding)
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.write(top, top.name)
        archive.write(leaf, "#" * len(stored))  # an ASCII name is not marked as UTF-8
        archive.filelist[-1].create_system = system
    Path("a.zip").write_bytes(Path("a.zip").read_bytes().replace(b"#" * len(stored), stored))
    assert found("a.zip") == []


def test_archives_inside_archives_up_to_the_limit(cli, tmp_path):
    content = zipped("liba.so", compile_library(tmp_path / "liba.so", "-Wl,-z,execstack").read_bytes())
    for _ in range(destination.DEEPEST_NESTING - 1):
        content = zipped("a.aar", content)
    Path("a.zip").write_bytes(content)
    assert found("a.zip") == [("executable-stack", "a.aar!/" * (destination.DEEPEST_NESTING - 1) + "liba.so")]
    Path("a.zip").write_bytes(zipped("a.zip", content))
    result = cli("inspect", "a.zip")
    assert result.code == 2, result.err
    assert "nested more than 4 archives deep" in result.err


def test_a_bad_archive_or_library_in_a_folder_does_not_stop_the_audit(tmp_path):
    compile_library(tmp_path / "liba.so", "-Wl,-z,execstack")
    Path("data.zip").write_text("<html>")
    Path("libb.so").touch()
    assert [code for code, _ in found(tmp_path)] == ["executable-stack", "damaged-file", "not-checked"]


def test_a_declared_size_above_the_limit_is_refused_unread(cli):
    entry = tarfile.TarInfo("a.dll")
    entry.size = destination.MOST_BYTES + 1
    Path("a.tar").write_bytes(entry.tobuf())
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.writestr("a.dll", "x")
        archive.filelist[0].file_size = entry.size
    for name in ("a.tar", "a.zip"):
        result = cli("inspect", name)
        assert result.code == 2, result.err
        assert "more than 100 GB" in result.err


def test_the_entries_of_inner_archives_count_too(cli, monkeypatch):
    monkeypatch.setattr(destination, "MOST_ENTRIES", 5)
    with zipfile.ZipFile("a.zip", "w") as archive:
        for index in range(3):
            archive.writestr(f"{index}.zip", zipped("a.txt", ""))
    result = cli("inspect", "a.zip")
    assert result.code == 2, result.err
    assert "more than 5 entries" in result.err


def mutations(original, count, seed):
    """Bytes and whole words, mostly in the headers and the tables that follow them, and some cuts."""
    generator = random.Random(seed)
    for _ in range(count):
        image = bytearray(original)
        for _ in range(generator.randint(1, 8)):
            at = generator.randrange(min(len(image) - 4, generator.choice([700, 4096, len(image)])))
            if generator.random() < 0.5:
                image[at] = generator.choice([0, 1, 0x7F, 0xFF])
            else:
                struct.pack_into("<I", image, at & ~3, generator.choice([0, 1, 2**31 - 1, 2**32 - 1, at]))
        yield image[: generator.randrange(len(image))] if generator.random() < 0.1 else image


@pytest.mark.network
@pytest.mark.parametrize(
    ("package", "pattern"),
    [
        ("cpu-win", "*shared.dll"),
        ("cudart-win", "*.dll"),
        ("cpu-linux", BRIDGE),
        ("cudnn-linux-8", "libcudnn.so.8"),
        ("node", "darwin/arm64/*.node"),
    ],
)
def test_mutated_binaries_never_raise(tmp_path, package, pattern):
    (source,), codes = files(package, pattern), set()
    for image in mutations(source.read_bytes(), 150, seed=3):
        (tmp_path / source.name).write_bytes(image)
        result = api.inspect(tmp_path, target="linux-x64", gpus=["86"], floors={"glibc": "2.17"})
        codes.add(any(each.code == "damaged-file" for each in result.findings))
        assert result.to_text(tree=True).replace("\n", "").isprintable()
        result.to_html().encode()
    assert codes == {True, False}


@pytest.mark.network
@pytest.mark.parametrize(
    "command", [["zip", "a.zip"], ["tar", "-cf", "a.tar"], ["tar", "-czf", "a.tgz"], ["7zz", "a", "a.7z"]]
)
def test_mutated_archives_never_raise(cli, tmp_path, command):
    need(command[0])
    link_into(tmp_path, files("cpu-linux", BRIDGE))
    ok(*command, BRIDGE)
    path, codes = Path(command[-1]), set()
    for image in mutations(path.read_bytes(), 100, seed=5):
        path.write_bytes(image)
        codes.add(cli("inspect", path).code)
    assert {2} <= codes <= {0, 1, 2}


@pytest.mark.parametrize("command", [["tar", "-cf", "a.tar"], ["zip", "-y", "a.zip"], ["7zz", "a", "-snl", "a.7z"]])
def test_a_link_out_of_an_archive_is_a_finding(tmp_path, command):
    need(command[0])
    Path("liba.so.1").symlink_to(compile_library(tmp_path / "build/liba.so.1.2"))
    ok(*command, "liba.so.1")
    assert found(command[-1]) == [("damaged-file", "liba.so.1")]


def test_an_archive_of_data_above_the_limits_does_not_stop_a_folders_audit(tmp_path, monkeypatch):
    monkeypatch.setattr(destination, "MOST_BYTES", 5)
    compile_library(tmp_path / "liba.so")
    Path("images.zip").write_bytes(zipped("a.jpg", "123456"))
    assert found(tmp_path) == [("not-checked", "images.zip")]
