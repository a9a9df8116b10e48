"""The weights, bias, scales and zero points of an exact integer convolution, read and checked."""

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from narrowcast.advice import option
from narrowcast.convolution.options import ConvOptions
from narrowcast.convolution.requantization import Integers
from narrowcast.dtypes import INT8, INT16, INT32, DType
from narrowcast.errors import Error
from narrowcast.operand.form import Form, Scaling
from narrowcast.operand.operand import Operand
from narrowcast.tensor.scales import Granularity, make_scaling
from narrowcast.walk.transfer import real_values

# A bias that was quantized with the product of two float32 scales may be a rounding away from it.
_SCALE_TOLERANCE = 1e-6
_BIAS_ADVICE = "Quantize the float weight and bias with nc.quantize_layer(weight, bias, x.scale)."


def is_small_integer(dtype: DType) -> bool:
    return dtype.is_integer and dtype.bits <= 8


def has_exact_sums(x: DType, weight: DType) -> bool:
    return (is_small_integer(x) or x is INT16) and weight.is_integer


class IntegerFilters:
    """All that does not depend on the input's scale, which may be new in every call."""

    def __init__(self, weight: Operand, bias: Operand | None) -> None:
        _check_scaling(weight, "weight", "one scale, or one for each filter", may_vary=(0,))
        self.scaling, filters = weight.form.scaling, weight.shape[0]
        self.scales, zero_points = spread_scales(weight.scaling, filters)
        self.bias = _read_bias(bias) if bias else np.zeros(filters, np.int64)
        self.has_narrow_bias = bias is not None and bias.dtype.bits <= 32
        self.centred = real_values(weight.scaled(None))
        """The weights' codes less their zero points."""
        if zero_points.any():
            wide = np.int16 if is_small_integer(weight.dtype) else np.int64
            self.centred = (self.centred.T.astype(wide) - zero_points.astype(wide)).T
        ends = int(self.centred.min(initial=0)), int(self.centred.max(initial=0))
        if abs(farthest := max(ends, key=abs)) > 255:
            raise Error(
                f"With an integer x, integer weights must be within 255 of their zero point, but "
                f"one is {farthest}. For float sums, cast the weights to float32."
            )
        self.fits_bytes, self._magnitude = (
            INT8.min <= ends[0] and ends[1] <= INT8.max,
            abs(farthest),
        )
        self._bias_scales = spread_scales(bias.scaling, filters) if bias and bias.scaling else None
        if self._bias_scales:
            self._check_bias_survived()

    @functools.cached_property
    def sums(self) -> Integers:
        return _sum_by_filter(self.centred)

    def cannot_overflow(self, largest_input: int, bits: int, *, with_bias: bool = True) -> bool:
        """Whether every sum fits `bits`, if no input is farther than that from its zero point."""
        room = (2 ** (bits - 1) - 1 - abs(self.bias) * with_bias) // max(largest_input, 1)
        if (self._magnitude * math.prod(self.centred.shape[1:]) <= room).all():
            return True
        return bool((_sum_by_filter(abs(self.centred.astype(np.int16))) <= room).all())

    def check_bias_fits(self, bits: int) -> None:
        if (is_too_large := self.bias >> (bits - 1) != self.bias >> 63).any():
            index = int(is_too_large.argmax())
            raise Error(f"The bias must fit int{bits}, but is {self.bias[index]} at index {index}.")

    def check_bias_scale(self, sum_scales: NDArray[Any]) -> None:
        if self._bias_scales is None:
            return
        scales, zero_points = self._bias_scales
        is_other = (abs(scales - sum_scales) > _SCALE_TOLERANCE * sum_scales) | (zero_points != 0)
        if is_other.any():
            at = int(is_other.argmax())
            raise Error(
                f"The bias must have the sums' scale, {sum_scales[at]}, and zero point 0, but at "
                f"index {at} has {scales[at]} and {zero_points[at]}. {_BIAS_ADVICE}"
            )

    def _check_bias_survived(self) -> None:
        """A bias is lost if it is quantized under weight scales that were chosen without it."""
        if self.has_narrow_bias and (is_clipped := abs(self.bias) >= INT32.max).any():
            raise Error(
                f"The bias at index {is_clipped.argmax()} was clipped to int32, since its filter's "
                f"scale is too small for it. {_BIAS_ADVICE}"
            )
        # `quantize` gives zeros the scale 1, so their bias is rounded far more than the others.
        if self.scaling and self.scales.max(initial=0) == 1:
            is_coarse = self.scales == 1
            if not self.centred[is_coarse].any():
                raise Error(
                    f"The bias at index {is_coarse.argmax()} was rounded to whole steps of x's "
                    f"scale, since its filter is all zeros and has the scale 1. {_BIAS_ADVICE} "
                    "If that rounding is meant, pass the bias as plain codes."
                )


def spread_scales(scaling: Scaling[Operand] | None, count: int) -> tuple[NDArray[Any], Integers]:
    """A scale and a zero point for each of the `count` indices of the first axis."""
    if scaling is None:
        return np.ones(count, np.float32), np.zeros(count, np.int64)
    blocks = np.arange(count) // (scaling.block[0] or max(count, 1))

    def spread(part: Operand | None, default: int) -> NDArray[Any]:
        if part is None or not part.form.size:
            return np.full(count, default, np.int8)
        return real_values(part).ravel().take(blocks, mode="clip")

    scales = spread(scaling.scale, 1) * spread(scaling.global_scale, 1)
    wide = np.promote_types(scales.dtype, np.float32)
    return scales.astype(wide), spread(scaling.zero_point, 0).astype(np.int64)


def input_scale(x: Operand) -> tuple[Any, int]:
    """x's one scale and zero point."""
    _check_scaling(x, "x", "one scale", may_vary=())
    (scale,), (zero_point,) = spread_scales(x.scaling, 1)
    return scale, int(zero_point)


def output_scaling(dtype: DType, options: ConvOptions) -> Scaling[Operand] | None:
    """The scaling of a requantized result, or None if the sums are the result."""
    if options.output_scale is None:
        return None
    form = Form.dense(dtype, (1,) * len(options.window.axis_order))
    try:
        scaling = make_scaling(form, Granularity(), options.output_scale, options.output_zero_point)
    except Error as error:
        names = f"{option('output_scale')} and {option('output_zero_point')}"
        raise Error(f"For {names}: {error}") from None
    _check_whole(scaling, "the output's zero point", "Round it.")
    return scaling


def _sum_by_filter(weights: NDArray[Any]) -> Integers:
    """No weight passes 255, and NumPy adds twice as fast in int32."""
    work = np.int32 if math.prod(weights.shape[1:]) < 2**23 else np.int64
    sums: Integers = weights.sum(axis=tuple(range(1, weights.ndim)), dtype=work).astype(np.int64)
    return sums


def _read_bias(bias: Operand) -> Integers:
    if not bias.dtype.is_integer:
        raise Error(
            f"With integer x and weight the bias must be integer codes, but holds {bias.dtype}. "
            f"{_BIAS_ADVICE} If x and weight have no scales, cast it to int32."
        )
    codes = real_values(bias.scaled(None))
    if codes.dtype == np.uint64:
        codes = np.minimum(codes, 2**63 - 1)  # It is refused later, and must not wrap round now.
    return codes.astype(np.int64)


def _check_scaling(operand: Operand, name: str, rule: str, may_vary: tuple[int, ...]) -> None:
    if (scaling := operand.scaling) is None:
        return
    sides = enumerate(zip(scaling.block, operand.shape, strict=True))
    if any(side and side < size and axis not in may_vary for axis, (side, size) in sides):
        axis, block = Granularity.of(scaling.block)
        raise Error(
            f"For exact integer sums {name} must have {rule}, but has axis={axis} and "
            f"block={block}. Quantize it that way, or dequantize x."
        )
    way_out = f"Quantize with {option('mode', 'asymmetric')}, or dequantize x."
    _check_whole(scaling, f"{name}'s zero point", way_out)


def _check_whole(scaling: Scaling[Operand] | None, name: str, way_out: str) -> None:
    if scaling and scaling.zero_point and (dtype := scaling.zero_point.dtype).is_float:
        raise Error(
            f"For exact integer sums {name} must be an integer, but is a {dtype}. {way_out}"
        )
