"""Convolution by its definition, and random layers to try it on. Nothing here uses narrowcast."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

# Keywords for `random_layer` that between them reach every method.
FAMILIES = {
    "dense": {},
    "small groups": {"groups": (3, 8, 12, 32), "channels": (1, 1, 2), "filters": (1, 1, 2, 4)},
    "few channels": {"groups": (1, 2, 3), "channels": (1,), "filters": (1,), "strides": (1,)},
    "tiled": {"kernels": (1, 2, 3, 3, 4, 5, 7), "strides": (1, 1, 1, 2), "dilations": (1, 1, 1, 2)},
}


def windows(x, kernel, stride=1, padding=0, dilation=1, groups=1):
    """The inputs of every output, with the axes (batch, group, channel, *outputs, *kernel)."""
    rank = len(kernel)
    stride, dilation = (np.broadcast_to(each, rank) for each in (stride, dilation))
    pads = np.broadcast_to(padding, (rank, 2))
    padded = np.pad(x, [(0, 0), (0, 0), *pads])
    reach = (np.array(kernel) - 1) * dilation + 1
    view = sliding_window_view(padded, tuple(reach), axis=tuple(range(2, 2 + rank)))
    view = view[(..., *(slice(None, None, step) for step in (*stride, *dilation)))]
    return view.reshape(len(x), groups, x.shape[1] // groups, *view.shape[2:])


def convolve(x, weight, bias=None, **options):
    """In float64, which is exact for 8-bit integers. `padding` is a number or a list of pairs."""
    x, weight = np.asarray(x, np.float64), np.asarray(weight, np.float64)
    rank, groups = x.ndim - 2, options.get("groups", 1)
    view = windows(x, weight.shape[2:], **options)
    summed = [1, *range(2 + rank, 2 + 2 * rank)], range(1, 2 + rank)
    with np.errstate(all="ignore"):
        parts = [
            np.tensordot(view[:, group], filters, summed)
            for group, filters in enumerate(np.split(weight, groups))
        ]
        sums = np.concatenate(parts, axis=-1) + (0 if bias is None else np.asarray(bias, float))
    return np.moveaxis(sums, -1, 1)


def error_bound(x, weight, bias=None, **options):
    x, weight = np.abs(np.asarray(x, np.float64)), np.abs(np.asarray(weight, np.float64))
    rank, filters = x.ndim - 2, len(weight)
    peaks = windows(x, weight.shape[2:], **options).max(axis=(2, *range(-rank, 0)))
    peaks = peaks.repeat(filters // peaks.shape[1], axis=1)
    shape = (filters, *[1] * rank)
    bound = peaks * weight.reshape(filters, -1).sum(axis=1).reshape(shape)
    if bias is not None:
        bound += np.abs(np.asarray(bias, np.float64)).reshape(shape)
    return bound * (2e-5 if max(weight.shape[2:]) <= 3 else 1e-4)


def assert_keeps_the_rule(result, x, weight, bias=None, limits=(-np.inf, np.inf), **options):
    expected = convolve(x, weight, bias, **options).clip(*limits)
    result, is_finite = np.asarray(result, np.float64), np.isfinite(expected)
    assert result.shape == expected.shape
    np.testing.assert_array_equal(result[~is_finite], expected[~is_finite])
    with np.errstate(invalid="ignore"):
        excess = np.abs(result - expected) - error_bound(x, weight, bias, **options)
    excess = np.where(is_finite & (result != expected), excess, 0)
    assert excess.max() <= 0, f"at {np.unravel_index(excess.argmax(), excess.shape)}"


def channels_last(x):
    """The same shape and values, with the channels innermost in memory."""
    return np.moveaxis(np.ascontiguousarray(np.moveaxis(x, 1, -1)), -1, 1)


@dataclass
class Layer:
    input_shape: tuple
    weight_shape: tuple
    options: dict

    def floats(self, rng, dtype=np.float32):
        shapes = self.input_shape, self.weight_shape, self.weight_shape[:1]
        return [rng.standard_normal(shape).astype(dtype) for shape in shapes]


def random_layer(
    rng,
    *,
    rank=None,
    kernels=(1, 2, 3, 3, 5),
    strides=(1, 1, 2, 3),
    dilations=(1, 1, 1, 2, 7),
    groups=(1, 1, 1, 2, 3),
    channels=(1, 3, 8, 16, 21, 48),
    filters=(1, 5, 16, 24, 40, 64),
):
    rank = rank or rng.integers(1, 4)
    kernel, stride, dilation = (rng.choice(each, rank) for each in (kernels, strides, dilations))
    padding = rng.integers(0, 4, (rank, 2)) * rng.integers(0, 2)
    least = np.maximum((kernel - 1) * dilation + 1 - padding.sum(axis=1), 1)
    size = least + rng.integers(0, [70, 20, 6][rank - 1], rank)
    groups, channels, filters = (int(rng.choice(each)) for each in (groups, channels, filters))
    options = {
        "stride": stride.tolist(),
        "padding": padding.tolist(),
        "dilation": dilation.tolist(),
    }
    return Layer(
        (int(rng.integers(1, 4)), groups * channels, *size.tolist()),
        (groups * filters, channels, *kernel.tolist()),
        options | {"groups": groups},
    )
