"""Float convolution: the input's type decides the sums', and the weights are rounded to match."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from narrowcast.advice import option
from narrowcast.convolution.accuracy import tolerance
from narrowcast.convolution.call import (
    Constants,
    Convolve,
    Filters,
    Reference,
    conv_call,
    zero_bias,
)
from narrowcast.convolution.geometry import Geometry, Window
from narrowcast.convolution.options import ConvOptions
from narrowcast.convolution.planner import Arithmetic, ConvPlan, plan_conv
from narrowcast.convolution.reference import window_sums
from narrowcast.dtypes import FLOAT32, FLOAT64, DType
from narrowcast.errors import Error
from narrowcast.jit import F32, F64
from narrowcast.jit.dot import Dot
from narrowcast.layout import Shape
from narrowcast.operand.form import Form
from narrowcast.product.summation import CHUNK_WORDS
from narrowcast.tensor import as_operand
from narrowcast.tensor.calls import Argument
from narrowcast.walk.transfer import copy, real_dtype, real_values

_SINGLE, _DOUBLE = Dot.of_floats(F32), Dot.of_floats(F64)


class FloatConv:
    """Takes filters, and gives what convolves x by them. `weight` and `bias` speed up reading."""

    def __init__(
        self,
        options: ConvOptions,
        x: Argument,
        weight: Argument | None = None,
        bias: Argument | None = None,
        *,
        is_reused: bool,
        order: Shape | None = None,
    ) -> None:
        self._plan = plan = plan_floats(options, x.form, is_reused)
        self.result_dtype = plan.arithmetic.result
        work = FLOAT64 if plan.arithmetic.dot == _DOUBLE else FLOAT32
        self._x, self._call = x, conv_call(plan, x.form, x.gives_torch, None, order)
        self._read_weight, self._read_bias = _reader(weight, work), _reader(bias, work)
        self._activation, self._no_bias = options.activation, zero_bias(plan)
        with np.errstate(over="ignore"):
            self._limits = np.array(options.activation, work.numpy)

    def __call__(self, filters: Filters) -> Convolve:
        method, packing, bias = self._plan.method, self._plan.packing, self._no_bias
        if method is None:
            return self._call.bind(self._x, Constants(reference=self._reference(filters)))
        if (packed := filters.derived.get(packing)) is None:
            packed = filters.derived[packing] = method.pack(self._read_weight(filters.weight))
        if filters.bias is not None:
            bias = bias.copy()
            bias[: method.window.filters] = self._read_bias(filters.bias)
        return self._call.bind(self._x, Constants((packed, bias, self._limits, 0, 0)))

    def _reference(self, filters: Filters) -> Reference:
        # Copies, since `out` may be the memory that holds them.
        weight = real_values(as_operand(filters.weight, "weight")).copy()
        bias = 0 if filters.bias is None else real_values(as_operand(filters.bias, "bias")).copy()

        def reference(geometry: Geometry, x: NDArray[Any], first_image: int) -> NDArray[Any]:
            with np.errstate(invalid="ignore"):
                return (window_sums(geometry, x, weight) + bias).clip(*self._activation)

        return reference


def plan_floats(options: ConvOptions, x: Form, is_reused: bool) -> ConvPlan:
    dtype = real_dtype(x) if x.scaling else x.dtype
    if not dtype.is_float and dtype.bits > 8:
        raise Error(
            f"x must hold floats, integers of at most 8 bits, or int16 if the weights are "
            f"integers, but holds {dtype}. "
            "Cast it first: to float32, or to int8 if its values fit."
        )
    if options.output_scale is not None:
        raise Error(
            f"{option('multipliers' if options.fixed_point else 'output_scale')} needs x and "
            f"weight to be integers of at most 8 bits, or x to be int16, but they are {x.dtype} "
            f"and {options.weight_dtype}. Quantize them, or the result."
        )
    is_double = dtype is FLOAT64 or is_too_long_for_float32(options.window)
    result = dtype if dtype.bits >= 16 else FLOAT32
    arithmetic = Arithmetic(dtype, _DOUBLE if is_double else _SINGLE, result)
    return plan_conv(options.window, x.shape, arithmetic, options.algorithm, is_reused)


def is_too_long_for_float32(window: Window) -> bool:
    """At worst a sum is rounded once for each term of a chunk, for each chunk, and a few more."""
    roundings = CHUNK_WORDS + window.terms / CHUNK_WORDS + 4
    return roundings * FLOAT32.eps / 2 > tolerance(window)


def _reader(argument: Argument | None, dtype: DType) -> Callable[[Any], NDArray[Any]]:
    """What gives an array's real values as a NumPy array of `dtype`."""
    if argument is None or argument.library == "narrowcast" or not _holds(argument.form, dtype):
        return functools.partial(_converted, dtype)
    if argument.library == "numpy":
        return lambda array: array
    # PyTorch's own `numpy()` would forbid resizing the tensor's storage ever after.
    form = argument.form
    memory: Any = ctypes.c_char * form.extent()[1]
    strides = tuple(stride // 8 for stride in form.strides)

    def read(tensor: Any) -> NDArray[Any]:
        (place,) = argument.buffers(tensor)
        buffer = memory.from_address(place) if isinstance(place, int) else place
        return np.ndarray(form.shape, dtype.numpy, buffer, 0, strides)

    return read


def _holds(form: Form, dtype: DType) -> bool:
    return form.dtype is dtype and form.size > 0 and not (form.scaling or form.is_swapped)


def _converted(dtype: DType, array: Any) -> NDArray[Any]:
    operand = as_operand(array, "The weight or bias")
    if not _holds(operand.form, dtype):
        operand = copy(operand, Form.dense(dtype, operand.shape))
    return operand.to_numpy()
