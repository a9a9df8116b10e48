"""Sums of floats, and of their products, that do not depend on the order of the terms.

After Demmel and Nguyen's reproducible summation. The exponents are cut into fixed bins. Each term
is split into whole multiples of the units of the two highest bins that any term reaches, and those
are added as integers. So a term is off by at most 2^-47 of the largest, and usually far less; the
sum itself is exact; and no square overflows or underflows, at either end of float64.
"""

from __future__ import annotations

import copy
import decimal
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from narrowcast.comparison.extremes import in_registers, register_lanes
from narrowcast.elementwise.tile import Tile
from narrowcast.jit import (
    F64,
    I64,
    MASK,
    Pointer,
    Variable,
    Vector,
    constant,
    loop_while,
    maximum,
    minimum,
    select,
    when,
)
from narrowcast.jit.arithmetic import ceil_divide, clamp, multiply_add
from narrowcast.jit.lanes import fold

Word = TypeVar("Word", int, Vector)
Term = tuple[int, ...]
"""The numbers of one factor, or of two that are multiplied."""

# This leaves 64-bit lanes room for the 2^18 terms that a tile never reaches.
BIN_BITS = 46
_BINS = 96
# The exponent of the lowest bin's unit. It lets two bins hold any 64-bit integer exactly.
_LOWEST_UNIT = 23 - 49 * BIN_BITS
# A factor's reach is the least exponent whose power of two is above all its values, plus this.
_REACH_OFFSET = 1073
# No difference of float32 values or of integers is under 2^this, unless it is zero.
_LEAST_NARROW_EXPONENT = -149
# A thread first looks at this many values, so that its first tile is seldom summed twice.
_SCOUTED = 256

# It has the range for any square, and gives infinity or NaN rather than raise.
EXACT = decimal.Context(prec=60, traps=[])


class Factor(NamedTuple):
    value: Vector
    """F64."""
    times: Vector | None = None
    """1, or 2 in lanes where only half of the true value fits in float64."""


def sum_words(terms: Sequence[Term]) -> int:
    """The zeroed 64-bit words that a thread needs: the reaches, then two for each term's bins."""
    return _count_factors(terms) + 2 * _BINS * len(terms)


def _count_factors(terms: Sequence[Term]) -> int:
    return max(map(max, terms)) + 1


def _top_bin(term: Term, reaches: Sequence[Word]) -> Word:
    """The lowest bin in which every term is under 2^45 units."""
    reach = functools.reduce(operator.add, (reaches[factor] for factor in term))
    return (reach - _REACH_OFFSET * len(term) - _LOWEST_UNIT) // BIN_BITS


class Totals(NamedTuple):
    """What `Sums` left in memory. Those of threads and of chunks add up."""

    terms: Sequence[Term]
    words: NDArray[np.int64]

    def __add__(self, other: Totals) -> Totals:  # type: ignore[override]
        words, reaches = self.words + other.words, slice(_count_factors(self.terms))
        words[reaches] = np.maximum(self.words[reaches], other.words[reaches])
        return Totals(self.terms, words)

    def total(self, *term: int) -> decimal.Decimal:
        factors = _count_factors(self.terms)
        top = _top_bin(term, self.words[:factors].tolist())
        bins = self.words[factors:].reshape(len(self.terms), _BINS, 2)[self.terms.index(term)]
        lower, upper = (low + (high << 32) for low, high in bins[top - 1 : top + 1].tolist())
        unit = EXACT.power(2, _LOWEST_UNIT + (top - 1) * BIN_BITS)
        return EXACT.multiply((upper << BIN_BITS) + lower, unit)


class Sums:
    """The kernel's side. `exact` are the factors of at most 26 digits, whose products are exact.

    Factors that are `is_wide` may lie anywhere in float64's range, and so are scaled first.
    """

    def __init__(
        self, words: Pointer, terms: Sequence[Term], *, is_wide: bool, exact: Sequence[int] = ()
    ) -> None:
        self._words, self._terms, self._is_wide, self._exact = words, terms, is_wide, exact
        self._factors = range(_count_factors(terms))

    def passes(self, tile: Tile, largest: Callable[[], Sequence[Vector]]) -> Iterator[Tile]:
        """Have the caller `add` the tile, and again if it outgrew the bins, which is rare.

        The caller's code is emitted once. After it, `largest` gives each factor's greatest size.
        """
        is_done, is_scouting = Variable(constant(0, MASK)), Variable(self._words[0] == 0)
        with loop_while(lambda: ~is_done.value):
            part = copy.copy(tile)
            most = select(is_scouting.value, _SCOUTED, tile.row_count * tile.columns)
            part.columns = minimum(tile.columns, most)
            part.row_count = minimum(tile.row_count, most // part.columns)
            self._start([self._words[factor] for factor in self._factors])
            yield part
            is_done.value = self._reach(largest()) & ~is_scouting.value
            is_scouting.value = 0
            with when(is_done.value):
                self._flush(tile.row_count * ceil_divide(tile.columns, tile.lanes) * tile.lanes)

    def add(self, *factors: Factor) -> None:
        """Add a span's terms. Lanes without an element must be zero."""
        values = [factor.value for factor in factors]
        if self._is_wide:
            values = [value * scale for value, scale in zip(values, self._scales, strict=True)]
        for number, factor in enumerate(factors):
            if factor.times is not None:
                values[number] *= factor.times
        for term, running in zip(self._terms, self._running, strict=True):
            first, *second = (values[factor] for factor in term)
            if not second:
                running.add(first.__add__)
            elif set(term) <= set(self._exact):
                running.add(functools.partial(multiply_add, first, *second))
            else:
                running.add((first * second[0]).__add__)

    def _flush(self, additions: Vector) -> None:
        for number, running in enumerate(self._running):
            running.flush(self._words + (len(self._factors) + 2 * _BINS * number), additions)

    def _start(self, reaches: Sequence[Vector]) -> None:
        shifts = [clamp(reach - _REACH_OFFSET, -1000, 1000) * self._is_wide for reach in reaches]
        self._scales = [_power_of_two(-shift) for shift in shifts]
        self._running = [
            _RunningSum(_top_bin(term, reaches), sum(shifts[factor] for factor in term))
            for term in self._terms
        ]

    def _reach(self, largest: Sequence[Vector]) -> Vector:
        """Raise the reaches to hold `largest`, and return whether every term kept its bins."""
        least = 1 if self._is_wide else _LEAST_NARROW_EXPONENT + _REACH_OFFSET
        reaches = [
            maximum(maximum(_exponent_above(size) + _REACH_OFFSET, least), self._words[factor])
            for factor, size in enumerate(largest)
        ]
        for factor, reach in enumerate(reaches):
            self._words[factor] = reach
        pairs = zip(self._terms, self._running, strict=True)
        return functools.reduce(operator.and_, (_top_bin(t, reaches) == r.top for t, r in pairs))


class _RunningSum:
    """One term's two bins. Its values arrive divided by 2^shift."""

    def __init__(self, top: Vector, shift: Vector | int) -> None:
        self.top = top
        unit = _LOWEST_UNIT + top * BIN_BITS - shift
        # Adding 1.5 * 2^52 units rounds to whole units, and leaves their number in the low bits.
        self._anchors = [_power_of_two(unit + 52 - below) * 1.5 for below in (0, BIN_BITS)]
        self._both_anchors = self._anchors[0] + self._anchors[1]
        self._sums = [Variable(constant(0, I64, register_lanes(I64))) for _ in self._anchors]

    def add(self, plus: Callable[[Vector], Vector]) -> None:
        """Add the term that `plus` adds to its argument."""
        upper = plus(self._anchors[0])
        lower = plus(self._both_anchors - upper)
        for total, rounded in zip(self._sums, (upper, lower), strict=True):
            total.value += in_registers(rounded.view(I64), operator.add)

    def flush(self, bins: Pointer, additions: Vector) -> None:
        for below, (total, anchor) in enumerate(zip(self._sums, self._anchors, strict=True)):
            units = fold(total.value, operator.add) - additions * anchor.view(I64)
            place = bins + 2 * (self.top - below)
            place[0] += units & 0xFFFFFFFF
            place[1] += units >> 32


def _power_of_two(exponent: Vector) -> Vector:
    return ((exponent + 1023) << 52).view(F64)


def _exponent_above(size: Vector) -> Vector:
    """That of the least power of two above `size`. Infinity stands for something under 2^1025."""
    is_tiny = size < 2.0**-900
    field = select(is_tiny, size * 2.0**100, size).view(I64) >> 52
    return field - 1022 - select(is_tiny, 100, 0)
