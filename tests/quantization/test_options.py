"""Every option acts or is refused, and `like=` repeats all that was done to its base."""

import pickle

import numpy as np
import pytest

import narrowcast as nc
from narrowcast.tensor import Preprocessing

X = np.random.default_rng(0).standard_normal((64, 64), np.float32) + np.float32(0.5)
WAYS = {
    "measured": {"dtype": "int8"},
    "percentile": {"dtype": "int8", "percentile": 95},
    "given": {"dtype": "int8", "scale": 0.05},
    "like": {"like": nc.Tensor.zeros((1, 64), "int8", scale=0.05)},
    **{name: {"dtype": name} for name in ("mxfp4", "nvfp4", "binary")},
}
OPTIONS = {
    "axis": 0,
    "block": 8,
    "mode": "asymmetric",
    "percentile": 90,
    "scale": 0.3,
    "zero_point": 3,
    "like": nc.Tensor.zeros((1, 64), "int8", scale=0.3),
    "rounding": "up",
    "scale_rule": "rceil",
    "seed": 1,
}


def outcome(**options):
    try:
        q = nc.quantize(X, **options)
    except nc.Error:
        return "refused"
    return q.tobytes(), np.asarray(q).tobytes(), q.axis, q.block


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", OPTIONS)
def test_every_option_changes_the_result_or_is_refused(way, name):
    assert outcome(**WAYS[way] | {name: OPTIONS[name]}) != outcome(**WAYS[way]) != "refused"


@pytest.mark.parametrize("percentile", [0.99, 0.999, 1, 49.9, True, float("nan")])
def test_a_percentile_that_would_clip_most_values_is_refused(percentile):
    with pytest.raises(nc.Error, match="give percentile=99"):
        nc.quantize(X, "int8", percentile=percentile)


@pytest.mark.parametrize("dtype", ["int8", "binary"])
@pytest.mark.parametrize("queries", [X[:, :32], X[0, :32], X[0, 0]], ids=np.ndim)
def test_a_base_of_another_width_is_refused(dtype, queries):
    with pytest.raises(nc.Error, match="do not fit the shape"):
        nc.quantize(queries, like=nc.quantize(X, dtype))


@pytest.fixture
def base():
    unit = (X / np.linalg.norm(X.astype("f8"), axis=1, keepdims=True)).astype("f4")
    return nc.Tensor(nc.quantize(unit, "int8").operand, Preprocessing(is_normalized=True))


@pytest.mark.parametrize("queries", [X, X[5], np.asfortranarray(X), X.reshape(2, 32, 64)])
def test_queries_are_normalized_if_their_base_was(base, queries):
    before = queries.copy()
    expected = base.codes[5] if queries.ndim == 1 else base.codes.reshape(queries.shape)
    np.testing.assert_array_equal(nc.quantize(queries, like=base).codes, expected)
    np.testing.assert_array_equal(queries, before)


def test_rows_of_a_normalized_base_stay_normalized(base):
    for same in (base[:9], base[3], pickle.loads(pickle.dumps(base)), nc.quantize(X, like=base)):
        np.testing.assert_array_equal(nc.quantize(X * 4, like=same).codes, base.codes)
    assert not base[:, :8].preprocessing.is_normalized
