import numpy as np
import pytest

import narrowcast as nc
from tests.convolution.oracle import convolve
from tests.support.memory import fenced

# Channels, filters, size and kernel, and the options.
LAYERS = [
    (8, 16, (33, 33), (3, 3), {"dilation": 12, "padding": 12}),
    (5, 70, (9, 30), (2, 3), {"dilation": (3, 7), "padding": ((4, 0), (9, 5)), "stride": (1, 2)}),
    (8, 16, (3, 3), (3, 3), {"dilation": 6, "padding": 11}),
    (1100, 16, (20,), (3,), {"dilation": 9, "padding": 9}),
    (
        8,
        48,
        (4, 5, 11),
        (2, 1, 4),
        {"dilation": 4, "padding": ((2, 2), (0, 0), (6, 6)), "groups": 2},
    ),
]


def last_in_memory(x):
    return np.moveaxis(fenced(np.moveaxis(x, 1, -1)), -1, 1)


@pytest.mark.parametrize("arrange", [fenced, last_in_memory])
@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
@pytest.mark.parametrize(("channels", "filters", "size", "kernel", "options"), LAYERS)
def test_skipping_the_padding_changes_no_sum(
    set_threads, channels, filters, size, kernel, options, dtype, arrange
):
    """The values are small whole numbers, so float32 is exact too."""
    set_threads(3)
    rng = np.random.default_rng(0)
    x = rng.integers(0, 30, (2, channels, *size))
    weight = rng.integers(-99, 99, (filters, channels // options.get("groups", 1), *kernel))
    bias = rng.integers(-999, 999, filters)
    layer = nc.Conv(weight.astype(np.int8), bias.astype(np.int32), algorithm="direct", **options)
    assert "skipping the padding" in layer.plan(x.shape, dtype).detail
    if dtype is np.uint8:
        result = layer(nc.Tensor.from_codes(arrange(x.astype(dtype)), scale=1, zero_point=9)).codes
    else:
        result = layer(arrange((x - 9).astype(dtype)))
    np.testing.assert_array_equal(result, convolve(x - 9, weight, bias, **options))


def test_padding_times_an_infinite_weight_is_still_nan():
    weight = np.ones((2, 1, 3), np.float32)
    weight[0, 0, 0] = np.inf
    result = nc.conv(
        np.ones((1, 1, 8), np.float32), weight, dilation=4, padding=4, algorithm="direct"
    )
    np.testing.assert_array_equal(result[0], [[np.nan] * 4 + [np.inf] * 4, [2] * 8])
