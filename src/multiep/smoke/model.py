"""The smoke test's models, encoded here so that neither onnx nor protobuf is needed.

One is y = Relu(x @ W + B). The other, y = x * S, is for plugins that take less.
"""

import math
import struct
from collections.abc import Sequence

INPUT_NAME, OUTPUT_NAME = "x", "y"
# Small multiples of 1/4, so that the result is exact even on a provider that computes in half precision.
_X = ((1.0, -2.0, 0.5), (3.0, 0.25, -1.0))
_W = ((2.0, -1.0, 0.5, 1.0), (0.5, 3.0, -2.0, 1.0), (-4.0, 1.0, 2.0, 1.0))
_B = (1.5, 0.25, -1.0, 2.0)
_S = (2.0, -0.5, 4.0)
_FLOAT, _IR_VERSION, _OPSET = 1, 7, 13

INPUT_SHAPE = (len(_X), len(_W))
INPUT = [value for row in _X for value in row]
EXPECTED = [
    max(0.0, sum(x * weights[column] for x, weights in zip(row, _W, strict=True)) + bias)
    for row in _X
    for column, bias in enumerate(_B)
]
MUL_EXPECTED = [x * scale for row in _X for x, scale in zip(row, _S, strict=True)]


def is_correct(output: Sequence[float], expected: Sequence[float] = EXPECTED) -> bool:
    return len(output) == len(expected) and all(
        math.isclose(got, wanted, abs_tol=1e-3) for got, wanted in zip(output, expected, strict=True)
    )


def model_bytes() -> bytes:
    """Field numbers are those of onnx.proto."""
    graph = _message(
        (1, _node("MatMul", [INPUT_NAME, "W"], "product")),
        (1, _node("Add", ["product", "B"], "sum")),
        (1, _node("Relu", ["sum"], OUTPUT_NAME)),
        (2, "smoke"),
        (5, _tensor("W", (len(_W), len(_B)), [value for row in _W for value in row])),
        (5, _tensor("B", (len(_B),), _B)),
        (11, _value_info(INPUT_NAME, INPUT_SHAPE)),
        (12, _value_info(OUTPUT_NAME, (len(_X), len(_B)))),
    )
    return _model(graph)


def mul_model_bytes() -> bytes:
    graph = _message(
        (1, _node("Mul", [INPUT_NAME, "S"], OUTPUT_NAME)),
        (2, "mul"),
        (5, _tensor("S", (len(_S),), _S)),
        (11, _value_info(INPUT_NAME, INPUT_SHAPE)),
        (12, _value_info(OUTPUT_NAME, INPUT_SHAPE)),
    )
    return _model(graph)


def _model(graph: bytes) -> bytes:
    return _message((1, _IR_VERSION), (7, graph), (8, _message((2, _OPSET))))


def _node(operator: str, inputs: Sequence[str], output: str) -> bytes:
    return _message(*((1, name) for name in inputs), (2, output), (3, operator), (4, operator))


def _tensor(name: str, shape: Sequence[int], values: Sequence[float]) -> bytes:
    return _message(
        *((1, size) for size in shape), (2, _FLOAT), (8, name), (9, struct.pack(f"<{len(values)}f", *values))
    )


def _value_info(name: str, shape: Sequence[int]) -> bytes:
    dimensions = _message(*((1, _message((1, size))) for size in shape))
    return _message((1, name), (2, _message((1, _message((1, _FLOAT), (2, dimensions))))))


def _message(*fields: tuple[int, int | str | bytes]) -> bytes:
    encoded = b""
    for number, value in fields:
        if isinstance(value, int):
            encoded += _varint(number << 3) + _varint(value)
        else:
            payload = value.encode() if isinstance(value, str) else value
            encoded += _varint(number << 3 | 2) + _varint(len(payload)) + payload
    return encoded


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)
