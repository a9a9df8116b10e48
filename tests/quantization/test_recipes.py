"""The named recipes, against gfloat and exact fractions."""

import math
from fractions import Fraction

import gfloat
import numpy as np
import pytest
from gfloat import formats

import narrowcast as nc
from tests.support.oracle import as_float64, round_fraction

MX = {
    "mxfp8": formats.format_info_mxfp8_e4m3,
    "mxfp8_e5m2": formats.format_info_mxfp8_e5m2,
    "mxfp6": formats.format_info_mxfp6_e2m3,
    "mxfp6_e3m2": formats.format_info_mxfp6_e3m2,
    "mxfp4": formats.format_info_mxfp4_e2m1,
    "mxint8": formats.format_info_mxint8,
}


def blocks_of_all_sizes(count, length, exponents):
    """Rows of normal values, some with few bits so that they tie, and one of zeros."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((count, length))
    x[::2] = np.round(x[::2] * 16) / 16
    x[-1] = 0
    return (x * 2.0 ** rng.integers(*exponents, (count, 1))).astype(np.float32)


@pytest.mark.parametrize("recipe", MX)
def test_mx_equals_gfloat(recipe, target):
    x = blocks_of_all_sizes(80, 32, (-145, 125))
    expected = [
        gfloat.quantize_block(MX[recipe], row, gfloat.compute_scale_amax) for row in as_float64(x)
    ]
    np.testing.assert_array_equal(nc.dequantize(nc.quantize(x, recipe), "float64"), expected)


@pytest.mark.parametrize(
    ("block", "expected"),
    [
        ([6, 0.75, 1.75, 3.5], [6, 1, 2, 4]),
        ([np.nextafter(np.float32(1024), np.float32(0))], [768]),
    ],
)
def test_known_mxfp4_traps(block, expected):
    assert nc.dequantize(nc.quantize(np.float32(block), "mxfp4")).tolist() == expected


def test_an_all_zero_block_has_scale_byte_0():
    assert nc.quantize(np.zeros(32, np.float32), "mxfp8").scale.tobytes() == b"\0"


@pytest.mark.parametrize("recipe", MX)
@pytest.mark.parametrize("rule", ["rceil", "even"])
def test_the_other_scale_rules(recipe, rule):
    element = MX[recipe].etype
    digits = min(element.precision, 7)  # gfloat counts the sign of an int8 among them.
    marks = np.float32([1, element.max, 2 - 2.0**-digits, 1.3]) * np.float32(2**-9)
    largest = np.concatenate(
        [marks, np.nextafter(marks, np.float32(0)), np.nextafter(marks, np.float32(1e9))]
    )

    def exponent(value):
        if rule == "rceil":
            return math.ceil(math.log2(value / element.max))
        fraction, power = math.frexp(value)
        rounded = math.ldexp(round(fraction * 2**digits), power - digits)
        return math.floor(math.log2(rounded)) - element.emax

    scale = nc.quantize(largest[:, None], recipe, scale_rule=rule).scale
    assert np.log2(as_float64(scale)).ravel().tolist() == [
        exponent(each) for each in largest.tolist()
    ]


@pytest.mark.parametrize("recipe", [*MX, "nvfp4"])
def test_the_largest_float_decodes_finite(recipe):
    x = np.float32([np.finfo("f4").max, np.finfo("f4").min])
    options = {} if recipe == "nvfp4" else {"scale_rule": "rceil"}
    np.testing.assert_allclose(np.asarray(nc.quantize(x, recipe, **options)), x, rtol=0.01)


@pytest.mark.parametrize("recipe", ["mxfp8", "mxint8", "nvfp4"])
@pytest.mark.parametrize("rows", [1, 3000])
def test_a_value_that_no_scale_reaches_is_refused(recipe, rows):
    x = np.full((rows, 64), float(np.finfo("f4").max))
    assert np.isfinite(np.asarray(nc.quantize(x, recipe))).all()
    for value in (-1e100, 2.0**128):
        x[-1, 40] = value
        with pytest.raises(nc.Error, match=rf"reach only to 3.4e\+38.*\({rows - 1}, 40\)"):
            nc.quantize(x, recipe)


@pytest.mark.parametrize("recipe", ["mxfp8", "nvfp4"])
def test_small_blocks_round_to_zero_but_a_whole_tensor_may_not(recipe):
    assert np.asarray(nc.quantize([[1e-100], [6.0]], recipe)).ravel() == pytest.approx([0, 6])
    assert not np.asarray(nc.quantize([0.0, 0.0], recipe)).any()
    with pytest.raises(nc.Error, match="do not reach down to 1e-100"):
        nc.quantize([1e-101, -1e-100], recipe)


def test_a_last_block_of_one_value_can_round_stochastically():
    x = np.ones(33, np.float32)
    assert np.asarray(nc.quantize(x, "mxfp4", rounding="stochastic")).tolist() == x.tolist()


def test_blocks_lie_along_any_axis_and_the_last_may_be_short():
    x = blocks_of_all_sizes(70, 50, (-3, 3))
    q = nc.quantize(x, "mxfp4", axis=0)
    padded = np.pad(x.T, [(0, 0), (0, 26)])
    assert q.scale.shape == (3, 50)
    np.testing.assert_array_equal(np.asarray(q).T, np.asarray(nc.quantize(padded, "mxfp4"))[:, :70])


def test_nvfp4_equals_exact_fractions(target):
    def single(value):
        return round_fraction(value, "float32")

    x = blocks_of_all_sizes(100, 16, (-22, 3))
    q = nc.quantize(x, "nvfp4")
    overall = single(Fraction(float(abs(x).max())) / (6 * 448))
    assert float(q.global_scale) == overall
    assert 1 < (as_float64(q.scale) == 0).sum() < 50
    for row, scale, codes in zip(
        x.tolist(), as_float64(q.scale).ravel(), as_float64(q.codes), strict=True
    ):
        wanted = single(single(Fraction(max(map(abs, row))) / 6) / overall)
        assert scale == min(round_fraction(wanted, "float8_e4m3fn"), 448)
        step = single(Fraction(scale) * overall)
        exact = [
            round_fraction(single(Fraction(value) / step), "float4_e2m1fn") if step else 0
            for value in row
        ]
        assert codes.tolist() == [min(max(code, -6), 6) for code in exact]


def test_nvfp4_of_zeros_has_global_scale_1():
    q = nc.quantize(np.zeros((2, 16), np.float32), "nvfp4")
    assert (q.global_scale, q.tobytes()) == (1, bytes(16))


@pytest.mark.parametrize("shape", [(5,), (3, 13), (300, 384)])
def test_binary_is_packbits_and_decodes_to_signs(shape, target):
    x = np.round(np.random.default_rng(1).standard_normal(shape, np.float32) * 3)
    for given in (x, np.asfortranarray(x)):
        q = nc.quantize(given, "binary")
        assert q.tobytes() == np.packbits(x > 0).tobytes()
        np.testing.assert_array_equal(nc.dequantize(q), np.where(x > 0, 1, -1))
