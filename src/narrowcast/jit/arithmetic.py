"""Arithmetic that has no operator. Each gives the same bits on every target, unless it says not."""

from narrowcast.jit.emitter import target
from narrowcast.jit.vector import Value, Vector, maximum, minimum, select


def clamp(value: Vector, low: Value, high: Value) -> Vector:
    """Limit to [low, high]. NaN becomes `low`."""
    return minimum(maximum(value, low), high)


def ceil_divide(count: Vector, divisor: Value) -> Vector:
    return (count + divisor - 1) // divisor


def copy_sign(magnitude: Vector, sign: Value) -> Vector:
    return magnitude.apply("copysign", sign)


def sqrt(value: Vector) -> Vector:
    return value.apply("sqrt")


def swap_bytes(value: Vector) -> Vector:
    return value.apply("bswap")


def multiply_add(first: Vector, second: Value, addend: Value) -> Vector:
    """`first * second + addend`, with one rounding or two: the result depends on the target."""
    return first.apply("fmuladd", second, addend)


def nearest(value: Vector) -> Vector:
    """Round to a whole number, ties to even."""
    if target().has_rounding:
        return value.apply("roundeven")
    # From this size up a float has no fraction, so adding it rounds the fraction away.
    whole = 2.0 ** (23 if value.type.bits == 32 else 52)
    return select(abs(value) < whole, copy_sign(abs(value) + whole - whole, value), value)


def floor(value: Vector) -> Vector:
    if target().has_rounding:
        return value.apply("floor")
    rounded = nearest(value)
    return select(rounded > value, rounded - 1, rounded)
