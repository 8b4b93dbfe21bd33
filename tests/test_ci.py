"""The CI matrix and the workflows that use it."""

import json
import os
import re
import sys
from pathlib import Path

import prepare_runner
import pytest
from real_packages import conda_tools
from rigs import ROOT, need_linux_x64, ok, run

from multiep import api, registry

WORKFLOWS = sorted((ROOT / ".github/workflows").glob("*.yml"))


def test_nox_accepts_every_session_of_the_matrix(cli):
    matrix = cli("matrix").json
    sessions = [row["session"] for row in matrix["include"]]
    assert (list(matrix), "build-win-x64-cuda-dml" in sessions) == (["include"], True)
    assert {f"build-{name}" for name in registry.platforms()} < set(sessions)
    listed = json.loads(ok(sys.executable, "-m", "nox", "-f", ROOT / "noxfile.py", "--list", "--json", "-s", *sessions))
    assert sorted(each["session"] for each in listed) == sorted(sessions)
    assert [api.plan(row["target"]).target.name for row in matrix["include"]] == [each[6:] for each in sessions]


def test_targets_and_the_runner_can_be_chosen(cli):
    Path("multiep.toml").write_text('[ci]\ntargets = ["linux-x64-trt", "win-x64"]')
    assert [(row["target"], row["cuda"]) for row in cli("matrix", "--", "").json["include"]] == [
        ("linux-x64-tensorrt", True),
        ("win-x64", False),
    ]
    (row,) = cli("matrix", '--runner=big "one"', "--", "win-x64-DML-cuda, win-x64-cuda-dml").json["include"]
    assert (row["session"], row["runner"]) == ("build-win-x64-cuda-dml", 'big "one"')
    assert cli("matrix", "win-x64-coreml").code == 2


@pytest.mark.network
def test_actionlint():
    need_linux_x64()
    tools = conda_tools("actionlint", "shellcheck") / "bin"
    done = run(tools / "actionlint", "-shellcheck", tools / "shellcheck", *WORKFLOWS, cwd=ROOT)
    assert (len(WORKFLOWS), done.returncode, done.stdout) == (4, 0, "")


def test_no_script_has_an_expression_in_it():
    scripts = [
        each[0] for path in WORKFLOWS for each in re.findall(r"( +(?:- )?run: .*\n( {10,}.*\n)*)", path.read_text())
    ]
    assert len(scripts) > 15
    assert [each for each in scripts if "${{" in each.partition("env:")[0]] == []


@pytest.mark.network
def test_a_runner_gets_the_sdks_that_it_lacks(tmp_path, monkeypatch):
    need_linux_x64()
    plan = api.plan("linux-x64-openvino").to_json()
    plan["sdks"] = [{**plan["sdks"][0], "folder": None}, {"name": "cuda", "version": "12.8.1", "folder": None}]
    Path("plan.json").write_text(json.dumps(plan))
    for name in ("GITHUB_ENV", "GITHUB_OUTPUT"):
        monkeypatch.setenv(name, name)
    prepare_runner.main("plan.json", "sdks")
    monkeypatch.setenv(*Path("GITHUB_ENV").read_text().strip().split("="))
    assert api.plan("linux-x64-openvino").to_json()["sdks"][0]["folder"] == os.path.realpath("sdks/openvino/openvino")
    assert Path("GITHUB_OUTPUT").read_text() == "cuda=12.8.1\n"
