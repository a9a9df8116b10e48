"""Which of Winograd's outputs keep the accuracy rule.

Every output of a tile is made from every input of the tile, so its rounding error grows with the
tile's inputs, while the rule allows only for the largest in the output's own window. The guard
bounds each output's error, and those that might break the rule are computed directly: those beside
an outlier, a NaN or an infinity, and those on the edge of a region of zeros.

An output is the sum over positions p of A[p] * (the sum over channels c of U[p, c] * V[p, c]),
where U is the transformed filter and V the transformed tile. Its error has two parts.

The sums over channels. The product says how many roundings n[c] each term goes through. With u for
half an epsilon, they cost at most u * sum(|A| * n * |U| * |V|), and by Cauchy and Schwarz that is
at most u * norm(A * n * U) * norm(V). This is a proof, for any weights and inputs.

The transforms. They are a few operations deep, however many channels there are. Each pass is taken
to cost one rounding of the largest value that a position can reach, given the tile's largest input,
and the positions' errors to be independent. This is a model, which a search for worst cases tests.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from narrowcast.convolution.engine.method import AXES
from narrowcast.convolution.winograd.matrices import Transform, matrices
from narrowcast.dtypes import FLOAT32
from narrowcast.jit import F32, I32, Pointer, Variable, Vector, loop, repeat, stack, target, when
from narrowcast.jit.arithmetic import multiply_add, sqrt
from narrowcast.jit.lanes import fold, lane_numbers, split
from narrowcast.jit.records import Address, Quad, Word
from narrowcast.jit.vector import constant, maximum, select
from narrowcast.product.offsets import grid, offset

MOST_OUTPUTS = 16
"""Of a tile."""
GAINS = 2 * MOST_OUTPUTS
"""The floats that are stored for each panel of filters: both fields of its `ErrorGains`."""

# Two each for the input, the filter and the output.
_PASSES = 6
_MAGNITUDE_BITS = 0x7FFF_FFFF
# Where norm(V) is finite, V is under 2**64, so a filter lighter than this cannot overflow.
_HEAVIEST_FILTER = 2.0**40
# In a tile whose inputs are all smaller than this, the squares in norm(V) may underflow.
_FAINTEST_TILE = 2.0**-40


def position_gains(height: Transform, width: Transform, tolerance: float) -> NDArray[np.float32]:
    """For each position, the squares of what it adds to the `GAINS` for a unit of weight."""
    down, across = ([np.array(each, float) for each in matrices(t)] for t in (height, width))
    inputs, _, outputs = map(np.kron, down, across)
    gains = np.zeros((len(inputs), 2, MOST_OUTPUTS))
    gains[:, 0, : len(outputs)] = outputs.T
    gains[:, 1, : len(outputs)] = outputs.T * np.abs(inputs).sum(axis=1, keepdims=True) * _PASSES
    return np.square(gains * FLOAT32.eps / 2 / tolerance).astype(np.float32)


class FilterErrors:
    """In a kernel: works out the gains of a vector of filters, a position at a time."""

    def __init__(self, weights: Pointer, size: Vector, step: Vector) -> None:
        """The filters' own weights take `size` bytes, with `step` bytes from one to the next."""
        self._step, self._lanes = step, target().vector_bytes // F32.bytes
        self._squares, weight = stack(F32, GAINS * self._lanes), Variable(self._zero())
        for at in repeat(0, size, step):
            weight.value += abs((weights + at).view(F32).load(self._lanes))
        self._is_light = weight.value < _HEAVIEST_FILTER
        self._scale = 1 / maximum(weight.value, 2.0**-126)
        for gain in loop(GAINS):
            (self._squares + gain * self._lanes).store(self._zero())

    def add_position(
        self, transformed: Pointer, size: Vector, roundings: Pointer, gains: Pointer
    ) -> None:
        squares, magnitudes, in_run = (Variable(self._zero()) for _ in range(3))
        terms = size // self._step
        for done in repeat(0, terms):
            term = terms - 1 - done
            weight = abs((transformed + term * self._step).view(F32).load(self._lanes))
            # Adding a zero is exact, which leaves pruned filters room for their larger weights.
            later = select(roundings[2 * term] == 1, 0, in_run.value)
            in_run.value = select(weight == 0, later, later + 1)
            error = weight * self._scale * (in_run.value + roundings[2 * term + 1])
            squares.value += error * error
            magnitudes.value += weight * self._scale
        for part, value in enumerate([squares.value, magnitudes.value * magnitudes.value]):
            for gain in loop(part * MOST_OUTPUTS, (part + 1) * MOST_OUTPUTS):
                total = self._squares + gain * self._lanes
                total.store(multiply_add(value, gains[gain], total.load(self._lanes)))

    def raise_gains(self, stored: Pointer) -> None:
        """Make the stored `GAINS` cover these filters too."""
        for gain in loop(GAINS):
            squares = (self._squares + gain * self._lanes).load(self._lanes)
            worst = sqrt(fold(select(self._is_light, squares, math.inf), maximum))
            stored[gain] = maximum(stored[gain], worst)

    def _zero(self) -> Vector:
        return constant(0, F32, self._lanes)


class ErrorGains(NamedTuple):
    """For each output of a tile, its error in units of the rule's constant times sum|w|."""

    per_norm: Vector
    """For each unit of norm(V)."""
    per_magnitude: Vector
    """For each unit of the tile's largest input."""

    @classmethod
    def of_panels(cls, stored: Pointer, panels: Vector) -> "ErrorGains":
        gains = Variable(constant(0, F32, GAINS))
        for panel in repeat(0, panels):
            gains.value = maximum(gains.value, (stored.view(F32) + panel * GAINS).load(GAINS))
        return cls(*split(gains.value, MOST_OUTPUTS))

    def of_worst_output(self) -> "ErrorGains":
        return ErrorGains(*(fold(gains, maximum) for gains in self))

    def least_magnitude(self, norm: Vector, largest: Vector) -> Vector:
        """How large a window's largest input must be for the rule to hold. NaN if none will do."""
        is_measured = norm.is_finite() & ((largest >= _FAINTEST_TILE) | (largest == 0))
        return self.per_norm * select(is_measured, norm, math.nan) + self.per_magnitude * largest


class WindowMagnitudes(NamedTuple):
    """The largest magnitude among a pixel's channels, and then within each window.

    Magnitudes are float32 bits compared as integers, under which NaN is the largest of all.
    """

    place: Word
    """In the scratch. It has the slab's shape, and a vector to spare."""
    steps: Quad
    taps: Quad
    dilations: Quad

    def measure(
        self, scratch: Pointer, slab: Address, sizes: Sequence[Vector], pixel_bytes: Vector
    ) -> None:
        found, lanes = (scratch + self.place).view(I32), target().vector_bytes // I32.bytes
        channels = pixel_bytes // F32.bytes
        whole = (channels - 1) & -lanes
        is_channel = lane_numbers(I32, lanes) < (channels - whole).to(I32)
        last_bits = select(is_channel, _MAGNITUDE_BITS, 0).to(I32)
        for row in grid(sizes[:-1]):
            first = offset(row, self.steps)
            for place in repeat(first, first + sizes[-1]):
                pixel = (slab + place * pixel_bytes).view(I32)
                most = Variable((pixel + whole).load(lanes) & last_bits)
                for at in loop(0, whole, lanes):
                    most.value = maximum(most.value, (pixel + at).load(lanes) & _MAGNITUDE_BITS)
                found[place] = fold(most.value, maximum)
        # In place, as each reads only what lies ahead. Windows that leave the box go unused.
        end = offset([size - 1 for size in sizes], self.steps) + 1
        for axis in range(1, AXES):
            step, taps = self.steps[axis] * self.dilations[axis], self.taps[axis]
            end -= (taps - 1) * step
            with when(taps > 1):
                for place in repeat(0, end, lanes):
                    most = Variable((found + place).load(lanes))
                    for tap in repeat(1, taps):
                        most.value = maximum(most.value, (found + (place + tap * step)).load(lanes))
                    (found + place).store(most.value)
