"""Float convolution: the input's type decides the sums', and the weights are rounded to match."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from narrowcast.convolution.engine.memory import Bytes
from narrowcast.convolution.engine.method import Method
from narrowcast.convolution.geometry import Geometry
from narrowcast.convolution.planner import Arithmetic
from narrowcast.convolution.problem import Arguments, Problem, pack_constants
from narrowcast.convolution.reference import window_sums
from narrowcast.dtypes import FLOAT32, FLOAT64, DType
from narrowcast.elementwise.form import Form
from narrowcast.elementwise.operand import Operand
from narrowcast.elementwise.transfer import copy, real_dtype, real_values
from narrowcast.errors import Error
from narrowcast.jit import F32, F64
from narrowcast.jit.dot import Dot

# Beyond this even the totals of short runs add up to more error than the accuracy rule allows.
_MOST_FLOAT32_TERMS = 1 << 16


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
        is_double = dtype is FLOAT64 or arguments.window.terms > _MOST_FLOAT32_TERMS
        result = dtype if dtype.bits >= 16 else FLOAT32
        self.arithmetic = Arithmetic(dtype, Dot.of_floats(F64 if is_double else F32), result)
        self._arguments, self._work = arguments, FLOAT64 if is_double else FLOAT32

    def readable(self, source: Operand) -> Operand:
        return source

    def weights(self, method: Method) -> NDArray[Any]:
        return _as(self._arguments.weight, self._work)

    def constants(self, method: Method) -> tuple[Bytes, int, int]:
        bias = self._arguments.bias and _as(self._arguments.bias, self._work)
        return pack_constants(method, self._arguments.activation, bias), 0, 0

    def reference(self, geometry: Geometry, x: NDArray[Any], first_image: int) -> NDArray[Any]:
        sums = window_sums(geometry, x, real_values(self._arguments.weight))
        if self._arguments.bias:
            with np.errstate(invalid="ignore"):
                sums += real_values(self._arguments.bias)
        return sums.clip(*self._arguments.activation)


def _as(operand: Operand, dtype: DType) -> NDArray[Any]:
    form = operand.form
    if form.dtype is not dtype or form.scaling or form.is_swapped:
        operand = copy(operand, Form.dense(dtype, form.shape))
    return operand.to_numpy()
