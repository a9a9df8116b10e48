"""How many values of the coarser side's format lie between two numbers: their distance in ulps.

Between values of that format it is a whole number. Elsewhere it grows evenly from one to the next,
so that a correct rounding to nearest is at most 1/2 away.
"""

import math
from typing import NamedTuple

from narrowcast.codec.codebook import fractional_index
from narrowcast.codec.decoder import float_format
from narrowcast.codec.rounding import to_float
from narrowcast.dtypes import BINARY, FLOAT32, FLOAT64, UINT32, DType
from narrowcast.jit import F32, F64, U32, Type, Vector, constant, maximum, minimum, select
from narrowcast.jit.arithmetic import clamp
from narrowcast.walk.tile import Port, Span, work_type


class ComparedSide(NamedTuple):
    port: Port
    real: Vector

    @property
    def is_whole(self) -> bool:
        return not (self.port.dtype.is_float or self.port.scaling)


class Distance(NamedTuple):
    """`places` times `unit`. Where it can, it stays in U32, which has twice the lanes of F64."""

    places: Vector
    unit: float = 1.0

    def in_float64(self) -> Vector:
        return self.places.to(F64) * self.unit

    def exceeds(self, limit: Vector) -> Vector:
        if self.places.type == F64:
            return self.places > limit / self.unit
        return self.places > clamp(limit / self.unit, 0, UINT32.max).to(U32)


def distance_in_ulps(
    span: Span, first: ComparedSide, second: ComparedSide, magnitude: Vector
) -> Distance:
    """`magnitude` is |first - second|. Which side is coarser may vary by element."""
    orders = [(first, second), (second, first)]
    if not (first.port.scaling or second.port.scaling):
        coarser = [(own, other) for own, other in orders if other.port.dtype.holds(own.port.dtype)]
        orders = coarser[:1] or orders
    distances = [_on_grid(span, own, other, magnitude) for own, other in orders]
    if len(distances) == 1:
        return distances[0]
    return Distance(minimum(*(each.in_float64() for each in distances)))


def has_fractional_ulps(first: ComparedSide, second: ComparedSide) -> bool:
    """Whether another value can lie within half an ulp of a side's whole number."""
    wholes = [side.port.dtype for side in (first, second) if side.is_whole]
    return len(wholes) == 1 or BINARY in wholes  # An ulp between signs is 2.


def distance_from_whole(
    span: Span, first: ComparedSide, second: ComparedSide, magnitude: Vector
) -> Distance:
    """Where a side holds whole numbers, which are exact: the distance in ulps of the other."""
    if first.is_whole and second.is_whole:
        return Distance(magnitude)
    rounded, whole = (second, first) if first.is_whole else (first, second)
    return _on_grid(span, rounded, whole, magnitude)


def _on_grid(span: Span, own: ComparedSide, other: ComparedSide, magnitude: Vector) -> Distance:
    dtype = own.port.dtype
    if own.port.scaling:
        code, place = _in_code_units(span, own.port, other)
        if dtype.codebook:
            code, place = (fractional_index(dtype.codebook, each) for each in (code, place))
        steps = _between_floats(code, place, dtype) if dtype.is_float else Distance(code - place)
        return Distance(select(magnitude == 0, 0, abs(steps.in_float64())))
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
        # By the ratio of the scales, so that equal scales give whole steps.
        steps = span.value(other.port).to(work).broadcast(span.lanes)
        if theirs.zero_point:
            steps -= span.value(theirs.zero_point).to(work)
        place = steps * (span.scale(theirs, work) / scale)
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
