import gzip
import re
import sys
import warnings

import h5py
import numpy as np
import pytest

import narrowcast as nc
from tests.files.by_hand import assert_same, bin_bytes, normal, written

VALUES = normal((150, 12))
pytestmark = pytest.mark.usefixtures("small_chunks")


@pytest.mark.parametrize(
    "storage",
    [
        {},
        {"chunks": (40, 5)},
        {"chunks": (40, 5), "compression": "gzip"},
        {"compression": "lzf", "fletcher32": True},
        {"dtype": ">f4"},
        {"chunks": (40, 5), "compression": "gzip", "shuffle": True, "dtype": ">f4"},
    ],
)
@pytest.mark.parametrize("user_block", [0, 512])
@pytest.mark.parametrize("cached", [100, 10**6], ids=["bands on disk", "bands in memory"])
def test_a_dataset_is_read_however_it_is_stored(tmp_path, monkeypatch, storage, user_block, cached):
    monkeypatch.setattr("narrowcast.files.formats.hdf5._CACHED_BYTES", cached)
    monkeypatch.setattr("narrowcast.files.formats.hdf5._LEAST_TILE_BYTES", 1)
    with h5py.File(tmp_path / "a.hdf5", "w", userblock_size=user_block) as file:
        file.create_dataset("group/train", data=VALUES, **storage)
    nc.convert(tmp_path / "a.hdf5", tmp_path / "a.fbin", rows="3:")
    assert (tmp_path / "a.fbin").read_bytes() == bin_bytes(VALUES[3:])


@pytest.mark.parametrize(
    ("storage", "rows"),
    [({"chunks": (2, 7)}, 2), ({"chunks": (2, 7), "fill_time": "never"}, 2), ({}, 0)],
)
def test_values_that_were_never_written_are_filled_and_counted(tmp_path, storage, rows):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", (5, 10), "f4", fillvalue=7, **storage)[:rows] = 1
        file["whole"] = VALUES
    said = f"{50 - 10 * rows} of its 50 values were never written.*fill value, 7"
    with pytest.warns(UserWarning, match=said):
        summary = nc.convert(tmp_path / "a.h5", tmp_path / "a.npy", name="x")
    assert re.search(said, str(summary))
    assert np.load(tmp_path / "a.npy").tolist() == [[1] * 10] * rows + [[7] * 10] * (5 - rows)
    with warnings.catch_warnings(action="error"):
        nc.load(tmp_path / "a.h5", "whole")


def test_an_odd_link_or_type_does_not_block_the_file(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update(x=VALUES, loop=h5py.SoftLink("/loop"), gone=h5py.SoftLink("/no"))
        file.update(kind=np.dtype("f4"), none=h5py.Empty("f4"), complex=np.ones(2, "c8"))
        file.create_dataset(b"Ma\xdf", data=VALUES, chunks=True)
    with pytest.warns(UserWarning, match="'complex', 'gone', 'kind', 'loop', 'none'"):
        arrays = nc.load_all(tmp_path / "a.h5")
    np.testing.assert_equal(dict(arrays), {"x": VALUES, "Ma\\xdf": VALUES})


def test_a_gzipped_file_is_unpacked_little_further_than_it_says(tmp_path):
    nc.save(tmp_path / "a.h5", VALUES)
    data, path = (tmp_path / "a.h5").read_bytes(), tmp_path / "b.h5.gz"
    assert_same(nc.load(written(path, gzip.compress(data))), VALUES)
    with pytest.raises(nc.Error, match="unpacks to over"):
        nc.load(written(path, gzip.compress(data + bytes(3 << 20), 1)))


def test_h5py_reads_what_is_written(tmp_path):
    arrays = {"a/train": VALUES, "one": np.array(7), "none": np.zeros((0, 3)), "mask": VALUES > 0}
    nc.save(tmp_path / "a.h5", arrays, metadata={"distance": "angular"})
    with h5py.File(tmp_path / "a.h5") as file:
        assert dict(file.attrs) == {"distance": "angular"}
        for name, values in arrays.items():
            assert_same(np.asarray(file[name]), values)
            assert_same(nc.load(tmp_path / "a.h5", name), values)


def test_an_ann_benchmarks_file_gives_diskann_its_ground_truth(tmp_path):
    ids, distances = np.arange(40).reshape(4, 10), normal((4, 10))
    with h5py.File(tmp_path / "a.hdf5", "w") as file:
        file.update(train=VALUES, neighbors=ids, distances=distances.astype(np.float64))
    with pytest.raises(nc.Error, match=r"'distances', 'neighbors', 'train'. Pick one with name="):
        nc.convert(tmp_path / "a.hdf5", tmp_path / "base.fbin")
    nc.convert(tmp_path / "a.hdf5", tmp_path / "gt.bin", name=["neighbors", "distances"])
    assert (tmp_path / "gt.bin").read_bytes() == bin_bytes(ids.astype("u4")) + distances.tobytes()


def test_links_to_other_files_are_reported_and_never_followed(tmp_path):
    nc.save(tmp_path / "other.h5", {"x": VALUES})
    outside = [(str(written(tmp_path / "outside", b"1234")), 0, 4)]
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update(own=VALUES, link=h5py.ExternalLink(tmp_path / "other.h5", "x"), text="words")
        file.create_dataset("stored", (4,), "u1", external=outside)
    summary = nc.convert(tmp_path / "a.h5", tmp_path / "b.npz")
    assert [each.name for each in summary.tensors] == ["own"]
    assert "Left out 'link', 'stored', 'text'" in str(summary)


def test_a_cut_file_is_refused(tmp_path):
    nc.save(tmp_path / "a.h5", VALUES)
    with pytest.raises(nc.Error, match=r"h5py cannot read it.*truncated"):
        nc.load(written(tmp_path / "b.h5", (tmp_path / "a.h5").read_bytes()[:-100]))


def test_a_missing_extra_gives_the_install_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(nc.Error, match=r"pip install 'narrowcast\[hdf5\]'"):
        nc.save(tmp_path / "a.h5", VALUES)


def test_attributes_that_are_not_kept_are_named(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", data=VALUES).attrs["unit"] = "mm"
        file.attrs.update(step=0.5, distance="angular")
    summary = nc.convert(tmp_path / "a.h5", tmp_path / "b.h5")
    assert "the attributes 'x/unit', 'step':" in str(summary)


@pytest.mark.parametrize(("columns", "width"), [(None, 8), (":5", 5)])
def test_the_dimension_of_a_benchmark_stays_a_true_integer(tmp_path, columns, width):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["train"] = file["test"] = np.ones((3, 8), np.float32)
        file.attrs["dimension"] = 8
    nc.convert(tmp_path / "a.h5", tmp_path / "b.h5", columns=columns)
    with h5py.File(tmp_path / "b.h5") as file:
        assert file.attrs["dimension"] == width == file["train"].shape[1]
    arrays = nc.load_all(tmp_path / "b.h5")
    nc.save(tmp_path / "c.safetensors", arrays, metadata=arrays.metadata)
    assert nc.load_all(tmp_path / "c.safetensors").metadata == {"dimension": str(width)}
