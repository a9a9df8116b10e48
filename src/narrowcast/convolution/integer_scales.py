"""The scales, zero points and bias of an exact integer convolution, read and checked."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from narrowcast.convolution.requantization import Integers
from narrowcast.dtypes import INT32, DType
from narrowcast.errors import Error
from narrowcast.operand.form import Form, Scaling
from narrowcast.operand.operand import Operand
from narrowcast.tensor.scales import Granularity, make_scaling
from narrowcast.walk.transfer import real_values

# A bias that was quantized with the product of two float32 scales may be a rounding away from it.
_SCALE_TOLERANCE = 1e-6
_BIAS_ADVICE = 'quantize(bias, "int32", axis=0, scale=x.scale * weight.scale)'


class Scales(NamedTuple):
    """One of each for every index of a first axis."""

    scales: NDArray[np.floating[Any]]
    zero_points: Integers

    @classmethod
    def of(cls, scaling: Scaling[Operand] | None, count: int) -> "Scales":
        if scaling is None:
            return cls(np.ones(count, np.float32), np.zeros(count, np.int64))
        blocks = np.arange(count) // (scaling.block[0] or max(count, 1))

        def spread(part: Operand | None, default: int) -> NDArray[Any]:
            if part is None or not part.form.size:
                return np.full(count, default, np.int8)
            return real_values(part).ravel().take(blocks, mode="clip")

        scales = spread(scaling.scale, 1) * spread(scaling.global_scale, 1)
        wide = np.promote_types(scales.dtype, np.float32)
        return cls(scales.astype(wide), spread(scaling.zero_point, 0).astype(np.int64))

    @classmethod
    def of_input(cls, x: Operand) -> "Scales":
        _check(x, "x", "one scale", may_vary=())
        return cls.of(x.scaling, 1)

    @classmethod
    def of_weight(cls, weight: Operand) -> "Scales":
        _check(weight, "weight", "one scale, or one for each filter", may_vary=(0,))
        return cls.of(weight.scaling, weight.shape[0])


def output_scaling(dtype: DType, rank: int, scale: Any, zero_point: Any) -> Scaling[Operand] | None:
    try:
        scaling = make_scaling(Form.dense(dtype, (1,) * rank), Granularity(), scale, zero_point)
    except Error as error:
        raise Error(f"For output_scale and output_zero_point: {error}") from None
    _check_whole(scaling, "output_zero_point", "Round it.")
    return scaling


def read_bias(bias: Operand | None, filters: int) -> Integers:
    if bias is None:
        return np.zeros(filters, np.int64)
    if not bias.dtype.is_integer:
        raise Error(
            f"With integer x and weight the bias must be int32 codes, but holds {bias.dtype}. "
            f"Cast it, or for quantized tensors use {_BIAS_ADVICE}."
        )
    codes = real_values(bias.scaled(None))
    if (is_too_large := (codes < INT32.min) | (codes > INT32.max)).any():
        index = int(is_too_large.argmax())
        raise Error(f"The bias must fit int32, but is {codes[index]} at index {index}.")
    return codes.astype(np.int64)


def check_bias_scale(scaling: Scaling[Operand], sum_scales: NDArray[Any]) -> None:
    scales, zero_points = Scales.of(scaling, len(sum_scales))
    is_other = (abs(scales - sum_scales) > _SCALE_TOLERANCE * sum_scales) | (zero_points != 0)
    if is_other.any():
        at = int(is_other.argmax())
        raise Error(
            f"The bias must have the sums' scale, {sum_scales[at]}, and zero point 0, but at "
            f"index {at} has {scales[at]} and {zero_points[at]}. Use {_BIAS_ADVICE}."
        )


def _check(operand: Operand, name: str, rule: str, may_vary: tuple[int, ...]) -> None:
    if (scaling := operand.scaling) is None:
        return
    sides = enumerate(zip(scaling.block, operand.shape, strict=True))
    if any(side and side < size and axis not in may_vary for axis, (side, size) in sides):
        axis, block = Granularity.of(scaling.block)
        raise Error(
            f"For exact integer sums {name} must have {rule}, but has axis={axis} and "
            f"block={block}. Quantize it that way, or dequantize x."
        )
    way_out = 'Quantize with mode="asymmetric", or dequantize x.'
    _check_whole(scaling, f"{name}'s zero point", way_out)


def _check_whole(scaling: Scaling[Operand] | None, name: str, way_out: str) -> None:
    if scaling and scaling.zero_point and (dtype := scaling.zero_point.dtype).is_float:
        raise Error(
            f"For exact integer sums {name} must be an integer, but is a {dtype}. {way_out}"
        )
