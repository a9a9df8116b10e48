"""PyTorch's files: written by PyTorch, and read without it."""

import argparse
import collections
import json
import os
import pickle
import struct
import zipfile

import numpy as np
import pytest

import narrowcast as nc
from tests.files.by_hand import written

torch = pytest.importorskip("torch")

BASE = torch.arange(2400, dtype=torch.float32).reshape(40, 60)
VIEWS = {
    "whole": BASE,
    "rows": BASE[7:9],
    "transposed": BASE.T,
    "strided": BASE[1::3, 5::7],
    "permuted": BASE.reshape(4, 10, 6, 10).permute(2, 0, 3, 1),
    "expanded": BASE[3, :, None].expand(60, 9),
    "scalar": BASE[2, 2],
    "empty": BASE[:0, 3:],
    "parameter": torch.nn.Parameter(BASE[:, :2]),
}
LAYOUTS = {"zip": {}, "protocol 4": {"pickle_protocol": 4}}
LAYOUTS["legacy"] = {"_use_new_zipfile_serialization": False}


def saved(path, value, **options):
    torch.save(value, path, **options)
    return path


def with_pickle(path, data):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("a/data.pkl", data)
    return path


def rezipped(source, path, change=lambda name, data: data, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(path, "w", compression) as new:
        for name in old.namelist():
            new.writestr(name, change(name, old.read(name)))
    return path


def assert_holds_the_views(path):
    nc.convert(path, converted := path.with_name("views.safetensors"))
    for found in map(nc.load_all, (path, converted)):
        assert list(found) == list(VIEWS)
        for name, view in VIEWS.items():
            np.testing.assert_array_equal(found[name], view.detach().numpy(), strict=True)


@pytest.mark.parametrize("suffix", ["pt", "bin"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_views_of_one_storage(tmp_path, small_chunks, layout, suffix):
    assert_holds_the_views(saved(tmp_path / f"a.{suffix}", VIEWS, **LAYOUTS[layout]))


def test_an_archive_that_was_compressed(tmp_path):
    plain = saved(tmp_path / "a.pt", VIEWS)
    assert_holds_the_views(rezipped(plain, tmp_path / "b.pt", compression=zipfile.ZIP_DEFLATED))


def test_an_archive_from_a_big_endian_machine(tmp_path):
    def swapped(name, data):
        if "/data/" in name:
            return np.frombuffer(data, np.float32).byteswap().tobytes()
        return b"big" if name.endswith("byteorder") else data

    assert_holds_the_views(rezipped(saved(tmp_path / "a.pt", VIEWS), tmp_path / "b.pt", swapped))


def test_every_type_keeps_its_bits(tmp_path):
    names = "float64 float16 bfloat16 int64 int32 int16 int8 uint8 uint16 uint32 uint64"
    names += " float8_e4m3fn float8_e5m2 float8_e4m3fnuz float8_e8m0fnu"
    bits = torch.from_numpy(np.random.default_rng(0).integers(0, 256, (2, 16), np.uint8))
    tensors = {name: bits.clone().view(getattr(torch, name)) for name in names.split()}
    found = nc.load_all(saved(tmp_path / "a.pth", tensors | {"bool": bits > 99}))
    for name in tensors:
        assert (found[name].dtype.name, found[name].tobytes()) == (name, bits.numpy().tobytes())
    assert found["bool"].tolist() == (bits > 99).tolist()


def test_a_training_checkpoint_is_named_by_its_keys(tmp_path):
    layer = torch.nn.Linear(3, 2)
    optimizer = torch.optim.Adam(layer.parameters())
    layer(torch.ones(3)).sum().backward()
    optimizer.step()
    marked = BASE.clone()
    marked.note = "an attribute"
    plain = [{1}, b"x", 1j, torch.Size([2]), torch.float16, torch.device("cpu"), 2**70]
    state = {"model": layer.state_dict(), "adam": optimizer.state_dict(), "list": [(marked,)]}
    state |= {"epoch": 3, "plain": plain, "counts": collections.Counter("ab")}
    path = saved(tmp_path / "a.pt", state)
    found = nc.load_all(path)
    assert {"model.weight", "model.bias", "adam.state.1.exp_avg", "list.0.0"} < set(found)
    assert found["model.weight"].tolist() == layer.weight.tolist()
    assert "not a tensor" in nc.info(path).notes[0]


def test_a_lone_tensor_converts_to_a_vector_file(tmp_path):
    nc.convert(saved(tmp_path / "a.pt", BASE), tmp_path / "a.fbin")
    assert nc.load(tmp_path / "a.fbin").tolist() == BASE.tolist()


def test_what_cannot_be_read_is_named(tmp_path):
    tensors = {"a": BASE, "complex": torch.ones(2) * 1j, "negated": BASE._neg_view()}
    with pytest.warns(UserWarning, match="'complex', 'negated'"):
        assert list(nc.load_all(saved(tmp_path / "a.pt", tensors))) == ["a"]


class MakesFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.mkdir, ()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_pickle_that_names_anything_else_is_refused_and_does_not_run(tmp_path, layout):
    strangers = {
        "getattr": MakesFolder(tmp_path / "ran"),
        "argparse.Namespace": argparse.Namespace(),
        "torch.nn.modules.linear.Linear": torch.nn.Linear(1, 1),
        "numpy": np.float32(1),
    }
    for name, stranger in strangers.items():
        path = saved(tmp_path / "a.pt", {"a": BASE, "b": stranger}, **LAYOUTS[layout])
        with pytest.raises(nc.Error, match=f"names '.*{name}.*Nothing in it was run"):
            nc.info(path)
    assert not (tmp_path / "ran").exists()


def nested(depth, width):
    value = [1]
    for _ in range(depth):
        value = [value] * width
    return value


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"\x80\x02\x82\x01.", "opcode EXT1"),
        (b"(imath\nsqrt\n.", "names 'math.sqrt'"),
        (b"\x80\x02ctorch\nSize\n}b.", "damaged"),
        (b"\x80\x02K\x01)R.", "damaged"),
        (b"\x80\x02]q\x00h\x00a.", "hold themselves"),
        (pickle.dumps(nested(60, 2), 2), "repeat too often"),
        (b"\x80\x04\x8e" + struct.pack("<Q", 2**60), "cut short"),
    ],
    ids=["extension", "instance", "attributes", "call", "cycle", "repeats", "length"],
)
def test_an_odd_pickle_is_refused(tmp_path, data, message):
    with pytest.raises(nc.Error, match=message):
        nc.info(with_pickle(tmp_path / "a.pt", data))


@pytest.mark.parametrize("layout", ["zip", "legacy"])
def test_damage_anywhere_gives_a_refusal_or_a_result(tmp_path, layout):
    data = saved(tmp_path / "a.pt", {"a": BASE[:2, :3].clone().T}, **LAYOUTS[layout]).read_bytes()
    refusals = 0
    for at in range(0, len(data), 3):
        path = written(tmp_path / "b.pt", data[:at] + bytes([data[at] ^ 0x15]) + data[at + 1 :])
        try:
            dict(nc.load_all(path))
        except nc.Error:
            refusals += 1
    assert refusals > 50
    with pytest.raises(nc.Error, match="cut short"):
        nc.info(written(tmp_path / "c.bin", data[:-9]))


def test_a_storage_must_be_whole_and_sound(tmp_path):
    path = saved(tmp_path / "a.pt", BASE)
    short = rezipped(path, tmp_path / "b.pt", lambda n, data: data[:-4] if "/data/" in n else data)
    with pytest.raises(nc.Error, match="needs 9,600 bytes of its storage, which has 9,596"):
        nc.load(short)
    flipped = path.read_bytes().replace(BASE[9].numpy().tobytes(), bytes(240))
    with pytest.raises(nc.Error, match="fails its checksum"):
        nc.load(written(tmp_path / "c.pt", flipped))


def test_a_file_without_checksums(tmp_path):
    with torch.utils.serialization.config.patch({"save.compute_crc32": False}):
        assert_holds_the_views(saved(tmp_path / "a.pt", VIEWS))


def test_two_tensors_cannot_share_a_name(tmp_path):
    with pytest.raises(nc.Error, match=r"both be named 'a\.b'"):
        nc.info(saved(tmp_path / "a.pt", {"a.b": BASE, "a": {"b": BASE.T}}))


def test_a_diskann_file_may_start_as_a_zip_does(tmp_path):
    path = written(tmp_path / "a.bin", b"PK\3\4" + struct.pack("<I", 1))
    os.truncate(path, 8 + 67_324_752)
    assert nc.load(path, dtype="uint8").shape == (67_324_752, 1)


@pytest.mark.parametrize("is_sharded", [False, True])
def test_a_folder_becomes_safetensors_that_transformers_loads(tmp_path, is_sharded):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2, "vocab_size": 50}
    config = transformers.LlamaConfig(num_hidden_layers=1, tie_word_embeddings=True, **sizes)
    model, old, new = transformers.LlamaForCausalLM(config), tmp_path / "old", tmp_path / "new"
    config.save_pretrained(old)
    state = model.state_dict()
    shards = {name: f"pytorch_model-0000{1 + ('mlp' in name)}-of-00002.bin" for name in state}
    homes = shards if is_sharded else dict.fromkeys(state, "pytorch_model.bin")
    for home in set(homes.values()):
        torch.save({name: state[name] for name in state if homes[name] == home}, old / home)
    if is_sharded:
        written(old / "pytorch_model.bin.index.json", json.dumps({"weight_map": homes}))

    nc.convert(old, new, to="bfloat16")
    assert [path.name for path in new.iterdir() if "pytorch" in path.name] == []
    assert "lm_head.weight" not in nc.load_all(new)
    loaded, report = type(model).from_pretrained(new, output_loading_info=True)
    assert not any(report.values())
    for name, tensor in loaded.state_dict().items():
        assert torch.equal(tensor, state[name].bfloat16())
