"""Every tensor gets the type that llama-quantize gives it."""

import numpy as np
import pytest

import narrowcast as nc
from narrowcast.models.gguf.mixes import MIXES, choose_types
from tests.support import llama_cpp

DENSE = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down")
FUSED = ("attn_qkv", "attn_output", "ffn_up", "ffn_down")
EXPERTS = (*DENSE[:4], "ffn_gate_inp", "ffn_up_exps", "ffn_down_exps", "ffn_down_shexp")
ODD = (
    *("attn_kv_b", "attn_q_norm", "altup_proj", "laurel_l", "per_layer_model_proj", "ssm_conv1d"),
    *("shortconv.conv", "attn_rel_b", "position_embd", "rel_pos_h", "patch_embd", "patch_merger"),
    *(f"time_mix_{end}" for end in ("first", "w0", "v1", "a2", "g1", "decay_w2", "lerp_fused")),
    *("time_mix_key", "sam.neck.0", "sam.net_2", "sam.pos_embd", "ffn_down"),
)
# architecture, layers, heads of keys, experts, modules, width, has an output layer of its own
MODELS = {
    "grouped": ("llama", 18, 2, 0, DENSE, 256, True),
    "narrow": ("llama", 9, 4, 0, DENSE, 96, False),
    "70b": ("llama", 80, 4, 0, ("attn_v",), 256, False),
    "65b": ("llama", 80, 8, 0, ("attn_v",), 256, False),
    "72b": ("qwen2", 80, 8, 0, ("attn_v",), 256, False),
    "falcon": ("falcon", 17, 1, 0, FUSED, 256, True),
    "fused": ("gpt2", 9, 8, 0, FUSED, 256, False),
    "8 experts": ("llama", 9, 2, 8, EXPERTS, 256, True),
    "4 experts": ("llama", 9, 2, 4, EXPERTS, 256, True),
    "odd names": ("llama", 2, 2, 0, ODD, 256, True),
}


def model_file(path, architecture, layers, key_heads, experts, modules, width, has_output):
    names = [f"blk.{layer}.{module}" for module in modules for layer in range(layers)]
    names += ["token_embd", "position_embd", "token_types", *["output"] * has_output]
    shapes = {f"{name}.weight": (*[experts] * ("exps" in name), 2, width) for name in names}
    shapes |= {"row.weight": (1, width), "matrix.bias": (2, width), "scale.weight": (width,)}
    settings = {
        "block_count": layers,
        "context_length": 64,
        "embedding_length": 256,
        "feed_forward_length": 256,
        "expert_count": experts,
        "expert_used_count": min(experts, 2),
        "attention.head_count": 8,
        "attention.head_count_kv": key_heads,
        "attention.layer_norm_epsilon": 1e-5,
        "attention.layer_norm_rms_epsilon": 1e-5,
    }
    metadata = {f"{architecture}.{key}": value for key, value in settings.items()}
    metadata["general.architecture"] = architecture
    random = np.random.default_rng(0)
    arrays = {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    nc.save(path, arrays, metadata=metadata)
    return shapes, metadata


def imatrix_file(path, shapes):
    arrays = {}
    for name, shape in shapes.items():
        if name.startswith("blk."):
            arrays[f"{name}.in_sum2"] = np.ones((*shape[:-2], shape[-1]), np.float32)
            arrays[f"{name}.counts"] = np.ones((*shape[:-2], 1), np.float32)
    labels = {"datasets": ["text"], "chunk_count": 1, "chunk_size": 512}
    metadata = {f"imatrix.{key}": value for key, value in labels.items()}
    nc.save(path, arrays, metadata={"general.type": "imatrix", **metadata})
    return path


def types_in(path):
    return {tensor.name: tensor.dtype for tensor in nc.info(path).tensors}


@pytest.mark.parametrize(
    ("name", "has_importance"), [*((name, False) for name in MODELS), ("grouped", True)]
)
def test_each_mix_chooses_as_llama_quantize_does(tmp_path, name, has_importance):
    path, theirs = tmp_path / "model.gguf", tmp_path / "theirs.gguf"
    shapes, metadata = model_file(path, *MODELS[name])
    options = ["--imatrix", imatrix_file(tmp_path / "i.gguf", shapes)] * has_importance
    for mix in MIXES.values():
        llama_cpp.run("llama-quantize", *options, path, theirs, mix.name, 1)
        chosen = choose_types(mix, shapes, metadata, has_importance=has_importance)
        assert dict.fromkeys(shapes, "float32") | chosen == types_in(theirs), mix.name
        assert nc.info(theirs).metadata["general.file_type"] == mix.file_type
