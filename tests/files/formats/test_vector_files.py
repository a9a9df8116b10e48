import gzip
import struct

import numpy as np
import pytest

import narrowcast as nc
from tests.files.by_hand import assert_same, bin_bytes, idx_bytes, normal, vecs_bytes, written

VALUES = np.arange(1, 601).reshape(60, 10) % 120
IDS, DISTANCES = VALUES.astype(np.uint32), normal((60, 10))
pytestmark = pytest.mark.usefixtures("small_chunks")


@pytest.mark.parametrize(
    ("name", "dtype", "encode"),
    [
        ("a.fbin", "float32", bin_bytes),
        ("a.u8bin", "uint8", bin_bytes),
        ("a.i8bin", "int8", bin_bytes),
        ("a.ibin", "int32", bin_bytes),
        ("a.f16bin", "float16", bin_bytes),
        ("a.hbin", "float16", bin_bytes),
        ("a.u64bin", "uint64", bin_bytes),
        ("A.DBIN", "float64", bin_bytes),
        ("a.fvecs", "float32", vecs_bytes),
        ("a.ivecs", "int32", vecs_bytes),
        ("a.bvecs", "uint8", vecs_bytes),
        ("a.hvecs", "float16", vecs_bytes),
        ("a-idx2-ubyte", "uint8", lambda values: idx_bytes(values, 0x08)),
        ("a.idx", "int16", lambda values: idx_bytes(values, 0x0B)),
        ("a.idx", "float64", lambda values: idx_bytes(values, 0x0E)),
    ],
)
def test_the_bytes_are_those_of_the_format_and_read_back_even_gzipped(
    tmp_path, name, dtype, encode
):
    values = VALUES.astype(dtype)
    nc.save(tmp_path / name, values)
    assert (tmp_path / name).read_bytes() == encode(values)
    assert_same(nc.load(tmp_path / name), values)
    packed = written(tmp_path / f"{name}.gz", gzip.compress(encode(values)))
    assert_same(nc.load(packed), values)
    assert_same(nc.load(packed, rows="7:41"), values[7:41])


def test_texmex_rows_longer_than_a_chunk_keep_one_prefix_each(tmp_path):
    values = normal((3, 700))
    nc.convert(written(tmp_path / "a.fvecs", vecs_bytes(values)), tmp_path / "b.fvecs")
    assert (tmp_path / "b.fvecs").read_bytes() == vecs_bytes(values)


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        (
            "a.fbin",
            vecs_bytes(np.ones((9, 128), "f4")),
            r"(?s)128 x 1,065,353,216.*name it \.fvecs",
        ),
        ("a.fvecs", bin_bytes(DISTANCES), r"layout of a DiskANN file.*\.fbin"),
        ("a.fbin", bin_bytes(VALUES.astype("f8")), "8-byte values: try .*='float64'"),
        ("a.fbin", bin_bytes(VALUES.astype("u1")), "1-byte values: try .*='uint8'"),
        ("a.bin", bin_bytes(DISTANCES), "(?s)neither it nor the suffix names a type.*4-byte"),
        ("a.ibin", bin_bytes(IDS) + DISTANCES.tobytes(), "(?s)name='neighbors'.*='int64'"),
        ("a.fbin", bin_bytes(DISTANCES) + b"x", "something was added"),
        ("a.fbin", b"<!DOCTYPE html><html>", "web page"),
        ("a.fbin", b"", "header takes 8 bytes"),
        (
            "a.fvecs",
            vecs_bytes([DISTANCES[0], DISTANCES[1, :9], *DISTANCES]),
            r"row 1 \(from 0\) says 9",
        ),
        ("a.fvecs", b"", "empty"),
        ("a.idx", b"\0\0\x07\x01", "starts with 00 00 07 01"),
        ("a.idx", b"\0\0\x08\xff" + bytes(1020), "at most 32 axes"),
        ("a.fbin.gz", bin_bytes(DISTANCES), "compressed data is damaged"),
        ("a.raw", b"1234", "needs its type and shape"),
        ("a.xyz", b"", "the suffix must name a format"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_not_what_it_says_is_refused_with_what_it_is(tmp_path, name, data, message):
    with pytest.raises(nc.Error, match=message):
        nc.load(written(tmp_path / name, data))


def test_every_texmex_prefix_is_checked(tmp_path):
    data = bytearray(vecs_bytes(DISTANCES))
    data[44 * 37] = 11
    with pytest.raises(nc.Error, match=r"row 37 \(from 0\) says 11"):
        nc.convert(written(tmp_path / "a.fvecs", data), tmp_path / "b.fbin")


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.fbin", bin_bytes(DISTANCES)),
        ("a.fvecs", vecs_bytes(DISTANCES)),
        ("a.idx", idx_bytes(DISTANCES, 0x0D)),
    ],
    ids=["DiskANN", "TEXMEX", "IDX"],
)
def test_a_cut_download_is_refused_with_both_sizes_and_can_be_salvaged(tmp_path, name, data):
    cut = written(tmp_path / name, data[:-50])
    with pytest.raises(nc.Error, match=f"(?s)the file has {len(data) - 50:,}.*salvage=True"):
        nc.convert(cut, tmp_path / "out.npy")
    assert "cut short" in str(nc.convert(cut, tmp_path / "out.npy", salvage=True))
    assert_same(np.load(tmp_path / "out.npy"), DISTANCES[:58])


def test_a_cut_gzip_stream_can_be_salvaged(tmp_path):
    cut = written(tmp_path / "a.fvecs.gz", gzip.compress(vecs_bytes(DISTANCES), 0)[:-500])
    with pytest.raises(nc.Error, match=r"cut short.*salvage=True"):
        nc.load(cut)
    with pytest.warns(UserWarning, match="cut short"):
        assert_same(nc.load(cut, salvage=True), DISTANCES[:48])


def test_a_crop_made_by_hand_may_claim_the_full_row_count(tmp_path):
    crop = written(tmp_path / "a.fbin.crop_nb_20", bin_bytes(DISTANCES)[: 8 + 20 * 40])
    assert_same(nc.load(crop), DISTANCES[:20])


def test_two_64_bit_counts_are_read_and_written(tmp_path):
    wide = written(tmp_path / "a.fbin", struct.pack("<QQ", 60, 10) + DISTANCES.tobytes())
    assert_same(nc.load(wide), DISTANCES)
    nc.save(tmp_path / "b.fbin", np.empty((2**32, 0), np.float32))
    assert (tmp_path / "b.fbin").read_bytes() == struct.pack("<QQ", 2**32, 0)
    assert nc.load(tmp_path / "b.fbin").shape == (2**32, 0)


def test_the_last_row_of_over_2_to_the_32_values_is_right(tmp_path):
    rows, last = 33_554_433, np.arange(128, dtype=np.uint8)
    with (tmp_path / "big.u8bin").open("wb") as file:
        file.write(struct.pack("<II", rows, 128))
        file.seek(8 + (rows - 1) * 128)
        file.write(last.tobytes())
    assert_same(nc.load(tmp_path / "big.u8bin")[-1], last)
    nc.convert(tmp_path / "big.u8bin", tmp_path / "end.fbin", rows="-2:")
    assert nc.load(tmp_path / "end.fbin").tolist() == [[0] * 128, last.tolist()]


def test_ground_truth_is_ids_and_then_distances(tmp_path):
    nc.save(tmp_path / "gt", {"distances": DISTANCES.astype("f8"), "neighbors": IDS.astype("i8")})
    assert (tmp_path / "gt").read_bytes() == bin_bytes(IDS) + DISTANCES.tobytes()
    assert_same(nc.load(tmp_path / "gt", "neighbors"), IDS)
    assert_same(nc.load(tmp_path / "gt", "distances"), DISTANCES)


def test_a_raw_file_takes_its_type_and_shape_from_the_caller(tmp_path):
    nc.save(tmp_path / "a.raw", DISTANCES)
    assert (tmp_path / "a.raw").read_bytes() == DISTANCES.tobytes()
    assert_same(nc.load(tmp_path / "a.raw", dtype="f32", shape=(-1, 20)), DISTANCES.reshape(30, 20))
    with pytest.raises(nc.Error, match="takes 2,380 bytes, but the file has 2,400"):
        nc.load(tmp_path / "a.raw", dtype="f32", shape=(-1, 7))
    with pytest.warns(UserWarning, match="kept its 85 whole rows"):
        assert nc.load(tmp_path / "a.raw", dtype="f32", shape=(-1, 7), salvage=True).shape == (
            85,
            7,
        )


def test_packed_rows_can_be_cropped_in_the_middle_of_a_byte(tmp_path):
    values = (np.arange(999 * 5) % 15 - 7).astype(np.int8).reshape(999, 5)
    nc.save(tmp_path / "a.i8bin", values)
    nc.convert(tmp_path / "a.i8bin", tmp_path / "a.bin", to="int4")
    assert (tmp_path / "a.bin").stat().st_size == 8 + 2498
    nc.convert(tmp_path / "a.bin", tmp_path / "b.i8bin", from_="int4", rows="3:998")
    assert_same(nc.load(tmp_path / "b.i8bin"), values[3:998])


@pytest.mark.parametrize("name", ["deep.gt100", "gt.fbin", "gt.ibin", "gt.bin"])
def test_a_truth_file_is_read_under_the_names_that_it_is_published_with(tmp_path, name):
    distances = np.sort(DISTANCES)
    path = written(tmp_path / name, bin_bytes(IDS) + distances.tobytes())
    with pytest.raises(nc.Error, match="name=") as refusal:
        nc.load(path)
    assert "float64" not in str(refusal.value)
    assert nc.load(path, "neighbors").tolist() == IDS.tolist()
    assert_same(nc.load(path, "distances"), distances)


def test_a_bbin_file_holds_bytes(tmp_path):
    assert_same(
        nc.load(written(tmp_path / "a.bbin", bin_bytes(IDS.astype("u1")))), IDS.astype("u1")
    )
