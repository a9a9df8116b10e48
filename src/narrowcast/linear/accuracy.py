"""The accuracy rule, for a matrix product."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from narrowcast.linear.shapes import ProductShape
from narrowcast.product.accuracy import error_bound, largest_magnitudes
from narrowcast.tensor import as_operand
from narrowcast.tensor.inputs import check_broadcast
from narrowcast.walk.transfer import real_values


def allowed_error(a: Any, b: Any, bias: Any = None) -> NDArray[np.float64]:
    """How far each float32 value of `a @ b + bias` may be from the float64 one.

    That is 2e-5 * (M * sum|b's column| + |bias|), where M is the largest magnitude in a's row.
    The rule applies before a result is rounded to a narrower type.

    >>> allowed_error([[1.0, 0.5]], [[2.0], [-3.0]]).round(6)
    array([[0.0001]])
    """
    left, right, biases = (
        real_values(as_operand(each, name, allows_grad=True))
        for name, each in {"a": a, "b": b, "bias": 0 if bias is None else bias}.items()
    )
    shape = ProductShape.of(left.shape, right.shape)
    check_broadcast("bias", biases.shape, shape.result)
    magnitudes = largest_magnitudes(left)
    weight_sums = np.abs(right, dtype=np.float64).sum(max(right.ndim - 2, 0))
    if left.ndim > 1 and right.ndim > 1:
        magnitudes, weight_sums = magnitudes[..., None], weight_sums[..., None, :]
    return error_bound(magnitudes, weight_sums, biases)
