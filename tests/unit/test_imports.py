import ast
import sys
import tomllib
from importlib.metadata import packages_distributions
from itertools import chain

from helpers import ROOT
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name


def imported_modules():
    """Yield the top-level name of every absolute import, those inside functions included, with its file."""
    for path in (path for folder in ("src", "eps", "platforms") for path in (ROOT / folder).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from ((alias.name.partition(".")[0], path) for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module.partition(".")[0], path


def test_every_third_party_import_is_a_declared_dependency():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    extras = [lines for name, lines in project["optional-dependencies"].items() if name not in ("test", "lint")]
    declared = {canonicalize_name(Requirement(line).name) for line in chain(project["dependencies"], *extras)}
    # It is installed for some Pythons only, so the environment cannot always name it.
    providers = {"backports": ["backports.zstd"], **packages_distributions()}
    undeclared = {
        module: path.relative_to(ROOT).as_posix()
        for module, path in imported_modules()
        if module not in {*sys.stdlib_module_names, "compression", "multiep"}
        and declared.isdisjoint(map(canonicalize_name, providers.get(module, [module])))
    }
    assert undeclared == {}
