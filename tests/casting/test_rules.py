"""Overflow, NaN, bias and scale, stochastic rounding, and the casts that other tools get wrong."""

import numpy as np
import pytest

import narrowcast as nc
from tests.support import oracle
from tests.support.oracle import as_float64, assert_same


def from_bits(*bits):
    return np.array(bits, np.uint32).view(np.float32)


@pytest.mark.parametrize(
    ("x", "dtype", "expected"),
    [
        ([65519.9999999], "float16", [65504]),
        ([1 + 2**-8 + 2**-40], "bfloat16", [1.0078125]),
        ([2**60 + 2**52 + 1], "bfloat16", [2**60 + 2**53]),
        (from_bits(0x007FFFFF), "bfloat16", [2.0**-126]),
        (from_bits(0x7F800001), "bfloat16", [np.nan]),
        (from_bits(0x7F800001), "float16", [np.nan]),
        ([464, 465], "float8_e4m3fn", [448, 448]),
        ([3.7, 300, -np.inf], "int8", [4, 127, -128]),
        (np.float32([3e9]), "int32", [2147483647]),
        (np.array([1], ">f4"), "float32", [1]),
        ([0.0, -0.0, 1e-300, np.nan], "bool", [0, 0, 1, 1]),
        ([1.5, 3, 0, -1, 1e-50], "float8_e8m0fnu", [2, 4, 2**-127, 2**-127, 2**-127]),
    ],
)
def test_known_traps(x, dtype, expected, target):
    np.testing.assert_array_equal(as_float64(nc.cast(x, dtype)), expected)


def test_nonfinite_gives_nan_where_there_is_no_infinity():
    actual = nc.cast([464, 465], "float8_e4m3fn", overflow="nonfinite")
    np.testing.assert_array_equal(as_float64(actual), [448, np.nan])


@pytest.mark.parametrize("dtype", [name for name in oracle.FLOATS if oracle.has_nan(name)])
def test_nan_keeps_its_sign_and_has_one_code(dtype, target):
    x = from_bits(0x7FC00000, 0x7F800001, 0x7FFFFFFF, 0xFFC00000, 0xFF800001, 0xFFFFFFFF)
    wide = (x.view(np.uint32).astype(np.uint64) << np.uint64(32) | np.uint64(0x7FF << 52 | 1)).view(
        "f8"
    )
    source = wide if dtype == "float32" else x
    expected = np.float32([np.nan] * 3 + [-np.nan] * 3).astype(oracle.numpy_type(dtype))
    assert nc.cast(source, dtype).tobytes() == expected.tobytes()


def test_a_nan_that_arithmetic_makes_is_positive(target):
    assert (
        nc.cast(np.float32([np.inf, -np.inf]), "float32", scale=0).view("u4").tolist()
        == [0x7FC00000] * 2
    )


def test_a_cast_to_the_same_type_copies_the_bits():
    x = from_bits(0x7F800001, 0xFFC12345, 0x80000000, 1)
    copy = nc.cast(x, "float32")
    assert copy.tobytes() == x.tobytes()
    assert not np.shares_memory(copy, x)


@pytest.mark.parametrize("dtype", ["int8", "uint64", "float4_e2m1fn"])
def test_nan_is_refused_by_its_first_place_or_replaced(dtype):
    x = np.ones((300, 700), np.float32)
    x[250, 3] = x[7, 650] = np.nan
    for _ in range(2):
        nc.cast(np.asfortranarray(np.ones_like(x)), dtype)
        with pytest.raises(nc.Error, match=r"no NaN.*\(7, 650\).*nan="):
            nc.cast(np.asfortranarray(x), dtype)
    np.testing.assert_array_equal(as_float64(nc.cast(x, dtype, nan=3)), np.nan_to_num(x, nan=3))


@pytest.mark.parametrize(
    ("dtype", "fits", "overflows"),
    [
        ("int8", 127.49, 127.5),
        ("int8", -128.5, -128.51),
        ("uint8", -0.5, -0.51),
        ("int64", 2.0**63 - 1024, 2.0**63),
        ("float16", np.inf, 65520),
        ("float32", -np.inf, 2.0**128),
        ("bfloat16", 3.39e38, 3.4e38),
        ("float8_e4m3fn", 464, np.inf),
        ("float8_e8m0fnu", 1e-50, 0),
    ],
)
def test_raise_names_the_first_value_that_overflows(dtype, fits, overflows):
    x = np.full(100, fits, np.float64)
    assert_same(nc.cast(x, dtype, overflow="raise"), oracle.cast(x, dtype))
    x[[41, 99]] = overflows
    with pytest.raises(nc.Error, match="at index 41 overflows"):
        nc.cast(x, dtype, overflow="raise")


def test_raise_sees_overflow_through_a_tensors_scale():
    with pytest.raises(nc.Error, match="at index 1 overflows"):
        nc.cast(nc.Tensor.from_codes(np.int8([1, 127]), scale=3e38), "float32", overflow="raise")


def test_a_refusal_in_place_still_names_the_value():
    x = np.float32([1, 3e38, 2])
    with pytest.raises(nc.Error, match=r"3\.0000000054977558e\+38 at index 1"):
        nc.cast(x, "float32", scale=2, overflow="raise", out=x)


def test_bias_and_scale_round_twice_in_float32(target):
    codes = oracle.every_value("int8")
    expected = (codes.astype(np.float32) - np.float32(0.3)) * np.float32(0.1)
    assert_same(nc.cast(codes, "float32", bias=0.3, scale=0.1), expected)


@pytest.mark.parametrize(("source", "dtype"), [("int32", "float32"), ("int8", "float64")])
def test_bias_and_scale_work_in_float64_for_wider_types(source, dtype):
    codes = np.arange(-128, 128).astype(source)
    assert_same(nc.cast(codes, dtype, bias=0.3, scale=0.1), ((codes - 0.3) * 0.1).astype(dtype))


def test_bias_and_scale_broadcast():
    rng = np.random.default_rng(0)
    x, bias, scale = (rng.standard_normal(shape, np.float32) for shape in [(5, 6, 70), 70, (6, 1)])
    assert_same(nc.cast(x, "float16", bias=bias, scale=scale), ((x - bias) * scale).astype("f2"))


def test_repeated_calls_follow_their_own_options():
    x, scale = np.float32([-0.0, 2]), np.float32([1, 1])
    for bias in (0.0, -0.0, 1, np.float32(0.1), np.array(0.3), 0.0):
        assert_same(nc.cast(x, "float32", bias=bias), x - np.float32(bias))
    for scale[1] in (3, 5):
        assert nc.cast(x, "float32", scale=scale)[1] == 2 * scale[1]


def test_an_integer_too_wide_for_bias_and_scale_is_refused():
    assert nc.cast([2**60], "float64", scale=1).tolist() == [2**60]
    with pytest.raises(nc.Error, match="cannot hold 9007199254740993 at index 1"):
        nc.cast([1, 2**53 + 1], "float64", scale=1)


@pytest.mark.parametrize(
    ("dtype", "value"), [("int8", -2.25), ("bfloat16", 1 + 2**-9), ("e4m3", 2**-11)]
)
def test_stochastic_rounding_is_unbiased(dtype, value, target):
    actual = as_float64(nc.cast(np.full(40_000, value, "f4"), dtype, rounding="stochastic", seed=5))
    assert len(np.unique(actual)) == 2
    assert abs(actual.mean() - value) < 4 * actual.std() / 200


def test_stochastic_rounding_depends_on_the_seed_and_the_index_alone(set_threads):
    x = np.random.default_rng(0).standard_normal((301, 333), np.float32)

    def noisy(x, seed):
        return nc.cast(x, "int8", rounding="stochastic", seed=seed)

    expected = noisy(x, 1)
    assert_same(noisy(np.asfortranarray(x), 1), expected)
    assert_same(noisy(x.ravel()[:1001], 1), expected.ravel()[:1001])
    assert (noisy(x, 2) != expected).any()
    assert noisy(x[0, 0], 1) == expected[0, 0]
    assert_same(noisy(x, 1), expected)
    assert (noisy(x, None) != noisy(x, None)).any()
    set_threads(5)
    assert_same(noisy(x, 1), expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dtype": "float8"}, "ambiguous"),
        ({"dtype": ["int8"]}, "not a type"),
        ({"dtype": "binary"}, "quantize"),
        ({"rounding": "nearest"}, "rounding must be one of nearest_even"),
        ({"overflow": "wrap"}, "overflow must be one of auto"),
        ({"nan": 300}, "nan= must be a value that int8 holds"),
        ({"nan": [1, 2]}, "one number"),
        ({"scale": np.inf}, "scale= must be finite"),
        ({"scale": 1e50}, "float32, which cannot hold 1e"),
        ({"scale": 1e-50}, "float32, which cannot hold 1e"),
        ({"bias": 10**400}, "at most 64 bits"),
        ({"dtype": np.floating}, "not a type"),
        ({"bias": "1"}, "bias must hold floats"),
        ({"bias": [1, 2]}, r"bias must broadcast to the shape \(3,\)"),
        ({"seed": -1}, "seed"),
        ({"out": np.zeros(3, np.uint8)}, "type, int8, but has uint8"),
        ({"out": np.zeros(4, np.int8)}, r"shape, \(3,\), but has \(4,\)"),
        ({"out": np.frombuffer(b"abc", np.int8)}, "read-only"),
        ({"out": [0, 0, 0]}, "must be an array"),
        (
            {"out": np.lib.stride_tricks.as_strided(np.zeros(3, "i1"), strides=(0,))},
            "overlaps itself",
        ),
    ],
)
def test_bad_options_are_refused_by_name(options, message):
    x = np.ones(3, np.float32)
    nc.cast(x, "int8", out=np.zeros(3, np.int8))  # A shortcut must not let them through.
    with pytest.raises(nc.Error, match=message):
        nc.cast(x, **{"dtype": "int8"} | options)
