"""Decides whether an output matches the CPU EP's. docs/models-and-plugins.md sums up the rule.

A *probe* is the same output from the CPU EP, for slightly perturbed weights and inputs. How far each value moves among
the probes is that value's slack. No other value and no other output lends it any.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from multiep.run.report import Comparison
from multiep.run.tensors import ROUNDING, Tensor, describe, is_floating

_PROBES = (0, 8, 32)  # more are asked for only while the answer is in doubt
_DOUBTFUL_SHARE = 0.02  # so few wrong values may be rare jumps that the first probes did not show
_SPREADS = 6  # a value may be this many times as far off as the probes are, in the root of their mean square
_POOLING = 4  # eight probes may underrate a value's spread, so its neighbours may raise it, by this factor at most
_SHORTEST_LINE, _SMALLEST_SLICE = 4, 16
_NEGLIGIBLE = 2.0**-20  # of a value's neighbours: float32's own error in a difference of such numbers
_HALF_TINY, _HALF_MAX, _FILL = 2.0**-14, 65504.0, 1e38  # float16's normal range, and where masks' fill values start
_HALF_STEP = 2.0**-24  # between float16's smallest numbers
_SIGMOID_STEP = 2.0**-11  # between the results of a Sigmoid that is made of a half-precision Tanh
_GIVEN_DEFAULTS = {"float64": 1e-7, "float32": 1e-4, "float16": 1e-2, "bfloat16": 5e-2}  # for the one that is not given


@dataclass(frozen=True)
class Expected:
    """What the CPU EP gives for one output."""

    name: str
    values: Tensor
    probes: Callable[[int], Sequence[Tensor]] = lambda count: ()  # the first so many, less those that did not run
    is_probability: Callable[[], bool] = lambda: False
    is_random: bool = False


class _Fault(NamedTuple):
    values: int  # how many it concerns
    text: str


def compare_output(got: Tensor, expected: Expected, atol: float | None = None, rtol: float | None = None) -> Comparison:
    """Compare an output with the CPU EP's. With `atol` or `rtol`, those take the place of the measured slack."""
    name, wanted = expected.name, expected.values
    if (got.dtype, got.ndim) != (wanted.dtype, wanted.ndim):
        return _other_form(got, expected)
    with np.errstate(all="ignore"):
        if expected.is_random:
            if wanted.size and np.isfinite(wanted).all() and not np.isfinite(got).all():
                return Comparison(name, False, "it has NaN or infinity, and the CPU EP gives neither")
            return Comparison(name, None, f"{describe(got)}, which is random: it changes from run to run on the CPU EP")
        is_measured = atol is None and rtol is None
        if got.shape != wanted.shape:
            return _other_shape(got, expected) if is_measured else _other_form(got, expected)
        if not wanted.size:
            return Comparison(name, None, f"{describe(got)}, which is empty")
        if np.isnan(wanted).all():
            return Comparison(name, None, f"{describe(got)}, for which the CPU EP gives only NaN")
        slack = _measured_slack(got, expected) if is_measured else _given_slack(wanted, atol, rtol)
        return slack.judge(name, got) if slack else _unsteady_shape(got, expected)


def is_repeated(first: Tensor, second: Tensor) -> bool:
    """Tell whether two runs on one EP agree, but for the order in which its threads add."""
    with np.errstate(all="ignore"):
        return first.shape == second.shape and not (first.size and _Slack(second, _floor(second)).fault(first))


class _Slack:
    """How far each value of one output may be off."""

    def __init__(self, wanted: Tensor, floor: Tensor, probes: Sequence[Tensor] = ()) -> None:
        self._wanted, self._floor, self._probes = wanted, floor, probes
        squares, self._free = np.zeros(floor.shape), np.zeros(floor.shape, bool)
        for error in self._probe_errors():
            squares += _finite(error) ** 2
            self._free |= np.isinf(error)  # at the edge of an operator's domain
        self._spread = _pooled(squares / max(len(probes), 1))
        self._limit = np.where(self._free, np.inf, floor + _SPREADS * self._spread)
        # A value that no probe moved can still jump: by a step of quantisation, or to a label that was nearly as good.
        # Each probe is held against the others, to learn how often that happens in this output and how far it goes.
        counts, self._longest_jumps = [], np.zeros(2)
        for error in map(_finite, self._probe_errors() if len(probes) > 1 else ()):
            others = _pooled(np.maximum(squares - error**2, 0) / (len(probes) - 1))
            jumped = np.abs(error) > floor + _SPREADS * others
            counts.append(np.count_nonzero(jumped))
            self._longest_jumps = np.maximum(self._longest_jumps, 2 * self._longest(error, jumped))
        # Not the largest count: one probe in which a whole region tips over would excuse a wrong row anywhere.
        self._jumps = 2 * np.quantile(counts, 0.75) + 1 if any(counts) else 0

    def judge(self, name: str, got: Tensor) -> Comparison:
        wanted, largest = self._wanted, float(np.abs(_finite(_error(got, self._wanted))).max())
        if fault := self.fault(got):
            return Comparison(name, False, fault.text, largest)
        # A match says nothing if plainly wrong values would match too.
        is_float = is_floating(wanted.dtype)
        if not self.fault((wanted / 2 if is_float else wanted ^ True).astype(wanted.dtype)):
            is_blank = is_float and not _finite(wanted).any()
            why = "the CPU EP gives no finite value but 0" if is_blank else "the slack is as large as the values"
            return Comparison(name, None, f"{describe(got)}, for which {why}", largest)
        if got.tobytes() == wanted.tobytes():
            return Comparison(name, True, f"{describe(got)}, identical", 0.0)
        loose = np.count_nonzero(self._limit >= (np.abs(np.where(wanted == 0, np.nan, wanted)) if is_float else 1))
        note = f"; {loose:,} of {got.size:,} values {'are smaller than their slack' if is_float else 'may vary'}"
        return Comparison(name, True, f"{describe(got)}, largest difference {largest:.3g}{note * bool(loose)}", largest)

    def fault(self, got: Tensor) -> _Fault | None:
        error = _error(got, self._wanted)
        wrong = np.abs(error) > self._limit
        count = int(np.count_nonzero(wrong))
        if count <= self._jumps and (self._longest(error, wrong) <= self._longest_jumps).all():
            return self._bias(error) if self._probes and is_floating(got.dtype) else None
        at = int(np.flatnonzero(wrong)[0])
        ours, theirs = (f"{tensor.item(at):{'.7g' * is_floating(got.dtype)}}" for tensor in (got, self._wanted))
        first = f"element {at} is {ours}, and the CPU EP gives {theirs}, give or take {self._limit.item(at):.2g}"
        return _Fault(count, f"{count:,} of {got.size:,} values differ; {first}")

    def _bias(self, error: Tensor) -> _Fault | None:
        """Find an offset or a gain that the slack of single values hides. Rounding errors largely cancel in a mean."""
        unit = np.where(self._free, 0, _finite(1 / self._limit))
        allowed, signs = (self._floor + self._spread) * unit, np.sign(_finite(np.atleast_1d(self._wanted)))
        for kept in (None, *(axis for axis, size in enumerate(error.shape) if size > 1)):
            axes = tuple(axis for axis in range(error.ndim) if axis != kept)
            count = error.size // (1 if kept is None else error.shape[kept])
            for weights, words in ((unit, ("low", "high")), (unit * signs, ("small", "large"))):
                if count < _SMALLEST_SLICE:
                    break
                found, *usual = (
                    np.atleast_1d(np.clip(_finite(each) * weights, -1, 1).mean(axes))
                    for errors in ((error,), self._probe_errors())
                    for each in errors
                )
                squares = np.square(usual).mean(0)
                limit = allowed.mean(axes) + _SPREADS * np.sqrt(np.maximum(squares, squares.mean()))
                if (wrong := np.flatnonzero(np.abs(found) > limit)).size:
                    where = "" if kept is None else f" at index {wrong[0]} of axis {kept}"
                    how = words[int(found[wrong[0]] > 0)]
                    return _Fault(count * wrong.size, f"the values{where} are too {how} on average")
        return None

    def _longest(self, error: Tensor, jumped: Tensor) -> Tensor:
        """Return the longest jump, and the longest in proportion to its row."""
        if not jumped.any():
            return np.zeros(2)
        lengths = np.abs(error[jumped])
        shares = lengths / _scale(self._wanted)[jumped] if is_floating(self._wanted.dtype) else lengths
        return np.array([lengths.max(), shares.max()])

    def _probe_errors(self) -> Iterator[Tensor]:
        return (_error(probe, self._wanted) for probe in self._probes)


def _measured_slack(got: Tensor, expected: Expected) -> _Slack | None:
    """Return the slack from as few probes as settle the matter, or None if the probes mostly have other shapes."""
    wanted = expected.values
    for count in _PROBES:
        probes = expected.probes(count) if count else ()
        alike = [probe for probe in probes if probe.shape == wanted.shape]
        if 2 * len(alike) < len(probes):
            return None
        slack = _Slack(wanted, _floor(wanted, _resolution(got) if count and expected.is_probability() else None), alike)
        fault = slack.fault(got)
        if not fault or (count and fault.values > max(2, _DOUBTFUL_SHARE * got.size)):
            break
    return slack


def _given_slack(wanted: Tensor, atol: float | None, rtol: float | None) -> _Slack:
    absolute, relative = (_GIVEN_DEFAULTS.get(wanted.dtype.name, 0) if each is None else each for each in (atol, rtol))
    return _Slack(wanted, absolute + relative * np.abs(_finite(np.atleast_1d(wanted))))


def _floor(wanted: Tensor, resolution: float | None = None) -> Tensor:
    """Return the slack that needs no probe: the rounding of the result itself, and underflow."""
    sizes = np.abs(_finite(np.atleast_1d(wanted)))
    if not is_floating(wanted.dtype):
        return np.zeros(sizes.shape)
    underflow = resolution or _NEGLIGIBLE * np.minimum(_scale(wanted), 1)
    if wanted.dtype.name == "float16":
        underflow += _HALF_STEP
    elif wanted.dtype.name != "float64":  # a trained model may have dead channels, which half precision makes 0
        underflow += np.minimum(sizes, _HALF_STEP * min(sizes.max(), 1))
    floor: Tensor = ROUNDING[wanted.dtype.name] * sizes + underflow
    return floor


def _resolution(probabilities: Tensor) -> float:
    """Return how finely an EP resolves small probabilities. Only its own results can show that it is coarse."""
    values = _finite(probabilities)
    # Both tests are loose, since QNN sets the last bit when it widens a float16.
    if not np.allclose(_finite(values.astype(np.float16)), values, rtol=2.0**-14, atol=0):
        return _NEGLIGIBLE
    steps = values[(values > 0) & (values < 32 * _SIGMOID_STEP)] / _SIGMOID_STEP
    return _SIGMOID_STEP if steps.size and np.allclose(steps.round(), steps, rtol=1e-6, atol=0) else _HALF_TINY


def _scale(wanted: Tensor) -> Tensor:
    """Return the largest size in each value's row, along the axis where that is least, but for rows of zeros."""
    sizes = np.abs(_finite(np.atleast_1d(wanted)))
    least = _least_along_axes(sizes, np.max)
    return np.where(least > 0, least, sizes.max() or 1)


def _pooled(squares: Tensor) -> Tensor:
    pooled: Tensor = np.sqrt(np.clip(_least_along_axes(squares, np.mean), squares, _POOLING**2 * squares))
    return pooled


def _least_along_axes(values: Tensor, reduce: Callable[..., Tensor]) -> Tensor:
    """Reduce the line through each value along each axis, and return the least of the results."""
    least = np.full(values.shape, np.inf)
    axes: list[int | None] = [axis for axis, size in enumerate(values.shape) if size >= _SHORTEST_LINE]
    for axis in axes or [None]:
        np.minimum(least, reduce(values, axis=axis, keepdims=True), out=least)
    return least


def _error(got: Tensor, wanted: Tensor) -> Tensor:
    """Return got - wanted. It is infinite where only one is finite, and 0 where both are NaN or the same fill value."""
    got, wanted = np.atleast_1d(got, wanted)
    ours, theirs = got.astype(float), wanted.astype(float)
    error = ours - theirs
    if not is_floating(got.dtype):  # a float cannot hold every int64
        return np.where((error == 0) & (got != wanted), 1, error)
    same = (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))
    if got.dtype.name != "float64":
        same |= (np.abs(theirs) >= _FILL) & (ours * np.sign(theirs) >= _HALF_MAX)
    return np.where(same, 0, np.where(np.isnan(error), np.inf, error))


def _finite(values: Tensor) -> Tensor:
    return np.where(np.isfinite(values), values.astype(float, copy=False), 0)


def _other_shape(got: Tensor, expected: Expected) -> Comparison:
    """A number of detections depends on a threshold. It may be off about as far as the probes' numbers are."""
    wanted = np.array(expected.values.shape)
    for count in filter(None, _PROBES):
        shapes = [probe.shape for probe in expected.probes(count) if probe.ndim == got.ndim]
        if (np.abs(got.shape - wanted) <= 2 * np.abs([wanted, *shapes] - wanted).max(0)).all():
            return _unsteady_shape(got, expected)
    return _other_form(got, expected)


def _unsteady_shape(got: Tensor, expected: Expected) -> Comparison:
    return Comparison(expected.name, None, f"{describe(got)}, whose shape depends on rounding on the CPU EP too")


def _other_form(got: Tensor, expected: Expected) -> Comparison:
    return Comparison(expected.name, False, f"it is {describe(got)}, and the CPU EP gives {describe(expected.values)}")
