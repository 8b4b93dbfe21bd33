import json
import os
import shutil
import threading
from dataclasses import dataclass

import pytest
from rigs import Origin, need

from multiep import api
from multiep.acquire.gitsource import REPOSITORY_VARIABLES
from multiep.cli.main import main
from multiep.paths import cache_root

# Real packages are large, so they stay in the user's own cache between runs.
LASTING_CACHE = cache_root()


@pytest.fixture(autouse=True)
def isolated(request, tmp_path, monkeypatch):
    """Each test works in an empty folder, and with an empty cache unless it is marked `network`."""
    cache = LASTING_CACHE if request.node.get_closest_marker("network") else tmp_path / "cache"
    monkeypatch.setenv("MULTIEP_CACHE", str(cache))
    monkeypatch.setenv("NO_PROXY", ",".join(filter(None, ["127.0.0.1", os.environ.get("NO_PROXY")])))
    for name in ("SOURCE_DATE_EPOCH", "LD_LIBRARY_PATH", "NOXSESSION", *REPOSITORY_VARIABLES):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)


@dataclass
class Run:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capsys):
    def run(*words):
        capsys.readouterr()
        code = main([str(word) for word in words])
        return Run(code, *capsys.readouterr())

    return run


@pytest.fixture
def origin():
    with Origin() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="session")
def bundled(tmp_path_factory):
    """The output folder of a real bundle, made once. Copy it before changing it."""
    made = {}

    def bundle(target, ort=None):
        if target.endswith("dml") and ort is None:
            need("npm")
        if (target, ort) not in made:
            with pytest.MonkeyPatch.context() as patch:
                patch.setenv("MULTIEP_CACHE", str(LASTING_CACHE))
                made[target, ort] = api.bundle(target, ort=ort, out=tmp_path_factory.mktemp("bundle")).folder
        return made[target, ort]

    return bundle


@pytest.fixture
def libraries(bundled, tmp_path):
    """A private copy of a real bundle's libraries, in a folder with an awkward name."""

    def copy(target, ort=None):
        return shutil.copytree(next(bundled(target, ort).glob("runtimes/*/native")), tmp_path / f"é {target}", True)

    return copy
