"""The kernel of `compare`: the verdict and every statistic, in one pass over memory.

A tile is judged and then summed, while it is still in the cache. One that holds a new worst element
is also searched for its index, which keeps indices out of the main loops.
"""

import enum
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from narrowcast.comparison.difference import Difference, value_bits
from narrowcast.comparison.extremes import Largest, LargestMagnitude, Magnitude
from narrowcast.comparison.pairs import Judge, Pair
from narrowcast.comparison.screen import TileScreen, can_screen
from narrowcast.comparison.stash import Stash
from narrowcast.comparison.sums import TILE_ELEMENTS, Factor, Sums, Term
from narrowcast.comparison.tolerance import Limits
from narrowcast.jit import (
    F32,
    F64,
    I64,
    Pointer,
    Variable,
    Vector,
    maximum,
    minimum,
    select,
    when,
)
from narrowcast.jit.lanes import any_lane, count_lanes, fold
from narrowcast.jit.records import Float, Word, in_place, word_count
from narrowcast.layout import MAX_SIZE
from narrowcast.walk.tile import Port, Span, Tile, body

Spans = Callable[[], Iterator[Span]]

ERROR, ACTUAL, EXPECTED, REMAINDER = range(4)
_TERMS = ((ERROR,), (ERROR, ERROR), (ACTUAL, ACTUAL), (EXPECTED, EXPECTED), (ACTUAL, EXPECTED))


class ThreadFindings(NamedTuple):
    """What one thread has found, starting from zeros. The words of its sums follow it.

    A tail is what float64 leaves out of a difference of 64-bit integers.
    """

    beyond_tolerance: Word
    unmatched: Word
    nonfinite: Word
    max_abs: Float
    max_abs_tail: Float
    max_rel: Float
    max_ulp: Float
    max_excess: Float
    severity: Word
    worst_error: Float
    worst_tail: Float
    worst_position: Word
    worst_actual: Word
    """The bits of a float64, an int64 or a uint64, as `word_code` says."""
    worst_expected: Word


class Severity(enum.IntEnum):
    PASSES = 0
    FAILS = 1
    UNMATCHED = 2
    """One side is NaN or infinite, and the other is not the same."""


def terms(*, with_remainder: bool) -> Sequence[Term]:
    return (*_TERMS, (REMAINDER,)) if with_remainder else _TERMS


@body
def compare_tile(
    tile: Tile,
    *,
    actual: Port,
    expected: Port,
    index: Port,
    limits: Port,
    record: Port,
    atol: Port | None = None,
) -> None:
    found = in_place(ThreadFindings, tile.pointer(record))
    judge = Judge(actual, expected, tile.record(Limits, limits), atol)
    words = tile.pointer(record).view(I64) + word_count(ThreadFindings)
    if can_screen(judge):
        screen = TileScreen(tile, judge, found, stash := Stash(tile))
        found.beyond_tolerance += screen.failures.value
        with when(screen.has_doubts.value):
            _judge_exactly(tile, screen.doubtful_spans, index, judge, found)
        sums = _sums(words, judge, found, stash.close())
        for at, reals in stash.vectors():
            for port in judge.ports:
                tile.prefetch(port, at + TILE_ELEMENTS)
            _add(sums, Difference(*reals))
    else:
        findings = _judge_exactly(tile, tile.spans, index, judge, found)
        sums = _sums(words, judge, found, [side.result() for side in findings.sides])
        for span in tile.spans():
            for port in judge.ports:  # This loop is long enough to hide the next tile's arrival.
                span.prefetch(port, TILE_ELEMENTS * port.dtype.itemsize)
            _add(sums, Pair(span, judge, findings.nonfinite.value != 0).difference)
    sums.flush()


def _judge_exactly(
    tile: Tile, spans: Spans, index: Port, judge: Judge, found: Any
) -> "_TileFindings":
    findings = _TileFindings(spans, judge)
    findings.flush(found)
    _find_worst(spans, index, tile.pointer(index).address(), judge, findings.worst(), found)
    return findings


def _sums(words: Pointer, judge: Judge, found: Any, sides: Sequence[Vector]) -> Sums:
    return Sums(
        words,
        terms(with_remainder=judge.has_remainder),
        largest=[found.max_abs, *sides, *[found.max_abs] * judge.has_remainder],
        is_wide=judge.is_wide,
        exact=(ACTUAL, EXPECTED) if judge.is_narrow else (),
    )


def _add(sums: Sums, gap: Difference) -> None:
    remainder = [] if gap.remainder is None else [Factor(gap.remainder)]
    sums.add(gap.error, Factor(gap.first), Factor(gap.second), *remainder)


class _TileFindings:
    """One tile's counts and extremes."""

    def __init__(self, spans: Spans, judge: Judge) -> None:
        self._failures, self._unmatched, self.nonfinite = (Variable(0) for _ in range(3))
        self._magnitude, self._failing_magnitude = (
            LargestMagnitude(has_tail=judge.has_remainder) for _ in range(2)
        )
        self._relative, self._ulps, self._excess, *self.sides = (Largest() for _ in range(5))
        for span in spans():
            self._see(Pair(span, judge))

    def _see(self, pair: Pair) -> None:
        gap = pair.difference
        self._magnitude.see(gap.magnitude)
        self._relative.see(pair.magnitude / pair.reference)
        self._ulps.see(*pair.ulps)
        for extreme, value in zip(self.sides, pair.finite, strict=True):
            extreme.see(abs(value if value.type == F32 else value.to(F64)))
        with when(any_lane(pair.is_nonfinite), likely=False):
            self.nonfinite.value += count_lanes(pair.is_nonfinite)
            self._unmatched.value += count_lanes(pair.is_unmatched)
        with when(any_lane(pair.fails), likely=False):
            self._failures.value += count_lanes(pair.fails)
            self._failing_magnitude.see(gap.magnitude.only(pair.fails))
            excess = pair.magnitude - pair.relative_share
            excess = excess if gap.error.times is None else excess * gap.error.times
            self._excess.see(select(pair.fails, excess, 0))

    def flush(self, found: Any) -> None:
        found.beyond_tolerance += self._failures.value
        found.unmatched += self._unmatched.value
        found.nonfinite += self.nonfinite.value
        magnitude = self._magnitude.result()
        with when(_is_above(magnitude, [found.max_abs, found.max_abs_tail])):
            found.max_abs, found.max_abs_tail = magnitude
        found.max_rel = maximum(self._relative.result(), found.max_rel)
        found.max_ulp = maximum(self._ulps.result(), found.max_ulp)
        found.max_excess = maximum(self._excess.result(), found.max_excess)

    def worst(self) -> list[Vector]:
        """The severity of the tile's worst element, then the head and tail of its magnitude."""
        has_failed, has_unmatched = self._failures.value != 0, self._unmatched.value != 0
        severity = select(has_unmatched, Severity.UNMATCHED, has_failed.to(I64))
        pairs = zip(self._failing_magnitude.result(), self._magnitude.result(), strict=True)
        return [severity, *(select(has_unmatched, 0, select(has_failed, *pair)) for pair in pairs)]


def _find_worst(
    spans: Spans, index: Port, origin: Vector, judge: Judge, worst: Sequence[Vector], found: Any
) -> None:
    """Of equally bad elements, the first in row-major order is the worst."""
    severity, head, tail = worst
    known = [found.severity, found.worst_error, found.worst_tail]
    with when(_is_above(worst, known)):
        found.severity, found.worst_error, found.worst_tail = worst
        found.worst_position = MAX_SIZE
    may_be_earlier = origin < found.worst_position
    with when(may_be_earlier & ~_is_above(known, worst)):
        for span in spans():
            pair = Pair(span, judge, severity == Severity.UNMATCHED)
            is_worst = pair.difference.magnitude.equals(Magnitude(head, tail)) & span.is_live
            with when(any_lane(is_worst), likely=False):
                is_severe = ~pair.is_nonfinite & (pair.fails | (severity == Severity.PASSES))
                is_worst &= select(severity == Severity.UNMATCHED, pair.is_unmatched, is_severe)
                positions = span.positions(index).indices
                _keep_first(select(is_worst, positions, MAX_SIZE), pair.reals, found)


def _keep_first(positions: Vector, values: Sequence[Vector], found: Any) -> None:
    first = fold(positions, minimum)
    with when(first.to(I64) < found.worst_position):
        found.worst_position = first.to(I64)
        found.worst_actual, found.worst_expected = (
            fold(select(positions == first, value_bits(value), 0), Vector.__or__)
            for value in values
        )


def _is_above(first: Sequence[Vector], second: Sequence[Vector]) -> Vector:
    """As Python compares tuples."""
    if len(first) == 1:
        return first[0] > second[0]
    return (first[0] > second[0]) | (first[0] == second[0]) & _is_above(first[1:], second[1:])
