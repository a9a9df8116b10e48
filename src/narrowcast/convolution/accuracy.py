"""The accuracy rule: how far a float32 output may be from the float64 one."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from narrowcast.convolution.geometry import Window
from narrowcast.convolution.reference import inputs_by_tap
from narrowcast.product.accuracy import TOLERANCE, error_bound, largest_magnitudes
from narrowcast.tensor import as_operand
from narrowcast.walk.transfer import real_values


def tolerance(window: Window) -> float:
    """The rule's constant."""
    return TOLERANCE if max(window.kernel) <= 3 else 1e-4


def allowed_error(x: Any, weight: Any, bias: Any = None, **options: Any) -> NDArray[np.float64]:
    """For each output, c * (M * sum|w| + |bias|), where M is the largest |x| in its window.

    The options are `stride`, `padding`, `dilation`, `groups` and `channel_axis`, as for `conv`.
    The rule applies before a result is rounded to a narrower type.

    >>> allowed_error([[[1.0, 0, 0, 0]]], [[[2.0, -3]]]).round(6)
    array([[[0.0001, 0.    , 0.    ]]])
    """
    inputs, weights = (real_values(as_operand(each, allows_grad=True)) for each in (x, weight))
    window = Window.of(weights.shape, **options)
    geometry, inputs = window.over(inputs.shape), inputs.transpose(window.axis_order)
    by_group = inputs.reshape(*inputs.shape[:-1], window.groups, window.group_channels)
    magnitudes = np.zeros((geometry.batch, *geometry.outputs, window.groups))
    for pixels in inputs_by_tap(geometry, largest_magnitudes(by_group)):
        np.maximum(magnitudes, pixels, out=magnitudes)
    weight_sums = np.abs(weights, dtype=np.float64).reshape(window.filters, window.terms).sum(1)
    biases = 0 if bias is None else real_values(as_operand(bias, allows_grad=True))
    magnitudes = magnitudes.repeat(window.group_filters, -1)
    bound = error_bound(magnitudes, weight_sums, biases, tolerance(window))
    return bound.transpose(np.argsort(window.axis_order))
