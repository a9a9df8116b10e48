"""A first pass over a tile in float32, which has twice the lanes and needs no conversions.

Most tiles of two arrays that agree hold no failure and no new maximum. This pass proves that, with
a margin for its own roundings, so those tiles skip the exact pass and are only summed.
"""

import math
from typing import NamedTuple

from narrowcast.comparison.distance import ComparedSide, distance_in_ulps
from narrowcast.comparison.extremes import Largest
from narrowcast.comparison.pairs import Judge
from narrowcast.jit import F32, F64, I32, U32, Variable, Vector, constant, minimum, select
from narrowcast.jit.lanes import any_lane
from narrowcast.walk.tile import Tile

# More than the roundings of a difference, a product and a sum can come to.
_MARGIN = 1 + 2.0**-20


class Bounds(NamedTuple):
    """Each is no less than the tile's true maximum."""

    error: Vector
    relative: Vector
    ulps: Vector
    sides: list[Vector]
    """The exact greatest magnitude of each operand."""
    may_fail: Vector
    """The other fields mean nothing if this is set."""


def can_screen(judge: Judge) -> bool:
    are_floats = all(port.dtype.is_float and not port.scaling for port in judge.ports)
    return judge.is_narrow and are_floats and not judge.atol


def shrunk_limits(judge: Judge) -> list[Vector]:
    """rtol and atol, for `is_clearly_within`."""
    limits = judge.limits.rtol, judge.limits.atol
    return [(minimum(limit, 2.0**100) / _MARGIN).to(F32) for limit in limits]


def is_clearly_within(actual: Vector, expected: Vector, rtol: Vector, atol: Vector) -> Vector:
    return abs(actual - expected) < abs(expected) * rtol + atol


def screen(tile: Tile, judge: Judge) -> Bounds:
    rtol, atol = shrunk_limits(judge)
    error, relative, ulps, *sides = (Largest() for _ in range(5))
    doubts = Variable(constant(0, I32, tile.lanes))
    for span in tile.spans():
        actual, expected = reals = judge.reals(span)
        magnitude = abs(actual - expected)
        first, second = map(ComparedSide, judge.ports, reals)
        distance = distance_in_ulps(span, first, second, magnitude.to(F64))
        error.see(magnitude)
        relative.see(magnitude / abs(expected))
        ulps.see(*distance)
        for side, value in zip(sides, reals, strict=True):
            side.see(abs(value).view(U32))  # As integers, NaN is above infinity.
        may_fail = ~is_clearly_within(actual, expected, rtol, atol) & distance.exceeds(
            judge.limits.ulps
        )
        doubts.value |= select(may_fail, constant(-1, I32), 0)
    magnitudes = [side.result().to(U32).view(F32).to(F64) for side in sides]
    is_finite = (magnitudes[0] < math.inf) & (magnitudes[1] < math.inf)
    may_fail = any_lane(doubts.value != 0) | ~is_finite
    return Bounds(
        error.result() * _MARGIN, relative.result() * _MARGIN, ulps.result(), magnitudes, may_fail
    )
