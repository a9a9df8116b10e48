"""From exact values to the codes of any format, with one rounding.

A float is encoded in two steps. Its size is rounded as if the format's exponent had no upper
end, which gives a magnitude code that may be too large. Then the overflow rule limits that code,
and the sign and NaN go in. The processor's own conversions are shortcuts for the first step only.
"""

import math
from typing import Literal, NamedTuple, get_args

from narrowcast.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, DType, Specials
from narrowcast.elementwise.decoder import code_type, float_format
from narrowcast.elementwise.rounding import Rounder, to_float, truncate_integer
from narrowcast.jit import (
    F16,
    F32,
    F64,
    I32,
    MASK,
    U8,
    Type,
    Vector,
    constant,
    maximum,
    minimum,
    select,
    target,
)
from narrowcast.jit.arithmetic import clamp

Overflow = Literal["auto", "saturate", "nonfinite", "raise"]
OVERFLOWS: tuple[Overflow, ...] = get_args(Overflow)

NEAREST_EVEN = Rounder()


class Encoded(NamedTuple):
    codes: Vector
    overflowed: Vector
    """The lanes that were out of range once rounded. NaN never is."""


def encode(
    value: Vector, dtype: DType, rounder: Rounder = NEAREST_EVEN, overflow: Overflow = "auto"
) -> Encoded:
    """Round lanes of any type into `dtype`. Refusing, under `raise` or for NaN, is the caller's.

    NaN keeps its sign and drops its payload. Where `dtype` has none, its code is of no use.
    """
    if dtype.is_float:
        return _encode_float(value, dtype, rounder, overflow)
    if dtype.is_integer:
        return encode_whole(rounder.whole(value) if value.type.is_float else value, dtype)
    is_set = value != 0 if dtype.kind == "bool" else value > 0
    return Encoded(is_set.to(U8), constant(0, MASK, value.lanes))


def encode_whole(whole: Vector, dtype: DType) -> Encoded:
    """Saturate whole numbers, which may be held as floats, into an integer format."""
    if whole.type.is_float:
        codes, overflowed = _saturate_float(whole, dtype)
    else:
        spare = whole.type.kind == "signed"
        low = max(dtype.min, -(1 << (whole.type.bits - 1)) if spare else 0)
        codes = clamp(whole, low, min(dtype.max, (1 << (whole.type.bits - spare)) - 1))
        overflowed = codes != whole
    return Encoded(codes.to(code_type(dtype)) & ((1 << dtype.bits) - 1), overflowed)


def _saturate_float(whole: Vector, dtype: DType) -> tuple[Vector, Vector]:
    is_too_high = whole >= dtype.max + 1  # A power of two, so exact where `max` may not be.
    overflowed = is_too_high | (whole < dtype.min)
    integer = (
        I32 if dtype.bits < 32 else Type("signed" if dtype.is_signed else "unsigned", dtype.bits)
    )
    if float_format(whole.type).holds(dtype):
        return clamp(whole, dtype.min, dtype.max).to(integer), overflowed
    in_range = select(is_too_high, 0, maximum(whole, dtype.min))
    return select(is_too_high, dtype.max, in_range.to(integer)), overflowed


def _encode_float(value: Vector, dtype: DType, rounder: Rounder, overflow: Overflow) -> Encoded:
    sign, magnitude = _round_float(value, dtype, rounder)
    is_nan, is_finite = value.is_nan(), value.is_finite()
    is_too_large = magnitude > dtype.max_code
    keeps_infinity = dtype.has_infinity and overflow != "saturate"
    overflowed = is_too_large & (is_finite if keeps_infinity else ~is_nan)

    # The code after the largest finite one is the infinity, or else the NaN.
    leaves_range = keeps_infinity or (dtype.has_nan and overflow == "nonfinite")
    limit = constant(dtype.max_code + leaves_range, magnitude.type)
    if leaves_range:
        limit = select(rounder.shrinks(value < 0) & is_finite, dtype.max_code, limit)
    magnitude = minimum(magnitude, limit)

    if not dtype.is_signed:
        is_too_low = value <= 0
        overflowed |= is_too_low
        magnitude = select(is_too_low, dtype.nan_code if leaves_range else 0, magnitude)
    if dtype.specials is Specials.ZERO_NAN:
        sign = select(magnitude == 0, 0, sign)
    if dtype.has_nan:
        magnitude = select(is_nan, dtype.nan_code, magnitude)
    codes = magnitude | sign if dtype.is_signed else magnitude
    return Encoded(codes.to(code_type(dtype)), overflowed)


def _round_float(value: Vector, dtype: DType, rounder: Rounder) -> tuple[Vector, Vector]:
    """The sign bit in its place, and the magnitude code: over `max_code` if it overflows."""
    is_nearest = rounder.mode == "nearest_even"
    if dtype.bits >= 32 and is_nearest:
        return _sign_and_magnitude(value.to(Type("float", dtype.bits)))
    if dtype is FLOAT64 and value.type.bits == 64 and not value.type.is_float:
        truncated, fraction = truncate_integer(value)
        return _sign_and_magnitude(rounder.code(truncated, fraction, value < 0))

    value = to_float(value)
    if dtype.holds(float_format(value.type)):
        return _sign_and_magnitude(value.to(Type("float", dtype.bits)))
    if not dtype.has_zero:
        value = value.to(F64)  # Its smallest value is subnormal in float32.
    elif value.type == F64 and is_nearest:
        value = _narrow_by_rounding_to_odd(value, dtype)

    if value.type == F32 and dtype is FLOAT16 and is_nearest and target().has_float16:
        return _sign_and_magnitude(value.to(F16))
    sign = (value.view(value.type.unsigned) >> (value.type.bits - dtype.bits)).to(I32)
    round_size = _round_bfloat16 if value.type == F32 and dtype is BFLOAT16 else _round_by_scaling
    return sign & (1 << (dtype.bits - 1)), round_size(value, dtype, rounder)


def _sign_and_magnitude(value: Vector) -> tuple[Vector, Vector]:
    bits, sign_bit = value.view(value.type.signed), 1 << (value.type.bits - 1)
    return bits & sign_bit, bits & (sign_bit - 1)


def _round_by_scaling(value: Vector, dtype: DType, rounder: Rounder) -> Vector:
    """Count the format's last places in the value's size, then add the exponent field."""
    source = float_format(value.type)
    size = minimum(abs(value), math.ldexp(1, dtype.max_exponent + 1))
    if not dtype.has_zero:
        size = maximum(size, dtype.min)
    lowest = (dtype.min_exponent + source.bias) << source.mantissa_bits
    exponent = maximum(size.view(value.type.signed) & (-1 << source.mantissa_bits), lowest)
    per_place = ((2 * source.bias + dtype.mantissa_bits) << source.mantissa_bits) - exponent
    places = rounder.magnitude(size * per_place.view(value.type), value < 0).to(I32)
    # A normal value's leading bit is among `places`, and carries 1 into the exponent field.
    field = (exponent - lowest) >> (source.mantissa_bits - dtype.mantissa_bits)
    return field.to(I32) + places - (not dtype.has_zero)


def _round_bfloat16(value: Vector, dtype: DType, rounder: Rounder) -> Vector:
    """bfloat16 is the top half of a float32, so the bottom half is the fraction."""
    bits = abs(value).view(I32)
    dropped = FLOAT32.bits - dtype.bits
    truncated, fraction_mask = bits >> dropped, (1 << dropped) - 1
    if rounder.mode == "nearest_even":
        return (bits + fraction_mask // 2 + (truncated & 1)) >> dropped
    return rounder.code(truncated, (bits & fraction_mask).to(F32) * 2.0**-dropped, value < 0)


def _narrow_by_rounding_to_odd(value: Vector, dtype: DType) -> Vector:
    """A float32 that rounds to nearest in `dtype` as the float64 does, at twice the lanes.

    It keeps two bits more than `dtype` has, and sets the last if any below it were set.
    """
    below = (1 << (FLOAT64.mantissa_bits - dtype.mantissa_bits - 2)) - 1
    bits = value.view(value.type.unsigned)
    return ((bits | ((bits & below) + below)) & ~below).view(F64).to(F32)
