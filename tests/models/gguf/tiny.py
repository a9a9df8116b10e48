"""A tiny Llama's folder, written without transformers."""

import json

import ml_dtypes
import numpy as np

import narrowcast as nc

WIDTH, WORDS = 256, 260
CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_size": WIDTH,
    "intermediate_size": 288,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": WORDS,
    "tie_word_embeddings": True,
}
_SHAPES = {
    "input_layernorm": (WIDTH,),
    "post_attention_layernorm": (WIDTH,),
    "self_attn.q_proj": (WIDTH, WIDTH),
    "self_attn.k_proj": (WIDTH // 2, WIDTH),
    "self_attn.v_proj": (WIDTH // 2, WIDTH),
    "self_attn.o_proj": (WIDTH, WIDTH),
    "mlp.gate_proj": (288, WIDTH),
    "mlp.up_proj": (288, WIDTH),
    "mlp.down_proj": (WIDTH, 288),
}
# A byte-level tokenizer spells each byte as one printable character.
_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
BYTES = [*map(chr, _PRINTABLE), *map(chr, range(256, 512 - len(_PRINTABLE)))]
TOKENIZER = {
    "added_tokens": [{"id": 257, "content": "<end>", "special": True}],
    "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": False},
    "model": {
        "type": "BPE",
        "vocab": {text: at for at, text in enumerate([*BYTES, "ab"])},
        "merges": [["a", "b"]],
    },
}


def weights():
    shapes = {f"model.layers.0.{name}.weight": shape for name, shape in _SHAPES.items()}
    shapes |= {"model.embed_tokens.weight": (WORDS, WIDTH), "model.norm.weight": (WIDTH,)}
    random = np.random.default_rng(0)
    return {
        name: random.normal(0, 0.05, shape).astype(ml_dtypes.bfloat16)
        for name, shape in shapes.items()
    }


def folder(path, *, config=(), tokenizer=(), settings=(), tensors=None):
    path.mkdir()
    nc.save(path / "model.safetensors", tensors or weights())
    documents = {
        "config": CONFIG | dict(config),
        "tokenizer": TOKENIZER | dict(tokenizer),
        "tokenizer_config": {"eos_token": "<end>"} | dict(settings),
    }
    for name, document in documents.items():
        (path / f"{name}.json").write_text(json.dumps(document))
    return path
