import itertools

import numpy as np
import pytest

import narrowcast as nc
from narrowcast.convolution import allowed_error
from tests.convolution.oracle import (
    FAMILIES,
    Layer,
    assert_keeps_the_rule,
    channels_last,
    convolve,
    error_bound,
    random_layer,
)
from tests.support.memory import fenced
from tests.support.oracle import numpy_type

ALGORITHMS = ("im2col", "direct", "winograd", "reference")


@pytest.mark.parametrize("family", FAMILIES)
def test_every_algorithm_keeps_the_rule_on_random_layers(target, family):
    for seed in range(16):
        rng = np.random.default_rng(seed)
        layer = random_layer(rng, **FAMILIES[family])
        x, weight, bias = layer.floats(rng)
        x = fenced(x, at_end=seed % 3 > 0)
        if seed % 2:
            x = np.moveaxis(fenced(np.moveaxis(x, 1, -1), at_end=seed % 3 > 0), -1, 1)
        limits = (-1, 3) if seed % 5 == 0 else (-np.inf, np.inf)
        for algorithm in nc.Conv(weight, **layer.options).plan(x.shape).algorithms:
            result = nc.conv(
                x, weight, bias, algorithm=algorithm, activation=limits, **layer.options
            )
            assert_keeps_the_rule(result, x, weight, bias, limits, **layer.options)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
class TestFaultsSeenElsewhere:
    def test_same_padding_counts_the_dilation(self, algorithm):
        x, weight = np.ones((1, 1, 22), np.float32), np.ones((1, 1, 3), np.float32)
        result = nc.conv(x, weight, dilation=2, padding="same", algorithm=algorithm)
        assert result[0, 0].tolist() == pytest.approx([2, 2, *[3] * 18, 2, 2], rel=2e-5)

    def test_leftover_tiles_are_right(self, algorithm):
        x, weight = np.ones((1, 8, 22, 6), np.float32), np.ones((1, 8, 3, 3), np.float32)
        result = nc.conv(x, weight, algorithm=algorithm)
        np.testing.assert_allclose(result, np.full((1, 1, 20, 4), 72), 2e-5, strict=False)

    def test_one_nan_touches_nine_outputs_of_each_filter(self, algorithm):
        x, weight, _ = Layer((1, 16, 20, 20), (24, 16, 3, 3), {}).floats(np.random.default_rng(0))
        x[0, 15, 9, 9] = np.nan
        result = nc.conv(x, weight, activation="relu", algorithm=algorithm)
        assert np.isnan(result).sum(axis=(0, 2, 3)).tolist() == [9] * 24

    def test_a_window_of_zeros_gives_exactly_the_bias(self, algorithm):
        x, weight, bias = Layer((1, 16, 20, 20), (24, 16, 3, 3), {}).floats(
            np.random.default_rng(0)
        )
        x[..., 7:10, 5:8] = 0
        assert (nc.conv(x, weight, bias, algorithm=algorithm)[0, :, 7, 5] == bias).all()


def test_a_window_that_lies_in_the_padding_gives_the_bias():
    x, weight = np.ones((1, 2, 3, 3), np.float32), np.ones((1, 2, 1, 1), np.float32)
    expected = np.full((5, 5), 7)
    expected[2, 2] = 9
    assert (nc.conv(x, weight, [7], padding=3, stride=2)[0, 0] == expected).all()


@pytest.mark.parametrize(
    ("channels", "kernel", "groups"), [(512, 3, 1), (70_000, 1, 1), (16, 31, 16), (1, 71, 1)]
)
def test_a_long_sum_of_equal_terms_keeps_the_rule(channels, kernel, groups):
    x = np.full((1, channels, kernel, kernel + 60 * (channels == 1)), 0.7, np.float32)
    weight = np.full((min(channels, 16), channels // groups, kernel, kernel), 0.3, np.float32)
    assert_keeps_the_rule(nc.conv(x, weight, groups=groups), x, weight, groups=groups)


@pytest.mark.parametrize("family", FAMILIES)
def test_float64_is_summed_in_float64(target, family):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        layer = random_layer(rng, **FAMILIES[family])
        x, weight, bias = layer.floats(rng, np.float64)
        result = nc.conv(channels_last(x) if seed % 2 else x, weight, bias, **layer.options)
        expected = convolve(x, weight, bias, **layer.options)
        np.testing.assert_allclose(result, expected, atol=1e-11, strict=True)


@pytest.mark.parametrize("name", ["float16", "bfloat16", "float8_e4m3fn", "uint8"])
@pytest.mark.parametrize("arrange", [np.ascontiguousarray, channels_last])
def test_narrow_types_are_summed_in_float32_and_rounded_once(target, name, arrange):
    x, weight, bias = Layer((2, 20, 9, 11), (21, 20, 3, 3), {}).floats(np.random.default_rng(0))
    narrow = arrange(abs(4 * x).astype(numpy_type(name)))
    layer = nc.Conv(weight.astype(np.float16), bias, padding=1, algorithm="direct")
    expected = layer(narrow.astype(np.float32))
    expected = expected.astype(narrow.dtype) if narrow.itemsize == 2 else expected
    np.testing.assert_array_equal(layer(narrow), expected, strict=True)


@pytest.mark.parametrize("recipe", [{"dtype": "int4", "axis": 0}, {"dtype": "mxfp4", "axis": 1}])
def test_quantized_tensors_count_as_their_real_values(recipe):
    x, weight, bias = Layer((2, 32, 9, 9), (8, 32, 3, 3), {}).floats(np.random.default_rng(0))
    weights, inputs = nc.quantize(weight, **recipe), nc.quantize(x, "mxfp8", axis=1)
    assert_keeps_the_rule(nc.conv(x, weights, bias), x, np.asarray(weights), bias)
    assert_keeps_the_rule(nc.conv(inputs, weights), np.asarray(inputs), np.asarray(weights))


def test_the_gaps_of_a_wide_dilation_take_no_memory():
    x, weight, _ = Layer((1, 4, 5, 5), (8, 4, 3, 3), {}).floats(np.random.default_rng(0))
    result = nc.conv(x, weight, dilation=10**9, padding=10**9)
    assert_keeps_the_rule(result, x, weight[..., 1:2, 1:2])


def test_the_gaps_of_a_wide_stride_take_no_memory():
    x, weight, _ = Layer((1, 32, 8, 8), (32, 1, 3, 3), {}).floats(np.random.default_rng(0))
    result = nc.conv(x, weight, stride=2**31 - 1, groups=32)
    assert_keeps_the_rule(result, x, weight, stride=8, groups=32)


@pytest.mark.parametrize("channels", [2048, 7168])
def test_terms_that_the_running_sum_swallows_keep_the_rule(channels):
    x = np.ones((1, channels, 3, 3), np.float32)
    weight = np.full((16, channels, 3, 3), 0.99 * 2**-32, np.float32)
    weight[:, :256, 0, 0], weight[:, 0, 0, 0] = 0.99 * 2**-24, 1
    assert_keeps_the_rule(nc.conv(x, weight), x, weight)


@pytest.mark.parametrize("threads", [1, 3, 16])
def test_any_split_among_threads_is_right(set_threads, threads):
    set_threads(threads)
    for shape, filters, groups in [
        ((1, 96, 7, 7), 200, 1),
        ((3, 40, 30, 50), 40, 1),
        ((1, 200, 9, 9), 200, 200),
        ((1, 96, 14, 14), 120, 6),
    ]:
        layer = Layer(shape, (filters, shape[1] // groups, 3, 3), {"padding": 1, "groups": groups})
        x, weight, bias = layer.floats(np.random.default_rng(0))
        for algorithm, arranged in itertools.product(ALGORITHMS[:3], (x, channels_last(x))):
            result = nc.conv(arranged, weight, bias, algorithm=algorithm, **layer.options)
            assert_keeps_the_rule(result, x, weight, bias, **layer.options)


def test_the_allowed_error_is_the_rule_and_catches_a_planted_error():
    for seed in range(8):
        rng = np.random.default_rng(seed)
        layer = random_layer(rng)
        arrays = x, weight, bias = layer.floats(rng)
        allowed = allowed_error(
            np.moveaxis(x, 1, -1), weight, bias, channel_axis=-1, **layer.options
        )
        np.testing.assert_allclose(
            np.moveaxis(allowed, -1, 1), error_bound(*arrays, **layer.options)
        )
        result = convolve(*arrays, **layer.options)
        result.flat[0] += 1.01 * allowed.flat[0]
        with pytest.raises(AssertionError):
            assert_keeps_the_rule(result, *arrays, **layer.options)
