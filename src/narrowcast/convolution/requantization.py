"""From exact int32 sums to 8-bit codes, under the three rules that runtimes use."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from narrowcast.codec.decoder import code_type
from narrowcast.convolution.engine.pixels import STEP, Convert
from narrowcast.dtypes import INT32, DType
from narrowcast.jit import F32, I32, I64, Pointer, Type, Vector, select
from narrowcast.jit.arithmetic import clamp

Rule = Literal["onnx", "tflite", "tflite_single"]
RULES: tuple[Rule, ...] = get_args(Rule)

Integers = NDArray[np.int64]

# Adding this to a small float32 rounds it to a whole number, which is then the sum's low bits.
_ROUNDER = 1.5 * 2**23


def fixed_point(factors: NDArray[np.float64]) -> tuple[Integers, Integers]:
    """TensorFlow Lite's multiplier m and shift, with factor = m * 2^(shift - 31).

    >>> fixed_point(np.array([0.25, 1.5]))
    (array([1073741824, 1610612736]), array([-1,  1]))
    """
    fractions, exponents = np.frexp(factors)
    multipliers = np.floor(fractions * 2**31 + 0.5).astype(np.int64)
    carries = multipliers >> 31
    multipliers, shifts = multipliers >> carries, exponents + carries
    # As in TensorFlow Lite, a factor under 2^-32 is zero. Shifts stop at 30, which already
    # saturates every sum but 0.
    is_tiny = shifts < -31
    return np.where(is_tiny, 0, multipliers), np.where(is_tiny, 0, np.minimum(shifts, 30))


class Requantization(NamedTuple):
    """How sums become results. The arrays have an entry for each output channel."""

    rule: Rule | None
    """None if the sums themselves are the result."""
    factors: NDArray[np.floating[Any]]
    """sx * sw / sy: in float32 for `onnx`, and else in float64."""
    zero_point: int
    low: Integers
    high: Integers
    """With `low`, the activation's limits as codes."""

    @classmethod
    def of(
        cls,
        rule: Rule,
        dtype: DType,
        scales: tuple[Any, NDArray[Any], float],
        zero_point: int,
        activation: tuple[float, float],
    ) -> "Requantization":
        """`scales` are the input's, the weights' and the output's, whose zero point is given."""
        work: Any = np.float32 if rule == "onnx" else np.float64
        input_scale, weight_scales, output_scale = (np.asarray(each, work) for each in scales)
        with np.errstate(over="ignore", under="ignore"):
            factors = np.minimum(input_scale * weight_scales / output_scale, work(2**31))
            steps = np.array(activation, np.float32) / np.float32(output_scale)
        # Each runtime rounds the limits as it rounds everything else.
        halves = np.copysign(0.5, steps, dtype=np.float64)
        rounded = np.rint(steps) if rule == "onnx" else np.trunc(steps + halves)
        limits = np.clip(rounded + zero_point, dtype.min, dtype.max).astype(np.int64)
        low, high = (np.full(len(factors), limit) for limit in limits)
        return cls(rule, factors, zero_point, low, high)

    @classmethod
    def of_sums(cls, scales: NDArray[Any], activation: tuple[float, float]) -> "Requantization":
        """For int32 results, which are only clamped."""
        with np.errstate(all="ignore"):
            steps = np.rint(np.divide.outer(activation, scales, dtype=np.float64))
        low, high = np.clip(np.nan_to_num(steps), INT32.min, INT32.max).astype(np.int64)
        return cls(None, scales, 0, low, high)

    @property
    def multipliers(self) -> Integers:
        return fixed_point(self.factors.astype(np.float64))[0]

    @property
    def shifts(self) -> Integers:
        return fixed_point(self.factors.astype(np.float64))[1]

    def apply(self, sums: Integers) -> Integers:
        """The rule step by step, for the reference algorithm. Channels are last."""
        if self.rule == "onnx":
            scaled = np.rint(sums.astype(np.float32) * self.factors)
            sums = np.clip(scaled, INT32.min, -INT32.min).astype(np.int64)
        elif self.rule:
            multipliers, shifts = self.multipliers, self.shifts
            right = np.maximum(-shifts, 0) if self.rule == "tflite" else 0 * shifts
            first = 31 - shifts - right
            high = (sums * multipliers + (1 << (first - 1))) >> first
            sums = np.sign(high) * ((abs(high) + (1 << right >> 1)) >> right)
        return np.clip(sums + self.zero_point, self.low, self.high)

    def table(self, offsets: Integers) -> NDArray[np.int32]:
        """What `Requantizing` reads: a header, and three rows with an entry for each channel.

        The first has the offsets. The others have the factors under `onnx`, the multipliers and
        shifts under the other rules, and the activation's limits if sums are the result.
        """
        rows = np.zeros((3, len(offsets) + STEP), np.int32)
        second: NDArray[Any]
        if self.rule == "onnx":
            second, third = self.factors.view(np.int32), 0 * offsets
        else:
            second, third = (self.multipliers, self.shifts) if self.rule else (self.low, self.high)
        rows[:, : len(offsets)] = np.stack([offsets, second, third]).astype(np.int32)
        ends = [int(end[0]) - self.zero_point if len(end) else 0 for end in (self.low, self.high)]
        return np.concatenate(
            [[rows.shape[1], self.zero_point, *ends], rows.ravel()], dtype=np.int32
        )


@dataclass(frozen=True)
class Requantizing:
    """The epilogue of integer sums: add each channel's offset, and apply the rule."""

    dtype: DType
    work: Type
    rule: Rule | None
    is_plain = False
    varies_by_channel = True

    def converter(self, table: Pointer) -> Convert:
        words = table.view(I32)
        length, zero_point, low, high = (words[field] for field in range(4))

        def convert(values: Vector, channel: Vector) -> Vector:
            rows = [words + 4 + (length.to(I64) * row + channel) for row in range(3)]
            offset, second, third = (row.load(values.lanes) for row in rows)
            # Integer sums have had the offset as their bias. A float could not hold it.
            sums = values.to(I32) + offset if self.work.is_float else values
            if self.rule is None:
                return clamp(sums, second, third).view(code_type(self.dtype))
            if self.rule == "onnx":
                scaled = clamp(sums.to(F32) * second.view(F32), low.to(F32), high.to(F32))
                steps = (scaled + _ROUNDER).view(I32)
            else:
                scaled = _scale(sums.to(I64), second.to(I64), 31 - third.to(I64), self.rule)
                steps = clamp(scaled, low.to(I64), high.to(I64)).to(I32)
            stored = code_type(self.dtype)
            return steps.to(stored) + zero_point.to(stored)

        return convert


def _scale(sums: Vector, multiplier: Vector, shift: Vector, rule: Rule) -> Vector:
    """`tflite` rounds twice: ties up, then ties away from zero. One nudged shift does both."""
    nudge = 1 << (shift - 1)
    if rule == "tflite":
        nudge += select(shift > 31, select(sums < 0, -(2**30), 2**30), 0)
    return (sums * multiplier + nudge) >> shift
