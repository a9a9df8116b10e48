"""Block types through the commands."""

import numpy as np
import pytest

import narrowcast as nc

X = np.random.default_rng(0).normal(size=(6, 1120)).astype(np.float32)


@pytest.fixture
def stored(tmp_path, small_chunks):
    nc.save(tmp_path / "x.safetensors", {"w": X, "bias": X[0, :5]})
    summary = nc.quantize_file(tmp_path / "x.safetensors", tmp_path / "q.safetensors", "q4_0")
    assert summary.snr_db == pytest.approx(nc.compare(nc.quantize(X, "q4_0"), X).snr_db)
    return tmp_path / "q.safetensors"


def test_a_file_gets_the_bytes_that_memory_does(stored):
    loaded = nc.load(stored, "w")
    assert (loaded.shape, loaded.tobytes()) == (X.shape, nc.quantize(X, "q4_0").tobytes())
    assert nc.load(stored, "w", rows="2:5").tobytes() == loaded[2:5].tobytes()
    described = nc.info(stored, name="w", stats=True).tensors[0]
    assert (described.dtype, described.nbytes) == ("q4_0", loaded.nbytes)
    assert described.statistics.max == np.asarray(loaded).max()


def test_chunks_of_any_size_keep_blocks_and_importance_together(tmp_path, monkeypatch):
    monkeypatch.setattr("narrowcast.operand.chunking.CHUNK_BYTES", 1000)
    importance = np.random.default_rng(1).lognormal(size=(2, 1120)).astype(np.float32)
    experts, paths = X.reshape(2, 3, -1), [tmp_path / f"{name}.safetensors" for name in "xiq"]
    nc.save(paths[0], {"w": experts})
    nc.save(paths[1], {"w": importance})
    nc.quantize_file(paths[0], paths[2], "q4_0", importance=paths[1])
    expected = nc.quantize(experts, "q4_0", importance=importance)
    assert nc.load(paths[2]).tobytes() == expected.tobytes()


def test_saved_shards_join_with_their_blocks(tmp_path, small_chunks):
    q = nc.quantize(X, "q4_0")
    nc.save(tmp_path / "part0.safetensors", q[:2])
    nc.save(tmp_path / "part1.safetensors", q[2:])
    joined = nc.load(tmp_path / "part*.safetensors", rows="1:5")
    np.testing.assert_array_equal(joined, np.asarray(q)[1:5])


def test_convert_and_quantize_read_the_real_values(stored, tmp_path):
    real = np.asarray(nc.load(stored, "w"))
    nc.convert(stored, tmp_path / "real.npy", name="w")
    np.testing.assert_array_equal(np.load(tmp_path / "real.npy"), real, strict=True)
    # These blocks of 48 cut through those of the source.
    nc.quantize_file(stored, tmp_path / "int8.safetensors", "int8", block=48)
    expected = nc.quantize(real, "int8", block=48)
    np.testing.assert_array_equal(nc.load(tmp_path / "int8.safetensors", "w"), expected)


def test_what_would_not_fit_is_refused(stored, tmp_path):
    with pytest.raises(nc.Error, match=r"'w'.*multiple of 256.*q4_0"):
        nc.quantize_file(stored, tmp_path / "k.safetensors", "q4_k")
    with pytest.raises(nc.Error, match=r"cannot hold q8_0\. Write \.safetensors"):
        nc.quantize_file(stored, tmp_path / "q.bin", "q8_0", name="w")
    nc.save(tmp_path / "tiny.npy", X * 1e-12)
    with pytest.raises(nc.Error, match="6,720 of its 6,720 nonzero values would become zero"):
        nc.quantize_file(tmp_path / "tiny.npy", tmp_path / "tiny.safetensors", "q4_0")


def test_blocks_go_into_gguf_as_they_are(stored, tmp_path):
    nc.convert(stored, tmp_path / "q.gguf")
    assert nc.load(tmp_path / "q.gguf", "w").tobytes() == nc.load(stored, "w").tobytes()


def test_data_too_faint_for_blocks_gets_advice_that_suits_them(tmp_path):
    nc.save(tmp_path / "x.npy", X * np.float32(1e-12))
    with pytest.raises(nc.Error, match="Scale the data up, use a type such as int8, or"):
        nc.quantize_file(tmp_path / "x.npy", tmp_path / "q.gguf", "q4_0")
