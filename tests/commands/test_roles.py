"""Options act on vectors and weights. Ids, payload and ground truth are copied, or left out."""

import numpy as np
import pytest

import narrowcast as nc
from tests.files.by_hand import assert_same, normal

VECTORS = normal((60, 16))
TABLE = {
    "id": np.arange(60) * 1001,
    "price": np.linspace(9000.01, 9981.97, 60),
    "embedding": VECTORS,
    "weight": np.ones(60),
}
TRUTH = {"neighbors": np.arange(60, dtype=np.int32).reshape(20, 3), "distances": normal((20, 3))}
BENCHMARK = {"train": VECTORS, "test": normal((20, 16), 5) / 2, **TRUTH}
pytestmark = pytest.mark.usefixtures("small_chunks")


@pytest.fixture(autouse=True)
def _in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def through(command, arrays, suffix, metadata=None, **options):
    nc.save(f"in{suffix}", arrays, metadata=metadata)
    summary = command(f"in{suffix}", f"out{suffix}", **options)
    return summary, nc.load_all(f"out{suffix}")


@pytest.mark.parametrize("suffix", [".parquet", ".npz", ".hdf5", ".safetensors"])
@pytest.mark.parametrize(
    ("command", "options"),
    [
        (nc.convert, {"to": "float16"}),
        (nc.convert, {"normalize": True}),
        (nc.convert, {"scale": 3, "include": "*"}),
        (nc.quantize_file, {"to": "int8", "name": list(TABLE)}),
        (nc.quantize_file, {"to": "int8", "include": "*"}),
    ],
)
def test_ids_and_payload_are_copied(command, options, suffix):
    _, result = through(command, TABLE, suffix, **options)
    assert_same(result["id"], TABLE["id"])
    assert_same(result["price"], TABLE["price"])
    assert not np.array_equal(result["embedding"], VECTORS)


def test_a_copied_float_is_named_and_include_overrules_that():
    assert "'price'" in str(through(nc.convert, TABLE, ".parquet", to="float16")[0])
    nc.convert("in.parquet", "all.parquet", to="float16", include=["pri*", "embedding"])
    assert nc.load("all.parquet", "price").dtype == np.float16


def test_integer_vectors_are_converted_beside_a_float_payload():
    table = TABLE | {"embedding": np.ones((60, 4), np.int8), "ids": np.ones((60, 2), np.int16)}
    _, result = through(nc.convert, table, ".parquet", to="float32")
    assert [each.dtype.name for each in result.values()] == [
        "int64",
        "float64",
        "float32",
        "float64",
        "int16",
    ]


def test_a_column_of_labels_is_no_ground_truth_of_a_search():
    arrays = {"embedding": VECTORS, "gt": TABLE["id"], "distances": TABLE["price"]}
    _, result = through(nc.convert, arrays, ".npz", normalize=True, rows=":9")
    assert_same(result["gt"], TABLE["id"][:9])
    assert_same(result["distances"], TABLE["price"][:9])


def test_floats_named_like_ids_are_copied_whatever_their_shape():
    ids = {"query_ids": np.arange(7) * 1001.0, "labels": np.full((60, 2), 9981.0)}
    _, result = through(nc.convert, {"vectors": VECTORS, **ids}, ".npz", to="float16")
    assert result["vectors"].dtype == np.float16
    for name, array in ids.items():
        assert_same(result[name], array)


def test_the_names_of_faiss_are_a_base_its_queries_and_their_truth():
    arrays = {"xb": VECTORS, "xq": BENCHMARK["test"], "D": TRUTH["distances"]}
    _, result = through(nc.quantize_file, arrays, ".npz", to="int8")
    assert result["xq"].scale == result["xb"].scale
    assert_same(result["D"], TRUTH["distances"])


def test_a_pattern_never_takes_ids():
    with pytest.raises(nc.Error, match="has no vectors"):
        through(nc.quantize_file, TABLE, ".npz", to="int8", include="i*")


def test_a_bias_is_no_payload():
    arrays = {"fc.weight": VECTORS, "fc.bias": VECTORS[:, 0]}
    assert through(nc.convert, arrays, ".npz", to="float16")[1]["fc.bias"].dtype == np.float16


def test_ids_alone_take_another_type_but_no_other_values():
    nc.save("t.parquet", TABLE)
    nc.convert("t.parquet", "ids.ibin", name="id")
    assert nc.load("ids.ibin").ravel().tolist() == TABLE["id"].tolist()
    for command, options in ((nc.quantize_file, {}), (nc.convert, {"scale": 0.001})):
        with pytest.raises(nc.Error, match="has no vectors"):
            command("t.parquet", "ids.i8bin", name="id", **options)
    nc.convert("t.parquet", "next.ibin", include="id", bias=-1)
    assert nc.load("next.ibin")[1] == 1002


def test_save_replaces_nan_in_vectors_only():
    table = {"price": np.array([np.nan, 1]), "embedding": np.array([[np.nan, 1], [2, 3]])}
    nc.save("t.npz", table, nan=0)
    assert np.isnan(nc.load("t.npz", "price")[0])
    assert nc.load("t.npz", "embedding")[0, 0] == 0


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"to": "float16"}, "float32"),
        ({"to": "float16", "include": "gate.*"}, "float32"),
        ({"to": "float16", "include": ["gate.weight", "gate.bias"]}, "float16"),
        ({"to": "float64"}, "float64"),
    ],
)
def test_what_a_16_bit_model_keeps_in_float32_is_not_narrowed_unless_named(options, expected):
    arrays = {
        "gate.weight": nc.cast(VECTORS, "bfloat16"),
        "gate.bias": np.float32([10.001, 10.003]),
    }
    _, result = through(nc.convert, arrays, ".safetensors", **options)
    assert (result["gate.weight"].dtype, result["gate.bias"].dtype) == (options["to"], expected)


@pytest.mark.parametrize(
    "options",
    [
        {"to": "int8"},
        {"to": "uint8", "metric": "l2", "mode": "range"},
        {"to": "int8", "percentile": 99},
        {"to": "int8", "axis": 1, "metric": "none"},
    ],
    ids=str,
)
@pytest.mark.parametrize("rows", [8, 60], ids=["one chunk", "several"])
def test_queries_are_coded_like_the_base_and_the_truth_is_copied(options, rows):
    arrays = {"test": BENCHMARK["test"], **BENCHMARK, "train": VECTORS[:rows]}
    _, result = through(nc.quantize_file, arrays, ".hdf5", **options)
    options = {name: value for name, value in options.items() if name not in ("to", "metric")}
    base = nc.quantize(VECTORS[:rows], result["train"].dtype, **options)
    assert_same(result["train"].codes, base.codes)
    assert_same(np.asarray(result["test"]), np.asarray(nc.quantize(arrays["test"], like=base)))
    for name, truth in TRUTH.items():
        assert_same(result[name], truth)


@pytest.mark.parametrize(
    ("metric", "options", "kept"),
    [
        ("euclidean", {"to": "float16"}, ["neighbors", "distances"]),
        ("euclidean", {"normalize": True}, []),
        ("angular", {"normalize": True}, ["neighbors", "distances"]),
        ("euclidean", {"scale": 2}, ["neighbors"]),
        ("euclidean", {"scale": 2, "include": "train"}, []),
        ("euclidean", {"scale": np.arange(1.0, 17)}, []),
        ("angular", {"scale": 2}, ["neighbors", "distances"]),
        ("angular", {"bias": 1}, []),
        ("angular", {"rows": ":10"}, []),
        ("angular", {"rows": ":10", "include": "test"}, []),
        ("angular", {"shape": "-1,8", "include": "train"}, []),
        ("angular", {"rows": ":10", "exclude": "train"}, ["neighbors", "distances"]),
    ],
    ids=str,
)
def test_truth_is_copied_while_it_holds_and_else_left_out_by_name(metric, options, kept):
    summary, result = through(nc.convert, BENCHMARK, ".hdf5", {"distance": metric}, **options)
    assert sorted(result) == sorted(["train", "test", *kept])
    for name, truth in TRUTH.items():
        if name in kept:
            assert_same(result[name], truth[: len(result["test"])])
        else:
            assert any(note.startswith("Left out") and name in note for note in summary.notes)


def test_truth_is_left_out_when_quantizing_normalizes_and_when_shards_are_joined():
    _, result = through(nc.quantize_file, BENCHMARK, ".hdf5", to="int8", normalize=True)
    assert sorted(result) == ["test", "train"]
    for number in (1, 2):
        nc.save(f"part{number}.hdf5", BENCHMARK)
    nc.convert("part*.hdf5", "joined.hdf5")
    assert sorted(nc.load_all("joined.hdf5")) == ["test", "train"]


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize("names", [["neighbors"], ["neighbors", "distances"]])
def test_a_missing_neighbor_stays_negative_or_is_refused(dtype, names):
    truth = {"neighbors": np.array([[4, -1]], dtype), "distances": np.float32([[1, 2]])}
    truth = {name: truth[name] for name in names}
    with pytest.raises(nc.Error, match=r"\.ibin") as refusal:
        nc.save("truth.bin", truth)
    assert "saturate" not in str(refusal.value)
    nc.save("truth.ibin", truth)
    assert nc.load("truth.ibin", "neighbors").tolist() == [[4, -1]]


@pytest.mark.parametrize("out", ["ids.ibin", "ids.ivecs"])
def test_a_large_id_is_not_written_where_it_would_be_read_as_negative(out):
    np.save("ids.npy", np.uint32([[5, 7], [3_000_000_000, 1]]))
    with pytest.raises(nc.Error, match="3000000000"):
        nc.convert("ids.npy", out, to="uint32")
    nc.convert("ids.npy", out, to="uint32", rows=":1")
    assert nc.load(out).tolist() == [[5, 7]]


def test_one_vector_is_a_row_like_its_base_and_else_is_said_to_be_a_column():
    np.save("base.npy", VECTORS)
    np.save("one.npy", VECTORS[3])
    nc.quantize_file("base.npy", "base.i8bin", normalize=True)
    nc.quantize_file("one.npy", "one.i8bin", like="base.i8bin")
    assert_same(nc.load("one.i8bin").codes, nc.load("base.i8bin").codes[3:4])
    assert "16 x 1 float32" in str(nc.convert("one.npy", "one.fbin"))
    assert "16 x 1 float32" in str(nc.save("one.csv", VECTORS[3]))
