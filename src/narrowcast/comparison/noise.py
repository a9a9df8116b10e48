"""The signal-to-noise ratio alone, for a run that reports it. A comparison takes twice as long."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from narrowcast.comparison.extremes import Largest
from narrowcast.comparison.pairs import Judge, Pair
from narrowcast.comparison.result import decibels, noise_share
from narrowcast.comparison.sums import Factor, Sums, Totals, sum_words, summing_walk
from narrowcast.jit import I64, plan_cache
from narrowcast.operand.form import Form
from narrowcast.operand.operand import Operand
from narrowcast.operand.views import share_blocks
from narrowcast.walk.space import Access
from narrowcast.walk.tile import Port, Tile, body
from narrowcast.walk.walk import Walk

_NOISE, _SIGNAL = _TERMS = ((0, 0), (1, 1))


class Noise(NamedTuple):
    """The sums of squares of the error and of the signal. Those of chunks add up."""

    totals: Totals

    def __add__(self, other: Noise) -> Noise:  # type: ignore[override]
        return Noise(self.totals + other.totals)

    @property
    def snr_db(self) -> float:
        """As a `Comparison` has it for the finite pairs."""
        return decibels(noise_share(self.totals.total(*_NOISE), self.totals.total(*_SIGNAL)))


def measure_noise(actual: Operand, expected: Operand) -> Noise:
    actual, expected = share_blocks([actual, expected])
    walk = _plan(actual.form, expected.form)
    records = np.zeros((walk.threads, sum_words(_TERMS)), np.int64)
    walk.run(*actual.addresses, *expected.addresses, records)
    first, *others = (Totals(_TERMS, record) for record in records)
    return Noise(sum(others, first))


@plan_cache
def _plan(actual: Form, expected: Form) -> Walk:
    record = Access.of_record(sum_words(_TERMS))
    operands = {"actual": Access(actual), "expected": Access(expected), "record": record}
    return summing_walk(_add_squares, actual.shape, operands)


@body
def _add_squares(tile: Tile, *, actual: Port, expected: Port, record: Port) -> None:
    words = tile.pointer(record).view(I64)
    judge, error, signal = Judge(actual, expected), Largest(), Largest()
    for span in tile.spans():
        gap = Pair(span, judge).difference
        error.see(gap.magnitude.head)
        signal.see(abs(gap.second))
    largest, exact = [error.result(), signal.result()], [1] * judge.is_narrow
    sums = Sums(words, _TERMS, largest=largest, is_wide=judge.is_wide, exact=exact)
    for span in tile.spans():
        gap = Pair(span, judge).difference
        sums.add(gap.error, Factor(gap.second))
    sums.flush(tile)
