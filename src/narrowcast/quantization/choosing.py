"""From a block's extremes to its scale and zero point: one function for each method."""

import math

from narrowcast.codec.decoder import decode, float_format
from narrowcast.codec.encoder import encode
from narrowcast.dtypes import E8M0, FLOAT64, DType
from narrowcast.jit import (
    F64,
    I64,
    MASK,
    Variable,
    Vector,
    constant,
    maximum,
    minimum,
    plan_cache,
    select,
)
from narrowcast.jit.arithmetic import clamp
from narrowcast.jit.lanes import any_lane
from narrowcast.jit.vector import Value
from narrowcast.operand.form import Form, Scaling
from narrowcast.quantization.block_extremes import ENDS, value_of
from narrowcast.quantization.recipes import MXINT8_FRACTION_BITS, Method, Recipe
from narrowcast.walk.space import Access
from narrowcast.walk.tile import Port, Tile, body, work_type
from narrowcast.walk.walk import Walk


@plan_cache
def plan_choice(
    recipe: Recipe, keys: Form, scaling: Scaling[Form], top: float | None = None
) -> Walk:
    """The walk takes each end's keys, which it resets, then the parts of `scaling`.

    It returns whether an extreme was not finite. `top` stands in for the codes' largest value.
    """
    operands = dict.fromkeys(ENDS[: recipe.ends], Access(keys, "update"))
    operands["scale"] = Access(scaling.scale, "write")
    if scaling.zero_point:
        operands["zero_point"] = Access(scaling.zero_point, "write")
    if scaling.global_scale:
        operands["global_scale"] = Access(scaling.global_scale)
    options = {"codes": recipe.codes, "method": recipe.method, "top": top or recipe.codes.max}
    return Walk(_choose, keys.shape, operands, options, nanoseconds=0.5)


@body
def _choose(tile: Tile, *, codes: DType, method: Method, top: float, **ports: Port) -> Vector:
    ends, is_bad = [ports[name] for name in ENDS if name in ports], Variable(constant(0, MASK))
    for span in tile.spans():
        extremes = []
        for end in ends:
            keys = span.load(end)
            extremes.append(value_of(keys, len(ends)))
            is_bad.value |= any_lane(~extremes[-1].is_finite())
            span.store(end, keys & 0)
        work = work_type(float_format(extremes[0].type), ports["scale"].dtype)
        high, low = extremes[0].to(work), -extremes[-1].to(work)
        if method in ("asymmetric", "range"):
            scale, zero_point = (_asymmetric if method == "asymmetric" else _range)(
                low, high, codes
            )
            span.store(ports["zero_point"], encode(zero_point, ports["zero_point"].dtype).codes)
        elif method == "nested":
            scale = high / top / span.value(ports["global_scale"]).to(work)
        elif method == "symmetric":
            scale = _symmetric(high, top, ports["scale"].dtype)
        else:
            scale = _power_of_two(high, codes, method)
        span.store(ports["scale"], encode(scale, ports["scale"].dtype, overflow="saturate").codes)
    return is_bad.value


def _symmetric(largest: Vector, top: float, stored: DType) -> Vector:
    scale = _keep_finite(_divide_up(largest, top), top)
    if stored is not float_format(scale.type):
        scale = clamp(scale, stored.smallest_subnormal, stored.max / top)
    return select(largest == 0, 1, scale)


def _asymmetric(low: Vector, high: Vector, codes: DType) -> tuple[Vector, Vector]:
    low, high = minimum(low, 0), maximum(high, 0)
    scale = _spread(low, high, codes)
    nearest_code = encode(codes.min - low / scale, codes, overflow="saturate").codes
    zero_point = decode(nearest_code, codes).to(scale.type)
    scale = _keep_finite(scale, _reach(zero_point, codes))
    return select(low == high, 1, scale), select(low == high, 0, zero_point)


def _range(low: Vector, high: Vector, codes: DType) -> tuple[Vector, Vector]:
    scale = _spread(low, high, codes)
    zero_point = codes.min - low / scale
    scale = _keep_finite(scale, _reach(zero_point, codes))
    # A constant block has no range. It becomes code 0, one step away from real zero.
    step = select(low == 0, 1, abs(low))
    return select(low == high, step, scale), select(low == high, 0 - low / step, zero_point)


def _power_of_two(largest: Vector, codes: DType, rule: Method) -> Vector:
    """An MX scale. Each rule adds to the mantissa, and takes the exponent with any carry."""
    fraction_bits = codes.mantissa_bits if codes.is_float else MXINT8_FRACTION_BITS
    top = codes.max if codes.is_float else math.ldexp(codes.max, -fraction_bits)
    half_mantissa, exponent = math.frexp(top)
    one = 1 << FLOAT64.mantissa_bits
    nudge = {
        "floor": 0,
        "rceil": one - 1 - int((2 * half_mantissa - 1) * one),
        "even": one >> (fraction_bits + 1),
    }[rule]
    leading_bit = ((largest.to(F64).view(I64) + nudge) & -one).view(F64)
    return clamp(leading_bit * math.ldexp(1, 1 - exponent), E8M0.min, E8M0.max)


def _spread(low: Vector, high: Vector, codes: DType) -> Vector:
    """The scale that spreads a range over all codes, even if its width overflows."""
    steps = codes.max - codes.min
    return select(
        (high - low).is_finite(), _divide_up(high - low, steps), high / steps - low / steps
    )


def _reach(zero_point: Vector, codes: DType) -> Vector:
    return maximum(zero_point - codes.min, codes.max - zero_point)


def _divide_up(width: Vector, steps: float) -> Vector:
    """A subnormal scale has so few bits that, rounded down, it would clip much of the range."""
    scale, format = width / steps, float_format(width.type)
    is_short = (scale < math.ldexp(1, format.min_exponent)) & (scale * steps < width)
    return select(is_short, _next_float(scale, 1), scale)


def _keep_finite(scale: Vector, reach: Value) -> Vector:
    """Lower a scale until the code `reach` steps from zero decodes to a finite value."""
    limit = constant(float_format(scale.type).max, scale.type) / reach
    return minimum(scale, select((limit * reach).is_finite(), limit, _next_float(limit, -1)))


def _next_float(positive: Vector, direction: int) -> Vector:
    return (positive.view(positive.type.signed) + direction).view(positive.type)
