"""Float convolution: the input's type decides the sums', and the weights are rounded to match."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from narrowcast.convolution.accuracy import tolerance
from narrowcast.convolution.engine.method import Method
from narrowcast.convolution.geometry import Geometry, Window
from narrowcast.convolution.planner import Arithmetic
from narrowcast.convolution.problem import (
    Arguments,
    Limits,
    Loaded,
    Problem,
    limits_array,
    zero_bias,
)
from narrowcast.convolution.reference import window_sums
from narrowcast.dtypes import FLOAT32, FLOAT64, DType
from narrowcast.errors import Error
from narrowcast.jit import F32, F64
from narrowcast.jit.dot import Dot
from narrowcast.operand.form import Form
from narrowcast.operand.operand import Operand
from narrowcast.product.microkernel import CHUNK_WORDS
from narrowcast.product.workspace import Bytes
from narrowcast.walk.transfer import copy, real_dtype, real_values

_SINGLE, _DOUBLE = Dot.of_floats(F32), Dot.of_floats(F64)


class FloatProblem(Problem):
    def __init__(self, arguments: Arguments, source: Form) -> None:
        dtype = real_dtype(source) if source.scaling else source.dtype
        if not dtype.is_float and dtype.bits > 8:
            raise Error(
                f"x must hold floats, or integers of at most 8 bits, but holds {dtype}. "
                'Cast it first, as with cast(x, "float32") or cast(x, "int8").'
            )
        if arguments.output_scale is not None:
            raise Error(
                "output_scale needs x and weight to be integers of at most 8 bits, but they are "
                f"{source.dtype} and {arguments.weight.dtype}. Quantize them, or the result."
            )
        is_double = dtype is FLOAT64 or _is_too_long_for_float32(arguments.window)
        result = dtype if dtype.bits >= 16 else FLOAT32
        self.arithmetic = Arithmetic(dtype, _DOUBLE if is_double else _SINGLE, result)
        self._arguments, self._work = arguments, FLOAT64 if is_double else FLOAT32

    @property
    def takes_weights_as_they_are(self) -> bool:
        operands = self._arguments.weight, self._arguments.bias
        return all(_is_in(operand, self._work) for operand in operands if operand)

    def weights(self, method: Method) -> NDArray[Any]:
        return _as(self._arguments.weight, self._work)

    def load(self, method: Method, packed: Bytes) -> Loaded:
        bias = self._arguments.bias
        values = _as(bias, self._work) if bias else None
        return load_floats(method, packed, values, self._arguments.activation)

    def reference(self, geometry: Geometry, x: NDArray[Any], first_image: int) -> NDArray[Any]:
        sums = window_sums(geometry, x, real_values(self._arguments.weight))
        if self._arguments.bias:
            with np.errstate(invalid="ignore"):
                sums += real_values(self._arguments.bias)
        return sums.clip(*self._arguments.activation)


def load_floats(
    method: Method, packed: Bytes, bias: NDArray[Any] | None, activation: Limits
) -> Loaded:
    padded = zero_bias(method)
    if bias is not None:
        padded[: len(bias)] = bias
    return packed, padded, limits_array(activation, method.dot.sums.bits), 0, 0


def _is_too_long_for_float32(window: Window) -> bool:
    """At worst a sum is rounded once for each term of a chunk, for each chunk, and a few more."""
    roundings = CHUNK_WORDS + window.terms / CHUNK_WORDS + 4
    return roundings * FLOAT32.eps / 2 > tolerance(window)


def _is_in(operand: Operand, dtype: DType) -> bool:
    return operand.dtype is dtype and not (operand.scaling or operand.form.is_swapped)


def _as(operand: Operand, dtype: DType) -> NDArray[Any]:
    if not _is_in(operand, dtype):
        operand = copy(operand, Form.dense(dtype, operand.shape))
    return operand.to_numpy()
