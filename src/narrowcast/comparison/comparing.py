"""Comparing two arrays, or a chunk of each."""

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from narrowcast.comparison import kernel
from narrowcast.comparison.kernel import Word
from narrowcast.comparison.pairs import has_remainder
from narrowcast.comparison.result import Comparison, Findings, Worst
from narrowcast.comparison.sums import Totals, sum_words, summing_walk
from narrowcast.comparison.tolerance import Tolerance
from narrowcast.dtypes import FLOAT64, INT64, UINT64
from narrowcast.errors import Error
from narrowcast.jit import plan_cache
from narrowcast.layout import Shape
from narrowcast.operand.chunk import Chunk
from narrowcast.operand.form import Form
from narrowcast.operand.operand import Operand
from narrowcast.operand.views import share_blocks
from narrowcast.tensor import as_operand
from narrowcast.tensor.inputs import is_untyped
from narrowcast.walk.space import Access

_ONE_ROUNDING = Tolerance()


def as_sides(actual: Any, expected: Any) -> tuple[Operand, Operand]:
    first, second = as_operand(actual, "actual"), as_operand(expected, "expected")
    first = _as_numbers(first, second) if is_untyped(actual) else first
    second = _as_numbers(second, first) if is_untyped(expected) else second
    return first, second


def compare_operands(
    actual: Operand,
    expected: Operand,
    tolerance: Tolerance = _ONE_ROUNDING,
    chunk: Chunk | None = None,
) -> Comparison:
    """Compare one chunk of each. The comparisons of chunks add up."""
    check_same_shape(actual.shape, expected.shape)
    actual, expected = share_blocks([actual, expected])
    whole, position = (chunk.whole, chunk.position) if chunk else (actual.shape, 0)
    plan = plan_comparison(actual.form, expected.form, whole, tolerance)
    return plan.run([*actual.addresses, *expected.addresses], position)


def check_same_shape(actual: Shape, expected: Shape) -> None:
    if actual != expected:
        raise Error(f"The shapes must be equal, but actual has {actual} and expected {expected}.")


class Plan:
    def __init__(self, actual: Form, expected: Form, whole: Shape, tolerance: Tolerance) -> None:
        self._whole, self._size, self._tolerance = whole, actual.size, tolerance
        self._limits = np.array(tolerance.limits(), np.float64)
        codes = "".join(map(word_code, (actual, expected)))
        self._are_integers, self._record = "d" not in codes, struct.Struct(f"=3q5dq2dq{codes}")
        is_long = self._are_integers and has_remainder(actual.dtype, expected.dtype)
        self._terms = kernel.terms(with_remainder=is_long)
        self._words = len(Word) + sum_words(self._terms)
        operands = {
            "actual": Access(actual),
            "expected": Access(expected),
            "index": Access.of_index(
                actual.shape, whole, origin=1
            ),  # One kernel serves any origin.
            "limits": Access(Form(FLOAT64, (), ())),
            "record": Access(Form(INT64, (), ()), each_thread=8 * self._words),
        }
        self._walk = summing_walk(kernel.compare_tile, actual.shape, operands)

    def run(self, buffers: Sequence[Any], position: int) -> Comparison:
        records = np.zeros((self._walk.threads, self._words), np.int64)
        self._walk.run(*buffers, position, self._limits, records)
        comparison = self._read(records[0], self._size)
        for thread in range(1, len(records)):
            comparison += self._read(records[thread], 0)
        return comparison

    def _read(self, record: Any, size: int) -> Comparison:
        words = self._record.unpack_from(record)
        max_abs, max_abs_tail = words[Word.MAX_ABS : Word.MAX_REL]
        severity, worst_size, worst_tail, position, *values = words[Word.SEVERITY :]
        if self._are_integers:
            max_abs, worst_size = (
                int(max_abs) + int(max_abs_tail),
                int(worst_size) + int(worst_tail),
            )
        counts = words[: Word.MAX_ABS]
        extremes = words[Word.MAX_REL : Word.SEVERITY]
        worst = Worst(severity, worst_size, -position, self._whole, *values)
        findings = Findings._make((size, *counts, max_abs, *extremes, worst))
        totals = Totals(self._terms, record[len(Word) :])
        return Comparison(findings, totals, self._tolerance)


plan_comparison = plan_cache(Plan)


def word_code(form: Form) -> str:
    """How `struct` reads a real value from a 64-bit word."""
    return "d" if form.dtype.is_float or form.scaling else "Q" if form.dtype is UINT64 else "q"


def _as_numbers(given: Operand, other: Operand) -> Operand:
    """A list of Python integers is not a coarse format, which 1.4 could have been rounded to."""
    if given.dtype.is_float or word_code(other.form) != "d":
        return given
    whole = given.to_numpy()
    floats = whole.astype(np.float64)
    return Operand.of(floats) if floats.tolist() == whole.tolist() else given
