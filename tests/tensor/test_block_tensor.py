import copy
import pickle

import numpy as np
import pytest

import narrowcast as nc
from narrowcast.block_types import BLOCK_TYPES
from tests.support import ggml


def random_blocks(name, shape):
    """Any bytes at all, with NaN and infinite scales among them."""
    data = np.random.default_rng(0).integers(0, 256, BLOCK_TYPES[name].nbytes(np.prod(shape)), "u1")
    return nc.Tensor.from_bytes(data, shape, name)


def assert_same_bits(actual, expected):
    np.testing.assert_array_equal(np.isnan(actual), np.isnan(expected))
    bits = [np.where(np.isnan(each), 0, each).view(np.uint32) for each in (actual, expected)]
    np.testing.assert_array_equal(*bits)


@pytest.fixture
def q():
    return nc.quantize(np.random.default_rng(0).normal(size=(3, 4, 96)).astype("f4"), "q4_0")


@pytest.mark.parametrize("name", BLOCK_TYPES)
def test_any_bytes_decode_as_in_the_gguf_package(name):
    t = random_blocks(name, (131, 512))
    assert_same_bits(np.asarray(t), ggml.dequantize(t.codes, name))


@pytest.mark.parametrize("name", ["q5_1", "iq4_nl", "q4_k"])
def test_every_target_decodes_alike(name, target):
    t = random_blocks(name, (131, 512))
    assert_same_bits(nc.dequantize(t), ggml.dequantize(t.codes, name))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64", "e5m2"])
def test_casts_round_the_real_values(dtype):
    t = random_blocks("q4_0", (200, 64))
    for function in (nc.cast, nc.dequantize):
        actual, expected = function(t, dtype), function(np.asarray(t), dtype)
        assert_same_bits(actual.astype("f4"), expected.astype("f4"))


def test_every_function_takes_it(q):
    real = np.asarray(q)
    out = np.empty(q.shape[::-1], np.float32).T
    assert nc.dequantize(q, out=out) is out
    np.testing.assert_array_equal(out, real)
    np.testing.assert_array_equal(nc.cast(q, "int8", scale=9), nc.cast(real, "int8", scale=9))
    assert nc.quantize(q, "int8").tobytes() == nc.quantize(real, "int8").tobytes()
    assert nc.quantize(q, "q8_0").tobytes() == nc.quantize(real, "q8_0").tobytes()
    assert nc.compare(q, real).max_abs == 0
    weight, image = q.transpose(0, 2, 1), np.ones((1, 96, 9), np.float32)
    np.testing.assert_array_equal(nc.conv(image, weight), nc.conv(image, np.asarray(weight)))


@pytest.mark.parametrize(
    ("subscript", "dtype"),
    [
        (np.s_[1], "q4_0"),
        (np.s_[::-2, 1:3], "q4_0"),
        (np.s_[..., 32:], "q4_0"),
        (np.s_[:0], "q4_0"),
        (np.s_[..., 5:37], "float32"),
        (np.s_[..., ::-1], "float32"),
        (np.s_[1, :, 90:33:-7], "float32"),
        (np.s_[..., 70], "float32"),
    ],
)
def test_a_slice_keeps_the_type_unless_it_cuts_blocks(q, subscript, dtype):
    assert q[subscript].dtype.name == dtype
    np.testing.assert_array_equal(np.asarray(q[subscript]), np.asarray(q)[subscript], strict=True)


def test_a_transposed_view_indexes_and_pickles_but_has_no_bytes(q):
    t, real = q.transpose(2, 0, 1), np.asarray(q).transpose(2, 0, 1)
    assert t[40, 2, -1] == real[40, 2, -1]
    for subscript in (np.s_[...], np.s_[32:, 1], np.s_[7, 1:], np.s_[3:9]):
        np.testing.assert_array_equal(nc.dequantize(t[subscript]), real[subscript])
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(t)), real)
    with pytest.raises(nc.Error, match="Transpose it back"):
        t.tobytes()
    assert t.transpose(1, 2, 0).tobytes() == q.tobytes()


def test_bytes_pickles_and_copies_keep_the_blocks(q):
    assert len(q.tobytes()) == q.nbytes == 3 * 4 * 3 * 18
    again = nc.Tensor.from_bytes(q.tobytes(), q.shape, "Q4_0")
    for other in (again, pickle.loads(pickle.dumps(q)), copy.deepcopy(q)):
        assert (other.dtype, other.shape, other.tobytes()) == (q.dtype, q.shape, q.tobytes())
    assert not np.asarray(nc.Tensor.zeros((2, 32), "q4_0")).any()


def test_what_blocks_cannot_do_is_refused(q):
    with pytest.raises(nc.Error, match="read-only"):
        q[0] = 1
    with pytest.raises(nc.Error, match="read-only"):
        nc.fill(q, 1)
    with pytest.raises(nc.Error, match="Only quantize"):
        nc.cast(np.zeros(32), q.dtype)
    with pytest.raises(nc.Error, match="own scales"):
        nc.Tensor.from_bytes(q.tobytes(), q.shape, "q4_0", scale=2)
    with pytest.raises(nc.Error, match=r"multiple of 256.*These types fit: q8_0"):
        nc.Tensor.from_bytes(bytes(144), (8, 32), "q4_k")
