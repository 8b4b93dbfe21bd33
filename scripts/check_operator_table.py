"""Holds the operator table against a published CUDA provider, by running single operators without cuDNN and cuFFT.

pip install onnxruntime-gpu==1.32.0
python scripts/check_operator_table.py

It needs Linux, gcc, and no cuDNN or cuFFT on the loader's path. It needs no GPU: with a stand-in for CUDA each kernel's
host code runs as far as its launch, and that code is what asks for a library. Exits 1 if a model asks for a library
that multiep would leave out for it.
"""

import ctypes
import importlib
import os
import re
import tempfile
import warnings
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx
import onnx.parser

from multiep.audit.readers import read_binary
from multiep.core.model_reader import read_workload
from multiep.core.paths import PACKAGE
from multiep.core.workload import Operator, read_operator_table
from multiep.run.stand_ins import PretendedMachine, stand_ins_for

Case: TypeAlias = tuple[onnx.ModelProto, dict[str, Any]]

CUDA = "CUDAExecutionProvider"
OLDER_OPSETS = (21, 17, 12)  # the provider's kernels lag behind ONNX, and an old opset can have another kernel
# How the provider says that it lacks a library. LRN gives no reason when it cannot make cuDNN's descriptor.
ASKS_FOR = {"cudnn": r"cuDNN is unavailable|norm_desc_\.Set", "cufft": "cuFFT is (un|not )available"}
_NODE = re.compile(r"(\d+) (\d) ([^(]+)\((.*)\)")
_INPUT = re.compile(r"(\w+)\[(.*)\](?:=(.*))?")


def load_stand_ins(path: Path) -> None:
    """Load the stand-ins for an H100, and for the libraries that the provider cannot load without."""
    provider = read_binary(path)
    assert provider
    os.environ.update(PretendedMachine(gpus=[90]).variables)
    stand_ins, imported = stand_ins_for(provider, ["gcc"]), {each.name for each in provider.imports}
    for library in (*stand_ins.driver, *stand_ins.libraries):
        if library.name in imported:
            ctypes.CDLL(str(library))


def onnx_cases() -> Iterator[Case]:
    """Yield ONNX's own tests of single nodes, each also at older opsets."""
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        tests: list[Any] = collect_testcases()
    for test in (test for test in tests if test.data_sets and len(test.model.graph.node) == 1):
        values = (np.asarray(value) if isinstance(value, np.generic) else value for value in test.data_sets[0][0])
        feed = dict(zip((port.name for port in test.model.graph.input), values, strict=False))
        own = test.model.opset_import[0].version
        for opset in (own, *(older for older in OLDER_OPSETS if older < own)):
            test.model.opset_import[0].version, test.model.ir_version = opset, 10
            yield test.model, feed


def listed_cases() -> Iterator[Case]:
    lines = Path(__file__).with_name("operator_cases.txt").read_text().replace(" ms.", " com.microsoft.").splitlines()
    for found in filter(None, map(_NODE.fullmatch, lines)):
        for kind in ("float", "float16", "double"):
            opset, count, call, inputs = found.groups()
            yield _case(opset, int(count), call, inputs.replace("T[", f"{kind}[").split())


def _case(opset: str, count: int, call: str, inputs: list[str]) -> Case:
    feed, ports, names = {}, [], []
    for index, found in enumerate(map(_INPUT.fullmatch, inputs)):
        names.append(f"x{index}" if found else '""')
        if found:
            kind, axes, values = found.groups()
            dtype = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.DataType.Value(kind.upper()))
            numbers = np.array([int(value) for value in (values or "1").split(",")], dtype)
            feed[names[-1]] = np.resize(numbers, [int(axis) for axis in axes.split(",") if axis])
            ports.append(f"{kind}{f'[{axes}]' if axes else ''} {names[-1]}")
    outputs = ", ".join(f"y{index}" for index in range(count))
    header = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1]>'
    text = f"{header} g ({', '.join(ports)}) => ({outputs}) {{ {outputs} = {call}({', '.join(names)}) }}"
    return onnx.parser.parse_model(text), feed


def outcome(ort: Any, model: onnx.ModelProto, feed: dict[str, Any]) -> str | None:
    """Return the library that a model asks for, or CUDA if it ran there. An invalid model, for one, gives None."""
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    try:
        session = ort.InferenceSession(model.SerializeToString(), options, [CUDA], enable_fallback=False)
        if all(part.ep_name != CUDA for part in session.get_provider_graph_assignment_info()):
            return None
        session.run(None, feed)
    except Exception as error:  # the binding's errors share no other base
        return next((stem for stem, words in ASKS_FOR.items() if re.search(words, str(error))), None)
    return CUDA


def main() -> int:
    ort: Any = importlib.import_module("onnxruntime")
    ort.set_default_logger_severity(4)
    table = read_operator_table(PACKAGE / "nvidia/cuda_operators.toml")
    # A release that the table lacks is judged by the newest lists, which is how to find out whether they still hold.
    release = ort.__version__ if table.knows(ort.__version__) else table.releases[-1]
    seen: dict[str, set[Operator]] = defaultdict(set)
    wrong, count = set(), 0
    with tempfile.TemporaryDirectory() as scratch:
        load_stand_ins(Path(ort.__file__).parent / "capi/libonnxruntime_providers_cuda.so")
        for cases in (listed_cases, onnx_cases):
            for model, feed in cases():
                if result := outcome(ort, model, feed):
                    onnx.save(model, path := Path(scratch, "model.onnx"))
                    workload, count = read_workload([path]), count + 1
                    seen[result] |= workload.operators.keys()
                    if result != CUDA and not table.use_of(result, release, workload):
                        wrong |= {f"{operator} needs {result}" for operator in workload.operators}
    asking = set().union(*(seen[stem] for stem in table.libraries))
    print(f"ONNX Runtime {ort.__version__}: {count} models reached the CUDA provider")
    print(f"{len(asking)} operators asked for a library, and {len(seen[CUDA] - asking)} only ran without")
    for stem, library in table.libraries.items():
        unseen = sorted(str(op) for op in library.operators(release) - seen[stem] if "internal" not in op.domain)
        print(f"Listed for {library.title}, and not seen to ask for it: {' '.join(unseen) or 'none'}")
    if not asking:
        print("Nothing was checked. Is the provider for CUDA 13, and are cuDNN and cuFFT out of its reach?")
    for fault in sorted(wrong):
        print(f"The table is wrong: {fault}")
    return int(bool(wrong) or not asking)


if __name__ == "__main__":
    raise SystemExit(main())
