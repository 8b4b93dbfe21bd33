"""Makes copies of a model and its inputs in which each number is off by a few rounding errors.

Only numbers change, and no node is added. So any core that runs the model runs the copies, a reduced build too.
"""

from __future__ import annotations

import math
import re
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from multiep.run.tensors import ROUNDING, TYPE_NAMES, Tensor, dtype_of, is_floating

if TYPE_CHECKING:
    from onnx import GraphProto, NodeProto, TensorProto

_LARGEST_SETTING = 8  # a constant with so few values may be an exponent, a threshold or a factor for each axis
_ROUNDINGS = 2  # the weights' errors stand in for those of NPUs' approximate Gelu and Softmax too
_PIECE = 1 << 22  # values that are perturbed at a time
_QUANTISED = re.compile(r"(De|Dynamic)?[Qq]uantize|Q[A-Z]")  # the second finds QLinearConv, QGemm and the like
_PROBABILITIES = {"Sigmoid", "Softmax"}
_MOVING = {
    "Cast",
    "Concat",
    "Flatten",
    "Gather",
    "Identity",
    "Reshape",
    "Slice",
    "Split",
    "Squeeze",
    "Transpose",
    "Unsqueeze",
}


class Perturber:
    """Writes one copy at a time into a folder. Of a file in another format than ONNX, only the inputs are perturbed."""

    def __init__(self, model: Path, folder: Path) -> None:
        import onnx
        from google.protobuf.message import DecodeError

        self._model, self._folder = model, folder
        try:
            self._proto = onnx.load(model, format="protobuf", load_external_data=False)
        except DecodeError:
            self._proto = onnx.ModelProto()
        self._copies: dict[str, Path] = {}  # of the files of external data, by their locations

    def is_probability(self, output: str) -> bool:
        """Tell whether an output holds results of Sigmoid or Softmax, which were at most moved about."""
        makers = {name: node for node in self._proto.graph.node for name in node.output}
        pending = [output]
        while pending:
            if node := makers.pop(pending.pop(), None):
                if node.op_type in _PROBABILITIES:
                    return True
                pending += node.input if node.op_type in _MOVING else ()
        return False

    def perturbed(self, inputs: Mapping[str, Tensor], seed: int) -> tuple[Path, dict[str, Tensor]]:
        """Return the model's copy, which lasts until the next call, and the inputs for it."""
        generator = np.random.default_rng(seed)
        fed = {name: each if _is_exact(each) else _moved(each, generator) for name, each in inputs.items()}
        if not self._proto.graph.output:
            return self._model, fed
        proto = type(self._proto)()
        proto.CopyFrom(self._proto)
        nodes = [*_nodes(proto.graph), *(node for function in proto.functions for node in function.node)]
        scales = {name for node in nodes if _QUANTISED.match(node.op_type) for name in node.input}
        for name, tensor in _constants(proto.graph, nodes):
            self._perturb(tensor, name in scales, generator)
        path = self._folder / "model.onnx"
        path.write_bytes(proto.SerializeToString())
        return path, fed

    def _perturb(self, tensor: TensorProto, is_scale: bool, generator: np.random.Generator) -> None:
        from onnx import numpy_helper

        size = math.prod(tensor.dims)
        is_wanted = TYPE_NAMES.get(tensor.data_type) in ROUNDING and size > (0 if is_scale else _LARGEST_SETTING)
        if tensor.data_location == tensor.EXTERNAL:
            entries = {entry.key: entry for entry in tensor.external_data}
            source = self._model.parent / entries["location"].value
            if not source.is_file():  # ONNX Runtime ran the model, so nothing uses it
                return
            copy = self._copy_of(source)
            entries["location"].value = copy.name
            if is_wanted:
                offset, dtype = int(entries["offset"].value) if "offset" in entries else 0, dtype_of(tensor.data_type)
                values = np.memmap(source, dtype, "r", offset, size)
                with copy.open("r+b") as file:
                    file.seek(offset)
                    for piece in _pieces(values) if is_scale or not _is_exact(values) else ():
                        file.write(_moved(piece, generator).tobytes())
        elif is_wanted and (not _is_exact(held := numpy_helper.to_array(tensor)) or is_scale):
            for field in ("float_data", "double_data", "int32_data"):
                tensor.ClearField(field)
            tensor.raw_data = b"".join(_moved(piece, generator).tobytes() for piece in _pieces(held))

    def _copy_of(self, source: Path) -> Path:
        if str(source) not in self._copies:
            self._copies[str(source)] = shutil.copyfile(source, self._folder / f"weights-{len(self._copies)}")
        return self._copies[str(source)]


def _is_exact(values: Tensor) -> bool:
    """Whole numbers are masks, counts and indices, which no EP rounds and a model may rely on."""
    with np.errstate(invalid="ignore"):
        return not is_floating(values.dtype) or all((piece == np.rint(piece)).all() for piece in _pieces(values))


def _pieces(values: Tensor) -> Iterator[Tensor]:
    flat = values.reshape(-1)
    return (flat[start : start + _PIECE] for start in range(0, flat.size, _PIECE))


def _moved(values: Tensor, generator: np.random.Generator) -> Tensor:
    wide: Tensor = values.astype(np.float64 if values.dtype.name == "float64" else np.float32)
    shares = (2 * generator.random(values.shape, np.float32) - 1) * np.float32(_ROUNDINGS * ROUNDING[values.dtype.name])
    with np.errstate(all="ignore"):
        moved = (wide + wide * shares).astype(values.dtype)
        return np.where(np.isfinite(moved), moved, values)


def _nodes(graph: GraphProto) -> Iterator[NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from _nodes(attribute.g)


def _constants(graph: GraphProto, nodes: list[NodeProto]) -> Iterator[tuple[str, TensorProto]]:
    graphs = [graph, *(attribute.g for node in nodes for attribute in node.attribute)]
    yield from ((tensor.name, tensor) for each in graphs for tensor in each.initializer)
    yield from ((each.values.name, each.values) for each in graph.sparse_initializer)
    for node in (node for node in nodes if node.op_type == "Constant"):
        yield from ((node.output[0], attribute.t) for attribute in node.attribute if attribute.HasField("t"))
