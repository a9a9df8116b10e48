"""Comparing two arrays, or a chunk of each."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from narrowcast.comparison import kernel
from narrowcast.comparison.kernel import ThreadFindings
from narrowcast.comparison.pairs import has_remainder
from narrowcast.comparison.places import MOST_LISTED, FailureLister
from narrowcast.comparison.result import Comparison, Findings, Worst, WorstCodes
from narrowcast.comparison.sums import Totals, sum_words, summing_walk
from narrowcast.comparison.tolerance import Tolerance
from narrowcast.dtypes import UINT64
from narrowcast.errors import Error
from narrowcast.jit import plan_cache
from narrowcast.jit.records import as_words, unpacker, word_count
from narrowcast.layout import Shape
from narrowcast.operand.chunk import Chunk
from narrowcast.operand.form import Form
from narrowcast.operand.operand import Operand
from narrowcast.operand.views import share_blocks, view
from narrowcast.tensor import as_operand
from narrowcast.tensor.inputs import check_broadcast, is_untyped
from narrowcast.walk.space import Access
from narrowcast.walk.transfer import real_values

_ONE_ROUNDING = Tolerance()
_FINDINGS_WORDS = word_count(ThreadFindings)


def as_sides(actual: Any, expected: Any) -> tuple[Operand, Operand]:
    first = as_operand(actual, "actual", allows_grad=True)
    second = as_operand(expected, "expected", allows_grad=True)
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


def compare_and_explain(
    actual: Operand,
    expected: Operand,
    tolerance: Tolerance,
    chunk: Chunk | None = None,
    atol: Operand | None = None,
) -> Comparison:
    """As `compare_operands`, with what a report says of failures. `atol` is from `atol_array`."""
    check_same_shape(actual.shape, expected.shape)
    (first, second), chunk = share_blocks([actual, expected]), chunk or Chunk.of(actual.shape)
    plan = plan_comparison(first.form, second.form, chunk.whole, tolerance, atol and atol.form)
    buffers = [*first.addresses, *second.addresses, *(atol.addresses if atol else ())]
    return with_worst_codes(
        plan.run(buffers, chunk.position, locates=True), actual, expected, chunk
    )


def with_worst_codes(
    found: Comparison, actual: Operand, expected: Operand, chunk: Chunk
) -> Comparison:
    """If a side has scales, a report of failures also gives the worst element's codes."""
    if found.ok or not (actual.scaling or expected.scaling):
        return found
    index = [at - start for at, start in zip(found.worst_index or (), chunk.origin, strict=True)]
    codes = _code_at(actual, index), _code_at(expected, index)
    return found.with_codes(WorstCodes(*codes, _share_scales(actual, expected)))


def atol_array(given: Any, shape: Shape) -> Operand:
    """A limit for each element, checked and broadcast."""
    limits = real_values(as_operand(given, "atol", allows_grad=True))
    check_broadcast("atol", limits.shape, shape)
    if not (least := limits.min(initial=0)) >= 0:
        raise Error(f"atol must hold numbers that are not negative, but holds {least}.")
    return Operand.of(np.broadcast_to(limits, shape))


def _code_at(side: Operand, index: Sequence[int]) -> float | None:
    return real_values(view(side.scaled(None), index)).item() if side.scaling else None


def _share_scales(first: Operand, second: Operand) -> bool:
    if not (first.scaling and second.scaling) or first.dtype is not second.dtype:
        return False
    ours, theirs = (
        [real_values(part) for part in s.parts] for s in (first.scaling, second.scaling)
    )
    is_alike = first.scaling.block == second.scaling.block and len(ours) == len(theirs)
    return is_alike and all(map(np.array_equal, ours, theirs))


def check_same_shape(actual: Shape, expected: Shape) -> None:
    if actual != expected:
        raise Error(f"The shapes must be equal, but actual has {actual} and expected {expected}.")


class ComparisonPlan:
    def __init__(
        self,
        actual: Form,
        expected: Form,
        whole: Shape,
        tolerance: Tolerance,
        atol: Form | None = None,
    ) -> None:
        self._whole, self._size, self._tolerance = whole, actual.size, tolerance
        self._limits = as_words(tolerance.limits())
        codes = {"worst_actual": word_code(actual), "worst_expected": word_code(expected)}
        self._unpack = unpacker(ThreadFindings, **codes)
        self._are_integers = "d" not in codes.values()
        is_long = self._are_integers and has_remainder(actual.dtype, expected.dtype)
        self._terms = kernel.terms(with_remainder=is_long)
        self._words = _FINDINGS_WORDS + sum_words(self._terms)
        self._shape = actual.shape
        self._operands = {
            "actual": Access(actual),
            "expected": Access(expected),
            **({"atol": Access(atol)} if atol else {}),
            # An origin that is not aligned gives the one kernel that serves them all.
            "index": Access.of_index(actual.shape, whole, origin=1),
            "limits": Access.of_record(),
        }
        operands = self._operands | {"record": Access.of_record(self._words)}
        self._walk = summing_walk(kernel.compare_tile, actual.shape, operands)
        self._sums = (
            np.s_[:, _FINDINGS_WORDS:] if self._walk.threads > 1 else np.s_[0, _FINDINGS_WORDS:]
        )

    def run(self, buffers: Sequence[Any], position: int, locates: bool = False) -> Comparison:
        records = np.zeros((self._walk.threads, self._words), np.int64)
        self._walk.run(*buffers, position, self._limits, records)
        findings = self._read(records[0], self._size)
        for thread in range(1, len(records)):
            findings = findings.merged(self._read(records[thread], 0))
        totals = Totals(self._terms, records[self._sums])
        comparison = Comparison(findings, totals, self._tolerance)
        if comparison.failures is None and locates and comparison.mismatches <= MOST_LISTED:
            comparison.failures = self.lister.run([*buffers, position, self._limits])
        return comparison

    @functools.cached_property
    def lister(self) -> FailureLister:
        return FailureLister(self._shape, self._operands)

    def _read(self, record: Any, size: int) -> Findings:
        found = self._unpack(record)
        max_abs, error = found.max_abs, found.worst_error
        if self._are_integers:
            max_abs = int(max_abs) + int(found.max_abs_tail)
            error = int(error) + int(found.worst_tail)
        place = -found.worst_position, self._whole
        worst = Worst(found.severity, error, *place, found.worst_actual, found.worst_expected)
        counts = size, found.beyond_tolerance, found.unmatched, found.nonfinite
        return Findings(*counts, max_abs, found.max_rel, found.max_ulp, found.max_excess, worst)


plan_comparison = plan_cache(ComparisonPlan)


def word_code(form: Form) -> str:
    """How `struct` reads a real value from a 64-bit word."""
    return "d" if form.dtype.is_float or form.scaling else "Q" if form.dtype is UINT64 else "q"


def _as_numbers(given: Operand, other: Operand) -> Operand:
    """Beside floats, a list of Python integers counts as floats, so an ulp is never a whole 1."""
    if given.dtype.is_float or word_code(other.form) != "d":
        return given
    whole = given.to_numpy()
    floats = whole.astype(np.float64)
    return Operand.of(floats) if floats.tolist() == whole.tolist() else given
