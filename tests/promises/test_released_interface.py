"""A program that follows the latest release's manual keeps working. Additions pass; a loss or a change fails."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import promised
import pytest
from helpers import need_linux_x64, needs_gcc
from promised import RELEASES, recorded
from schemas import assert_valid_output

from multiep import api, tasks
from multiep.audit.findings import SEVERITIES

COMMANDS = recorded("latest", "commands")
(LATEST,) = recorded("latest", "release")
READERS = ("settings-", "plugin-build")
# How a flag or an argument was given, and the ways that still take that.
WIDER = {
    "switch": ["switch"],
    "value": ["value"],
    "required": ["required", "value"],
    "1": ["1", "?", "+", "*"],
    "?": ["?", "*"],
    "+": ["+", "*"],
    "*": ["*"],
}


@pytest.fixture(autouse=True)
def home(tmp_path):
    with promised.working_in(tmp_path):
        yield tmp_path


def test_every_python_name_takes_its_keywords():
    lost = {
        name: sorted({*old} - {*promised.keywords(promised.public(name))})
        for name, old in recorded("latest", "python").items()
    }
    assert {name: keywords for name, keywords in lost.items() if keywords} == {}


@pytest.mark.parametrize(("kind", "code"), [("CheckError", 1), ("UsageError", 2), ("ToolError", 3)])
def test_an_error_has_its_message_its_fix_and_its_exit_code(kind, code):
    error = getattr(api, kind)("It broke.", "Mend it.")
    assert isinstance(error, api.MultiepError)
    assert (error.message, error.fix, error.exit_code) == ("It broke.", "Mend it.", code)


def test_the_manuals_declarations_can_be_planned(home):
    names = []
    Path("eps").mkdir()
    for text in recorded("latest", "declarations"):
        names.append(re.search(r'ExecutionProvider\(\s*name="(\w+)"', text)[1])
        Path("eps", f"{names[-1]}.py").write_text(text)
    command = [sys.executable, "-m", "multiep", "plan", "-".join(["linux-x64", *names]), "--json"]
    plan = json.loads(subprocess.check_output(command, env={**os.environ, "MULTIEP_EP_PATH": str(home / "eps")}))
    assert {word for word in plan["command"] if word.startswith("--use_acme")} == {f"--use_{name}" for name in names}


def _build():
    options = api.BuildOptions(sdks={"ccache": Path("fetch")})
    return api.build("linux-x64", ort="git", options=options, skip_smoke=True, offline=True)


CALLS = {
    "plan": lambda: api.plan("linux-x64"),
    "doctor": lambda: api.doctor("linux-x64", offline=True),
    "build": _build,
    "explain": lambda: api.explain("failed.log"),
    "bundle": lambda: api.bundle("linux-x64-openvino", ort="published", skip_smoke=True, offline=True),
    "inspect": lambda: api.inspect("stored/bundle"),
    "diff": lambda: api.diff("broken", "stored/build"),
    "smoke": lambda: api.smoke("stored/build"),
    "stack": lambda: api.stack(gpus=["8.6"], driver="570.26", os="linux"),
    "fetch": lambda: api.fetch("openvino/2025.9.1", out="here", platform="linux-x64", offline=True),
    "package": lambda: api.package("stored/build/linux-x64", targets=["linux-x64"], skip_smoke=True, offline=True),
    "matrix": api.matrix,
    "plugin_new": lambda: api.plugin_new("mul"),
    "plugin_build": lambda: api.plugin_build("project", offline=True),
    "plugin_devices": lambda: api.plugin_devices(["mine"], core=promised.compile_core(), offline=True),
    "plugin_run": lambda: api.plugin_run("failed.log", ["mine"], core=promised.compile_core(), offline=True),
    "plugin_check": lambda: api.plugin_check("mine", orts=["published"], offline=True),
    "pins_list": api.pins_list,
    "pins_fetch": lambda: api.pins_fetch("ninja/0.1", platform="linux-x64", offline=True),
    "pins_check": lambda: api.pins_check("ninja", offline=True),
    "pins_add": lambda: api.pins_add("main", repo="fork", like="git"),
    "cache_show": api.cache_show,
    "cache_prune": lambda: api.cache_prune(older_than=3600, dry_run=True),
    "plugin_package": lambda: api.plugin_package("mine", platform="linux-x64", offline=True),
}


@needs_gcc
@pytest.mark.parametrize("name", CALLS)
def test_a_result_has_its_methods(name, home):
    promised.restore_release(LATEST, home, git=name in ("build", "pins_add"))
    result = CALLS[name]()
    assert isinstance(result.to_text(), str)
    assert result.to_json().get("schema") == (None if name == "matrix" else 1)
    if name in ("inspect", "smoke", "stack"):
        assert result.ok is result.to_json()["ok"]
    if name == "inspect":
        assert "<html" in result.to_html()


def test_every_flag_is_given_as_it_was():
    faults = []
    for command, old in recorded("latest", "flags").items():
        new = promised.flags()[command]
        faults += [f"{command}: {flag} has changed" for flag, kind in old.items() if new.get(flag) not in WIDER[kind]]
        faults += [f"{command} now needs {flag}" for flag in new.keys() - old if new[flag] in ("required", "1", "+")]
    assert faults == []


@pytest.mark.parametrize(
    ("release", "name"),
    # Those that read a stored multiep.toml or plugin.toml run among the files of every release.
    [(each, name) for name in COMMANDS for each in RELEASES if each == LATEST or name.startswith(READERS)],
)
def test_a_command_keeps_its_exit_code_and_its_json(release, name, home):
    old = COMMANDS[name]
    if old.get("linux"):
        need_linux_x64("g++", "git")
    words = old["line"].split()
    cache, outputs = "--offline" in words or words[0] == "cache", "stored/" in old["line"]
    promised.restore_release(release, home, cache=cache, outputs=outputs, git="git" in words)
    done = promised.run_recorded(old)
    assert done.code == old["exit"], f"multiep {old['line']}: {done}"
    faults = promised.lost_keys(old["keys"], done.json)
    faults += [f"nothing is {each}" for each in promised.unseen(old.get("shows", ()), done.json)]
    assert not faults, f"multiep {old['line']}: {'; '.join(faults)}\n{done}"
    assert done.json.get("schema") == (1 if "schema" in old["keys"] else None)
    assert_valid_output(words, done.json)


@pytest.mark.parametrize("flag", ["--version", "--help"])
def test_the_module_runs_as_a_program(flag):
    assert "multiep" in subprocess.check_output([sys.executable, "-m", "multiep", flag], text=True)


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_an_interrupted_command_exits_130():
    with subprocess.Popen([sys.executable, "-m", "multiep", "explain", "-"], stdin=subprocess.PIPE) as child:
        child.stdin.write(b"a line\n" * 200_000)  # more than a pipe holds, so the command has begun to read
        child.stdin.flush()
        child.terminate()
        child.communicate(timeout=60)
    assert child.returncode == 130


def test_every_finding_keeps_its_code_and_its_severity():
    old = recorded("latest", "findings")
    assert {code: SEVERITIES.get(code) for code in old} == old


def test_every_command_is_a_task():
    assert {command.split()[0] for command in recorded("latest", "flags")} <= set(tasks.collection().task_names)


def test_an_unlisted_session_runs_with_its_flags_and_its_exit_code(home):
    (home / "noxfile.py").write_text("from multiep.sessions import register\nregister([])\n")
    command = [sys.executable, "-m", "nox", "-s", "bundle-linux-arm64", "--", "--offline"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 3, done.stderr
