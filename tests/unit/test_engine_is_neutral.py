"""The engine asks declarations. Outside nvidia/, it never tells one EP from another by name."""

import ast
from pathlib import Path

import pytest

import multiep
from multiep.core import registry

PACKAGE = Path(multiep.__file__).parent
# The CPU's EP is in every core, and its name is also a kind of device.
NAMES = {word.lower() for ep in registry.providers().values() for word in (ep.name, ep.title, *ep.aliases)} - {"cpu"}
LOOKUPS = {"get", "pop", "startswith", "endswith", "index", "count", "fullmatch", "match", "search", "is_of"}


def names_in(node):
    """The EPs' names that an expression spells, alone or as the members or keys of a collection."""
    if isinstance(node, ast.Constant):
        return [node.value] if str(node.value).lower() in NAMES else []
    members = getattr(node, "elts", None) or getattr(node, "keys", None) or ()
    return [name for member in members for name in names_in(member)]


def is_ep_name(node):
    return ast.unparse(node).endswith(("ep.name", "ep.title", ".eps"))


def name_tests(source):
    """Yield the line of each comparison with an EP's name, each look-up by one, and each constant that holds one."""
    tree = ast.parse(source)
    for node in ast.walk(tree):
        match node:
            case ast.Compare(left=left, comparators=others):
                suspects = [left, *others]
                # nvidia/ names the kinds of its pins, which are spelt like the EPs.
                if any(map(is_ep_name, suspects)) and any(ast.unparse(side).lower() in NAMES for side in suspects):
                    yield node.lineno
            case ast.BinOp(left=left, right=right, op=ast.Sub() | ast.BitAnd()):
                suspects = [left, right]
            case ast.Subscript(slice=key) | ast.MatchValue(value=key):
                suspects = [key]
            case ast.Call(func=ast.Attribute(attr=method), args=arguments) if method in LOOKUPS:
                suspects = arguments[:1]
            case ast.Assign(targets=[ast.Name(id="CUDA_KIND")]):
                continue  # the format of pin files has this word
            case ast.Assign(value=value) | ast.AnnAssign(value=value) if node in tree.body:
                suspects = [value]
            case _:
                continue
        if any(map(names_in, suspects)):
            yield node.lineno


@pytest.mark.parametrize(
    "source",
    [
        "ep.name == 'cuda'",
        "use.name != 'TensorRT'",
        "any(ep.name == CUDA for ep in eps)",
        "CUDA in target.eps",
        "names - {'cpu', 'cuda'}",
        "kind in ('openvino', 'other')",
        "sdks.get('cuda')",
        "providers()['dml']",
        "FOLDERS = {'tensorrt': 'trt'}",
        "match name:\n case 'coreml': pass",
    ],
)
def test_each_way_to_test_a_name_is_seen(source):
    assert list(name_tests(source))


def test_the_engine_tests_no_eps_name():
    files = [file for file in PACKAGE.rglob("*.py") if PACKAGE / "nvidia" not in file.parents]
    assert len(files) > 100
    places = [
        f"{file.relative_to(PACKAGE)}:{line}" for file in files for line in name_tests(file.read_text(encoding="utf-8"))
    ]
    assert not places, "\n".join(places)
