"""Every cast rounds once, from the exact value, as an independent oracle says."""

import itertools

import gfloat
import numpy as np
import pytest
from gfloat import formats

import narrowcast as nc
from tests.support import oracle
from tests.support.oracle import DETERMINISTIC, FLOATS, INTEGERS, TYPES, as_float64, assert_same

NARROW = [name for name in TYPES if oracle.bits_of(name) <= 16]
GFLOAT = {
    "float32": formats.format_info_binary32,
    "float16": formats.format_info_binary16,
    "bfloat16": formats.format_info_bfloat16,
    "float8_e4m3fn": formats.format_info_ocp_e4m3,
    "float8_e5m2": formats.format_info_ocp_e5m2,
    "float6_e2m3fn": formats.format_info_ocp_e2m3,
    "float6_e3m2fn": formats.format_info_ocp_e3m2,
    "float4_e2m1fn": formats.format_info_ocp_e2m1,
}


def check(x, dtype, rounding="nearest_even", overflow="auto"):
    values, stand_in = as_float64(x), None if oracle.has_nan(dtype) or dtype == "bool" else 0
    seed = 1 if rounding == "stochastic" else None
    actual = nc.cast(x, dtype, rounding=rounding, overflow=overflow, nan=stand_in, seed=seed)
    context = f"{x.dtype} to {dtype}, {rounding}, {overflow}"
    if rounding != "stochastic":
        assert_same(actual, oracle.cast(values, dtype, rounding, overflow), x, context)
        return
    down, up = (oracle.cast(values, dtype, side, overflow) for side in ("down", "up"))
    assert_same(actual, np.where(oracle.differs(actual, down), up, down), x, context)


def landmarks(dtype):
    """A type's values, or those near its powers of two if it is wide, and the midpoints."""
    if dtype in FLOATS and dtype in NARROW:
        rungs = oracle.ladder(dtype)
        return np.concatenate([rungs, (rungs[1:] + rungs[:-1]) / 2])
    halves = np.arange(-6, 7) / 2
    if dtype == "float32":
        return np.outer(2.0 ** np.arange(-150, 129), 1 + halves * 2.0**-24).ravel()
    near_powers = np.add.outer(2.0 ** np.arange(66), halves).ravel()
    return np.concatenate([np.arange(0, 66_000 if dtype in NARROW else 300, 0.5), near_powers])


@np.errstate(all="ignore")
def around(points, source):
    """Just below, at and just above each point, with both signs, and the special values."""
    limits = oracle.info(source)
    if source in INTEGERS:
        near = {
            sign * int(point) + step
            for point in points[:: 1 + len(points) // 3000]
            for step in (-1, 0, 1)
            for sign in (1, -1)
        }
        return np.array(
            [n for n in (*near, limits.min, limits.max) if limits.min <= n <= limits.max], source
        )
    special = [np.inf, np.nan, limits.max, limits.smallest_subnormal, limits.tiny]
    at = np.concatenate([points, special]).astype(source)
    x = np.concatenate([at, np.nextafter(at, -at - 1), np.nextafter(at, 2 * at + 1)])
    return np.concatenate([x, -x])


@pytest.mark.parametrize("source", NARROW)
def test_every_narrow_value_goes_to_every_type(source):
    for dtype in TYPES:
        check(oracle.every_value(source), dtype)


@pytest.mark.many_kernels
@pytest.mark.parametrize("source", NARROW)
def test_every_narrow_value_goes_to_every_type_in_every_mode(source):
    for dtype in TYPES:
        for rounding in (*DETERMINISTIC, "stochastic"):
            check(oracle.every_value(source), dtype, rounding)


@pytest.mark.parametrize("source", ["float8_e4m3fn", "float8_e5m2", "float4_e2m1fn", "int8"])
def test_many_bytes_convert_as_few_do(source):
    few = oracle.every_value(source)
    for dtype in ("float16", "bfloat16", "float8_e4m3fnuz", "float6_e2m3fn", "uint8", "int16"):
        x = few if oracle.has_nan(dtype) else few[~np.isnan(as_float64(few))]
        many = np.resize(x, 10_001)
        for view, rounding in ((many, "nearest_even"), (many[::-2], "up")):
            expected = oracle.cast(as_float64(view), dtype, rounding)
            assert_same(nc.cast(view, dtype, rounding=rounding), expected, view)


@pytest.mark.parametrize("source", ["int8", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz"])
def test_many_signed_bytes_convert_right_on_every_target(source, target):
    few = oracle.every_value(source)
    for dtype in {"int8", "float8_e4m3fn", "float8_e5m2"} - {source}:
        many = np.resize(few if oracle.has_nan(dtype) else few[~np.isnan(as_float64(few))], 5001)
        assert_same(nc.cast(many, dtype), oracle.cast(as_float64(many), dtype), many)


@pytest.mark.parametrize("place", [0, 5000, 10_000])
def test_one_refused_value_is_found_among_many_bytes(place, target):
    x = nc.cast(np.ones(10_001), "float8_e4m3fn")
    for value, options in ((np.nan, {}), (200, {"overflow": "raise"})):
        x[place] = value
        with pytest.raises(nc.Error, match=f"index .?{place}"):
            nc.cast(x, "int8", **options)


def test_every_narrow_type_decodes_alike_on_every_target(target):
    for source in NARROW:
        check(oracle.every_value(source), "float32")


@pytest.mark.many_kernels
@pytest.mark.parametrize("source", ["float32", "float64"])
def test_wide_floats_round_right_around_every_midpoint(source):
    for dtype in TYPES:
        for rounding in (*DETERMINISTIC, "stochastic"):
            check(around(landmarks(dtype), source), dtype, rounding)


@pytest.mark.parametrize("source", ["float32", "float64"])
def test_every_target_rounds_alike(source, target):
    for dtype, rounding in zip(TYPES, itertools.cycle([*DETERMINISTIC[1:], "stochastic"])):
        check(around(landmarks(dtype), source), dtype)
        check(around(landmarks(dtype), source), dtype, rounding)


@pytest.mark.parametrize("overflow", ["saturate", "nonfinite"])
@pytest.mark.parametrize("rounding", ["nearest_even", "up"])
def test_overflow_is_judged_after_rounding(rounding, overflow):
    for dtype in FLOATS:
        source = "float64" if oracle.bits_of(dtype) >= 32 else "float32"
        check(around(landmarks(dtype), source), dtype, rounding, overflow)


@pytest.mark.parametrize("source", ["int32", "uint32"])
def test_32_bit_integers_round_right(source):
    for dtype in TYPES:
        for rounding in DETERMINISTIC if dtype in ("float32", "bfloat16") else ["nearest_even"]:
            check(around(landmarks(dtype), source), dtype, rounding)


@pytest.mark.parametrize("source", ["int64", "uint64"])
@pytest.mark.parametrize("dtype", ["float64", "float32", "bfloat16"])
def test_64_bit_integers_round_once(source, dtype, target):
    digits, limits = oracle.info(dtype).nmant + 1, np.iinfo(source)
    near = [
        sign * ((1 << power) + (halves << power >> digits) + step)
        for power in (digits, digits + 1, 54, 60, 62, 63, 64)
        for halves in range(-3, 4)
        for step in (-1, 0, 1)
        for sign in (1, -1)
    ]
    numbers = [n for n in (0, 1, limits.max, *near) if limits.min <= n <= limits.max]
    for rounding in DETERMINISTIC:
        actual = nc.cast(np.array(numbers, source), dtype, rounding=rounding)
        assert as_float64(actual).tolist() == [
            oracle.round_fraction(n, dtype, rounding) for n in numbers
        ]


@pytest.mark.parametrize("source", ["int64", "uint64"])
def test_64_bit_integers_saturate_into_every_integer_type(source):
    x = around(2.0 ** np.arange(65), source)
    for dtype in INTEGERS:
        limits = oracle.info(dtype)
        assert nc.cast(x, dtype).tolist() == [
            min(max(n, limits.min), limits.max) for n in x.tolist()
        ]


@pytest.mark.parametrize("dtype", GFLOAT)
def test_results_agree_with_gfloat(dtype):
    x = around(landmarks(dtype), "float64")
    x = x[np.isfinite(x) & (abs(x) < 1e300) & (abs(x) > 1e-300)]
    modes = ("TiesToEven", "TiesToAway", "TowardZero", "TowardPositive", "TowardNegative")
    for rounding, mode in zip(DETERMINISTIC, modes, strict=True):
        saturates = not oracle.has_infinity(dtype)
        expected = gfloat.round_ndarray(GFLOAT[dtype], x, gfloat.RoundMode[mode], sat=saturates)
        assert_same(as_float64(nc.cast(x, dtype, rounding=rounding)), expected, x, rounding)


@pytest.mark.parametrize("dtype", [name for name in FLOATS if name != "float8_e8m0fnu"])
@np.errstate(all="ignore")
def test_nonfinite_overflow_agrees_with_ml_dtypes(dtype):
    x = around(landmarks(dtype), "float32")
    x = x[~np.isnan(x)]
    assert_same(nc.cast(x, dtype, overflow="nonfinite"), x.astype(oracle.numpy_type(dtype)), x)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [name for name in NARROW if name != "float8_e8m0fnu"])
@np.errstate(all="ignore")
def test_every_float32_pattern(dtype):
    """Rounding is monotonic, so a run of inputs is right if it is constant and its ends are."""
    first = np.arange(2**22, dtype=np.uint32)
    stand_in = None if oracle.has_nan(dtype) or dtype == "bool" else 0
    for start in range(0, 2**32, len(first)):
        x = (first + np.uint32(start)).view(np.float32)
        actual = nc.cast(x, dtype, nan=stand_in)
        codes = actual.view(f"u{actual.itemsize}")
        changes = np.flatnonzero(codes[1:] != codes[:-1])
        ends = np.concatenate([[0, 1, len(x) - 1], changes, changes + 1])
        assert_same(actual[ends], oracle.cast(as_float64(x[ends]), dtype), x[ends])
