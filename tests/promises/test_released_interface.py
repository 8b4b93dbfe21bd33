"""A program that was written against a release keeps working. Additions pass; a loss or a change fails."""

import subprocess
import sys
from pathlib import Path

import promised
import pytest
from helpers import need_linux_x64, needs_gcc
from promised import RELEASES, recorded
from schemas import assert_valid_output

from multiep import api, tasks

each_release = pytest.mark.parametrize("release", RELEASES)


def entries(name):
    cases = [(release, key, value) for release in RELEASES for key, value in recorded(release, name).items()]
    return pytest.mark.parametrize(("release", "name", "old"), cases, ids=[f"{each[0]}-{each[1]}" for each in cases])


@pytest.fixture(autouse=True)
def home(tmp_path):
    with promised.working_in(tmp_path):
        yield tmp_path


def broken_calls(old, new):
    """Says why a call that fitted the old parameters may not fit the new ones, or may mean something else."""

    def parsed(described):
        parts = (each.partition(" ") for each in described)
        return {rest.partition("=")[0]: (kind, rest.partition("=")[2]) for kind, _, rest in parts}

    before, after = parsed(old), parsed(new)
    for place, (name, (kind, default)) in enumerate(before.items()):
        if name not in after:
            yield f"{name} is gone"
            continue
        if after[name][0] != kind and (kind, after[name][0]) != ("KEYWORD_ONLY", "POSITIONAL_OR_KEYWORD"):
            yield f"{name} was {kind} and is {after[name][0]}"
        if "POSITIONAL" in kind and list(after).index(name) != place:
            yield f"{name} is no longer argument {place + 1}"
        if default and after[name][1] != default:
            yield f"the default of {name} was {default} and is {after[name][1] or 'gone'}"
    for name, (kind, default) in after.items():
        if name not in before and not default and not kind.startswith("VAR_"):
            yield f"{name} is new and has no default"


def test_a_release_is_recorded():
    assert "1cd825b" in RELEASES


@entries("python")
def test_a_python_name_takes_the_same_calls(release, name, old):
    new = promised.describe(promised.public(name))
    faults = list(broken_calls(old.get("parameters", ()), new.get("parameters", ())))
    # `register` may list more sessions by default. The test of the sessions' names sees a loss.
    faults = [each for each in faults if not each.startswith("the default of listed ")]
    for key in ("bases", "members"):
        faults += [f"{each} is gone from its {key}" for each in old.get(key, ()) if each not in new.get(key, ())]
    for method, described in old.get("methods", {}).items():
        faults += [f"{method}: {each}" for each in broken_calls(described, new["methods"].get(method, ()))]
    assert not faults, f"{name}: {'; '.join(faults)}"
    assert new.get("exit_code") == old.get("exit_code")


@pytest.mark.parametrize("kind", ["MultiepError", "CheckError", "UsageError", "ToolError"])
def test_an_error_has_its_message_and_its_fix(kind):
    error = getattr(api, kind)("It broke.", "Mend it.")
    assert (error.message, error.fix) == ("It broke.", "Mend it.")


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
    "plugin_package": lambda: api.plugin_package("mine", platform="linux-x64", offline=True),
}


@needs_gcc
@pytest.mark.parametrize("name", CALLS)
def test_a_result_has_its_methods(name, home):
    promised.restore_release("1cd825b", home, git=name == "build")
    result = CALLS[name]()
    assert isinstance(result.to_text(), str)
    assert result.to_json().get("schema") == (None if name == "matrix" else 1)
    if name in ("inspect", "smoke", "stack"):
        assert result.ok is result.to_json()["ok"]
    if name == "inspect":
        assert "<html" in result.to_html()


@each_release
def test_every_flag_parses(release):
    parser, refused = promised.command_parser(), []
    for line in recorded(release, "flags"):
        try:
            parser.parse_args(line.split())
        except (api.UsageError, SystemExit) as error:
            refused.append(f"multiep {line}: {error}")
    assert not refused, "\n".join(refused)


@entries("commands")
def test_a_command_keeps_its_exit_code_and_its_json(release, name, old, home):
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


@each_release
def test_every_finding_keeps_its_code_and_its_severity(release):
    old, new = recorded(release, "findings"), promised.finding_severities()
    assert {code: new.get(code) for code in old} == old


@each_release
def test_explain_gives_each_log_the_same_code(release):
    found = {}
    for code, log in recorded(release, "signatures").items():
        Path("a.log").write_text(f"{log}\n", encoding="utf-8")
        found[code] = [each["code"] for each in api.explain("a.log").to_json()["causes"]]
    assert {code: causes for code, causes in found.items() if code not in causes} == {}


@each_release
def test_the_sessions_and_tasks_keep_their_names(release, home):
    old, own = recorded(release, "fronts"), home / "noxfile.py"
    own.write_text("from multiep.sessions import register\nregister()\n")
    for key, noxfile in (("registered", own), ("checkout", promised.HERE.parents[1] / "noxfile.py")):
        assert set(old[key]) <= set(promised.sessions_of(noxfile))
    assert set(old["tasks"]) <= set(tasks.collection().task_names)


def test_an_unlisted_session_runs_with_its_flags_and_its_exit_code(home):
    (home / "noxfile.py").write_text("from multiep.sessions import register\nregister([])\n")
    done = promised.nox(home / "noxfile.py", "-s", "bundle-linux-arm64", "--", "--offline")
    assert done.code == 3, str(done)
