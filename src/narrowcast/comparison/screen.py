"""A first pass over a tile in float32, which has twice the lanes and needs no conversions.

Once a few tiles have been seen, hardly any element sets a new maximum or lies at the very edge of
the tolerance. The screen proves that of each span, with a margin for its own roundings, and counts
its failures. Only the spans that it leaves in doubt are worked out exactly.
"""

import functools
import math
import operator
from collections.abc import Iterator
from typing import Any

from narrowcast.comparison.distance import ComparedSide, distances_in_ulps, is_whole, may_exceed
from narrowcast.comparison.pairs import Judge
from narrowcast.comparison.stash import MOST_ELEMENTS, Stash
from narrowcast.jit import F32, MASK, U8, Variable, Vector, constant, minimum, select, stack, when
from narrowcast.jit.arithmetic import multiply_add
from narrowcast.jit.lanes import any_lane, count_lanes
from narrowcast.walk.tile import Span, Tile

# More than the roundings of a difference, a product and a sum can come to.
_MARGIN = 1 + 2.0**-20


def can_screen(judge: Judge) -> bool:
    return judge.is_narrow and not (judge.atol or any(map(is_whole, judge.ports)))


def shrunk_limits(judge: Judge) -> list[Vector]:
    """rtol and atol, for `is_clearly_within`."""
    return [_shrunk(judge.limits.rtol), _shrunk(judge.limits.atol)]


def is_clearly_within(actual: Vector, expected: Vector, rtol: Vector, atol: Vector) -> Vector:
    return abs(actual - expected) < multiply_add(abs(expected), rtol, atol)


class TileScreen:
    """Sorts the spans of a tile by what its thread has `found` so far, and fills `stash`."""

    def __init__(self, tile: Tile, judge: Judge, found: Any, stash: Stash) -> None:
        self._tile, self._judge, self._stash = tile, judge, stash
        self._known, self._doubts = _Known(judge, found), stack(U8, MOST_ELEMENTS)
        self.has_doubts, self.failures = Variable(constant(0, MASK)), Variable(0)
        """The failures are those of the spans that are not in doubt."""
        # Most comparisons need only some of the tests, so each kind has a loop of its own.
        has_failed = found.beyond_tolerance != 0
        needs_ulps = (judge.limits.ulps >= 0) & (judge.limits.ulps < found.max_ulp)
        with when(needs_ulps):
            self._sort(counts_failures=True, counts_ulps=True)
        with when(~needs_ulps & has_failed):
            self._sort(counts_failures=True, counts_ulps=False)
        with when(~needs_ulps & ~has_failed):
            self._sort(counts_failures=False, counts_ulps=False)

    def doubtful_spans(self) -> Iterator[Span]:
        number = Variable(0)
        for span in self._tile.spans():
            with when(self._doubts[number.value] != 0):
                yield span
            number.value += 1

    def _sort(self, *, counts_failures: bool, counts_ulps: bool) -> None:
        number = Variable(0)
        for span in self._tile.spans():
            reals = [select(span.is_live, real, 0) for real in self._judge.reals(span)]
            self._stash.put(span, reals)
            actual, expected = reals
            is_new, may_fail = self._test(span, actual, expected, counts_ulps=counts_ulps)
            if counts_failures:
                is_new |= may_fail & ~self._known.is_lesser_failure(actual, expected)
            else:
                is_new |= may_fail
            differs = actual - expected != 0  # So does NaN, which is under no limit.
            is_in_doubt = any_lane(differs & is_new)
            self._doubts[number.value] = is_in_doubt.to(U8)
            number.value += 1
            self.has_doubts.value |= is_in_doubt
            if counts_failures:
                self.failures.value += select(is_in_doubt, 0, count_lanes(differs & may_fail))

    def _test(
        self, span: Span, actual: Vector, expected: Vector, *, counts_ulps: bool
    ) -> tuple[Vector, Vector]:
        """Of the lanes that differ: those that may be a new maximum, and those that may fail."""
        judge, known, error = self._judge, self._known, abs(actual - expected)
        first, second = map(ComparedSide, judge.ports, (actual, expected))
        is_new = ~(error < known.largest_error(actual, expected))
        may_fail = ~is_clearly_within(actual, expected, known.rtol, known.passing_error)
        if not counts_ulps:
            return is_new | may_exceed(span, first, second, error, known.max_ulp), may_fail
        distances = distances_in_ulps(span, first, second, error)
        is_farthest, is_too_far = (
            functools.reduce(operator.and_, (distance.exceeds(limit) for distance in distances))
            for limit in (known.max_ulp, judge.limits.ulps)
        )
        return is_new | is_farthest, may_fail & is_too_far


class _Known:
    """The limits, and the maxima so far, in float32 and with margins."""

    def __init__(self, judge: Judge, found: Any) -> None:
        limits, self._is_scaled = judge.limits, judge.ports[0].scaling is not None
        self.max_ulp, (self.rtol, atol) = found.max_ulp, shrunk_limits(judge)
        # If the most ulps so far are allowed, whatever is no new maximum passes.
        self.passing_error = select(found.max_ulp <= limits.ulps, math.inf, atol)
        self._beyond = [(limit * _MARGIN).to(F32) for limit in (limits.rtol, limits.atol)]
        self._max_abs, self._max_excess = _shrunk(found.max_abs), _shrunk(found.max_excess)
        self._max_rel = select(found.max_rel == math.inf, math.inf, _shrunk(found.max_rel))
        self._worst = select(found.unmatched != 0, math.inf, _shrunk(found.worst_error))
        # Quantizing flushes many values to zero, and all of them tie at a relative error of 1.
        self._flushed = select(found.max_rel >= 1, constant(0, F32), math.nan)

    def largest_error(self, actual: Vector, expected: Vector) -> Vector:
        """An error under this is no new maximum, either absolute or relative."""
        relative = abs(expected) * self._max_rel
        if self._is_scaled:
            relative = select(actual == self._flushed, math.inf, relative)
        return minimum(relative, self._max_abs)

    def is_lesser_failure(self, actual: Vector, expected: Vector) -> Vector:
        """Clearly beyond rtol and atol, and clearly by less than others before it."""
        error, reference = abs(actual - expected), abs(expected)
        known = minimum(multiply_add(reference, self.rtol, self._max_excess), self._worst)
        return (error > multiply_add(reference, *self._beyond)) & (error < known)


def _shrunk(limit: Vector) -> Vector:
    return (minimum(limit, 2.0**100) / _MARGIN).to(F32)
