"""How many values of the coarser side's format lie between two numbers: their distance in ulps.

Between values of that format it is a whole number. Elsewhere it grows evenly from one to the next,
so that a correct rounding to nearest is at most 1/2 away.
"""

import functools
import math
import operator
from typing import NamedTuple

from narrowcast.codec.codebook import fractional_index
from narrowcast.codec.decoder import float_format
from narrowcast.codec.rounding import to_float
from narrowcast.dtypes import BINARY, FLOAT32, FLOAT64, UINT32, DType
from narrowcast.jit import F32, F64, I32, U32, Type, Vector, constant, maximum, minimum, select
from narrowcast.jit.arithmetic import clamp, floor
from narrowcast.walk.tile import Port, Span, work_type


class ComparedSide(NamedTuple):
    port: Port
    real: Vector


def is_whole(port: Port) -> bool:
    return not (port.dtype.is_float or port.scaling)


class Distance(NamedTuple):
    """`places` times `unit`. Where it can, it stays in 32 bits, at twice the lanes of F64."""

    places: Vector
    unit: float = 1.0

    def in_float64(self) -> Vector:
        return self.places.to(F64) * self.unit

    def exceeds(self, limit: Vector) -> Vector:
        if self.places.type == F64:
            return self.places > limit / self.unit
        if self.places.type == F32:
            return self.places > _rounded_down(limit / self.unit)
        return self.places > clamp(limit / self.unit, 0, UINT32.max).to(U32)


def distance_in_ulps(
    span: Span, first: ComparedSide, second: ComparedSide, magnitude: Vector
) -> Distance:
    """`magnitude` is |first - second|."""
    distances = distances_in_ulps(span, first, second, magnitude)
    if len(distances) == 1:
        return distances[0]
    return Distance(minimum(*(each.in_float64() for each in distances)))


def distances_in_ulps(
    span: Span, first: ComparedSide, second: ComparedSide, magnitude: Vector
) -> list[Distance]:
    """On each side that may be the coarser. The least one counts."""
    return [_on_grid(span, *order, magnitude) for order in _coarser_sides(first, second)]


def may_exceed(
    span: Span, first: ComparedSide, second: ComparedSide, magnitude: Vector, limit: Vector
) -> Vector:
    """The float32 lanes that are over `limit` ulps apart, and a few more, in far fewer steps."""
    orders, masks = _coarser_sides(first, second), []
    # Beside scaled codes, float32 is hardly ever the coarser.
    for own, other in [each for each in orders if each[0].port.dtype is not FLOAT32] or orders:
        dtype = own.port.dtype
        if dtype.is_float and dtype.min_exponent > FLOAT32.min_exponent:
            values = (
                _in_code_units(span, own.port, other)
                if own.port.scaling
                else (own.real, other.real)
            )
            masks.append(~_is_surely_near(*values, dtype, limit))
        else:
            masks.append(_on_grid(span, own, other, magnitude).exceeds(limit))
    return functools.reduce(operator.and_, masks)


def _coarser_sides(
    first: ComparedSide, second: ComparedSide
) -> list[tuple[ComparedSide, ComparedSide]]:
    """Each side that may be the coarser, with the other. With scales, that varies by element."""
    orders = [(first, second), (second, first)]
    if first.port.scaling or second.port.scaling:
        return orders
    coarser = [(own, other) for own, other in orders if other.port.dtype.holds(own.port.dtype)]
    return coarser[:1] or orders


def has_fractional_ulps(first: ComparedSide, second: ComparedSide) -> bool:
    """Whether another value can lie within half an ulp of a side's whole number."""
    wholes = [side.port.dtype for side in (first, second) if is_whole(side.port)]
    return len(wholes) == 1 or BINARY in wholes  # An ulp between signs is 2.


def distance_from_whole(
    span: Span, first: ComparedSide, second: ComparedSide, magnitude: Vector
) -> Distance:
    """Where a side holds whole numbers, which are exact: the distance in ulps of the other."""
    if is_whole(first.port) and is_whole(second.port):
        return Distance(magnitude)
    rounded, whole = (second, first) if is_whole(first.port) else (first, second)
    return _on_grid(span, rounded, whole, magnitude)


def _on_grid(span: Span, own: ComparedSide, other: ComparedSide, magnitude: Vector) -> Distance:
    dtype = own.port.dtype
    if own.port.scaling:
        code, place = _in_code_units(span, own.port, other)
        if dtype.codebook:
            code, place = (fractional_index(dtype.codebook, each) for each in (code, place))
        steps = (
            _between_floats(code, place, dtype) if dtype.is_float else Distance(abs(code - place))
        )
        return steps._replace(places=select(magnitude == 0, 0, steps.places))
    if dtype.is_float:
        # Rounding to odd keeps a 64-bit integer on its side of every narrower format's midpoints.
        place = other.real.to(F64) if dtype is FLOAT64 else to_float(other.real)
        return _between_floats(own.real, place, dtype)
    return Distance(magnitude, 0.5 if dtype.kind == "sign" else 1)


def _in_code_units(span: Span, own: Port, other: ComparedSide) -> tuple[Vector, Vector]:
    """This side's code, and the other side's value under this side's scales, before rounding."""
    assert own.scaling is not None
    work = work_type(*(part.dtype for part in (*own.parts, *other.port.parts)))
    code, scale = span.value(own).to(work).broadcast(span.lanes), span.scale(own.scaling, work)
    if theirs := other.port.scaling:
        # By the ratio of the scales, so that equal scales give whole steps. It may be infinite.
        steps = span.value(other.port).to(work).broadcast(span.lanes)
        if theirs.zero_point:
            steps -= span.value(theirs.zero_point).to(work)
        place = select(steps == 0, 0, steps * (span.scale(theirs, work) / scale))
    else:
        place = other.real.to(work) / scale
    if own.scaling.zero_point is None:
        return code, place
    zero_point = span.value(own.scaling.zero_point).to(work)
    if own.scaling.zero_point.dtype.is_float or own.dtype.is_float:
        return code, place + zero_point
    return code - zero_point, place


def _between_floats(first: Vector, second: Vector, dtype: DType) -> Distance:
    is_narrow = first.type == second.type == F32 and dtype.min_exponent >= FLOAT32.min_exponent
    work = F32 if is_narrow and dtype is not FLOAT64 else F64
    first, second, holder = first.to(work), second.to(work), float_format(work)
    per_place = 2.0 ** (dtype.mantissa_bits - holder.mantissa_bits)
    if dtype.min_exponent == holder.min_exponent:
        places = _places_between(first, second, work, 0)
        return Distance(places if work == F32 else places.to(F64), per_place)
    # Below its least normal value the format is evenly spaced, so that stretch is counted apart.
    normal = math.ldexp(1, dtype.min_exponent)
    near, other_near = (clamp(value, -normal, normal).to(F64) for value in (first, second))
    subnormal_places = abs(near - other_near) * (1 / dtype.smallest_subnormal)
    normal_places = _places_between(first, second, work, normal).to(F64) * per_place
    return Distance(normal_places + subnormal_places)


def _is_surely_near(code: Vector, place: Vector, dtype: DType, limit: Vector) -> Vector:
    """Within `limit` of the ulps at the lesser magnitude, which no ulps between are under.

    The limit is cut to few enough digits that no step rounds, so a tie at half an ulp is near.
    It also stays under two binades, so no normal value is near one of the other sign.
    """
    grain = 2.0**-21
    share = floor(minimum(limit * 2.0**-dtype.mantissa_bits, 2 - grain) / grain) * grain
    first, second = (value.view(I32) & FLOAT32.max_code + 1 for value in (code, place))
    normal = constant(2.0**dtype.min_exponent, F32).view(I32)
    reach = maximum(minimum(first, second), normal).view(F32) * share.to(F32)
    return (place >= code - reach) & (place <= code + reach)


def _rounded_down(limit: Vector) -> Vector:
    """The greatest F32 that is not above an F64, which must be exact if it is negative."""
    nearest = limit.to(F32)
    return select(nearest.to(F64) > limit, (nearest.view(U32) - 1).view(F32), nearest)


def _places_between(first: Vector, second: Vector, work: Type, least: float) -> Vector:
    """The floats of type `work` between the two, leaving out those of a magnitude under `least`."""
    start = constant(least, work).view(work.signed)
    magnitudes = [abs(value).view(work.signed) for value in (first, second)]
    rank, other_rank = (
        maximum(magnitude, start) - start if least else magnitude for magnitude in magnitudes
    )
    is_opposite = (first.view(work.signed) ^ second.view(work.signed)) < 0
    places = select(is_opposite, rank + other_rank, abs(rank - other_rank))
    return places.view(work.unsigned)
