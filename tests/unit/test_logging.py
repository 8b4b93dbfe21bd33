"""Progress, warnings and details, on the command line and for callers of the api."""

import json
import logging
import os
import sys
from pathlib import Path

import pytest
from helpers import ROOT, run

from multiep import api
from multiep.core import console

WARNS = ["plan", "osx-arm64" if sys.platform != "darwin" else "win-x64", "--source", "tree"]
SAYS_ALL = "from multiep.core import console; console.debug('a'); console.step('b 5%'); console.warn('c')"
HEAVY = {"cyclonedx", "elftools", "git", "macholib", "numpy", "onnx", "pefile", "py7zr", "rattler", "requests", "rich"}


def python(*words):
    return run(sys.executable, *words, env={**os.environ, "PYTHONPATH": str(ROOT / "src")})


def test_quiet_drops_progress_and_keeps_results_and_warnings(cli):
    Path("lib").mkdir()
    Path("lib/a.dll").write_bytes(b"MZ")
    usual, quiet = (cli("inspect", "lib", "--html", "a.html", *flags) for flags in ([], ["-q"]))
    assert "Wrote" in usual.err
    assert quiet.err == ""
    assert quiet.out == usual.out
    assert cli(*WARNS, "-q").err.startswith("warning: this plan is for another host")


def test_verbose_names_the_files_read_and_leaves_the_json_alone(cli):
    Path("multiep.toml").write_text("")
    loud = cli(*WARNS, "-v", "--json")
    assert loud.err.count(f"debug: Reading {Path.cwd() / 'multiep.toml'}\n") == 1, loud.err
    assert json.loads(loud.out)["target"] == WARNS[1]
    assert "debug:" not in cli(*WARNS).err


@pytest.mark.parametrize(
    "address",
    [
        "https://me:secret@h/x",
        "https://me:p@ secret@h/x",
        "https://me:secret/w@h/x",
        "redis://:secret@h",
        "https://h/x?token=secret",
    ],
)
def test_verbose_names_each_program_and_no_secret(capsys, address):
    with console.printing(logging.DEBUG):
        run(sys.executable, "-S", "-c", "pass", address)
    run(sys.executable, "-S", "-c", "'later'")
    shown = capsys.readouterr().err
    assert shown.count("debug: Running") == 1, shown
    assert "-c pass" in shown
    assert "://h" in shown
    assert "secret" not in shown


@pytest.mark.parametrize(
    ("setup", "printed"),
    [
        ("pass", "b 5%\nwarning: c\n"),
        ("logging.getLogger('multiep').setLevel(logging.ERROR)", ""),
        ("logging.getLogger('multiep').setLevel(logging.DEBUG)", "debug: a\nb 5%\nwarning: c\n"),
        ("logging.basicConfig(level=logging.INFO)", "INFO:multiep:b 5%\nWARNING:multiep:c\n"),
    ],
)
def test_what_a_python_caller_sees(setup, printed):
    assert python("-c", f"import logging; {setup}; {SAYS_ALL}").stderr == printed


def test_a_caller_captures_the_warnings_of_the_api(caplog, capsys, monkeypatch):
    monkeypatch.setattr(logging.getLogger("multiep"), "handlers", [caplog.handler])
    api.plan(WARNS[1], options=api.BuildOptions(source=Path("tree")))
    assert [(record.name, record.levelname) for record in caplog.records] == [("multiep", "WARNING")]
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("flag", ["-q", "-v"])
def test_nox_passes_the_flags_on_and_prints_each_line_once(flag):
    Path("noxfile.py").write_text("from multiep.sessions import register\nregister([])\n")
    done = python("-m", "nox", "-s", "bundle-linux-arm64", "--", "--offline", flag)
    assert done.returncode == 3, done.stderr
    assert "multiep >" not in done.stderr
    assert ("debug: Reading" in done.stderr) == (flag == "-v"), done.stderr


def test_invoke_passes_the_flags_on():
    assert "debug: Reading" in python("-m", "invoke", "-r", ROOT, *WARNS, "-v").stderr


@pytest.mark.parametrize(
    ("code", "more"),
    [
        ("from multiep.cli.main import main; assert not main(['plan', 'win-x64-cuda', '--format', '7z'])", "nox"),
        ("import multiep.sessions", "msgspec"),
    ],
)
def test_planning_and_listing_sessions_import_no_heavy_library(code, more):
    done = python("-c", f"import sys; {code}; print(*sys.modules, file=sys.stderr)")
    assert done.returncode == 0, done.stderr
    assert not set(done.stderr.split()) & {*HEAVY, more}
