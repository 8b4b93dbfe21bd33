"""The real ONNX Runtime 1.21.0 source: its CMake and its files."""

import hashlib
import re
from pathlib import Path

import pytest
from helpers import build_tool, need_linux_x64, ok

from multiep.build import checkout
from multiep.build.tree_facts import dependencies
from multiep.core import registry
from multiep.pins.cache import Cache

pytestmark = pytest.mark.network


def test_the_declarations_match_upstreams_tree(source):
    for ep in registry.providers().values():
        folder = source / "onnxruntime/core/providers" / ep.name
        if not folder.is_dir():  # an EP of a later release
            continue
        assert not ep.export or ep.export in (folder / "symbols.txt").read_text().split()
        assert not ep.marker or any(ep.marker in file.read_text(encoding="utf-8") for file in folder.glob("*.cc"))
        for rule in ep.artifacts:
            assert not rule.in_source_tree or list(source.glob(rule.pattern)), rule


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
    assert len(re.findall(r"^build \S+/multiep-batches/onnxruntime_providers-", rules, re.MULTILINE)) > 10
    inputs = ok(build_tool("ninja"), "-C", next(tmp_path.glob("build/*/Release")), "-t", "inputs", "all")
    assert "flatc" not in inputs
    assert 100 < len(re.findall(r"\.o$", inputs, re.MULTILINE)) < 450


def test_upstreams_cmake_takes_what_the_mirror_holds(source, tmp_path):
    """Its own lines that read deps.txt, run on a mirror that we filled."""
    rows = [row for row in dependencies(source) if row.name in ("re2", "date")]
    cache, content = Cache(tmp_path / "cache", offline=True), b"an archive"
    kept = cache.root / "mirror" / rows[0].url.removeprefix("https://")
    kept.parent.mkdir(parents=True)
    kept.write_bytes(content)
    checkout.fill(tmp_path / "mirror", [(rows[0].name, rows[0].url, hashlib.sha1(content).hexdigest())], cache)
    lines = (source / "cmake/external/onnxruntime_external_deps.cmake").read_text()
    reading = lines[lines.index("file(STRINGS deps.txt") : lines.index("endforeach()")]
    shown = "".join(f'message(STATUS "${{DEP_URL_{row.name}}}")\n' for row in rows)
    Path("read.cmake").write_text(f"cmake_minimum_required(VERSION 3.28)\n{reading}endforeach()\n{shown}")
    said = ok(build_tool("cmake"), f"-DREPO_ROOT={tmp_path}", "-P", tmp_path / "read.cmake", cwd=source / "cmake")
    mirrored, left = (line.removeprefix("-- ") for line in said.splitlines())
    assert (Path(mirrored).read_bytes(), left) == (content, rows[1].url)
