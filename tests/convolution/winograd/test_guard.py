"""The accuracy rule on hostile data, for every shape of tile."""

import numpy as np
import pytest

import narrowcast as nc
from narrowcast.convolution.winograd import algorithm as method
from narrowcast.jit import settings
from tests.convolution.oracle import assert_keeps_the_rule, convolve

TILES = {
    "F(4x4, 3x3)": ((3, 3), 0, {}),
    "F(2x2, 3x3)": ((3, 3), 1, {}),
    "F(4x4, 5x5)": ((5, 5), 0, {}),
    "F(2x2, 7x7)": ((7, 7), 0, {}),
    "F(1x6, 1x3)": ((1, 3), 0, {}),
    "F(4x4, 3x3), strided": ((3, 3), 0, {"stride": 2}),
    "F(4x4, 3x3), dilated": ((3, 3), 0, {"dilation": 2}),
}
FILTERS, SIZE = 16, 18


@pytest.fixture(params=TILES)
def tile(request, monkeypatch):
    """A kernel's shape and a layer's options, with Winograd held to one of its tiles."""
    kernel, choice, options = TILES[request.param]
    choices = method.tile_choices
    monkeypatch.setattr(method, "tile_choices", lambda window: [choices(window)[choice]])
    settings.set_target(None)  # Plans are forgotten.
    options = {"padding": 1, **options}
    plan = nc.Conv(np.ones((1, 1, *kernel)), algorithm="winograd", **options).plan((1, 1, 20, 20))
    assert request.param.startswith(plan.detail)
    yield kernel, options
    settings.set_target(None)


def hostile_inputs(rng, channels):
    shape = (1, channels, SIZE, SIZE)
    normal, few = rng.standard_normal(shape), rng.random(shape[2:]) < 0.03
    signs = rng.choice([-1, 1], shape[2:]) * rng.uniform(0.97, 1, shape[2:]) * np.ones(shape)
    for outlier in (10, 1e3, 1e6, 1e20, 1e37, np.inf, np.nan):
        yield np.where(few & (np.arange(channels) == channels - 1)[:, None, None], outlier, normal)
    for ratio in (1, 1.5, 2, 3, 5, 8, 20):
        # Alike in every channel, so that all the terms of a sum round the same way.
        yield signs * np.where(rng.random(shape[2:]) < 0.6, 1, 1 / ratio)
        yield signs * np.where(np.arange(SIZE) % 8 < 4, 1, 1 / ratio)
    yield normal * few
    yield normal * (np.arange(SIZE) > 8)
    yield normal + 1e4
    yield normal * (np.arange(channels) == 0)[:, None, None]
    yield normal * np.exp(3 * rng.standard_normal(shape[2:]))
    yield normal * 1e-25


def hostile_weights(rng, channels, kernel):
    shape = (FILTERS, channels, *kernel)
    normal, taps = rng.standard_normal(shape) / 100, np.prod(kernel)
    live = np.linspace(0, taps - 1, FILTERS).astype(int)
    one_tap = (np.arange(taps) == live[:, None]).reshape(FILTERS, 1, *kernel)
    constant = normal[:, :1, :1, :1] * np.ones(shape)
    alternating = constant * (1 + np.arange(channels) % 2)[:, None, None]
    is_first = (np.arange(channels) == 0)[:, None, None]
    return [
        normal[:, :1] * np.where(is_first, 1, rng.uniform(4e-8, 5e-8, (channels, 1, 1))),
        constant * one_tap * np.where(is_first, 1, 2.0**-12),
        constant * one_tap * np.where(is_first, 1, 2.0**-25 * rng.uniform(0.5, 1, shape)),
        normal,
        abs(normal),
        normal * one_tap,
        abs(normal) * one_tap,
        constant,
        constant * one_tap,
        alternating,
    ]


@pytest.mark.parametrize("channels", [3, 72])
def test_the_rule_holds_on_hostile_data(tile, channels):
    (kernel, options), rng = tile, np.random.default_rng(channels)
    inputs = np.concatenate(list(hostile_inputs(rng, channels))).astype(np.float32)
    for weight in hostile_weights(rng, channels, kernel):
        weight = weight.astype(np.float32)
        result = nc.conv(inputs, weight, algorithm="winograd", **options)
        assert_keeps_the_rule(result, inputs, weight, **options)


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e36])
def test_an_extreme_weight_touches_only_its_own_filter(tile, value):
    (kernel, options), rng = tile, np.random.default_rng(0)
    x = rng.standard_normal((1, 8, SIZE, SIZE), np.float32)
    weight = rng.standard_normal((FILTERS, 8, *kernel), np.float32)
    weight[5, 2, 0, 1] = value
    assert_keeps_the_rule(nc.conv(x, weight, algorithm="winograd", **options), x, weight, **options)


def test_the_relative_error_on_normal_data_is_small(tile):
    (kernel, options), rng = tile, np.random.default_rng(0)
    x = rng.standard_normal((1, 256, SIZE, SIZE), np.float32)
    weight = rng.standard_normal((FILTERS, 256, *kernel), np.float32)
    results = [nc.conv(x, weight, algorithm=name, **options) for name in ("winograd", "direct")]
    expected = convolve(x, weight, **options)
    assert np.linalg.norm(results[0] - expected) <= 5e-6 * np.linalg.norm(expected)
    # What the guard redoes has direct's very bits, so this shows that it doubted little.
    assert (results[0] == results[1]).mean() < 0.3
