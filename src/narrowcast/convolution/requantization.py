"""From exact sums to the codes of a layer's result, under the rules that runtimes use."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from narrowcast.codec.decoder import code_type
from narrowcast.convolution.engine.pixels import STEP, Convert
from narrowcast.dtypes import INT16, INT32, INT64, DType
from narrowcast.jit import F32, F64, I32, I64, U32, Pointer, Type, Vector, constant, select
from narrowcast.jit.arithmetic import clamp

Rule = Literal["onnx", "tflite", "tflite_single", "tflite_float"]
RULES: tuple[Rule, ...] = get_args(Rule)
FIXED_POINT_RULES: tuple[Rule, ...] = "tflite", "tflite_single"

Integers = NDArray[np.int64]

# Adding this to a small float32 rounds it to a whole number, which is then the sum's low bits.
_ROUNDER = 1.5 * 2**23
_DOUBLE_ROUNDER = 1.5 * 2**52
_UNDER_A_HALF = 0.5 - 2**-54
# The product of a 48-bit sum and a multiplier fits int64 without this many of its low bits.
_DROPPED_BITS = 16
LARGEST_INT16_SHIFT = 30 - _DROPPED_BITS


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


def sum_dtype(x: DType) -> DType:
    return INT64 if x is INT16 else INT32


def sum_bits(x: DType) -> int:
    """What every sum, and so every bias, must fit. The runtimes have the same limits."""
    return 48 if x is INT16 else 32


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
    given: tuple[Integers, Integers] | None = None
    """The multipliers and shifts, if they do not come from `factors`."""
    is_reduced: bool = False
    """Whether multipliers are first rounded to 16 bits, as runtimes do for an int64 bias."""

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
    def of_sums(
        cls, scales: NDArray[Any], activation: tuple[float, float], bits: int
    ) -> "Requantization":
        """For results that are the sums, which are only clamped."""
        with np.errstate(all="ignore"):
            steps = np.rint(np.divide.outer(activation, scales, dtype=np.float64))
        end = 2 ** (bits - 1)
        low, high = np.clip(np.nan_to_num(steps), -end, end - 1).astype(np.int64)
        return cls(None, scales, 0, low, high)

    def with_fixed_point(self, multipliers: Integers, shifts: Integers) -> "Requantization":
        return self._replace(
            factors=multipliers * 2.0 ** (shifts - 31), given=(multipliers, shifts)
        )

    @property
    def multipliers(self) -> Integers:
        return (self.given or fixed_point(self.factors.astype(np.float64)))[0]

    @property
    def shifts(self) -> Integers:
        return (self.given or fixed_point(self.factors.astype(np.float64)))[1]

    @property
    def rounding(self) -> Rule | None:
        """The rule whose steps are taken. A reduced multiplier's product is rounded once."""
        return "tflite_single" if self.is_reduced else self.rule

    @property
    def _applied_multipliers(self) -> Integers:
        if not self.is_reduced:
            return self.multipliers
        reduced: Integers = np.minimum((self.multipliers + 2**15) >> 16, 2**15 - 1) << 16
        return reduced

    def apply(self, sums: Integers) -> Integers:
        """The rule step by step, for the reference algorithm. Channels are last."""
        if self.rule == "onnx":
            scaled = np.rint(sums.astype(np.float32) * self.factors)
            sums = np.clip(scaled, INT32.min, -INT32.min).astype(np.int64)
        elif self.rule == "tflite_float":
            fractions, wholes = np.modf(np.clip(sums * self.factors, INT32.min, INT32.max))
            sums = (wholes + np.trunc(2 * fractions)).astype(np.int64)
        elif self.rule:
            multipliers, shifts = self._applied_multipliers, self.shifts
            right = np.maximum(-shifts, 0) if self.rounding == "tflite" else 0 * shifts
            first = 31 - shifts - right
            exact = sums.astype(object) if abs(sums).max(initial=0) > 2**31 else sums
            high: NDArray[Any] = ((exact * multipliers + (1 << (first - 1))) >> first).astype(
                np.int64
            )
            sums = np.sign(high) * ((abs(high) + (1 << right >> 1)) >> right)
        return np.clip(sums + self.zero_point, self.low, self.high)

    def table(self, offsets: Integers, dtype: DType) -> NDArray[Any]:
        """What `Requantizing` reads: a header, and three rows with an entry for each channel.

        The first has the offsets. The others have the factors' bits, the multipliers and shifts,
        or the activation's limits if sums are the result. `dtype` is that of the sums.
        """
        rows = np.zeros((3, len(offsets) + STEP), dtype.numpy)
        second: NDArray[Any]
        third: NDArray[Any]
        if self.rule == "onnx":
            second, third = self.factors.view(np.int32), 0 * offsets
        elif self.rule == "tflite_float":
            second, third = self.factors.view(np.int32).reshape(-1, 2).T
        elif self.rule:
            second, third = self._applied_multipliers, self.shifts
        else:
            second, third = self.low, self.high
        rows[:, : len(offsets)] = np.stack([offsets, second, third]).astype(rows.dtype)
        ends = [int(end[0]) - self.zero_point if len(end) else 0 for end in (self.low, self.high)]
        return np.concatenate(
            [[rows.shape[1], self.zero_point, *ends], rows.ravel()], dtype=rows.dtype
        )


@dataclass(frozen=True)
class Requantizing:
    """The epilogue of integer sums: add each channel's offset, and apply the rule."""

    dtype: DType
    work: Type
    rule: Rule | None
    sums: Type = I32
    is_plain = False
    varies_by_channel = True

    @property
    def is_brief(self) -> bool:
        """Whether it is few enough instructions to repeat for each register of a product's tile."""
        return self.work == self.sums and self.rule in (None, "onnx")

    def converter(self, table: Pointer) -> Convert:
        words = table.view(self.sums)
        length, zero_point, low, high = (words[field] for field in range(4))

        def convert(values: Vector, channel: Vector) -> Vector:
            rows = [words + 4 + (length.to(I64) * row + channel) for row in range(3)]
            offset, second, third = (row.load(values.lanes) for row in rows)
            # Sums that kept their type have had the offset as their bias.
            sums = values if self.work == self.sums else _whole(values, self.sums) + offset
            if self.rule is None:
                return clamp(sums, second, third).view(code_type(self.dtype))
            if self.rule == "onnx":
                scaled = _real(sums, F32) * second.to(I32).view(F32)
                steps = (clamp(scaled, low.to(F32), high.to(F32)) + _ROUNDER).view(I32)
            elif self.rule == "tflite_float":
                factor = (third.to(I64) << 32 | second.to(I32).view(U32).to(I64)).view(F64)
                scaled = clamp(_real(sums, F64) * factor, low.to(F64), high.to(F64))
                half = constant(_UNDER_A_HALF, F64)
                steps = (scaled + select(scaled < 0, -half, half)).to(I32)
            else:
                scaled = _scale(sums, second.to(I64), 31 - third.to(I64), self.rule)
                steps = clamp(scaled, low.to(I64), high.to(I64)).to(I32)
            stored = code_type(self.dtype)
            return steps.to(stored) + zero_point.to(stored)

        return convert


def _whole(values: Vector, type: Type) -> Vector:
    """Before AVX-512 no instruction converts between int64 and floats. An addition does it."""
    if values.type != F64:
        return values.to(type)
    return (values + _DOUBLE_ROUNDER).view(I64) - constant(_DOUBLE_ROUNDER, F64).view(I64)


def _real(sums: Vector, type: Type) -> Vector:
    if sums.type != I64:
        return sums.to(type)
    raised = (sums + constant(_DOUBLE_ROUNDER, F64).view(I64)).view(F64)
    return (raised - _DOUBLE_ROUNDER).to(type)


def _scale(sums: Vector, multiplier: Vector, shift: Vector, rule: Rule) -> Vector:
    """`tflite` rounds twice: ties up, then ties away from zero. One nudged shift does both."""
    is_wide, sums = sums.type == I64, sums.to(I64)
    nudge: Vector = 1 << (shift - 1)
    if rule == "tflite":
        nudge += select(shift > 31, select(sums < 0, -(2**30), 2**30), 0)
    if not is_wide:
        return (sums * multiplier + nudge) >> shift
    upper, lower = multiplier >> _DROPPED_BITS, multiplier & (2**_DROPPED_BITS - 1)
    product: Vector = sums * upper + (sums * lower >> _DROPPED_BITS)
    return (product + (nudge >> _DROPPED_BITS)) >> (shift - _DROPPED_BITS)
