"""Exact integer convolution, with zero points and scales.

Kernels multiply the input's codes as they are, by weights from which their zero points have been
taken. Padding is the input's zero point, so what that adds is the same for every output of a
filter, and comes off with the bias.
"""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from narrowcast.convolution.engine.method import Method
from narrowcast.convolution.geometry import Geometry
from narrowcast.convolution.integer_scales import (
    Scales,
    check_bias_scale,
    output_scaling,
    read_bias,
)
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
from narrowcast.errors import Error
from narrowcast.jit import Type, current_target
from narrowcast.jit.dot import PAIRS, Dot
from narrowcast.layout import unravel
from narrowcast.operand.form import Form, Scaling
from narrowcast.operand.operand import Operand
from narrowcast.product.workspace import Bytes
from narrowcast.tensor.scales import Granularity, make_scaling
from narrowcast.walk.transfer import real_values


def is_small_integer(dtype: DType) -> bool:
    return dtype.is_integer and dtype.bits <= 8


class IntegerLayer:
    """All that an input's scale does not change, since that may be new in every call."""

    def __init__(self, arguments: Arguments) -> None:
        self.arguments, window = arguments, arguments.window
        self.scales, zero_points = Scales.of_weight(arguments.weight)
        self.bias = read_bias(arguments.bias, window.filters)
        self.weights = real_values(arguments.weight.scaled(None))
        if zero_points.any():
            wide = np.int16 if is_small_integer(arguments.weight.dtype) else np.int64
            self.weights = (self.weights.T.astype(wide) - zero_points.astype(wide)).T
        self._ends = int(self.weights.min(initial=0)), int(self.weights.max(initial=0))
        if (farthest := max(self._ends, key=abs)) not in range(-255, 256):
            raise Error(
                f"With an integer x, integer weights must be within 255 of their zero point, but "
                f'one is {farthest}. For float sums, pass cast(weight, "float32").'
            )
        self.output = functools.cache(functools.partial(_output, arguments))

    @property
    def fits_bytes(self) -> bool:
        return INT8.min <= self._ends[0] and self._ends[1] <= INT8.max

    @functools.cached_property
    def sums(self) -> Integers:
        return self._for_each_filter(self.weights)

    def cannot_overflow(self, largest_input: int) -> bool:
        """Whatever the inputs, if none is farther than that from its zero point."""
        room = (INT32.max - abs(self.bias)) // max(largest_input, 1)
        if (max(map(abs, self._ends)) * self.arguments.window.terms <= room).all():
            return True
        return bool((self._for_each_filter(abs(self.weights.astype(np.int16))) <= room).all())

    def _for_each_filter(self, weights: NDArray[Any]) -> Integers:
        sums: Integers = weights.sum(axis=tuple(range(1, weights.ndim)), dtype=np.int64)
        return sums


def _output(arguments: Arguments, dtype: DType) -> tuple[Scaling[Operand] | None, float, int]:
    """The scaling of a requantized result, with its scale and its zero point."""
    rank = len(arguments.weight.shape)
    scaling = output_scaling(dtype, rank, arguments.output_scale, arguments.output_zero_point)
    (scale,), (zero_point,) = Scales.of(scaling, 1)
    return scaling, float(scale), int(zero_point)


class IntegerProblem(Problem):
    def __init__(self, layer: IntegerLayer, source: Operand) -> None:
        (scale,), (zero_point,) = Scales.of_input(source)
        self._layer, self._zero_point, arguments = layer, int(zero_point), layer.arguments
        with np.errstate(over="ignore", under="ignore"):
            sum_scales = scale * layer.scales
        if arguments.bias and arguments.bias.scaling and source.scaling:
            check_bias_scale(arguments.bias.scaling, sum_scales)

        if arguments.output_scale is None:
            result, is_scaled = INT32, source.scaling or arguments.weight.scaling
            self.scaling = _sum_scaling(arguments, sum_scales) if is_scaled else None
            self.requantization = Requantization.of_sums(sum_scales, arguments.activation)
        else:
            result, (self.scaling, *output) = source.dtype, layer.output(source.dtype)
            self.requantization = Requantization.of(
                arguments.rule,
                result,
                (scale, layer.scales, output[0]),
                int(output[1]),
                arguments.activation,
            )
        dot = Dot.of_bytes(current_target()) if layer.fits_bytes else PAIRS
        self.arithmetic = Arithmetic(source.dtype, dot, result, self.requantization.rule)
        ends = source.dtype.min, source.dtype.max
        self.fits_kernels = layer.cannot_overflow(
            max(abs(int(end) - self._zero_point) for end in ends)
        )

    def weights(self, method: Method) -> NDArray[Any]:
        return np.asarray(self._layer.weights, _numpy_type(method.dot.weights))

    def load(self, method: Method, packed: Bytes) -> Loaded:
        entry, _ = self.arithmetic.conversions(method)
        zero, offsets, bias = self._zero_point + entry.shift, self._layer.bias, zero_bias(method)
        if zero:
            offsets = offsets - zero * self._layer.sums
        if not method.dot.sums.is_float:
            bias.view(np.int32)[: len(offsets)] = offsets
        padding = np.full(32 // entry.work.bits, zero, _numpy_type(entry.work)).view(np.int32)
        no_limits = limits_array(read_activation(None), 32)
        return packed, bias, no_limits, self.requantization.table(offsets), int(padding[0])

    def reference(self, geometry: Geometry, x: NDArray[Any], first_image: int) -> NDArray[Any]:
        centred = x.astype(np.int16) - self._zero_point
        sums = (
            window_sums(geometry, centred, self._layer.weights).astype(np.int64) + self._layer.bias
        )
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


def _sum_scaling(arguments: Arguments, scales: NDArray[Any]) -> Scaling[Operand] | None:
    """One scale for the sums, or one for each channel if the weights have that."""
    window, weight = arguments.window, arguments.weight
    axis = window.axis_order[-1]
    shape = tuple(window.filters if each == axis else 1 for each in range(len(weight.shape)))
    if (weight.scaling and weight.scaling.block[0]) or not window.filters:
        return make_scaling(Form.dense(INT32, shape), Granularity(axis), scales)
    return make_scaling(Form.dense(INT32, shape), Granularity(), scales[0])
