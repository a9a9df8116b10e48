"""After a run, nothing says that a layer is quantized unless it is."""

import json

import numpy as np
import pytest

import narrowcast as nc
from tests.files.by_hand import assert_same, names_in, normal, written
from tests.models.checkpoints import (
    BF16,
    BLOCK_FP8,
    CODES,
    FP8,
    SCALED,
    checkpoint,
    config_of,
    json_array,
)

TWO_LAYERS = SCALED | {"b.weight": CODES, "b.weight_scale": np.float32([4])}


@pytest.fixture
def modelopt(tmp_path):
    settings = {"quant_method": "modelopt", "quant_algo": "FP8", "ignore": ["head"]}
    more = {"a.input_scale": normal(1), "a.k_scale": normal(1), "attn.q_scale": normal(8)}
    folder = checkpoint(tmp_path / "in", settings, TWO_LAYERS | more)
    own = {"quantization": {"quant_algo": "FP8", "exclude_modules": ["head"]}}
    written(folder / "hf_quant_config.json", json.dumps(own))
    written(folder / "recipe.yaml", "stage: {}")
    return folder


@pytest.fixture
def comfy(tmp_path):
    format = {"format": "float8_e4m3fn"}
    header = {
        "_quantization_metadata": json.dumps({"layers": {"a": format, "b": "float8_e4m3fn"}}),
        "quantization": "fp8_scaled",
        "title": "a model",
    }
    arrays = TWO_LAYERS | {"a.comfy_quant": json_array(format), "b.comfy_quant": json_array(format)}
    shard = {f"model.{name}": array for name, array in arrays.items()}
    return checkpoint(tmp_path / "in", None, shard, header=header) / "model.safetensors"


def test_dequantizing_removes_every_marker_of_a_folder(modelopt, tmp_path):
    summary = nc.convert(modelopt, tmp_path / "out")
    assert names_in(tmp_path / "out") == ["config.json", "model.safetensors"]
    assert config_of(tmp_path / "out") == {"torch_dtype": "bfloat16"}
    assert sorted(nc.load_all(tmp_path / "out")) == ["a.weight", "attn.q_scale", "b.weight"]
    assert "hf_quant_config.json" in str(summary)


def test_dequantizing_a_part_lists_it_in_every_marker(modelopt, tmp_path):
    nc.convert(modelopt, tmp_path / "out", include="a.weight")
    own = json.loads((tmp_path / "out" / "hf_quant_config.json").read_text())
    assert own["quantization"]["exclude_modules"] == ["head", "a"]
    assert config_of(tmp_path / "out")["quantization_config"]["ignore"] == ["head", "a"]
    assert "a.k_scale" in nc.load_all(tmp_path / "out")


@pytest.mark.parametrize("out", ["out", "out.safetensors"])
def test_dequantizing_removes_comfys_markers(comfy, tmp_path, out):
    nc.convert(comfy if "." in out else comfy.parent, tmp_path / out, to="float32")
    tensors = nc.load_all(tmp_path / out)
    assert (list(tensors), tensors.metadata) == (
        ["model.a.weight", "model.b.weight"],
        {"title": "a model"},
    )
    assert_same(tensors["model.b.weight"], CODES.astype("f4") * 4)


def test_comfys_markers_stay_for_the_layers_that_keep_their_codes(comfy, tmp_path):
    nc.convert(comfy, tmp_path / "out.safetensors", to="float32", exclude="*.b.weight")
    tensors = nc.load_all(tmp_path / "out.safetensors")
    assert list(json.loads(tensors.metadata["_quantization_metadata"])["layers"]) == ["b"]
    data = (tmp_path / "out.safetensors").read_bytes()
    assert (b"a.comfy_quant" in data, b"b.comfy_quant" in data) == (False, True)


def test_quantizing_anew_removes_the_old_markers(comfy, tmp_path):
    nc.quantize_file(comfy, tmp_path / "out.safetensors", "int8")
    tensors = nc.load_all(tmp_path / "out.safetensors")
    assert list(tensors) == ["model.a.weight", "model.b.weight"]
    assert tensors.metadata == {"title": "a model"}


def test_a_blocks_experts_are_dequantized_together_or_not_at_all(tmp_path):
    layers = [f"{block}.experts.{expert}" for block in "xy" for expert in (0, 1)]
    shard = {layer + name[1:]: array for layer in layers for name, array in SCALED.items()}
    folder = checkpoint(tmp_path / "in", BLOCK_FP8, shard)
    with pytest.raises(nc.Error, match=r"all of 'x.experts' quantized"):
        nc.convert(folder, tmp_path / "out", include="x.experts.0.*")
    nc.convert(folder, tmp_path / "out", include="x.experts.*")
    skipped = config_of(tmp_path / "out")["quantization_config"]["modules_to_not_convert"]
    assert skipped == [*layers[:2], "x.experts"]


@pytest.mark.parametrize("is_tied", [False, True])
def test_transformers_takes_as_fp8_just_the_layers_that_keep_their_codes(tmp_path, is_tied):
    torch = pytest.importorskip("torch")
    transformers = pytest.importorskip("transformers")
    from transformers.integrations.finegrained_fp8 import FP8Linear
    from transformers.quantizers.auto import AutoHfQuantizer

    sizes = {"hidden_size": 128, "intermediate_size": 128, "num_attention_heads": 2}
    config = transformers.LlamaConfig(
        **sizes, num_hidden_layers=1, vocab_size=32, tie_word_embeddings=is_tied
    )
    with torch.device("meta"):
        llama = transformers.LlamaForCausalLM(config)
    shard = {}
    for name, weight in llama.named_parameters():
        shard[name] = normal(weight.shape).astype(FP8 if "proj" in name else BF16)
        if "proj" in name:
            shard[f"{name}_scale_inv"] = np.float32([[2]])
    folder = checkpoint(tmp_path / "in", BLOCK_FP8, shard, **config.to_dict())
    nc.convert(folder, tmp_path / "out", include="*self_attn*")
    settings = config_of(tmp_path / "out")["quantization_config"]
    assert settings["ignored_layers"] == settings["modules_to_not_convert"]
    AutoHfQuantizer.from_config(settings)._process_model_before_weight_loading(llama)
    as_fp8 = {name for name, module in llama.named_modules() if isinstance(module, FP8Linear)}
    assert as_fp8 == {f"model.layers.0.mlp.{part}_proj" for part in ("gate", "up", "down")}
