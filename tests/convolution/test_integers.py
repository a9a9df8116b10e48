import numpy as np
import pytest

import narrowcast as nc
from narrowcast.convolution import integers
from narrowcast.jit import I8, I32, U8
from narrowcast.jit.dot import Dot
from tests.convolution.oracle import FAMILIES, channels_last, convolve, random_layer
from tests.support.memory import fenced

ALGORITHMS = ("im2col", "direct", "reference")
RULES = ("onnx", "tflite", "tflite_single")


def codes(rng, shape, dtype):
    """A third of them at the ends of the range."""
    limits = np.iinfo(dtype)
    return (
        rng.integers(limits.min - 64, limits.max + 64, shape)
        .clip(limits.min, limits.max)
        .astype(dtype)
    )


def assert_random_layer_is_exact(seed, family):
    rng = np.random.default_rng(seed)
    layer, types = random_layer(rng, **FAMILIES[family]), rng.choice(["int8", "uint8"], 2)
    x, weight = codes(rng, layer.input_shape, types[0]), codes(rng, layer.weight_shape, types[1])
    zero, zeros = codes(rng, 1, types[0])[0], codes(rng, len(weight), types[1])
    if seed % 3:
        zeros[:] = 128 * (types[1] == "uint8")
    bias = rng.integers(-(2**30), 2**30, len(weight))
    centred = x.astype(int) - zero, (weight.T.astype(int) - zeros).T
    expected = convolve(*centred, bias, **layer.options)
    x = np.moveaxis(fenced(np.moveaxis(x, 1, -1)), -1, 1) if seed % 2 else fenced(x)
    inputs = nc.Tensor.from_codes(x, scale=0.5, zero_point=zero)
    scales = np.arange(1, len(weight) + 1, dtype=np.float32)
    weights = nc.Tensor.from_codes(weight, scale=scales, zero_point=zeros, axis=0)
    for algorithm in ALGORITHMS:
        result = nc.conv(inputs, weights, bias, algorithm=algorithm, **layer.options)
        np.testing.assert_array_equal(result.codes, expected.astype(np.int32), strict=True)
        assert (result.axis, result.scale.tolist()) == (1, (scales / 2).tolist())


@pytest.mark.parametrize("family", ["dense", "small groups", "few channels"])
def test_sums_are_exact_on_random_layers(target, family):
    for seed in range(12):
        assert_random_layer_is_exact(seed, family)


@pytest.mark.parametrize("inputs", [U8, I8], ids=["as VNNI", "as ARM"])
def test_sums_are_exact_four_bytes_at_a_time(monkeypatch, inputs):
    """Whatever this CPU has: where it lacks the instruction, plain arithmetic stands in."""
    if integers.Dot.of_bytes(integers.current_target()).inputs.bits == 16:
        monkeypatch.setattr(Dot, "of_bytes", lambda _: Dot(inputs, I8, I32))
    for seed in range(10):
        assert_random_layer_is_exact(seed, "dense")


def test_products_at_the_ends_of_the_range_do_not_saturate(target):
    for x, weight in [(255, 127), (255, -128), (-128, -128), (255, 255)]:
        arrays = [np.full((1, 2, 1), n, np.uint8 if n > 127 else np.int8) for n in (x, weight)]
        result = nc.conv(*arrays)
        assert (result.dtype, result.item()) == (np.int32, 2 * x * weight)
    ones = np.ones((1, 3, 5, 5), np.int8)
    assert nc.conv(ones, ones).item() == 75


@pytest.mark.parametrize("algorithm", ["direct", "reference"])
@pytest.mark.parametrize(
    ("rule", "expected"),
    [("onnx", [1, 2, -2]), ("tflite", [2, 3, -2]), ("tflite_single", [1, 3, -1])],
)
def test_each_rule_rounds_its_own_way(target, algorithm, rule, expected):
    x, weight = np.array([[[5, 10, -6]]], np.int8), np.ones((1, 1, 1), np.int8)
    result = nc.conv(
        x, weight, output_scale=4, output_zero_point=3, requantize=rule, algorithm=algorithm
    )
    assert (result.codes.ravel() - 3).tolist() == expected
    assert (result.dtype.name, result.scale, result.zero_point) == ("int8", 4, 3)


@pytest.mark.parametrize("rule", RULES)
def test_the_kernels_requantize_as_the_reference_does_by_any_factor(target, rule):
    rng, factors = np.random.default_rng(0), 2.0 ** np.arange(-40, 40)
    scales = np.concatenate([factors, factors * rng.uniform(1, 2, 80)]).astype(np.float32)
    weight = nc.Tensor.from_codes(np.ones((160, 1, 1), np.int8), scale=scales, axis=0)
    bias = (
        (rng.integers(-100, 100, 160) / scales).clip(-(2**31) + 200, 2**31 - 200).astype(np.int32)
    )
    x = np.arange(-128, 128, dtype=np.int8).reshape(1, 1, -1)
    options = {"output_scale": 1, "output_zero_point": -7, "requantize": rule}
    direct, reference = (
        nc.conv(x, weight, bias, algorithm=name, **options) for name in ALGORITHMS[1:]
    )
    np.testing.assert_array_equal(direct.codes, reference.codes)
    real = (x + bias[:, None].astype(float)) * scales[:, None]
    assert abs(direct.codes - (real - 7).clip(-128, 127)).max() <= 1


def test_the_activation_is_in_real_values():
    x = nc.Tensor.from_codes(np.array([[[-20, 4, 100]]], np.int8), scale=0.5)
    weight = nc.Tensor.from_codes(np.ones((2, 1, 1), np.int8), scale=[0.25, 1], axis=0)
    expected = [[[0, 0.5, 6], [0, 2, 6]]]
    assert np.asarray(nc.conv(x, weight, activation="relu6")).tolist() == expected
    layer = nc.Conv(weight, activation="relu6", output_scale=0.25, output_zero_point=-100)
    assert np.asarray(layer(x)).tolist() == expected
    constants = layer.requantization(x)
    assert (constants.low.tolist(), constants.high.tolist()) == ([-100] * 2, [-76] * 2)
    assert (constants.multipliers.tolist(), constants.shifts.tolist()) == ([2**30] * 2, [0, 2])


def test_a_layer_follows_each_inputs_scale_and_zero_point():
    layer = nc.Conv(np.ones((1, 1, 2), np.int8), padding=1)
    for scale, zero_point in [(1, 0), (2, 0), (2, 5), (1, 0)]:
        x = nc.Tensor.from_codes(
            np.full((1, 1, 2), 9, np.uint8), scale=scale, zero_point=zero_point
        )
        real = (9 - zero_point) * scale
        assert np.asarray(layer(x)).tolist() == [[[real, 2 * real, real]]]


def test_four_bit_codes_are_exact_on_either_side():
    rng = np.random.default_rng(0)
    x = nc.quantize(rng.standard_normal((2, 5, 7, 7)).astype(np.float32), "uint4")
    weight = nc.quantize(rng.standard_normal((3, 5, 3, 3)).astype(np.float32), "int4", axis=0)
    centred = x.codes.astype(int) - x.zero_point.astype(int)
    sums = nc.conv(x, weight, padding=1)
    assert (sums.codes == convolve(centred, weight.codes.astype(int), padding=1)).all()
    result = nc.conv(x, weight, padding=1, output_scale=2.0, output_zero_point=8)
    assert result.dtype.name == "uint4"
    assert abs(np.asarray(result) - np.asarray(sums).clip(-16, 14)).max() <= 1.001


def test_out_takes_the_codes():
    rng = np.random.default_rng(0)
    x = nc.Tensor.from_codes(channels_last(codes(rng, (1, 8, 5, 5), "uint8")), scale=0.1)
    layer = nc.Conv(codes(rng, (4, 8, 1, 1), "int8"), output_scale=30.0, output_zero_point=128)
    expected, plain = layer(x).codes, np.empty((1, 4, 5, 5), np.uint8)
    scaled = nc.Tensor.zeros(plain.shape, "uint8", scale=30.0, zero_point=128)
    assert (layer(x, out=plain) == expected).all()
    assert (layer(x, out=scaled).codes == expected).all()
    with pytest.raises(nc.Error, match="the result's scale and zero point"):
        layer(x, out=nc.Tensor.zeros(plain.shape, "uint8", scale=30.0))


def test_a_sum_raises_only_if_it_does_not_fit():
    x, weight = np.zeros((2, 70_000, 2), np.uint8), np.full((1, 70_000, 1), 127, np.int8)
    x[1, :66_000, 1] = 255
    assert nc.conv(x, weight)[1].tolist() == [[0, 66_000 * 255 * 127]]
    with pytest.raises(nc.Error, match=r"index \(1, 0, 1\) is 2157410000"):
        nc.conv(x, weight, [20_000_000])


def quantized(shape, **options):
    return nc.quantize(
        np.arange(np.prod(shape), dtype=np.float32).reshape(shape) - 3, "int8", **options
    )


@pytest.mark.parametrize(
    ("x", "weight", "options", "message"),
    [
        ({"axis": 1}, {}, {}, "x must have one scale, but has axis=1"),
        ({"axis": 0}, {}, {}, "x must have one scale, but has axis=0"),
        ({}, {"axis": 1}, {}, "one for each filter, but has axis=1"),
        ({"mode": "range"}, {}, {}, "x's zero point must be an integer"),
        ({}, {}, {"bias": [0.5, 1]}, "bias must be integer codes"),
        ({}, {}, {"bias": [0, 2**31]}, "is 2147483648 at index 1"),
        ({}, {}, {"bias": nc.Tensor.zeros(2, "int32", scale=9)}, "must have the sums' scale"),
        ({}, {}, {"output_scale": 0}, "scale must be a finite float32 above 0"),
        ({}, {}, {"output_scale": 1, "output_zero_point": 200}, "within the range of int8"),
        ({}, {}, {"output_scale": 1, "output_zero_point": 0.5}, "must be an integer"),
        ({}, {}, {"requantize": "floor"}, "one of onnx, tflite, tflite_single"),
        ({}, {}, {"requantize": "tflite"}, "goes with output_scale"),
        ({}, {}, {"algorithm": "winograd", "dilation": 2}, "for integers it takes kernels 2 to 5"),
    ],
)
def test_what_cannot_be_exact_is_refused(x, weight, options, message):
    with pytest.raises(nc.Error, match=message):
        nc.conv(quantized((2, 2, 8), **x), quantized((2, 2, 3), **weight), **options)


def faint_layer(tap):
    """The second filter is all `tap`, beside an ordinary one."""
    weight = np.float32([0.1, tap]).reshape(2, 1, 1, 1) * np.ones((3, 3, 3), np.float32)
    x = np.linspace(0, 255, 75, dtype=np.float32).reshape(1, 3, 5, 5)
    return x, weight


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("bias", [4.5, -0.4, 0, 1e-30])
@pytest.mark.parametrize("tap", [-4e-9, 1e-42, 0])
def test_a_faint_filter_keeps_its_bias(tap, bias, rule):
    (x, weight), biases = faint_layer(tap), np.float32([0.5, bias])
    qx, expected = nc.quantize(x, "uint8"), convolve(x, weight, biases)
    qw, qb = nc.quantize_layer(weight, biases, qx.scale)
    sums = np.asarray(nc.conv(qx, qw, qb))
    np.testing.assert_allclose(sums[:, 0], expected[:, 0], rtol=0.01)
    np.testing.assert_allclose(sums[:, 1], expected[:, 1], rtol=0.01, atol=1e-25)
    layer = nc.Conv(qw, qb, output_scale=0.05, output_zero_point=100, requantize=rule)
    assert layer.plan(x.shape, "uint8").algorithm != "reference"
    np.testing.assert_allclose(np.asarray(layer(qx))[:, 1], expected[:, 1], atol=0.026)


def test_ordinary_filters_are_quantized_as_they_would_be_alone():
    rng = np.random.default_rng(0)
    weight, bias = (rng.standard_normal(shape, np.float32) for shape in [(16, 8, 3), 16])
    (qw, qb), alone = nc.quantize_layer(weight, bias, 0.02), nc.quantize(weight, "int8", axis=0)
    np.testing.assert_array_equal(qw.codes, alone.codes)
    np.testing.assert_array_equal(qw.scale, alone.scale)
    assert abs(qb.codes - bias / (0.02 * alone.scale)).max() < 0.51


@pytest.mark.parametrize(
    ("bias", "scale", "message"),
    [([1, 2, 3], 1, "each of the 2 filters"), ([1, np.nan], 1, "finite"), ([1, 2], 0, "above 0")],
)
def test_a_layer_that_cannot_be_quantized_is_refused(bias, scale, message):
    with pytest.raises(nc.Error, match=message):
        nc.quantize_layer(np.ones((2, 1, 1)), bias, scale)


@pytest.mark.parametrize(("tap", "bias"), [(-4e-9, 4.5), (4e-9, -4.5), (0, 0.4)])
def test_a_bias_that_was_lost_under_its_filters_own_scale_is_refused(tap, bias):
    x, weight = faint_layer(tap)
    qx, qw = nc.quantize(x, "uint8"), nc.quantize(weight, "int8", axis=0)
    steps = qx.scale * qw.scale
    codes = np.rint(np.float64([0.5, bias]) / steps).clip(-(2**31), 2**31 - 1).astype(np.int32)
    with pytest.raises(nc.Error, match=r"bias at index 1 was .*quantize_layer"):
        nc.conv(qx, qw, nc.Tensor.from_codes(codes, scale=steps, axis=0))


def test_a_bias_in_other_steps_is_refused_beside_plain_codes_too():
    x, weight = quantized((2, 2, 8)), quantized((2, 2, 3), axis=0)
    weight, bias = nc.quantize_layer(weight, [0.5, -7], x.scale)
    with pytest.raises(nc.Error, match="must have the sums' scale"):
        nc.conv(x.codes, weight, bias)


@pytest.mark.parametrize(("filters", "groups"), [(96, 1), (32, 2)])
def test_codes_that_are_made_in_registers_are_the_references(target, filters, groups):
    rng = np.random.default_rng(0)
    x = nc.Tensor.from_codes(fenced(codes(rng, (2, 5, 7, 24), "uint8")), scale=1, zero_point=3)
    scales = rng.uniform(0.5, 2, filters).astype(np.float32)
    weight = nc.Tensor.from_codes(
        codes(rng, (filters, 24 // groups, 1, 1), "int8"), scale=scales, axis=0
    )
    options = {"groups": groups, "channel_axis": -1, "output_scale": 700, "output_zero_point": 99}
    direct, reference = (
        nc.conv(x, weight, np.arange(filters) * 300, algorithm=name, **options).codes
        for name in ("direct", "reference")
    )
    np.testing.assert_array_equal(direct, reference)
