"""Exact integer convolution, with zero points and scales.

Kernels multiply the input's codes as they are, by weights from which their zero points have been
taken. Padding is the input's zero point, so what that adds is the same for every output of a
filter, and comes off with the bias.

Sums of int16 inputs are made in int32 where the weights prove that they fit, and else in float64,
which holds them exactly. Either way they become int64 before they meet the bias.
"""

import ctypes
import math
from collections.abc import Hashable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from narrowcast.advice import option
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
from narrowcast.convolution.recent_filters import RecentFilters
from narrowcast.convolution.reference import window_sums
from narrowcast.convolution.requantization import (
    FIXED_POINT_RULES,
    LARGEST_INT16_SHIFT,
    Integers,
    Requantization,
    sum_bits,
    sum_dtype,
)
from narrowcast.dtypes import INT16
from narrowcast.errors import Error
from narrowcast.jit import F64, I32, Type, current_target
from narrowcast.jit.dot import PAIRS, Dot
from narrowcast.layout import unravel
from narrowcast.operand.form import Form, Scaling
from narrowcast.operand.operand import Operand
from narrowcast.tensor import as_operand
from narrowcast.tensor.calls import Argument
from narrowcast.tensor.scales import Granularity, make_scaling

# The activation is part of the requantization, so the sums themselves are not clamped.
_NO_LIMITS = {bits: np.array([-math.inf, math.inf], f"float{bits}") for bits in (32, 64)}
# An input's scale may be new in every call, and each scale has its own constants.
_MOST_SCALES = 64


class IntegerConv:
    """Takes filters, and gives what convolves x by them. Their values decide the plan.

    `weight` and `bias` are given if each call brings its own filters, which may be the same again.
    """

    def __init__(
        self,
        options: ConvOptions,
        x: Argument,
        weight: Argument | None = None,
        bias: Argument | None = None,
        *,
        is_reused: bool,
    ) -> None:
        self._recent = RecentFilters(weight, bias) if weight else None
        self._options, self._x, self._is_reused = options, x, is_reused
        self._output = output_scaling(x.form.dtype, options)
        self.result_dtype = x.form.dtype if self._output else sum_dtype(x.form.dtype)
        (scale,), (zero_point,) = spread_scales(self._output, 1)
        self._output_scale, self._output_zero_point = float(scale), int(zero_point)

    def __call__(self, filters: Filters) -> Convolve:
        if self._recent:
            self._recent.recall(filters, _detach)
        by_scale: dict[Hashable, Convolve] = filters.derived.setdefault("by scale", {})
        if self._x.form.scaling is None:
            bound = by_scale.get(self) or self._bind(filters, np.float32(1), 0)
            return by_scale.setdefault(self, bound) if self._recent else bound
        most = 1 if self._recent else _MOST_SCALES

        def convolve(x: Any, out: Any) -> Any:
            key = self, *_scale_bytes(x.operand.scaling)
            if (bound := by_scale.get(key)) is None:
                if len(by_scale) >= most:
                    by_scale.clear()
                bound = by_scale[key] = self._bind(filters, *input_scale(x.operand))
            return bound(x, out)

        return convolve

    def requantization(self, filters: Filters, scale: Any) -> Requantization:
        options, weights, dtype = self._options, _integers(filters), self._x.form.dtype
        weights.check_bias_fits(sum_bits(dtype))
        with np.errstate(over="ignore", under="ignore"):
            sum_scales = scale * weights.scales
        if self._x.form.scaling or weights.scaling:
            weights.check_bias_scale(sum_scales)
        if self._output is None:
            return Requantization.of_sums(sum_scales, options.activation, sum_bits(dtype))
        scales, zero_point = (scale, weights.scales, self._output_scale), self._output_zero_point
        steps = Requantization.of(options.rule, dtype, scales, zero_point, options.activation)
        if options.fixed_point:
            steps = steps.with_fixed_point(*np.array(options.fixed_point, np.int64))
        if dtype is INT16 and options.rule in FIXED_POINT_RULES:
            _check_int16_shifts(steps)
            steps = steps._replace(is_reduced=not weights.has_narrow_bias)
        return steps

    def result_scaling(self, filters: Filters, x: Operand) -> Scaling[Operand] | None:
        return self._output or self._scaling_under(filters, input_scale(x)[0])

    def _scaling_under(self, filters: Filters, scale: Any) -> Scaling[Operand] | None:
        weights = _integers(filters)
        if self._output or not (self._x.form.scaling or weights.scaling):
            return self._output
        with np.errstate(over="ignore", under="ignore"):
            return self._sum_scaling(weights, scale * weights.scales)

    def _bind(self, filters: Filters, scale: Any, zero_point: int) -> Convolve:
        x, weights, options = self._x, _integers(filters), self._options
        requantization = self.requantization(filters, scale)
        scaling = self._scaling_under(filters, scale)
        if requantization.is_reduced:
            options = options._replace(rule="tflite_single")
        plan = plan_integers(options, x.form, self._is_reused, filters, zero_point)
        forms = scaling.map(lambda part: part.form) if scaling else None
        call = conv_call(plan, x.form, x.gives_torch, forms)
        if plan.method is None:
            reference = _reference(weights, zero_point, requantization, sum_bits(x.form.dtype))
            return call.bind(x, Constants((), scaling, reference))
        if (packed := filters.derived.get(plan.packing)) is None:
            codes = np.asarray(weights.centred, _numpy_type(plan.method.dot.weights))
            packed = filters.derived[plan.packing] = plan.method.pack(codes)
        bias, offsets, padding = _offsets(plan, weights, zero_point)
        table = requantization.table(offsets, sum_dtype(x.form.dtype))
        buffers = packed, bias, _NO_LIMITS[plan.method.dot.sums.bits], table, padding
        return call.bind(x, Constants(buffers, scaling))

    def _sum_scaling(
        self, weights: IntegerFilters, scales: NDArray[Any]
    ) -> Scaling[Operand] | None:
        """One scale for the sums, or one for each channel if the weights have that."""
        window = self._options.window
        axis, rank = window.axis_order[-1], len(window.axis_order)
        shape = tuple(window.filters if at == axis else 1 for at in range(rank))
        form = Form.dense(sum_dtype(self._x.form.dtype), shape)
        if (weights.scaling and weights.scaling.block[0]) or not window.filters:
            return make_scaling(form, Granularity(axis), scales)
        return make_scaling(form, Granularity(), scales[0])


def plan_integers(
    options: ConvOptions, x: Form, is_reused: bool, filters: Filters, zero_point: int = 0
) -> ConvPlan:
    weights = _integers(filters)
    dot = Dot.of_bytes(current_target()) if weights.fits_bytes else PAIRS
    if x.dtype is INT16:
        dot = PAIRS if weights.cannot_overflow(2**15, 32, with_bias=False) else Dot.of_floats(F64)
    arithmetic = Arithmetic(x.dtype, dot, sum_dtype(x.dtype))
    if options.output_scale is not None:
        arithmetic = Arithmetic(x.dtype, dot, x.dtype, options.rule)
    if weights.fits_bytes:
        arithmetic = arithmetic._replace(largest_weight=128)
    # Kernels would wrap round, so the reference takes any layer whose sums might overflow.
    farthest = max(int(x.dtype.max) - zero_point, zero_point - int(x.dtype.min))
    fits = weights.cannot_overflow(farthest, sum_bits(x.dtype))
    algorithm = options.algorithm if fits else "reference"
    return plan_conv(options.window, x.shape, arithmetic, algorithm, is_reused)


def _check_int16_shifts(steps: Requantization) -> None:
    if (is_too_large := steps.shifts > LARGEST_INT16_SHIFT).any():
        at = int(is_too_large.argmax())
        raise Error(
            f"For int16 results a shift may be at most {LARGEST_INT16_SHIFT}, but at index {at} "
            f"is {steps.shifts[at]}, for the factor {steps.factors[at]:g}. Use a larger "
            f"{option('output_scale')}, or smaller {option('shifts')}."
        )


def _integers(filters: Filters) -> IntegerFilters:
    if (integers := filters.derived.get("integers")) is None:
        bias = None if filters.bias is None else as_operand(filters.bias, "bias")
        integers = IntegerFilters(as_operand(filters.weight, "weight"), bias)
        filters.derived["integers"] = integers
    return integers


def _detach(filters: Filters) -> None:
    weights = _integers(filters)
    weights.centred = weights.centred.copy()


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
    if plan.method.dot.sums == I32 and not plan.arithmetic.is_wide:
        bias.view(np.int32)[: len(offsets)] = offsets
    padding = np.full(64 // entry.work.bits, zero, _numpy_type(entry.work)).view(np.int64)
    return bias, offsets, int(padding[0])


def _reference(
    weights: IntegerFilters, zero_point: int, requantization: Requantization, bits: int
) -> Reference:
    codes = weights.centred.copy()  # `out` may be the memory that holds them.

    def reference(geometry: Geometry, x: NDArray[Any], first_image: int) -> NDArray[Any]:
        centred = x.astype(np.int32) - zero_point
        sums = window_sums(geometry, centred, codes).astype(np.int64) + weights.bias
        ordered = sums.transpose(np.argsort(geometry.window.axis_order))
        if (is_too_large := ordered >> (bits - 1) != ordered >> 63).any():
            image, *rest = index = unravel(int(is_too_large.argmax()), ordered.shape)
            raise Error(
                f"An integer convolution's sums must fit int{bits}, but the one at index "
                f"{(first_image + image, *rest)} is {ordered[index]}. Use a smaller bias, or "
                "split the channels and add the results in int64."
            )
        return requantization.apply(sums)

    return reference


def _numpy_type(type: Type) -> np.dtype[Any]:
    return np.dtype(f"{'i' if type.kind == 'signed' else type.kind[0]}{type.bytes}")
