"""Reading tensors, and the built-in models."""

from pathlib import Path

import numpy as np
import onnx.reference
import pytest

from multiep.core.errors import UsageError
from multiep.run.builtin_models import DENSE, INPUT, MUL
from multiep.run.tensors import read_npy


@pytest.mark.parametrize("model", [DENSE, MUL])
def test_onnxs_own_evaluator_agrees_with_the_built_in_answers(model):
    assert model.encoded() == model.encoded(), "the second comes from the cache"
    (output,) = onnx.reference.ReferenceEvaluator(model.encoded()).run(None, {"x": np.float32(INPUT)})
    assert output.ravel().tolist() == model.expected


def test_the_built_in_model_needs_no_writable_cache(monkeypatch):
    encoded = MUL.encoded()
    Path("file").touch()
    monkeypatch.setenv("MULTIEP_CACHE", str(Path("file/cache").absolute()))
    assert MUL.encoded() == encoded


def test_a_npy_file_may_have_any_byte_order_and_layout():
    np.save("x.npy", np.asfortranarray(np.array([[1, 2], [3, 4]], ">f4")))
    assert read_npy(Path("x.npy")).tobytes() == np.float32([1, 2, 3, 4]).tobytes()


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-1], lambda data: data.replace(b"<f8", b"|O ")]
)
def test_a_damaged_npy_file_is_refused(damage):
    np.save("x.npy", np.ones(3))
    Path("x.npy").write_bytes(damage(Path("x.npy").read_bytes()))
    with pytest.raises(UsageError, match=r"Cannot read x\.npy"):
        read_npy(Path("x.npy"))
