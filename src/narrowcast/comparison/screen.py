"""A quick look at a tile in float32, which has twice the lanes and needs no conversions.

Most tiles of two arrays that agree hold no failure and no new maximum. The look shows that with a
margin for its own roundings, and those tiles are then only summed.
"""

import math
from typing import NamedTuple

from narrowcast.comparison.distance import Side, distance_in_ulps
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
    """The exact greatest size of each operand."""
    may_fail: Vector
    """The other fields mean nothing if this is set."""


def can_screen(judge: Judge) -> bool:
    return judge.is_narrow and all(port.dtype.is_float and not port.scaling for port in judge.ports)


def screen(tile: Tile, judge: Judge) -> Bounds:
    rtol, atol = (
        (minimum(limit, 2.0**100) / _MARGIN).to(F32)
        for limit in (judge.limits.rtol, judge.limits.atol)
    )
    error, relative, ulps, *sides = (Largest() for _ in range(5))
    doubts = Variable(constant(0, I32, tile.lanes))
    for span in tile.spans():
        actual, expected = reals = judge.reals(span)
        size = abs(actual - expected)
        first, second = map(Side, judge.ports, reals)
        distance = distance_in_ulps(span, first, second, size.to(F64))
        error.see(size)
        relative.see(size / abs(expected))
        ulps.see(*distance)
        for side, value in zip(sides, reals, strict=True):
            side.see(abs(value).view(U32))  # As integers, NaN is above infinity.
        may_fail = ~(size < abs(expected) * rtol + atol) & distance.exceeds(judge.limits.ulps)
        doubts.value |= select(may_fail, constant(-1, I32), 0)
    sizes = [side.result().to(U32).view(F32).to(F64) for side in sides]
    is_finite = (sizes[0] < math.inf) & (sizes[1] < math.inf)
    may_fail = any_lane(doubts.value != 0) | ~is_finite
    return Bounds(
        error.result() * _MARGIN, relative.result() * _MARGIN, ulps.result(), sizes, may_fail
    )
