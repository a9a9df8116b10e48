"""The rounding modes. Every format rounds by scaling its last place to 1 and coming here."""

from typing import Literal, get_args

from narrowcast.jit import F32, F64, I32, I64, U32, Vector, select
from narrowcast.jit.arithmetic import copy_sign, floor, nearest, nearest_integer

Rounding = Literal["nearest_even", "nearest_away", "toward_zero", "up", "down", "stochastic"]
ROUNDINGS: tuple[Rounding, ...] = get_args(Rounding)


class Rounder:
    """One rounding mode, for one vector of values.

    `noise` has a random 32-bit word for each lane, and only `stochastic` needs it.
    """

    def __init__(self, mode: Rounding = "nearest_even", noise: Vector | None = None) -> None:
        self.mode, self._noise, self.is_nearest = mode, noise, mode == "nearest_even"

    def whole(self, value: Vector) -> Vector:
        """Round floats to whole numbers."""
        if self.is_nearest:
            return nearest(value)
        return copy_sign(self.magnitude(abs(value), value < 0), value)

    def integer(self, value: Vector) -> Vector:
        """Round floats to I32. They must fit."""
        return nearest_integer(value) if self.is_nearest else self.whole(value).to(I32)

    def magnitude(self, magnitude: Vector, is_negative: Vector) -> Vector:
        """Round the magnitudes of values to whole numbers."""
        if self.is_nearest:
            return nearest(magnitude)
        lower = floor(magnitude)
        fraction = magnitude - lower
        if self.mode == "nearest_away":
            goes_up = fraction >= 0.5
        elif self.mode == "stochastic":
            goes_up = fraction > self._threshold().to(magnitude.type)
        else:
            goes_up = (fraction > 0) & ~self.shrinks(is_negative)
        return select(goes_up, lower + 1, lower)

    def code(self, truncated: Vector, fraction: Vector, is_negative: Vector) -> Vector:
        """Round float codes that were cut toward zero, by `fraction` of their last place."""
        parity = (truncated & 1).to(I32).to(fraction.type)
        return (truncated & ~1) + self.magnitude(parity + fraction, is_negative).to(I32).to(
            truncated.type
        )

    def shrinks(self, is_negative: Vector) -> Vector:
        """The lanes that always round toward zero."""
        if self.mode in ("up", "down"):
            return is_negative if self.mode == "up" else ~is_negative
        return is_negative | 1 if self.mode == "toward_zero" else is_negative & 0

    def _threshold(self) -> Vector:
        """The middle of one of 2^23 equal parts of (0, 1), which float32 holds exactly."""
        assert self._noise is not None, "stochastic rounding needs noise"
        return (self._noise >> 8 | 1).view(I32).to(F32) * 2.0**-24


def split_integer(value: Vector) -> tuple[Vector, Vector]:
    """The float64 nearest to a 64-bit integer, and exactly what it leaves out."""
    high = (value >> 32).to(I32 if value.type == I64 else U32).to(F64) * 2.0**32
    low = value.to(U32).to(F64)
    head = high + low
    return head, low - (head - high)


def truncate_integer(value: Vector) -> tuple[Vector, Vector]:
    """A 64-bit integer as a float64 code, rounded toward zero, and the part of an ulp lost."""
    head, tail = split_integer(value)
    codes = head.view(I64) - (head * tail < 0).to(I64)
    truncated = codes.view(F64)
    last_place = (codes + 1).view(F64) - truncated
    return codes, abs((head - truncated + tail) / last_place)


def to_float(value: Vector) -> Vector:
    """Values as floats, from which any narrower format rounds as it would from the exact value.

    Only a 64-bit integer can lose bits. Then the last one kept is set ("round to odd"), so
    that a second rounding still sees that there was something below it.
    """
    if value.type.is_float:
        return value
    if value.type.bits < 64:
        return value.to(I32).to(F32) if value.type.bits <= 16 else value.to(F64)
    head, tail = split_integer(value)
    return ((head.view(I64) - (head * tail < 0).to(I64)) | (tail != 0).to(I64)).view(F64)


def is_same_number(first: Vector, second: Vector) -> Vector:
    """Exact equality between lanes of any two types."""
    (head, tail), (other_head, other_tail) = _exact_parts(first), _exact_parts(second)
    if head.type != other_head.type:
        head, other_head = head.to(F64), other_head.to(F64)
    return (head == other_head) & (tail == other_tail)


def _exact_parts(value: Vector) -> tuple[Vector, Vector | int]:
    is_wide_integer = value.type.bits == 64 and not value.type.is_float
    return split_integer(value) if is_wide_integer else (to_float(value), 0)
