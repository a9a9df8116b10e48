"""Winograd's matrices in whole numbers, with which it is exact.

Transformed inputs and filters must fit 16 bits. All that follows may wrap round in 32, since it is
only additions and multiplications: a tile's outputs come out times a divisor, modulo 2^32. The
divisor's odd part has an inverse modulo 2^32. Each factor of 2 in it costs the outputs their top
bit, so the true sums must not need that bit.
"""

import functools
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

from narrowcast.convolution.winograd.matrices import Transform, matrices

WholeMatrix = list[list[int]]

# With infinity, these six all differ modulo 4, so an axis puts one factor of 2 in the divisor.
# The usual 0, 1, -1, 2 and -2 put three there, which a layer of 512 channels cannot spare.
_POINTS = [Fraction(point) for point in ("0", "1", "-1", "2", "-1/2")]
MOST_POINTS = len(_POINTS) + 1
# Inputs are staged as signed bytes.
_LARGEST_INPUT = 128


class WholeMatrices(NamedTuple):
    """Like `Matrices`, but the outputs are `divisor` times too large."""

    input: WholeMatrix
    filter: WholeMatrix
    output: WholeMatrix
    divisor: int


@functools.cache
def whole_matrices(transform: Transform) -> WholeMatrices:
    """The fractions of the other two matrices move into the filters', which is applied once.

    >>> whole_matrices(Transform(2, 3)).filter
    [[-2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]]
    """
    exact = matrices(transform, lambda products: _POINTS[: products - 1])
    inputs, input_scales = zip(*map(_whole, exact.input), strict=True)
    columns, output_scales = zip(*map(_whole, zip(*exact.output, strict=True)), strict=True)
    rows = zip(exact.filter, input_scales, output_scales, strict=True)
    filters = [[entry / (first * second) for entry in row] for row, first, second in rows]
    divisor = math.lcm(*(entry.denominator for row in filters for entry in row))
    return WholeMatrices(
        input=list(inputs),
        filter=[[int(entry * divisor) for entry in row] for row in filters],
        output=[list(row) for row in zip(*columns, strict=True)],
        divisor=divisor,
    )


def split_divisor(transforms: Sequence[Transform]) -> tuple[int, int]:
    """A tile's divisor, as an odd number and the exponent of a power of two."""
    divisor = math.prod(whole_matrices(each).divisor for each in transforms)
    shift = (divisor & -divisor).bit_length() - 1
    return divisor >> shift, shift


def is_exact(transforms: Sequence[Transform], terms: int, largest_weight: int) -> bool:
    """Whether a tile is exact for all inputs, and all weights up to that magnitude."""
    axes = [whole_matrices(each) for each in transforms]
    inputs = _LARGEST_INPUT * math.prod(_gain(axis.input) for axis in axes)
    filters = largest_weight * math.prod(_gain(axis.filter) for axis in axes)
    sums = terms * _LARGEST_INPUT * largest_weight << split_divisor(transforms)[1]
    return max(inputs, filters) < 2**15 and sums < 2**31


def _gain(matrix: WholeMatrix) -> int:
    return max(sum(map(abs, row)) for row in matrix)


def _whole(line: Sequence[Fraction]) -> tuple[list[int], int]:
    """A row or column without its fractions, and what it was multiplied by."""
    scale = math.lcm(*(entry.denominator for entry in line))
    return [int(entry * scale) for entry in line], scale
