import io
import tarfile
import zipfile
from pathlib import Path

import py7zr
import pytest

from multiep.core.errors import UsageError
from multiep.core.unpack import unpack


def tar_of(path, *entries):
    with tarfile.open(path, "w") as archive:
        for name, kind, target in entries:
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname = kind, target
            archive.addfile(entry, io.BytesIO())
    return path


@pytest.mark.parametrize("name", ["../escaped", "a/../../escaped", "..\\escaped", "C:/escaped", "{folder}/escaped"])
def test_entries_cannot_leave_the_folder(tmp_path, name):
    name = name.format(folder=tmp_path)
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr(name, "x")
    for path in (tmp_path / "a.zip", tar_of(tmp_path / "a.tar", (name, tarfile.REGTYPE, ""))):
        with pytest.raises(UsageError, match="outside the archive"):
            unpack(path, tmp_path / "into")
    assert not (tmp_path / "escaped").exists()


@pytest.mark.parametrize("may_link", [True, False])
def test_links_survive_unless_they_lead_outside(tmp_path, monkeypatch, can_link, may_link):
    def refuse(*arguments):
        raise OSError("A required privilege is not held by the client")

    if not may_link:  # as for most users of Windows
        monkeypatch.setattr(Path, "symlink_to", refuse)
    elif not can_link:
        pytest.skip("this machine makes no symbolic links")
    entries = [
        ("a.so.1", tarfile.REGTYPE, ""),
        ("a.so", tarfile.SYMTYPE, "a.so.1"),
        ("lib/b.so", tarfile.SYMTYPE, "../a.so"),
        ("up", tarfile.SYMTYPE, ".."),
        ("up/escaped", tarfile.REGTYPE, ""),
    ]
    unpack(tar_of(tmp_path / "a.tar", *entries), tmp_path / "into")
    for link in (tmp_path / "into/a.so", tmp_path / "into/lib/b.so"):
        assert (link.samefile(tmp_path / "into/a.so.1"), link.is_symlink()) == (True, may_link)
    assert not (tmp_path / "escaped").exists()


def test_a_zip_with_names_in_an_old_code_page_opens(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("XXXX/a.dll", "content")
    (tmp_path / "a.zip").write_bytes((tmp_path / "a.zip").read_bytes().replace(b"XXXX", "程序".encode("gbk")))
    unpack(tmp_path / "a.zip", tmp_path / "into")
    assert [path.read_text() for path in tmp_path.glob("into/*/a.dll")] == ["content"]


def test_only_what_is_wanted_comes_out_of_a_7z(tmp_path):
    with py7zr.SevenZipFile(tmp_path / "a.7z", "w") as archive:
        archive.writestr("kept", "lib/a.dll")
        archive.writestr("left", "lib/a.pdb")
    unpack(tmp_path / "a.7z", tmp_path / "into", lambda name: name.endswith(".dll"))
    assert {path.name: path.read_text() for path in (tmp_path / "into/lib").iterdir()} == {"a.dll": "kept"}


@pytest.mark.parametrize("name", ["a.zip", "a.tar.gz", "a.deb", "a.7z"])
def test_a_broken_archive_is_bad_input(tmp_path, name):
    (tmp_path / name).write_text("<html>Sign in</html>")
    with pytest.raises(UsageError, match="Cannot unpack"):
        unpack(tmp_path / name, tmp_path / "into")
