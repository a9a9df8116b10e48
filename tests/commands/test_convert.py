import re

import numpy as np
import pytest

import narrowcast as nc
from tests.files.by_hand import assert_same, bin_bytes, names_in, normal, written

VALUES = normal((70, 24))
UNIT = VALUES / np.linalg.norm(VALUES, axis=1, keepdims=True)
pytestmark = pytest.mark.usefixtures("small_chunks")


@pytest.fixture
def convert(tmp_path):
    """Convert an array by way of files, and give the summary and the result."""

    def run(values, out, **options):
        np.save(tmp_path / "in.npy", values)
        summary = nc.convert(tmp_path / "in.npy", tmp_path / out, overwrite=True, **options)
        return summary, nc.load(tmp_path / out)

    return run


def test_the_bytes_are_those_of_diskann_s_int8_to_float_scale(tmp_path):
    codes = np.tile(np.arange(-128, 128).astype(np.int8), 9).reshape(-1, 48)
    base = written(tmp_path / "base.bin", bin_bytes(codes))
    nc.convert(base, tmp_path / "out.bin", from_="int8", to="float32", bias=0.3, scale=0.1)
    expected = (codes.astype(np.float32) - np.float32(0.3)) * np.float32(0.1)
    assert (tmp_path / "out.bin").read_bytes() == bin_bytes(expected)


def test_overflow_stops_the_run_at_the_first_such_value_unless_told_otherwise(convert, tmp_path):
    values = VALUES.copy()
    values[40, 3], values[65, 0], values[1, :2] = 1e6, -1e6, (np.nan, 1e-9)
    with pytest.raises(nc.Error, match=r"(?s)1000000.0 at index \(40, 3\) overflows.*overflow="):
        convert(values, "out.f16bin")
    assert names_in(tmp_path) == ["in.npy"]
    summary, result = convert(values, "out.f16bin", overflow="saturate")
    assert_same(result, values.clip(-65504, 65504).astype(np.float16))
    assert (summary.clipped, summary.flushed, summary.nonfinite) == (2, 1, 1)


@pytest.mark.parametrize(
    ("values", "out", "message"),
    [
        (np.array([1, 3_000_000_000]), "out.ibin", "3000000000 at index 1 overflows"),
        (np.array([1, 2**31], np.uint32), "out.ibin", "2147483648 at index 1 overflows"),
        (np.array([1, 2**24 + 1]), "out.fbin", "cannot hold 16777217 at index 1 exactly"),
        (UNIT, "out.i8bin", "(?s)exactly.*quantize"),
        (np.array([1, np.nan]), "out.u8bin", "no NaN.*nan="),
    ],
)
def test_integers_must_survive_exactly(convert, values, out, message):
    with pytest.raises(nc.Error, match=message):
        convert(values, out)


def test_whole_numbered_floats_become_integers_and_others_when_rounding_is_asked_for(convert):
    assert convert(np.array([[0.0, 255, np.nan]]), "out.u8bin", nan=9)[1].tolist() == [[0, 255, 9]]
    assert convert(np.array([[1.7, 2.5]]), "out.u8bin", rounding="toward_zero")[1].tolist() == [
        [1, 2]
    ]


@pytest.mark.parametrize(
    ("values", "out", "options"),
    [(UNIT, "out.i8bin", {"scale": 0.001}), (VALUES / 50, "out.safetensors", {"to": "fp4"})],
)
def test_a_run_that_zeroes_most_values_stops_and_names_a_scale_that_serves(
    convert, values, out, options
):
    with pytest.raises(nc.Error, match="would become zero") as refusal:
        convert(values, out, **options)
    scale = float(re.search(r"scale=([\d.e+]+)", str(refusal.value))[1])
    assert convert(values, out, **options | {"scale": scale})[0].flushed < values.size / 4
    assert convert(values, out, **options, allow_underflow=True)[0].flushed == values.size


def test_stochastic_rounding_and_arrays_of_scales_do_not_depend_on_chunks(convert):
    options = {"scale": np.arange(1, 71).reshape(70, 1) / 4, "rounding": "stochastic", "seed": 5}
    assert_same(convert(VALUES, "out.i8bin", **options)[1], nc.cast(VALUES, "int8", **options))


def test_normalize_leaves_and_counts_zero_rows(convert):
    summary, result = convert(np.array([[0, 0], [3, 4]], np.int8), "out.fbin", normalize=True)
    assert_same(result, np.array([[0, 0], [0.6, 0.8]], np.float32))
    assert summary.zero_rows == 1


@pytest.mark.parametrize("size", [1e-42, 1, 1e37])
def test_normalize_rounds_once_on_every_cpu(convert, target, size):
    values = normal((5, 333)) * np.float32(size)
    exact = values / np.linalg.norm(values.astype(np.float64), axis=1, keepdims=True)
    assert_same(convert(values, "out.npy", normalize=True)[1], exact.astype(np.float32))


def test_normalize_takes_any_finite_float64_and_names_a_row_that_is_not(convert):
    values = np.array([[3, 4]]) * 2.0 ** np.array([[-1070], [0], [1020]])
    assert convert(values, "out.npy", normalize=True)[1].tolist() == [[0.6, 0.8]] * 3
    with pytest.raises(nc.Error, match=r"row 3 \(from 0\) holds NaN or infinity"):
        convert(np.vstack([values, [1, np.inf]]), "out.npy", normalize=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"to": "int8"}, "a .fbin file holds float32, not int8"),
        ({"rows": "0:71"}, "0:71' does not lie within the 70"),
        ({"rows": "5"}, "takes a start and an end"),
        ({"shape": "5,5"}, "does not fit 70 x 24 float32"),
        ({"include": "x*"}, "matches none of 'data'"),
        ({"rounding": "sideways"}, "rounding must be one of"),
    ],
)
def test_options_that_cannot_apply_are_refused(convert, options, message):
    with pytest.raises(nc.Error, match=message):
        convert(VALUES, "out.fbin", **options)


def test_images_are_flattened_for_a_vector_file_with_a_note(convert):
    summary, result = convert(VALUES.reshape(70, 4, 6), "out.fbin")
    assert_same(result, VALUES)
    assert "written flat" in str(summary)


@pytest.fixture
def codes(tmp_path):
    tensor = nc.quantize(VALUES, "int8", block=(4, 8))
    nc.save(tmp_path / "q.i8bin", tensor)
    return tensor


def test_stored_scales_are_applied_unless_a_scale_is_given(codes, tmp_path):
    nc.convert(tmp_path / "q.i8bin", tmp_path / "real.npy")
    assert_same(np.load(tmp_path / "real.npy"), np.asarray(codes))
    nc.convert(tmp_path / "q.i8bin", tmp_path / "raw.fbin", scale=2)
    assert_same(nc.load(tmp_path / "raw.fbin"), codes.codes * np.float32(2))


@pytest.mark.parametrize(("out", "to"), [("crop.i8bin", None), ("crop.safetensors", "int8")])
def test_the_codes_own_type_carries_codes_and_scales_along(codes, tmp_path, out, to):
    nc.convert(tmp_path / "q.i8bin", tmp_path / out, to=to, rows="8:50")
    crop = nc.load(tmp_path / out)
    assert_same(crop.codes, codes.codes[8:50])
    assert_same(np.asarray(crop), np.asarray(codes)[8:50])


def test_include_converts_some_tensors_and_copies_the_rest(tmp_path):
    nc.save(tmp_path / "a.safetensors", {"a.w": VALUES, "b.w": VALUES, "a.ids": np.arange(3)})
    nc.convert(tmp_path / "a.safetensors", tmp_path / "b.npz", to="float16", include="a.*")
    types = {name: x.dtype.name for name, x in nc.load_all(tmp_path / "b.npz").items()}
    assert types == {"a.w": "float16", "b.w": "float32", "a.ids": "int64"}


def test_progress_counts_every_value(convert):
    told = []
    convert(VALUES, "out.fbin", progress=lambda *progress: told.append(progress))
    assert len(told) > 1
    assert told[-1] == ("Converting", VALUES.size, VALUES.size)


def test_a_scale_is_advised_only_if_it_would_serve(convert):
    values = np.array([1e-9, 2e-9, 3e-9, 1])
    with pytest.raises(nc.Error, match=r"Give scale=64800"):
        convert(values, "out.f16bin")
    assert convert(values, "out.f16bin", scale=6.48e4)[0].flushed == 0
    with pytest.raises(nc.Error, match="quantize_file with to='int8' and block=32"):
        convert(values, "out.i8bin", rounding="nearest_even")


@pytest.mark.parametrize(
    ("to", "axis", "out", "said"),
    [("int8", 0, "a.i8bin", "have 70 scales"), ("uint8", None, "a.u8bin", "only by L2")],
)
def test_codes_that_an_index_would_misread_are_carried_with_a_note(tmp_path, to, axis, out, said):
    assert not nc.save(tmp_path / "a.safetensors", nc.quantize(VALUES, to, axis=axis)).notes
    assert said in str(nc.convert(tmp_path / "a.safetensors", tmp_path / out))
