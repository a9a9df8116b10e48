"""Layers of up to four filters. Here they take their own path on any CPU, chosen or not."""

import numpy as np
import pytest

import narrowcast as nc
from narrowcast.convolution import allowed_error, planner
from narrowcast.convolution.few_filters import FewFilters
from narrowcast.jit import settings
from tests.support.memory import fenced


@pytest.fixture(autouse=True)
def always_few_filters(monkeypatch):
    settings.set_target(None)  # Plans are kept until then.
    monkeypatch.setattr(
        planner, "_cheapest", lambda methods, *_: next(m for m in methods if type(m) is FewFilters)
    )
    yield
    settings.set_target(None)


def normal(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)


def check(x, weight, activation=None, **options):
    bias, given = normal(len(weight)), {"activation": activation, **options}
    exact = nc.conv(x.astype(np.float64), weight, bias, algorithm="reference", **given)
    out = fenced(np.zeros(exact.shape, np.float32), at_end=True)
    nc.conv(fenced(x, at_end=True), weight, bias, out=out, **given)
    assert (abs(out - exact) <= allowed_error(x, weight, bias, **options)).all()


def test_on_every_target(target):
    check(normal(2, 19, 18, 12), normal(3, 12, 1, 1), "relu", channel_axis=-1)


@pytest.mark.parametrize(
    ("channels", "filters", "kernel", "options"),
    [(4, 1, 3, {"padding": 1}), (600, 2, 1, {"stride": 2}), (40, 4, 3, {"dilation": 2})],
)
def test_any_shape_of_layer_in_either_order(channels, filters, kernel, options):
    weight = normal(filters, channels, kernel, kernel)
    check(normal(2, channels, 19, 18), weight, **options)
    check(normal(2, 19, 18, channels), weight, channel_axis=-1, **options)


def test_an_infinite_input_reaches_only_its_own_outputs():
    x, weight = np.ones((1, 9, 8), np.float16), np.ones((3, 8, 1), np.float32)
    x[0, 4, 5] = np.inf
    assert nc.conv(x, weight, channel_axis=-1)[0].T.tolist() == [[8] * 4 + [np.inf] + [8] * 4] * 3
