"""GGUF, against the gguf package's own reader and writer."""

import json
import struct
import sys

import gguf
import ml_dtypes
import numpy as np
import pytest

import narrowcast as nc
from narrowcast.block_types import BLOCK_TYPES
from tests.files.by_hand import normal, written

TYPE = gguf.GGUFValueType
ARRAYS = {
    "a.weight": normal((3, 5)),
    "half": normal((2, 3, 4)).astype(np.float16),
    "ids": np.arange(7, dtype=np.int32),
}
VALUES = {
    "u8": (200, TYPE.UINT8),
    "i16": (-3, TYPE.INT16),
    "i32": (3, TYPE.INT32),
    "u64": (2**63 + 1, TYPE.UINT64),
    "f32": (0.25, TYPE.FLOAT32),
    "f64": (0.1, TYPE.FLOAT64),
    "yes": (True, TYPE.BOOL),
    "text": ("é\0\n", TYPE.STRING),
    "texts": (["a", "", "ü"], TYPE.ARRAY),
    "counts": (list(range(20)), TYPE.ARRAY),
}


def by_the_package(path, arrays=ARRAYS, alignment=None, **options):
    writer = gguf.GGUFWriter(path, "test", **options)
    if alignment:
        writer.add_custom_alignment(alignment)
    for key, (value, kind) in VALUES.items():
        writer.add_key_value(key, value, kind)
    for name, array in arrays.items():
        data, kind = array if isinstance(array, tuple) else (array, None)
        writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def assert_holds_the_arrays(path):
    loaded = nc.load_all(path)
    assert list(loaded) == list(ARRAYS)
    for name, array in ARRAYS.items():
        np.testing.assert_array_equal(loaded[name], array, strict=True)


@pytest.mark.parametrize("alignment", [None, 8, 256])
def test_a_copy_has_the_same_bytes(tmp_path, alignment):
    path = by_the_package(tmp_path / "a.gguf", alignment=alignment)
    assert_holds_the_arrays(path)
    nc.convert(path, tmp_path / "b.gguf")
    nc.save(tmp_path / "c.gguf", nc.load_all(path))
    assert (tmp_path / "b.gguf").read_bytes() == path.read_bytes()
    assert (tmp_path / "c.gguf").read_bytes() == path.read_bytes()


def test_metadata_is_typed_in_gguf_and_json_elsewhere(tmp_path):
    path = by_the_package(tmp_path / "a.gguf")
    report = nc.info(path)
    expected = {key: value for key, (value, _) in VALUES.items()}
    assert report.metadata == {"general.architecture": "test", **expected}
    assert "counts: 20 items, from [0, 1, 2]" in str(report)
    assert type(nc.load_all(path).metadata["i16"]) is np.int16
    nc.convert(path, tmp_path / "a.safetensors")
    texts = nc.info(tmp_path / "a.safetensors").metadata
    assert (texts["text"], json.loads(texts["texts"])) == ("é\0\n", ["a", "", "ü"])


def test_python_values_get_the_types_that_llama_cpp_expects(tmp_path):
    given = {"a": 1, "b": -1, "c": 2**40, "d": 1e-5, "e": 1e300, "f": False, "g": [1], "h": [0.5]}
    weights = normal((2, 4)).astype(ml_dtypes.bfloat16)
    nc.save(tmp_path / "a.gguf", {"w": weights}, metadata=given | {"nested": [[1], ["x"]]})
    reader = gguf.GGUFReader(tmp_path / "a.gguf")
    found = [reader.fields[key].types[-1].name for key in given]
    assert found == ["UINT32", "INT32", "INT64", "FLOAT32", "FLOAT64", "BOOL", "INT32", "FLOAT32"]
    assert reader.tensors[0].tensor_type.name == "BF16"
    assert reader.tensors[0].data.tobytes() == weights.tobytes()
    assert nc.info(tmp_path / "a.gguf").metadata == given | {"nested": [[1], ["x"]]}


@pytest.mark.parametrize(
    ("arrays", "metadata", "message"),
    [
        ({"a": np.uint8([1])}, {}, "cannot name uint8"),
        ({"a": np.zeros((1,) * 5)}, {}, "allows 4 axes"),
        ({"a" * 64: np.zeros(1)}, {}, "at most 63 bytes"),
        ({"a": nc.quantize(normal((2, 4)), "int8")}, {}, "no reader of GGUF would apply"),
        *(({}, {"k": odd}, "'k': GGUF holds") for odd in (None, {}, [1, "a"], [1, [2]], 2**64)),
        ({}, {"general.alignment": 3}, "power of two"),
    ],
)
def test_what_gguf_cannot_hold_is_refused(tmp_path, arrays, metadata, message):
    with pytest.raises(nc.Error, match=message):
        nc.save(tmp_path / "a.gguf", arrays or ARRAYS, metadata=metadata)
    assert not list(tmp_path.iterdir())


def test_every_cut_that_loses_a_value_is_refused(tmp_path):
    data = by_the_package(tmp_path / "a.gguf").read_bytes()
    for length in range(len(data) - 4):
        with pytest.raises(nc.Error, match=r"cut short|does not start"):
            nc.info(written(tmp_path / "cut.gguf", data[:length]))
    with pytest.warns(UserWarning, match="lost 'ids'"):
        assert list(nc.load_all(tmp_path / "cut.gguf", salvage=True)) == ["a.weight", "half"]


@pytest.mark.parametrize(
    ("after", "new", "message"),
    [
        (b"GGUF", struct.pack("<I", 1), "version 1"),
        (b"GGUF", struct.pack(">I", 3), "big-endian"),
        (b"GGUF", struct.pack("<IQ", 3, 2**62), "claims 4,611,686,018,427,387,904 tensors"),
        (b"GGUF", struct.pack("<IQQ", 3, 3, 2**40), "1,099,511,627,776 keys"),
        (b"texts", struct.pack("<IIQ", 9, 8, 2**31), "claims 2,147,483,648 strings"),
        (b"texts", struct.pack("<IIQ", 9, 9, 2**31), "claims 2,147,483,648 arrays"),
        (b"counts", struct.pack("<IIQ", 9, 5, 2**61), "at most 100,000,000"),
        (b"u8", struct.pack("<I", 13), "no value type 13"),
        (b"a.weight", struct.pack("<I", 2**31), "axes"),
        (b"a.weight", struct.pack("<IQQ", 2, 2**30, 2**30), "fewer than 2"),
        (b"a.weight", struct.pack("<IQQ", 2, 50, 3), "header is damaged"),
        (b"ids", struct.pack("<IQ", 1, 0), "something was added"),
    ],
)
def test_a_damaged_header_is_refused(tmp_path, after, new, message):
    data = by_the_package(tmp_path / "a.gguf").read_bytes()
    at = data.index(after) + len(after)
    with pytest.raises(nc.Error, match=message):
        nc.info(written(tmp_path / "b.gguf", data[:at] + new + data[at + len(new) :]))


@pytest.mark.parametrize("small_first_shard", [False, True])
def test_any_part_or_the_folder_opens_a_split_model(tmp_path, small_first_shard):
    by_the_package(tmp_path / "m.gguf", split_max_tensors=1, small_first_shard=small_first_shard)
    parts = sorted(tmp_path.iterdir())
    for path in (*parts, tmp_path, tmp_path / "m-*.gguf"):
        assert_holds_the_arrays(path)
    with pytest.raises(nc.Error, match="is also the input"):
        nc.convert(parts[0], parts[1], overwrite=True)
    nc.convert(parts[1], tmp_path / "whole.gguf")
    assert (tmp_path / "whole.gguf").read_bytes() == by_the_package(tmp_path / "b").read_bytes()
    with pytest.raises(nc.Error, match="not parts of one split model"):
        nc.info(tmp_path)


def test_a_missing_renamed_or_foreign_part_is_refused(tmp_path):
    by_the_package(tmp_path / "m.gguf", split_max_tensors=1)
    first, second, third = sorted(tmp_path.iterdir())
    with pytest.raises(nc.Error, match=r"ends in -00003-of-00003\.gguf"):
        nc.info(third.rename(tmp_path / "x.gguf"))
    with pytest.raises(nc.Error, match=r"lacks 'm-00003-of-00003\.gguf'"):
        nc.info(first)
    assert len(nc.info(first, salvage=True).tensors) == 2
    by_the_package(third, {"other": normal((2,))})
    with pytest.raises(nc.Error, match="not parts of one model"):
        nc.info(second)


def blocks_of(name):
    """Two rows of random blocks, whose bytes are small enough that every scale is finite."""
    kind = gguf.GGMLQuantizationType[name.upper()]
    values, size = gguf.GGML_QUANT_SIZES[kind]
    return np.random.default_rng(0).integers(0, 60, (2, 512 // values * size), np.uint8), kind


@pytest.mark.parametrize("name", ["q4_k", "iq2_xxs", "mxfp4", "tq1_0"])
def test_blocks_are_decoded_and_copied_as_they_are(tmp_path, name):
    path = by_the_package(tmp_path / "a.gguf", {"w": blocks_of(name)})
    expected = gguf.dequantize(*blocks_of(name))
    (found,) = nc.info(path).tensors
    assert (found.dtype, found.shape, found.nbytes) == (name, (2, 512), blocks_of(name)[0].size)
    np.testing.assert_array_equal(nc.cast(nc.load(path), "float32"), expected)
    nc.convert(path, tmp_path / "a.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "a.npy"), expected)
    nc.convert(path, tmp_path / "b.gguf")
    nc.save(tmp_path / "c.gguf", nc.load_all(path))
    assert (tmp_path / "b.gguf").read_bytes() == path.read_bytes()
    assert (tmp_path / "c.gguf").read_bytes() == path.read_bytes()


def test_each_of_our_block_types_has_its_number(tmp_path):
    path = by_the_package(tmp_path / "a.gguf", {name: blocks_of(name) for name in BLOCK_TYPES})
    assert [tensor.dtype for tensor in nc.info(path).tensors] == list(BLOCK_TYPES)


def test_a_type_that_needs_the_extra_says_so(tmp_path, monkeypatch):
    path = by_the_package(tmp_path / "a.gguf", {"w": blocks_of("iq1_m")})
    monkeypatch.setitem(sys.modules, "gguf", None)
    with pytest.raises(nc.Error, match=r"narrowcast\[gguf\]"):
        nc.info(path)
