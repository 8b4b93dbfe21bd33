"""The rule by which an output matches the CPU EP's, on small models that NumPy computes."""

from functools import cache
from math import inf, nan

import numpy as np
import pytest

from multiep.run.compare import Expected, compare_output
from multiep.run.tensors import dtype_of

f32 = np.float32


@pytest.mark.parametrize(
    ("got", "wanted", "matches"),
    [
        (f32([1000.5, nan, inf]), f32([1000, nan, inf]), True),
        (f32([1.01]), f32([1]), False),
        (f32(1.001), f32(1), True),
        (f32(-1), f32(1), False),
        (f32([nan]), f32([1]), False),
        (f32([1, 1]), f32([1, nan]), False),
        (f32([1]), f32([inf]), False),
        (f32([1, inf]), f32([1, -inf]), False),
        (f32([1, 1]), f32([1]), False),
        (np.float16([1]), f32([1]), False),
        (f32([8, -65504]), f32([8, -3e38]), True),
        (f32([8, 0.01, -3e38]), f32([8, 0, -3e38]), False),
        (f32([0, 0]), f32([1e-12, 2e-12]), False),
        (f32([[640] * 4, [0] * 4]), f32([[640] * 4, [1e-6] * 4]), False),
        (f32([[640] * 4, [0] * 4]), f32([[640] * 4, [4e-32] * 4]), True),
        (f32([[640] * 4, [-1e-9] * 4]), f32([[640] * 4, [1e-9] * 4]), False),
        (f32([[640, 0]] * 4), f32([[640, 1e-6]] * 4), False),
        (f32([640, 640, 640, 0]), f32([640, 640, 640, 1e-4]), False),
        (f32([1, 0]), f32([0, 0]), False),
        (np.float64([1.00001]), np.float64([1]), False),
        (np.array([1.0078], dtype_of(16)), np.array([1], dtype_of(16)), True),
        (np.int64([2**60 + 1]), np.int64([2**60]), False),
        (np.int64([1] + [0] * 999), np.int64([0] * 1000), False),
        (np.uint8([0]), np.uint8([255]), False),
        (np.int64([0]), np.int64([0]), True),
        (np.array(True), np.array(False), False),
        (np.array(True), np.array(True), True),
        (f32([nan, nan]), f32([nan, nan]), None),
        (f32([inf]), f32([inf]), None),
        (f32([0, 0]), f32([0, 0]), None),
        (f32([]), f32([]), None),
        (f32([]), f32([1]), False),
    ],
)
def test_values_that_no_probe_moves(got, wanted, matches):
    wanted = np.asarray(wanted)
    comparison = compare_output(np.asarray(got), Expected("y", wanted, lambda count: [wanted] * count))
    assert comparison.matches is matches, comparison.detail


def test_a_close_output_costs_no_probe():
    assert compare_output(f32([1.0001]), Expected("y", f32([1]), probes=pytest.fail)).matches


def test_only_a_probability_in_half_precision_may_underflow():
    got, wanted = f32([0.875, 0]), f32([0.875, 2e-5])
    assert compare_output(got, Expected("y", wanted, is_probability=lambda: True)).matches
    assert compare_output(got, Expected("y", wanted)).matches is False
    in_float32 = f32([0.8751, 0])
    assert compare_output(in_float32, Expected("y", wanted, is_probability=lambda: True)).matches is False


@pytest.mark.parametrize(
    ("scores", "matches"), [([0, 2**-11, 2**-11 + 2**-34], True), ([0, 0, 0], False), ([0, 3e-4, 4e-4], False)]
)
def test_a_coarse_sigmoid_is_told_from_lost_scores(scores, matches):
    expected = Expected("y", f32([90, 1e-4, 3e-4, 4e-4]), is_probability=lambda: True)
    assert compare_output(f32([90, *scores]), expected).matches is matches


@pytest.mark.parametrize(("count", "matches"), [(100, True), (102, None), (0, False)])
def test_a_number_of_detections_may_vary_as_in_the_probes(count, matches):
    expected = Expected("y", np.ones(100, f32), lambda _: [np.ones(size, f32) for size in (99, 100, 101)])
    assert compare_output(np.ones(count, f32), expected).matches is matches


def test_a_random_output_fails_only_for_nan():
    expected = Expected("y", f32([1, 2]), is_random=True)
    assert [compare_output(got, expected).matches for got in (f32([5, 6, 7]), f32([5, nan]))] == [None, False]


def test_one_probe_that_jumps_excuses_neither_many_values_nor_a_longer_jump():
    wanted = f32([[1] * 40, [1e-3] * 40] * 20)
    tipped = wanted.copy()
    tipped[1::2, :4] = 0.01
    expected = Expected("y", wanted, lambda count: [tipped, *[wanted] * (count - 1)])
    for part, matches in ((np.s_[1, 9], True), (np.s_[1], False), (np.s_[0, 9], False)):
        got = wanted.copy()
        got[part] = 0
        assert compare_output(got, expected).matches is matches, part


def steps(values):
    return np.rint(values * 32) / 32


LAST_LAYERS = {
    "linear": lambda y: y,
    "relu": lambda y: np.maximum(y, 0),
    "softmax": lambda y: np.exp(4 * y) / np.exp(4 * y).sum(1, keepdims=True),
    "scales": lambda y: y * np.logspace(-4, 3, 48, dtype=f32),
    "quantised": steps,
    "labels": lambda y: y.argmax(1),
    "mask": lambda y: y > 0,
}


def network(seed, last):
    """Return the reference with its probes, and the same network's result in half precision."""
    x, *weights = (f32(np.random.default_rng([seed, at]).normal(size=(48, 48))) for at in range(5))

    def run(operand=lambda each: each, result=lambda each: each):
        y = operand(x)
        for weight in weights:
            y = result(np.tanh(y) @ operand(weight / 5))
        return LAST_LAYERS[last](y)

    @cache
    def probe(number):
        generator = np.random.default_rng([seed, 9, number])
        return run(lambda each: each * f32(1 + generator.uniform(-(2**-8), 2**-8, each.shape)))

    def half(values):
        return f32(np.float16(values))

    return Expected("y", run(), lambda count: [*map(probe, range(count))]), run(half, half)


@pytest.mark.parametrize("last", LAST_LAYERS)
def test_half_precision_matches_and_a_spoiled_row_or_column_does_not(last):
    for seed in range(10):
        expected, got = network(seed, last)
        comparison = compare_output(got, expected)
        assert comparison.matches, (seed, comparison.detail)
        for part in (np.s_[-4:], np.s_[..., :4]):
            spoiled = got.copy()
            spoiled[part] = 0
            assert compare_output(spoiled, expected).matches is False, (seed, part)


@pytest.mark.parametrize(("shift", "gain", "words"), [(0.012, 1, "too high"), (0, 0.988, "too small")])
def test_a_bias_below_the_slack_of_single_values_is_found(shift, gain, words):
    generator = np.random.default_rng(0)
    wanted = f32(generator.choice([-1, 1], (40, 40)))
    probes = [f32(wanted + generator.normal(0, 0.005, wanted.shape)) for _ in range(32)]
    comparison = compare_output(wanted * f32(gain) + f32(shift), Expected("y", wanted, lambda count: probes[:count]))
    assert (comparison.matches, comparison.detail) == (False, f"the values are {words} on average")
