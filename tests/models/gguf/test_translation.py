"""A model folder becomes a GGUF file whole, or is refused by name."""

import json

import numpy as np
import pytest

import narrowcast as nc
from tests.models.gguf import tiny

Q = "model.layers.0.self_attn.q_proj.weight"


def metadata_of(folder):
    nc.convert(folder, folder.parent / "a.gguf", overwrite=True)
    return nc.info(folder.parent / "a.gguf").metadata


@pytest.mark.parametrize("chunk_bytes", [256, 5_000, 1 << 20])
def test_rows_are_interleaved_whatever_the_chunks(tmp_path, monkeypatch, chunk_bytes):
    folder = tiny.folder(tmp_path / "m")
    with monkeypatch.context() as patch:
        patch.setattr("narrowcast.operand.chunking.CHUNK_BYTES", chunk_bytes)
        nc.convert(folder, tmp_path / "a.gguf", include=Q)
    expected = tiny.weights()[Q].reshape(4, 2, -1, tiny.WIDTH).swapaxes(1, 2)
    assert nc.load(tmp_path / "a.gguf", "blk.0.attn_q.weight").tobytes() == expected.tobytes()


def test_compare_pairs_the_tensors_under_the_folders_names(tmp_path):
    folder, path = tiny.folder(tmp_path / "m"), tmp_path / "a.gguf"
    nc.convert(folder, path)
    assert nc.compare_files(path, folder).ok
    assert nc.compare_files(folder, path, include="*k_proj*", rows="3:70").ok
    other = tiny.folder(tmp_path / "n", tensors=tiny.weights() | {Q: tiny.weights()[Q][::-1]})
    assert not nc.compare_files(path, other).ok
    assert nc.compare_files(path, other, exclude=Q).ok


@pytest.mark.parametrize(("to", "file_type"), [(None, 32), ("float16", 1), ("float32", 0)])
def test_only_matrices_take_the_type(tmp_path, to, file_type):
    nc.convert(tiny.folder(tmp_path / "m"), tmp_path / "a.gguf")
    for source in ("m", "a.gguf"):
        nc.convert(tmp_path / source, tmp_path / "b.gguf", to=to, overwrite=True)
        report = nc.info(tmp_path / "b.gguf")
        types = {(len(tensor.shape), tensor.dtype) for tensor in report.tensors}
        assert types == {(1, "float32"), (2, to or "bfloat16")}
        assert report.metadata["general.file_type"] == file_type


def test_a_quantized_folder_is_dequantized(tmp_path):
    scheme = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [128] * 2}
    codes = nc.cast(tiny.weights()[Q], "float8_e4m3fn")
    tensors = tiny.weights() | {Q: codes, f"{Q}_scale_inv": np.float32([[1, 2], [4, 8]])}
    config = {"quantization_config": scheme, "dtype": "bfloat16"}
    nc.convert(tiny.folder(tmp_path / "m", config=config, tensors=tensors), tmp_path / "a.gguf")
    assert nc.compare_files(tmp_path / "a.gguf", tmp_path / "m").ok
    assert nc.info(tmp_path / "a.gguf", name="blk.0.attn_q.weight").tensors[0].dtype == "bfloat16"


def test_chat_templates_come_from_where_transformers_takes_them(tmp_path):
    listed = [{"name": "default", "template": "A"}, {"name": "tool_use", "template": "B"}]
    folder = tiny.folder(tmp_path / "m", settings={"chat_template": listed})

    def templates():
        return {key[10:]: value for key, value in metadata_of(folder).items() if "chat" in key}

    named = {"chat_templates": ["tool_use"], "chat_template.tool_use": "B"}
    assert templates() == {"chat_template": "A", **named}
    (folder / "chat_template.jinja").write_text("é{{ x }}", "utf-8")
    assert templates() == {"chat_template": "é{{ x }}"}


def test_every_token_that_ends_an_answer_is_named(tmp_path):
    folder = tiny.folder(tmp_path / "m")
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [257, 256]}))
    metadata = metadata_of(folder)
    assert [metadata[f"tokenizer.ggml.{key}_token_id"] for key in ("eos", "eot")] == [257, 256]
    assert metadata["tokenizer.ggml.token_type"][-4:] == [1, 3, 5, 5]


def test_the_settings_of_transformers_4_are_read(tmp_path):
    mistral = {"model_type": "mistral", "architectures": ["MistralForCausalLM"]}
    old = {"rope_theta": 5e5, "rope_scaling": {"type": "linear", "factor": 4}}
    metadata = metadata_of(tiny.folder(tmp_path / "m", config=mistral | old))
    keys = ("rope.freq_base", "rope.scaling.factor", "context_length")
    assert [metadata[f"llama.{key}"] for key in keys] == [5e5, 4, 4096]


def added(**token):
    return {"tokenizer": {"added_tokens": [{"id": 257, "content": "<end>"} | token]}}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"config": {"architectures": ["GemmaForCausalLM"]}}, r"(?s)'GemmaForC.*convert_hf"),
        ({"config": {"hidden_act": "gelu"}}, "'gelu'"),
        ({"config": {"rope_scaling": {"rope_type": "dynamic", "factor": 2}}}, "'dynamic'"),
        ({"config": {"partial_rotary_factor": 0.5}}, "'partial_rotary_factor'"),
        ({"config": {"num_key_value_heads": 4}}, "calls for 256 x 256 real values in .*k_proj"),
        ({"config": {"num_hidden_layers": 2**30}}, "'model.layers.1.input_layernorm.weight' is"),
        ({"config": {"hidden_size": "256"}}, "hidden_size in config.json must be"),
        ({"config": {"tie_word_embeddings": False}}, "'lm_head.weight' is missing"),
        ({"tensors": tiny.weights() | {"score.weight": np.ones((2, 2))}}, "'score.weight' has no"),
        ({"tokenizer": {"model": {"type": "Unigram"}}}, r"(?s)'Unigram'.*convert_hf_to_gguf"),
        ({"tokenizer": {"normalizer": {"type": "Lowercase"}}}, "Lowercase"),
        ({"tokenizer": {"post_processor": {"type": "BertProcessing"}}}, "BertProcessing"),
        ({"tokenizer": {"model": {"type": "BPE", "vocab": []}}}, "files are damaged"),
        ({"settings": {"eos_token": None}}, "the token that ends text"),
        (added(id=260), "only 260 tokens"),
        (added(content="ab"), "a text of its own"),
        (added(rstrip=True), "the rule rstrip"),
    ],
)
def test_what_llama_cpp_would_run_differently_is_refused(tmp_path, change, message):
    with pytest.raises(nc.Error, match=message):
        nc.convert(tiny.folder(tmp_path / "m", **change), tmp_path / "a.gguf")
    assert not (tmp_path / "a.gguf").exists()
