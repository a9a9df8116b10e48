"""`Comparison`: what a comparison found, the statistics that follow from it, and its report."""

from __future__ import annotations

import decimal
import math
from typing import Any, NamedTuple

import numpy as np

from narrowcast.comparison.kernel import ACTUAL, ERROR, EXPECTED, REMAINDER, Severity, terms
from narrowcast.comparison.places import MOST_LISTED, Positions, describe_places
from narrowcast.comparison.sums import EXACT, Totals, sum_words
from narrowcast.comparison.tolerance import Tolerance
from narrowcast.layout import Shape, spell_index, unravel

_STATISTICS = (
    *("max_abs", "max_rel", "max_ulp"),
    *("mean_error", "rmse", "rel_l2"),
    *("snr_db", "cosine"),
)
# An error past this share of the expected values is a wrong result, which no tolerance should hide.
_GROSS_SHARE = 1 / 3
# A logarithm takes long, and one that becomes a float needs few digits.
_FOR_FLOATS = decimal.Context(prec=25, traps=[])
_NO_FAILURES: Positions = np.empty(0, np.int64)


class WorstCodes(NamedTuple):
    """The codes of the worst element, on each side that has scales."""

    actual: float | None = None
    expected: float | None = None
    share_scales: bool = False


class Worst(NamedTuple):
    """An element. The fields are in such an order that `max` picks the worse, then the earlier."""

    severity: int
    error: float
    negated_position: int
    whole: Shape
    actual: float
    expected: float
    codes: WorstCodes = WorstCodes()


class Findings(NamedTuple):
    size: int
    beyond_tolerance: int
    unmatched: int
    nonfinite: int
    """Pairs with NaN or an infinity, matched or not. The figures below leave them out."""
    max_abs: float
    max_rel: float
    max_ulp: float
    max_excess: float
    """The most by which a failing element exceeds its share of rtol."""
    worst: Worst

    def merged(self, other: Findings) -> Findings:
        return Findings(
            self.size + other.size,
            self.beyond_tolerance + other.beyond_tolerance,
            self.unmatched + other.unmatched,
            self.nonfinite + other.nonfinite,
            max(self.max_abs, other.max_abs),
            max(self.max_rel, other.max_rel),
            max(self.max_ulp, other.max_ulp),
            max(self.max_excess, other.max_excess),
            max(self.worst, other.worst),
        )


class Comparison:
    """How `actual` differs from `expected`. It is true if `ok`, and prints as a short report.

    NaN and infinities that match count as no error. One that does not makes each error infinite,
    so that no threshold on a statistic can miss it; `finite` has the figures for the rest.
    """

    __slots__ = ("_findings", "_totals", "failures", "tolerance")

    def __init__(self, findings: Findings, totals: Totals, tolerance: Tolerance) -> None:
        self._findings, self._totals, self.tolerance = findings, totals, tolerance
        self.failures: Positions | None = None if findings.worst.severity else _NO_FAILURES
        """The row-major positions of the mismatches, unless they were not listed."""

    @classmethod
    def of_nothing(cls, tolerance: Tolerance) -> Comparison:
        """The comparison of two empty tensors."""
        summed = terms(with_remainder=False)
        findings = Findings(0, 0, 0, 0, 0.0, 0.0, 0.0, 0.0, Worst(0, 0, 0, (), 0, 0))
        return cls(findings, Totals(summed, np.zeros(sum_words(summed), np.int64)), tolerance)

    def __add__(self, other: Comparison) -> Comparison:
        """The comparison of two chunks together."""
        findings = self._findings.merged(other._findings)
        both = Comparison(findings, self._totals + other._totals, self.tolerance)
        if both.failures is None and both.mismatches <= MOST_LISTED:
            lists = [each for each in (self.failures, other.failures) if each is not None]
            both.failures = np.concatenate(lists) if len(lists) == 2 else None
        return both

    def with_codes(self, codes: WorstCodes) -> Comparison:
        self._findings = self._findings._replace(worst=self._findings.worst._replace(codes=codes))
        return self

    @property
    def ok(self) -> bool:
        return not self.mismatches

    def __bool__(self) -> bool:
        return self.ok

    @property
    def size(self) -> int:
        """How many elements were compared."""
        return self._findings.size

    @property
    def mismatches(self) -> int:
        """How many elements failed."""
        return self._findings.beyond_tolerance + self.unmatched

    @property
    def unmatched(self) -> int:
        """The mismatches in which one side is NaN or infinite."""
        return self._findings.unmatched

    @property
    def finite(self) -> Comparison:
        """The same comparison, with the `unmatched` elements left out of its statistics."""
        return Comparison(self._findings._replace(unmatched=0), self._totals, self.tolerance)

    @property
    def worst_index(self) -> Shape | None:
        """The failing element with the largest error, or the worst of all if none fails."""
        worst = self._findings.worst
        return unravel(-worst.negated_position, worst.whole) if self.size else None

    @property
    def max_abs(self) -> float:
        """The largest |actual - expected|: an exact `int` between integer types."""
        return math.inf if self.unmatched else self._findings.max_abs

    @property
    def max_rel(self) -> float:
        """The largest |actual - expected| / |expected|."""
        return math.inf if self.unmatched else self._findings.max_rel

    @property
    def max_ulp(self) -> float:
        """The largest distance in units of the last place, or in steps, of the coarser side."""
        return math.inf if self.unmatched else self._findings.max_ulp

    @property
    def mean_error(self) -> float:
        """The mean of actual - expected."""
        total = self._totals.total(ERROR)
        if (REMAINDER,) in self._totals.terms:
            total = EXACT.add(total, self._totals.total(REMAINDER))
        return math.nan if self.unmatched else float(EXACT.divide(total, self._count))

    @property
    def rmse(self) -> float:
        """The root of the mean squared error."""
        return float(EXACT.sqrt(EXACT.divide(self._noise, self._count)))

    @property
    def rel_l2(self) -> float:
        """The length of the error over the length of `expected`."""
        return float(EXACT.sqrt(self._noise_share))

    @property
    def snr_db(self) -> float:
        """The signal-to-noise ratio in decibels: -20 log10(rel_l2)."""
        return decibels(self._noise_share)

    @property
    def cosine(self) -> float:
        """The cosine of the angle between the two: 1 if both are all zeros, and 0 if one is."""
        actual, expected = (self._totals.total(side, side) for side in (ACTUAL, EXPECTED))
        if self.unmatched or not (actual and expected):
            return math.nan if self.unmatched else float(actual == expected)
        lengths = EXACT.sqrt(EXACT.multiply(actual, expected))
        return max(
            -1.0, min(float(EXACT.divide(self._totals.total(ACTUAL, EXPECTED), lengths)), 1.0)
        )

    @property
    def passing_atol(self) -> float:
        """The least `atol` that passes, beside any `rtol` and `ulps` given. It may be infinite."""
        if self.unmatched or self.tolerance.is_default or self.tolerance.has_atol_array:
            return self.max_abs
        if self.ok:
            return self.tolerance.atol or 0
        if self.tolerance.rtol:
            return math.nextafter(self._findings.max_excess, math.inf)  # It was rounded.
        return self._findings.worst.error

    def as_dict(self) -> dict[str, Any]:
        names = ("ok", "size", "mismatches", "unmatched", "worst_index", *_STATISTICS)
        return {name: getattr(self, name) for name in (*names, "passing_atol")}

    def __repr__(self) -> str:
        shown = self.finite
        figures = [f"{name} {show(getattr(shown, name), name)}" for name in _STATISTICS]
        lines = [*self._worst_lines(), ", ".join(figures[:3]), ", ".join(figures[3:])]
        if self.ok:
            return "\n  ".join([f"All {self.size:,} values pass ({self._rule}).", *lines])
        share = f"{self.mismatches / self.size * 100:.3g}%"
        verdict = f"{self.mismatches:,} of {self.size:,} values ({share}) fail ({self._rule})."
        whole = self._findings.worst.whole
        places = None if self.failures is None else describe_places(self.failures, whole)
        return "\n  ".join(filter(None, [verdict, places, *lines, self._advice()]))

    @property
    def _rule(self) -> str:
        """Between integers, or under the same scales, the default leaves no room for a rounding."""
        found = self._findings
        is_exact = isinstance(found.max_abs, int) or found.worst.codes.share_scales
        is_exact |= self.ok and not found.max_abs
        return "exact equality" if is_exact and self.tolerance.is_default else str(self.tolerance)

    def _worst_lines(self) -> list[str]:
        worst, index = self._findings.worst, self.worst_index
        if index is None or not (worst.error or worst.severity):
            return []
        actual, expected = (
            repr(value) if code is None else f"code {code!r} ({value:.7g})"
            for value, code in zip((worst.actual, worst.expected), worst.codes, strict=False)
        )
        lines = [f"worst at index {spell_index(index)}: actual {actual}, expected {expected}"]
        if worst.severity == Severity.UNMATCHED:
            lines.append(f"NaN or infinity is unmatched in {self.unmatched:,}. Among the rest:")
        return lines

    def _advice(self) -> str | None:
        if self.passing_atol == math.inf or self.tolerance.has_atol_array:
            return None
        worst, signal = self._findings.worst, self._totals.total(EXPECTED, EXPECTED)
        typical = float(EXACT.sqrt(EXACT.divide(signal, self._count)))
        if signal and worst.error > _GROSS_SHARE * max(typical, abs(worst.expected)):
            return None
        if worst.codes.share_scales:
            return f"It would pass with {self.tolerance._replace(ulps=_rounded_up(self.max_ulp))}."
        return f"It would pass with {self.tolerance._replace(atol=_rounded_up(self.passing_atol))}."

    @property
    def _count(self) -> int:
        return max(self.size - self._findings.nonfinite, 1)

    @property
    def _noise(self) -> decimal.Decimal:
        return decimal.Decimal("inf") if self.unmatched else self._totals.total(ERROR, ERROR)

    @property
    def _noise_share(self) -> decimal.Decimal:
        return noise_share(self._noise, self._totals.total(EXPECTED, EXPECTED))


def _rounded_up(amount: float) -> float:
    """To three digits, and never fewer than are needed."""
    if isinstance(amount, int):
        return amount
    return float(decimal.Context(3, decimal.ROUND_UP).create_decimal(repr(amount)))


def noise_share(noise: decimal.Decimal, signal: decimal.Decimal) -> decimal.Decimal:
    """The ratio of two sums of squares. No noise is a share of zero, even of no signal."""
    return noise and EXACT.divide(noise, signal)


def decibels(noise_share: decimal.Decimal) -> float:
    return 0 - 10 * float(_FOR_FLOATS.log10(noise_share))


def show(figure: float, name: str = "") -> str:
    """A statistic for people: an integer in full, and a float to a few digits."""
    if isinstance(figure, int):
        return f"{figure:,}"
    return format(figure, {"snr_db": ".1f", "cosine": ".8g"}.get(name, ".4g"))
