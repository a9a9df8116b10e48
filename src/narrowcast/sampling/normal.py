"""Normal values from random bits, by the inverse of the distribution function.

The rational approximations are Wichura's algorithm AS 241 (1988). Each element needs only its own
bits, and every step is an IEEE operation, so the result is the same everywhere.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from narrowcast.elementwise.decoder import float_format
from narrowcast.jit import F32, F64, I32, Type, Variable, Vector, constant, select, when
from narrowcast.jit.arithmetic import sqrt
from narrowcast.jit.lanes import any_lane


class _Ratio(NamedTuple):
    """Two polynomials, with the constant terms first."""

    numerator: Sequence[float]
    denominator: Sequence[float]


# fmt: off
_CENTRE = {
    F32: _Ratio(
        (3.3871327179, 50.434271938, 159.29113202, 59.109374720),
        (1.0, 17.895169469, 78.757757664, 67.187563600),
    ),
    F64: _Ratio(
        (3.3871328727963666080, 133.14166789178437745, 1971.5909503065514427,
         13731.693765509461125, 45921.953931549871457, 67265.770927008700853,
         33430.575583588128105, 2509.0809287301226727),
        (1.0, 42.313330701600911252, 687.18700749205790830,
         5394.1960214247511077, 21213.794301586595867, 39307.895800092710610,
         28729.085735721942674, 5226.4952788528545610),
    ),
}
_TAIL = {
    F32: _Ratio(
        (1.4234372777, 2.7568153900, 1.3067284816, 0.17023821103),
        (1.0, 0.73700164250, 0.12021132975),
    ),
    F64: _Ratio(
        (1.42343711074968357734, 4.63033784615654529590, 5.76949722146069140550,
         3.64784832476320460504, 1.27045825245236838258, 0.241780725177450611770,
         2.27238449892691845833e-2, 7.74545014278341407640e-4),
        (1.0, 2.05319162663775882187, 1.67638483018380384940,
         0.689767334985100004550, 0.148103976427480074590, 1.51986665636164571966e-2,
         5.47593808499534494600e-4, 1.05075007164441684324e-9),
    ),
}
# Beyond 6.6 deviations, which 32 random bits do not reach.
_FAR_TAIL = _Ratio(
    (6.65790464350110377720, 5.46378491116411436990, 1.78482653991729133580,
     0.296560571828504891230, 2.65321895265761230930e-2, 1.24266094738807843860e-3,
     2.71155556874348757815e-5, 2.01033439929228813265e-7),
    (1.0, 0.599832206555887937690, 0.136929880922735805310,
     1.48753612908506148525e-2, 7.86869131145613259100e-4, 1.84631831751005468180e-5,
     1.42151175831644588870e-7, 2.04426310338939978564e-15),
)
# fmt: on
_LOG_TERMS = {F32: 4, F64: 10}
_LOG_2 = 0.6931471805599453


def standard_normal(bits: Vector) -> Vector:
    """F32 from U32, or F64 from U64. The top bit is the sign, and the rest give the size."""
    work = Type("float", bits.type.bits)
    from_centre, from_end = _half_probability(bits, work), _half_probability(~bits, work)
    top, bottom = _evaluate(_CENTRE[work], 0.180625 - from_centre * from_centre)
    depth = sqrt(-_log(from_end))
    tail_top, tail_bottom = _evaluate(_TAIL[work], depth - 1.6)
    is_central = from_centre <= 0.425
    top = select(is_central, top * from_centre, tail_top)
    size = Variable(top / select(is_central, bottom, tail_bottom))
    if work == F64:
        with when(any_lane(depth > 5), likely=False):
            top, bottom = _evaluate(_FAR_TAIL, depth - 5)
            size.value = select(depth > 5, top / bottom, size.value)
    return (size.value.view(bits.type) | bits & 1 << (work.bits - 1)).view(work)


def small_integer_to_float(whole: Vector, work: Type) -> Vector:
    """Convert integers from 0 to 2^31 - 1 to F32, or from 0 to 2^52 - 1 to F64."""
    if work == F32:
        return whole.view(I32).to(F32)
    # Few processors convert 64-bit lanes, so the bits become the fraction of 2^52.
    return (whole | constant(2.0**52, F64).view(whole.type)).view(F64) - 2.0**52


def _half_probability(bits: Vector, work: Type) -> Vector:
    """The middle of one of 2^31 or 2^52 equal parts of (0, 1/2), by the bits under the top one."""
    digits = 31 if work == F32 else 52
    part = bits << 1 >> (work.bits - digits)
    return (small_integer_to_float(part, work) + 0.5) * 2.0 ** -(digits + 1)


def _log(value: Vector) -> Vector:
    """The natural logarithm of normal floats under 1/2, by the series of 2 atanh."""
    work, fraction_bits = value.type, float_format(value.type).mantissa_bits
    bits, lowest = value.view(work.unsigned), constant(math.sqrt(0.5), work).view(work.unsigned)
    # value = mantissa * 2^-doublings, with the mantissa from sqrt(1/2) up to sqrt(2).
    doublings = (lowest + ((1 << fraction_bits) - 1) - bits) >> fraction_bits
    mantissa = (bits + (doublings << fraction_bits)).view(work)
    ratio = (mantissa - 1) / (mantissa + 1)
    series = _polynomial([2 / (2 * k + 1) for k in range(_LOG_TERMS[work])], ratio * ratio)
    return ratio * series - small_integer_to_float(doublings, work) * _LOG_2


def _evaluate(ratio: _Ratio, at: Vector) -> tuple[Vector, Vector]:
    return _polynomial(ratio.numerator, at), _polynomial(ratio.denominator, at)


def _polynomial(coefficients: Sequence[float], at: Vector) -> Vector:
    total = constant(coefficients[-1], at.type)
    for coefficient in reversed(coefficients[:-1]):
        total = total * at + coefficient
    return total
