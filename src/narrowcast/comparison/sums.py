"""Sums of floats, and of their products, that do not depend on the order of the terms.

After Demmel and Nguyen's reproducible summation. The exponents are cut into fixed bins. Each term
is split into whole multiples of the units of the two highest bins that any term reaches, and those
are added as integers. So a term is off by at most 2^-47 of the largest, and usually far less; the
sum itself is exact; and no square overflows or underflows, at either end of float64.
"""

from __future__ import annotations

import decimal
import functools
import operator
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from narrowcast.comparison.extremes import in_registers, register_lanes
from narrowcast.jit import (
    F64,
    I64,
    Pointer,
    Variable,
    Vector,
    constant,
    current_target,
    maximum,
    select,
)
from narrowcast.jit.arithmetic import clamp, multiply_add
from narrowcast.jit.compiler import Kernel
from narrowcast.jit.lanes import fold
from narrowcast.layout import Shape
from narrowcast.walk.space import Access
from narrowcast.walk.walk import Walk

Word = TypeVar("Word", int, Vector)
Term = tuple[int, ...]
"""The numbers of one factor, or of two that are multiplied."""

# Two tiles of two operands stay in L2. Smaller ones would spend more on starting and flushing.
TILE_ELEMENTS = 1 << 12
# This leaves a 64-bit word room for 2^18 terms, which is far more than a tile has.
BIN_BITS = 46
_BINS = 96
# The exponent of the lowest bin's unit. It lets two bins hold any 64-bit integer exactly.
_LOWEST_UNIT = 23 - 49 * BIN_BITS
# A factor's reach is the least exponent whose power of two is above all its values, plus this.
_REACH_OFFSET = 1073
# No difference of float32 values or of integers is under 2^this, unless it is zero.
_LEAST_NARROW_EXPONENT = -149

# It has the range for any square, and gives infinity or NaN rather than raise.
EXACT = decimal.Context(prec=60, traps=[])


class Factor(NamedTuple):
    value: Vector
    """F64."""
    times: Vector | None = None
    """1, or 2 in lanes where only half of the true value fits in float64."""


def summing_walk(
    body: Kernel,
    shape: Shape,
    operands: Mapping[str, Access],
    nanoseconds: float = 0.5,
    **options: Hashable,
) -> Walk:
    """A walk for a body with `Sums`. More than a register of float32 would crowd those out."""
    lanes = current_target().vector_bytes // 4
    return Walk(
        body,
        shape,
        operands,
        options,
        nanoseconds=nanoseconds,
        lanes=lanes,
        largest_tile=TILE_ELEMENTS,
    )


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
    """Or a row of them for each thread, which are added up only if they are asked for."""

    def _merged(self) -> Totals:
        if self.words.ndim == 1:
            return self
        return functools.reduce(operator.add, (Totals(self.terms, row) for row in self.words))

    def __add__(self, other: Totals) -> Totals:  # type: ignore[override]
        if self.words.ndim > 1 or other.words.ndim > 1:
            return self._merged() + other._merged()
        words, reaches = self.words + other.words, slice(_count_factors(self.terms))
        words[reaches] = np.maximum(self.words[reaches], other.words[reaches])
        return Totals(self.terms, words)

    def total(self, *term: int) -> decimal.Decimal:
        factors, rows = _count_factors(self.terms), self.words.reshape(-1, self.words.shape[-1])
        top = _top_bin(term, list(map(max, rows[:, :factors].T.tolist())))
        place = factors + 2 * (_BINS * self.terms.index(term) + top)
        words = list(map(sum, rows[:, place - 2 : place + 2].T.tolist()))
        lower, upper = words[0] + (words[1] << 32), words[2] + (words[3] << 32)
        return EXACT.multiply((upper << BIN_BITS) + lower, _unit_of(top - 1))


@functools.cache
def _unit_of(bin: int) -> decimal.Decimal:
    return EXACT.power(2, _LOWEST_UNIT + bin * BIN_BITS)


class Sums:
    """One tile's sums, inside a kernel. `largest` are the greatest magnitudes of its factors.

    Factors that are `is_wide` may lie anywhere in float64's range, and so are scaled first. Those
    that are `exact` have at most 26 digits, so that fusing their products changes nothing.
    """

    def __init__(
        self,
        words: Pointer,
        terms: Sequence[Term],
        *,
        largest: Sequence[Vector],
        is_wide: bool,
        exact: Sequence[int] = (),
    ) -> None:
        self._bins, self._terms = words + len(largest), terms
        self._is_wide, self._exact, self._additions = is_wide, exact, Variable(0)
        least = 0 if is_wide else _LEAST_NARROW_EXPONENT + _REACH_OFFSET
        reaches = [
            maximum(_exponent_above(magnitude) + _REACH_OFFSET, least) for magnitude in largest
        ]
        for factor, reach in enumerate(reaches):
            words[factor] = maximum(reach, words[factor])
        shifts = [clamp(reach - _REACH_OFFSET, -1000, 1000) * is_wide for reach in reaches]
        self._scales = [_power_of_two(-shift) for shift in shifts]
        self._running = [
            _RunningSum(_top_bin(term, reaches), sum(shifts[factor] for factor in term))
            for term in terms
        ]

    def add(self, *factors: Factor) -> None:
        """Add a span's terms. Lanes without an element must be zero."""
        values = [factor.value for factor in factors]
        self._additions.value += values[0].lanes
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

    def flush(self) -> None:
        """Add to the thread's bins, once every span of the tile has been added."""
        for number, running in enumerate(self._running):
            running.flush(self._bins + 2 * _BINS * number, self._additions.value)


class _RunningSum:
    """One term's two bins. Its values arrive divided by 2^shift."""

    def __init__(self, top: Vector, shift: Vector | int) -> None:
        self._top = top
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
            place = bins + 2 * (self._top - below)
            place[0] += units & 0xFFFFFFFF
            place[1] += units >> 32


def _power_of_two(exponent: Vector) -> Vector:
    return ((exponent + 1023) << 52).view(F64)


def _exponent_above(magnitude: Vector) -> Vector:
    """The exponent of the least power of two above it. Infinity counts as under 2^1025."""
    is_tiny = magnitude < 2.0**-900
    field = select(is_tiny, magnitude * 2.0**100, magnitude).view(I64) >> 52
    return field - 1022 - select(is_tiny, 100, 0)
