"""`columns`, `normalize` and `center`, and `like`, which repeats all three."""

import json
import pickle

import numpy as np
import pytest
from safetensors import safe_open

import narrowcast as nc
from narrowcast.operand import chunking
from narrowcast.quantization import centering


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def cone(rows=300, width=20, seed=0):
    """Vectors that share a large mean, as e5's do."""
    noise = np.random.default_rng(seed).normal(size=(rows, width))
    return (np.linspace(-30, 30, width) + noise).astype(np.float32)


def unit(x):
    return (x / np.linalg.norm(x.astype(np.float64), axis=-1, keepdims=True)).astype(np.float32)


def stored(path):
    with safe_open(path, "numpy") as file:
        return json.loads(file.metadata()["narrowcast"])


def test_centred_codes_are_those_of_the_rows_less_their_mean():
    x = cone()
    t, mean = nc.quantize(x, "int8", center=True), x.mean(0, np.float64).astype(np.float32)
    np.testing.assert_array_equal(t.center, mean)
    np.testing.assert_array_equal(t.codes, np.rint((x - mean) / t.scale))
    assert abs(np.asarray(t) - x).max() < 0.51 * t.scale < 0.1 * nc.quantize(x, "int8").scale


@pytest.mark.parametrize("dtype", ["int8", "int4", "binary"])
def test_every_function_gets_the_mean_back(dtype):
    t = nc.quantize(cone(), dtype, center=True)
    codes = np.where(t.codes, 1, -1) if dtype == "binary" else t.codes.astype(int) * t.scale
    real = codes.astype(np.float32) + t.center
    nc.save("t.safetensors", t)
    nc.convert("t.safetensors", "back.npy")
    nc.save("part.safetensors", t.T[2:9])
    pairs = [
        *((each, real) for each in (t, nc.dequantize(t), nc.cast(t, "float64"), np.add(t, 0))),
        *((each, real) for each in (pickle.loads(pickle.dumps(t)), nc.load("t.safetensors"))),
        *((np.load("back.npy"), real), (nc.load("part.safetensors", rows="1:"), real.T[3:9])),
        *((t[at], real[at]) for at in np.s_[3, 5:9, (..., 4), (3, 4), ([7, 2],), (None, 2)]),
        *((t[:, 3:8], real[:, 3:8]), (t.T, real.T), (t.reshape(-1), real.ravel())),
        (t.reshape(3, 100, 20), real.reshape(3, 100, 20)),
        (nc.load("t.safetensors", rows="7:", columns="3:8"), real[7:, 3:8]),
    ]
    for found, expected in pairs:
        np.testing.assert_array_equal(found, expected)
    np.testing.assert_allclose(t @ real[0], real @ real[0], rtol=1e-5)
    assert nc.compare(t, real).ok
    assert nc.compare_files("t.safetensors", "back.npy").ok
    assert nc.info("t.safetensors", stats=True).tensors[0].statistics.max == real.max()
    for base in (t, "t.safetensors"):
        np.testing.assert_array_equal(nc.neighbors(base, real[:5], 1).distances, 0)
    with pytest.raises(nc.Error, match="read-only"):
        t[0] = 0


@pytest.mark.parametrize("chunk_bytes", [300, 2000, 1 << 20])
def test_the_mean_has_the_same_bits_however_rows_are_cut(monkeypatch, chunk_bytes):
    monkeypatch.setattr(centering, "_GROUP_VALUES", 60)
    monkeypatch.setattr(chunking, "CHUNK_BYTES", chunk_bytes)
    x = cone(1001) * 10.0 ** np.random.default_rng(1).uniform(-9, 9, (1001, 1))
    np.save("x.npy", x)
    nc.quantize_file("x.npy", "x.safetensors", "int8", center=True, allow_underflow=True)
    found, expected = nc.load("x.safetensors"), nc.quantize(x, "int8", center=True)
    assert (found.center.tobytes(), found.tobytes()) == (
        expected.center.tobytes(),
        expected.tobytes(),
    )
    np.testing.assert_allclose(found.center, x.mean(0), rtol=1e-12)


@pytest.mark.parametrize("like", ["base.i8bin", "base.i8bin.scales.safetensors"])
def test_like_repeats_all_three_from_the_scales_alone(tmp_path, like):
    x, queries = cone(), cone(9, seed=1)
    np.save("x.npy", x)
    np.save("q.npy", queries)
    nc.quantize_file(
        "x.npy", "base.i8bin", columns="2:14", normalize=True, center=True, metric="l2"
    )
    base = pickle.loads(pickle.dumps(nc.load("base.i8bin")))
    (tmp_path / "base.i8bin").unlink()
    np.testing.assert_allclose(base.center, unit(x[:, 2:14]).mean(0), atol=1e-6)
    expected = np.rint((unit(queries[:, 2:14]) - base.center) / base.scale).clip(-128, 127)
    nc.quantize_file("q.npy", "q.i8bin", like=like)
    found = nc.load("q.i8bin"), nc.quantize(queries, like=like), nc.quantize(queries, like=base)
    for each in (*found, nc.quantize(queries[:, 2:14], like=base)):
        np.testing.assert_array_equal(each.codes, expected)
        np.testing.assert_array_equal(each.center, base.center)
    np.testing.assert_array_equal(nc.quantize(queries[0], like=base).codes, expected[0])
    with pytest.raises(nc.Error, match="cut from 20 columns"):
        nc.quantize(queries[:, :15], like=base)
    with pytest.raises(nc.Error, match="not the base's"):
        nc.quantize_file("q.npy", "other.i8bin", like=like, columns=":12")


@pytest.mark.parametrize("to", ["int8", "binary"])
def test_queries_in_the_same_file_take_the_mean_of_the_base(to):
    truth = np.zeros((9, 3), np.int32)
    np.savez("set.npz", train=cone(), test=cone(9, seed=1), neighbors=truth)
    nc.quantize_file("set.npz", "whole.safetensors", to, center=True)
    whole = nc.load_all("whole.safetensors")
    assert whole["test"].tobytes() == nc.quantize(cone(9, seed=1), like=whole["train"]).tobytes()
    assert whole["neighbors"].shape == truth.shape
    summary = nc.quantize_file("set.npz", "short.safetensors", to, columns=":8")
    assert sorted(nc.load_all("short.safetensors")) == ["test", "train"]
    assert "ground truth does not hold" in str(summary)


@pytest.mark.parametrize("metric", [None, "dot", "cosine"])
def test_an_index_may_search_centred_codes_only_by_l2(metric):
    np.save("x.npy", cone())
    with pytest.raises(nc.Error, match="only by L2"):
        nc.quantize_file("x.npy", "x.i8bin", center=True, metric=metric)


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (np.ones(4), {"dtype": "int8"}, "mean row"),
        (np.ones((0, 4)), {"dtype": "int8"}, "mean row"),
        (np.ones((2, 32)), {"dtype": "q8_0"}, "add a mean back"),
        (np.array([[1, 2], [np.inf, 0]]), {"dtype": "int8"}, "row 1 .* no mean"),
        (cone(), {"like": nc.Tensor.zeros((3, 20), "int8", scale=1)}, "was not centred"),
    ],
)
def test_what_cannot_be_centred_is_refused(x, options, message):
    with pytest.raises(nc.Error, match=message):
        nc.quantize(x, center=True, **options)


@pytest.mark.parametrize(
    ("to", "options", "version"),
    [
        ("int8", {"columns": ":16", "normalize": True}, 1),
        ("binary", {"columns": ":16"}, 1),
        ("int8", {"center": True}, 2),
        ("binary", {}, 2),
    ],
)
def test_version_2_is_used_only_where_version_1_would_be_misread(to, options, version):
    np.save("x.npy", cone())
    nc.quantize_file("x.npy", "x.safetensors", to, **options)
    assert stored("x.safetensors")["version"] == version


@pytest.mark.parametrize("suffix", [".u8bin", ".npy", ".safetensors", ".bvecs", ".csv", ".parquet"])
def test_binary_rows_are_padded_as_packbits_pads_them(monkeypatch, suffix):
    monkeypatch.setattr(chunking, "CHUNK_BYTES", 1000)
    x = cone(101, 13) - np.linspace(-30, 30, 13, dtype=np.float32)
    np.save("x.npy", x)
    expected = np.packbits(x > 0, axis=1)
    for number in (0, 1):
        nc.quantize_file("x.npy", f"b{number}{suffix}", "binary")
    np.testing.assert_array_equal(nc.load(f"b0{suffix}", rows="3:").packed, expected[3:])
    nc.convert(f"b?{suffix}", "joined.u8bin")
    np.testing.assert_array_equal(np.fromfile("joined.u8bin", np.uint8)[8:], [*expected.flat] * 2)


def test_hamming_compares_the_bits_of_centred_codes():
    t = nc.quantize(cone(), "binary", center=True)
    nc.save("t.u8bin", t)
    expected = nc.neighbors(t.packed, t.packed[:4], 5, metric="hamming")
    for base, queries in ((t, t[:4]), ("t.u8bin", "t.u8bin")):
        np.testing.assert_array_equal(
            nc.neighbors(base, queries, 5, metric="hamming").ids[:4], expected.ids
        )


def test_packed_gives_each_row_its_own_bytes():
    t = nc.Tensor.from_codes([[1, 2, 3], [-1, 0, -2]], "int4")
    assert t.packed.tolist() == [[0x21, 0x03], [0x0F, 0x0E]]
    assert t.T.packed.tolist() == [[0xF1], [0x02], [0xE3]]


@pytest.mark.parametrize(
    "suffix",
    [
        ".fbin",
        ".fvecs",
        ".npy",
        ".npz",
        ".hdf5",
        ".parquet",
        ".csv",
        ".safetensors",
        ".jsonl",
        ".arrow",
    ],
)
def test_columns_act_on_every_format_and_before_normalizing(monkeypatch, suffix):
    monkeypatch.setattr(chunking, "CHUNK_BYTES", 1000)
    nc.save(f"x{suffix}", cone())
    nc.convert(f"x{suffix}", "short.fbin", columns=":6", rows="5:", normalize=True)
    np.testing.assert_allclose(nc.load("short.fbin"), unit(cone()[5:, :6]), atol=1e-7)
    with pytest.raises(nc.Error, match="does not lie within the 20"):
        nc.load(f"x{suffix}", columns=":21")


@pytest.mark.parametrize(
    "options", [{"dtype": "int4", "axis": 1}, {"dtype": "int4", "block": 8}, {"dtype": "q8_0"}]
)
@pytest.mark.parametrize("span", [slice(8, 21), slice(3, 30)])
def test_columns_of_codes_keep_their_real_values(options, span):
    t = nc.quantize(cone(31, 32), **options)
    nc.save("t.safetensors", t)
    np.testing.assert_array_equal(nc.load("t.safetensors", columns=span), np.asarray(t)[:, span])


def test_columns_shorten_the_vectors_of_a_table_and_keep_the_rest(tmp_path):
    (tmp_path / "t.csv").write_text('id,vector\na,"[1.5, 2, 3]"\nb,"[4, 5, 6]"\n')
    nc.convert("t.csv", "t.jsonl", columns=":2")
    rows = list(map(json.loads, (tmp_path / "t.jsonl").read_text().splitlines()))
    assert rows == [{"id": "a", "vector": [1.5, 2]}, {"id": "b", "vector": [4, 5]}]


@pytest.mark.parametrize(
    "options",
    [
        {"dtype": "int8"},
        {"dtype": "uint8", "axis": 1},
        {"dtype": "int4", "percentile": 99},
        {"dtype": "int4", "search": True},
        {"dtype": "nvfp4"},
    ],
)
@pytest.mark.parametrize("stored_as", [np.float16, np.float32, np.float64])
def test_the_pass_for_the_mean_finds_the_centred_extremes(monkeypatch, options, stored_as):
    monkeypatch.setattr(chunking, "CHUNK_BYTES", 4096)
    monkeypatch.setattr(centering, "_GROUP_VALUES", 256)
    np.save("in.npy", x := cone(width=32).astype(stored_as))
    rest = {key: value for key, value in options.items() if key != "dtype"}
    nc.quantize_file("in.npy", "out.safetensors", options["dtype"], center=True, **rest)
    expected = nc.quantize(x, center=True, **options)
    assert np.array_equal(nc.dequantize(nc.load("out.safetensors")), nc.dequantize(expected))


def test_centring_reads_the_file_only_twice():
    np.save("in.npy", cone())
    starts = []
    options = {"center": True, "metric": "l2", "progress": lambda label, *_: starts.append(label)}
    nc.quantize_file("in.npy", "out.i8bin", **options)
    assert starts.count("Finding scales") == 1
