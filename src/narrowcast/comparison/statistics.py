"""What one tensor holds: its range, mean, deviation and counts, by the reductions of `compare`."""

from __future__ import annotations

import enum
import math
import struct
from typing import Any, NamedTuple

import numpy as np

from narrowcast.comparison.comparing import reduction_lanes, word_code
from narrowcast.comparison.difference import (
    Difference,
    as_word,
    from_word,
    is_long,
    real_type,
    real_value,
)
from narrowcast.comparison.extremes import Extreme
from narrowcast.comparison.sums import EXACT, Factor, Sums, Totals, sum_words
from narrowcast.dtypes import FLOAT64, INT64
from narrowcast.elementwise.form import Form
from narrowcast.elementwise.operand import Operand
from narrowcast.elementwise.rounding import split_integer
from narrowcast.elementwise.space import Use
from narrowcast.elementwise.tile import Port, Span, Tile, body
from narrowcast.elementwise.transfer import real_dtype, real_values
from narrowcast.elementwise.walk import Walk
from narrowcast.jit import (
    F64,
    I64,
    Pointer,
    Type,
    Variable,
    Vector,
    constant,
    maximum,
    minimum,
    plan_cache,
    select,
)
from narrowcast.jit.lanes import count_lanes

# An offset is a value less the pivot. A tail is what float64 leaves out of a 64-bit integer.
_VALUE, _OFFSET, _TAIL = range(3)
_TERMS = ((_VALUE,), (_OFFSET,), (_OFFSET, _OFFSET), (_TAIL,))


class _Word(enum.IntEnum):
    FINITE = 0
    ZEROS = 1
    NANS = 2
    LEAST = 3
    GREATEST = 4


class Statistics(NamedTuple):
    """The range, mean and deviation are those of the finite values. Those of chunks add up."""

    size: int
    finite: int
    zeros: int
    nans: int
    least: float
    greatest: float
    totals: Totals

    def __add__(self, other: Statistics) -> Statistics:  # type: ignore[override]
        return Statistics(
            self.size + other.size,
            self.finite + other.finite,
            self.zeros + other.zeros,
            self.nans + other.nans,
            min(self.least, other.least),
            max(self.greatest, other.greatest),
            self.totals + other.totals,
        )

    def as_dict(self) -> dict[str, Any]:
        """The figures by name. Those that need a finite value are None if there is none."""
        figures = {"min": self.least, "max": self.greatest, "mean": self._mean, "std": self._std}
        counts = {"zeros": self.zeros, "nan": self.nans, "inf": self.size - self.finite - self.nans}
        return (figures if self.finite else dict.fromkeys(figures)) | counts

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


def measure(values: Operand, pivot: float) -> Statistics:
    """Measure one chunk. All of a tensor's chunks take the same `pivot`.

    That is any of its values. Squares are summed around it, so 1e9 + noise keeps its deviation.
    """
    walk, code = _plan(values.form), word_code(values.form)
    records = np.zeros((walk.threads, len(_Word) + sum_words(_TERMS)), np.int64)
    walk.run(*values.addresses, np.array(pivot, code), records)
    parts = []
    for thread, record in enumerate(records):
        finite, zeros, nans, *ends = struct.unpack_from(f"=3q2{code}", record.data)
        least, greatest = ends if finite else (math.inf, -math.inf)
        size, totals = 0 if thread else values.form.size, Totals(_TERMS, record[len(_Word) :])
        parts.append(Statistics(size, finite, zeros, nans, least, greatest, totals))
    return sum(parts[1:], parts[0])


@plan_cache
def _plan(form: Form) -> Walk:
    word = Form(INT64, (), ())
    record = Use(word, each_thread=8 * (len(_Word) + sum_words(_TERMS)))
    operands = {"values": Use(form), "pivot": Use(word), "record": record}
    options = {"is_wide": real_dtype(form) is FLOAT64}
    return Walk(_measure, form.shape, operands, options, nanoseconds=0.5, lanes=reduction_lanes())


@body
def _measure(tile: Tile, *, values: Port, pivot: Port, record: Port, is_wide: bool) -> None:
    words = tile.pointer(record).view(I64)
    sums = Sums(words + len(_Word), _TERMS, is_wide=is_wide)
    findings = _Findings(real_type(values), tile.pointer(pivot).view(I64)[0])
    for part in sums.passes(tile, findings.largest_factors):
        findings.restart()
        for span in part.spans():
            findings.see(span, real_value(span, values), sums)
    findings.flush(words)


class _Findings:
    def __init__(self, type: Type, pivot: Vector) -> None:
        self._pivot = from_word(pivot, type)

    def restart(self) -> None:
        self._counts = [Variable(0) for _ in range(_Word.LEAST)]
        self._ends = [Extreme(self._pivot, pick) for pick in (minimum, maximum)]

    def see(self, span: Span, value: Vector, sums: Sums) -> None:
        is_finite = value.is_finite() & span.is_live
        events = is_finite, (value == 0) & span.is_live, value.is_nan() & span.is_live
        for count, event in zip(self._counts, events, strict=True):
            count.value += count_lanes(event)
        or_pivot, or_zero = select(is_finite, value, self._pivot), select(is_finite, value, 0)
        for end in self._ends:
            end.see(or_pivot)
        offset = Difference(or_pivot, self._pivot.broadcast(span.lanes)).error
        tail = split_integer(or_zero)[1] if is_long(value.type) else constant(0, F64, span.lanes)
        sums.add(Factor(or_zero.to(F64)), offset, Factor(tail))

    def largest_factors(self) -> list[Vector]:
        ends = [end.result() for end in self._ends]
        size = maximum(*(abs(end.to(F64)) for end in ends))
        return [size, maximum(*(Difference(end, self._pivot).size.head for end in ends)), size]

    def flush(self, words: Pointer) -> None:
        is_first = words[_Word.FINITE] == 0
        for at, end, pick in zip(
            (_Word.LEAST, _Word.GREATEST), self._ends, (minimum, maximum), strict=True
        ):
            known = select(is_first, self._pivot, from_word(words[at], self._pivot.type))
            # Adding zero makes -0 into 0, so that the order in which the two were met is no matter.
            words[at] = as_word(pick(end.result(), known) + 0)
        for place, count in enumerate(self._counts):
            words[place] += count.value
