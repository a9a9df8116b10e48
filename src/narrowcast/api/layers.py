"""`quantize_layer`: weights and a bias, quantized together for exact integer sums."""

from typing import Any

import numpy as np

from narrowcast.advice import option
from narrowcast.api.quantizing import quantize
from narrowcast.dtypes import INT32, INT64, dtype
from narrowcast.errors import Error
from narrowcast.layout import Shape
from narrowcast.tensor import Tensor, as_operand
from narrowcast.tensor.inputs import as_number
from narrowcast.tensor.tensor import is_from_torch
from narrowcast.walk.transfer import real_values

# A bias may take half of int32's range, which leaves the other half to the products. With
# int64 too a larger one would do harm, as runtimes take a factor under 2^-32 for zero.
_LARGEST_BIAS_CODE = 2.0**30
# A weight's scale, and its product with the input's, stay well above float32's subnormals.
_SMALLEST_SCALE = 2.0**-100


def quantize_layer(
    weight: Any,
    bias: Any,
    input_scale: Any,
    *,
    axis: int = 0,
    bias_dtype: object = "int32",
) -> tuple[Tensor, Tensor]:
    """int8 weights with a scale for each filter, and the integer bias that goes with them.

    `axis` is the filters', which is 1 in a transposed layer. Its groups follow from the bias.
    `bias_dtype` is int32, or int64, which runtimes take with an int16 input.

    The bias is counted in steps of `input_scale` times its filter's scale. Where a filter is so
    faint that its bias would then overflow, or is all zeros, the bias decides the scale.

    >>> weight, bias = quantize_layer([[[0.5]], [[1e-9]]], [1.0, 4.5], input_scale=0.01)
    >>> weight.codes.ravel(), np.asarray(bias).round(4)
    (array([127,   0], dtype=int8), array([1. , 4.5]))
    """
    step = float(np.float32(as_number("input_scale", input_scale)))
    if not 0 < step < np.inf:
        raise Error(f"input_scale must be a finite float32 above 0, but is {input_scale}.")
    if (codes := dtype(bias_dtype)) not in (INT32, INT64):
        raise Error(f"{option('bias_dtype')} must be int32 or int64, but is {codes}.")
    if axis not in (0, 1):
        raise Error(f"{option('axis')} must be 0, or 1 for a transposed layer, but is {axis!r}.")
    given = Tensor(as_operand(weight, "weight", allows_grad=True))
    biases = real_values(as_operand(bias, "bias", allows_grad=True)).astype(np.float64)
    groups = _groups(given.shape, biases.size) if axis else 1
    each_filter: dict[str, Any] = {"axis": axis}
    if groups > 1:
        each_filter = {"block": (len(given) // groups, 1, *given.shape[2:])}
    alone = quantize(given, "int8", **each_filter)
    by_filter = np.concatenate(
        [np.moveaxis(part, axis, 0) for part in np.split(alone.codes, groups)]
    )
    if biases.shape != by_filter.shape[:1] or not np.isfinite(biases).all():
        raise Error(
            f"bias must have one finite value for each of the {len(by_filter)} filters, but has "
            f"the shape {biases.shape} and {(~np.isfinite(biases)).sum()} that are not finite."
        )
    is_nonzero = by_filter.any(axis=tuple(range(1, alone.ndim)))
    least = np.maximum(abs(biases) / step / _LARGEST_BIAS_CODE, _SMALLEST_SCALE / min(step, 1))
    with np.errstate(over="ignore"):  # `quantize` refuses an infinite scale.
        scales = np.maximum(np.where(is_nonzero, np.ravel(alone.scale), 0), least).astype(
            np.float32
        )
    bias_codes = quantize(biases, INT32, axis=0, scale=step * scales)
    if codes is INT64:
        bias_codes = Tensor.from_codes(
            bias_codes.codes.astype(np.int64), scale=step * scales, axis=0
        )
    bias_codes.gives_torch = is_from_torch(bias)
    return quantize(
        weight, "int8", scale=scales.reshape(alone.scale.shape), **each_filter
    ), bias_codes


def _groups(shape: Shape, filters: int) -> int:
    """Of a transposed weight, which is (C, filters / groups, ...). It is 1 if no number fits."""
    if len(shape) < 2 or not (filters and shape[1]):
        return 1
    groups, rest = divmod(filters, shape[1])
    return 1 if rest or shape[0] % groups else groups
