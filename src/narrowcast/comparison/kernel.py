"""The kernel of `compare`: the verdict and every statistic, in one pass over two operands.

Each thread has a record of its own. A tile that holds a new worst element is searched once more
for its index, which keeps indices out of the main loop.
"""

import enum
from collections.abc import Sequence

from narrowcast.comparison.difference import Difference, as_word, real_value
from narrowcast.comparison.distance import Side, distance_in_ulps
from narrowcast.comparison.extremes import Extreme, LargestSize, Size
from narrowcast.comparison.sums import Factor, Sums, Term
from narrowcast.dtypes import FLOAT64, DType
from narrowcast.elementwise.tile import Port, Span, Tile, body, work_type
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
from narrowcast.layout import MAX_SIZE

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


def has_remainder(*dtypes: DType) -> bool:
    """Whether the differences of these plain types are integers that float64 may not hold."""
    return not any(each.is_float for each in dtypes) and not all(map(FLOAT64.holds, dtypes))


def terms(*, with_remainder: bool) -> Sequence[Term]:
    return (*_TERMS, (REMAINDER,)) if with_remainder else _TERMS


@body
def compare_tile(
    tile: Tile, *, actual: Port, expected: Port, index: Port, limits: Port, record: Port
) -> None:
    words = tile.pointer(record).view(I64)
    judge = _Judge(actual, expected, tile.pointer(limits).view(F64))
    sums = judge.sums(words + len(Word))
    findings = _Findings(judge)
    for part in sums.passes(tile, findings.largest_factors):
        findings.restart()
        for span in part.spans():
            findings.see(_Pair(span, judge, findings), sums)
    findings.flush(words)
    _find_worst(tile, index, judge, findings, words)


class _Judge:
    """The two operands, and what may lie between them."""

    def __init__(self, actual: Port, expected: Port, limits: Pointer) -> None:
        self.ports = actual, expected
        self.rtol, self.atol, self.atol_tail, self.ulps = (limits[at] for at in range(4))
        is_scaled = actual.scaling or expected.scaling
        self.has_remainder = not is_scaled and has_remainder(actual.dtype, expected.dtype)

    def sums(self, words: Pointer) -> Sums:
        formats = [part.dtype for port in self.ports for part in port.parts]
        is_narrow = work_type(*formats) == F32
        is_wide = FLOAT64 in formats or (not is_narrow and any(p.scaling for p in self.ports))
        exact = (ACTUAL, EXPECTED) if is_narrow else ()
        return Sums(words, terms(with_remainder=self.has_remainder), is_wide=is_wide, exact=exact)


class _Pair:
    """A span of both operands. Lanes that are dead or not finite count as a pair of zeros."""

    def __init__(self, span: Span, judge: _Judge, counts: "_Findings | None" = None) -> None:
        ports = judge.ports
        self.reals = [real_value(span, own, other.dtype) for own, other in (ports, ports[::-1])]
        self.is_live = span.is_live
        self.finite = self._keep_finite(counts)
        self.difference = gap = Difference(*self.finite)
        sides = [Side(port, value) for port, value in zip(ports, self.finite, strict=True)]
        self.ulps = distance_in_ulps(span, sides[0], sides[1], gap.size.head)

        self.size, self.reference = abs(gap.error.value), gap.shrunk(abs(gap.second))
        self.relative_share = self.reference * judge.rtol
        allowed = self.relative_share + gap.shrunk(judge.atol)
        if gap.size.tail is None:
            is_beyond = self.size > allowed
        else:
            is_beyond = self.size - allowed > judge.atol_tail - gap.size.tail
        self.fails = is_beyond & (self.ulps > judge.ulps)

    @property
    def is_unmatched(self) -> Vector:
        first, second = (value.to(F64) for value in self.reals)
        is_same = (first == second) | first.is_nan() & second.is_nan()
        return self.is_live & ~is_same & ~(first.is_finite() & second.is_finite())

    def _keep_finite(self, counts: "_Findings | None") -> list[Vector]:
        kept = [Variable(select(self.is_live, value, 0)) for value in self.reals]
        is_odd = self.is_live & ~(self.reals[0].is_finite() & self.reals[1].is_finite())
        with when(any_lane(is_odd), likely=False):
            for value in kept:
                value.value = select(is_odd, 0, value.value)
            if counts:
                counts.nonfinite.value += count_lanes(is_odd)
                counts.unmatched.value += count_lanes(self.is_unmatched)
        return [value.value for value in kept]


class _Findings:
    """One tile's counts and extremes."""

    def __init__(self, judge: _Judge) -> None:
        self._judge = judge

    def restart(self) -> None:
        self.failures, self.unmatched, self.nonfinite = (Variable(0) for _ in range(3))
        has_tail = self._judge.has_remainder
        self.size, self.failing_size = (LargestSize(has_tail=has_tail) for _ in range(2))
        self._relative, self._ulps, self._excess = (Extreme() for _ in range(3))
        self._sides = [Extreme(), Extreme()]

    def see(self, pair: _Pair, sums: Sums) -> None:
        gap = pair.difference
        self.size.see(gap.size)
        self._relative.see(pair.size / pair.reference)
        self._ulps.see(pair.ulps)
        for extreme, value in zip(self._sides, (gap.first, gap.second), strict=True):
            extreme.see(abs(value))
        remainder = [] if gap.remainder is None else [Factor(gap.remainder)]
        sums.add(gap.error, Factor(gap.first), Factor(gap.second), *remainder)
        with when(any_lane(pair.fails), likely=False):
            self.failures.value += count_lanes(pair.fails)
            self.failing_size.see(gap.size.only(pair.fails))
            excess = pair.size - pair.relative_share
            excess = excess if gap.error.times is None else excess * gap.error.times
            self._excess.see(select(pair.fails, excess, 0))

    def largest_factors(self) -> list[Vector]:
        size = self.size.result()[0]
        return [size, *(side.result() for side in self._sides), *[size] * self._judge.has_remainder]

    def flush(self, words: Pointer) -> None:
        words[Word.BEYOND_TOLERANCE] += self.failures.value
        words[Word.UNMATCHED] += self.unmatched.value
        words[Word.NONFINITE] += self.nonfinite.value
        floats, size = words.view(F64), self.size.result()
        with when(_is_above(size, [floats[Word.MAX_ABS], floats[Word.MAX_ABS_TAIL]])):
            floats[Word.MAX_ABS], floats[Word.MAX_ABS_TAIL] = size
        extremes = self._relative, self._ulps, self._excess
        for at, extreme in zip(
            (Word.MAX_REL, Word.MAX_ULP, Word.MAX_EXCESS), extremes, strict=True
        ):
            floats[at] = maximum(extreme.result(), floats[at])

    def worst(self) -> list[Vector]:
        """The severity of the tile's worst element, then the head and tail of its size."""
        has_failed, has_unmatched = self.failures.value != 0, self.unmatched.value != 0
        severity = select(has_unmatched, Severity.UNMATCHED, has_failed.to(I64))
        pairs = zip(self.failing_size.result(), self.size.result(), strict=True)
        return [severity, *(select(has_unmatched, 0, select(has_failed, *pair)) for pair in pairs)]


def _find_worst(
    tile: Tile, index: Port, judge: _Judge, findings: _Findings, words: Pointer
) -> None:
    """Of equally bad elements, the first in row-major order is the worst."""
    floats, (severity, head, tail) = words.view(F64), findings.worst()
    known = [words[Word.SEVERITY], floats[Word.WORST_SIZE], floats[Word.WORST_TAIL]]
    with when(_is_above([severity, head, tail], known)):
        words[Word.SEVERITY], floats[Word.WORST_SIZE], floats[Word.WORST_TAIL] = (
            severity,
            head,
            tail,
        )
        words[Word.WORST_POSITION] = MAX_SIZE
    may_be_earlier = tile.pointer(index).address() < words[Word.WORST_POSITION]
    with when(may_be_earlier & ~_is_above(known, [severity, head, tail])):
        for span in tile.spans():
            pair = _Pair(span, judge)
            is_as_bad = pair.difference.size.equals(Size(head, tail))
            is_as_bad &= pair.fails | (severity == Severity.PASSES)
            is_worst = select(severity == Severity.UNMATCHED, pair.is_unmatched, is_as_bad)
            with when(any_lane(is_worst), likely=False):
                positions = select(is_worst & span.is_live, span.positions(index).indices, MAX_SIZE)
                _keep_first(positions, pair.reals, words)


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
