import ml_dtypes
import numpy as np
import pytest
import safetensors
import safetensors.numpy

import narrowcast as nc
from tests.files.by_hand import assert_same, normal, safetensors_bytes, with_header, written

ARRAYS = {
    "bytes": np.arange(3, dtype=np.uint8),
    "weight": normal((5, 3)),
    "scalar": np.array(2.5),
    "empty": np.zeros((0, 4), np.float16),
    "mask\x1b\N{SNOWMAN}": np.array([True, False]),
}


def entry(shape, begin, end, tag="U8"):
    return {"dtype": tag, "shape": shape, "data_offsets": [begin, end]}


def test_the_library_and_narrowcast_read_each_other_and_keep_metadata(tmp_path):
    safetensors.numpy.save_file(ARRAYS, tmp_path / "a.safetensors", {"format": "pt"})
    ours = nc.load_all(tmp_path / "a.safetensors")
    nc.convert(tmp_path / "a.safetensors", tmp_path / "b.safetensors")
    with safetensors.safe_open(tmp_path / "b.safetensors", "np") as theirs:
        assert theirs.metadata() == {"format": "pt"}
        assert sorted(theirs.keys()) == sorted(ours) == sorted(ARRAYS)
        for name, values in ARRAYS.items():
            assert_same(ours[name], values)
            assert_same(theirs.get_tensor(name), values)


@pytest.mark.parametrize(
    ("dtype", "tag", "nbytes"),
    [
        ("bfloat16", "BF16", 16),
        ("float8_e4m3fn", "F8_E4M3", 8),
        ("float8_e5m2", "F8_E5M2", 8),
        ("float8_e4m3fnuz", "F8_E4M3FNUZ", 8),
        ("float8_e5m2fnuz", "F8_E5M2FNUZ", 8),
        ("float8_e8m0fnu", "F8_E8M0", 8),
        ("float6_e2m3fn", "F6_E2M3", 6),
        ("float6_e3m2fn", "F6_E3M2", 6),
        ("float4_e2m1fn", "F4", 4),
        ("int4", "U8", 4),
        ("uint2", "U8", 2),
    ],
)
def test_narrow_types_have_the_library_s_names_and_sizes(tmp_path, dtype, tag, nbytes):
    values = np.array([[1, 2, 2, 1], [2, 1, 1, 1]]).astype(getattr(ml_dtypes, dtype))
    nc.save(tmp_path / "a.safetensors", values)
    ((_, stored),) = safetensors.deserialize((tmp_path / "a.safetensors").read_bytes())
    assert (stored["dtype"], len(stored["data"])) == (tag, nbytes)
    assert_same(np.asarray(nc.load(tmp_path / "a.safetensors")), values)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (with_header({"a": entry([2], 0, 2), "b": entry([2], 1, 3)}, b"123"), "gap or overlap"),
        (with_header({"a": entry([2], 1, 3)}, b"123"), "gap or overlap"),
        (with_header({"a": entry([3], 0, 2)}, b"12"), "does not take the 2 bytes"),
        (
            with_header({"a": entry([2], 0, 2)}, b"1"),
            "(?s)describes 66 bytes.*has 65.*salvage=True",
        ),
        (with_header({"a": entry([-2], 0, 2)}, b"12"), "must have a dtype, a shape"),
        (with_header({"a": entry([1] * 33, 0, 1)}, b"1"), "at most 32 axes"),
        (with_header({"a": entry([2**40, 2**40, 0], 0, 0)}), "at most 2.63"),
        (with_header({"__metadata__": {"a": 1}}), "must map text to text"),
        (with_header([]), "must be a JSON object"),
        (b"\x0d" + bytes(7) + b'{"a":1,"a":1}', "'a' is repeated"),
        (b"version https://git-lfs.github.com/spec/v1", "at most 100,000,000 bytes.*git lfs pull"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_header_is_refused_before_anything_is_read(tmp_path, data, message):
    with pytest.raises(nc.Error, match=message):
        nc.load_all(written(tmp_path / "a.safetensors", data))


def test_the_whole_tensors_of_a_cut_file_can_be_salvaged(tmp_path):
    data = with_header({"a": entry([2], 0, 2), "b": entry([2], 2, 4)}, b"123")
    with pytest.warns(UserWarning, match="lost 'b'"):
        assert list(nc.load_all(written(tmp_path / "a.safetensors", data), salvage=True)) == ["a"]


def test_a_type_that_is_not_known_does_not_block_the_file(tmp_path):
    tensors = {"freqs": ("C64", (1,), bytes(8)), "w": ("U8", (1, 2), b"ab")}
    path = written(tmp_path / "a.sft", safetensors_bytes(tensors))
    with pytest.warns(UserWarning, match="'freqs' has the type 'C64'"):
        assert list(nc.load_all(path)) == ["w"]
    assert nc.load(path, exclude="freqs").tolist() == [[97, 98]]
    with pytest.raises(nc.Error, match="'freqs' cannot be read"):
        nc.load(path, "freqs")
