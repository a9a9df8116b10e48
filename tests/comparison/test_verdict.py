"""Which elements pass, which is the worst, and what the report says."""

import itertools
import math
import re

import ml_dtypes
import numpy as np
import pytest

import narrowcast as nc
from tests.support import oracle

NAN, INF = math.nan, math.inf
VALUES = np.random.default_rng(0).normal(size=(40, 96)).astype(np.float32)


def test_an_element_passes_by_the_rule_of_allclose():
    rng = np.random.default_rng(1)
    actual = np.float32(VALUES + rng.normal(0, 1e-3, VALUES.shape))
    for rtol, atol in ((1e-3, 1e-4), (1e-3, None), (None, 1e-3)):
        is_close = np.isclose(np.float64(actual), np.float64(VALUES), rtol or 0, atol or 0)
        found = nc.compare(actual, VALUES, rtol=rtol, atol=atol)
        assert found.mismatches == np.count_nonzero(~is_close)
        errors = np.where(is_close, 0, abs(np.float64(actual) - VALUES))
        assert found.worst_index == np.unravel_index(errors.argmax(), errors.shape)


def test_the_limit_itself_passes_and_rtol_is_of_expected():
    assert nc.compare([3.0], [2.0], rtol=0.25, atol=0.5).ok
    assert not nc.compare([math.nextafter(3, 4)], [2.0], rtol=0.25, atol=0.5).ok
    assert nc.compare([1.0], [2.0], rtol=0.5).ok
    assert not nc.compare([2.0], [1.0], rtol=0.5).ok


def test_a_difference_that_overflows_is_still_judged():
    assert nc.compare([1.5e308], [-1.5e308], rtol=2).ok
    assert not nc.compare([1.5e308], [-1.5e308], rtol=1.9).ok


def test_integers_compare_exactly_to_64_bits():
    first, second = np.int64([2**62 + 1]), np.int64([2**62])
    assert not nc.compare(first, second).ok
    assert not nc.compare(first, np.int64([0]), atol=2**62).ok
    assert nc.compare(first, np.int64([0]), atol=2**62 + 1).ok
    assert not nc.compare(np.int64([-1]), np.uint64([2**64 - 1])).ok
    assert not nc.compare(first, second.astype(np.float64), atol=0).ok
    assert nc.compare(first, second.astype(np.float64)).ok


@pytest.mark.parametrize(
    "dtype", ["float16", "bfloat16", "float8_e4m3fn", "float4_e2m1fn", "float8_e8m0fnu"]
)
def test_by_default_only_the_nearest_value_of_the_coarser_type_passes(dtype):
    ladder = np.unique(oracle.as_float64(oracle.every_value(dtype)))
    ladder = ladder[np.isfinite(ladder)]
    lower, upper = (part.astype(oracle.numpy_type(dtype)) for part in (ladder[:-1], ladder[1:]))
    middles = np.float32((ladder[:-1] + ladder[1:]) / 2)
    above = np.nextafter(middles, np.float32(INF))
    assert nc.compare(lower, middles).ok
    assert nc.compare(upper, middles).max_ulp == 0.5
    assert nc.compare(upper, above).ok
    assert nc.compare(lower, above).mismatches == middles.size


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16])
def test_ulps_count_the_values_between(dtype):
    tiny = np.finfo(dtype).smallest_subnormal
    start = np.array([1 - np.finfo(dtype).eps, -tiny, np.finfo(dtype).tiny - tiny, -2], dtype)
    moved = start
    for _ in range(3):
        moved = np.nextafter(moved, dtype(INF))
    assert nc.compare(moved, start, ulps=3).ok
    assert nc.compare(moved, start, ulps=2).mismatches == 4
    assert nc.compare(moved, start).max_ulp == 3
    assert nc.compare(np.nextafter(start, dtype(INF)), start).mismatches == 4
    assert nc.compare(dtype([0.0]), dtype([-0.0])).ok


def test_ulps_and_atol_each_suffice():
    actual, expected = np.float32([1e6 + 0.0625, 1e-9]), np.float32([1e6, 0])
    counts = [
        nc.compare(actual, expected, ulps=ulps, atol=atol).mismatches
        for ulps, atol in ((1, None), (None, 1e-6), (1, 1e-6))
    ]
    assert counts == [1, 1, 0]


def test_the_coarser_side_is_found_for_each_element():
    half = np.float16([1 + 2**-10, 2**-24, 1 + 2**-7])
    brain = np.array([1, 1.25 * 2**-24, 1], ml_dtypes.bfloat16)
    found = nc.compare(half, brain)
    assert (found.mismatches, found.worst_index) == (1, (2,))


@pytest.mark.parametrize("whole", ["bool", "int4", "uint8", "int32", "int64"])
@pytest.mark.parametrize("real", ["float64", "float32", "float8_e4m3fn"])
def test_by_default_whole_numbers_are_exact_on_either_side(whole, real):
    wholes, reals = nc.cast(np.uint8([0, 1, 0, 1]), whole), nc.cast([0.375, 1.25, 0, 1], real)
    assert nc.compare(reals, wholes).mismatches == nc.compare(wholes, reals).mismatches == 2
    assert nc.compare(wholes, reals, ulps=0.5).ok


def test_a_whole_number_may_still_have_been_rounded_into_the_other_side():
    assert nc.compare(np.float16([2048, 2048]), np.int32([2049, 2050])).mismatches == 1
    steps = nc.quantize(np.float32([4, 4.5, 0.5]), "int8", scale=0.5)
    assert nc.compare(steps, np.int32([4, 4, 0])).mismatches == 2
    assert (
        nc.compare(nc.quantize(np.float32([5, 5]), "int8", scale=4), np.int32([5, 7])).mismatches
        == 1
    )


def test_signs_are_whole_numbers_too():
    signs = nc.Tensor.zeros((2,), "binary")
    assert nc.compare(signs, np.int8([-1, 0])).mismatches == 1
    assert nc.compare(signs, np.float32([-1, -0.5])).mismatches == 1


def test_a_list_of_integers_is_not_a_coarse_format():
    assert not nc.compare(np.float32([1.4]), [1]).ok
    assert not nc.compare([1], np.float32([1.4]), ulps=1).ok
    assert nc.compare(np.float32([0.1, 2]), [0.1, 2]).ok


@pytest.mark.parametrize(
    "options",
    [
        {"dtype": "int16"},
        {"dtype": "uint4", "block": 32},
        {"dtype": "uint8", "mode": "range"},
        {"dtype": "float8_e4m3fn", "axis": 0},
    ],
    ids=str,
)
def test_half_a_step_explains_quantizing_but_not_rounding_down(options):
    assert nc.compare(nc.quantize(VALUES, **options), VALUES).ok
    floored = nc.quantize(VALUES, rounding="down", **options)
    assert not nc.compare(floored, VALUES).ok
    assert nc.compare(floored, VALUES, ulps=1).ok


def test_equal_scales_must_hold_equal_codes():
    codes = np.arange(-128, 127, dtype=np.int8)
    first, second = (nc.Tensor.from_codes(each, scale=0.1) for each in (codes, codes + 1))
    assert nc.compare(first, first).ok
    assert nc.compare(first, second).mismatches == codes.size
    assert nc.compare(first, second).max_ulp == 1


def test_nan_matches_nan_and_an_infinity_only_itself():
    specials = np.float32([NAN, INF, -INF, 3.4028235e38, 0])
    actual, expected = np.meshgrid(specials, specials)
    found = nc.compare(actual, expected, rtol=1e30, atol=INF, ulps=INF)
    assert found.mismatches == found.unmatched == 25 - 5 - 2
    assert found.worst_index == (0, 1)
    assert (
        nc.compare(specials, specials).as_dict()
        == nc.compare(*[specials[[3, 4, 4, 4, 4]]] * 2).as_dict()
    )


def test_no_statistic_hides_an_unmatched_nan():
    found = nc.compare([1.0, 9.0, NAN], [1.0, 2.0, 3.0])
    assert (found.max_abs, found.rmse, found.snr_db) == (INF, INF, -INF)
    assert math.isnan(found.cosine)
    assert (found.mismatches, found.worst_index, found.finite.max_abs) == (2, (2,), 7)
    assert "actual nan, expected 3.0" in str(found)
    assert "would pass" not in str(found)


def test_a_matched_nan_is_never_the_worst():
    assert nc.compare([NAN, 1.0, NAN, 2.5], [NAN, 1.0, NAN, 2.0], atol=1).worst_index == (3,)


@pytest.mark.parametrize("given", [{}, {"atol": 1e-9}, {"rtol": 1e-4}, {"ulps": 500}], ids=str)
def test_the_atol_that_a_failure_prints_passes_and_is_tight(given):
    actual = np.float32(VALUES + np.random.default_rng(2).normal(0, 1e-4, VALUES.shape))
    with pytest.raises(AssertionError, match="would pass") as failure:
        nc.assert_close(actual, VALUES, **given)
    atol = float(re.findall(r"atol=([\d.e-]*\d)", str(failure.value))[-1])
    nc.assert_close(actual, VALUES, **given | {"atol": atol})
    assert not nc.compare(actual, VALUES, **given | {"atol": atol * 0.98})


def test_the_report_is_short_and_says_where():
    assert str(nc.compare(np.uint8([[10, 10]]), np.uint8([[9, 14]]), atol=1)).splitlines() == [
        "1 of 2 values (50%) fail (atol=1).",
        "  worst at index (0, 1): actual 10, expected 14",
        "  max_abs 4, max_rel 0.2857, max_ulp 4",
        "  mean_error -1.5, rmse 2.915, rel_l2 0.2477, snr_db 12.1, cosine 0.97717636",
        "  It would pass with atol=4.",
    ]


def test_a_pytorch_tensor_compares_with_an_array():
    torch = pytest.importorskip("torch")
    tensor = torch.from_numpy(VALUES).bfloat16()
    assert nc.compare(tensor, VALUES).ok
    assert not nc.compare(tensor * 2, VALUES).ok


def test_shapes_must_be_equal():
    with pytest.raises(nc.Error, match=r"actual has \(3, 1\) and expected \(3,\)"):
        nc.compare(np.ones((3, 1)), np.ones(3))


@pytest.mark.parametrize(
    "given", [{"atol": -1}, {"rtol": NAN}, {"rtol": INF}, {"ulps": "2"}], ids=str
)
def test_a_tolerance_that_makes_no_sense_is_refused(given):
    with pytest.raises(nc.Error, match=next(iter(given))):
        nc.compare(VALUES, VALUES, **given)


def passes(actual, expected, **limits):
    try:
        nc.assert_close(actual, expected, **limits)
    except AssertionError:
        return False
    return True


@pytest.mark.parametrize(
    "types", [("float32",) * 2, ("bfloat16", "float32"), ("float64",) * 2, ("int8", "float32")]
)
def test_assert_close_passes_just_what_compare_does(types):
    nearby = [1 + step * 2.0**-23 for step in (0, 1, 2**21, 2**21 + 1)]
    values = [0, -0.0, 1e-45, 0.4, 0.75, *nearby, 100, 3e38, -3e38, INF, -INF, NAN]
    choices = [{}, {"rtol": 0.25}, {"atol": 0.25}, {"atol": 0}, {"ulps": 1}, {"atol": INF}]
    sides = [
        [nc.cast([1] * 20 + [x], t, nan=0 if t == "int8" else None) for x in values] for t in types
    ]
    for actual, expected, limits in itertools.product(*sides, choices):
        assert passes(actual, expected, **limits) == nc.compare(actual, expected, **limits).ok


def test_assert_close_finds_one_failure_under_scales():
    codes = nc.quantize(VALUES, "int8", axis=0)
    changed = VALUES.copy()
    changed[-1, -1] += 0.1
    assert passes(codes, VALUES)
    assert not passes(codes, changed)
