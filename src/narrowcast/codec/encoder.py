"""From exact values to the codes of any format, with one rounding.

A float is encoded in two steps. Its magnitude is rounded as if the format's exponent had no upper
end, which gives a magnitude code that may be too large. Then the overflow rule limits that code,
and the sign and NaN go in. The processor's own conversions are shortcuts for the first step only.
"""

import math
from typing import Literal, NamedTuple, get_args

from narrowcast.codec.codebook import nearest_index
from narrowcast.codec.decoder import code_type, float_format
from narrowcast.codec.rounding import Rounder, to_float, truncate_integer
from narrowcast.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, DType, Specials
from narrowcast.jit import (
    F16,
    F32,
    F64,
    I16,
    I32,
    MASK,
    U8,
    U16,
    U32,
    Type,
    Variable,
    Vector,
    constant,
    maximum,
    minimum,
    select,
    target,
    when,
)
from narrowcast.jit.arithmetic import clamp, multiply_add, saturate
from narrowcast.jit.dot import add_pairs
from narrowcast.jit.lanes import any_nan

Overflow = Literal["auto", "saturate", "nonfinite", "raise"]
OVERFLOWS: tuple[Overflow, ...] = get_args(Overflow)

NEAREST_EVEN = Rounder()

# For 16-bit codes under any offset, and yet well within I32.
_FAR_OUT_OF_RANGE = 2.0**20


class Encoded(NamedTuple):
    codes: Vector
    overflowed: Vector
    """The lanes that were out of range once rounded. NaN never is."""


class _Rounded(NamedTuple):
    """Codes before the overflow rule, whole and in two parts. The magnitude may be too large."""

    codes: Vector
    sign: Vector
    magnitude: Vector


def encode(
    value: Vector,
    dtype: DType,
    rounder: Rounder = NEAREST_EVEN,
    overflow: Overflow = "auto",
    *,
    source: DType | None = None,
    nan: Vector | None = None,
) -> Encoded:
    """Round lanes of any type into `dtype`. Refusing, under `raise` or for NaN, is the caller's.

    NaN takes the code `nan`, or else keeps its sign and drops its payload; where `dtype` has
    none, that code is of no use. Naming a `source` that holds every value can save steps.
    """
    if dtype.is_float:
        codes, overflowed = _encode_float(value, dtype, rounder, overflow, source)
    elif dtype.is_integer:
        codes, overflowed = encode_integer(value, dtype, rounder)
    elif dtype.codebook:
        codes, overflowed = _encode_by_table(to_float(value), dtype.codebook)
    else:
        is_set = value != 0 if dtype.kind == "bool" else value > 0
        codes, overflowed = is_set.to(U8), constant(0, MASK, value.lanes)
    if not value.type.is_float or (nan is None and not dtype.has_nan):
        return Encoded(codes, overflowed)
    patched = Variable(codes)
    with when(any_nan(value), likely=False):
        patched.value = select(
            value.is_nan(), _nan_codes(value, dtype) if nan is None else nan, codes
        )
    return Encoded(patched.value, overflowed)


def encode_integer(
    value: Vector, dtype: DType, rounder: Rounder = NEAREST_EVEN, offset: Vector | None = None
) -> Encoded:
    """Round, add an `offset` that is a value of `dtype`, and saturate."""
    if not value.type.is_float:
        return _saturate_integer(value, dtype)
    if dtype.bits > 16:
        whole = rounder.whole(value)
        return _saturate_float(whole if offset is None else whole + offset.to(whole.type), dtype)
    whole = rounder.integer(clamp(value, -_FAR_OUT_OF_RANGE, _FAR_OUT_OF_RANGE))
    codes, overflowed = _saturate_integer(
        whole if offset is None else whole + offset.to(I32), dtype
    )
    return Encoded(codes, overflowed & ~value.is_nan())


def _encode_by_table(value: Vector, table: tuple[float, ...]) -> Encoded:
    """Always the nearest entry. A value overflows once it passes an end by half a gap."""
    low, high = (table[end] * 1.5 - table[next] / 2 for end, next in ((0, 1), (-1, -2)))
    return Encoded(nearest_index(table, value).to(U8), (value < low) | (value > high))


def _saturate_integer(whole: Vector, dtype: DType) -> Encoded:
    lane = code_type(dtype)
    codes = saturate(whole, lane.signed if dtype.is_signed else lane)
    if dtype.is_packed:
        codes = clamp(codes, dtype.min, dtype.max)
    overflowed = (codes.to(whole.type) != whole) | ((codes < 0) != (whole < 0))
    return Encoded(codes.view(lane) & ((1 << dtype.bits) - 1), overflowed)


def _saturate_float(whole: Vector, dtype: DType) -> Encoded:
    is_too_high = whole >= dtype.max + 1  # A power of two, so exact where `max` may not be.
    integer = Type("signed" if dtype.is_signed else "unsigned", dtype.bits)
    in_range = select(is_too_high, 0, maximum(whole, dtype.min)).to(integer)
    codes = select(is_too_high, dtype.max, in_range).view(code_type(dtype))
    return Encoded(codes, is_too_high | (whole < dtype.min))


def _encode_float(
    value: Vector, dtype: DType, rounder: Rounder, overflow: Overflow, source: DType | None
) -> Encoded:
    """The codes of all but NaN."""
    is_exact = source is not None and dtype.holds(source)
    rounded = _round_float(value, dtype, NEAREST_EVEN if is_exact else rounder, is_exact)
    sign, magnitude, is_finite = rounded.sign, rounded.magnitude, value.is_finite()
    keeps_infinity = dtype.has_infinity and overflow != "saturate"
    overflowed = (magnitude > dtype.max_code) & (is_finite if keeps_infinity else ~value.is_nan())
    if keeps_infinity and rounder.is_nearest:
        return Encoded(rounded.codes, overflowed)

    # The code after the largest finite one is the infinity, or else the NaN.
    leaves_range = keeps_infinity or (dtype.has_nan and overflow == "nonfinite")
    limit = constant(dtype.max_code, magnitude.type)
    if leaves_range:
        limit = select(rounder.shrinks(value < 0) & is_finite, limit, limit + 1)
    magnitude = minimum(magnitude, limit)

    if not dtype.is_signed:
        is_too_low = value <= 0
        lowest = dtype.nan_code if leaves_range else 0
        return Encoded(select(is_too_low, lowest, magnitude), overflowed | is_too_low)
    if dtype.specials is Specials.ZERO_NAN:
        sign = select(magnitude == 0, 0, sign)
    return Encoded(magnitude | sign, overflowed)


def _nan_codes(value: Vector, dtype: DType) -> Vector:
    nan = constant(dtype.nan_code, code_type(dtype))
    return nan | _sign_bit(value, dtype) if dtype.is_signed else nan


def _round_float(value: Vector, dtype: DType, rounder: Rounder, is_exact: bool) -> _Rounded:
    if dtype.bits >= 32 and rounder.is_nearest:
        return _split_sign(value.to(Type("float", dtype.bits)))
    if dtype is FLOAT64 and value.type.bits == 64 and not value.type.is_float:
        truncated, fraction = truncate_integer(value)
        return _split_sign(rounder.code(truncated, fraction, value < 0))

    value = to_float(value)
    if dtype.holds(float_format(value.type)):
        return _split_sign(value.to(Type("float", dtype.bits)))
    if not dtype.has_zero:
        value = value.to(F64)  # Its smallest value is subnormal in float32.
    elif value.type == F64 and rounder.is_nearest:
        value = _narrow_by_rounding_to_odd(value, dtype)

    if value.type == F32 and dtype is FLOAT16 and rounder.is_nearest and target().has_float16:
        return _split_sign(value.to(F16))
    if value.type == F32 and dtype is BFLOAT16:
        return _split_sign(_round_bfloat16(value, rounder, is_exact))
    if value.type == F32 and rounder.is_nearest and dtype.bits <= 8:
        magnitude = minimum(saturate(_round_by_adding(value, dtype), U8), dtype.max_code + 1)
    else:
        magnitude = saturate(_round_by_scaling(value, dtype, rounder), code_type(dtype))
    sign = _sign_bit(value, dtype)
    return _Rounded(sign | magnitude, sign, magnitude)


def _split_sign(value: Vector) -> _Rounded:
    bits, sign_bit = value.view(value.type.unsigned), 1 << (value.type.bits - 1)
    return _Rounded(bits, bits & sign_bit, bits & (sign_bit - 1))


def _sign_bit(value: Vector, dtype: DType) -> Vector:
    lane = code_type(dtype)
    top_half = value.view(value.type.signed) >> (value.type.bits - 32)
    narrowed = saturate(top_half.to(I32), lane.signed).view(lane)
    return narrowed >> (lane.bits - dtype.bits) & 1 << (dtype.bits - 1)


def _round_by_scaling(value: Vector, dtype: DType, rounder: Rounder) -> Vector:
    """Count the format's last places in the value's magnitude, then add the exponent field."""
    source = float_format(value.type)
    magnitude = minimum(abs(value), math.ldexp(1, dtype.max_exponent + 1))
    if not dtype.has_zero:
        magnitude = maximum(magnitude, dtype.min)
    lowest = (dtype.min_exponent + source.bias) << source.mantissa_bits
    exponent = maximum(magnitude.view(value.type.signed) & (-1 << source.mantissa_bits), lowest)
    per_place = ((2 * source.bias + dtype.mantissa_bits) << source.mantissa_bits) - exponent
    places = magnitude * per_place.view(value.type)
    if rounder.is_nearest:
        places = rounder.integer(places)
    else:
        places = rounder.magnitude(places, value < 0).to(I32)
    # A normal value's leading bit is among `places`, and carries 1 into the exponent field.
    field = (exponent - lowest) >> (source.mantissa_bits - dtype.mantissa_bits)
    return field.to(I32) + places - (not dtype.has_zero)


def _round_by_adding(value: Vector, dtype: DType) -> Vector:
    """As `_round_by_scaling`, from float32 to nearest, in half the steps.

    Adding 2^23 of the format's last places leaves their number in the sum's low 16 bits, and the
    value's exponent in the high ones. One multiplication of pairs then joins the two.
    """
    digits, spare = dtype.mantissa_bits, FLOAT32.mantissa_bits - dtype.mantissa_bits
    lowest = dtype.min_exponent + FLOAT32.bias
    exponent = maximum(value.view(I32) & FLOAT32.max_code + 1, lowest << FLOAT32.mantissa_bits)
    # The low bits start from a negative number, which cancels the bias of the high ones.
    start = -((lowest + spare) << digits) % (1 << 16)
    total = multiply_add(exponent.view(F32), 2.0**spare + start * 2.0**-digits, abs(value))
    weights = constant([1 << (spare - 16), 1] * value.lanes, I16)
    return add_pairs(total.view(I16), weights) >> (spare - 16)


def _round_bfloat16(value: Vector, rounder: Rounder, is_exact: bool) -> Vector:
    """bfloat16 is the top half of a float32, so the bottom half is the fraction."""
    bits = value.view(U32)
    if is_exact:
        return (bits >> 16).to(U16)
    if rounder.is_nearest:
        is_odd = (bits >> 16) & 1
        return ((bits + 0x7FFF + is_odd) >> 16).to(U16)
    fraction = (bits & 0xFFFF).view(I32).to(F32) * 2.0**-16
    return rounder.code(bits >> 16, fraction, value < 0).to(U16)


def _narrow_by_rounding_to_odd(value: Vector, dtype: DType) -> Vector:
    """A float32 that rounds to nearest in `dtype` as the float64 does, at twice the lanes.

    It keeps two bits more than `dtype` has, and sets the last if any below it were set.
    """
    below = (1 << (FLOAT64.mantissa_bits - dtype.mantissa_bits - 2)) - 1
    bits = value.view(value.type.unsigned)
    return ((bits | ((bits & below) + below)) & ~below).view(F64).to(F32)
