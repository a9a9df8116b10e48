"""The paired product keeps the accuracy rule. Here it runs on any CPU, chosen or not."""

import numpy as np
import pytest

import narrowcast as nc
from narrowcast.convolution import allowed_error, planner
from narrowcast.convolution.paired import Paired
from narrowcast.jit import settings
from narrowcast.product.pairs import scale_columns


@pytest.fixture(autouse=True)
def always_paired(monkeypatch):
    settings.set_target(None)  # Plans are kept until then.
    monkeypatch.setattr(Paired, "suits", lambda window, dot: True)
    monkeypatch.setattr(planner, "_cheapest", lambda methods, *_: methods[-1])
    yield
    settings.set_target(None)


def normal(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)


def check(x, weight, bias=None, **options):
    options["channel_axis"] = -1
    layer = nc.Conv(weight, bias, **options)
    assert "paired" in layer.plan(x.shape).detail
    result = layer(x)
    exact = nc.conv(x.astype(np.float64), weight, bias, algorithm="reference", **options)
    is_finite = np.isfinite(exact)
    np.testing.assert_array_equal(result[~is_finite], exact[~is_finite])
    errors = np.abs(result[is_finite] - exact[is_finite])
    assert (errors <= allowed_error(x, weight, bias, **options)[is_finite]).all()
    return result


@pytest.mark.parametrize(
    ("channels", "filters", "kernel", "options"),
    [
        (1, 1, 1, {}),
        (48, 64, 1, {}),
        (601, 40, 1, {"stride": 2}),
        (7, 33, 3, {"padding": 1}),
        (17, 32, 2, {"dilation": 3}),
    ],
)
def test_any_shape_of_layer(channels, filters, kernel, options):
    weight = normal(filters, channels, kernel, kernel)
    check(normal(3, 19, 18, channels), weight, normal(filters), **options)


def test_rows_and_filters_of_any_size_do_not_disturb_each_other():
    x, weight, bias = normal(1, 300, 64), normal(32, 64, 1), normal(32)
    x *= np.float32(2) ** np.linspace(-90, 90, 300, dtype=np.float32)[:, None]
    weight *= np.float32(2) ** np.arange(-16, 16, dtype=np.float32)[:, None, None]
    x[0, 5], x[0, 150, 3], x[0, 151, 4], weight[7] = 0, np.inf, np.nan, 0
    check(x, weight)
    np.testing.assert_array_equal(check(x, weight, bias)[0, 5], bias)


def test_equal_terms_whose_roundings_add_up():
    values = np.linspace(1, 2, 200, dtype=np.float32)
    check(np.tile(values[:, None], (1, 1, 4608)), np.tile(values[:32, None, None], (1, 4608, 1)))


@pytest.mark.parametrize("pair", [1e6, np.inf])
def test_weights_that_leave_no_room_go_through_the_direct_product(pair):
    x, weight = normal(1, 20, 3000), normal(32, 3000, 1)
    assert scale_columns(weight[..., 0], 2e-5)
    weight[3, 0], weight[3, 1] = pair, 1e6
    assert scale_columns(weight[..., 0], 2e-5) is None
    check(x, weight)


def test_small_whole_numbers_stay_exact():
    x, weight = (np.rint(4 * each) for each in (normal(1, 50, 100), normal(32, 100, 1)))
    np.testing.assert_array_equal(check(x, weight), x @ weight[..., 0].T)
