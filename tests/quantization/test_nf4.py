import pickle
from statistics import NormalDist

import numpy as np
import pytest

import narrowcast as nc

X = np.random.default_rng(0).standard_normal((12, 192), np.float32)


def table():
    return np.asarray(nc.Tensor.from_codes(np.arange(16), "nf4", scale=1))


def test_the_table_holds_the_quantiles_of_the_paper(target):
    def quantiles(count):
        top = 1 - (1 / 32 + 1 / 30) / 2
        return np.array([NormalDist().inv_cdf(p) for p in np.linspace(0.5, top, count + 1)[1:]])

    expected = np.r_[-quantiles(7)[::-1], 0, quantiles(8)]
    np.testing.assert_allclose(table(), expected / expected[-1], atol=1e-6)


def test_without_the_search_each_value_takes_the_nearest_entry(target):
    q, blocks = nc.quantize(X, "nf4", search=False), X.reshape(12, 3, 64)
    scale = abs(blocks).max(2, keepdims=True)
    codes = abs((blocks / scale)[..., None] - table()).argmin(3)
    np.testing.assert_array_equal(q.scale, scale[..., 0])
    np.testing.assert_array_equal(q.codes, codes.reshape(X.shape))
    np.testing.assert_array_equal(nc.dequantize(q), (table()[codes] * scale).reshape(X.shape))


def test_without_the_search_it_equals_bitsandbytes():
    functional = pytest.importorskip("bitsandbytes.functional")
    packed, state = functional.quantize_nf4(pytest.importorskip("torch").tensor(X), blocksize=64)
    expected = functional.dequantize_nf4(packed, state).numpy()
    np.testing.assert_array_equal(nc.quantize(X, "nf4", search=False), expected)


def test_it_is_searched_by_default():
    q = nc.quantize(X, "nf4")
    assert q.tobytes() == nc.quantize(X, "nf4", search=True).tobytes()
    assert q.tobytes() != nc.quantize(X, "nf4", search=False).tobytes()


@pytest.mark.parametrize("scale_dtype", [None, "bfloat16"])
def test_it_survives_files_pickles_and_its_own_parts(tmp_path, scale_dtype):
    q = nc.quantize(X[:, :101], "nf4", scale_dtype=scale_dtype)
    nc.save(tmp_path / "q.safetensors", q)
    for same in (
        nc.load(tmp_path / "q.safetensors"),
        pickle.loads(pickle.dumps(q)),
        nc.Tensor.from_codes(q.codes, q.dtype, scale=q.scale, block=64),
        nc.Tensor.from_bytes(q.tobytes(), q.shape, "nf4", scale=q.scale, block=64),
    ):
        assert same.dtype is q.dtype is pickle.loads(pickle.dumps(q.dtype))
        np.testing.assert_array_equal(same, np.asarray(q))


def test_the_commands_write_and_read_it(tmp_path):
    np.save(tmp_path / "x.npy", X)
    nc.quantize_file(tmp_path / "x.npy", tmp_path / "q.safetensors", "nf4")
    nc.convert(tmp_path / "q.safetensors", tmp_path / "back.npy", to="float32")
    np.testing.assert_array_equal(np.load(tmp_path / "back.npy"), nc.quantize(X, "nf4"))
    assert "nf4" in str(nc.info(tmp_path / "q.safetensors", stats=True))
    with pytest.raises(nc.Error, match="safetensors"):
        nc.save(tmp_path / "q.npy", nc.quantize(X, "nf4"))


def test_functions_take_it_as_its_real_values():
    q = nc.quantize(X, "nf4")
    real = np.asarray(q)
    np.testing.assert_array_equal(nc.cast(q.T[5:], "float16"), real.T[5:].astype(np.float16))
    assert nc.quantize(q, "int8").tobytes() == nc.quantize(real, "int8").tobytes()
    assert q[3, 70] == real[3, 70]
    images, weight = X.reshape(1, 192, 3, 4), nc.quantize(X[..., None, None], "nf4", axis=1)
    np.testing.assert_array_equal(nc.conv(images, weight), nc.conv(images, np.asarray(weight)))


def test_an_ulp_is_a_step_in_the_table():
    first, second = (nc.Tensor.from_codes(c, "nf4", scale=2) for c in ([0, 8, 15], [0, 11, 14]))
    assert nc.compare(first, second).max_ulp == pytest.approx(3)


def test_it_can_be_written():
    t = nc.Tensor.zeros((2, 64), "nf4", scale=2)
    assert not np.asarray(t).any()
    t[0, :3] = [-9, 0.9, 2]
    assert t.codes[0, :4].tolist() == [0, 12, 15, 7]
    assert len(np.unique(nc.fill(t, seed=0).codes)) == 16


@pytest.mark.parametrize(
    "call",
    [
        lambda: nc.cast(X, "nf4"),
        lambda: nc.random((2, 64), "nf4"),
        lambda: nc.quantize(X, "nf4", rounding="up", search=False),
        lambda: nc.Tensor.from_codes([1], "nf4"),
        lambda: nc.Tensor.from_codes([1], "nf4", scale=1, zero_point=1),
    ],
)
def test_what_would_need_a_plain_number_type_is_refused(call):
    with pytest.raises(nc.Error, match="nf4"):
        call()
