"""What transformers and llama.cpp call the tensors of a decoder like Llama's."""

import re

_TOP = {"model.embed_tokens": "token_embd", "model.norm": "output_norm", "lm_head": "output"}
_IN_LAYER = {
    "input_layernorm": "attn_norm",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.o_proj": "attn_output",
    "self_attn.q_norm": "attn_q_norm",
    "self_attn.k_norm": "attn_k_norm",
    "post_attention_layernorm": "ffn_norm",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
}
_TOP_BACK = {new: old for old, new in _TOP.items()}
_IN_LAYER_BACK = {new: old for old, new in _IN_LAYER.items()}


def gguf_name(name: str) -> str | None:
    """
    >>> gguf_name("model.layers.3.mlp.down_proj.weight"), gguf_name("score.weight")
    ('blk.3.ffn_down.weight', None)
    """
    return _renamed(name, "model.layers", "blk", _TOP, _IN_LAYER)


def transformers_name(name: str) -> str | None:
    """
    >>> transformers_name("blk.3.attn_q.bias"), transformers_name("output.weight")
    ('model.layers.3.self_attn.q_proj.bias', 'lm_head.weight')
    """
    return _renamed(name, "blk", "model.layers", _TOP_BACK, _IN_LAYER_BACK)


def _renamed(
    name: str, layers: str, new_layers: str, top: dict[str, str], in_layer: dict[str, str]
) -> str | None:
    parts = re.fullmatch(rf"(?:{re.escape(layers)}\.([0-9]+)\.)?(.*)\.(weight|bias)", name)
    if not parts:
        return None
    layer, module, kind = parts.groups()
    if layer is None:
        return f"{top[module]}.{kind}" if module in top else None
    return f"{new_layers}.{layer}.{in_layer[module]}.{kind}" if module in in_layer else None
