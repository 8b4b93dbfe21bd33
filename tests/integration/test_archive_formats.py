"""Archives as real tools write them, whole and damaged."""

import errno
import gzip
import hashlib
import io
import json
import os
import struct
import subprocess
import tarfile
import zipfile
import zlib
from pathlib import Path

import differential
import py7zr
import pytest
from helpers import compile_library, found, need, need_linux_x64, ok, run, write_files, zipped
from real_packages import asar_program

from multiep import api
from multiep.audit.contents import bundles_in
from multiep.core.errors import ToolError, UsageError
from multiep.core.unpack import destination, unpack
from multiep.steps.runpath import set_runpath

CONTROL = "Package: a\nVersion: 1\nArchitecture: all\nMaintainer: a <a@example.org>\nDescription: a\n"


@pytest.fixture(scope="module")
def flawed(tmp_path_factory):
    """A library with one error, which shows that it was read."""
    return compile_library(tmp_path_factory.mktemp("flawed") / "liba.so", "-Wl,-z,execstack").read_bytes()


def place(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content)


def refusal(cli, name):
    result = cli("inspect", name)
    assert result.code == 2, result.out
    return result.err


def labels(path):
    return [file["path"] for file in api.inspect(path).to_json()["files"]]


@pytest.mark.parametrize("suffix", ["msix", "appx", "aab", "ipa", "war"])
def test_packages_that_are_zips(flawed, suffix):
    need("zip")
    place("lib/liba.so", flawed)
    ok("zip", "-r", f"a.{suffix}", "lib")
    assert found(f"a.{suffix}") == [("executable-stack", "lib/liba.so")]


def test_an_msix_escapes_its_names_and_a_bundle_holds_several(flawed):
    place("a.msixbundle", zipped({"a_x64.msix": zipped({"My%20App/libc%2B%2B.so": flawed})}))
    assert labels("a.msixbundle") == ["a_x64.msix!/My App/libc++.so"]


@pytest.mark.parametrize(
    "command",
    [
        ["7zz", "a", "-mm=Deflate64", "a.zip"],
        ["7zz", "a", "-mm=LZMA", "a.zip"],
        ["zip", "-r", "-fz", "a.zip"],
        ["zip", "-r", "-fd", "a.zip"],
        ["bsdtar", "-caf", "a.zip"],
        ["bsdtar", "--options", "zip:zip64", "-caf", "a.zip"],
        ["bsdtar", "-caf", "a.tar.gz"],
        ["bsdtar", "-caf", "a.7z"],
        ["tar", "-I", "pigz -i", "-cf", "a.tgz"],
        ["tar", "-I", "pzstd", "-cf", "a.tar.zst"],
        ["tar", "--sparse", "--format=pax", "-caf", "a.tar.lzma"],
    ],
    ids=" ".join,
)
def test_what_other_writers_write(flawed, command):
    need(command[0], "pigz", "pzstd", "xz")
    name = f"app/{'long' * 40}/liba.so"
    place(name, flawed + os.urandom(70_000) * 2 + bytes(2_000_000))
    ok(*command, "app")
    assert found(command[-1]) == [("executable-stack", name)]


@pytest.mark.parametrize(
    ("flag", "name"), [("-z", "a.tgz"), ("-J", "a.tar.xz"), ("-j", "a.tar.bz2"), ("--zstd", "a.tar.zst")]
)
def test_what_bsdtar_pads_for_a_pipe(cli, flawed, flag, name):
    need("bsdtar")
    place("liba.so", flawed)
    padded = subprocess.run(["bsdtar", flag, "-cf", "-", "liba.so"], capture_output=True, check=True).stdout
    assert padded.endswith(bytes(16))
    place(name, padded)
    assert found(name) == [("executable-stack", "liba.so")]
    place(name, padded + b"something else")
    assert "Cannot unpack" in refusal(cli, name)


@pytest.mark.parametrize("command", [["7zz", "a", "a.7z"], ["bsdtar", "-caf", "a.7z"]])
def test_the_streams_of_a_7z_are_read_to_their_ends(cli, flawed, command):
    need("7zz", "bsdtar")
    write_files("app", {f"notes {number}.txt": "text" for number in range(9)})  # enough for a packed index
    place("app/liba.so", flawed)
    ok(*command, "app")
    whole = Path("a.7z").read_bytes()
    with py7zr.SevenZipFile("a.7z") as opened:
        ends = (opened.header.main_streams.packinfo.packsizes[0], opened.sig_header.nextheaderofs)
    for at in (32 + end - back for end in ends for back in (1, 2, 5)):
        place("a.7z", flipped(whole, at))
        assert run("7zz", "t", "a.7z").returncode == 2
        assert "Cannot unpack" in refusal(cli, "a.7z")


def test_names_as_powershell_and_finder_write_them(flawed):
    long_name = "库" * 100 + ".so"  # more bytes than Linux allows
    place("a.zip", zipped({"app\\liba.so": flawed, "__MACOSX/app/._liba.so": b"\0\5\x16\7", long_name: flawed}))
    short, shortened = labels("a.zip")
    assert short == "app/liba.so"
    assert shortened.endswith("库.so")


@pytest.mark.parametrize("compression", ["gzip", "xz", "zstd", "none"])
def test_a_debian_package(flawed, compression):
    need("dpkg-deb")
    write_files("root", {"DEBIAN/control": CONTROL})
    place("root/opt/a/liba.so", flawed)
    Path("root/opt/a/libabsolute.so").symlink_to("/opt/a/liba.so")
    Path("root/opt/a/libz.so").symlink_to("libz.so.1")  # another package's
    ok("dpkg-deb", f"-Z{compression}", "--build", "root", "a.deb")
    assert found("a.deb") == [("executable-stack", "opt/a/liba.so")]
    unpack(Path("a.deb"), Path("out"))
    assert Path("out/DEBIAN/control").read_text() == CONTROL
    assert Path("out/opt/a/libabsolute.so").read_bytes() == flawed


def test_a_conda_package(cli, flawed):
    need("zip", "zstd")
    place("lib/liba.so", flawed)
    write_files(".", {"info/index.json": "{}", "metadata.json": '{"conda_pkg_format_version": 2}'})
    ok("tar", "-caf", "pkg-a-1-0.tar.zst", "lib")
    ok("tar", "-caf", "info-a-1-0.tar.zst", "info")
    ok("zip", "-0", "a-1-0.conda", "metadata.json", "pkg-a-1-0.tar.zst", "info-a-1-0.tar.zst")
    assert found("a-1-0.conda") == [("executable-stack", "lib/liba.so")]
    ok("zip", "-d", "a-1-0.conda", "pkg-a-1-0.tar.zst")
    assert "no pkg-" in refusal(cli, "a-1-0.conda")


@pytest.mark.network
def test_an_asar_inside_an_application(cli, flawed):
    place("source/onnxruntime-node/liba.so", flawed)
    place("source/onnxruntime-node/binding.node", flawed)
    Path("source/onnxruntime-node/liba.so.1").symlink_to("liba.so")
    need("node", "npm")
    ok("node", asar_program(), "pack", "source", "app/resources/app.asar", "--unpack", "*.node")
    assert labels("app") == [
        "resources/app.asar.unpacked/onnxruntime-node/binding.node",
        "resources/app.asar!/onnxruntime-node/liba.so",
    ]
    inner = [(part.bundle.tree.archive_format, part.bundle.prefix) for part in bundles_in(Path("app"))][1:]
    assert inner == [("asar", "resources/app.asar!/")]
    asar = Path("app/resources/app.asar")
    assert labels(asar) == ["onnxruntime-node/liba.so", "app.asar.unpacked/onnxruntime-node/binding.node"]

    whole = asar.read_bytes()
    assert hashlib.sha256(flawed).hexdigest().encode() in whole
    for damaged, said in ((whole[:-1], "cut short"), (whole[:-1] + b"\1", "SHA-256"), (whole[:40], "cut short")):
        asar.write_bytes(damaged)
        assert said in refusal(cli, asar)
        assert ("not-checked", "resources/app.asar") in found("app")


@pytest.mark.parametrize("entry", [{"files": {"..": {"files": {"a": {"offset": "0", "size": 0}}}}}, {"files": 3}, {}])
def test_an_asar_with_a_bad_index(cli, entry):
    index = json.dumps(entry).encode()
    place("a.asar", struct.pack("<4I", 4, len(index) + 8, len(index) + 4, len(index)) + index)
    assert "Cannot unpack" in refusal(cli, "a.asar")


def test_only_the_jars_with_onnx_runtime_in_them_are_judged(flawed, monkeypatch):
    need("jar")
    monkeypatch.setattr(destination, "MOST_ENTRIES", 20)
    place("ai/onnxruntime/native/linux-x64/liba.so", flawed)
    place("com/sun/jna/linux-x86-64/libjnidispatch.so", flawed)
    Path("app").mkdir()
    ok("jar", "cf", "app/ort.jar", "ai")
    ok("jar", "cf", "jna.jar", "com")
    for number in range(5):  # their entries do not count towards the limit
        place(f"app/jna-{number}.jar", Path("jna.jar").read_bytes())
    ok("tar", "-cf", "app.tar", "app")
    assert labels("app.tar") == ["app/ort.jar!/ai/onnxruntime/native/linux-x64/liba.so"]


def tar_with(flawed):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as archive:
        for name, content in (("notes.txt", b"x"), ("liba.so", flawed)):
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return stream.getvalue()


def flipped(content, at):
    return content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda tar: flipped(gzip.compress(tar), -6), "CRC"),
        (lambda tar: gzip.compress(tar)[:-6], "ended before"),
        (lambda tar: flipped(tar, 1030), "damaged or cut short at byte 1,024"),
        (lambda tar: tar[:1024], "cut short"),
        (lambda tar: tar[:1024] + bytes(512) + tar[1536:], "after its end marker"),
    ],
)
def test_a_damaged_tar(cli, flawed, damage, said):
    place("a.tar.gz", damage(tar_with(flawed)))
    assert said in refusal(cli, "a.tar.gz")


def test_a_tar_in_two_gzip_members_is_read_whole(flawed):
    tar = tar_with(flawed)
    place("a.tar.gz", gzip.compress(tar[:1024]) + gzip.compress(tar[1024:]))
    assert found("a.tar.gz") == [("executable-stack", "liba.so")]


def test_a_zip_whose_directory_has_lost_an_entry(cli, flawed):
    content = bytearray(zipped({"notes.txt": "x", "liba.so": flawed}))
    content[content.index(b"PK\1\2") + 32] = 200  # the first entry's comment now covers the second entry
    place("a.zip", content)
    with zipfile.ZipFile("a.zip") as opened:
        assert opened.namelist() == ["notes.txt"]
    assert "lists 1 of 2 entries" in refusal(cli, "a.zip")


@pytest.mark.parametrize(("at", "value"), [(6, 8), (-18, 2)], ids=["an absent data descriptor", "a disk's number"])
def test_a_zip_whose_records_contradict_each_other(cli, flawed, at, value):
    need("zip", "unzip")
    place("liba.so", flawed)
    ok("zip", "-fz", "a.zip", "liba.so")
    content = bytearray(Path("a.zip").read_bytes())
    content[at] = value
    place("a.zip", content)
    assert run("unzip", "-t", "a.zip").returncode
    assert "damaged" in refusal(cli, "a.zip")


@pytest.mark.parametrize("command", [["zip", "-P", "secret", "a.zip"], ["7zz", "a", "-psecret", "a.7z"]])
def test_an_archive_with_a_password(cli, flawed, command):
    need(command[0])
    place("liba.so", flawed)
    ok(*command, "liba.so")
    assert "needs a password" in refusal(cli, command[-1])


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs FIFOs")
@pytest.mark.parametrize("name", ["a.zip", "a.tar.gz", "a.7z", "a.zip.001"])
def test_a_fifo_is_not_waited_for(cli, flawed, name):
    os.mkfifo(name)
    assert "a." in refusal(cli, name)
    place("liba.so", flawed)
    assert found(".") == [("executable-stack", "liba.so"), ("not-checked", name)]


def test_folders_nested_too_deep_in_an_archive(cli):
    place("a.zip", zipped({"a/" * 1200 + "liba.so": ""}))
    assert "nested more than 400 deep" in refusal(cli, "a.zip")


def test_folders_nested_too_deep_on_disk(cli):
    need_linux_x64()
    ok("mkdir", "-p", "a/" * 1200)
    try:
        assert "nested more than 400 deep" in refusal(cli, "a")
    finally:
        ok("rm", "-r", "a")  # pytest's own removal would recurse too deep


def test_a_tar_of_too_many_entries_is_refused_before_most_are_unpacked():
    place("a.tar.gz", gzip.compress(tarfile.TarInfo("a").tobuf() * (destination.MOST_ENTRIES + 1) + bytes(1024), 1))
    seen = []
    with pytest.raises(UsageError, match="more than 250,000 entries"):
        unpack(Path("a.tar.gz"), Path("out"), seen.append)
    assert len(seen) < destination.MOST_ENTRIES / 5


def test_an_index_of_too_many_entries_is_refused_before_they_are_listed(cli):
    """None of these indexes could be parsed, so the count alone refuses them."""
    many = destination.MOST_ENTRIES + 1
    directory = b"PK\1\2".ljust(46, b"\xff") * many
    place("a.zip", directory + struct.pack("<4s4HIIH", b"PK\5\6", 0, 0, 1, 1, len(directory), 0, 0))
    index = b'"size"' * many
    place("a.asar", struct.pack("<4I", 4, len(index) + 8, len(index) + 4, len(index)) + index)
    index = b"\1\5\xff" + struct.pack("<Q", many)
    place("a.7z", b"7z\xbc\xaf\x27\x1c\0\4" + struct.pack("<IQQI", 0, 0, len(index), zlib.crc32(index)) + index)
    for name in ("a.zip", "a.asar", "a.7z"):
        assert "more than 250,000 entries" in refusal(cli, name)


def test_a_tar_header_cannot_ask_for_gigabytes(cli):
    entry = tarfile.TarInfo("a")
    entry.type, entry.size = tarfile.GNUTYPE_LONGNAME, 4 << 30
    place("a.tar", entry.tobuf())
    assert "impossible size" in refusal(cli, "a.tar")


@pytest.mark.parametrize("command", [["zip", "a.zip"], ["tar", "-czf", "a.tgz"], ["7zz", "a", "a.7z"]])
def test_a_full_disk_is_not_blamed_on_the_archive(flawed, monkeypatch, command):
    need(command[0])
    place("liba.so", flawed)
    ok(*command, "liba.so")
    real_open = Path.open

    def open_on_a_full_disk(path, mode="r", *more, **options):
        if "w" in mode:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return real_open(path, mode, *more, **options)

    monkeypatch.setattr(Path, "open", open_on_a_full_disk)
    with pytest.raises(ToolError, match=r"filled up(?s:.*)TMPDIR"):
        unpack(Path(command[-1]), Path("out").absolute())


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    need_linux_x64("gcc", "ar", "zip", "unzip", "7zz", "xz", "bzip2", "zstd", "dpkg-deb", "bsdtar")
    folder = tmp_path_factory.mktemp("originals")
    differential.prepare(folder)
    return folder


@pytest.mark.parametrize("name", [name for name, case in differential.CASES.items() if not case.is_slow])
def test_nothing_passes_that_an_independent_tool_rejects(originals, name):
    case = differential.CASES[name]
    tally = differential.compare(case, originals, count=100 if case.file.endswith(".so") else 30, seed=7)
    assert tally.edited > 0 or not case.edit
    assert tally.rejected > 0
    assert tally.missed == []


@pytest.mark.network
def test_the_same_holds_for_wine_and_for_electrons_archiver(originals, wine):
    need("node", "npm")
    differential.prepare_slow(originals)
    for case in (case for case in differential.CASES.values() if case.is_slow):
        assert differential.compare(case, originals, count=10, seed=7).missed == []


@pytest.mark.parametrize(
    "damage",
    [
        lambda whole: whole[:40],
        lambda whole: whole[:-100],
        lambda whole: whole[:56] + bytes(2) + whole[58:],  # no segments
        lambda whole: whole[:58] + b"\x20" + whole[59:],  # the size of a section's header
        lambda whole: b"text",
    ],
)
def test_the_runpath_editor_refuses_a_damaged_library_and_leaves_it_as_it_was(flawed, damage):
    place("liba.so", damage(flawed))
    with pytest.raises(ToolError, match=r"Cannot give liba.so a RUNPATH: it.*\n.*fresh copy"):
        set_runpath(Path("liba.so"), "$ORIGIN")
    assert Path("liba.so").read_bytes() == damage(flawed)
