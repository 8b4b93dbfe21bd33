from pathlib import Path

import pytest

from multiep.build.provenance import without_paths
from multiep.core.declarations import ArtifactRule
from multiep.core.errors import UsageError
from multiep.core.files import walk_files
from multiep.core.layout import Layout
from multiep.core.manifest import Provenance
from multiep.core.target import parse_target
from multiep.pipeline import output_folder
from multiep.pipeline.staging import stage_artifacts


@pytest.fixture
def final(tmp_path):
    return Layout(tmp_path / "outputs/win-x64", parse_target("win-x64"))


def put(path, text="text"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def deliver(final, name):
    with output_folder.fresh_output(final.root) as fresh:
        put(Layout(fresh, final.target).native / name)


def listing(final):
    return {
        path.relative_to(final.root).as_posix()
        for path in walk_files(final.root.parent)
        if path != final.created and path.suffix != ".lock"
    }


def test_our_old_files_go_and_the_users_stay(final):
    deliver(final, "old.dll")
    put(final.root / "notes.txt")
    put(final.packages / "signed.zip")
    put(final.native / "theirs.dll")
    deliver(final, "new.dll")
    assert listing(final) == {
        "notes.txt",
        "packages/signed.zip",
        "runtimes/win-x64/native/new.dll",
        "set-aside/runtimes/win-x64/native/theirs.dll",
    }


def test_a_users_folder_moves_whole_and_a_file_that_they_signed_is_kept(final):
    deliver(final, "a.dll")
    (final.root / ".git/refs").mkdir(parents=True)
    put(final.native / "a.dll", "signed")
    deliver(final, "a.dll")
    assert (final.root / ".git/refs").is_dir()
    assert (final.root / "set-aside/runtimes/win-x64/native/a.dll").read_text() == "signed"


def test_nothing_is_deleted_from_a_folder_that_we_never_made(final):
    put(final.native / "new.dll", "theirs")
    put(final.root / "runtime-metadata", "a file where we have a folder")
    deliver(final, "new.dll")
    assert (final.root / "set-aside/runtimes/win-x64/native/new.dll").read_text() == "theirs"
    assert (final.root / "set-aside/runtime-metadata").is_file()


def test_a_run_killed_in_its_swap_is_mended_by_the_next(final):
    deliver(final, "old.dll")
    put(final.root / "notes.txt")
    final.root.rename(final.root.with_name(".win-x64.old"))
    put(final.root.with_name(".win-x64.staging") / "half.dll")
    deliver(final, "new.dll")
    assert listing(final) == {"notes.txt", "runtimes/win-x64/native/new.dll"}


@pytest.mark.parametrize("obstacle", ["outputs", "outputs/win-x64"])
def test_a_file_in_the_way_is_refused(final, obstacle):
    put(Path(obstacle))
    with pytest.raises(UsageError, match="--out"):
        output_folder.check_destination(final.root)


def test_a_rule_for_a_folder_takes_all_below_it(final, tmp_path):
    put(tmp_path / "b/onnxruntime.framework/onnxruntime")
    put(tmp_path / "b/onnxruntime.framework/Headers/api.h")
    rules = [ArtifactRule("onnxruntime.framework")]
    staged = stage_artifacts(rules, final, Provenance(), binaries=tmp_path / "b", texts=tmp_path).manifest.files
    assert [file.path for file in staged] == [
        "onnxruntime.framework/Headers/api.h",
        "onnxruntime.framework/onnxruntime",
    ]
    assert all((final.native / file.path).is_file() for file in staged)


@pytest.mark.parametrize(
    ("flag", "recorded"),
    [
        ("A=/opt/my sdk/cmake", "A=<sdk>/cmake"),
        ("A=/opt/my sdk2/x", "A=<path>"),
        ("A=-I/home/me/inc -O2", "A=-I<path> -O2"),
        ("A=C:\\Users\\me;D:/x", "A=<path>;<path>"),
        ('A=-isystem/home/me/x -DB="/home/me/y"', 'A=-isystem<path> -DB="<path>"'),
        ("A=/IC:\\my inc /O2 /LIBPATH:\\\\server\\lib", "A=/I<path> /O2 /LIBPATH:<path>"),
        ("A=https://me:token@example.invalid/a", "A=https://example.invalid/a"),
        ("file:///home/me/ort", "file://<path>"),
        ("A=/O2 /GL", "A=/O2 /GL"),
        ("https://example.invalid/a/b", "https://example.invalid/a/b"),
    ],
)
def test_the_manifest_gets_no_path_of_this_machine(flag, recorded):
    assert without_paths(flag, {"sdk": "/opt/my sdk"}) == recorded
