from pathlib import Path

import numpy as np
import pytest

import narrowcast as nc
from narrowcast.operand import chunking
from tests.cli.running import run
from tests.search.oracle import all_distances, assert_exact

RNG = np.random.default_rng(0)
BASE, QUERIES = RNG.standard_normal((900, 16), "f4"), RNG.standard_normal((6, 16), "f4")


@pytest.fixture(autouse=True)
def _in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(chunking, "CHUNK_BYTES", 512)  # So that the base is several windows.
    nc.save("base.fbin", BASE)
    nc.save("query.fvecs", QUERIES)


def nearest(metric="l2", base=BASE, queries=QUERIES):
    distances = all_distances(base, queries, metric)
    return np.argsort(distances, kind="stable")[:, :5], np.sort(distances)[:, :5]


@pytest.mark.parametrize(("metric", "factor"), [("l2", 1), ("dot", -1), ("cosine", 2)])
def test_diskann_s_truth_file_has_its_own_distances(capsys, metric, factor):
    assert run(capsys, f"neighbors base.fbin query.fvecs gt.bin -k 5 --metric {metric}")[0] == 0
    words, (ids, distances) = np.fromfile("gt.bin", "<u4"), nearest(metric)
    assert words[:32].tolist() == [6, 5, *ids.flat]
    np.testing.assert_allclose(words[32:].view("<f4"), factor * distances.ravel(), 1e-7)


def test_other_outputs_have_the_ids(capsys):
    ids, distances = nearest()
    for name in ("gt.ivecs", "gt.ibin", "gt.npz", "gt.csv", "gt"):
        assert run(capsys, f"neighbors base.fbin query.fvecs {name} -k5")[0] == 0
        assert run(capsys, f"recall {name} gt.ivecs --json")[1]["recall"] == 1
    assert np.array_equal(np.fromfile("gt.ivecs", "<i4").reshape(6, 6)[:, 1:], ids)
    assert np.fromfile("gt.ibin", "<i4").tolist() == [6, 5, *ids.flat]
    with np.load("gt.npz") as archive:
        np.testing.assert_allclose(archive["distances"], distances, 1e-14)


@pytest.mark.parametrize(
    ("metric", "distance", "convert"),
    [
        ("l2", "euclidean", np.sqrt),
        ("cosine", "angular", abs),
        ("hamming", "hamming", lambda d: d / 16),
    ],
)
def test_an_hdf5_is_a_whole_ann_benchmarks_set(capsys, metric, distance, convert):
    h5py, is_bits = pytest.importorskip("h5py"), metric == "hamming"
    points = [each > 0 if is_bits else each for each in (BASE, QUERIES)]
    sides = [np.packbits(each, axis=1) if is_bits else each for each in points]
    np.savez("both.npz", train=sides[0], test=sides[1])
    assert run(capsys, f"neighbors both.npz both.npz set.hdf5 -k 5 --metric {metric}")[0] == 0
    ids, distances = nearest(metric, *sides)
    with h5py.File("set.hdf5") as file:
        kind = "bit" if is_bits else "float"
        assert dict(file.attrs) == {
            "type": "dense",
            "distance": distance,
            "dimension": 16,
            "point_type": kind,
        }
        for name, expected in zip(("train", "test", "neighbors"), (*points, ids), strict=True):
            np.testing.assert_array_equal(file[name][:], expected, strict=True)
        np.testing.assert_allclose(file["distances"], convert(distances), 1e-12)
    np.save("found.npy", ids + 900)
    assert "the base has 900 vectors" in run(capsys, "recall found.npy set.hdf5")[1]


@pytest.mark.parametrize("name", ["b.fvecs", "b.f16bin", "b.parquet", "b.csv", "b.safetensors"])
def test_a_base_of_any_format_is_streamed(name):
    if name.endswith("parquet"):
        pytest.importorskip("pyarrow")
    nc.save(name, nc.quantize(BASE, "int4", axis=0) if "safe" in name else BASE)
    assert_exact(nc.neighbors(Path(name), "query.fvecs", 5), np.asarray(nc.load(name)), QUERIES, 5)


def test_rows_are_of_the_base_alone(capsys):
    np.savez("both.npz", train=BASE, test=QUERIES)
    for files in ("base.fbin query.fvecs", "both.npz both.npz"):
        printed = run(capsys, f"neighbors {files} gt.npy -k 5 --rows 100:700 --overwrite")[1]
        assert "Ids count from the first row that --rows takes" in printed
        assert np.array_equal(np.load("gt.npy"), nearest(base=BASE[100:700])[0])


def test_a_holdout_is_a_seeded_split_of_the_base(capsys):
    printed = run(capsys, "neighbors base.fbin gt.ibin --holdout 300 --seed 4 -k 5")[1]
    assert "The base is in gt.base.fbin, and the queries in gt.query.fbin" in printed
    base, queries = nc.load("gt.base.fbin"), nc.load("gt.query.fbin")
    is_query = np.isin(BASE[:, 0], queries[:, 0])
    assert np.array_equal(queries, BASE[is_query])
    assert np.array_equal(base, BASE[~is_query])
    assert np.array_equal(nc.load("gt.ibin"), nearest("l2", base, queries)[0])
    np.savez_compressed("packed.npz", vectors=BASE)
    for seed in (4, 5):
        nc.neighbors_file("packed.npz", "split.npz", holdout=300, seed=seed, overwrite=True)
        assert np.array_equal(nc.load("split.npz", "test"), queries) == (seed == 4)
        assert np.array_equal(nc.load("split.npz", "train"), base) == (seed == 4)


@pytest.mark.parametrize("width", [5, 13])
def test_a_holdout_splits_binary_rows_that_end_within_a_byte(width):
    bits = BASE[:, :width] > np.median(BASE)
    nc.save("bits.u8bin", nc.quantize(np.float32(bits), "binary"))
    nc.neighbors_file("base.fbin", "floats.npz", holdout=37, k=3)
    is_query = np.isin(BASE[:, 0], nc.load("floats.npz", "test")[:, 0])
    nc.neighbors_file("bits.u8bin", "gt.bin", holdout=37, k=3, metric="hamming")
    for role, rows in (("base", ~is_query), ("query", is_query)):
        assert np.array_equal(nc.load(f"gt.{role}.u8bin").packed, np.packbits(bits[rows], axis=1))
    distances = (bits[is_query, None] != bits[~is_query]).sum(-1)
    assert np.array_equal(nc.load("gt.bin", "distances"), np.sort(distances)[:, :3])


def test_a_cluster_writes_the_same_file():
    distributed = pytest.importorskip("distributed")
    done = []
    nc.neighbors_file(
        "base.fbin", "query.fvecs", "own.bin", k=300, progress=lambda *at: done.append(at)
    )
    assert done[-1] == ("Searching", 900, 900)
    with distributed.Client(processes=False, n_workers=1, dashboard_address=None) as client:
        nc.neighbors_file("base.fbin", "query.fvecs", "theirs.bin", k=300, cluster=client)
    assert Path("own.bin").read_bytes() == Path("theirs.bin").read_bytes()


def test_recall_credits_the_ties_of_a_truth_file(capsys):
    nc.save("gt.bin", {"neighbors": np.uint32([[4, 5, 6]]), "distances": np.float32([[1, 2, 2]])})
    nc.save("found.ibin", np.int32([[6, 4, 0]]))
    assert run(capsys, "recall found.ibin gt.bin -k 2") == (
        0,
        "recall@2 1.0000 (queries: 1; 1 with ties)\n",
    )
    assert nc.recall("found.ibin", "gt.bin") == 2 / 3


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("base.fbin query.fvecs gt.bin -k 901", "-k 901 is more than the 900 vectors of base.fbin"),
        ("base.fbin query.fvecs gt.fbin", "cannot be ids"),
        ("base.fbin gt.bin", "--holdout 1000"),
        ("base.fbin query.fvecs gt.bin --holdout 5", "only the base and the output"),
        ("base.fbin gt.bin --holdout 900", "leave at least one"),
        ("base.fbin query.fvecs gt.bin --seed 1", "--seed"),
        ("bad.npy query.fvecs gt.bin", "Row 800 of bad.npy has NaN"),
    ],
)
def test_a_refusal_leaves_no_output(capsys, line, message):
    np.save("bad.npy", np.where(np.arange(900)[:, None] == 800, np.nan, BASE))
    status, printed = run(capsys, f"neighbors {line}")
    assert (status, list(Path().glob("*gt*"))) == (2, [])
    assert message in printed


def test_a_benchmark_is_searched_by_the_distance_that_it_names():
    nc.neighbors_file("base.fbin", "query.fvecs", "set.hdf5", k=5, metric="cosine")
    assert nc.neighbors_file("set.hdf5", "set.hdf5", "own.ivecs", k=5).metric == "cosine"
    assert nc.load("own.ivecs").tolist() == nearest("cosine")[0].tolist()
    assert nc.neighbors_file("set.hdf5", "set.hdf5", "l2.ivecs", k=5, metric="l2").metric == "l2"
    nc.save("sets.hdf5", {"train": BASE, "test": QUERIES}, metadata={"distance": "jaccard"})
    with pytest.raises(nc.Error, match="names the distance 'jaccard'"):
        nc.neighbors_file("sets.hdf5", "sets.hdf5", "no.ivecs", k=5)


@pytest.mark.parametrize("shape", [(32,), (3, 2, 32)])
@pytest.mark.parametrize("recipe", ["int8", "q8_0"])
def test_quantized_queries_of_another_rank_are_rows(shape, recipe):
    queries = nc.quantize(BASE.ravel()[: np.prod(shape)].reshape(shape), recipe)
    nc.save("q.safetensors", queries)
    rows = np.asarray(queries).reshape(-1, 32 if len(shape) == 1 else 64)
    base = BASE.reshape(-1, rows.shape[1])
    assert (
        nc.neighbors(base, "q.safetensors", 5).ids.tolist() == nearest("l2", base, rows)[0].tolist()
    )


@pytest.mark.parametrize("recipe", ["int4", "int2", "nf4"])
def test_packed_rows_that_start_within_a_byte_are_read_whole(recipe):
    base = nc.quantize(BASE[:60, :13], recipe)
    nc.save("odd.safetensors", base)
    found = nc.neighbors("odd.safetensors", QUERIES[:, :13], 5)
    assert found.ids.tolist() == nearest("l2", np.asarray(base), QUERIES[:, :13])[0].tolist()
    nc.neighbors_file("odd.safetensors", "set.hdf5", k=5, holdout=9)
    split = [*nc.load("set.hdf5", "train").tolist(), *nc.load("set.hdf5", "test").tolist()]
    assert sorted(split) == sorted(np.asarray(base).tolist())
