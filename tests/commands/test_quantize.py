import numpy as np
import pytest

import narrowcast as nc
from tests.files.by_hand import assert_same, names_in, normal

VALUES = normal((70, 40))
pytestmark = pytest.mark.usefixtures("small_chunks")


@pytest.fixture
def quantize(tmp_path):
    """Quantize an array by way of files, and give the summary and the result."""

    def run(values, out, to=None, **options):
        nc.save(tmp_path / "in.safetensors", values, overwrite=True)
        paths = tmp_path / "in.safetensors", tmp_path / out
        summary = nc.quantize_file(*paths, to, overwrite=True, **options)
        return summary, nc.load_all(paths[1]) if isinstance(values, dict) else nc.load(paths[1])

    return run


def assert_same_tensor(actual, expected):
    assert (actual.dtype, actual.tobytes()) == (expected.dtype, expected.tobytes())
    assert_same(np.asarray(actual), np.asarray(expected))


@pytest.mark.parametrize("shape", [(70, 40), (3, 901)], ids=["many rows", "rows over a chunk"])
@pytest.mark.parametrize(
    ("to", "options"),
    [
        ("int8", {}),
        ("int8", {"axis": 0}),
        ("uint8", {"axis": 1, "mode": "range"}),
        ("int8", {"percentile": 99}),
        ("uint4", {"block": 16}),
        ("e4m3", {"block": (16, 32)}),
        ("int8", {"scale": 0.1, "rounding": "stochastic", "seed": 3}),
        ("mxint8", {}),
        ("nvfp4", {}),
        ("binary", {}),
    ],
    ids=str,
)
def test_a_file_gives_the_same_codes_as_the_same_data_in_memory(quantize, shape, to, options):
    result = quantize(normal(shape), "q.safetensors", to, **options)[1]
    assert_same_tensor(result, nc.quantize(normal(shape), to, **options))


@pytest.mark.parametrize("shape", [(), (0, 8), (8, 0)])
def test_scalars_and_empty_tensors_are_quantized_too(quantize, shape):
    values = np.full(shape, 3, np.float32)
    assert_same_tensor(quantize(values, "q.safetensors", "int8")[1], nc.quantize(values, "int8"))


def test_tensors_that_find_their_scales_side_by_side_each_get_their_own(quantize):
    arrays = {f"t{number}": VALUES[: number % 3 * 30] * number for number in range(70)}
    result = quantize(arrays, "q.safetensors", "int8", percentile=99.9)[1]
    for name, values in arrays.items():
        assert_same_tensor(result[name], nc.quantize(values, "int8", percentile=99.9))


def test_a_quantized_file_is_quantized_again_from_its_real_values(quantize):
    first = nc.quantize(VALUES, "int8", block=(9, 40))
    result = quantize(first, "q.safetensors", "int8", block=(4, 40))[1]
    assert_same_tensor(result, nc.quantize(np.asarray(first), "int8", block=(4, 40)))


def test_the_summary_gives_sizes_noise_and_clipping(quantize):
    summary, result = quantize(VALUES, "q.i8bin", scale=0.02)
    noise = np.sum((np.asarray(result, np.float64) - VALUES) ** 2)
    assert summary.snr_db == pytest.approx(10 * np.log10(np.sum(VALUES**2) / noise), abs=1e-4)
    steps = np.rint(VALUES / np.float32(0.02))
    assert summary.clipped == np.sum((steps > 127) | (steps < -128)) > 0
    assert (summary.bytes_before, summary.bytes_after) == (11200, 2804)


def test_only_float_matrices_are_taken_unless_others_are_named(quantize):
    arrays = {"w": VALUES, "skip": VALUES, "bias": VALUES[0], "ids": np.ones((2, 2), np.int32)}

    def taken(**options):
        result = quantize(arrays, "q.safetensors", "int8", **options)[1]
        assert sorted(result) == sorted(arrays)
        return [name for name in arrays if isinstance(result[name], nc.Tensor)]

    assert taken(exclude="skip") == ["w"]
    assert taken(include=["bias", "ids"]) == ["bias", "ids"]


@pytest.mark.parametrize(
    ("out", "options", "message", "metric"),
    [
        ("q.u8bin", {}, "(?s)zero point.*metric='l2'", "l2"),
        ("q.u8bin", {"metric": "ip"}, "zero point", "none"),
        ("q.i8bin", {"axis": 1, "metric": "l2"}, "(?s)40 scales.*metric='none'", "none"),
    ],
)
def test_codes_that_an_index_would_misread_need_a_metric(
    quantize, tmp_path, out, options, message, metric
):
    with pytest.raises(nc.Error, match=message):
        quantize(VALUES, out, **options)
    assert names_in(tmp_path) == ["in.safetensors"]
    assert quantize(VALUES, out, **options | {"metric": metric})[0].snr_db > 35


def test_data_that_is_never_negative_has_no_zero_point_to_ask_about(quantize):
    assert quantize(abs(VALUES), "q.u8bin")[1].zero_point == 0


def test_an_outlier_that_zeroes_the_rest_is_refused_with_a_block_size(quantize):
    values = VALUES.copy()
    values[0, 0] = 1e6
    with pytest.raises(nc.Error, match=r"(?s)would become zero in int8.*block=32"):
        quantize(values, "q.safetensors", "int8")
    assert quantize(values, "q.safetensors", "int8", block=32)[0].flushed < 100


def test_nan_is_refused_by_its_place_in_the_file(quantize):
    values = VALUES.copy()
    values[61, 7] = np.nan
    with pytest.raises(nc.Error, match=r"nan \(at index \(61, 7\)\)"):
        quantize(values, "q.i8bin")


def test_like_repeats_the_scales_and_the_normalizing_of_a_base(quantize, tmp_path):
    base = quantize(VALUES, "base.u8bin", axis=1, normalize=True, metric="none")[1]
    queries = np.array([[100] * 25 + [0] * 15], np.float32)
    result = quantize(queries, "query.u8bin", like=tmp_path / "base.u8bin")[1]
    assert_same_tensor(result, nc.quantize(queries / np.float32(500), like=base))
    with pytest.raises(nc.Error, match="is also the input"):
        quantize(queries, "base.u8bin", like=tmp_path / "base.u8bin")


def test_queries_are_not_normalized_like_a_base_that_was_not(quantize, tmp_path):
    quantize(VALUES, "base.i8bin")
    with pytest.raises(nc.Error, match=r"base.i8bin was not normalized"):
        quantize(VALUES, "q.i8bin", like=tmp_path / "base.i8bin", normalize=True)


def test_like_needs_scales_that_say_something_about_other_rows(quantize, tmp_path):
    quantize(VALUES, "base.safetensors", "int8", axis=0)
    with pytest.raises(nc.Error, match="vary by row"):
        quantize(VALUES, "q.i8bin", like=tmp_path / "base.safetensors")
    with pytest.raises(nc.Error, match="has no scales"):
        quantize(VALUES, "q.i8bin", like=tmp_path / "in.safetensors")


def test_faiss_finds_the_true_neighbors_in_the_codes_files_alone(quantize, tmp_path):
    faiss = pytest.importorskip("faiss")
    base, queries = normal((600, 32), 1), normal((20, 32), 2)
    quantize(base, "base.i8bin", normalize=True)
    quantize(queries, "query.i8bin", like=tmp_path / "base.i8bin")
    codes = [np.fromfile(tmp_path / f"{name}.i8bin", "i1", offset=8) for name in ("base", "query")]
    index = faiss.IndexFlatIP(32)
    index.add(codes[0].reshape(-1, 32).astype(np.float32))
    _, found = index.search(codes[1].reshape(-1, 32).astype(np.float32), 10)
    truth = np.argsort(-queries @ (base / np.linalg.norm(base, axis=1, keepdims=True)).T)[:, :10]
    assert np.mean([np.isin(*pair).mean() for pair in zip(found, truth, strict=True)]) > 0.95


def test_faiss_searches_binary_codes_as_they_are(quantize, tmp_path):
    faiss = pytest.importorskip("faiss")
    quantize(VALUES, "base.u8bin", "binary")
    assert np.fromfile(tmp_path / "base.u8bin", "u4", 2).tolist() == [70, 5]
    index = faiss.IndexBinaryFlat(40)
    index.add(np.fromfile(tmp_path / "base.u8bin", "u1", offset=8).reshape(70, 5))
    distances, found = index.search(np.packbits(VALUES > 0, axis=1), 1)
    assert (found.ravel().tolist(), distances.max()) == (list(range(70)), 0)


def test_a_file_of_integers_is_quantized_and_its_noise_measured(quantize):
    values = np.uint8(abs(VALUES) * 40)
    summary, codes = quantize(values, "out.safetensors", "int4")
    error, signal = np.asarray(codes, np.float64) - values, values.astype(np.float64)
    assert summary.snr_db == pytest.approx(10 * np.log10((signal**2).sum() / (error**2).sum()))


def test_one_quantized_vector_comes_back_from_json_lines(quantize):
    assert_same_tensor(quantize(VALUES[0], "out.jsonl", "int8")[1], nc.quantize(VALUES[0], "int8"))
