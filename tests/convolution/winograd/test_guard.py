"""The accuracy rule on hostile data, for every shape of tile."""

import itertools

import numpy as np
import pytest

import narrowcast as nc
from narrowcast.convolution.winograd import algorithm as method
from narrowcast.jit import settings
from tests.convolution.oracle import assert_keeps_the_rule, convolve, error_bound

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
SPACINGS = "stride", "dilation"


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


def channel_gains(rng, channels):
    """For the inputs and for the weights: products that a running sum tends to round one way."""
    products = np.full(channels, 10 ** rng.uniform(-8, -2) if rng.random() < 0.7 else 1.0)
    strong = np.arange(rng.choice([0, 0, 1, 16]) % channels, channels, rng.choice([16, 64, 999]))
    products[strong] = rng.choice([1, 1, -1], len(strong))
    # Neither side shows the pattern by itself.
    disguise = rng.uniform(rng.choice([0.5, 0.98]), 1, channels) * rng.choice([-1, 1], channels)
    share = rng.choice([0, 0.5, 1])
    return abs(products) ** share * disguise, products / abs(products) ** share / disguise


def mutants(rng, parent, count):
    """The parent first. In the others some values are nudged, scaled or turned round."""
    shape, each = (count, *parent.shape), (count, *[1] * parent.ndim)
    factors = np.exp(rng.standard_normal(shape) * 10 ** rng.uniform(-6, 0.3, each))
    factors *= np.where(rng.random(shape) < 0.15 * rng.integers(2, size=each), -1, 1)
    factors = np.where(rng.random(shape) < rng.random(each), factors, 1)
    factors[0] = 1
    return parent / abs(parent).max() * factors


def climb(rng, kernel, options, channels, steps):
    """The worst error found, as a part of the bound, from one random start.

    Each step tries a batch of images against a layer of filters, and keeps the worst pair.
    """
    options, spacing = options | {"padding": 0}, max(options.get(k, 1) for k in SPACINGS)
    size = [(taps + 2) * spacing + 1 if taps > 1 else 1 for taps in kernel]
    size[1] += 2 * (kernel[0] == 1)
    image = rng.choice([-1, 1], size) * np.exp(rng.choice([0, 1]) * rng.standard_normal(size))
    taps = rng.standard_normal(kernel) ** rng.choice([0, 1, 5])
    gains, worst = np.array(channel_gains(rng, channels)), 0
    for _ in range(steps):
        nudged = gains * np.exp(0.01 * rng.standard_normal() * (abs(gains.prod(0)) < 0.1))
        images, filters = mutants(rng, image, 16), mutants(rng, taps, FILTERS)
        x, weight = (
            (each[:, None] * gain[:, None, None]).astype(np.float32)
            for each, gain in zip((images, filters), nudged, strict=True)
        )
        result = nc.conv(x, weight, algorithm="winograd", **options)
        errors = abs(result - convolve(x, weight, **options)) / error_bound(x, weight, **options)
        assert np.isfinite(errors).all()
        if errors.max() > worst:
            which_image, which_filter, *_ = np.unravel_index(errors.argmax(), errors.shape)
            image, taps = images[which_image], filters[which_filter]
            gains, worst = nudged, errors.max()
    return worst


@pytest.mark.parametrize(
    ("starts", "steps"), [(6, 8), pytest.param(60, 100, marks=pytest.mark.slow)]
)
def test_a_search_over_inputs_and_weights_cannot_break_the_rule(tile, starts, steps):
    rng, counts = np.random.default_rng(starts), itertools.cycle([64, 16, 2, 40, 1, 136])
    assert max(climb(rng, *tile, next(counts), steps) for _ in range(starts)) <= 1


@pytest.mark.parametrize("channels", [16, 64, 200])
def test_faint_channels_after_a_strong_one_are_not_swamped(target, channels):
    rng = np.random.default_rng(channels)
    disguise = rng.uniform(0.5, 1, (channels, 1, 1))
    faintness = np.where(np.arange(channels) == 0, 1, 2.2e-4)[:, None, None]
    x = (rng.standard_normal((2, 1, 32, 32)) * faintness * disguise).astype(np.float32)
    weight = (rng.standard_normal((FILTERS, 1, 3, 3)) * faintness / disguise).astype(np.float32)
    assert_keeps_the_rule(nc.conv(x, weight, algorithm="winograd"), x, weight)


def test_the_relative_error_on_normal_data_is_small(tile):
    (kernel, options), rng = tile, np.random.default_rng(0)
    x = rng.standard_normal((1, 256, SIZE, SIZE), np.float32)
    weight = rng.standard_normal((FILTERS, 256, *kernel), np.float32)
    results = [nc.conv(x, weight, algorithm=name, **options) for name in ("winograd", "direct")]
    expected = convolve(x, weight, **options)
    assert np.linalg.norm(results[0] - expected) <= 5e-6 * np.linalg.norm(expected)
    # What the guard redoes has direct's very bits, so this shows that it doubted little.
    assert (results[0] == results[1]).mean() < 0.3
