"""Exact integer convolution, with zero points and scales.

Kernels multiply the input's codes as they are, by weights from which their zero points have been
taken. Padding is the input's zero point, so what that adds is the same for every output of a
filter, and comes off with the bias.
"""

import ctypes
import math
from collections.abc import Hashable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from narrowcast.convolution.call import (
    Constants,
    Convolve,
    Filters,
    Reference,
    conv_call,
    zero_bias,
)
from narrowcast.convolution.geometry import Geometry
from narrowcast.convolution.integer_operands import (
    IntegerFilters,
    input_scale,
    output_scaling,
    spread_scales,
)
from narrowcast.convolution.options import ConvOptions
from narrowcast.convolution.planner import Arithmetic, ConvPlan, plan_conv
from narrowcast.convolution.reference import window_sums
from narrowcast.convolution.requantization import Integers, Requantization
from narrowcast.dtypes import INT32
from narrowcast.errors import Error
from narrowcast.jit import Type, current_target
from narrowcast.jit.dot import PAIRS, Dot
from narrowcast.layout import unravel
from narrowcast.operand.form import Form, Scaling
from narrowcast.operand.operand import Operand
from narrowcast.tensor import as_operand
from narrowcast.tensor.calls import Argument
from narrowcast.tensor.scales import Granularity, make_scaling

# The activation is part of the requantization, so the sums themselves are not clamped.
_NO_LIMITS = np.array([-math.inf, math.inf], np.float32)
# An input's scale may be new in every call, and each scale has its own constants.
_MOST_SCALES = 64


class IntegerConv:
    """Takes filters, and gives what convolves x by them. Their values decide the plan."""

    def __init__(self, options: ConvOptions, x: Argument, *, is_reused: bool) -> None:
        self._options, self._x, self._is_reused = options, x, is_reused
        self._output = output_scaling(x.form.dtype, options)
        (scale,), (zero_point,) = spread_scales(self._output, 1)
        self._output_scale, self._output_zero_point = float(scale), int(zero_point)

    def __call__(self, filters: Filters) -> Convolve:
        if self._x.form.scaling is None:
            return self._bind(filters, np.float32(1), 0)
        by_scale: dict[Hashable, Convolve] = filters.derived.setdefault("by scale", {})

        def convolve(x: Any, out: Any) -> Any:
            key = self, *_scale_bytes(x.operand.scaling)
            if (bound := by_scale.get(key)) is None:
                if len(by_scale) >= _MOST_SCALES:
                    by_scale.clear()
                bound = by_scale[key] = self._bind(filters, *input_scale(x.operand))
            return bound(x, out)

        return convolve

    def requantization(self, filters: Filters, scale: Any) -> Requantization:
        options, weights = self._options, _integers(filters)
        with np.errstate(over="ignore", under="ignore"):
            sum_scales = scale * weights.scales
        if self._x.form.scaling or weights.scaling:
            weights.check_bias_scale(sum_scales)
        if self._output is None:
            return Requantization.of_sums(sum_scales, options.activation)
        scales, zero_point = (scale, weights.scales, self._output_scale), self._output_zero_point
        dtype = self._x.form.dtype
        return Requantization.of(options.rule, dtype, scales, zero_point, options.activation)

    def _bind(self, filters: Filters, scale: Any, zero_point: int) -> Convolve:
        x, weights, scaling = self._x, _integers(filters), self._output
        requantization = self.requantization(filters, scale)
        if scaling is None and (x.form.scaling or weights.scaling):
            scaling = self._sum_scaling(weights, requantization.factors)
        plan = plan_integers(self._options, x.form, self._is_reused, filters, zero_point)
        forms = scaling.map(lambda part: part.form) if scaling else None
        call = conv_call(plan, x.form, x.library == "torch", forms)
        if plan.method is None:
            return call.bind(
                x, Constants((), scaling, _reference(weights, zero_point, requantization))
            )
        if (packed := filters.derived.get(plan.packing)) is None:
            codes = np.asarray(weights.centred, _numpy_type(plan.method.dot.weights))
            packed = filters.derived[plan.packing] = plan.method.pack(codes)
        bias, offsets, padding = _offsets(plan, weights, zero_point)
        buffers = packed, bias, _NO_LIMITS, requantization.table(offsets), padding
        return call.bind(x, Constants(buffers, scaling))

    def _sum_scaling(
        self, weights: IntegerFilters, scales: NDArray[Any]
    ) -> Scaling[Operand] | None:
        """One scale for the sums, or one for each channel if the weights have that."""
        window = self._options.window
        axis, rank = window.axis_order[-1], len(window.axis_order)
        form = Form.dense(INT32, tuple(window.filters if at == axis else 1 for at in range(rank)))
        if (weights.scaling and weights.scaling.block[0]) or not window.filters:
            return make_scaling(form, Granularity(axis), scales)
        return make_scaling(form, Granularity(), scales[0])


def plan_integers(
    options: ConvOptions, x: Form, is_reused: bool, filters: Filters, zero_point: int = 0
) -> ConvPlan:
    weights = _integers(filters)
    dot = Dot.of_bytes(current_target()) if weights.fits_bytes else PAIRS
    arithmetic = Arithmetic(x.dtype, dot, INT32)
    if options.output_scale is not None:
        arithmetic = Arithmetic(x.dtype, dot, x.dtype, options.rule)
    # Kernels would wrap round, so the reference takes any layer whose sums might overflow.
    farthest = max(int(x.dtype.max) - zero_point, zero_point - int(x.dtype.min))
    algorithm = options.algorithm if weights.cannot_overflow(farthest) else "reference"
    return plan_conv(options.window, x.shape, arithmetic, algorithm, is_reused)


def _integers(filters: Filters) -> IntegerFilters:
    if (integers := filters.derived.get("integers")) is None:
        bias = None if filters.bias is None else as_operand(filters.bias, "bias")
        integers = IntegerFilters(as_operand(filters.weight, "weight"), bias)
        filters.derived["integers"] = integers
    return integers


def _scale_bytes(scaling: Scaling[Operand]) -> list[Hashable]:
    """The first scale and zero point, which are all that an exact convolution allows."""
    parts = [part for part in scaling.parts if 0 not in part.form.shape]
    return [ctypes.string_at(part.address, part.form.dtype.itemsize) for part in parts]


def _offsets(
    plan: ConvPlan, weights: IntegerFilters, zero_point: int
) -> tuple[NDArray[Any], Integers, int]:
    """The kernel's bias; each filter's bias less what the zero point adds; a word of padding."""
    assert plan.method
    entry, _ = plan.arithmetic.conversions(plan.method)
    zero, bias = zero_point + entry.shift, zero_bias(plan)
    offsets = weights.bias - zero * weights.sums if zero else weights.bias
    if not plan.method.dot.sums.is_float:
        bias.view(np.int32)[: len(offsets)] = offsets
    padding = np.full(32 // entry.work.bits, zero, _numpy_type(entry.work)).view(np.int32)
    return bias, offsets, int(padding[0])


def _reference(
    weights: IntegerFilters, zero_point: int, requantization: Requantization
) -> Reference:
    codes = weights.centred.copy()  # `out` may be the memory that holds them.

    def reference(geometry: Geometry, x: NDArray[Any], first_image: int) -> NDArray[Any]:
        centred = x.astype(np.int16) - zero_point
        sums = window_sums(geometry, centred, codes).astype(np.int64) + weights.bias
        ordered = sums.transpose(np.argsort(geometry.window.axis_order))
        if (is_too_large := (ordered < INT32.min) | (ordered > INT32.max)).any():
            image, *rest = index = unravel(int(is_too_large.argmax()), ordered.shape)
            raise Error(
                f"An integer convolution's sums must fit int32, but the one at index "
                f"{(first_image + image, *rest)} is {ordered[index]}. Use a smaller bias, or "
                "split the channels and add the results in int64."
            )
        return requantization.apply(sums)

    return reference


def _numpy_type(type: Type) -> np.dtype[Any]:
    return np.dtype(f"{'i' if type.kind == 'signed' else type.kind[0]}{type.bytes}")
