"""The example plugin, variants of it with one fault each, and small ONNX models."""

from functools import cache
from pathlib import Path

import numpy as np
import onnx
from helpers import RUNPATH, need_linux_x64, ok
from real_packages import CACHE

from multiep import api
from multiep.core.host import detect_host
from multiep.pins.cache import Cache
from multiep.pins.headers import header_folder
from multiep.pins.store import PinStore

FLOAT, INT64 = 1, 7


@cache
def headers():
    need_linux_x64("gcc")
    return header_folder(None, detect_host(), PinStore(), Cache(CACHE))


def variant(name, *edits, flags=(), compiler="gcc"):
    """The example's library, made in the working folder after each (file, old, new) is applied."""
    folder = api.plugin_new(name, out="projects").folder
    for file, old, new in edits:
        text = (folder / "src" / file).read_text()
        assert old in text
        (folder / "src" / file).write_text(text.replace(old, new))
    library = Path(f"lib{name}.so" if compiler == "gcc" else f"{name}.dll").absolute()
    sources, search = sorted(folder.glob("src/*.c")), [f"{RUNPATH}$ORIGIN"] * (compiler == "gcc")
    ok(compiler, "-shared", "-fPIC", "-isystem", headers(), "-o", library, *sources, *search, *flags)
    return library


def needing(name, helper, compiler="gcc"):
    call = "int answer(void);\nint use(void) { return answer(); }\nconst OrtApi *ort;"
    return variant(name, ("factory.c", "const OrtApi *ort;", call), flags=[helper], compiler=compiler)


def write_model(path, inputs, nodes, outputs):
    """inputs and outputs are (name, type, axes); nodes are (operator, inputs, output)."""
    graph = onnx.helper.make_graph(
        [
            onnx.helper.make_node(name, sources, [output], f"node{at}")
            for at, (name, sources, output) in enumerate(nodes)
        ],
        "test",
        *([onnx.helper.make_tensor_value_info(*value) for value in values] for values in (inputs, outputs)),
    )
    onnx.save(onnx.helper.make_model(graph, ir_version=7, opset_imports=[onnx.helper.make_opsetid("", 13)]), path)
    return path


def write_npy(path, shape, values):
    np.save(path, np.array(values, np.float32).reshape(shape))
    return path
