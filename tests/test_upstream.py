"""The real ONNX Runtime 1.21.0 source: its CMake, its argument parser and its C header."""

import json
import re
import sys
from pathlib import Path

import pytest
from rigs import need_linux_x64, ok

from multiep import api, registry
from multiep.host import Host
from multiep.pins.store import PinStore
from multiep.plan.build import plan_build
from multiep.smoke.ortapi import SLOTS
from multiep.target import legal_targets

pytestmark = pytest.mark.network

PARSE = """
import json, sys
import build
parsed = []
for windows, words in json.load(sys.stdin):
    build.is_windows = lambda: windows
    sys.argv = words
    parsed.append(vars(build.parse_arguments()))
json.dump(parsed, sys.stdout, default=str)
"""


def test_upstreams_parser_accepts_every_targets_plan(source):
    pin, host, options = PinStore().ort("1.21.0"), Host(os="linux", root=True), api.BuildOptions()
    plans = [plan_build(target, "1.21.0", pin, host, options, Path("cache")) for target in legal_targets()]
    commands = json.dumps([(plan.host.os == "windows", plan.command[1:]) for plan in plans])
    parsed = json.loads(ok(sys.executable, "-B", "-c", PARSE, cwd=source / "tools/ci_build", input=commands))
    for plan, arguments in zip(plans, parsed, strict=True):
        enabled = {name for name in registry.providers() if arguments.get(f"use_{name}")}
        assert enabled == {ep.name for ep in plan.target.providers} - {"cpu"}
        assert (arguments["config"], arguments["build_shared_lib"], arguments["test"]) == (["Release"], True, False)


def test_the_declarations_match_upstreams_tree(source):
    for ep in registry.providers().values():
        assert ep.export in (source / f"onnxruntime/core/providers/{ep.name}/symbols.txt").read_text().split()
        for rule in ep.artifacts:
            assert not rule.in_source_tree or list(source.glob(rule.pattern)), rule


def test_the_smoke_tests_slots_match_the_c_header(source, tmp_path):
    need_linux_x64("gcc")
    checks = [
        f'_Static_assert(offsetof(OrtApi, {name}) == {slot} * sizeof(void *), "");' for name, slot in SLOTS.items()
    ]
    program = "\n".join(["#include <stddef.h>", '#include "onnxruntime_c_api.h"', *checks])
    ok("gcc", "-fsyntax-only", "-I", source / "include/onnxruntime/core/session", "-x", "c", "-", input=program)


def test_cmake_configures_and_links_as_we_ask(cli, source, tmp_path):
    need_linux_x64("c++")
    result = cli("build", "linux-x64", "--ort", "1.21.0-debian", "--configure-only", "--json")
    assert result.code == 0, result.err
    assert "Build files have been written" in Path(result.json["log"]).read_text()
    rules = next(tmp_path.glob("build/*/Release/build.ninja")).read_text()
    for library in (r"libonnxruntime\.so\.1\.21\.0", r"libonnxruntime_providers_shared\.so"):
        link = re.search(rf"^build {library}: .*?\n\n", rules, re.MULTILINE | re.DOTALL)[0]
        assert "-Wl,-z,noexecstack" in link
        assert set(re.findall(r"-rpath[,=](\S+)", re.sub(r'["\\]', "", link))) == {"$$ORIGIN"}
