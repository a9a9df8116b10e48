"""int16 activations, and multipliers and shifts that are given, against Python's own integers."""

import pickle

import numpy as np
import pytest

import narrowcast as nc
from tests.convolution.oracle import FAMILIES, channels_last, convolve, random_layer


def rounded_twice(total, multiplier, shift):
    high = ((total << max(shift, 0)) * multiplier + 2**30) >> 31
    whole, rest = divmod(abs(high), 2 ** max(-shift, 0))
    return (whole + (2 * rest >= 2 ** max(-shift, 0))) * (-1 if high < 0 else 1)


def rounded_once(total, multiplier, shift):
    return ((total * multiplier >> (30 - shift)) + 1) >> 1


def reduced(total, multiplier, shift):
    short = (multiplier + 2**15) >> 16 if multiplier < 0x7FFF0000 else 0x7FFF
    return ((total * short >> (14 - shift)) + 1) >> 1


@pytest.mark.parametrize("family", ["dense", "small groups", "few channels"])
def test_int16_sums_are_exact(family):
    rng = np.random.default_rng(0)
    for number in range(12):
        layer = random_layer(rng, **FAMILIES[family])
        x = rng.integers(-(2**15), 2**15, layer.input_shape, np.int16)
        weight = rng.integers(-128, 128, layer.weight_shape, np.int8)
        bias, zero = rng.integers(-(2**45), 2**45, len(weight)), number % 3 * 1234
        codes = channels_last(x) if number % 2 else x
        given = nc.Tensor.from_codes(codes, scale=0.5, zero_point=zero)
        sums = nc.conv(given, weight, bias, **layer.options)
        expected = convolve(x.astype(int) - zero, weight, bias, **layer.options).astype(np.int64)
        np.testing.assert_array_equal(sums.codes, expected, f"{layer}", strict=True)
        assert sums.scale == 0.5


@pytest.mark.parametrize("channels", [511, 512, 5000])
def test_sums_past_int32_run_in_kernels_and_do_not_wrap(channels):
    x = nc.Tensor.from_codes(np.full((1, channels, 3), -(2**15), np.int16), scale=1, zero_point=7)
    layer = nc.Conv(np.full((16, channels, 1), -128, np.int8), padding=1)
    assert layer.plan(x.shape, "int16").algorithm != "reference"
    assert layer(x).codes[0, 5].tolist() == [0, *[channels * 128 * (2**15 + 7)] * 3, 0]


@pytest.mark.parametrize("algorithm", ["direct", "reference"])
@pytest.mark.parametrize(
    ("dtype", "bias_dtype", "rule", "oracle"),
    [
        ("int8", "int32", "tflite", rounded_twice),
        ("int16", "int32", "tflite", rounded_twice),
        ("int16", "int32", "tflite_single", rounded_once),
        ("int16", "int64", "tflite", reduced),
        ("int16", "int64", "tflite_single", reduced),
    ],
)
def test_given_multipliers_and_shifts_are_applied_as_they_are(
    dtype, bias_dtype, rule, oracle, algorithm
):
    rng, limits = np.random.default_rng(1), np.iinfo(dtype)
    shifts = np.arange(-31, 15).repeat(2)
    multipliers = np.resize([2**30, 2**31 - 1, 3 << 20, *rng.integers(2**30, 2**31, 3), 0], 92)
    # The shift sets how many channels count, so that few results saturate.
    is_live = np.arange(2000) < 2.0 ** -(shifts[:, None] + 10)
    weight = (rng.integers(100, 128, (92, 2000)) * is_live).astype(np.int8)
    weight[:, 0] = 1
    x = rng.integers(limits.min, limits.max + 1, (60, 2000), dtype)
    x[:20], x[20:40] = x[:20, :1], x[20:40] >> (limits.bits - 4)
    bias = rng.integers(-3, 4, 92, bias_dtype)
    options = {"multipliers": multipliers, "shifts": shifts, "requantize": rule}
    options |= {"output_zero_point": 5, "activation": (limits.min + 9, limits.max - 2)}
    layer = nc.Conv(weight[..., None], bias, channel_axis=-1, algorithm=algorithm, **options)
    sums = (x.astype(int) @ weight.T + bias).astype(object)
    expected = np.frompyfunc(oracle, 3, 1)(sums, multipliers.astype(object), shifts.astype(object))
    expected = (expected + 5).clip(*options["activation"]).astype(dtype)
    np.testing.assert_array_equal(layer(x[None]).codes[0], expected, strict=True)
    linear = pickle.loads(pickle.dumps(nc.Linear(weight, bias, **options)))
    np.testing.assert_array_equal(linear(x).codes, expected, strict=True)
    np.testing.assert_array_equal(linear.requantization(x).multipliers, multipliers)


@pytest.mark.parametrize("algorithm", ["direct", "reference"])
@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize(
    ("rule", "expected"), [("onnx", [1, 2, -2, 0]), ("tflite_float", [1, 3, -2, -1])]
)
def test_the_float_rules_break_ties_their_own_ways(rule, expected, dtype, algorithm):
    x, weight = np.array([[[5, 10, -6, -2]]], dtype), np.ones((1, 1, 1), np.int8)
    result = nc.conv(x, weight, output_scale=4, requantize=rule, algorithm=algorithm)
    assert result.codes.ravel().tolist() == expected


def test_a_quantized_int16_layer_follows_the_float_one():
    rng = np.random.default_rng(2)
    x, weight, bias = (rng.standard_normal(n, "f4") for n in [(2, 16, 9), (8, 16, 3), 8])
    weight[0], weight[1] = 0, weight[1] * 1e-9
    qx = nc.quantize(x, "int16")
    qw, qb = nc.quantize_layer(weight, bias, qx.scale, bias_dtype="int64")
    assert qb.dtype.name == "int64"
    for options in ({}, {"output_scale": 0.001, "requantize": "tflite"}):
        result = np.asarray(nc.conv(qx, qw, qb, **options))
        np.testing.assert_allclose(result, convolve(x, weight, bias), atol=0.2)
        np.testing.assert_allclose(result[0, :2, 0], bias[:2], atol=0.001)
    sums = nc.Linear(qw[:, :, 0], qb)(qx[:, :, 0])
    np.testing.assert_array_equal(sums.codes, nc.conv(qx, qw[:, :, :1], qb).codes[:, :, 0])


FIXED = {"multipliers": 2**30, "shifts": 0, "requantize": "tflite"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (FIXED | {"shifts": None}, "go together"),
        (FIXED | {"requantize": "onnx"}, "go together"),
        (FIXED | {"multipliers": 2**31}, "from 0 to 2147483647"),
        (FIXED | {"multipliers": 0.5}, "one integer"),
        (FIXED | {"shifts": [1, 2, 3]}, "each of the 2 filters"),
        (FIXED | {"shifts": -32}, "from -31 to 30"),
        (FIXED | {"shifts": 15}, "at most 14"),
        (FIXED | {"activation": "relu6"}, "needs output_scale"),
        ({"bias": [0, 2**47]}, "bias must fit int48"),
        ({"bias": [0, 2**47 - 1]}, "sums must fit int48"),
        ({"algorithm": "winograd"}, "at most 8 bits, but x holds int16"),
    ],
)
def test_what_cannot_be_exact_is_refused(options, message):
    with pytest.raises(nc.Error, match=message):
        nc.conv(np.ones((1, 1, 4), np.int16), np.ones((2, 1, 3), np.int8), **options)
