import sys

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


def test_tiles_that_were_never_written_hold_the_fill_value(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", (2, 5000), "f4", chunks=(1, 5000), fillvalue=7)[0] = 1
    assert nc.load(tmp_path / "a.h5")[:, -1].tolist() == [1, 7]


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
        file.attrs.update(dimension=12, distance="angular")
    summary = nc.convert(tmp_path / "a.h5", tmp_path / "b.h5")
    assert "the attributes 'x/unit', 'dimension':" in str(summary)
