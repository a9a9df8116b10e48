"""Which of Winograd's outputs can be trusted to keep the accuracy rule.

Every output of a tile is made from every input of the tile, so its rounding error grows with the
tile's largest input, while the rule allows only for the largest in the output's own window. An
output is trusted if the first is at most some ratio times the second. All others are done again
directly: those beside an outlier, a NaN or an infinity, and those on the edge of a region of zeros.

The ratio comes from the weights. A dense filter spreads its weight over taps whose errors partly
cancel, and can bear about 6. One with a single live tap, or with the same weight in every channel,
can bear little or nothing. The bound is a model of rounding errors, not a proof.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from narrowcast.convolution.engine.method import AXES
from narrowcast.convolution.winograd.matrices import Transform, matrices
from narrowcast.dtypes import FLOAT32
from narrowcast.jit import (
    F32,
    I32,
    Pointer,
    Variable,
    Vector,
    constant,
    loop,
    maximum,
    minimum,
    repeat,
    select,
    target,
    when,
)
from narrowcast.jit.arithmetic import sqrt
from narrowcast.jit.lanes import fold, lane_numbers
from narrowcast.jit.records import Address, Quad, Word
from narrowcast.product.offsets import grid, offset

# A position's sum is off by at most this many roundings of the sum of its terms' sizes, as
# measured on data made to be as bad as it can be, with a margin. Errors of different positions
# partly cancel, so a tile with few has to allow more for each.
_ROUNDINGS, _ROUNDINGS_OF_A_LONE_POSITION = 4, 24
# Equal terms all round the same way, which makes that many times as much again.
_FOR_EQUAL_TERMS = 2.5
# It is worse if they follow a far larger term, since each is then a rounding of the whole sum.
_FOR_SWAMPED_TERMS = 12
_SIZE_BITS = 0x7FFF_FFFF
# No transform enlarges a value by more than this, so inputs this far under the top cannot overflow.
_HEADROOM = 2.0**20


def error_gains(height: Transform, width: Transform, tolerance: float) -> NDArray[np.float32]:
    """For each position, the error that a unit of weight there can cause, in tolerances."""

    def along(transform: Transform) -> NDArray[np.float64]:
        inputs, _, outputs = (np.abs(np.array(each, float)) for each in matrices(transform))
        gains: NDArray[np.float64] = inputs.sum(axis=1) * outputs.max(axis=0)
        return gains

    gains = np.outer(along(height), along(width))
    positions = gains.size / (height.stride * width.stride)  # Those that meet in one phase.
    roundings = max(_ROUNDINGS, _ROUNDINGS_OF_A_LONE_POSITION / math.sqrt(positions))
    return (gains * roundings * FLOAT32.eps / 2 / tolerance).astype(np.float32)


class Trust(NamedTuple):
    """What some filters can bear. Both are NaN or 0 if a weight is not finite."""

    ratio: Vector
    ceiling: Vector
    """The largest input that is safe from overflow."""

    @classmethod
    def of_filters(cls, weight: Vector, squared_error: Vector) -> "Trust":
        """From each filter's sum of sizes, and the sum over positions of its errors' squares."""
        ratios = select(weight == 0, math.inf, 1 / sqrt(squared_error))
        ceilings = FLOAT32.max / _HEADROOM / maximum(weight, 1)
        is_tame = weight < FLOAT32.max / _HEADROOM
        ratio = fold(select(is_tame, minimum(ratios, FLOAT32.max), 0), minimum)
        return cls(ratio, fold(select(is_tame, ceilings, -1), minimum))

    @classmethod
    def least(cls, stored: Pointer, count: Vector) -> "Trust":
        """Of `count` that were stored one after another."""
        both = Variable(constant(math.inf, F32, 2))
        for each in repeat(0, count):
            both.value = minimum(both.value, (stored.view(F32) + 2 * each).load(2))
        return cls(both.value[0], both.value[1])

    def store(self, place: Pointer) -> None:
        place.view(F32)[0], place.view(F32)[1] = self

    def holds(self, window_peak: Vector, tile_peak: Vector) -> Vector:
        window, tile = window_peak.view(F32), tile_peak.view(F32)
        return (window * self.ratio >= tile) & (tile <= self.ceiling)


TRUST_BYTES = len(Trust._fields) * F32.bytes


def sum_sizes(column: Pointer, size: Vector, step: Vector) -> tuple[Vector, Vector]:
    """Down a vector of filters: the sum of the weights' sizes, and what its error grows with.

    Rounding goes all one way for weights that, to the running sum's last place, repeat the one
    before or the largest so far, and for those so small that the sum swallows them.
    """
    lanes = target().vector_bytes // F32.bytes
    total, repeated, swamped, last, largest = (Variable(constant(0, F32, lanes)) for _ in range(5))
    for at in repeat(0, size, step):
        weight, close = abs((column + at).view(F32).load(lanes)), total.value * FLOAT32.eps
        is_repeat = minimum(abs(weight - last.value), abs(weight - largest.value)) < close
        in_roundings = weight * (2 / FLOAT32.eps)
        is_swamped = (is_repeat & (weight * 16 < largest.value)) | (in_roundings < total.value)
        repeated.value += select(is_repeat, weight, 0)
        swamped.value += select(is_swamped, minimum(in_roundings, total.value), 0)
        total.value += weight
        last.value, largest.value = weight, maximum(weight, largest.value)
    extra = sqrt(total.value) * sqrt(repeated.value) * _FOR_EQUAL_TERMS
    extra += swamped.value * (step.to(F32) / size.to(F32) * _FOR_SWAMPED_TERMS)
    return total.value, total.value + extra


class Peaks(NamedTuple):
    """The largest size among a pixel's channels, and then within each window.

    Sizes are float32 bits compared as integers, under which NaN is the largest of all.
    """

    place: Word
    """In the scratch. It has the slab's shape, and a vector to spare."""
    steps: Quad
    taps: Quad
    dilations: Quad

    def measure(
        self, scratch: Pointer, slab: Address, sizes: Sequence[Vector], pixel_bytes: Vector
    ) -> None:
        peaks, lanes = (scratch + self.place).view(I32), target().vector_bytes // I32.bytes
        channels = pixel_bytes // F32.bytes
        whole = (channels - 1) & -lanes
        last_bits = select(lane_numbers(I32, lanes) < (channels - whole).to(I32), _SIZE_BITS, 0).to(
            I32
        )
        for row in grid(sizes[:-1]):
            first = offset(row, self.steps)
            for place in repeat(first, first + sizes[-1]):
                pixel = (slab + place * pixel_bytes).view(I32)
                peak = Variable((pixel + whole).load(lanes) & last_bits)
                for channel in loop(0, whole, lanes):
                    peak.value = maximum(peak.value, (pixel + channel).load(lanes) & _SIZE_BITS)
                peaks[place] = fold(peak.value, maximum)
        # In place, as each reads only what lies ahead. Windows that leave the box go unused.
        end = offset([size - 1 for size in sizes], self.steps) + 1
        for axis in range(1, AXES):
            step, taps = self.steps[axis] * self.dilations[axis], self.taps[axis]
            end -= (taps - 1) * step
            with when(taps > 1):
                for place in repeat(0, end, lanes):
                    peak = Variable((peaks + place).load(lanes))
                    for tap in repeat(1, taps):
                        peak.value = maximum(peak.value, (peaks + (place + tap * step)).load(lanes))
                    (peaks + place).store(peak.value)


def tile_extremes(
    first: Pointer, steps: Sequence[Vector], counts: Sequence[Vector]
) -> tuple[Vector, Vector]:
    """The least and the greatest peak of a tile's windows."""
    least, greatest = Variable(first[0]), Variable(first[0])
    for index in grid(counts):
        peak = first[offset(index, steps)]
        least.value, greatest.value = minimum(least.value, peak), maximum(greatest.value, peak)
    return least.value, greatest.value
