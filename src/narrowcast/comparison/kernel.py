"""The kernel of `compare`: the verdict and every statistic, in one pass over memory.

A tile is judged and then summed, while it is still in the cache. One that holds a new worst element
is also searched for its index, which keeps indices out of the main loops.
"""

import enum
from collections.abc import Sequence

from narrowcast.comparison.difference import as_word
from narrowcast.comparison.extremes import Largest, LargestSize, Size
from narrowcast.comparison.pairs import Judge, Pair
from narrowcast.comparison.screen import Bounds, can_screen, screen
from narrowcast.comparison.sums import TILE_ELEMENTS, Factor, Sums, Term
from narrowcast.jit import (
    F32,
    F64,
    I64,
    MASK,
    Pointer,
    Variable,
    Vector,
    constant,
    maximum,
    minimum,
    select,
    when,
)
from narrowcast.jit.lanes import any_lane, count_lanes, fold
from narrowcast.layout import MAX_SIZE
from narrowcast.walk.tile import Port, Tile, body

ERROR, ACTUAL, EXPECTED, REMAINDER = range(4)
_TERMS = ((ERROR,), (ERROR, ERROR), (ACTUAL, ACTUAL), (EXPECTED, EXPECTED), (ACTUAL, EXPECTED))


class Word(enum.IntEnum):
    """A thread's record, which starts as zeros. Its sums follow."""

    BEYOND_TOLERANCE = 0
    UNMATCHED = 1
    NONFINITE = 2
    MAX_ABS = 3
    MAX_ABS_TAIL = 4
    MAX_REL = 5
    MAX_ULP = 6
    MAX_EXCESS = 7
    SEVERITY = 8
    WORST_SIZE = 9
    WORST_TAIL = 10
    WORST_POSITION = 11
    WORST_ACTUAL = 12
    WORST_EXPECTED = 13


class Severity(enum.IntEnum):
    PASSES = 0
    FAILS = 1
    UNMATCHED = 2
    """One side is NaN or infinite, and the other is not the same."""


def terms(*, with_remainder: bool) -> Sequence[Term]:
    return (*_TERMS, (REMAINDER,)) if with_remainder else _TERMS


@body
def compare_tile(
    tile: Tile, *, actual: Port, expected: Port, index: Port, limits: Port, record: Port
) -> None:
    words = tile.pointer(record).view(I64)
    judge = Judge(actual, expected, tile.pointer(limits).view(F64))
    may_matter, has_nonfinite = Variable(constant(1, MASK)), Variable(constant(0, MASK))
    sides = [Variable(constant(0, F64)) for _ in judge.ports]
    if can_screen(judge):
        with when(words[Word.SEVERITY] == Severity.PASSES):
            bounds = screen(tile, judge)
            may_matter.value = _may_matter(bounds, words.view(F64))
            sides[0].value, sides[1].value = bounds.sides
    with when(may_matter.value):
        findings = _Findings(tile, judge)
        findings.flush(words)
        _find_worst(tile, index, judge, findings.worst(), words)
        has_nonfinite.value = findings.nonfinite.value != 0
        sides[0].value, sides[1].value = (side.result() for side in findings.sides)
    _add_up(tile, judge, [side.value for side in sides], has_nonfinite.value, words)


def _may_matter(bounds: Bounds, known: Pointer) -> Vector:
    """Whether the tile might change the record, other than its sums."""
    may_be_larger = bounds.error > known[Word.MAX_ABS]
    may_be_larger |= bounds.relative > known[Word.MAX_REL]
    return bounds.may_fail | may_be_larger | (bounds.ulps > known[Word.MAX_ULP])


def _add_up(
    tile: Tile, judge: Judge, sides: Sequence[Vector], has_nonfinite: Vector, words: Pointer
) -> None:
    error = words.view(F64)[Word.MAX_ABS]
    sums = Sums(
        words + len(Word),
        terms(with_remainder=judge.has_remainder),
        largest=[error, *sides, *[error] * judge.has_remainder],
        is_wide=judge.is_wide,
        exact=(ACTUAL, EXPECTED) if judge.is_narrow else (),
    )
    for span in tile.spans():
        for port in judge.ports:  # This loop is long enough to hide the next tile's arrival.
            span.prefetch(port, TILE_ELEMENTS * port.dtype.itemsize)
        gap = Pair(span, judge, has_nonfinite).difference
        remainder = [] if gap.remainder is None else [Factor(gap.remainder)]
        sums.add(gap.error, Factor(gap.first), Factor(gap.second), *remainder)
    sums.flush(tile)


class _Findings:
    """One tile's counts and extremes."""

    def __init__(self, tile: Tile, judge: Judge) -> None:
        self._failures, self._unmatched, self.nonfinite = (Variable(0) for _ in range(3))
        self._size, self._failing_size = (
            LargestSize(has_tail=judge.has_remainder) for _ in range(2)
        )
        self._relative, self._ulps, self._excess, *self.sides = (Largest() for _ in range(5))
        for span in tile.spans():
            self._see(Pair(span, judge))

    def _see(self, pair: Pair) -> None:
        gap = pair.difference
        self._size.see(gap.size)
        self._relative.see(pair.size / pair.reference)
        self._ulps.see(*pair.ulps)
        for extreme, value in zip(self.sides, pair.finite, strict=True):
            extreme.see(abs(value if value.type == F32 else value.to(F64)))
        with when(any_lane(pair.is_nonfinite), likely=False):
            self.nonfinite.value += count_lanes(pair.is_nonfinite)
            self._unmatched.value += count_lanes(pair.is_unmatched)
        with when(any_lane(pair.fails), likely=False):
            self._failures.value += count_lanes(pair.fails)
            self._failing_size.see(gap.size.only(pair.fails))
            excess = pair.size - pair.relative_share
            excess = excess if gap.error.times is None else excess * gap.error.times
            self._excess.see(select(pair.fails, excess, 0))

    def flush(self, words: Pointer) -> None:
        words[Word.BEYOND_TOLERANCE] += self._failures.value
        words[Word.UNMATCHED] += self._unmatched.value
        words[Word.NONFINITE] += self.nonfinite.value
        floats, size = words.view(F64), self._size.result()
        with when(_is_above(size, [floats[Word.MAX_ABS], floats[Word.MAX_ABS_TAIL]])):
            floats[Word.MAX_ABS], floats[Word.MAX_ABS_TAIL] = size
        floats[Word.MAX_REL] = maximum(self._relative.result(), floats[Word.MAX_REL])
        floats[Word.MAX_ULP] = maximum(self._ulps.result(), floats[Word.MAX_ULP])
        floats[Word.MAX_EXCESS] = maximum(self._excess.result(), floats[Word.MAX_EXCESS])

    def worst(self) -> list[Vector]:
        """The severity of the tile's worst element, then the head and tail of its size."""
        has_failed, has_unmatched = self._failures.value != 0, self._unmatched.value != 0
        severity = select(has_unmatched, Severity.UNMATCHED, has_failed.to(I64))
        pairs = zip(self._failing_size.result(), self._size.result(), strict=True)
        return [severity, *(select(has_unmatched, 0, select(has_failed, *pair)) for pair in pairs)]


def _find_worst(
    tile: Tile, index: Port, judge: Judge, worst: Sequence[Vector], words: Pointer
) -> None:
    """Of equally bad elements, the first in row-major order is the worst."""
    floats, (severity, head, tail) = words.view(F64), worst
    known = [words[Word.SEVERITY], floats[Word.WORST_SIZE], floats[Word.WORST_TAIL]]
    with when(_is_above(worst, known)):
        words[Word.SEVERITY], floats[Word.WORST_SIZE], floats[Word.WORST_TAIL] = worst
        words[Word.WORST_POSITION] = MAX_SIZE
    may_be_earlier = tile.pointer(index).address() < words[Word.WORST_POSITION]
    with when(may_be_earlier & ~_is_above(known, worst)):
        for span in tile.spans():
            pair = Pair(span, judge, severity == Severity.UNMATCHED)
            is_worst = pair.difference.size.equals(Size(head, tail)) & span.is_live
            with when(any_lane(is_worst), likely=False):
                is_severe = ~pair.is_nonfinite & (pair.fails | (severity == Severity.PASSES))
                is_worst &= select(severity == Severity.UNMATCHED, pair.is_unmatched, is_severe)
                positions = span.positions(index).indices
                _keep_first(select(is_worst, positions, MAX_SIZE), pair.reals, words)


def _keep_first(positions: Vector, values: Sequence[Vector], words: Pointer) -> None:
    first = fold(positions, minimum)
    with when(first.to(I64) < words[Word.WORST_POSITION]):
        words[Word.WORST_POSITION] = first.to(I64)
        for at, value in zip((Word.WORST_ACTUAL, Word.WORST_EXPECTED), values, strict=True):
            words[at] = fold(select(positions == first, as_word(value), 0), Vector.__or__)


def _is_above(first: Sequence[Vector], second: Sequence[Vector]) -> Vector:
    """As Python compares tuples."""
    if len(first) == 1:
        return first[0] > second[0]
    return (first[0] > second[0]) | (first[0] == second[0]) & _is_above(first[1:], second[1:])
