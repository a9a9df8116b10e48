"""Transposed convolution, against PyTorch in float64, which is exact for these integers."""

import pickle

import numpy as np
import pytest

import narrowcast as nc
from narrowcast.convolution import allowed_error
from tests.convolution.oracle import channels_last

torch = pytest.importorskip("torch")


def random_layer(rng):
    rank, groups = int(rng.integers(1, 4)), int(rng.choice([1, 1, 2, 8]))
    most = 5 if rank < 3 else 3
    kernel, stride, size = rng.integers(1, most, (3, rank))
    dilation, (channels, filters) = rng.choice([1, 1, 2, 3], rank), rng.choice([1, 3, 16], 2)
    extra = rng.integers(0, np.maximum(stride, dilation))
    whole = (size - 1) * stride + (kernel - 1) * dilation + 1 + extra
    options = {"stride": stride, "dilation": dilation, "output_padding": extra}
    options["padding"] = rng.integers(0, (whole + 1) // 2)
    shapes = (2, groups * channels, *size), (groups * channels, filters, *kernel), groups * filters
    return shapes, {name: each.tolist() for name, each in options.items()} | {"groups": groups}


def pytorch(x, weight, bias=None, **options):
    arrays = [
        torch.tensor(np.asarray(each, float)) for each in (x, weight, bias) if each is not None
    ]
    return getattr(torch.nn.functional, f"conv_transpose{x.ndim - 2}d")(*arrays, **options).numpy()


def test_floats_keep_the_accuracy_rule():
    rng = np.random.default_rng(0)
    for number in range(40):
        shapes, options = random_layer(rng)
        x, weight, bias = (rng.standard_normal(shape, np.float32) for shape in shapes)
        x.flat[0] = 1e6
        given = channels_last(x) if number % 2 else x
        result = nc.conv_transpose(given, weight, bias, activation=(-1, None), **options)
        expected = pytorch(x, weight, bias, **options).clip(-1)
        allowed = allowed_error(x, weight, bias, transposed=True, **options)
        assert (result.dtype, result.shape) == (np.float32, expected.shape)
        assert (abs(result - expected) <= allowed).all(), (shapes, options)
        least = 2e-5 * pytorch(abs(x), abs(weight), abs(bias), **options)
        assert (allowed >= 0.999 * least).all()


@pytest.mark.parametrize("channel_axis", [1, -1])
def test_layers_of_few_filters_put_each_phase_in_its_place(channel_axis):
    rng = np.random.default_rng(5)
    for _ in range(30):
        stride, taps, size = rng.integers(1, 4, (3, 2))
        shapes = (2, 5, *size), (5, 3, *stride * taps), 3
        x, weight, bias = (rng.integers(-9, 9, shape).astype(np.float32) for shape in shapes)
        padding = rng.integers(0, ((size - 1 + taps) * stride + 1) // 2)
        options = {"stride": stride.tolist(), "padding": padding.tolist()}
        layer = nc.ConvTranspose(
            weight, bias, channel_axis=channel_axis, algorithm="direct", **options
        )
        result = np.moveaxis(layer(np.moveaxis(x, 1, channel_axis).copy()), channel_axis, 1)
        np.testing.assert_array_equal(result, pytorch(x, weight, bias, **options), f"{options}")


def test_one_pixel_spreads_into_the_whole_kernel():
    rng = np.random.default_rng(6)
    shapes = (3, 10, 1, 1), (10, 21, 4, 5), 21
    x, weight, bias = (rng.integers(-9, 9, shape).astype(np.float32) for shape in shapes)
    expected = pytorch(x, weight, bias, padding=(0, 1))
    assert np.array_equal(nc.conv_transpose(x, weight, bias, padding=(0, 1)), expected)
    result = nc.conv_transpose(np.moveaxis(x, 1, -1), weight, bias, padding=(0, 1), channel_axis=-1)
    assert np.array_equal(np.moveaxis(result, -1, 1), expected)


def test_the_allowed_error_counts_only_what_reaches_an_output():
    allowed = allowed_error([[[1.0, 100]]], [[[2.0, -3]]], [0.5], transposed=True, stride=3)
    np.testing.assert_allclose(allowed.ravel() / 2e-5, [2.5, 3.5, 0.5, 200.5, 300.5])


@pytest.mark.parametrize("dtype", ["uint8", "int16"])
def test_integer_sums_are_exact(dtype):
    rng, limits = np.random.default_rng(1), np.iinfo(dtype)
    for _ in range(20):
        (x_shape, weight_shape, filters), options = random_layer(rng)
        x = rng.integers(limits.min, limits.max + 1, x_shape, dtype)
        weight, bias = (
            rng.integers(-128, 128, weight_shape, np.int8),
            rng.integers(-99, 99, filters),
        )
        given = nc.Tensor.from_codes(np.moveaxis(x, 1, -1).copy(), scale=0.5, zero_point=100)
        sums = nc.ConvTranspose(weight, bias, channel_axis=-1, **options)(given)
        expected = pytorch(x.astype(int) - 100, weight, bias, **options)
        np.testing.assert_array_equal(np.moveaxis(sums.codes, -1, 1), expected, f"{options}")
        assert sums.scale == 0.5


@pytest.mark.parametrize(
    ("filters", "groups", "scales"),
    [(3, 1, {"axis": 1}), (3, 2, {"axis": 1}), (1, 4, {"axis": 0}), (3, 2, {})],
)
def test_each_filter_keeps_its_scale(filters, groups, scales):
    rng, options = np.random.default_rng(2), {"stride": 2, "groups": groups}
    x = nc.quantize(rng.standard_normal((1, 4, 5), np.float32), "uint8")
    weight = nc.quantize(rng.standard_normal((4, filters, 3), np.float32), "uint4", **scales)
    layer = pickle.loads(pickle.dumps(nc.ConvTranspose(weight, **options)))
    for given in (x, np.asarray(x)):
        np.testing.assert_allclose(layer(given), pytorch(x, weight, **options), atol=1e-5)


def test_other_scales_serve_floats_and_are_refused_for_integers():
    weight = nc.quantize(np.arange(12, dtype=np.float32).reshape(2, 2, 3), "int8", axis=0)
    x, layer = np.ones((1, 2, 2), np.int8), nc.ConvTranspose(weight)
    np.testing.assert_allclose(layer(x.astype("f4")), pytorch(x, weight), atol=1e-5)
    with pytest.raises(nc.Error, match=r"one for each filter \(axis=1\)"):
        layer(x)


def test_a_quantized_layer_follows_the_float_one():
    rng = np.random.default_rng(3)
    x, weight, bias = (rng.standard_normal(n, np.float32) for n in [(1, 5, 4), (5, 3, 2), 3])
    qx = nc.quantize(x, "int8")
    qw, qb = nc.quantize_layer(weight, bias, qx.scale, axis=1)
    layer = nc.ConvTranspose(qw, qb, stride=3, output_scale=0.1, requantize="tflite")
    np.testing.assert_allclose(layer(qx), pytorch(x, weight, bias, stride=3), atol=0.2)
    assert layer.requantization(qx).multipliers.shape == (3,)


@pytest.mark.parametrize("dtype", ["float16", "int8"])
def test_wide_planar_results_equal_channels_last_ones(dtype):
    rng = np.random.default_rng(4)
    x, weight = (rng.integers(-5, 6, n).astype(dtype) for n in [(2, 5, 3, 37), (5, 21, 3, 4)])
    options = {"multipliers": 2**30, "shifts": np.arange(21) % 3 - 2, "requantize": "tflite"}
    layer = nc.ConvTranspose(weight, stride=(2, 3), **options if dtype == "int8" else {})
    np.testing.assert_array_equal(layer(x), layer(channels_last(x)))


def test_a_nan_touches_only_the_outputs_that_it_reaches():
    x, weight = np.ones((1, 16, 8, 8), np.float32), np.ones((16, 3, 3, 4), np.float32)
    x[0, 3, 4, 5] = np.nan
    result = nc.conv_transpose(x, weight, stride=2, padding=1)
    np.testing.assert_array_equal(result, pytorch(x, weight, stride=2, padding=1))


def test_out_may_be_strided_and_may_overlap_x():
    memory, weight = np.arange(48, dtype=np.float32).reshape(1, 2, 24), np.ones((2, 2, 2), "f4")
    x, out = memory[..., :6], memory[..., ::2]
    expected = pytorch(x, weight, stride=2)
    assert nc.conv_transpose(x, weight, stride=2, out=out) is out
    np.testing.assert_array_equal(out, expected)


def test_a_pytorch_module_gives_its_parameters_and_gets_a_tensor_of_its_own_order():
    module = torch.nn.ConvTranspose2d(4, 6, 4, 2, 1)
    layer = nc.ConvTranspose(module.weight, module.bias, stride=2, padding=1)
    for order in (torch.contiguous_format, torch.channels_last):
        x = torch.linspace(-1, 1, 120).reshape(2, 4, 3, 5).contiguous(memory_format=order)
        torch.testing.assert_close(layer(x), module(x).detach(), check_stride=True)
    assert layer(x[:0]).shape == layer.output_shape((0, 4, 3, 5)) == (0, 6, 6, 10)


def test_a_long_stride_costs_no_more_than_its_outputs():
    result = nc.conv_transpose([[[1.0, 2.0]]], [[[3.0]]], [0.5], stride=10**6)
    assert (result[0, 0, 0], result[0, 0, -1], result.sum()) == (3.5, 6.5, 500_009.5)


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((1, 3, 5), {}, r"shape \(2, 3, 2\), x must have 3 axes and 2 channels"),
        ((1, 5, 2), {}, "channel_axis=-1"),
        ((1, 2, 0), {}, "at least one pixel"),
        ((1, 2, 5), {"padding": 3}, "cuts them all off"),
        ((1, 2, 5), {"stride": 2, "output_padding": 2}, "less than the stride"),
        ((1, 2, 5), {"stride": 2, "algorithm": "winograd"}, "one of this layer's phases"),
        ((1, 2, 5), {"groups": 3}, "divide the 2 channels"),
        ((1, 2, 5), {"bias": [1.0, 2.0]}, r"the shape \(3,\)"),
    ],
)
def test_what_does_not_fit_is_refused(shape, options, message):
    with pytest.raises(nc.Error, match=message):
        nc.conv_transpose(np.ones(shape), np.ones((2, 3, 2)), **options)


@pytest.mark.parametrize(("groups", "filters"), [(2, 3), (4, 1), (4, 2)])
def test_each_filter_of_a_grouped_layer_gets_its_own_scale(groups, filters):
    rng = np.random.default_rng(3)
    shapes = (1, 4, 5), (4, filters, 2), groups * filters
    x, weight, bias = (rng.standard_normal(n, np.float32) for n in shapes)
    weight[: 4 // groups, 0] *= 1e-9
    qx = nc.quantize(x, "int8")
    qw, qb = nc.quantize_layer(weight, bias, qx.scale, axis=1)
    assert len(np.unique(qw.scale)) == len(bias)
    result = nc.conv_transpose(qx, qw, qb, stride=2, groups=groups)
    assert result.dtype.name == "int32"
    expected = pytorch(x, weight, bias, stride=2, groups=groups)
    np.testing.assert_allclose(result, expected, atol=0.08)
