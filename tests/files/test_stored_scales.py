"""These bytes are a promise: every later release must read them, and write them until version 2."""

import gzip
import hashlib
import struct

import numpy as np
import pytest

import narrowcast as nc
from tests.files.by_hand import assert_same, bin_bytes, names_in, normal, safetensors_bytes, written

ROWS = np.array([[0, 1.5, 7.5, 3], [-4, 26, 0, 2]], np.float32)
METADATA = (
    '{"version":1,"tensors":{"w":{"dtype":"uint4","shape":[2,4],"block":[1,null],'
    '"scale":"w_scale","zero_point":"w_zero_point","recipe":"asymmetric"}}}'
)
ARRAYS = {
    "w": ("U8", [2, 2], bytes([0x30, 0x6F, 0xF0, 0x32])),
    "w_scale": ("F32", [2, 1], struct.pack("<2f", 0.5, 2)),
    "w_zero_point": ("U8", [2, 1], bytes([0, 2])),
}
VERSION_1 = (
    b'{"__metadata__":{"narrowcast":"' + METADATA.replace('"', '\\"').encode() + b'"},'
    b'"w":{"dtype":"U8","shape":[2,2],"data_offsets":[8,12]},'
    b'"w_scale":{"dtype":"F32","shape":[2,1],"data_offsets":[0,8]},'
    b'"w_zero_point":{"dtype":"U8","shape":[2,1],"data_offsets":[12,14]}}'
)


def test_version_1_in_safetensors(tmp_path):
    header = VERSION_1 + b" " * (-len(VERSION_1) % 8)
    data = b"".join(ARRAYS[name][2] for name in ("w_scale", "w", "w_zero_point"))
    pinned = struct.pack("<Q", len(header)) + header + data
    np.save(tmp_path / "in.npy", ROWS)
    nc.quantize_file(tmp_path / "in.npy", tmp_path / "a.safetensors", "uint4", axis=0, name="w")
    assert (tmp_path / "a.safetensors").read_bytes() == pinned
    assert_same(np.asarray(nc.load(written(tmp_path / "b.safetensors", pinned))), ROWS)


@pytest.mark.parametrize("repeats", [1, 600_000])
def test_version_1_in_a_sidecar(tmp_path, repeats):
    data = bin_bytes(np.tile(np.array([[127, 0], [0, -127]], np.int8), (repeats, 1)))
    starts = (number * max(len(data) - 16384, 0) // 63 for number in range(64))
    samples = b"".join(data[start : start + 16384] for start in starts)
    fingerprint = hashlib.sha256(struct.pack("<Q", len(data)) + samples).hexdigest()
    metadata = (
        f'{{"version":1,"fingerprint":"{fingerprint}","tensors":{{"data":{{"dtype":"int8",'
        f'"shape":[{2 * repeats},2],"block":[null,null],"scale":"data_scale",'
        '"recipe":"symmetric","normalized":true}}}'
    )
    scale = ("F32", [1, 1], struct.pack("<f", 1 / 127))
    pinned = safetensors_bytes({"data_scale": scale}, {"narrowcast": metadata})
    np.save(tmp_path / "in.npy", np.tile(np.array([[3, 0], [0, -5]], np.float32), (repeats, 1)))
    nc.quantize_file(tmp_path / "in.npy", tmp_path / "a.i8bin", normalize=True)
    assert (tmp_path / "a.i8bin").read_bytes() == data
    assert (tmp_path / "a.i8bin.scales.safetensors").read_bytes() == pinned
    assert np.asarray(nc.load(tmp_path / "a.i8bin")[:2]).tolist() == [[1, 0], [0, -1]]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version":1', '"version":3', "format version 3.*Upgrade"),
        ('"w_scale"', '"gone"', "'gone' is missing"),
        ("[1,null]", "[1,3]", r"of shape \(2, 2\)"),
        ("[1,null]", "[0,null]", "a block size for each axis"),
        ("[2,4]", "[2,5]", "says 2 x 5 uint4, but the codes are 2 x 2 uint8"),
    ],
)
def test_metadata_that_does_not_fit_is_refused(tmp_path, old, new, message):
    data = safetensors_bytes(ARRAYS, {"narrowcast": METADATA.replace(old, new)})
    with pytest.raises(nc.Error, match=message):
        nc.load(written(tmp_path / "a.safetensors", data))


def test_keys_that_a_later_release_may_add_are_ignored(tmp_path):
    data = safetensors_bytes(ARRAYS, {"narrowcast": METADATA.replace('"dtype"', '"new":1,"dtype"')})
    assert_same(np.asarray(nc.load(written(tmp_path / "a.safetensors", data))), ROWS)


def test_a_scale_never_takes_the_name_of_another_tensor(tmp_path):
    with pytest.raises(nc.Error, match="needs the name 'w_scale', which is taken"):
        nc.save(tmp_path / "a.safetensors", {"w": nc.quantize(ROWS, "int8"), "w_scale": ROWS})


@pytest.mark.parametrize(
    ("suffix", "recipe"),
    [
        *(
            (suffix, "int8")
            for suffix in (".npy", ".npz", ".h5", ".parquet", ".csv", ".idx", ".raw")
        ),
        *((suffix, "mxfp4") for suffix in (".bin", ".csv", ".raw", ".safetensors")),
        *(
            (suffix, "binary")
            for suffix in (".bin", ".u8bin", ".bvecs", ".npy", ".parquet", ".csv")
        ),
    ],
)
def test_a_tensor_comes_back_from_any_format_with_no_options(
    tmp_path, small_chunks, suffix, recipe
):
    tensor = nc.quantize(normal((40, 2, 64)), recipe)
    nc.save(tmp_path / f"a{suffix}", tensor)
    loaded = nc.load(tmp_path / f"a{suffix}")
    assert (loaded.dtype, loaded.block, loaded.tobytes()) == (
        tensor.dtype,
        tensor.block,
        tensor.tobytes(),
    )
    assert_same(np.asarray(loaded), np.asarray(tensor))


@pytest.fixture
def base(tmp_path):
    nc.save(tmp_path / "a.i8bin", nc.quantize(normal((50, 8)), "int8", axis=0))
    return tmp_path / "a.i8bin"


def test_stale_scales_are_noticed_unless_the_codes_are_asked_for(base, tmp_path):
    written(base, bin_bytes(np.ones((50, 8), np.int8)))
    with pytest.raises(nc.Error, match=r"has changed since a.i8bin.scales.safetensors was written"):
        nc.load(base)
    with pytest.raises(nc.Error, match="has changed since"):
        nc.load(base, salvage=True)
    nc.convert(base, tmp_path / "b.fbin", scale=2)
    assert (nc.load(tmp_path / "b.fbin") == 2).all()


def test_replacing_a_file_by_one_without_scales_removes_them(base, tmp_path):
    nc.save(base, np.ones((2, 2), np.int8), overwrite=True)
    assert names_in(tmp_path) == ["a.i8bin"]


def test_scales_survive_gzip_and_salvage(base, tmp_path):
    whole = np.asarray(nc.load(base))
    packed = written(tmp_path / "a.i8bin.gz", gzip.compress(base.read_bytes()))
    assert_same(np.asarray(nc.load(packed)), whole)
    written(base, base.read_bytes()[:-20])
    with pytest.warns(UserWarning, match="kept 47 of its 50 rows"):
        assert_same(np.asarray(nc.load(base, salvage=True)), whole[:47])
