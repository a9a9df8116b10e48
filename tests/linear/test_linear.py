import pickle
import tracemalloc

import numpy as np
import pytest

import narrowcast as nc
from narrowcast.block_types import BLOCK_TYPES
from narrowcast.linear import allowed_error


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


WEIGHTS = {
    "float32": lambda w: w,
    "transposed": np.asfortranarray,
    "float16": lambda w: w.astype(np.float16),
    "odd": lambda w: nc.quantize(w[:, :251], "int4", block=32),
    "uint4": lambda w: nc.quantize(w, "uint4", block=64),
    "mxfp6": lambda w: nc.quantize(w, "mxfp6"),
}


@pytest.mark.parametrize("make", WEIGHTS.values(), ids=WEIGHTS)
def test_a_layer_keeps_the_rule_for_few_rows_and_many(make):
    weight, bias = make(normal(70, 256)), normal(70)
    layer, real = nc.Linear(weight, bias, activation=(-3, 9)), np.asarray(weight, np.float64).T
    x = normal(2, 15, len(real))
    result = layer(x)
    assert (abs(result - (x @ real + bias).clip(-3, 9)) <= allowed_error(x, real, bias)).all()
    assert np.array_equal(layer(x[1, 2]), result[1, 2])
    assert np.array_equal(pickle.loads(pickle.dumps(layer))(x), result)
    out = np.zeros(result.shape[::-1], np.float32).T
    assert layer(x, out) is out
    assert np.array_equal(out, result)


@pytest.mark.parametrize("name", ["float32", "uint4"])
def test_float64_rows_are_summed_in_float64(name):
    weight, x = WEIGHTS[name](normal(70, 256)), normal(18, 256).astype(np.float64) / 3
    assert np.allclose(nc.Linear(weight)(x), x @ np.asarray(weight).T, rtol=0, atol=1e-12)


@pytest.mark.parametrize("name", BLOCK_TYPES)
def test_ggml_s_blocks_decode_to_their_very_values(name):
    dtype = BLOCK_TYPES[name]
    # A float16 whose top byte has all the bits of 0x7C is not finite.
    data = np.random.default_rng(0).integers(256, size=dtype.nbytes(5 * 256), dtype=np.uint8)
    weight = nc.Tensor.from_bytes(np.where(data & 0x7C == 0x7C, 1, data), (5, 256), name)
    assert np.array_equal(nc.Linear(weight)(np.eye(256, dtype=np.float32)), weight.T)


def test_a_layer_owns_its_weights():
    weight, bias, x = normal(70, 256), normal(70), normal(1, 256)
    layer = nc.Linear(weight, bias)
    before = layer(x)
    weight[:], bias[:] = 0, 0
    assert np.array_equal(layer(np.stack([x]))[0], before)


@pytest.mark.parametrize("options", [{"dtype": "uint4", "block": 64}, {"dtype": "q4_k"}], ids=str)
def test_weights_stay_packed(options):
    weight, x = nc.quantize(normal(1024, 1024), **options), normal(1, 1024)
    nc.Linear(weight)(x)
    tracemalloc.start()
    layer = nc.Linear(weight)
    layer(x)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 1.5 * weight.nbytes


def test_integer_layers_are_exact_and_requantize():
    x = nc.quantize(normal(2, 5, 32), "uint8")
    weight, bias = nc.quantize_layer(normal(16, 32), normal(16), x.scale)
    sums = (x.codes.astype(int) - x.zero_point) @ weight.codes.astype(int).T + bias.codes
    assert np.array_equal(nc.Linear(weight, bias)(x).codes, sums)
    layer = nc.Linear(weight, bias, activation="relu", output_scale=0.1, output_zero_point=3)
    steps = np.rint(sums.astype("f4") * (x.scale * weight.scale / np.float32(0.1)))
    assert np.array_equal(layer(x).codes, (steps + 3).clip(3, 255))
    with pytest.raises(nc.Error, match="output_scale"):
        layer(normal(32))


def test_wide_integers_take_a_bias_exactly():
    assert nc.Linear([[2**40, 1], [-1, 0]], [7, 0], activation="relu")([2**20, 1]).tolist() == [
        2**60 + 8,
        0,
    ]


def test_a_layer_with_no_inputs_gives_its_bias():
    assert nc.Linear(np.zeros((2, 0)), [1.0, -1], activation="relu")(np.zeros(0)).tolist() == [1, 0]


def test_wrong_shapes_are_refused():
    with pytest.raises(nc.Error, match="outputs x inputs"):
        nc.Linear(normal(3))
    with pytest.raises(nc.Error, match="one value for each output"):
        nc.Linear(normal(3, 2), normal(2))
    with pytest.raises(nc.Error, match=r"2 inputs, but x has the shape \(3,\)"):
        nc.Linear(normal(3, 2))(normal(3))
