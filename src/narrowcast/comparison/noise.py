"""The signal-to-noise ratio alone, for a run that reports it. A comparison takes twice as long."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from narrowcast.comparison.extremes import Extreme, Largest
from narrowcast.comparison.pairs import Judge, Pair
from narrowcast.comparison.result import decibels, noise_share
from narrowcast.comparison.sums import Factor, Sums, Totals, sum_words, summing_walk
from narrowcast.dtypes import FLOAT32
from narrowcast.jit import (
    F32,
    F64,
    I64,
    MASK,
    U32,
    Pointer,
    Variable,
    Vector,
    constant,
    plan_cache,
    select,
    when,
)
from narrowcast.operand.form import Form
from narrowcast.operand.operand import Operand
from narrowcast.operand.views import share_blocks
from narrowcast.walk.space import Access
from narrowcast.walk.tile import Port, Span, Tile, body
from narrowcast.walk.walk import Walk

_NOISE, _SIGNAL = _TERMS = ((0, 0), (1, 1))
RECORD_WORDS = sum_words(_TERMS)
# A fifth of an element's real cost. Between a run's calls the pool falls asleep, and waking it
# takes longer than a small tensor does.
_NANOSECONDS = 0.05


class Noise(NamedTuple):
    """The sums of squares of the error and of the signal. Those of chunks add up."""

    totals: Totals

    @classmethod
    def of(cls, record: NDArray[np.int64]) -> Noise:
        """From what one thread of `plan_noise`'s walk left in its record."""
        return cls(Totals(_TERMS, record))

    def __add__(self, other: Noise) -> Noise:  # type: ignore[override]
        return Noise(self.totals + other.totals)

    @property
    def snr_db(self) -> float:
        """As a `Comparison` has it for the finite pairs."""
        return decibels(noise_share(self.totals.total(*_NOISE), self.totals.total(*_SIGNAL)))


def measure_noise(actual: Operand, expected: Operand) -> Noise:
    actual, expected = share_blocks([actual, expected])
    walk = plan_noise(actual.form, expected.form)
    records = np.zeros((walk.threads, RECORD_WORDS), np.int64)
    walk.run(*actual.addresses, *expected.addresses, records)
    first, *others = [Noise.of(records[thread]) for thread in range(walk.threads)]
    return sum(others, first)


@plan_cache
def plan_noise(actual: Form, expected: Form) -> Walk:
    record = Access.of_record(RECORD_WORDS)
    operands = {"actual": Access(actual), "expected": Access(expected), "record": record}
    return summing_walk(_add_squares, actual.shape, operands, _NANOSECONDS)


@body
def _add_squares(tile: Tile, *, actual: Port, expected: Port, record: Port) -> None:
    words = tile.pointer(record).view(I64)
    judge, is_done = Judge(actual, expected), Variable(constant(0, MASK))
    if judge.is_narrow:
        is_done.value = _add_ordinary(tile, judge, words)
    with when(~is_done.value):
        _add_any(tile, judge, words)


def _add_any(tile: Tile, judge: Judge, words: Pointer) -> None:
    error, signal = Largest(), Largest()
    for span in tile.spans():
        gap = Pair(span, judge).difference
        error.see(gap.magnitude.head)
        signal.see(abs(gap.second))
    largest, exact = [error.result(), signal.result()], [1] * judge.is_narrow
    sums = Sums(words, _TERMS, largest=largest, is_wide=judge.is_wide, exact=exact)
    for span in tile.spans():
        gap = Pair(span, judge).difference
        sums.add(gap.error, Factor(gap.second))
    sums.flush()


def _add_ordinary(tile: Tile, judge: Judge, words: Pointer) -> Vector:
    """Add what `_add_any` would, if every difference is a finite float32. Returns whether it is.

    That is the rule after quantizing, since a value and its code are seldom a factor of two apart.
    """

    def reals(span: Span) -> list[Vector]:
        return [select(span.is_live, span.real(port, FLOAT32).to(F32), 0) for port in judge.ports]

    error, signal, slip = (Extreme(constant(0, U32)) for _ in range(3))
    for span in tile.spans():
        first, second = reals(span)
        gap = first - second
        error.see(abs(gap).view(U32))
        signal.see(abs(second).view(U32))
        # Both are zero only if the subtraction was exact. NaN and infinity leave NaN.
        slip.see((first - gap - second).view(U32) | (gap + second - first).view(U32))
    is_ordinary = slip.result() == 0
    with when(is_ordinary):
        largest = [each.result().view(F32).to(F64) for each in (error, signal)]
        sums = Sums(words, _TERMS, largest=largest, is_wide=False, exact=(0, 1))
        for span in tile.spans():
            first, second = reals(span)
            sums.add(Factor((first - second).to(F64)), Factor(second.to(F64)))
        sums.flush()
    return is_ordinary
