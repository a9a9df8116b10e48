import numpy as np
import pytest

import narrowcast as nc


def integers(dtype, *shape, bits=None):
    limits = np.iinfo(dtype)
    low, high = (limits.min, limits.max) if bits is None else (-(2**bits), 2**bits)
    return np.random.default_rng(shape).integers(low, high, shape, dtype, endpoint=True)


@pytest.mark.parametrize(
    ("a", "b", "result"),
    [
        (integers("u1", 13, 301), integers("i1", 301, 70), "int32"),
        (integers("u1", 2, 1, 13, 8), integers("u1", 3, 8, 70), "int32"),
        (integers("i1", 70_001), integers("i1", 70_001), "int32"),
        (integers("i2", 13, 301), integers("i2", 301, 70), "int64"),
        (integers("i4", 13, 30, bits=29), integers("i4", 30, 70, bits=29), "int64"),
        (integers("i8", 3, 5, bits=55), integers("i1", 5, bits=4), "int64"),
        (np.uint64([2**64 - 1, 2**64 - 2]), np.int64([2**62, -(2**62)]), "int64"),
        (np.int64([-(2**62), 2**62]), np.int64([1, -1]), "int64"),
        (np.ones((13, 5), bool), np.ones((5, 70), bool), "int32"),
    ],
)
def test_sums_equal_python_s_integers(a, b, result):
    product = nc.matmul(a, b)
    assert product.dtype == result
    assert product.tolist() == np.asarray(a.astype(object) @ b.astype(object)).tolist()


@pytest.mark.parametrize(
    ("a", "b", "message"),
    [
        (np.full((1, 40_000), 255, "u1"), np.full(40_000, 255, "u1"), "int32.*is 2601000000"),
        (np.int64([2**62, 2**62]), np.int64([1, 1]), "must fit int64"),
        (np.int64([2**62]), np.int64([2**62]), "must fit int64"),
    ],
)
def test_a_sum_that_cannot_be_held_is_refused(a, b, message):
    with pytest.raises(nc.Error, match=message):
        nc.matmul(a, b)


def test_quantized_sides_give_exact_sums_under_the_product_of_their_scales():
    values = np.random.default_rng(0).standard_normal((83, 33)).astype("f4")
    a, b = nc.quantize(values[:13], "uint8", axis=0), nc.quantize(values[13:], "int4", axis=0)
    product = a @ b.T
    centred = a.codes.astype(int) - a.zero_point[:, None]
    assert np.array_equal(product.codes, centred @ b.codes.astype(int).T)
    assert np.array_equal(product.scale, np.outer(a.scale, b.scale))
    assert np.allclose(b @ a[0], np.asarray(b) @ np.asarray(a[0]), atol=1e-4)


def test_binary_codes_count_as_signs():
    values = np.random.default_rng(0).standard_normal((13, 70))
    codes, signs = nc.quantize(values, "binary"), np.sign(values)
    assert np.array_equal(codes @ codes.T, signs @ signs.T)
