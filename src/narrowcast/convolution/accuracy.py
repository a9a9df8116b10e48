"""The accuracy rule: how far a float32 output may be from the float64 one."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from narrowcast.convolution.geometry import Window
from narrowcast.convolution.phases import Transposition, as_filters, filter_shape
from narrowcast.convolution.reference import inputs_by_tap
from narrowcast.product.accuracy import TOLERANCE, error_bound, largest_magnitudes
from narrowcast.tensor import as_operand
from narrowcast.walk.transfer import real_values


def tolerance(window: Window) -> float:
    """The rule's constant."""
    return TOLERANCE if max(window.kernel) <= 3 else 1e-4


def allowed_error(
    x: Any, weight: Any, bias: Any = None, *, transposed: Any = False, **options: Any
) -> NDArray[np.float64]:
    """For each output, c * (M * sum|w| + |bias|), where M is the largest |x| in its window.

    The options are `stride`, `padding`, `dilation`, `groups` and `channel_axis`, as for `conv`.
    If `transposed`, they are those of `conv_transpose`, and w is the taps of the output's phase.
    The rule applies before a result is rounded to a narrower type.

    >>> allowed_error([[[1.0, 0, 0, 0]]], [[[2.0, -3]]]).round(6)
    array([[[0.0001, 0.    , 0.    ]]])
    """
    inputs, weights = (real_values(as_operand(each, allows_grad=True)) for each in (x, weight))
    biases = 0 if bias is None else real_values(as_operand(bias, allows_grad=True))
    if transposed:
        return _transposed_bound(inputs, weights, biases, **options)
    return _bound(Window.of(weights.shape, **options), inputs, weights, biases)


def _transposed_bound(
    inputs: NDArray[Any],
    weights: NDArray[Any],
    biases: ArrayLike,
    output_padding: Any = 0,
    **options: Any,
) -> NDArray[np.float64]:
    window = Window.of(filter_shape(weights.shape, options.get("groups", 1)), **options)
    layer, filters = Transposition.of(window, output_padding), as_filters(weights, window)
    bound = np.empty(layer.output_shape(inputs.shape))
    bound.transpose(window.axis_order)[...] = error_bound(0, 0, biases)
    for phase in layer.phases(inputs.shape):
        read, made = (
            layer.arranged(slice(None), list(map(_as_slice, each)), slice(None))
            for each in (phase.inputs, phase.outputs)
        )
        taps = filters[(slice(None),) * 2 + tuple(map(_as_slice, phase.taps))]
        bound[made] = _bound(phase.window(window), inputs[read], taps, biases)
    return bound


def _as_slice(picks: range) -> slice:
    return slice(picks.start, picks.stop if picks.stop >= 0 else None, picks.step)


def _bound(
    window: Window, inputs: NDArray[Any], weights: NDArray[Any], biases: ArrayLike
) -> NDArray[np.float64]:
    geometry, inputs = window.over(inputs.shape), inputs.transpose(window.axis_order)
    by_group = inputs.reshape(*inputs.shape[:-1], window.groups, window.group_channels)
    magnitudes = np.zeros((geometry.batch, *geometry.outputs, window.groups))
    for pixels in inputs_by_tap(geometry, largest_magnitudes(by_group)):
        np.maximum(magnitudes, pixels, out=magnitudes)
    weight_sums = np.abs(weights, dtype=np.float64).reshape(window.filters, window.terms).sum(1)
    magnitudes = magnitudes.repeat(window.group_filters, -1)
    bound = error_bound(magnitudes, weight_sums, biases, tolerance(window))
    return bound.transpose(np.argsort(window.axis_order))
