"""The first pass in float32 changes no figure. An array as `atol` turns that pass off."""

import numpy as np
import pytest

import narrowcast as nc

SHAPE = 96, 500
FIGURES = "mismatches", "worst_index", "max_abs", "max_rel", "max_ulp", "rmse", "cosine"
SIDES = {
    "float32": lambda x: x,
    "float16": lambda x: nc.cast(x, "float16"),
    "uint8": lambda x: nc.quantize(np.nan_to_num(x, posinf=0), "uint8", axis=0),
    "mxfp4": lambda x: nc.quantize(np.nan_to_num(x, posinf=0), "mxfp4"),
}


def pairs():
    """Expected values, and those that the actual side is made from."""
    random = np.random.default_rng(1)
    x, noise = random.standard_normal((2, *SHAPE), np.float32)
    tied = nc.cast(nc.cast(x, "bfloat16"), "float32")
    yield x, x
    yield tied, tied
    yield tied, np.nextafter(tied, 0)
    yield x, x + noise / 100
    yield x * (noise > 0), x + np.where(noise > 2, noise, 0)
    yield x * 1e-41, (x + noise / 100) * 1e-41
    yield np.where(noise > 3.5, np.inf, x), np.where(noise > 3.7, np.inf, x)


def assert_screen_changes_nothing(actual, expected):
    for rtol, atol, ulps in ((0.01, 0.001, None), (9, 9, None), (0, 0, 0.5), (0, 0.002, 0.3)):
        found, wanted = (
            nc.compare(actual, expected, rtol=rtol, atol=limit, ulps=ulps)
            for limit in (float(atol), np.full(1, atol, np.float64))
        )
        np.testing.assert_equal(figures(found), figures(wanted))


def figures(found):
    return {name: getattr(found, name) for name in FIGURES} | {"all": found._findings[:-1]}


@pytest.mark.parametrize("side", SIDES)
def test_every_figure_is_that_of_the_exact_pass(side):
    for expected, source in pairs():
        assert_screen_changes_nothing(SIDES[side](source), expected)


def test_a_value_just_under_the_first_midpoint_is_not_taken_for_a_tie(target):
    x = np.resize(np.float32([6, 1.25, 0.25, 0.5]), (1024, 32))
    codes = nc.quantize(x, "mxfp4")
    assert nc.compare(codes, x).max_ulp == 0.5
    x[-1, 3] = np.nextafter(np.float32(0.25), 0)
    found = nc.compare(codes, x)
    assert (found.mismatches, found.worst_index) == (1, (1023, 3))
