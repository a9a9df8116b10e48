"""Exact integer convolution, with zero points and scales.

Kernels multiply the input's codes as they are, by weights from which their zero points have been
taken. Padding is the input's zero point, so what that adds is the same for every output of a
filter, and comes off with the bias.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from narrowcast.convolution.engine.memory import Bytes
from narrowcast.convolution.engine.method import Method
from narrowcast.convolution.geometry import Geometry
from narrowcast.convolution.planner import Arithmetic
from narrowcast.convolution.problem import (
    Arguments,
    Loaded,
    Problem,
    limits_array,
    read_activation,
    zero_bias,
)
from narrowcast.convolution.reference import window_sums
from narrowcast.convolution.requantization import Integers, Requantization
from narrowcast.dtypes import INT8, INT32, DType
from narrowcast.elementwise.form import Form, Scaling
from narrowcast.elementwise.operand import Operand
from narrowcast.elementwise.transfer import real_values
from narrowcast.errors import Error
from narrowcast.jit import Type, current_target
from narrowcast.jit.dot import PAIRS, Dot
from narrowcast.layout import unravel
from narrowcast.tensor.scales import Granularity, make_scaling

# A bias that was quantized with the product of two float32 scales may be a rounding away from it.
_SCALE_TOLERANCE = 1e-6


def is_small_integer(dtype: DType) -> bool:
    return dtype.is_integer and dtype.bits <= 8


class IntegerProblem(Problem):
    def __init__(self, arguments: Arguments, source: Operand) -> None:
        self._arguments, window = arguments, arguments.window
        scales, zero_points = _scales(source, "x", "one scale", 1)
        input_scale, self._zero_point = scales[0], int(zero_points[0])
        rule = "one scale, or one for each filter"
        weight_scales, zero_points = _scales(arguments.weight, "weight", rule, window.filters)
        codes = real_values(arguments.weight.scaled(None))
        self._weights = codes - zero_points.astype(np.int16).reshape(-1, *[1] * (codes.ndim - 1))
        with np.errstate(over="ignore", under="ignore"):
            sum_scales = input_scale * weight_scales
        self._bias = _read_bias(arguments.bias, sum_scales)

        is_requantized = arguments.output_scale is not None
        result = source.dtype if is_requantized else INT32
        self.scaling = self._result_scaling(source, result, sum_scales)
        output = (1.0, 0)
        if is_requantized:
            scales, zero_points = _parts(self.scaling, 1)
            output = float(scales[0]), int(zero_points[0])
        self.requantization = Requantization.of(
            arguments.rule if is_requantized else None,
            result,
            input_scale,
            weight_scales,
            output,
            arguments.activation,
        )

        lowest, highest = self._weights.min(initial=0), self._weights.max(initial=0)
        dot = (
            Dot.of_bytes(current_target()) if lowest >= INT8.min and highest <= INT8.max else PAIRS
        )
        self.arithmetic = Arithmetic(source.dtype, dot, result, self.requantization.rule)
        largest = max(source.dtype.max - self._zero_point, self._zero_point - source.dtype.min)
        worst = int(largest) * self._filter_sums(abs(self._weights)) + abs(self._bias)
        self.fits_kernels = bool((worst <= INT32.max).all())

    def _result_scaling(
        self, source: Operand, dtype: DType, sum_scales: NDArray[Any]
    ) -> Scaling[Operand] | None:
        arguments, weight_scaling = self._arguments, self._arguments.weight.scaling
        window, granularity = arguments.window, Granularity()
        shape = [1] * len(source.shape)
        if arguments.output_scale is not None:
            scale, zero_point = arguments.output_scale, arguments.output_zero_point
            try:
                scaling = make_scaling(
                    Form.dense(dtype, tuple(shape)), granularity, scale, zero_point
                )
            except Error as error:
                raise Error(f"For output_scale and output_zero_point: {error}") from None
            _check_whole(scaling, "output_zero_point")
            return scaling
        if not (source.scaling or weight_scaling) or not window.filters:
            return None
        if weight_scaling and weight_scaling.block[0]:
            granularity = Granularity(window.axis_order[-1])
            shape[window.axis_order[-1]] = window.filters
        scale = sum_scales if granularity.axis else sum_scales[0]
        return make_scaling(Form.dense(dtype, tuple(shape)), granularity, scale)

    def _filter_sums(self, weights: NDArray[Any]) -> Integers:
        window = self._arguments.window
        sums: Integers = weights.reshape(window.filters, window.terms).sum(axis=1, dtype=np.int64)
        return sums

    def weights(self, method: Method) -> NDArray[Any]:
        return np.asarray(self._weights, _numpy_type(method.dot.weights))

    def load(self, method: Method, packed: Bytes) -> Loaded:
        entry, _ = self.arithmetic.conversions(method)
        zero = self._zero_point + entry.shift
        table = self.requantization.table(self._bias - zero * self._filter_sums(self._weights))
        padding = np.full(32 // entry.work.bits, zero, _numpy_type(entry.work)).view(np.int32)
        no_limits = limits_array(read_activation(None), 32)
        return packed, zero_bias(method), no_limits, table, int(padding[0])

    def reference(self, geometry: Geometry, x: NDArray[Any], first_image: int) -> NDArray[Any]:
        centred = x.astype(np.int16) - self._zero_point
        sums = window_sums(geometry, centred, self._weights).astype(np.int64) + self._bias
        ordered = sums.transpose(np.argsort(geometry.window.axis_order))
        if (is_too_large := (ordered < INT32.min) | (ordered > INT32.max)).any():
            image, *rest = index = unravel(int(is_too_large.argmax()), ordered.shape)
            raise Error(
                f"An integer convolution's sums must fit int32, but the one at index "
                f"{(first_image + image, *rest)} is {ordered[index]}. Use a smaller bias, or "
                "split the channels and add the results in int64."
            )
        return self.requantization.apply(sums)


def _numpy_type(type: Type) -> np.dtype[Any]:
    return np.dtype(f"{'i' if type.kind == 'signed' else type.kind[0]}{type.bytes}")


def _scales(operand: Operand, name: str, rule: str, count: int) -> tuple[NDArray[Any], Integers]:
    """`count` scales and zero points: one for each index of the first axis, or 1 for them all."""
    if scaling := operand.scaling:
        sides = enumerate(zip(scaling.block, operand.shape, strict=True))
        cut = [axis for axis, (side, size) in sides if side and side < size]
        if cut and (cut != [0] or count == 1):
            axis, block = Granularity.of(scaling.block)
            raise Error(
                f"For exact integer sums {name} must have {rule}, but has axis={axis} and "
                f"block={block}. Quantize it that way, or dequantize x."
            )
        _check_whole(scaling, f"{name}'s zero point")
    return _parts(scaling, count)


def _parts(scaling: Scaling[Operand] | None, count: int) -> tuple[NDArray[Any], Integers]:
    if scaling is None:
        return np.ones(count, np.float32), np.zeros(count, np.int64)
    blocks = np.arange(count) // (scaling.block[0] or max(count, 1))

    def spread(part: Operand | None, default: int) -> NDArray[Any]:
        values = real_values(part).ravel() if part else np.array([default], np.int8)
        return values.take(blocks, mode="clip") if values.size else np.full(count, default)

    scales = spread(scaling.scale, 1) * spread(scaling.global_scale, 1)
    wide = np.promote_types(scales.dtype, np.float32)
    return scales.astype(wide), spread(scaling.zero_point, 0).astype(np.int64)


def _check_whole(scaling: Scaling[Operand] | None, name: str) -> None:
    if scaling and scaling.zero_point and scaling.zero_point.dtype.is_float:
        raise Error(
            f"For exact integer sums {name} must be an integer, but is a "
            f'{scaling.zero_point.dtype}. Quantize with mode="asymmetric", or dequantize x.'
        )


def _read_bias(bias: Operand | None, sum_scales: NDArray[Any]) -> Integers:
    if bias is None:
        return np.zeros(len(sum_scales), np.int64)
    way_out = 'quantize(bias, "int32", axis=0, scale=x.scale * weight.scale)'
    if not bias.dtype.is_integer:
        raise Error(
            f"With integer x and weight the bias must be int32 codes, but holds {bias.dtype}. "
            f"Cast it, or for quantized tensors use {way_out}."
        )
    codes = real_values(bias.scaled(None))
    if (is_too_large := (codes < INT32.min) | (codes > INT32.max)).any():
        index = int(is_too_large.argmax())
        raise Error(f"The bias must fit int32, but is {codes[index]} at index {index}.")
    if bias.scaling:
        scales, zero_points = _parts(bias.scaling, len(codes))
        is_other = (abs(scales - sum_scales) > _SCALE_TOLERANCE * sum_scales) | (zero_points != 0)
        if is_other.any():
            at = int(is_other.argmax())
            raise Error(
                f"The bias must have the sums' scale, {sum_scales[at]}, and zero point 0, but at "
                f"index {at} has {scales[at]} and {zero_points[at]}. Use {way_out}."
            )
    return codes.astype(np.int64)
