import json
import os
import shutil

import numpy as np
import pytest
import safetensors.numpy

import narrowcast as nc
from tests.files.by_hand import assert_same, names_in, normal, written
from tests.models.checkpoints import BF16, checkpoint, config_of
from tests.support.platforms import posix_only

INDEX = "model.safetensors.index.json"
SHARDS = {
    "model-1.safetensors": {"a.weight": normal((8, 4)), "positions": np.arange(4)},
    "model-2.safetensors": {"norm.weight": normal(4)},
}
HOMES = {name: shard for shard, arrays in SHARDS.items() for name in arrays}


@pytest.fixture
def model(tmp_path):
    """As in a Hugging Face cache, each file is a link to one elsewhere, or on Windows a copy."""
    link = os.symlink if os.name == "posix" else shutil.copy
    blobs, folder = tmp_path / "blobs", tmp_path / "model"
    blobs.mkdir()
    (folder / "extra").mkdir(parents=True)
    for name, arrays in SHARDS.items():
        safetensors.numpy.save_file(arrays, blobs / name, {"format": "pt"})
    config = {"torch_dtype": "float32", "text_config": {"dtype": "float32"}, "size": 4}
    written(blobs / "config.json", json.dumps(config))
    written(blobs / INDEX, json.dumps({"metadata": {"total_size": 176}, "weight_map": HOMES}))
    for path in list(blobs.iterdir()):
        link(path, folder / path.name)
    link(written(blobs / "vocab", "words"), folder / "extra" / "vocab.txt")
    return folder


def test_a_folder_is_converted_with_its_config_index_and_other_files(model, tmp_path):
    out = tmp_path / "model-0.5B"
    nc.convert(model, out, to="float16", exclude="*norm*")
    assert names_in(out) == names_in(model)
    assert not any(path.is_symlink() for path in out.rglob("*"))
    assert (out / "extra" / "vocab.txt").read_text() == "words"
    config = {"torch_dtype": "float16", "text_config": {"dtype": "float16"}, "size": 4}
    assert json.loads((out / "config.json").read_text()) == config
    assert json.loads((out / INDEX).read_text()) == {
        "metadata": {"total_size": 112},
        "weight_map": HOMES,
    }
    with safetensors.safe_open(out / "model-1.safetensors", "np") as shard:
        assert shard.metadata() == {"format": "pt"}
        assert_same(shard.get_tensor("a.weight"), normal((8, 4)).astype(np.float16))
        assert_same(shard.get_tensor("positions"), np.arange(4))
    assert_same(nc.load(out, "norm.weight"), normal(4))


def test_shards_can_be_merged_into_one_file(model, tmp_path):
    nc.convert(model, tmp_path / "one.safetensors")
    assert sorted(safetensors.numpy.load_file(tmp_path / "one.safetensors")) == sorted(HOMES)


def test_a_folder_appears_whole_or_not_at_all(model, tmp_path):
    nc.save(model / "model-2.safetensors", {"norm.weight": [1e6]}, overwrite=True)
    with pytest.raises(nc.Error, match=r"'norm.weight'.*1000000.0 at index 0 overflows"):
        nc.convert(model, tmp_path / "out", to="float16")
    assert names_in(tmp_path) == ["blobs", "model"]


def test_overwriting_a_folder_replaces_an_earlier_output_and_nothing_else(model, tmp_path):
    nc.convert(model, tmp_path / "out", to="float16")
    with pytest.raises(nc.Error, match="overwrite=True"):
        nc.convert(model, tmp_path / "out", to="float64")
    nc.convert(model, tmp_path / "out", to="float64", overwrite=True)
    assert nc.load(tmp_path / "out", "a.weight").dtype == np.float64
    assert names_in(tmp_path) == ["blobs", "model", "out"]
    written(tmp_path / "out" / "thesis.tex", "")
    with pytest.raises(nc.Error, match=r"'thesis.tex', which replacing it would delete"):
        nc.convert(model, tmp_path / "out", to="float16", overwrite=True)


@pytest.mark.parametrize(
    "out", ["model", "model/inner", ".", pytest.param("blobs", marks=posix_only)]
)
def test_the_output_cannot_be_hold_or_lie_in_the_input(model, tmp_path, out):
    with pytest.raises(nc.Error, match="the input"):
        nc.convert(model, tmp_path / out, to="float16", overwrite=True)


@pytest.mark.parametrize(
    ("home", "message"),
    [
        ("../blobs/model-2.safetensors", "in this folder"),
        ("/model-2.safetensors", "in this folder"),
        (7, "in this folder"),
        ("model-3.safetensors", "lacks the shards 'model-3.safetensors'"),
        ("model-1.safetensors", "which does not hold it"),
    ],
)
def test_an_index_must_be_true_and_stay_within_the_folder(model, home, message):
    written(model / INDEX, json.dumps({"weight_map": HOMES | {"norm.weight": home}}))
    with pytest.raises(nc.Error, match=message):
        nc.load_all(model)


def test_a_folder_that_no_loader_would_know_is_refused(model, tmp_path):
    with pytest.raises(nc.Error, match="is a model folder"):
        nc.quantize_file(model, tmp_path / "out.safetensors", "int8")
    with pytest.raises(nc.Error, match="No loader would know a model folder in float8_e4m3fn"):
        nc.convert(model, tmp_path / "out", to="e4m3")


@pytest.mark.parametrize("name", ["o.msgpack", "o.ckpt", "o.onnx", "o.tar.gz", "o.ZIP"])
def test_a_files_suffix_never_names_a_folder(model, tmp_path, name):
    with pytest.raises(nc.Error, match="end the name with /"):
        nc.convert(model, tmp_path / name)
    nc.convert(model, f"{tmp_path / name}/")
    assert names_in(tmp_path / name) == names_in(model)


@pytest.mark.parametrize("name", ["Llama-3.1-8B", "Qwen2.5", "model.v2", "model.bf16"])
def test_a_models_name_may_have_dots(model, tmp_path, name):
    nc.convert(model, tmp_path / name)
    assert names_in(tmp_path / name) == names_in(model)


@pytest.mark.parametrize(("include", "dtype"), [(None, "f4"), (["*weight", "gate.bias"], "f2")])
def test_a_routers_float32_bias_is_kept_unless_it_is_named(tmp_path, include, dtype):
    bias = np.float32([10.001, 10.003])
    folder = checkpoint(
        tmp_path / "in", None, {"a.weight": np.ones((8, 8), BF16), "gate.bias": bias}
    )
    nc.convert(folder, tmp_path / "out", to="float16", include=include)
    assert_same(nc.load(tmp_path / "out", "gate.bias"), bias.astype(dtype))
    assert config_of(tmp_path / "out")["torch_dtype"] == "float16"


def test_the_config_gives_the_type_of_most_weights(model, tmp_path):
    nc.convert(model, tmp_path / "out", to="float16", include="*norm*")
    assert json.loads((tmp_path / "out" / "config.json").read_text())["torch_dtype"] == "float32"


def test_what_macos_leaves_beside_the_files_is_neither_read_nor_copied(model, tmp_path):
    names = names_in(model)
    for name in names:
        written(model / f"._{name}", "Mac OS X")
    nc.convert(model, tmp_path / "out")
    assert names_in(tmp_path / "out") == names
    (model / INDEX).unlink()
    assert sorted(nc.load_all(model)) == sorted(HOMES)


def test_of_two_sets_of_weights_the_one_that_transformers_takes_is_read(model):
    nc.save(model / "consolidated.safetensors", {"wq": normal(2)})
    index = {"weight_map": {"wq": "consolidated.safetensors"}}
    written(model / "consolidated.safetensors.index.json", json.dumps(index))
    assert sorted(nc.load_all(model)) == sorted(HOMES)
    written(model / "config.json", '{"transformers_weights": "consolidated.safetensors"}')
    assert list(nc.load_all(model)) == ["wq"]


def test_a_stale_index_beside_the_single_file_is_neither_read_nor_copied(model, tmp_path):
    for name in SHARDS:
        (model / name).unlink()
    nc.save(model / "model.safetensors", {"w": normal(2)})
    nc.convert(model, tmp_path / "out")
    assert names_in(tmp_path / "out") == ["config.json", "extra", "model.safetensors"]


def test_a_gap_among_shards_with_no_index_is_refused(tmp_path):
    written(tmp_path / "config.json", "{}")
    for number in (1, 3):
        nc.save(tmp_path / f"model-0000{number}-of-00003.safetensors", {f"w{number}": normal(2)})
    with pytest.raises(nc.Error, match="00002-of-00003"):
        nc.load_all(tmp_path)
    with pytest.warns(UserWarning, match="00002-of-00003"):
        assert list(nc.load_all(tmp_path, salvage=True)) == ["w1", "w3"]


def test_a_tensor_that_cannot_be_read_is_lost_only_if_excluded(model, tmp_path):
    arrays = {"norm.weight": normal(4), "freqs": np.ones(2, np.complex64)}
    safetensors.numpy.save_file(arrays, model / "model-2.safetensors")
    with pytest.raises(nc.Error, match="'freqs' cannot be read"):
        nc.convert(model, tmp_path / "out")
    nc.convert(model, tmp_path / "out", exclude="freqs")
    assert sorted(nc.load_all(tmp_path / "out")) == sorted(HOMES)


@pytest.mark.slow
def test_smollm2_in_float16_gives_close_logits(tmp_path):
    torch = pytest.importorskip("torch")
    transformers = pytest.importorskip("transformers")
    hub = pytest.importorskip("huggingface_hub")
    wanted = ["*.json", "model.safetensors", "merges.txt"]
    folder = hub.snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=wanted)
    nc.convert(folder, tmp_path / "half", to="float16")
    tokens = transformers.AutoTokenizer.from_pretrained(tmp_path / "half")(
        "Paris is in", return_tensors="pt"
    )
    half = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "half", dtype="auto")
    assert half.dtype == torch.float16
    original = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    with torch.no_grad():
        torch.testing.assert_close(
            half.float()(**tokens).logits, original(**tokens).logits, rtol=0, atol=1e-3
        )
