"""`quantize_layer`: weights and a bias, quantized together for exact integer sums."""

from typing import Any

import numpy as np

from narrowcast.api.quantizing import quantize
from narrowcast.errors import Error
from narrowcast.tensor import Tensor, as_operand
from narrowcast.tensor.inputs import as_number
from narrowcast.tensor.tensor import is_from_torch
from narrowcast.walk.transfer import real_values

# A bias may take half of int32's range, which leaves the other half to the products.
_LARGEST_BIAS_CODE = 2.0**30
# A weight's scale, and its product with the input's, stay well above float32's subnormals.
_SMALLEST_SCALE = 2.0**-100


def quantize_layer(weight: Any, bias: Any, input_scale: Any) -> tuple[Tensor, Tensor]:
    """int8 weights with a scale for each filter, and the int32 bias that goes with them.

    The bias is counted in steps of `input_scale` times its filter's scale. Where a filter is so
    faint that its bias would then overflow, or is all zeros, the bias decides the scale.

    >>> weight, bias = quantize_layer([[[0.5]], [[1e-9]]], [1.0, 4.5], input_scale=0.01)
    >>> weight.codes.ravel(), np.asarray(bias).round(4)
    (array([127,   0], dtype=int8), array([1. , 4.5]))
    """
    step = float(np.float32(as_number("input_scale", input_scale)))
    if not 0 < step < np.inf:
        raise Error(f"input_scale must be a finite float32 above 0, but is {input_scale}.")
    alone = quantize(Tensor(as_operand(weight, "weight", allows_grad=True)), "int8", axis=0)
    biases = real_values(as_operand(bias, "bias", allows_grad=True)).astype(np.float64)
    if biases.shape != alone.shape[:1] or not np.isfinite(biases).all():
        raise Error(
            f"bias must have one finite value for each of the {len(alone)} filters, but has the "
            f"shape {biases.shape} and {(~np.isfinite(biases)).sum()} that are not finite."
        )
    is_nonzero = alone.codes.any(axis=tuple(range(1, alone.ndim)))
    least = np.maximum(abs(biases) / step / _LARGEST_BIAS_CODE, _SMALLEST_SCALE / min(step, 1))
    with np.errstate(over="ignore"):  # `quantize` refuses an infinite scale.
        scales = np.maximum(np.where(is_nonzero, np.asarray(alone.scale), 0), least).astype(
            np.float32
        )
    bias_codes = quantize(biases, "int32", axis=0, scale=step * scales)
    bias_codes.gives_torch = is_from_torch(bias)
    return quantize(weight, "int8", axis=0, scale=scales), bias_codes
