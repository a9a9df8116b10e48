"""The difference of two values of any types, in float64, exact for integers and never infinite."""

import math
from typing import Literal

from narrowcast.codec.decoder import float_format
from narrowcast.codec.rounding import split_integer
from narrowcast.comparison.extremes import Magnitude
from narrowcast.comparison.sums import Factor
from narrowcast.dtypes import DType
from narrowcast.jit import F64, I32, I64, U32, U64, Type, Vector, constant, maximum, minimum, select
from narrowcast.walk.tile import Port, Span, work_type


def real_value(span: Span, port: Port, *also_holds: DType) -> Vector:
    """As `dequantize` gives it, but with integers at least 32 bits wide."""
    value = span.real(port, *also_holds)
    if port.scaling and not port.dtype.has_infinity:
        limit = float_format(value.type).max
        return minimum(limit, maximum(-limit, value))
    return value if value.type.bits >= 32 else value.to(I32)


def real_type(port: Port) -> Type:
    """The type that `real_value` returns when it is given no other format to hold."""
    if port.scaling or port.dtype.is_float:
        return work_type(*(part.dtype for part in port.parts))
    kind: Literal["signed", "unsigned"] = "signed" if port.dtype.is_signed else "unsigned"
    return Type(kind, port.dtype.bits) if port.dtype.bits >= 32 else I32


def is_long(type: Type) -> bool:
    """Whether these are integers that float64 may not hold."""
    return type in (I64, U64)


def value_bits(value: Vector) -> Vector:
    """The bits of a value as float64, int64 or uint64."""
    return value.to(F64 if value.type.is_float else I64).view(I64)


def from_bits(word: Vector, type: Type) -> Vector:
    return (word.view(F64) if type.is_float else word).to(type)


class Difference:
    """`first - second` of finite values, which is zero only if they are equal."""

    def __init__(self, first: Vector, second: Vector) -> None:
        self.first, self.second = first.to(F64), second.to(F64)
        self.error = Factor(self.first - self.second)
        self.remainder: Vector | None = None
        """What `error` leaves out, between integers of which one has 64 bits."""
        if is_long(first.type) or is_long(second.type):
            self._subtract_long(first, second)
        tail = self.remainder
        if tail is not None:
            tail = select(self.error.value < 0, -tail, tail)
        self.magnitude = Magnitude(abs(self.error.value), tail)
        self._shrink: Vector | None = None
        if first.type == second.type == F64:
            overflows = self.magnitude.head == math.inf
            self._shrink = select(overflows, constant(0.5, F64), 1)
            times = select(overflows, constant(2, F64), 1)
            self.error = Factor(self.shrunk(first) - self.shrunk(second), times)

    def shrunk(self, value: Vector) -> Vector:
        """Halved in the lanes whose difference overflows, as `error.value` is."""
        return value if self._shrink is None else value * self._shrink

    def _subtract_long(self, first: Vector, second: Vector) -> None:
        if first.type.is_float or second.type.is_float:
            tail = split_integer(first)[1] if second.type.is_float else -split_integer(second)[1]
            self.error = Factor(self.error.value + tail)
            return
        (high, low), (other_high, other_low) = _halves(first), _halves(second)
        high, low = (high - other_high) * 2.0**32, low - other_low
        self.error = Factor(high + low)
        self.remainder = low - (self.error.value - high)


def _halves(whole: Vector) -> tuple[Vector, Vector]:
    is_signed = whole.type.kind == "signed"
    high = (whole.to(I64 if is_signed else U64) >> 32).to(I32 if is_signed else U32)
    return high.to(F64), whole.to(U32).to(F64)
