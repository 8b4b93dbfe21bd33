"""Holds the two built-in models of the smoke test, with their input and the right answers.

Their numbers are small multiples of 1/4, so the results are exact even on an EP that computes in half precision.
"""

from contextlib import suppress
from dataclasses import dataclass

from multiep.core.errors import ToolError
from multiep.core.files import short_digest
from multiep.core.paths import cache_root
from multiep.run.runners import made_once

INPUT = [[1.0, -2.0, 0.5], [3.0, 0.25, -1.0]]


@dataclass(frozen=True)
class BuiltInModel:
    """A model from the input `x` to the output `y`."""

    title: str
    graph: str  # in ONNX's text syntax
    expected: list[float]

    def encoded(self) -> bytes:
        """Return the model as a file would hold it. The cache keeps it, since importing onnx takes over a second."""
        path = cache_root() / "smoke" / f"model-{short_digest(self.graph)}.onnx"
        with suppress(OSError, ToolError):  # the test needs no cache that it can write to
            return made_once(path, lambda scratch: scratch.write_bytes(self._parsed())).read_bytes()
        return self._parsed()

    def _parsed(self) -> bytes:
        import onnx.parser

        model = onnx.parser.parse_model(f'<ir_version: 7, opset_import: ["": 13]> {self.graph}')
        return bytes(model.SerializeToString())


DENSE = BuiltInModel(
    "MatMul, Add and Relu",
    """smoke (float[2, 3] x) => (float[2, 4] y)
    <float[3, 4] W = {2, -1, 0.5, 1, 0.5, 3, -2, 1, -4, 1, 2, 1}, float[4] B = {1.5, 0.25, -1, 2}>
    { [MatMul] product = MatMul(x, W) [Add] sum = Add(product, B) [Relu] y = Relu(sum) }""",
    [0.5, 0.0, 4.5, 1.5, 11.625, 0.0, 0.0, 4.25],
)
# For plugins that have few kernels, such as the one that `plugin new` writes.
MUL = BuiltInModel(
    "Mul",
    "mul (float[2, 3] x) => (float[2, 3] y) <float[3] S = {2, -0.5, 4}> { [Mul] y = Mul(x, S) }",
    [2.0, 1.0, 2.0, 6.0, -0.125, -4.0],
)
