"""Statistics agree with exact arithmetic, and do not depend on how the work was cut."""

import dataclasses
import math
import pickle
import tracemalloc

import numpy as np
import pytest

import narrowcast as nc
from narrowcast.comparison import Tolerance, compare_operands
from narrowcast.comparison.noise import measure_noise
from narrowcast.comparison.statistics import first_finite, measure
from narrowcast.operand.chunk import Chunk
from narrowcast.operand.operand import Operand
from tests.comparison import exact
from tests.support import memory

TOP, BOTTOM = 2**63 - 1, -(2**63)
RNG = np.random.default_rng(0)
NOISE, SIGNAL = RNG.normal(size=(2, 301))
SPREAD = SIGNAL * 10.0 ** RNG.integers(-30, 30, 301)
PAIRS = {
    "float32": (np.float32(SIGNAL + NOISE / 1000), np.float32(SIGNAL)),
    "float32 of all sizes": (np.float32(SPREAD * (1 + NOISE)), np.float32(SPREAD)),
    "float32 far apart": (np.float32((SIGNAL + NOISE) * 1e37), np.float32(SIGNAL * 1e-42)),
    "float16": (np.float16(SIGNAL), SIGNAL),
    "huge": ((SIGNAL + NOISE) * 1e307, SIGNAL * 1e307),
    "tiny": ((SIGNAL + NOISE) * 1e-305, SIGNAL * 1e-305),
    "subnormal": ([5e-324, 1.5e-323, -2e-323], [1e-323, 5e-324, 5e-324]),
    "far apart": ((SIGNAL + NOISE) * 1e-300, SIGNAL * 1e300),
    "differences overflow": ([1.7e308, -1e308, 1.0, 3.0], [-1.7e308, 1e308, 2.0, 0.0]),
    "int64 close": (np.int64([TOP, BOTTOM, 2**60]), np.int64([TOP - 1, BOTTOM + 3, 2**60 + 1])),
    "int64 that cancel": (np.int64([TOP, BOTTOM, 5]), np.int64([1, 2, 3])),
    "int64 opposite": (np.int64([TOP, BOTTOM, 7]), np.int64([BOTTOM, TOP - 2, 1])),
    "int64 and uint64": (np.int64([BOTTOM, TOP]), np.uint64([2**64 - 1, 2**63])),
    "int64 and float64": (np.int64([2**60 + 1, TOP]), np.float64([2**60, 2**63])),
}


def figures(comparison):
    return comparison.as_dict() | {"report": str(comparison)}


def assert_exact(actual, expected):
    found = nc.compare(actual, expected)
    for name, value in exact.statistics(actual, expected).items():
        slack = 1e-11 if name == "snr_db" else 0
        assert getattr(found, name) == pytest.approx(value, rel=1e-13, abs=slack), name


@pytest.mark.parametrize("name", PAIRS)
def test_statistics_agree_with_exact_arithmetic(name):
    assert_exact(*PAIRS[name])


def test_the_largest_error_between_integers_is_an_exact_integer():
    found = nc.compare(np.int64([TOP - 1, TOP, TOP - 2]), np.int64([BOTTOM] * 3))
    assert (found.max_abs, found.worst_index) == (2**64 - 1, (1,))
    assert nc.compare(*PAIRS["int64 and uint64"]).max_abs == 2**64 - 1 + 2**63
    assert nc.compare(np.uint8([10, 10]), np.uint8([9, 14])).max_abs == 4


@pytest.mark.parametrize("name", ["float32 of all sizes", "huge", "int64 opposite"])
def test_every_target_gives_the_same_bits(target, name):
    found = figures(nc.compare(*map(memory.fenced, PAIRS[name])))
    nc.jit.settings.set_target(None)
    assert found == figures(nc.compare(*PAIRS[name]))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("rtol", [1e-3, 1])
def test_threads_layouts_and_chunks_change_no_bit(set_threads, dtype, rtol):
    rng = np.random.default_rng(1)
    # The rows differ so much in size that their sums start in different bins.
    expected = dtype(rng.normal(size=(97, 1001)) * 10.0 ** rng.integers(-12, 12, (97, 1)))
    actual = dtype(expected * rng.normal(1, 1e-3, expected.shape))
    results = []
    for threads in (1, 2, 5):
        set_threads(threads)
        results.append(nc.compare(actual, expected, rtol=rtol))
    results.append(nc.compare(np.asfortranarray(actual), expected, rtol=rtol))
    results.append(nc.compare(*map(np.asfortranarray, (actual, expected)), rtol=rtol))
    chunks = [
        Chunk((97, 1001), (row, at), (1, 143)) for row in range(97) for at in range(0, 1001, 143)
    ]
    parts = [
        compare_operands(
            *(Operand.of(x[chunk.slices]) for x in (actual, expected)), Tolerance(rtol), chunk
        )
        for chunk in reversed(chunks)
    ]
    results.append(sum(parts[1:], pickle.loads(pickle.dumps(parts[0]))))
    assert [figures(each) for each in results] == [figures(results[0])] * len(results)


def test_the_quick_look_in_float32_misses_nothing(target):
    """One element of many is made the largest error, or the only failure, by the least amount."""
    expected = np.full(40_000, 3, np.float32)
    actual = expected + np.float32(2**-10)
    for at, (own, other) in enumerate([(3 + 2**-10 + 2**-22, 3), (2**-10, -(2**-60)), (1e-45, 0)]):
        first, second = actual.copy(), expected.copy()
        first[30_000 + at], second[30_000 + at] = own, other
        errors = abs(np.float64(first) - second)
        with np.errstate(divide="ignore"):
            worst = errors.max(), (errors / abs(second)).max(), (errors.argmax(),)
        found = nc.compare(first, second, atol=1)
        assert (found.max_abs, found.max_rel, found.worst_index) == worst
    first, second = np.float32([9, *[0] * 9000, 1e-45]), np.float32([8, *[0] * 9001])
    second[1] = 1e-30
    assert nc.compare(first, second, rtol=1, atol=1e-45).mismatches == 1


def test_any_shape_and_layout_agrees_with_numpy():
    rng = np.random.default_rng(2)
    for _ in range(60):
        shape = memory.random_shape(rng)
        actual, expected = rng.integers(-4, 5, (2, *shape)).astype(np.float32)
        sides = (memory.scattered(rng, np.asarray(side))[0] for side in (actual, expected))
        found, errors = nc.compare(*sides, atol=2), np.float64(actual - expected)
        assert found.mismatches == np.count_nonzero(abs(errors) > 2)
        if errors.size:
            assert found.worst_index == np.unravel_index(abs(errors).argmax(), shape)
            assert found.mean_error == errors.mean()


def test_a_quantized_tensor_is_compared_by_its_real_values():
    values = np.float32(SIGNAL[:297].reshape(3, 99) + 4)
    quantized = nc.quantize(values, "uint4", block=32)
    assert nc.compare(quantized, values).rmse == nc.compare(np.asarray(quantized), values).rmse
    assert_exact(quantized, nc.quantize(values, "int8", block=48))


def test_the_noise_alone_is_that_of_a_comparison():
    values = np.float32(np.tile(SIGNAL, (40, 1)))
    quantized = nc.quantize(values, "uint4", block=32)
    values[3, 3] = np.nan
    parts = [
        measure_noise(quantized[at : at + 20].operand, Operand.of(values[at : at + 20]))
        for at in (0, 20)
    ]
    assert (parts[0] + parts[1]).snr_db == nc.compare(quantized, values).finite.snr_db


@pytest.mark.parametrize(
    "odd_pair", [(1, 1), (1, 1e-9), (1e-9, 1), (3e38, -3e38), (np.inf, 1), (1, np.nan), (0, 1e-44)]
)
def test_the_noise_is_exact_where_a_difference_is_no_float32(odd_pair, target):
    expected = np.random.default_rng(5).standard_normal(9001, np.float32)
    actual = np.round(expected * 64) / 64
    actual[4500], expected[4500] = odd_pair
    noise = measure_noise(Operand.of(actual), Operand.of(expected))
    assert noise.snr_db == nc.compare(actual, expected).finite.snr_db


def test_no_temporary_array_is_made():
    actual, expected = np.ones((2, 1 << 21), np.float32)
    nc.compare(actual, expected)
    tracemalloc.start()
    nc.compare(actual, expected)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < actual.nbytes / 10


@pytest.mark.parametrize(
    ("actual", "expected", "figures"),
    [
        ([], [], (0, math.inf, 1)),
        ([0.0], [0.0], (0, math.inf, 1)),
        ([0.0], [2.0], (1, 0, 0)),
        ([2.0], [0.0], (math.inf, -math.inf, 0)),
    ],
)
def test_zeros_divide_nothing(actual, expected, figures):
    found = nc.compare(actual, expected)
    assert (found.rel_l2, found.snr_db, found.cosine) == figures


def measured(values):
    operand = Operand.of(np.asarray(values))
    return measure(operand, first_finite(operand) or 0).statistics()


@pytest.mark.parametrize(
    "values",
    [
        np.float32(SIGNAL),
        1e9 + SIGNAL / 1000,
        SIGNAL * 1e307,
        SIGNAL * 1e-310,
        np.array([1.7e308, -1.7e308, 1.6e308]),
        np.int64([TOP, TOP - 1, TOP - 5]),
        np.int64([TOP, BOTTOM]),
        np.uint64([2**64 - 1, 2**64 - 2]),
        np.uint8([255, 0, 0, 7]),
    ],
    ids=lambda values: f"{values.dtype}-{values[0]:.3g}",
)
def test_the_mean_and_deviation_of_one_tensor_agree_with_exact_arithmetic(values):
    found, numbers = measured(values), exact.fractions(values)
    mean = sum(numbers) / len(numbers)
    deviation = exact.root(sum((each - mean) ** 2 for each in numbers) / len(numbers))
    assert (found.min, found.max, found.zeros) == (min(numbers), max(numbers), numbers.count(0))
    assert (found.mean, found.std) == pytest.approx((float(mean), deviation), rel=1e-12, abs=0)


def test_values_that_are_not_finite_are_counted_and_left_out(target):
    found = measured(np.float32([np.nan, -np.inf, 3, -0.0, np.inf, 0, 1] * 3))
    assert dataclasses.astuple(found) == (6, 3, 6, 0, 3, 1, math.sqrt(1.5))
    assert dataclasses.astuple(measured(np.float32([np.nan]))) == (0, 1, 0, *[None] * 4)
