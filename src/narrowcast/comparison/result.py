"""`Comparison`: what a comparison found, the statistics that follow from it, and its report."""

from __future__ import annotations

import decimal
import math
from typing import Any, NamedTuple

import numpy as np

from narrowcast.comparison.kernel import ACTUAL, ERROR, EXPECTED, REMAINDER, Severity, terms
from narrowcast.comparison.sums import EXACT, Totals, sum_words
from narrowcast.comparison.tolerance import Tolerance
from narrowcast.layout import Shape, spell_index, unravel

_STATISTICS = (
    *("max_abs", "max_rel", "max_ulp"),
    *("mean_error", "rmse", "rel_l2"),
    *("snr_db", "cosine"),
)


class Worst(NamedTuple):
    """An element. The fields are in such an order that `max` picks the worse, then the earlier."""

    severity: int
    error: float
    negated_position: int
    whole: Shape
    actual: float
    expected: float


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

    __slots__ = ("_findings", "_totals", "tolerance")

    def __init__(self, findings: Findings, totals: Totals, tolerance: Tolerance) -> None:
        self._findings, self._totals, self.tolerance = findings, totals, tolerance

    @classmethod
    def of_nothing(cls, tolerance: Tolerance) -> Comparison:
        """The comparison of two empty tensors."""
        summed = terms(with_remainder=False)
        findings = Findings(0, 0, 0, 0, 0.0, 0.0, 0.0, 0.0, Worst(0, 0, 0, (), 0, 0))
        return cls(findings, Totals(summed, np.zeros(sum_words(summed), np.int64)), tolerance)

    def __add__(self, other: Comparison) -> Comparison:
        """The comparison of two chunks together."""
        findings = self._findings.merged(other._findings)
        return Comparison(findings, self._totals + other._totals, self.tolerance)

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
        """The mismatch with the largest error, or if there is none the element. None if empty."""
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
        """Of the angle between the two. It is 1 if both are all zeros, and 0 if one is."""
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
        if self.unmatched or self.tolerance.is_default:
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
            return "\n  ".join([f"All {self.size:,} values pass ({self.tolerance}).", *lines])
        share = f"{self.mismatches / self.size * 100:.3g}%"
        verdict = f"{self.mismatches:,} of {self.size:,} values ({share}) fail ({self.tolerance})."
        return "\n  ".join([verdict, *lines, *self._advice()])

    def _worst_lines(self) -> list[str]:
        worst, index = self._findings.worst, self.worst_index
        if index is None or not (worst.error or worst.severity):
            return []
        place = spell_index(index)
        lines = [f"worst at index {place}: actual {worst.actual!r}, expected {worst.expected!r}"]
        if worst.severity == Severity.UNMATCHED:
            lines.append(f"NaN or infinity is unmatched in {self.unmatched:,}. Among the rest:")
        return lines

    def _advice(self) -> list[str]:
        atol = self.passing_atol
        if atol == math.inf:
            return []
        if not isinstance(atol, int):
            # Three digits, and never fewer than are needed.
            atol = float(decimal.Context(3, decimal.ROUND_UP).create_decimal(repr(atol)))
        return [f"It would pass with {self.tolerance._replace(atol=atol)}."]

    @property
    def _count(self) -> int:
        return max(self.size - self._findings.nonfinite, 1)

    @property
    def _noise(self) -> decimal.Decimal:
        return decimal.Decimal("inf") if self.unmatched else self._totals.total(ERROR, ERROR)

    @property
    def _noise_share(self) -> decimal.Decimal:
        return noise_share(self._noise, self._totals.total(EXPECTED, EXPECTED))


def noise_share(noise: decimal.Decimal, signal: decimal.Decimal) -> decimal.Decimal:
    """The ratio of two sums of squares. No noise is a share of zero, even of no signal."""
    return noise and EXACT.divide(noise, signal)


def decibels(noise_share: decimal.Decimal) -> float:
    return 0 - 10 * float(EXACT.log10(noise_share))


def show(figure: float, name: str = "") -> str:
    """A statistic for people: an integer in full, and a float to a few digits."""
    if isinstance(figure, int):
        return f"{figure:,}"
    return format(figure, {"snr_db": ".1f", "cosine": ".8g"}.get(name, ".4g"))
