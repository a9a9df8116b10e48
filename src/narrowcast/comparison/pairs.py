"""A span of both operands of a comparison, and the verdict on each of its elements."""

import math

from narrowcast.comparison.difference import Difference, real_value
from narrowcast.comparison.distance import (
    ComparedSide,
    distance_from_whole,
    distance_in_ulps,
    has_fractional_ulps,
)
from narrowcast.comparison.tolerance import Limits
from narrowcast.dtypes import FLOAT64, DType
from narrowcast.jit import F32, F64, MASK, Variable, Vector, constant, select, when
from narrowcast.jit.lanes import any_lane
from narrowcast.walk.tile import Port, Span, work_type


def has_remainder(*dtypes: DType) -> bool:
    """Whether the differences of these plain types are integers that float64 may not hold."""
    return not any(each.is_float for each in dtypes) and not all(map(FLOAT64.holds, dtypes))


class Judge:
    """The two operands, and how far they may differ. `atol` has a limit for each element."""

    def __init__(
        self, actual: Port, expected: Port, limits: Limits | None = None, atol: Port | None = None
    ) -> None:
        self.ports, self.atol = (actual, expected), atol
        self.limits = limits or Limits(*(constant(0, F64) for _ in Limits._fields))
        formats = [part.dtype for port in self.ports for part in port.parts]
        is_scaled = bool(actual.scaling or expected.scaling)
        self.has_remainder = not is_scaled and has_remainder(*formats)
        self.is_narrow = work_type(*formats) == F32
        """Every real value is a float32."""
        self.is_wide = FLOAT64 in formats or (is_scaled and not self.is_narrow)
        """Real values may lie anywhere in the range of float64."""

    def reals(self, span: Span) -> list[Vector]:
        orders = self.ports, self.ports[::-1]
        return [real_value(span, own, other.dtype) for own, other in orders]


class Pair:
    """The errors and verdicts of one span. Lanes past its end, or not finite, count as zeros.

    A caller that knows whether the tile `has_nonfinite` spares each span the test.
    """

    def __init__(self, span: Span, judge: Judge, has_nonfinite: Vector | None = None) -> None:
        self.reals = judge.reals(span)
        self.is_nonfinite = span.is_live & ~(self.reals[0].is_finite() & self.reals[1].is_finite())
        kept = [Variable(select(span.is_live, value, 0)) for value in self.reals]
        with when(
            any_lane(self.is_nonfinite) if has_nonfinite is None else has_nonfinite, likely=False
        ):
            for value in kept:
                value.value = select(self.is_nonfinite, 0, value.value)
        self.finite = [value.value for value in kept]
        self.difference = gap = Difference(*self.finite)
        first, second = map(ComparedSide, judge.ports, self.finite)
        self.ulps = distance_in_ulps(span, first, second, gap.magnitude.head)

        self.magnitude, self.reference = abs(gap.error.value), gap.shrunk(abs(gap.second))
        self.relative_share = self.reference * judge.limits.rtol
        atol = judge.limits.atol
        if judge.atol:
            atol = select(span.is_live, span.real(judge.atol).to(F64), 0)
        allowed = self.relative_share + gap.shrunk(atol)
        if gap.magnitude.tail is None:
            is_beyond = self.magnitude > allowed
        else:
            is_beyond = self.magnitude - allowed > judge.limits.atol_tail - gap.magnitude.tail
        self.fails = is_beyond & self.ulps.exceeds(judge.limits.ulps)
        if has_fractional_ulps(first, second):
            fails, limit = Variable(constant(0, MASK, span.lanes)), judge.limits.rounding_ulps
            with when(any_lane(is_beyond), likely=False):
                fails.value = self.fails
                with when(limit < math.inf):
                    rounding = distance_from_whole(span, first, second, gap.magnitude.head)
                    fails.value |= is_beyond & rounding.exceeds(limit)
            self.fails = fails.value

    @property
    def is_unmatched(self) -> Vector:
        """One side is NaN or infinite, and the other is not the same."""
        first, second = (value.to(F64) for value in self.reals)
        return self.is_nonfinite & ~((first == second) | first.is_nan() & second.is_nan())
