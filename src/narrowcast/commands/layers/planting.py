"""Eight filters of an integer layer that are chosen so that a wrong kernel cannot pass.

Random data almost never lands on a tie, and all its channels have much the same shift. But each
channel has its own scale and bias. The scale gives it any factor, and the bias moves the sum of one
pixel to the very value at which a fault shows. Other pixels fall around that one.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from narrowcast.commands.layers.networks import Layer
from narrowcast.convolution.requantization import FIXED_POINT_RULES, Integers, Requantization
from narrowcast.dtypes import INT16, DType

PLANTED = 8
CANDIDATES = 512
"""Factors that are tried for the precise filters. About one in ten will do."""
_TIES, _PRECISE, _AMPLIFIED, _CLAMPED = (0, 1, 2), (3, 4), 5, (6, 7)
# With more terms of the largest weights, a sum could pass int32.
_MOST_HEAVY_TERMS = 1 << 13


def large_sum(dtype: DType) -> int:
    """Past this, the tempting accumulator is wrong: float32 for bytes, and int32 for int16."""
    return 2**31 if dtype is INT16 else 2**24


@dataclass
class IntegerArrays:
    """An integer layer's data, in PyTorch's shapes. Planting changes it in place."""

    x: NDArray[Any]
    zero_point: int
    weight: NDArray[np.int8]
    scales: NDArray[np.float32]
    bias: Integers


def plant_operands(data: IntegerArrays, layer: Layer, dtype: DType, weight_dtype: DType) -> None:
    """The first step, which does not need the sums."""
    filters = data.weight.reshape(len(data.weight), -1)
    for channel in _TIES:  # Small sums need small shifts, under which ties are common.
        filters[channel] = np.where(filters[channel] < 0, -1, 1)
    filters[_AMPLIFIED] = 0  # Only one weight leaves sums small enough to be shifted left.
    middle = tuple(size // 2 for size in layer.weight_shape[1:])
    data.weight[_AMPLIFIED][middle] = 1
    for channel, sign in zip(
        _CLAMPED, (-1, 1), strict=True
    ):  # A faint filter would be all clamped.
        data.weight[channel][middle] = sign * weight_dtype.max
    first, second = _PRECISE
    terms = min(filters.shape[1], _MOST_HEAVY_TERMS * 127 // int(weight_dtype.max))
    heavy = int(weight_dtype.max) - (filters[first, :terms] & 2)
    sign = 1 if dtype.max + dtype.min >= 2 * data.zero_point - 1 else -1
    if _raise_window(data, layer, dtype, sign, 1.01 * large_sum(dtype) / heavy.sum()):
        filters[first, :terms] = heavy
    filters[second] = filters[first]


def _raise_window(data: IntegerArrays, layer: Layer, dtype: DType, sign: int, mean: float) -> bool:
    """Move one pixel's inputs until they lie `mean` from the zero point, if they can.

    Their sum is made odd. So is their product with odd weights, which no float32 then holds.
    """
    reach = int(dtype.max - data.zero_point if sign > 0 else data.zero_point - dtype.min)
    if mean >= reach - 1 or (place := layer.middle_window()) is None:
        return False
    distances = sign * (data.x[place].astype(np.int64) - data.zero_point)
    if distances.mean() < mean:
        if 2 * distances.size > data.x.size:  # Half the input must still span the range.
            return False
        shrink = (reach - mean) / (reach - distances.mean())
        distances = reach - np.floor((reach - distances) * shrink).astype(np.int64)
    by_group = distances.reshape(layer.groups, -1)
    by_group[:, 0] += np.where(by_group[:, 0] > 0, -1, 1) * (1 - by_group.sum(1) % 2)
    data.x[place] = data.zero_point + sign * by_group.reshape(distances.shape)
    return True


@dataclass(frozen=True)
class Planter:
    """The second step: a scale and a bias for each planted filter."""

    data: IntegerArrays
    dtype: DType
    sums: Integers
    """Pixels x channels, without the bias."""
    unit_scale: float
    """The weight scale whose factor is exactly 1."""
    steps_of: Callable[[NDArray[np.float32]], Requantization]
    """From any number of weight scales."""
    chances: NDArray[np.float64]
    """2 x `CANDIDATES`, from 0 to 1."""

    def plant(self) -> None:
        steps = self.steps_of(self.data.scales)
        low, high = (int(limit[0]) - steps.zero_point for limit in (steps.low, steps.high))
        if high - low < 16:
            return
        # Results that the clamps leave alone: one of each sign, if the activation allows.
        above = (2 * max(low, 0) + high) // 3 if high >= 8 else None
        below = (2 * min(high, 0) + low) // 3 if low <= -8 else None
        positive, negative = above or below or 0, below or above or 0
        # A sum one short of a tie becomes one if it is rounded twice.
        ties = (positive, 0), (negative, not (above and below)), (negative, 1)
        for channel, (result, short) in zip(_TIES, ties, strict=True):
            self._tie(channel, result, short, high - low)
        self._precise(max(positive, negative, key=abs))
        self._amplify(positive)
        self._clamp(_CLAMPED[0], (low - 3) / steps.factors[_CLAMPED[0]], 0.05)
        self._clamp(_CLAMPED[1], (high + 3) / steps.factors[_CLAMPED[1]], 0.95)

    def _pin(self, channel: int, total: int, quantile: float = 0.5) -> None:
        """Give the channel the bias under which one of its pixels has this sum."""
        self.data.bias[channel] = total - np.quantile(
            self.sums[:, channel], quantile, method="lower"
        )

    def _tie(self, channel: int, result: int, short: int, width: int) -> None:
        """Half way from an even result, where ties to even, up and away from zero all differ."""
        deviation = 2**self.dtype.bits / 3.5 * math.sqrt(self.data.weight[channel].size)
        bits = max(round(math.log2(6 * deviation / width)), 2)
        self.data.scales[channel] = self.unit_scale / 2**bits
        magnitude = (abs(result) // 2 * 4 + 1 << bits - 1) - short
        self._pin(channel, magnitude if result > 0 else -magnitude)

    def _precise(self, result: int) -> None:
        """Two sums of 31 bits or more, one on each side of a step between results.

        So an error of 1 in a sum, or in the multiplier, changes one of them whatever its sign.
        """
        size = 2 ** (34 if self.dtype is INT16 else 30)
        results = result - np.sign(result) * np.floor(self.chances[0] * min(abs(result) // 4, 8))
        totals = size * (1.2 + 0.3 * self.chances[1])
        scales = (self.unit_scale * abs(results) / totals).astype(np.float32)
        steps = self.steps_of(scales)
        edges = _least_sums(steps, results + steps.zero_point, 2 * size)
        pairs = np.stack([edges - 1, edges])
        best = np.argmax(_merits(steps, pairs))
        for channel, total in zip(_PRECISE, pairs[:, best], strict=True):
            self.data.scales[channel], sums = scales[best], self.sums[:, channel]
            large = sums[(abs(sums) > large_sum(self.dtype)) & (sums % 2 == 1)]
            self._pin(channel, total)
            if len(large):
                self.data.bias[channel] = total - large[0]

    def _amplify(self, result: int) -> None:
        """A factor over 1 and an odd result, which a shift after the product cannot give."""
        total = round(result / 1.2)
        self.data.scales[_AMPLIFIED] = self.unit_scale * (abs(result) + 1 | 1) / abs(total)
        self._pin(_AMPLIFIED, total)

    def _clamp(self, channel: int, total: float, quantile: float) -> None:
        self._pin(channel, round(total + math.copysign(0.5, quantile - 0.5)), quantile)


def feels_multiplier(steps: Requantization, sums: Integers, change: int) -> NDArray[np.bool_]:
    """Which results would be different if the multipliers were off by `change`."""
    if steps.rule not in FIXED_POINT_RULES:
        return np.zeros(sums.shape, bool)
    other = steps.with_fixed_point(steps.multipliers + change, steps.shifts)
    differs: NDArray[np.bool_] = other.apply(sums) != steps.apply(sums)
    return differs


def _merits(steps: Requantization, pairs: Integers) -> Integers:
    """For each candidate's two sums, how many shortcuts would change a result."""
    exact = np.rint(pairs * steps.factors) + steps.zero_point
    exposes = [
        *(feels_multiplier(steps, pairs, change).any(0) for change in (-1, 1)),
        steps.multipliers % 2 == 1,
        np.equal(*pairs.astype(np.float32)),
        (exact != steps.apply(pairs)).any(0),
    ]
    merits: Integers = np.sum(exposes, 0)
    return merits


def _least_sums(steps: Requantization, codes: NDArray[Any], limit: int) -> Integers:
    """For each channel, the least sum within the limit that gives its code, by bisection."""
    under: Integers = np.full(len(codes), -limit)
    for bit in reversed(range(limit.bit_length())):
        under += (steps.apply(under + 2**bit) < codes) << bit
    return under + 1
