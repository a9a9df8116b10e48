"""Exact products of integers. A sum that the result's type cannot hold is refused."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from narrowcast.dtypes import BINARY, BOOL, FLOAT32, FLOAT64, INT32, INT64, DType
from narrowcast.errors import Error
from narrowcast.jit import F64
from narrowcast.jit.dot import PAIRS, Dot
from narrowcast.layout import spell_index, unravel
from narrowcast.linear.pieces import multiply
from narrowcast.linear.shapes import ProductShape
from narrowcast.operand.form import Form, Scaling, grid_shape
from narrowcast.operand.operand import Operand
from narrowcast.walk.transfer import real_values

_DOUBLE = Dot.of_floats(F64)
_EXACT_IN_FLOAT64 = 2**53
_DIGIT_BITS = 16
# So many products of two digits, on each of a diagonal's four pairs, add up exactly in float64.
_DIGITS_DEPTH = 1 << 19


def is_exact(a: Form, b: Form) -> bool:
    """Whether the codes can be summed as integers, with any scales applied afterwards."""
    return has_integer_terms(a, len(a.shape) - 1) and has_integer_terms(b, max(len(b.shape) - 2, 0))


def has_integer_terms(side: Form, summed: int) -> bool:
    if not side.dtype.is_integer or side.scaling is None:
        return side.dtype.is_integer or side.dtype in (BOOL, BINARY)
    zero_point, block = side.scaling.zero_point, side.scaling.block[summed]
    is_whole = zero_point is None or zero_point.dtype.is_integer
    return side.dtype.bits <= 16 and is_whole and (block is None or block >= side.shape[summed] > 0)


def sum_dtype(a: Form, b: Form) -> DType:
    return INT32 if max(a.dtype.bits, b.dtype.bits) <= 8 else INT64


def exact_sums(a: Operand, b: Operand, bias: NDArray[Any] | None = None) -> NDArray[Any]:
    """The products of the codes less their zero points, in `sum_dtype`."""
    shape, dtype = ProductShape.of(a.shape, b.shape), sum_dtype(a.form, b.form)
    a, b = _centred(a), _centred(b)
    reach_a, reach_b = _reach(a), _reach(b)
    largest = reach_a * reach_b * shape.depth
    if largest <= INT32.max and max(reach_a, reach_b) < 2**15:
        sums = _product(a, b, PAIRS)
    elif largest <= _EXACT_IN_FLOAT64:
        sums = _product(a, b, _DOUBLE).astype(np.int64)
    else:
        sums = _sums_by_digits(real_values(a), real_values(b), shape)
    if bias is not None:
        estimates = np.add(sums, bias, dtype=np.float64)
        sums = sums.astype(np.int64) + bias.astype(np.int64)
        _check_unwrapped(sums, estimates)
    if sums.dtype.itemsize > dtype.itemsize:
        _refuse((sums < dtype.min) | (sums > dtype.max), sums, dtype)
    return sums.astype(dtype.storage, copy=False)


def sum_scaling(a: Operand, b: Operand) -> Scaling[Operand] | None:
    """The scale of each sum: that of a's row, times that of b's column."""
    if not (a.scaling or b.scaling):
        return None
    shape = ProductShape.of(a.shape, b.shape).result
    rows, columns = _scales(a, len(a.shape) - 1), _scales(b, max(len(b.shape) - 2, 0))
    with np.errstate(over="ignore", under="ignore"):
        scales = np.asarray(np.matmul(rows, columns))
    block = tuple(None if n == 1 else 1 for n in scales.shape)
    return Scaling(block, Operand.of(np.broadcast_to(scales, grid_shape(shape, block))))


def _scales(side: Operand, summed: int) -> NDArray[Any]:
    """A scale for each index of the axes along which they differ."""
    if (scaling := side.scaling) is None:
        return np.ones((1,) * len(side.shape), np.float32)
    scales = real_values(scaling.scale)
    scales = scales * (real_values(scaling.global_scale) if scaling.global_scale else np.float32(1))
    scales = np.broadcast_to(scales, grid_shape(side.shape, scaling.block))
    for axis, block in enumerate(scaling.block):
        if block and axis != summed:
            scales = scales.take(np.arange(side.shape[axis]) // block, axis)
    return scales.astype(np.promote_types(scales.dtype, np.float32))


def _centred(side: Operand) -> Operand:
    """With every scale 1, so that its real values are its codes less their zero points."""
    if (scaling := side.scaling) is None or scaling.zero_point is None:
        return side.scaled(None)
    ones = np.broadcast_to(np.ones((), FLOAT32.storage), scaling.scale.shape)
    return side.scaled(Scaling(scaling.block, Operand.of(ones), scaling.zero_point))


def _reach(side: Operand) -> int:
    """A bound on its magnitudes. The type's own is close enough for bytes."""
    dtype = side.dtype
    if dtype.bits <= 8 or side.scaling:
        return int(dtype.max - dtype.min if side.scaling else max(dtype.max, -dtype.min))
    values = real_values(side)
    return max(int(values.max(initial=0)), -int(values.min(initial=0)))


def _product(a: Operand, b: Operand, dot: Dot) -> NDArray[Any]:
    shape = ProductShape.of(a.shape, b.shape).result
    sums = np.empty(shape, (FLOAT64 if dot.sums.is_float else INT32).storage)
    multiply(a, b, Operand.of(sums), dot)
    return sums


def _sums_by_digits(a: NDArray[Any], b: NDArray[Any], shape: ProductShape) -> NDArray[np.int64]:
    """Long multiplication in base 2^16, each pair of digits in one float64 product."""
    diagonals = np.zeros((7, *shape.result), np.int64)
    for start in range(0, shape.depth, _DIGITS_DEPTH):
        summed = slice(start, start + _DIGITS_DEPTH)
        rights = _digits(b[summed] if b.ndim == 1 else b[..., summed, :])
        for place, left in enumerate(_digits(a[..., summed])):
            for other, right in enumerate(rights):
                diagonals[place + other] += _product(left, right, _DOUBLE).astype(np.int64)
    # From the top down a float64 total is exact until it is too large for the rest to cancel it.
    sums, estimates = np.zeros(shape.result, np.int64), np.zeros(shape.result)
    for diagonal in diagonals[::-1]:
        sums <<= _DIGIT_BITS
        sums += diagonal
        estimates = estimates * 2.0**_DIGIT_BITS + diagonal
    _check_unwrapped(sums, estimates)
    return sums


def _digits(values: NDArray[Any]) -> list[Operand]:
    """From the lowest up. Only the last has a sign."""
    values = values.astype(np.uint64 if values.dtype.kind == "u" else np.int64)
    digits = []
    while values.max(initial=0) >= 1 << _DIGIT_BITS or values.min(initial=0) < -(1 << _DIGIT_BITS):
        digits.append(values & (1 << _DIGIT_BITS) - 1)
        values = values >> _DIGIT_BITS
    return [Operand.of(each.astype(np.float64)) for each in (*digits, values)]


def _check_unwrapped(sums: NDArray[np.int64], estimates: NDArray[np.float64]) -> None:
    _refuse(abs(estimates - sums) > 2.0**62, estimates, INT64)


def _refuse(is_too_large: NDArray[np.bool_], sums: NDArray[Any], dtype: DType) -> None:
    if is_too_large.any():
        index = unravel(int(is_too_large.argmax()), sums.shape)
        place = f"the one at index {spell_index(index)}" if index else "this one"
        wider = "int64" if dtype is INT32 else "float64"
        raise Error(
            f"The sums of this product must fit {dtype}, but {place} is {sums[index]}. "
            f"Cast one side to {wider}."
        )
