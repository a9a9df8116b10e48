"""The modes of `quantize`, which spread a block's range over the codes."""

import math
from dataclasses import dataclass
from typing import Literal

from narrowcast.codec.decoder import decode, float_format
from narrowcast.codec.encoder import encode
from narrowcast.codec.rounding import Rounder, Rounding
from narrowcast.dtypes import BFLOAT16, FLOAT32, FLOAT64, DType, work_dtype
from narrowcast.jit import Vector, constant, maximum, minimum, select
from narrowcast.jit.arithmetic import clamp
from narrowcast.jit.vector import Value
from narrowcast.quantization.methods import Blocks, Method
from narrowcast.tensor.scales import whole_zero_point_type

Mode = Literal["symmetric", "asymmetric", "range"]


class Affine(Method):
    def dtypes(self, codes: DType, source: DType) -> tuple[DType, DType | None]:
        """The types of the scale and of any zero point."""
        # bfloat16 codes span all of float32, so a float32 scale for them would be subnormal.
        return FLOAT64 if codes is BFLOAT16 else work_dtype(source, codes), None


@dataclass(frozen=True)
class Symmetric(Affine):
    """The largest magnitude lands on `top`, which by default is the largest code."""

    top: float | None = None

    def choose(self, blocks: Blocks) -> tuple[Vector, None]:
        top, stored = self.top or blocks.codes.max, blocks.scale_dtype
        scale = _keep_finite(_divide_up(blocks.high, top), top)
        if stored.bits == 16:
            scale = _as_stored(scale, stored, top)
        elif stored is not float_format(scale.type):
            scale = clamp(scale, stored.smallest_subnormal, stored.max / top)
        return select(blocks.high == 0, 1, scale), None


@dataclass(frozen=True)
class Asymmetric(Affine):
    """The range is widened to hold 0, and the zero point is a code, so that 0 is exact."""

    ends = 2

    def dtypes(self, codes: DType, source: DType) -> tuple[DType, DType]:
        scale, _ = super().dtypes(codes, source)
        return scale, whole_zero_point_type(codes) if codes.is_integer else scale

    def choose(self, blocks: Blocks) -> tuple[Vector, Vector]:
        low, high, codes = minimum(blocks.low, 0), maximum(blocks.high, 0), blocks.codes
        scale = _as_stored(_spread(low, high, codes), blocks.scale_dtype, 1)
        nearest_code = encode(codes.min - low / scale, codes, overflow="saturate").codes
        zero_point = decode(nearest_code, codes).to(scale.type)
        scale = _keep_finite(scale, _reach(zero_point, codes))
        scale = _as_stored(scale, blocks.scale_dtype, _reach(zero_point, codes))
        return select(low == high, 1, scale), select(low == high, 0, zero_point)


@dataclass(frozen=True)
class FullRange(Affine):
    """The minimum and the maximum land on the end codes, and the zero point is a float."""

    ends = 2

    def dtypes(self, codes: DType, source: DType) -> tuple[DType, DType]:
        return FLOAT64, FLOAT64

    def choose(self, blocks: Blocks) -> tuple[Vector, Vector]:
        low, high, codes = blocks.low, blocks.high, blocks.codes
        stored = blocks.scale_dtype
        scale = _as_stored(_spread(low, high, codes), stored, codes.max - codes.min, is_up=True)
        zero_point = codes.min - low / scale
        scale = _keep_finite(scale, _reach(zero_point, codes))
        # A constant block has no range. It becomes code 0, one step away from real zero.
        step = _as_stored(select(low == 0, 1, abs(low)), stored, 1)
        return select(low == high, step, scale), select(low == high, 0 - low / step, zero_point)


MODES: dict[Mode, Affine] = {
    "symmetric": Symmetric(),
    "asymmetric": Asymmetric(),
    "range": FullRange(),
}


def _spread(low: Vector, high: Vector, codes: DType) -> Vector:
    """The scale that spreads a range over all codes, even if its width overflows."""
    steps = codes.max - codes.min
    return select(
        (high - low).is_finite(), _divide_up(high - low, steps), high / steps - low / steps
    )


def _as_stored(scale: Vector, stored: DType, reach: Value, *, is_up: bool = False) -> Vector:
    """Round a scale to a narrower type. A code `reach` steps from zero still decodes finitely.

    A subnormal is rounded up, for the reason that `_divide_up` gives.
    """
    if stored is float_format(scale.type):
        return scale

    def rounded(value: Vector, rounding: Rounding) -> Vector:
        codes = encode(value, stored, Rounder(rounding), "saturate").codes
        return decode(codes, stored).to(scale.type)

    above = maximum(rounded(scale, "up"), stored.smallest_subnormal)
    is_subnormal = scale < math.ldexp(1, stored.min_exponent)
    nearest = above if is_up else select(is_subnormal, above, rounded(scale, "nearest_even"))
    limit = constant(FLOAT32.max * (1 - FLOAT32.eps), scale.type, scale.lanes) / reach
    return minimum(nearest, rounded(limit, "down"))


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
