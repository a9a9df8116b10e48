"""Real values into an operand's codes, through its scales if it has any."""

from narrowcast.dtypes import DType
from narrowcast.elementwise.encoder import Encoded, Overflow, encode, encode_whole
from narrowcast.elementwise.rounding import Rounder
from narrowcast.elementwise.tile import Port, Span, work_type
from narrowcast.jit import Vector, select


def encode_real(
    span: Span,
    value: Vector,
    target: Port,
    rounder: Rounder,
    overflow: Overflow = "saturate",
    *also_holds: DType,
) -> Encoded:
    """The codes for `value`: round(value / scale) + zero_point, with a true division.

    It is worked in float32 if that holds the codes, the scales and the formats in `also_holds`.
    """
    if target.scaling is None:
        return encode(value, target.dtype, rounder, overflow)
    work = work_type(*(part.dtype for part in target.parts), *also_holds)
    scale = span.scale(target.scaling, work)
    steps = value.to(work) / scale
    if target.scaling.global_scale is not None:
        # A block whose narrow scale was rounded to zero can hold nothing but zeros.
        steps = select((scale == 0) & ~value.is_nan(), 0, steps)
    if target.scaling.zero_point is None:
        return encode(steps, target.dtype, rounder, overflow)
    zero_point = span.value(target.scaling.zero_point).to(work)
    if target.scaling.zero_point.dtype.is_float or not target.dtype.is_integer:
        return encode(steps + zero_point, target.dtype, rounder, overflow)
    return encode_whole(rounder.whole(steps) + zero_point, target.dtype)
