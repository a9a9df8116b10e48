"""Normal values from random bits, by Box and Muller's transform.

The logarithm, sine and cosine are Taylor series in plain IEEE operations, so the result is the same
everywhere. The inverse distribution function would spare us pairs, but took twice as long.
"""

import math
from collections.abc import Sequence

from narrowcast.codec.decoder import float_format
from narrowcast.jit import F32, F64, I32, Type, Vector, constant
from narrowcast.jit.arithmetic import sqrt

_LOG_TERMS = {F32: 4, F64: 10}
_CIRCLE_TERMS = {F32: 5, F64: 9}
_LOG_2 = 0.6931471805599453


def normal_pair(first: Vector, second: Vector) -> tuple[Vector, Vector]:
    """Two F32 from two U32, or two F64 from two U64. Each word's top bit is its value's sign."""
    work = Type("float", first.type.bits)
    digits = 31 if work == F32 else 52
    length, turn = (
        small_integer_to_float(bits << 1 >> (work.bits - digits), work) for bits in (first, second)
    )
    radius = sqrt(_negated_log((length + 0.5) * 2.0**-digits))
    # The angle is measured from the diagonal, where the series are short. The sine and cosine of
    # the true angle are then the sum and the difference, over the root of 2 that `radius` lacks.
    sine, cosine = _sine_and_cosine((turn - 2.0 ** (digits - 1)) * (math.pi / 2 * 2.0**-digits))
    return _signed(radius * (cosine + sine), first), _signed(radius * (cosine - sine), second)


def small_integer_to_float(whole: Vector, work: Type) -> Vector:
    """Convert integers from 0 to 2^31 - 1 to F32, or from 0 to 2^52 - 1 to F64."""
    if work == F32:
        return whole.view(I32).to(F32)
    # Few processors convert 64-bit lanes, so the bits become the fraction of 2^52.
    return (whole | constant(2.0**52, F64).view(whole.type)).view(F64) - 2.0**52


def _negated_log(value: Vector) -> Vector:
    """Of normal floats up to 1, by the series of 2 atanh."""
    work, fraction_bits = value.type, float_format(value.type).mantissa_bits
    bits, lowest = value.view(work.unsigned), constant(math.sqrt(0.5), work).view(work.unsigned)
    # value = mantissa * 2^-doublings, with the mantissa from sqrt(1/2) up to sqrt(2).
    doublings = (lowest + ((1 << fraction_bits) - 1) - bits) >> fraction_bits
    mantissa = (bits + (doublings << fraction_bits)).view(work)
    ratio = (mantissa - 1) / (mantissa + 1)
    series = _polynomial([2 / (2 * k + 1) for k in range(_LOG_TERMS[work])], ratio * ratio)
    return small_integer_to_float(doublings, work) * _LOG_2 - ratio * series


def _sine_and_cosine(angle: Vector) -> tuple[Vector, Vector]:
    """Of angles from -pi/4 to pi/4."""
    terms = [(-1) ** (n // 2) / math.factorial(n) for n in range(2 * _CIRCLE_TERMS[angle.type])]
    square = angle * angle
    return angle * _polynomial(terms[1::2], square), _polynomial(terms[::2], square)


def _polynomial(coefficients: Sequence[float], at: Vector) -> Vector:
    """By Horner's rule. The constant term comes first."""
    total = constant(coefficients[-1], at.type)
    for coefficient in reversed(coefficients[:-1]):
        total = total * at + coefficient
    return total


def _signed(value: Vector, bits: Vector) -> Vector:
    return (value.view(bits.type) ^ bits & 1 << (bits.type.bits - 1)).view(value.type)
