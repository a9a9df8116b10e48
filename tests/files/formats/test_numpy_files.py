import zipfile

import ml_dtypes
import numpy as np
import pytest

import narrowcast as nc
from narrowcast.dtypes import DTYPES
from narrowcast.operand import chunking
from tests.files.by_hand import assert_same, normal

VALUES = normal((9, 7, 13))
pytestmark = pytest.mark.usefixtures("small_chunks")


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("byte_order", ["<", ">"])
def test_any_order_of_axes_and_bytes_loads_and_streams(tmp_path, order, byte_order):
    np.save(tmp_path / "a.npy", VALUES.astype(f"{byte_order}f4", order))
    assert_same(nc.load(tmp_path / "a.npy"), VALUES)
    nc.convert(tmp_path / "a.npy", tmp_path / "b.npy", shape=(-1, 21), rows="2:30")
    assert_same(np.load(tmp_path / "b.npy"), VALUES.reshape(-1, 21)[2:30])


@pytest.mark.parametrize("values", [VALUES, np.array(3), np.zeros((3, 0, 5), "u2"), VALUES > 0])
def test_npy_has_the_bytes_that_numpy_writes(tmp_path, values):
    np.save(tmp_path / "theirs.npy", values)
    nc.save(tmp_path / "ours.npy", values)
    assert (tmp_path / "ours.npy").read_bytes() == (tmp_path / "theirs.npy").read_bytes()
    assert_same(nc.load(tmp_path / "ours.npy"), values)


def test_bfloat16_needs_its_type_given_and_is_never_written(tmp_path):
    values = VALUES.astype(ml_dtypes.bfloat16)
    np.save(tmp_path / "void.npy", values)
    np.save(tmp_path / "bits.npy", values.view(np.uint16))
    with pytest.raises(nc.Error, match="='bfloat16'"):
        nc.load(tmp_path / "void.npy")
    assert_same(nc.load(tmp_path / "void.npy", dtype="bf16"), values)
    assert_same(nc.load(tmp_path / "bits.npy", dtype="bf16"), values)
    with pytest.raises(nc.Error, match=r"cannot name bfloat16. Write \.safetensors"):
        nc.save(tmp_path / "out.npy", values)


def test_a_type_that_the_file_names_is_not_reinterpreted(tmp_path):
    np.save(tmp_path / "a.npy", np.arange(3, dtype=np.int32))
    with pytest.raises(nc.Error, match="holds int32, so it cannot be read as float32"):
        nc.load(tmp_path / "a.npy", dtype="float32")


def test_nothing_is_unpickled(tmp_path):
    np.save(tmp_path / "a.npy", np.array([{}], object))
    with pytest.raises(nc.Error, match="pickled objects"):
        nc.load(tmp_path / "a.npy")


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_goes_both_ways_and_says_what_it_leaves_out(tmp_path, save):
    save(tmp_path / "a.npz", x=VALUES.T, ids=np.arange(5), words=np.array(["a"]))
    summary = nc.convert(tmp_path / "a.npz", tmp_path / "b.npz", to="float64")
    assert "'words'" in str(summary)
    with np.load(tmp_path / "b.npz") as archive:
        assert list(archive) == ["x", "ids"]
        assert_same(archive["x"], VALUES.T.astype(np.float64))
        assert_same(archive["ids"], np.arange(5))


@pytest.mark.parametrize("name", ["../up", "/root", "a\\b", "a\n"])
def test_a_name_cannot_lead_out_of_an_archive(tmp_path, name):
    with pytest.raises(nc.Error, match="not safe as a name"):
        nc.save(tmp_path / "a.npz", {name: VALUES})


def test_a_member_that_fails_its_checksum_is_refused(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.zeros(500_000))
    data = bytearray((tmp_path / "a.npz").read_bytes())
    data[-1000] = 1
    (tmp_path / "a.npz").write_bytes(data)
    with pytest.raises(nc.Error, match="fails its checksum"):
        nc.load(tmp_path / "a.npz")


@pytest.mark.parametrize("name", [name for name in DTYPES if hasattr(ml_dtypes, name)])
@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
@pytest.mark.parametrize("order", ["C", "F"])
def test_every_type_of_ml_dtypes_is_read(tmp_path, name, save, order):
    values = np.abs(VALUES * 2).astype(getattr(ml_dtypes, name), order)
    save(tmp_path / "a", values)
    (path,) = tmp_path.iterdir()
    nc.convert(path, tmp_path / "b.npy", from_=name, to="float32", rows="1:")
    assert_same(np.load(tmp_path / "b.npy"), values.astype(np.float32)[1:])


def test_a_stray_member_does_not_block_an_archive(tmp_path):
    np.savez(tmp_path / "a.npz", x=VALUES, half=VALUES.astype(ml_dtypes.bfloat16))
    with zipfile.ZipFile(tmp_path / "a.npz", "a") as archive:
        for name in ("x", "__MACOSX/._x.npy", "folder/"):
            archive.writestr(name, "words")
    with pytest.warns(UserWarning, match="Left out 'half'"):
        assert_same(nc.load(tmp_path / "a.npz"), VALUES)
    assert_same(nc.load(tmp_path / "a.npz", "x"), VALUES)


@pytest.mark.parametrize("stored_as", ["<f4", ">i2"])
@pytest.mark.parametrize("shape", [(9001, 3), (9001, 2, 3)])
def test_long_columns_of_a_column_major_file_are_read_as_runs(
    tmp_path, monkeypatch, stored_as, shape
):
    monkeypatch.setattr(chunking, "CHUNK_BYTES", 50_000)
    values = np.random.default_rng(0).integers(-999, 999, shape).astype(stored_as)
    np.save(tmp_path / "in.npy", np.asfortranarray(values))
    nc.convert(tmp_path / "in.npy", tmp_path / "out.npy")
    assert np.array_equal(np.load(tmp_path / "out.npy"), values)
