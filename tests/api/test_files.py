import h5py
import numpy as np
import pytest

import narrowcast as nc
from tests.files.by_hand import assert_same, normal

READABLE = [".fbin", ".ibin", ".bin", ".fvecs", ".npy", ".npz", ".safetensors", ".hdf5", ".parquet"]
READABLE += [".csv", ".tsv", ".txt", ".idx", ".raw"]


@pytest.mark.parametrize("suffix", READABLE)
def test_a_transposed_array_comes_back_with_its_values_in_their_places(tmp_path, suffix):
    values = np.arange(6, dtype=np.int32).reshape(2, 3).T
    nc.save(tmp_path / f"a{suffix}", values)
    told = {"dtype": "int32", "shape": (3, 2)} if suffix in (".bin", ".raw") else {}
    assert nc.load(tmp_path / f"a{suffix}", **told).tolist() == [[0, 3], [1, 4], [2, 5]]


@pytest.mark.parametrize("suffix", [".fbin", ".fvecs", ".npy", ".safetensors", ".hdf5"])
def test_load_maps_the_file_read_only(tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    nc.save(path, np.full((3, 4), 1.5, np.float32))
    mapped = nc.load(path)
    assert not mapped.flags.writeable
    with path.open("r+b") as file:
        file.seek(path.read_bytes().index(np.float32(1.5).tobytes()))
        file.write(np.float32(7).tobytes())
    assert mapped[0, 0] == 7


def test_save_takes_pytorch_tensors_and_lists(tmp_path):
    torch = pytest.importorskip("torch")
    nc.save(
        tmp_path / "a.safetensors", {"t": torch.ones(2, 3, dtype=torch.bfloat16).T, "l": [1, 2]}
    )
    arrays = nc.load_all(tmp_path / "a.safetensors")
    assert (arrays["t"].dtype.name, arrays["t"].shape, arrays["l"].tolist()) == (
        "bfloat16",
        (3, 2),
        [1, 2],
    )


def test_save_follows_the_file_rules(tmp_path):
    with pytest.raises(nc.Error, match=r"cannot hold 0.5 at index 0 exactly"):
        nc.save(tmp_path / "a.i8bin", [0.5])
    assert nc.save(tmp_path / "a.f16bin", [1e6], overflow="saturate").clipped == 1
    with pytest.raises(nc.Error, match="holds one array, but there are 'a', 'b'"):
        nc.save(tmp_path / "a.npy", {"a": [1], "b": [2]})


def test_what_load_all_gives_can_be_saved_with_its_metadata(tmp_path):
    nc.save(tmp_path / "a.safetensors", {"w": normal((2, 3))}, metadata={"format": "pt"})
    nc.save(tmp_path / "b.h5", nc.load_all(tmp_path / "a.safetensors"))
    arrays = nc.load_all(tmp_path / "b.h5")
    assert (arrays.metadata, repr(arrays)) == ({"format": "pt"}, "{'w': <2 x 3 float32>}")
    assert_same(arrays["w"], normal((2, 3)))


def test_a_wrong_name_lists_the_right_ones(tmp_path):
    nc.save(tmp_path / "a.npz", {"x": [1], "y": [2]})
    with pytest.raises(nc.Error, match=r"there is no 'z'. It holds 'x', 'y'"):
        nc.load(tmp_path / "a.npz", "z")


def test_the_system_s_own_failures_stay_os_errors(tmp_path):
    with pytest.raises(FileNotFoundError):
        nc.load(tmp_path / "missing.npy")


@pytest.mark.parametrize("name", ["a.safetensors", "a.npz", "packed.npz"])
def test_many_arrays_do_not_take_a_descriptor_each(tmp_path, name):
    resource = pytest.importorskip("resource")
    arrays = {f"a{number}": np.array([number]) for number in range(300)}
    if name == "packed.npz":
        np.savez_compressed(tmp_path / name, **arrays)
    else:
        nc.save(tmp_path / name, arrays)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    try:
        nc.convert(tmp_path / name, tmp_path / "b.safetensors")
        assert dict(nc.load_all(tmp_path / name)) == arrays
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


@pytest.mark.parametrize("name", ["a.npz", "a.h5"])
def test_loading_warns_of_arrays_left_out_unless_one_is_named(tmp_path, name):
    arrays = {"x": normal((2, 3)), "words": np.array([b"a"])}
    np.savez(tmp_path / "a.npz", **arrays)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update(arrays)
    for load in (nc.load, nc.load_all):
        with pytest.warns(UserWarning, match="Left out.*'words'"):
            load(tmp_path / name)
    assert_same(nc.load(tmp_path / name, "x"), arrays["x"])


def test_metadata_is_refused_where_there_is_no_room_for_it(tmp_path):
    with pytest.raises(nc.Error, match="no room for metadata"):
        nc.save(tmp_path / "a.npz", [1], metadata={"a": "b"})


@pytest.mark.parametrize("rows", [50, 200])
def test_salvage_excuses_no_wrong_shape_of_a_whole_file(tmp_path, rows):
    np.save(tmp_path / "a.npy", normal((100, 8)))
    with pytest.raises(nc.Error, match="does not fit 100 x 8"):
        nc.load(tmp_path / "a.npy", shape=(rows, 8), salvage=True)
