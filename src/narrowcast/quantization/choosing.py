"""The kernel that runs a method on the extremes of every block."""

from narrowcast.codec.decoder import float_format
from narrowcast.codec.encoder import encode
from narrowcast.dtypes import FLOAT16, DType
from narrowcast.jit import MASK, Variable, Vector, constant, plan_cache
from narrowcast.jit.lanes import any_lane
from narrowcast.operand.form import Form, Scaling
from narrowcast.quantization.block_extremes import ENDS, value_of
from narrowcast.quantization.methods import Blocks, Method
from narrowcast.walk.space import Access
from narrowcast.walk.tile import Port, Tile, body, work_type
from narrowcast.walk.walk import Walk


@plan_cache
def plan_choice(method: Method, codes: DType, keys: Form, scaling: Scaling[Form]) -> Walk:
    """The walk takes each end's keys, which it resets, then the parts of `scaling`.

    It returns whether an extreme was not finite in the type that the scales decode to, or was
    out of the reach of float16 scales.
    """
    operands = dict.fromkeys(ENDS[: method.ends], Access(keys, "update"))
    operands["scale"] = Access(scaling.scale, "write")
    if scaling.zero_point:
        operands["zero_point"] = Access(scaling.zero_point, "write")
    if scaling.global_scale:
        operands["global_scale"] = Access(scaling.global_scale)
    return Walk(_choose, keys.shape, operands, {"codes": codes, "method": method}, nanoseconds=0.5)


@body
def _choose(tile: Tile, *, codes: DType, method: Method, **ports: Port) -> Vector:
    stored, is_bad = ports["scale"].dtype, Variable(constant(0, MASK))
    for span in tile.spans():
        extremes = []
        for end in ENDS[: method.ends]:
            keys = span.load(ports[end])
            extremes.append(value_of(keys, method.ends))
            is_bad.value |= any_lane(~extremes[-1].to(work_type(stored)).is_finite())
            span.store(ports[end], keys & 0)
        work = work_type(float_format(extremes[0].type), stored)
        overall = span.value(ports["global_scale"]).to(work) if "global_scale" in ports else None
        blocks = Blocks(-extremes[-1].to(work), extremes[0].to(work), codes, stored, overall)
        scale, zero_point = method.choose(blocks)
        if stored is FLOAT16:
            is_bad.value |= any_lane((scale >= stored.max) & span.is_live)
        span.store(ports["scale"], encode(scale, stored, overflow="saturate").codes)
        if zero_point is not None:
            span.store(ports["zero_point"], encode(zero_point, ports["zero_point"].dtype).codes)
    return is_bad.value
