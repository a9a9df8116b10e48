import numpy as np
import pytest

import narrowcast as nc
from narrowcast.convolution.geometry import Window
from narrowcast.convolution.winograd import integer_algorithm
from narrowcast.convolution.winograd.integer_algorithm import exact_tiles
from narrowcast.convolution.winograd.integer_matrices import whole_matrices
from narrowcast.convolution.winograd.matrices import Transform
from tests.convolution.oracle import convolve
from tests.support.memory import fenced


@pytest.fixture
def largest_tile(monkeypatch):
    """The cost model would take the smallest for layers this small."""
    monkeypatch.setattr(integer_algorithm, "exact_tiles", lambda *given: exact_tiles(*given)[:1])
    nc.set_num_threads(nc.get_num_threads())  # This forgets the plans.
    yield
    nc.set_num_threads(nc.get_num_threads())


def assert_is_exact(x, weight, zero=0, weight_zero=0, **options):
    bias = np.arange(len(weight)) * 1000 - 5000
    expected = convolve(x.astype(int) - zero, weight.astype(int) - weight_zero, bias, **options)
    inputs = nc.Tensor.from_codes(fenced(x), scale=1, zero_point=zero)
    weights = nc.Tensor.from_codes(weight, scale=1, zero_point=weight_zero)
    result = nc.conv(inputs, weights, bias, algorithm="winograd", **options)
    np.testing.assert_array_equal(result.codes, expected)


@pytest.mark.parametrize("transform", [(4, 3), (2, 3), (4, 2), (3, 4), (4, 3, 2), (4, 5, 2)])
def test_the_matrices_give_a_multiple_of_the_correlation(transform):
    transform = Transform(*transform)
    inputs, filters, outputs, divisor = whole_matrices(transform)
    for output, row in enumerate(outputs):
        expected = divisor * np.eye(transform.taps, transform.inputs, output * transform.stride)
        np.testing.assert_array_equal(np.einsum("p,pt,pi->ti", row, filters, inputs), expected)


def test_sums_are_exact_on_ragged_layers(target, largest_tile):
    rng = np.random.default_rng(0)
    for images, channels, filters, groups in [(1, 1, 16, 1), (2, 37, 13, 1), (3, 6, 32, 2)]:
        x = rng.integers(0, 256, (images, channels, *rng.integers(3, 20, 2)), np.uint8)
        weight = rng.integers(-128, 128, (filters, channels // groups, 3, 3), np.int8)
        assert_is_exact(x, weight, zero=77, padding=((2, 1), (0, 1)), groups=groups)


@pytest.mark.parametrize(
    ("kernel", "stride", "weight_zero"),
    [((3, 3), 2, 0), ((3, 3), 1, 127), ((5,), 1, 0), ((1, 2, 4), 1, 0)],
)
def test_sums_are_exact_with_other_tiles(kernel, stride, weight_zero):
    rng = np.random.default_rng(1)
    x = rng.integers(-128, 128, (2, 9, *[11] * len(kernel)), np.int8)
    weight = rng.choice(np.array([-128, 127, 5], np.int8), (16, 9, *kernel))
    assert_is_exact(x, weight, -3, weight_zero, stride=stride, padding=1)


def test_the_largest_transformed_values_fit(largest_tile):
    """Each image and each filter has the signs that make one position as large as it can be."""
    inputs, filters, *_ = whole_matrices(Transform(4, 3))
    x, weight = (
        np.where(
            [sign * np.outer(a, b) > 0 for a in rows for b in rows for sign in (1, -1)], 127, -128
        )
        for rows in (inputs, filters)
    )
    assert_is_exact(x[:, None].astype(np.int8), weight[:, None].astype(np.int8))


def test_the_longest_sum_is_exact_and_a_longer_one_is_refused(largest_tile):
    x, weight = np.full((1, 3641, 6, 6), -128, np.int8), np.full((16, 3641, 3, 3), -128, np.int8)
    weight[1::2] = 127
    assert exact_tiles(Window.of((16, 3640, 3, 3)), 128)[0][0].outputs == 4
    assert_is_exact(x[:, 1:], weight[:, 1:])
    with pytest.raises(nc.Error, match="might overflow, for 32769 terms"):
        nc.conv(x, weight, algorithm="winograd")


def test_a_dilated_layer_is_refused():
    x, weight = np.ones((1, 2, 8, 8), np.int8), np.ones((2, 2, 3, 3), np.int8)
    with pytest.raises(nc.Error, match="undilated"):
        nc.conv(x, weight, algorithm="winograd", dilation=2)
