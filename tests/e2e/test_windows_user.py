"""What a user on Windows does first, under Wine: the README's bundle line in a new clone, and the unit tests."""

import re
import shutil
import zipfile

import pytest
from helpers import ROOT
from windows_pc import new_windows_pc

pytestmark = [pytest.mark.network, pytest.mark.timeout(1800)]
README = (ROOT / "README.md").read_text(encoding="utf-8")
LINE = re.search(r"^py -m venv .*", README, re.MULTILINE)[0]


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    """The machine, and the exit code and the output of the README's line there. Every cache is empty before it."""
    folder = tmp_path_factory.mktemp("pc")
    pc = new_windows_pc(folder)
    yield pc, *pc.type(LINE)
    shutil.rmtree(folder, ignore_errors=True)  # two gigabytes, which pytest would keep after any failure


def test_the_readmes_bundle_line_makes_its_package(first_run):
    pc, code, said = first_run
    print(f"> {LINE}\n{said}")
    assert LINE.replace("py ", "python3 ", 1).replace("\\Scripts\\", "/bin/") in README.splitlines()
    assert code == 0, said
    assert "cpu: ran" in said
    assert "_nox_script_mode" not in said  # nox found what its header lists, and installed no second copy
    (archive,) = pc.clone.glob("outputs/win-x64-cuda-dml/packages/*.zip")
    with zipfile.ZipFile(archive) as opened:
        names = {name.rpartition("/")[2] for name in opened.namelist()}
    assert names >= {"onnxruntime.dll", "onnxruntime_providers_cuda.dll", "onnxruntime.lib", "onnxruntime_c_api.h"}
    assert names >= {"onnxruntime_core_cuda.dll", "onnxruntime_core_dml.dll", "DirectML.dll"}


def test_the_unit_tests_pass(first_run):
    pc, *_ = first_run
    code, said = pc.type(r".venv\Scripts\pip install -q pytest pytest-timeout jsonschema vulture")
    assert code == 0, said
    code, said = pc.type(r".venv\Scripts\pytest -q --tb=short tests\unit")
    print(said)
    assert code == 0, said
    assert re.search(r"\b\d{3,} passed", said)
