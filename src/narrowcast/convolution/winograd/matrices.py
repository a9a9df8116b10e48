"""Winograd's matrices along one axis, derived from their points in exact fractions.

A correlation is the transpose of a polynomial product. A product of degree n - 1 is fixed by
its values at n points, the last of them infinity, so n multiplications serve a whole tile:

    outputs = output_matrix @ ((filter_matrix @ taps) * (input_matrix @ inputs))

A strided filter is the sum of one unstrided filter for each phase of the input.
"""

import functools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import NamedTuple

Matrix = list[list[Fraction]]

# By the number of products. A point comes with its negative, so that the two share their sums.
# Points nearer to each other, or farther from 1, magnify rounding errors more.
_POSITIVE_POINTS = {
    1: [],
    2: [],
    3: ["1"],
    4: ["1"],
    5: ["5/8", "3/2"],
    6: ["5/8", "3/2"],
    7: ["1", "2", "1/2"],
    8: ["1", "2", "1/2"],
}
MOST_PRODUCTS = max(_POSITIVE_POINTS)


class Transform(NamedTuple):
    """Winograd's F(outputs, taps) along one axis."""

    outputs: int
    taps: int
    stride: int = 1

    @property
    def inputs(self) -> int:
        return (self.outputs - 1) * self.stride + self.taps

    @property
    def products(self) -> int:
        return self.taps + (self.outputs - 1) * min(self.stride, self.taps)


class Matrices(NamedTuple):
    input: Matrix
    """A row for each product, a column for each input."""
    filter: Matrix
    """A row for each product, a column for each tap."""
    output: Matrix
    """A row for each output, a column for each product."""


def _accurate_points(products: int) -> list[Fraction]:
    points = [sign * Fraction(point) for point in _POSITIVE_POINTS[products] for sign in (1, -1)]
    return points + [Fraction(0)] * (products - 1 - len(points))


@functools.cache
def matrices(
    transform: Transform, finite_points: Callable[[int], list[Fraction]] = _accurate_points
) -> Matrices:
    """`finite_points` takes a number of products, and gives one point fewer."""
    outputs, taps, stride = transform
    whole = Matrices([], [], [[] for _ in range(outputs)])
    for phase in range(min(stride, taps)):
        part = _unstrided(outputs, len(range(phase, taps, stride)), finite_points)
        whole.input.extend(_spread(row, phase, stride, transform.inputs) for row in part.input)
        whole.filter.extend(_spread(row, phase, stride, taps) for row in part.filter)
        for row, columns in zip(whole.output, part.output, strict=True):
            row.extend(columns)
    return whole


def _unstrided(outputs: int, taps: int, finite_points: Callable[[int], list[Fraction]]) -> Matrices:
    if taps == 1:
        identity = [_spread([Fraction(1)], place, 1, outputs) for place in range(outputs)]
        return Matrices(identity, [[Fraction(1)]] * outputs, identity)
    points = finite_points(outputs + taps - 1)
    inputs, filters = [], []
    for point in points:
        others = [other for other in points if other != point]
        inputs.append([*_polynomial(others), Fraction(0)])
        scale = math.prod(point - other for other in others)
        filters.append([point**power / scale for power in range(taps)])
    # At infinity a polynomial's value is its highest coefficient.
    inputs.append(_polynomial(points))
    filters.append(_spread([Fraction(1)], taps - 1, 1, taps))
    powers = [
        [*(point**power for point in points), Fraction(power == outputs - 1)]
        for power in range(outputs)
    ]
    return Matrices(inputs, filters, powers)


def _polynomial(roots: Sequence[Fraction]) -> list[Fraction]:
    """The coefficients of the product of every (x - root), lowest power first."""
    coefficients = [Fraction(1)]
    for root in roots:
        shifted = zip([Fraction(0), *coefficients], [*coefficients, Fraction(0)], strict=True)
        coefficients = [lower - root * same for lower, same in shifted]
    return coefficients


def _spread(values: Sequence[Fraction], start: int, step: int, length: int) -> list[Fraction]:
    row = [Fraction(0)] * length
    row[start : start + step * len(values) : step] = values
    return row
