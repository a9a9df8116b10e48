"""What one tensor holds: its range, mean, deviation and counts, by the reductions of `compare`."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from narrowcast.codec.rounding import split_integer
from narrowcast.comparison.comparing import word_code
from narrowcast.comparison.difference import (
    Difference,
    from_bits,
    is_long,
    real_type,
    real_value,
    value_bits,
)
from narrowcast.comparison.extremes import Extreme
from narrowcast.comparison.sums import EXACT, Factor, Sums, Totals, sum_words, summing_walk
from narrowcast.dtypes import FLOAT64
from narrowcast.jit import (
    F64,
    I64,
    Variable,
    Vector,
    constant,
    maximum,
    minimum,
    plan_cache,
    select,
)
from narrowcast.jit.lanes import count_lanes
from narrowcast.jit.records import Word, as_word, in_place, unpacker, word_count
from narrowcast.operand.form import Form
from narrowcast.operand.operand import Operand
from narrowcast.walk.space import Access
from narrowcast.walk.tile import Port, Tile, body
from narrowcast.walk.transfer import real_dtype, real_values
from narrowcast.walk.walk import Walk

# An offset is a value less the pivot. A tail is what float64 leaves out of a 64-bit integer.
_VALUE, _OFFSET, _TAIL = range(3)
_TERMS = ((_VALUE,), (_OFFSET,), (_OFFSET, _OFFSET), (_TAIL,))


class _ThreadCounts(NamedTuple):
    """What one thread has seen, starting from zeros. The words of its sums follow it."""

    finite: Word
    zeros: Word
    nans: Word
    least: Word
    """The bits of a float64, an int64 or a uint64, as `word_code` says."""
    greatest: Word


_COUNTS_WORDS = word_count(_ThreadCounts)
_THREAD_WORDS = _COUNTS_WORDS + sum_words(_TERMS)


@dataclass(frozen=True)
class Statistics:
    """`min`, `max`, `mean` and `std` are of the finite values, and None if there are none."""

    zeros: int = 0
    nan: int = 0
    inf: int = 0
    min: float | None = None
    max: float | None = None
    mean: float | None = None
    std: float | None = None


class Moments(NamedTuple):
    """What `Statistics` are made from. Those of chunks add up."""

    size: int
    finite: int
    zeros: int
    nans: int
    least: float
    greatest: float
    totals: Totals

    def __add__(self, other: Moments) -> Moments:  # type: ignore[override]
        return Moments(
            self.size + other.size,
            self.finite + other.finite,
            self.zeros + other.zeros,
            self.nans + other.nans,
            min(self.least, other.least),
            max(self.greatest, other.greatest),
            self.totals + other.totals,
        )

    def statistics(self) -> Statistics:
        figures = (self.least, self.greatest, self._mean, self._std) if self.finite else ()
        infinite = self.size - self.finite - self.nans
        return Statistics(self.zeros, self.nans, infinite, *figures)

    @property
    def _mean(self) -> float:
        total = EXACT.add(self.totals.total(_VALUE), self.totals.total(_TAIL))
        return float(EXACT.divide(total, self.finite))

    @property
    def _std(self) -> float:
        shift = EXACT.divide(self.totals.total(_OFFSET), self.finite)
        square = EXACT.divide(self.totals.total(_OFFSET, _OFFSET), self.finite)
        variance = EXACT.subtract(square, EXACT.multiply(shift, shift))
        return float(EXACT.sqrt(EXACT.max(variance, 0)))


def first_finite(values: Operand) -> float | None:
    """The first finite value in row-major order, which is the pivot that `measure` wants."""
    reals = real_values(values).reshape(-1)
    is_finite = np.isfinite(reals)
    return reals[is_finite.argmax()].item() if is_finite.any() else None


def measure(values: Operand, pivot: float) -> Moments:
    """Measure one chunk. All of a tensor's chunks take the same `pivot`.

    The pivot is any one of its values. Squares are summed around it, so a large mean
    does not swamp a small deviation.
    """
    walk, code = _plan(values.form), word_code(values.form)
    records = np.zeros((walk.threads, _THREAD_WORDS), np.int64)
    walk.run(*values.addresses, as_word(float(pivot) if code == "d" else int(pivot)), records)
    parts, unpack = [], unpacker(_ThreadCounts, least=code, greatest=code)
    for thread, record in enumerate(records):
        seen = unpack(record)
        least, greatest = (seen.least, seen.greatest) if seen.finite else (math.inf, -math.inf)
        size, totals = 0 if thread else values.form.size, Totals(_TERMS, record[_COUNTS_WORDS:])
        parts.append(Moments(size, seen.finite, seen.zeros, seen.nans, least, greatest, totals))
    return sum(parts[1:], parts[0])


@plan_cache
def _plan(form: Form) -> Walk:
    record = Access.of_record(_THREAD_WORDS)
    operands = {"values": Access(form), "pivot": Access.of_word(), "record": record}
    return summing_walk(_measure, form.shape, operands, is_wide=real_dtype(form) is FLOAT64)


@body
def _measure(tile: Tile, *, values: Port, pivot: Port, record: Port, is_wide: bool) -> None:
    words = tile.pointer(record).view(I64)
    centre = from_bits(tile.word(pivot).to(I64), real_type(values))
    ends = _count_and_bound(tile, values, centre, in_place(_ThreadCounts, words))
    largest = maximum(*(abs(end.to(F64)) for end in ends))
    offset = maximum(*(Difference(end, centre).magnitude.head for end in ends))
    sums = Sums(words + _COUNTS_WORDS, _TERMS, largest=[largest, offset, largest], is_wide=is_wide)
    for span in tile.spans():
        value = real_value(span, values)
        is_finite = value.is_finite() & span.is_live
        gap = Difference(select(is_finite, value, centre), centre.broadcast(span.lanes))
        value = select(is_finite, value, 0)
        tail = split_integer(value)[1] if is_long(value.type) else constant(0, F64, span.lanes)
        sums.add(Factor(value.to(F64)), gap.error, Factor(tail))
    sums.flush()


def _count_and_bound(tile: Tile, values: Port, centre: Vector, seen: Any) -> list[Vector]:
    """Add a tile to what is `seen`, and return the least and the greatest finite value so far."""
    ends = [
        Extreme(select(seen.finite == 0, centre, from_bits(bits, centre.type)), pick)
        for bits, pick in ((seen.least, minimum), (seen.greatest, maximum))
    ]
    counts = [Variable(count) for count in (seen.finite, seen.zeros, seen.nans)]
    for span in tile.spans():
        value = real_value(span, values)
        events = value.is_finite(), value == 0, value.is_nan()
        for count, event in zip(counts, events, strict=True):
            count.value += count_lanes(event & span.is_live)
        for end in ends:
            end.see(select(value.is_finite() & span.is_live, value, centre))
    seen.finite, seen.zeros, seen.nans = (count.value for count in counts)
    # Adding zero makes -0 into 0, so the result does not depend on which of the two came first.
    seen.least, seen.greatest = (value_bits(end.result() + 0) for end in ends)
    return [end.result() for end in ends]
