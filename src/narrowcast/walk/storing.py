"""Real values into an operand's codes, through its scales if it has any."""

from narrowcast.codec.encoder import Encoded, Overflow, encode, encode_integer
from narrowcast.codec.rounding import Rounder
from narrowcast.dtypes import DType
from narrowcast.jit import Vector, select
from narrowcast.walk.tile import Port, Span, work_type


def encode_real(
    span: Span,
    value: Vector,
    destination: Port,
    rounder: Rounder,
    overflow: Overflow = "saturate",
    source: DType | None = None,
    nan: Vector | None = None,
) -> Encoded:
    """The codes for `value`: round(value / scale) + zero_point, with a true division.

    It is worked in float32 if that holds the codes, the scales and the format `source`, which
    holds every value. `nan` is the code for NaN.
    """
    dtype, scaling = destination.dtype, destination.scaling
    if scaling is None:
        return encode(value, dtype, rounder, overflow, source=source, nan=nan)
    work = work_type(*(part.dtype for part in destination.parts), source or dtype)
    scale = span.scale(scaling, work)
    steps = value.to(work) / scale
    if scaling.global_scale is not None and scaling.scale.dtype.has_zero:
        # A block whose narrow scale was rounded to zero can hold nothing but zeros.
        steps = select(scale == 0, 0, steps)
    if scaling.zero_point is None:
        return encode(steps, dtype, rounder, overflow, nan=nan)
    zero_point = span.value(scaling.zero_point)
    if zero_point.type.is_float or not dtype.is_integer:
        return encode(steps + zero_point.to(work), dtype, rounder, overflow, nan=nan)
    codes, overflowed = encode_integer(steps, dtype, rounder, zero_point)
    return Encoded(codes if nan is None else select(steps.is_nan(), nan, codes), overflowed)
