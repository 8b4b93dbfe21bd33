"""Only the scan opens files, and what it hands to the rules is frozen. conftest.py watches every audit."""

import shutil
from collections.abc import MutableMapping, MutableSequence, MutableSet
from pathlib import Path

import pytest
from helpers import compile_dll, compile_library, found, write_files

from multiep import api
from multiep.audit import inspection
from multiep.audit.criteria import Criteria
from multiep.audit.reading import BundleReader
from multiep.audit.rules import RULES
from multiep.audit.scan import scan
from multiep.core.files import sha256_of


@pytest.fixture
def app():
    absent = compile_library(Path("libabsent.so"))
    compile_library(Path("app/libonnxruntime.so"), absent, code='const char *OrtGetApiBase() { return "1.26.0"; }')
    Path("app/liblinked.so").symlink_to(compile_library(Path("liblinked.so")).resolve())
    return write_files("app", {"a.deps.json": "{", "libempty.so": ""})


def test_the_rules_give_the_same_findings_once_the_files_are_gone(app):
    expected = {(finding.code, finding.file) for finding in api.inspect(app).findings}
    facts = scan(BundleReader(app), Criteria())
    shutil.rmtree(app)
    assert {(finding.code, finding.file) for rule in reversed(RULES) for finding in rule(facts)} == expected
    assert {code for code, _ in expected} == {"damaged-file", "missing-dependency", "external-link", "not-checked"}


@pytest.mark.parametrize("look", [sha256_of, Path.exists, Path.is_symlink, Path.read_bytes])
def test_a_rule_that_looks_at_a_file_is_caught(app, monkeypatch, look):
    def rule(facts):
        look(facts.bundle.binaries[0].path)
        return ()

    monkeypatch.setattr(inspection, "RULES", [rule])
    with pytest.raises(AssertionError, match="A rule touched"):
        api.inspect(app)


def test_the_facts_cannot_be_changed(app):
    facts = scan(BundleReader(app), Criteria())
    for part in (facts, facts.bundle, facts.bundle.tree, facts.loads[0], facts.links[0]):
        for name in part.__struct_fields__:
            assert not isinstance(getattr(part, name), MutableMapping | MutableSequence | MutableSet), name
            with pytest.raises(AttributeError, match="immutable"):
                setattr(part, name, None)


def test_opencls_loader_may_ship_on_linux_and_no_driver_may():
    for name in ("libOpenCL.so.1", "libcuda.so.1", "libze_loader.so.1"):
        compile_library(Path("app", name))
    compile_dll(Path("app/OpenCL.dll"))
    assert found("app") == [("bundled-driver", name) for name in ("OpenCL.dll", "libcuda.so.1", "libze_loader.so.1")]
