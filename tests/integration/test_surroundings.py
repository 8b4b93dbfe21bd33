"""Hard surroundings: no home folder, a read-only cache, closed streams, odd names, and kills."""

import hashlib
import os
import shlex
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from helpers import build_tool, compile_library, need, ok, patch_bytes, write_files, write_ort_pin, zipped
from unprivileged import multiep, python

from multiep import api
from multiep.core.errors import UsageError
from multiep.core.locks import scratch_folder
from multiep.core.paths import cache_root
from multiep.pins.cache import Cache
from multiep.run.tensors import read_npy

CORE = 'const char *release = "1.99.0"; void OrtGetApiBase() {} void OrtSessionOptionsAppendExecutionProvider_CPU() {}'
NAME = "onnxruntime-1.99.0-linux-x64.zip"
TEXTS = {"LICENSE": "MIT License, Microsoft", "ThirdPartyNotices.txt": "Third party software notices of Microsoft"}
PACKAGE = ("package", "--skip-smoke", "lib", "--target", "linux-x64", "--out", "out")
# A container's user often has neither HOME nor a line in /etc/passwd.
HOMELESS = "import pwd, sys; pwd.getpwuid = {}.__getitem__; from multiep.cli.main import main; sys.exit(main())"
# Ends the process, with no cleaning up, when it is about to rename a file or to open one of a given name.
KILLED = """
import os, sys
event, suffix, left = sys.argv[1], sys.argv[2], [int(sys.argv[3])]
def watch(name, arguments):
    if name == event and str(arguments[0]).endswith(suffix):
        left[0] -= 1
        if not left[0]:
            os.kill(os.getpid(), 9)
sys.addaudithook(watch)
from multiep.cli.main import main
sys.exit(main(sys.argv[4:]))
"""


@pytest.fixture
def lib():
    compile_library(Path("lib/libonnxruntime.so.1"), code=CORE)
    return write_files("lib", TEXTS)


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    folder = tmp_path / "tmp"
    folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr("tempfile.tempdir", None)
    return folder


@pytest.fixture
def published(origin, lib):
    """A pin whose package has the core and the licence texts, which `lib` then lacks."""
    files = {f"o/{path.name}": path.read_bytes() for path in lib.iterdir()}
    download = origin.offer("ort.zip", zipped(files))
    for name in TEXTS:
        (lib / name).unlink()
    pinned = ", ".join(f'{key} = "{getattr(download, key)}"' for key in ("origin", "location", "hash", "sha256"))
    row = f'platform = "linux-x64"\neps = []\nfolder = "o"\nnotices = "o"\ndownload = {{ {pinned} }}'
    write_ort_pin("1.99.0", f'version = "1.99.0"\n[[published]]\n{row}\n')
    return download


@pytest.mark.parametrize("home", [None, "/nonexistent"])
def test_package_needs_no_home_folder(published, temporary, home):
    environment = {"HOME": home, "MULTIEP_CACHE": None, "XDG_CACHE_HOME": None}
    if home:
        Path("locked").mkdir(mode=0o555)
        environment["HOME"] = f"{Path('locked').absolute()}{home}"
    done = python("-c", HOMELESS, *PACKAGE, env=environment)
    assert done.returncode == 0, done.stderr
    assert "warning" not in done.stderr
    (cache,) = temporary.iterdir()
    assert list(cache.rglob("ort.zip"))


def test_a_cache_in_the_temporary_folder_must_be_private(temporary):
    (temporary / f"multiep-cache-{os.getuid()}").symlink_to(temporary)
    done = python("-c", HOMELESS, "cache", env={"HOME": None, "MULTIEP_CACHE": None, "XDG_CACHE_HOME": None})
    assert done.returncode == 2
    assert "Set MULTIEP_CACHE" in done.stderr


def test_a_read_only_cache_serves_what_it_holds(published):
    Cache(cache_root()).fetch(published)
    ok("chmod", "-R", "a-w", cache_root())
    try:
        done, lacking = multiep(*PACKAGE, "--offline"), multiep("bundle", "linux-x64", "--offline")
    finally:
        ok("chmod", "-R", "u+w", cache_root())
    assert done.returncode == 0, done.stderr
    assert "warning" not in done.stderr
    assert lacking.returncode == 3
    assert "cannot be written to.\nSet MULTIEP_CACHE" in lacking.stderr


@pytest.mark.parametrize("path", ["lib", "absent"])
def test_a_full_disk_under_standard_output_gives_the_message_alone(lib, path):
    with Path("/dev/full").open("w") as full:
        done = multiep("inspect", path, "--json", stdout=full)
    message, _ = done.stderr.splitlines()
    assert done.returncode == (3 if path == "lib" else 2)
    assert ("no space left on device" if path == "lib" else "does not exist") in message


def test_closed_pipes_stop_no_work(lib):
    reading, writing = os.pipe()
    os.close(reading)
    try:
        assert multiep(*PACKAGE, stderr=writing).returncode == 0
        done = multiep("inspect", "out", stdout=writing)
    finally:
        os.close(writing)
    assert (done.returncode, done.stderr) == (3, "")


def test_control_characters_reach_no_terminal(cli, lib):
    odd = "a\x1b[2J\x9b\r"
    compile_library(lib / f"lib{odd}.so")
    runs = [cli("inspect", odd), cli("inspect", odd, "--debug"), cli(*PACKAGE[:-1], odd), cli("plan", odd)]
    for result in runs:
        assert r"a\x1b[2" in result.err
        assert (result.out + result.err).replace("\n", "").isprintable()


def test_the_checksums_are_true_wherever_a_kill_falls(lib, temporary):
    need("sha256sum")
    write_files("out", {"mine.txt": ""})
    Path("out/SHA256SUMS").write_text(ok("sha256sum", "mine.txt", cwd="out") + "\n")
    api.package("lib", targets=["linux-x64"], skip_smoke=True, out="out")
    for number in range(1, 5):  # the list, the package, its SBOM, and the list again
        done = python("-c", KILLED, "os.rename", "", number, *PACKAGE, env={"SOURCE_DATE_EPOCH": 10**9 + 100 * number})
        assert done.returncode == -9, done.stderr
        assert "mine.txt: OK" in ok("sha256sum", "--check", "--strict", "SHA256SUMS", cwd="out")
        assert len(list(temporary.glob("multiep-*"))) == 1  # each run has removed that of the one before
    api.package("lib", targets=["linux-x64"], skip_smoke=True, out="out")
    assert ok("sha256sum", "--check", "SHA256SUMS", cwd="out").count("OK") == 3
    assert sorted(path.name for path in Path("out").iterdir()) == ["SHA256SUMS", "mine.txt", NAME, f"{NAME}.cdx.json"]
    assert list(temporary.iterdir()) == []


def test_an_old_checksum_goes_in_any_tools_style(lib):
    old = "AB" * 32
    stale = [f"SHA256 ({NAME}) = {old}", f"SHA2-256({NAME})= {old}", f"{old} *{NAME}", f"{old} {NAME}"]
    stale += [f"{old}  ./{NAME}", f"{old}  out/{NAME}", f"SHA256  {old}  C:\\out\\{NAME}", f"{NAME} {old}"]
    kept = ["# Ours", f"SHA256 (mine.zip) = {old}", f"{old}  earlier/{NAME}", f"{old}  my {NAME}"]
    Path("out").mkdir()
    Path("out/SHA256SUMS").write_text("\n".join([*stale, *kept]), encoding="utf-8-sig", newline="\r\n")
    api.package("lib", targets=["linux-x64"], skip_smoke=True, out="out")
    names = (NAME, f"{NAME}.cdx.json")
    true = [f"{hashlib.sha256(Path('out', name).read_bytes()).hexdigest()}  {name}" for name in names]
    assert sorted(Path("out/SHA256SUMS").read_text().splitlines()) == sorted([*kept, *true])


def test_prune_removes_the_scratch_of_killed_runs_and_nothing_else(cli, lib, temporary):
    Path("a.zip").write_bytes(zipped({"liba.so": (lib / "libonnxruntime.so.1").read_bytes()}))
    theirs = ["multiep-notes/a", "multiep-abcd1234/a", f"multiep-scratch-{'0' * 12}/a", ".multiep-notes.lock"]
    write_files(temporary, dict.fromkeys(theirs, "mine"))
    before = set(temporary.rglob("*"))
    with scratch_folder() as busy:
        assert python("-c", KILLED, "open", "liba.so", 2, "inspect", "a.zip").returncode == -9
        (left,) = temporary.glob("*/liba.so")
        assert cli("cache", "prune", "--area", "scratch", "--dry-run", "--json").json["scratch"] == [str(left.parent)]
        assert left.exists()
        assert str(left.parent) in cli("cache", "prune", "--older-than", "30d").out
        assert busy.is_dir()
    assert set(temporary.rglob("*")) == before


@pytest.mark.network
def test_odd_names_stay_text_in_the_cmake_package_and_for_pkg_config(lib):
    need("pkg-config")
    names = ["libmy lib (1).so", 'lib[x]#"${HOME}.so']
    needed = [compile_library(lib / name) for name in names]
    compile_library(lib / "libonnxruntime.so.1", *needed, "-Wl,-rpath,$ORIGIN", code=CORE)
    write_files(lib, {"include/onnxruntime/a (b) #c/onnxruntime_c_api.h": ""})
    (folder,) = api.package("lib", targets=["linux-x64"], skip_smoke=True, out="out", formats=["none"]).folders
    script = """cmake_minimum_required(VERSION 3.20)
        project(a NONE)
        find_package(onnxruntime REQUIRED)
        get_target_property(include onnxruntime::onnxruntime INTERFACE_INCLUDE_DIRECTORIES)
        foreach(file IN LISTS onnxruntime_RUNTIME_LIBRARIES include)
          file(APPEND "${CMAKE_SOURCE_DIR}/listed" "${file}\\n")
        endforeach()"""
    write_files("app", {"CMakeLists.txt": script})
    ok(build_tool("cmake"), "-S", "app", "-B", "build", f"-Donnxruntime_DIR={folder}/lib/cmake/onnxruntime")
    listed = {Path(line).relative_to(folder).as_posix() for line in Path("app/listed").read_text().splitlines()}
    assert listed == {"libonnxruntime.so.1", *names, "include/onnxruntime/a (b) #c"}
    (flag,) = shlex.split(ok("pkg-config", "--cflags", folder / "lib/pkgconfig/libonnxruntime.pc"))
    assert Path(flag.removeprefix("-I"), "onnxruntime_c_api.h").is_file()

    compile_library(lib / "libonnxruntime.so.1", compile_library(lib / "lib[.so"), "-Wl,-rpath,$ORIGIN", code=CORE)
    with pytest.raises(UsageError, match="lone bracket"):
        api.package("lib", targets=["linux-x64"], skip_smoke=True, out="out")


def test_a_page_goes_through_a_link_or_a_pipe_and_replaces_neither(cli, lib):
    Path("link.html").symlink_to("real.html")
    assert cli("inspect", "lib", "--html", "link.html").code == 0
    assert Path("link.html").is_symlink()
    os.mkfifo("pipe")
    with os.fdopen(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)) as reader, ThreadPoolExecutor() as pool:
        os.set_blocking(reader.fileno(), True)
        with Path("pipe").open("w"):  # or the reader would meet the end before multiep begins
            read = pool.submit(reader.read)
            assert cli("inspect", "lib", "--html", "pipe").code == 0
        assert read.result() == Path("real.html").read_text()
    assert Path("pipe").is_fifo()


def test_a_pipe_as_an_input_tensor_or_a_pin_is_refused(cli):
    write_ort_pin("mine", "")
    for name in ("x.npy", "pins/ort/pipe.toml"):
        os.mkfifo(name)
    with pytest.raises(UsageError, match="not a regular file"):
        read_npy(Path("x.npy"))
    assert "not a regular file" in cli("plan", "linux-x64", "--ort", "pipe").err


def test_package_warns_of_a_core_that_changed_after_its_manifest(cli, lib):
    assert cli(*PACKAGE, "--format", "none").code == 0
    (made,) = Path("out").glob("onnxruntime-*")
    again = ("package", "--skip-smoke", str(made), "--target", "linux-x64", "--out", "again")
    assert "damaged" not in cli(*again).err
    with (made / "libonnxruntime.so.1").open("ab") as core:
        core.write(b"signature")
    result = cli(*again)
    assert (result.code, "is not as multiep wrote it" in result.err) == (0, True)
    patch_bytes(made / "libonnxruntime.so.1", "1.99.0", "1.25.9")
    result = cli(*again)
    assert (result.code, "is not the core that" in result.err) == (0, True)


def test_a_name_that_is_not_utf_8_cannot_go_into_a_package(cli, lib):
    write_files(lib, {"include/onnxruntime_c_api.h": "", "include/onnxruntime_\udce9.h": ""})
    result = cli(*PACKAGE)
    assert (result.code, "Rename that file" in result.err) == (2, True), result.err


def test_a_limit_on_file_sizes_and_a_deleted_working_folder_are_named(lib):
    def said(before, *words):
        start = f"import os, resource, sys; from multiep.cli.main import main; {before}; sys.exit(main())"
        return python("-c", start, *words).stderr

    assert "ulimit -f" in said("resource.setrlimit(resource.RLIMIT_FSIZE, (999, 999))", *PACKAGE)
    assert "working folder has been deleted" in said("os.mkdir('a'); os.chdir('a'); os.rmdir('../a')", "inspect")
