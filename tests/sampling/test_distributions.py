"""Each distribution is what it says. Seeds are fixed, so these never fail by chance."""

import math

import numpy as np
import pytest
from scipy import stats

import narrowcast as nc
from narrowcast.sampling.spelling import parse_distribution
from tests.support import oracle

MANY = 400_000
UNLIKELY = 1e-4


def is_even(values, cells):
    return stats.chisquare(np.bincount(values, minlength=cells)).pvalue > UNLIKELY


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_uniform_and_normal_pass_kolmogorov_smirnov(dtype):
    uniform = nc.random(MANY, dtype, nc.Uniform(-2, 6), seed=1)
    assert stats.kstest(uniform, stats.uniform(-2, 8).cdf).pvalue > UNLIKELY
    normal = nc.random(MANY, dtype, nc.Normal(3, 2), seed=1)
    assert stats.kstest(normal, stats.norm(3, 2).cdf).pvalue > UNLIKELY


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_tails_of_normal_are_as_heavy_as_they_should_be(dtype):
    values = nc.random(1 << 24, dtype, nc.Normal(), seed=2)
    for deviations in (2, 3, 4, 4.5):
        for tail in (values > deviations, values < -deviations):
            test = stats.binomtest(np.count_nonzero(tail), values.size, stats.norm.sf(deviations))
            assert test.pvalue > UNLIKELY


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-5), ("float64", 1e-13)])
def test_normal_agrees_with_box_muller_by_the_c_library(dtype, tolerance):
    width = nc.dtype(dtype).bits
    bits = nc.random((5000, 2), f"uint{width}", seed=3)
    length, turn = ((bits % 2 ** (width - 1)).T >> (11 if width == 64 else 0)) * 1.0
    parts = 2.0 ** (52 if width == 64 else 31)
    radius, angle = np.sqrt(-2 * np.log((length + 0.5) / parts)), turn / parts * math.pi / 2
    sizes = abs(nc.random((5000, 2), dtype, nc.Normal(), seed=3))
    assert abs(sizes.T - radius * [np.sin(angle), np.cos(angle)]).max() < tolerance


def test_the_two_values_of_a_normal_pair_are_independent():
    cells = (stats.norm.cdf(nc.random((MANY, 2), dist=nc.Normal(), seed=4)) * 16).astype(int)
    assert is_even(cells[:, 0] * 16 + cells[:, 1], 256)


@pytest.mark.parametrize("seeds", [(0, 1), (1, 2), (5, 5 + 2**32), ((7, 0), (7, 1))], ids=str)
def test_neighbouring_seeds_are_unrelated(seeds):
    first, second = ((nc.random(MANY, seed=seed) * 16).astype(int) for seed in seeds)
    assert stats.pearsonr(first, second).pvalue > UNLIKELY
    assert is_even(first * 16 + second, 256)
    assert is_even(first[1:] * 16 + second[:-1], 256)


def test_one_element_is_even_across_seeds():
    assert is_even([int(nc.random(1, seed=seed)[0] * 20) for seed in range(4000)], 20)


def test_no_seed_gives_fresh_values():
    assert len({nc.random(8).tobytes() for _ in range(3)}) == 3


@pytest.mark.parametrize("count", [7, 3 << 30, 3 << 61])
def test_integers_have_no_bias_even_when_most_words_would_give_one(count):
    values = nc.random(MANY, "int64", nc.Integers(0, count), seed=5)
    cells = 7 if count == 7 else 3
    assert is_even(values % cells, cells)
    assert is_even(values // (count // cells), cells)


def test_integers_are_exact_at_the_ends_of_64_bits():
    for dtype, low in (("uint64", 2**64 - 3), ("int64", -(2**63))):
        values = nc.random(99, dtype, nc.Integers(low, low + 3), seed=6)
        assert set(values.tolist()) == {low, low + 1, low + 2}


@pytest.mark.parametrize("dtype", ["int2", "uint4", "int8", "bool"])
def test_every_code_of_an_integer_type_is_alike_by_default(dtype):
    low, high = nc.dtype(dtype).min, nc.dtype(dtype).max
    assert is_even(nc.random(MANY, dtype, seed=7).astype(int) - low, high - low + 1)


def test_uniform_on_integers_is_even_over_those_in_range():
    assert is_even(nc.random(MANY, "int8", nc.Uniform(-2.5, 3), seed=8) + 2, 5)
    assert is_even(nc.random(MANY, "int8", nc.Uniform(100, 1e9), seed=8) - 100, 28)


@pytest.mark.parametrize("dtype", oracle.FLOATS)
def test_uniform_stays_in_range_after_rounding(dtype):
    for low, high in ((0.3, 2), (1, 2.1), (0, 1)):
        values = oracle.as_float64(nc.random(20_000, dtype, nc.Uniform(low, high), seed=9))
        assert low <= values.min() <= values.max() < high


def test_uniform_in_bfloat16_reaches_the_last_value_under_one():
    for rounding in ("nearest_even", "up"):
        assert nc.random(MANY, "bfloat16", seed=10, rounding=rounding).max() == 0.99609375


@pytest.mark.parametrize(
    ("dtype", "end"), [("float32", 3e38), ("float64", 1.7e308), ("float32", 1e-42)]
)
def test_uniform_spans_the_widest_and_the_narrowest_ranges(dtype, end):
    values = nc.random(9999, dtype, nc.Uniform(-end, end), seed=11).astype(np.float64) / end
    assert stats.kstest(values, stats.uniform(-1, 2).cdf).pvalue > UNLIKELY


def test_normal_is_rounded_into_integers_and_not_truncated():
    assert np.mean(nc.random(MANY, "int8", nc.Normal(), seed=12) == 0) == pytest.approx(0.383, 0.01)


@pytest.mark.parametrize("dtype", ["float16", "float4_e2m1fn", "int8"])
def test_a_narrow_normal_is_the_float32_one_rounded_and_saturated(dtype):
    for dist in (nc.Normal(0, 3), nc.Normal(0, 1e5)):
        wide = nc.random(999, "float32", dist, seed=13).astype(np.float64)
        expected = oracle.cast(wide, dtype, overflow="saturate")
        oracle.assert_same(nc.random(999, dtype, dist, seed=13), expected)


def test_a_normal_beyond_float32_saturates():
    values = nc.random(999, "float32", nc.Normal(1e300, 1e300), seed=14)
    assert set(values) == {np.finfo(np.float32).min, np.finfo(np.float32).max}


@pytest.mark.parametrize("p", [0, 0.01, 0.5, 1])
def test_bernoulli_and_sparse_hit_their_shares(p):
    for dist in (nc.Bernoulli(p), nc.Sparse(nc.Sparse(nc.Constant(1), p**0.5), p**0.5)):
        values = nc.random(MANY, "float32", dist, seed=15)
        assert set(np.unique(values)) <= {0, 1}
        assert stats.binomtest(np.count_nonzero(values), MANY, p).pvalue > UNLIKELY


def test_sparse_keeps_the_values_of_its_distribution():
    dense = nc.random(9999, dist=nc.Normal(), seed=16)
    sparse = nc.random(9999, dist=nc.Sparse(nc.Normal(), 0.5), seed=16)
    assert ((sparse == dense) | (sparse == 0)).all()
    assert stats.kstest(sparse[sparse != 0], "norm").pvalue > UNLIKELY


def test_nonzero_draws_again_and_does_not_favour_one():
    values = nc.random(MANY, "int8", nc.NonZero(nc.Integers(-3, 4)), seed=17)
    assert values.all()
    assert is_even(values + 3 - (values > 0), 6)


@pytest.mark.parametrize(
    ("dist", "expected"),
    [
        (nc.Ramp(-2), [-2, -1, 1, 1, 2]),
        (nc.Cycle([0, 0.2, 5]), [5] * 5),
        (nc.Bernoulli(1e-6), [1] * 5),
        (nc.Sparse(nc.Constant(4), 1e-6), [4] * 5),
    ],
    ids=repr,
)
def test_nonzero_of_a_pattern_takes_the_next_value_that_is_not_zero(dist, expected):
    assert nc.random(5, "int8", nc.NonZero(dist), seed=18).tolist() == expected


@pytest.mark.parametrize(
    ("dtype", "dist", "expected"),
    [
        ("int64", nc.Ramp(2**63 - 2), [2**63 - 2, 2**63 - 1, 2**63 - 1]),
        ("uint8", nc.Ramp(1, -1), [1, 0, 0]),
        ("float64", nc.Ramp(0.5, 0.1), [0.5, 0.5 + 0.1, 0.5 + 2 * 0.1]),
        ("int64", nc.Constant(2**60 + 1), [2**60 + 1] * 3),
        ("int64", nc.Constant(10**30), [2**63 - 1] * 3),
        ("uint64", nc.Cycle([1, 2**64 - 1]), [1, 2**64 - 1, 1]),
        ("float16", nc.Cycle([1e9, -math.inf]), [65504, -math.inf, 65504]),
        ("int8", nc.Cycle(np.array([[math.inf, 2.5], [3.5, 0]]).T), [127, 4, 2]),
    ],
    ids=str,
)
def test_patterns_are_exact_and_saturate(dtype, dist, expected):
    assert nc.random(3, dtype, dist).tolist() == expected


@pytest.mark.parametrize("period", [2, 7, 64, 3000])
def test_a_cycle_of_any_length_repeats(period):
    assert (nc.random(9999, "int32", nc.Cycle(range(period))) == np.arange(9999) % period).all()


def test_distributions_that_differ_only_in_a_sign_or_a_type_are_not_confused():
    assert [np.signbit(nc.random((), dist=nc.Constant(z))) for z in (0.0, -0.0)] == [False, True]
    lasts = [nc.random(2, "int64", nc.Ramp(start))[1] for start in (2**60, 2.0**60)]
    assert lasts == [2**60 + 1, 2**60]


@pytest.mark.parametrize(
    "dtype", ["bfloat16", "float8_e4m3fn", "float8_e5m2fnuz", "float8_e8m0fnu", "int4", "uint8"]
)
def test_shuffles_give_every_finite_code_or_value_once(dtype):
    codes = oracle.every_value(dtype)
    codes = codes[np.isfinite(oracle.as_float64(codes))]
    laps = nc.random((2, codes.size), dtype, nc.AllCodes(), seed=19)
    for lap in laps:
        assert sorted(lap.view(f"u{lap.itemsize}")) == sorted(codes.view(f"u{lap.itemsize}"))
    assert laps[0].tobytes() != laps[1].tobytes()
    values = np.unique(oracle.as_float64(codes))
    distinct = nc.random(values.size, dtype, nc.Distinct(), seed=19)
    assert (np.sort(oracle.as_float64(distinct)) == values).all()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_distinct_wide_floats_are_finite_and_never_repeat(dtype):
    values = nc.random(MANY, dtype, nc.Distinct(), seed=20)
    assert np.isfinite(values).all()
    assert np.unique(values).size == MANY


def test_nonzero_keeps_distinct_values_distinct():
    for seed in range(20):
        values = nc.random(15, "int4", nc.NonZero(nc.Distinct()), seed=seed).astype(int)
        assert sorted(values) == [*range(-8, 0), *range(1, 8)]


def test_a_shuffle_puts_any_two_values_first_alike():
    laps = nc.random((50_000, 16), "uint4", nc.AllCodes(), seed=21).astype(int)
    assert is_even(laps[:, 0] * 15 + (laps[:, 1] - laps[:, 0] - 1) % 16, 240)


@pytest.mark.parametrize(
    ("text", "dist"),
    [
        ("normal", nc.Normal()),
        ("Uniform: -1, 1e3", nc.Uniform(-1, 1000.0)),
        ("integers:0,18446744073709551616", nc.Integers(0, 2**64)),
        ("all-codes", nc.AllCodes()),
        ("cycle:1,2.5", nc.Cycle([1, 2.5])),
        ("sparse:0.5:nonzero:ramp:3", nc.Sparse(nc.NonZero(nc.Ramp(3)), 0.5)),
    ],
)
def test_a_command_line_spells_a_distribution(text, dist):
    assert parse_distribution(text) == dist


@pytest.mark.parametrize(
    "text",
    ["", "gauss", "normal:a", "normal:1,2,3", "integers:4", "sparse:0.1", "nonzero", "cycle"],
)
def test_a_misspelt_distribution_is_refused(text):
    with pytest.raises(nc.Error, match=r"dist=|Cycle needs"):
        parse_distribution(text)
