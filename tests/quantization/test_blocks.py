"""Quantizing to ggml's block types, judged by ggml itself."""

import numpy as np
import pytest

import narrowcast as nc
from narrowcast.block_types import BLOCK_TYPES
from narrowcast.jit import settings
from tests.support import ggml

_random = np.random.default_rng(0)
# Like a language model's: heavy tails, and columns whose inputs differ widely.
WEIGHTS = (0.05 * _random.standard_t(6, (37, 768))).astype(np.float32)
IMPORTANCE = _random.lognormal(0, 1.5, 768).astype(np.float32)


def squared_error(values, importance=None):
    errors = (np.asarray(values, np.float64) - WEIGHTS) ** 2
    return (errors if importance is None else errors * importance).sum()


@pytest.mark.parametrize("importance", [None, IMPORTANCE], ids=["plain", "weighted"])
@pytest.mark.parametrize("name", BLOCK_TYPES)
def test_no_more_error_than_ggml(name, importance):
    theirs = ggml.dequantize(ggml.quantize(WEIGHTS, name, importance), name)
    ours = ggml.dequantize(nc.quantize(WEIGHTS, name, importance=importance).codes, name)
    assert squared_error(ours, importance) <= squared_error(theirs, importance)


@pytest.mark.parametrize("name", ["q2_k", "q4_k", "q5_k", "iq4_xs"])
def test_a_column_with_massive_inputs_is_kept_almost_exactly(name):
    importance = np.where(np.arange(768) == 300, 1e7, IMPORTANCE)
    theirs = ggml.dequantize(ggml.quantize(WEIGHTS, name, importance), name)
    ours = nc.quantize(WEIGHTS, name, importance=importance)
    assert squared_error(ours, importance) <= squared_error(theirs, importance)


@pytest.mark.parametrize("name", ["q8_0", "q4_0", "q4_1", "q5_0", "q5_1"])
def test_without_a_search_the_simple_types_have_ggmls_bytes(name):
    # Coarse values give ties, both in rounding and for the largest magnitude.
    x = np.concatenate([WEIGHTS, np.rint(WEIGHTS * 40) + 0, np.zeros((1, 768), np.float32)])
    x[-2, ::32] = 254
    options = {} if name == "q8_0" else {"search": False}
    np.testing.assert_array_equal(nc.quantize(x, name, **options).codes, ggml.quantize(x, name))


def test_the_search_lowers_the_error():
    for name in ("q8_0", "q4_k"):
        plain, searched = (nc.quantize(WEIGHTS, name, search=each) for each in (False, True))
        assert 0.6 < squared_error(searched) / squared_error(plain) < 0.95


@pytest.mark.parametrize("name", ["q8_0", "q4_k", "iq4_nl"])
def test_every_target_gives_the_same_bytes(name, target):
    actual = nc.quantize(WEIGHTS, name).tobytes()
    settings.set_target(None)
    assert actual == nc.quantize(WEIGHTS, name).tobytes()


def test_a_block_depends_on_neither_its_neighbours_nor_the_threads(set_threads):
    expected = nc.quantize(WEIGHTS, "q4_k").codes
    set_threads(3)
    np.testing.assert_array_equal(nc.quantize(WEIGHTS[::-1], "q4_k").codes[::-1], expected)
    np.testing.assert_array_equal(nc.quantize(WEIGHTS[5, :256], "q4_k").codes, expected[5, :144])


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float64", "e4m3", ">f4"])
def test_any_source_counts_by_its_values(dtype, small_chunks):
    x = WEIGHTS.astype(dtype) if dtype == ">f4" else nc.cast(WEIGHTS, dtype)
    assert nc.quantize(x, "q4_0").tobytes() == nc.quantize(x.astype("f4"), "q4_0").tobytes()


def test_each_expert_takes_its_own_importance():
    experts, importance = WEIGHTS[:36].reshape(3, 12, -1), [IMPORTANCE, IMPORTANCE[::-1], [0] * 768]
    stacked = nc.quantize(experts, "q4_0", importance=np.array(importance))
    for found, expert, own in zip(stacked, experts, importance, strict=True):
        assert found.tobytes() == nc.quantize(expert, "q4_0", importance=own).tobytes()


@pytest.mark.parametrize("importance", [None, IMPORTANCE[:256] * (np.arange(256) % 50 == 0)])
@pytest.mark.parametrize("name", BLOCK_TYPES)
def test_odd_blocks_stay_close(name, importance):
    noise, spike = WEIGHTS[0, :256], np.arange(256) == 7
    constants = [np.full(256, each) for each in (0, 1, -3.3, 0.01, 60_000, -60_000)]
    rows = [*constants, spike, noise + 999 * spike, noise - 999 * spike, 5 + noise, noise - 5]
    x = np.array([*rows, noise * 1e5, noise * 1e-2, noise * 1e-20, noise * 1e-40], np.float32)
    errors = abs(np.asarray(nc.quantize(x, name, importance=importance)) - x).max(axis=1)
    # Columns that hardly count may be clipped, but none is put far from its value.
    share = 4 / 2 ** BLOCK_TYPES[name].bits if importance is None else 1.01
    assert not errors[0]
    assert (errors <= share * abs(x).max(axis=1) + 1e-12).all()
    assert (errors[1:6] <= 0.02 * abs(x[1:6, 0])).all()


@pytest.mark.parametrize("name", BLOCK_TYPES)
def test_values_that_float16_scales_cannot_reach_are_refused(name, small_chunks):
    x = WEIGHTS[:2].astype(np.float64)
    for value, words in (
        (np.nan, "hold nan"),
        (-np.inf, "hold -inf"),
        (1e9, "reach"),
        (1e99, "99"),
    ):
        x[1, 300] = value
        with pytest.raises(nc.Error, match=rf"{words}.* \(at index \(1, 300\)\)"):
            nc.quantize(x, name)
    with pytest.raises(nc.Error, match="all would be zero"):
        nc.quantize(WEIGHTS * 1e-12, name)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"block": 32}, "whole recipe"),
        ({"scale_dtype": "float16"}, "whole recipe"),
        ({"axis": 0}, "last axis"),
        ({"rounding": "stochastic"}, "nearest code"),
        ({"search": False, "importance": IMPORTANCE}, "importance"),
        ({"importance": IMPORTANCE[1:]}, "one value for each"),
    ],
)
def test_options_that_would_not_act_are_refused(options, words):
    with pytest.raises(nc.Error, match=words):
        nc.quantize(WEIGHTS, "q4_0", **options)


def test_rows_must_be_whole_blocks_but_may_be_empty():
    with pytest.raises(nc.Error, match=r"\(4, 576\)\. These types fit: q8_0, .*iq4_nl\."):
        nc.quantize(np.ones((4, 576)), "q4_k")
    with pytest.raises(nc.Error, match="int4, which takes any shape"):
        nc.quantize(1.0, "q4_0")
    for shape in ((0, 32), (3, 0)):
        assert np.asarray(nc.quantize(np.ones(shape), "q4_0")).shape == shape
