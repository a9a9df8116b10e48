"""Convolution as its definition reads, in NumPy. It shares no code with the kernels."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from narrowcast.convolution.geometry import Geometry


def window_sums(geometry: Geometry, x: NDArray[Any], weights: NDArray[Any]) -> NDArray[np.float64]:
    """Sum in float64, which is exact for 8-bit integers. `x` and the sums are channels last."""
    window = geometry.window
    by_group = weights.reshape(
        window.groups, window.group_filters, window.group_channels, window.taps
    )
    pixels = (len(x), *geometry.outputs)
    sums = np.zeros((window.groups, np.prod(pixels), window.group_filters))
    with np.errstate(all="ignore"):
        for tap, inputs in enumerate(inputs_by_tap(geometry, x)):
            rows = inputs.reshape(len(sums[0]), window.groups, window.group_channels)
            columns = by_group[..., tap].astype(np.float64).swapaxes(1, 2)
            sums += rows.swapaxes(0, 1) @ columns
    return sums.swapaxes(0, 1).reshape(*pixels, window.filters)


def inputs_by_tap(geometry: Geometry, x: NDArray[Any]) -> Iterator[NDArray[np.float64]]:
    """For each tap, the pixel of channels-last `x` that it meets at every output, or zeros."""
    window = geometry.window
    for tap in itertools.product(*map(range, window.kernel)):
        sources, destinations = [slice(None)], [slice(None)]
        for axis, outputs in enumerate(geometry.outputs):
            stride = window.stride[axis]
            origin = tap[axis] * window.dilation[axis] - geometry.padding[axis][0]
            first = max(0, -(origin // stride))
            stop = max(first, min(outputs, -((origin - geometry.size[axis]) // stride)))
            sources.append(slice(origin + first * stride, origin + stop * stride, stride))
            destinations.append(slice(first, stop))
        inputs = np.zeros((len(x), *geometry.outputs, x.shape[-1]))
        inputs[tuple(destinations)] = x[tuple(sources)]
        yield inputs
