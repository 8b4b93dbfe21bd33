"""What `inspect` and `diff` must never do unasked: overwrite a file, pass over a link, or suggest a harmful command."""

import os
import re
import shutil
import tarfile
from pathlib import Path

import pytest
from helpers import compile_dll, compile_library, found, need, need_linux_x64, ok, snapshot, write_files, zipped

from multiep import api
from multiep.core.paths import cache_root
from multiep.pins.cache import Cache
from multiep.pins.store import PinStore

CORE = 'const char *OrtGetApiBase(int n) { return n ? "1.32.0" : "%s"; }'
PROVIDER = "libonnxruntime_providers_cuda.so"


@pytest.fixture
def app():
    return compile_library(Path("app/libonnxruntime.so"), code=CORE % "").parent


def truncated(path):
    path.write_bytes(compile_library(path).read_bytes()[:3000])
    return path


def tarred(folder, name="app.tar"):
    with tarfile.open(name, "w") as archive:
        archive.add(folder)
    return Path(name)


@pytest.mark.parametrize(
    "words",
    [
        "a.zip --html a.zip",
        "a.zip --html ./app/../a.zip",
        "a.zip --html soft.html",
        "a.zip --html hard.html",
        "soft.zip --html a.zip",
        "app --html a.zip",
        "app --html soft.html",
        "app --html notes.txt",
        "app --html app/libonnxruntime.so",
        "app --html app/index.html",
        "app --html notes.txt/report.html",
        "app --model m.onnx --html m.onnx",
        "--html a.zip",
    ],
)
def test_the_page_replaces_no_input_and_no_file_of_another_kind(cli, app, words):
    shutil.copytree(app, "outputs")
    Path("a.zip").write_bytes(zipped({"libonnxruntime.so": (app / "libonnxruntime.so").read_bytes()}))
    write_files(".", {"notes.txt": "mine", "app/index.html": "<!doctype html>mine", "m.onnx": "model"})
    Path("soft.html").symlink_to("a.zip")
    Path("soft.zip").symlink_to("a.zip")
    os.link("a.zip", "hard.html")
    before = snapshot(Path())
    result = cli("inspect", *words.split())
    assert (result.code, snapshot(Path())) == (2, before)
    assert "Choose another --html." in result.err


@pytest.mark.parametrize("page", ["report.html", "app/report.html", "report", "empty", "old.html"])
def test_the_page_replaces_its_own_kind(cli, app, page):
    write_files(".", {"empty": "", "old.html": "<p>An earlier page"})
    for _ in range(2):
        assert cli("inspect", app, "--html", page).code == 0
        assert "libonnxruntime.so" in Path(page).read_text()


@pytest.mark.parametrize("out", ["a.zip", "a.zip/below", "dangling"])
@pytest.mark.parametrize(
    "command", ["fetch cu12 --accept-license nvidia --offline", "plugin new b", "plugin build a --offline"]
)
def test_an_output_folder_may_not_be_a_file(cli, command, out):
    need("gcc")
    api.plugin_new("a")
    Path("a.zip").write_bytes(b"mine")
    Path("dangling").symlink_to("nowhere")
    result = cli(*command.split(), "--out", out)
    assert (result.code, Path("a.zip").read_bytes()) == (2, b"mine")
    assert "is not a folder.\nChoose another --out." in result.err


@pytest.mark.parametrize("command", ["plan", "doctor", "build"])
def test_a_build_folder_may_not_be_a_file(cli, command):
    need_linux_x64()
    Path("a.zip").write_bytes(b"mine")
    result = cli(command, "linux-x64", "--build-dir", "a.zip", "--offline")
    assert (result.code, Path("a.zip").read_bytes()) == (2, b"mine")
    assert "is not a folder.\nChoose another --build-dir." in result.err


def test_a_linked_folder_is_audited(cli, app):
    truncated(Path("elsewhere", PROVIDER))
    (app / "lib").symlink_to("../elsewhere")
    assert found(app) == [("damaged-file", f"lib/{PROVIDER}")]
    assert cli("inspect", app).code == 1


def test_each_linked_folder_is_audited_once_whatever_the_loops(app):
    compile_library(Path("one/deep/liba.so.1"))
    compile_library(Path("two/libb.so"))
    links = {
        "app/a": "../one/deep",
        "app/b": "../one",
        "app/c": "../one",
        "app/self": ".",
        "one/deep/liba.so": "liba.so.1",
        "one/on": "../two",
        "two/back": "../one",
        "two/home": "../app",
    }
    for link, target in links.items():
        Path(link).symlink_to(target)
    assert list(api.inspect(app).files) == ["a/liba.so.1", "b/on/libb.so", "libonnxruntime.so"]
    assert found(app) == [("external-link", "a"), ("external-link", "b"), ("external-link", "b/on")]


@pytest.mark.parametrize(
    ("target", "reason"),
    [("../gone", "does not exist"), ("lib", "run in a circle"), ("..", "holds the audited folder"), ("/", "holds the")],
)
def test_a_link_that_cannot_be_followed_is_reported(cli, app, target, reason):
    (app / "lib").symlink_to(target)
    assert found(app) == [("not-checked", "lib")]
    assert reason in cli("inspect", app).out


@pytest.mark.parametrize("link", ["lib", "onnxruntime_providers_cuda.dll", "more.zip"])
@pytest.mark.parametrize("target", ["../../elsewhere", "/opt/elsewhere"])
def test_a_link_out_of_an_archive_is_reported(cli, app, link, target):
    (app / link).symlink_to(target)
    archive = tarred(app)
    assert found(archive) == [("not-checked", f"app/{link}")]
    assert found(tarred(archive, "outer.tar")) == [("not-checked", f"app.tar!/app/{link}")]
    assert [each["file"] for each in cli("diff", archive, archive, "--json").json["not_checked"]] == [f"app/{link}"]


def test_an_environments_links_are_followed_to_what_uses_onnx_runtime():
    core = compile_library(Path("store/libonnxruntime.so"), code=CORE % "")
    user = compile_library(Path("store/libuser.so"), core)
    write_files("site", {"a-1.dist-info/METADATA": "", "b-1.dist-info/METADATA": "", "a/__init__.py": ""})
    Path("site/a/libuser.so").symlink_to(user.resolve())
    assert ("missing-dependency", "a/libuser.so") in found("site")


def test_diff_compares_what_lies_behind_a_link(cli, app):
    shutil.copytree(app, "new")
    compile_library(Path("one/liba.so"))
    compile_library(Path("two/liba.so"), code="int other(void) { return 1; }")
    for side, target in (("app", "one"), ("new", "two")):
        Path(side, "lib").symlink_to(f"../{target}")
    assert cli("diff", app, "new", "--json").json["lost_callers"] == ["those that call answer in liba.so"]


def record(*paths):
    return "".join(f"{path},sha256={'A' * 42}{digit},1\n" for path, digit in paths)


@pytest.mark.parametrize("odd", [";echo HI", "$(echo HI)", " 'a' \"b\"", "|echo HI>x", "\\", "&&echo HI #"])
@pytest.mark.parametrize("fault", ["module gone", "library gone", "overlap"])
def test_a_distributions_name_stays_text_in_the_suggested_commands(cli, fault, odd):
    need("sh")
    module = "onnxruntime/capi/onnxruntime_pybind11_state.so"
    needed = compile_library(Path("libneeded.so"))
    compile_library(Path("site", module), *[needed] * (fault == "library gone"), code=CORE % "")
    listed = {"module gone": module.replace(".so", ".abi3.so"), "library gone": "onnxruntime/capi/libneeded.so"}
    files = {f"onnxruntime{odd}-1.26.0{odd}.dist-info/RECORD": record((module, "A"), (listed.get(fault, "a.so"), "A"))}
    write_files("site", files | {"other-1.dist-info/RECORD": record((module, "Q")) if fault == "overlap" else ""})
    fixes = " ".join(finding["fix"] for finding in cli("inspect", "site", "--json").json["findings"])
    commands = re.findall(r"`(pip .*?)`", fixes)
    printed = [ok("sh", "-c", f'pip() {{ printf "%s\\n" "$@"; }}; {line}').splitlines() for line in commands]
    assert printed[-1][-1] == f"onnxruntime{odd.lower()}==1.26.0{odd}"
    assert fault != "overlap" or printed[0] == ["uninstall", "-y", f"onnxruntime{odd.lower()}", "other"]


def test_a_windows_environment_gets_a_command_for_windows_and_a_name_is_no_flag():
    compile_dll(Path("site/onnxruntime/capi/onnxruntime.dll"), code=CORE % "")
    write_files("site", {"_r-1&$x.dist-info/RECORD": record(("onnxruntime/capi/onnxruntime_pybind11_state.pyd", "A"))})
    fixes = [finding.fix for finding in api.inspect("site").findings if finding.code == "missing-core"]
    assert fixes == ['Run `pip install --force-reinstall --no-deps -- "-r==1&`$x"`.']


def test_diff_tells_of_telemetry(cli, app):
    compile_library(Path("new/libonnxruntime.so"), code=CORE % "https://eu.events.data.microsoft.com/1")
    assert "Telemetry: new in this one, usage data goes to eu.events.data" in cli("diff", app, "new").out
    assert "Telemetry: as in the old one" in cli("diff", "new", "new").out
    (core,) = cli("diff", app, "new", "--json").json["telemetry"]
    assert (core["file"], core["address"]) == ("libonnxruntime.so", "eu.events.data.microsoft.com")
    assert cli("diff", "new", app, "--json").json["telemetry"] == []


def test_diff_puts_the_verdict_first_and_sums_up_other_files(cli, app):
    compile_library(app / "liba.so")
    compile_library(Path("new/libonnxruntime.so"), code=CORE % "")
    for side in ("app", "new"):
        write_files(side, {"z/LICENSE": side, **{f"{number}.py": side for number in range(100)}})
    lines = cli("diff", app, "new").out.splitlines()
    assert lines[1:3] == ["Verdict: some callers are lost.", "  lost callers: those that link against or open liba.so"]
    assert len(lines) < 10
    assert lines[-1].startswith("  changed: z/LICENSE, 0.py")
    assert len(cli("diff", app, "new", "--json").json["files"]) == 102


@pytest.mark.network
def test_diff_of_two_gpu_wheels_says_each_thing_once(cli):
    published = (PinStore().ort(name).published for name in ("1.26.0", "1.32.0"))
    wheels = [next(each for each in found if re.search("_gpu.*x86_64", each.download.location)) for found in published]
    lines = cli("diff", *(Cache(cache_root()).fetch(wheel.download) for wheel in wheels)).out.splitlines()
    assert lines[:10].count("  lost machines: those without CUDA 13") == 1
    assert any("mobile.events.data.microsoft.com" in line for line in lines[:10])
    assert len(lines) < 50


@pytest.mark.network
@pytest.mark.parametrize(("ort", "sends"), [("1.26.0", False), ("1.32.0", True)])
def test_whoever_packages_a_core_is_told_of_its_telemetry(cli, ort, sends):
    flags = ("--format", "none", "--telemetry", "allow", "--quiet", "--json")
    bundled = cli("bundle", "linux-x64", "--ort", ort, *flags)
    packaged = cli("package", "outputs/linux-x64", "--target", "linux-x64", *flags)
    for result in (bundled, packaged):
        assert ("ORT_DISABLE_TELEMETRY=1" in result.err) == sends
        assert [core["address"] for core in result.json["telemetry"]] == ["mobile.events.data.microsoft.com"] * sends


@pytest.mark.network
def test_a_folder_is_not_packaged_in_its_own_place(cli, libraries):
    flags = ("--target", "linux-x64", "--format", "none", "--out", "out", "--json")
    (folder,) = cli("package", libraries("linux-x64"), *flags).json["folders"]
    result = cli("package", folder, *flags)
    assert (result.code, "would overwrite the input" in result.err) == (2, True)


def test_a_library_that_its_wheel_does_not_record_is_audited():
    compile_library(Path("site/a/libonnxruntime.so"), code=CORE % "")
    write_files("site", {"a-1.dist-info/RECORD": record(("a/libother.so", "A"))})
    assert found("site") == []
