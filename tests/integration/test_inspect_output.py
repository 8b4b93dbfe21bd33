"""Text, the tree, the page, waivers and `diff`."""

import shutil
from html.parser import HTMLParser
from pathlib import Path

import pytest
from helpers import RUNPATH, compile_library, found
from real_packages import archive, files, link_into, unpacked

from multiep.audit.criteria import Criteria
from multiep.audit.findings import Finding
from multiep.audit.report import verdict
from multiep.audit.results import Results
from multiep.nvidia.gpus import coverage, parse_driver, parse_gpu

EXECSTACK = "-Wl,-z,execstack"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.texts = set(), set(), []
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.texts.append(data)


@pytest.mark.network
def test_the_order_of_the_report(cli, reference):
    (reference / "cudnn_heuristic64_9.dll").unlink()
    result = cli("inspect", reference, "--tree", "--html", "out/report.html")
    marks = ["FAILED", "error [missing-runtime-library]", "Fix:", "ONNX Runtime 1.26.0 for win-x64", "must supply"]
    places = [result.out.index(mark) for mark in marks]
    assert (result.code, places[0], places) == (1, 0, sorted(places))
    assert "\n        cudnn_heuristic64_9.dll  [MISSING, opened at run time]\n" in result.out

    page = Page("out/report.html")
    assert {"svg", "path", "table"} <= page.tags
    assert not page.attributes & {"src", "href"}
    row = page.texts.index("All together")
    assert " ".join(page.texts[row + 1 : row + 13]) == "no SASS no SASS no SASS no SASS SASS PTX PTX PTX"
    assert "674.7 MB" in page.texts


def test_names_stay_text_in_the_page_and_on_the_terminal(cli, tmp_path):
    name = '<script onload="a">&amp;\x1b[2J\udcff.so'
    leaf = compile_library(tmp_path / "app" / name, EXECSTACK)
    compile_library(tmp_path / "app/libtop.so", leaf)
    result, page = cli("inspect", "app", "--html", "a.html"), Page("a.html")
    assert result.code == 1, result.err
    assert "\x1b" not in result.out
    assert "script" not in page.tags
    assert "onload" not in page.attributes
    assert '<script onload="a">&amp;\\x1b[2J\\udcff.so' in page.texts


def test_libraries_that_need_each_other_are_drawn_and_listed_once(cli, tmp_path):
    first = compile_library(tmp_path / "libfirst.so")
    compile_library(first, compile_library(tmp_path / "libsecond.so", first, f"{RUNPATH}$ORIGIN"), f"{RUNPATH}$ORIGIN")
    result = cli("inspect", ".", "--tree", "--html", "a.html")
    assert result.code == 0, result.err
    assert result.out.count("libfirst.so") == 2
    assert "svg" in Page("a.html").tags


def test_waivers_by_code_and_file(cli, tmp_path):
    for name in ("a/libOne[1].so", "a/libtwo.so", "b/libtwo.so"):
        compile_library(tmp_path / name, EXECSTACK)

    def left(*words):
        return [each["file"] for each in cli("inspect", ".", "--json", *words).json["findings"]]

    assert left("--ignore", "executable-stack:libOne[1].so") == ["a/libtwo.so", "b/libtwo.so"]
    assert left("--ignore", "executable-stack:a\\*,missing-symbol") == ["b/libtwo.so"]
    assert len(left("--ignore", "executable-stack:two.so")) == 3
    Path("multiep.toml").write_text('[[waivers]]\ncode = "executable-stack"\nfile = "libtwo.so"\nreason = "Old glibc."')
    assert left() == ["a/libOne[1].so"]
    assert left("--ignore", "executable-stack:lib*") == []


def test_floors_come_from_the_settings_unless_a_flag_says_otherwise(tmp_path):
    compile_library(tmp_path / "liba.so", code="void *dlopen(); void *answer() { return dlopen(); }")
    Path("multiep.toml").write_text('[floors]\nglibc = "2.28"')
    assert (found("."), found(".", floors={"glibc": "2.34"})) == ([("floor-exceeded", "liba.so")], [])


@pytest.mark.parametrize(
    ("words", "settings", "cause"),
    [
        (["--gpu", "Radeon 9700"], "", "not a compute capability"),
        (["--gpu", "8"], "", "not a compute capability"),
        (["--driver", "new"], "", "not an NVIDIA driver version"),
        (["--floor", "musl=1.2"], "", "Choose from: glibc"),
        (["--floor", "glibc=two"], "", "not a version"),
        (["--html", "."], "", "is a folder"),
        ([], '[[waivers]]\ncode = "exec-stack"', "In multiep.toml: 'exec-stack' is not a finding code"),
        ([], "[floors]\nglibc = 2.30", "Expected `str`, got `float`"),
    ],
)
def test_bad_options(cli, words, settings, cause):
    Path("multiep.toml").write_text(settings)
    result = cli("inspect", ".", *words)
    assert result.code == 2, result.err
    assert cause in result.err


def test_gpus_and_drivers_as_users_write_them():
    assert [parse_gpu(text) for text in ("8.6", "86", "SM_86", "12.0", "120", "sm_90a")] == [86, 86, 86, 120, 120, 90]
    assert [parse_driver(text) for text in ("570.86.15", "R550", "12.4", "31.0.15.5161")] == [
        "570.86.15",
        "550",
        "550",
        "551.61",
    ]


@pytest.mark.parametrize(
    ("sass", "ptx", "runs"),
    [
        (["80"], [], {80: "sass", 89: "sass"}),
        (["90a"], ["90a"], {90: "sass"}),
        (["100f"], ["100f"], {100: "sass", 103: "sass"}),
        (["89"], ["90"], {89: "sass", 90: "ptx", 100: "ptx", 103: "ptx", 120: "ptx"}),
    ],
)
def test_which_code_runs_where(sass, ptx, runs):
    assert {sm: how for sm in (75, 80, 89, 90, 100, 103, 120) if (how := coverage(sm, sass, ptx))} == runs


@pytest.mark.network
def test_diff_of_two_releases(cli):
    result = cli("diff", unpacked("gpu-win-1.18"), unpacked("gpu-win"), "--json")
    changed = {Path(each["path"]).name: each for each in result.json["files"]}
    cuda = changed["onnxruntime_providers_cuda.dll"]["changes"]
    assert (result.code, result.json["same"], changed["onnxruntime.dll"]["state"]) == (0, False, "added")
    assert cuda["version"] == {"old": "1.18.1", "new": "1.26 (8c546c3)"}
    assert cuda["sass"] == {"added": ["86", "89"], "removed": ["60", "70", "80"]}
    assert cuda["exports"] == {"added": ["CreateEpFactories", "ReleaseEpFactory"], "removed": []}
    assert "cudnn64_9.dll" in cuda["imports"]["added"]
    assert "cudnn64_8.dll" in cuda["imports"]["removed"]


@pytest.mark.network
def test_diff_pairs_files_whose_names_hold_versions(cli, tmp_path):
    old, new = (link_into(tmp_path / name, files(name, "libonnxruntime*")) for name in ("cpu-linux", "migraphx"))
    text = cli("diff", old, new).out
    assert text.startswith("Different (added: 1, removed: 0, changed: 2, unchanged: 0)")
    assert "changed libonnxruntime.so.1.26.0 -> libonnxruntime.so.1.27.1" in text
    assert "  glibc: 2.27 -> 2.34" in text


@pytest.mark.network
def test_diff_of_an_archive_and_its_folder(cli, tmp_path):
    shutil.unpack_archive(archive("cpu-win"), "a", "zip")
    assert cli("diff", archive("cpu-win"), "a").out.startswith("The same (")
    assert cli("diff", "a", shutil.make_archive("b", "tar", ".", "a")).out.startswith("The same (")
    assert cli("diff", "a", "absent").code == 2


def test_the_verdict_does_not_condemn_every_gpu_for_the_fault_of_one():
    failed = (Finding.of("no-gpu-code", "a.dll", "It has no code for SM 75.", ""),)
    one, two = (
        verdict(Results(path=Path(), criteria=Criteria(gpus=gpus), findings=failed)) for gpus in ([75], [75, 86])
    )
    assert "will not run on SM 75" in one
    assert "will not run on at least one of SM 75" in two
