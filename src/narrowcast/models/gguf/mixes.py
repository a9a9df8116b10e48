"""Which type each tensor of a model gets. The rules give the same answers as llama-quantize.

A mix has a usual type, and spends more bits where errors cost most: on the output layer, on
attention's values, and on the feed-forward layers' way down, above all near the ends of the model.
"""

import collections
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from narrowcast.errors import Error
from narrowcast.files.formats import Metadata
from narrowcast.layout import Shape


class Mix(NamedTuple):
    name: str
    usual: str
    file_type: int
    """Its number in `general.file_type`."""


_ROWS = (
    Mix("q8_0", "q8_0", 7),
    Mix("q6_k", "q6_k", 18),
    Mix("q5_k_m", "q5_k", 17),
    Mix("q5_k_s", "q5_k", 16),
    Mix("q5_1", "q5_1", 9),
    Mix("q5_0", "q5_0", 8),
    Mix("q4_k_m", "q4_k", 15),
    Mix("q4_k_s", "q4_k", 14),
    Mix("q4_1", "q4_1", 3),
    Mix("q4_0", "q4_0", 2),
    Mix("iq4_nl", "iq4_nl", 25),
    Mix("iq4_xs", "iq4_xs", 30),
    Mix("q3_k_l", "q3_k", 13),
    Mix("q3_k_m", "q3_k", 12),
    Mix("q3_k_s", "q3_k", 11),
    Mix("q2_k", "q2_k", 10),
)
MIXES = {row.name: row for row in _ROWS}
FLOAT_FILE_TYPES = {"float32": 0, "float16": 1, "bfloat16": 32}

# The types in blocks of 256, each with the type in blocks of 32 that stands in for it.
_FALLBACKS = {
    "q2_k": "q4_0",
    "q3_k": "q4_0",
    "q4_k": "q5_0",
    "q5_k": "q5_1",
    "q6_k": "q8_0",
    "iq4_xs": "iq4_nl",
}
# Matrices that are small, or that llama.cpp can use only as floats.
_SPARED = re.compile(
    r"_norm\.weight|ffn_gate_inp\.weight|altup|laurel|per_layer_model_proj|^token_types\.weight"
    r"|(^|\.)position_embd|ssm_conv1d|shortconv\.conv\.weight|attn_rel_b\.weight"
    r"|time_mix_(first|[wva][012]|g[12]|decay_w[12]|lerp_fused)\.weight"
    r"|sam\.(pos_embd|neck\.|net_)|\.rel_pos|\.patch_embd|\.patch_merger"
)
_VALUES = re.compile(r"attn_(v|qkv|kv_b)\.weight")
_EMBEDDINGS = ("token_embd.weight", "per_layer_token_embd.weight")
_LAYERS_AT_70B = {"llama": 80, "deci": 80, "qwen2": 80, "olmo": 80, "jais2": 68}


def find_mix(name: object) -> Mix | None:
    """
    >>> find_mix("Q4_K").name, find_mix("q6_k").name, find_mix("int8")
    ('q4_k_m', 'q6_k', None)
    """
    return MIXES.get(str(name).lower()) or MIXES.get(f"{str(name).lower()}_m")


def is_quantized(name: str, shape: Shape) -> bool:
    """Whether a mix touches this tensor at all."""
    is_matrix = any(size > 1 for size in shape[:-1])
    return is_matrix and name.endswith("weight") and not _SPARED.search(name)


def layer_order(name: str) -> tuple[int, str]:
    """A key that sorts tensors as llama.cpp does: those of no layer first."""
    layer = re.match(r"blk\.([0-9]{1,9})", name)
    return int(layer[1]) if layer else -1, name


def choose_types(
    mix: Mix, shapes: Mapping[str, Shape], metadata: Metadata, *, has_importance: bool
) -> dict[str, str]:
    """The name of the type for each of a model's tensors that is quantized."""
    rules = _TypeRules.of(mix, shapes, metadata, has_importance)
    seen, types = collections.Counter[str](), {}
    for name in sorted(shapes, key=layer_order):
        if not is_quantized(name, shapes[name]):
            continue
        chosen, width = None, shapes[name][-1]
        if name == "output.weight" or (name in _EMBEDDINGS and "output.weight" not in shapes):
            chosen = rules.for_output()
        elif _VALUES.search(name):
            chosen = rules.for_values(seen["values"])
            seen["values"] += 1
        elif "attn_k.weight" in name:
            chosen = "q8_0" if rules.experts == 8 else None
        elif "attn_output.weight" in name:
            chosen = rules.for_attention_output()
        elif "ffn_down" in name:
            chosen = rules.for_down(layer_order(name)[0] if rules.experts > 1 else seen["down"])
            seen["down"] += 1
        types[name] = _fitted(chosen or mix.usual, width)
    return types


def fits(dtype: str, width: int) -> bool:
    return _fitted(dtype, width) == dtype


def _fitted(dtype: str, width: int) -> str:
    """The nearest type whose blocks divide a row."""
    if width % 32:
        return "float16"
    return _FALLBACKS.get(dtype, dtype) if width % 256 else dtype


def _gets_more_bits(index: int, count: int) -> bool:
    """The first and the last eighth, and every third in between."""
    return index < count // 8 or index >= 7 * count // 8 or (index - count // 8) % 3 == 2


@dataclass(frozen=True)
class _TypeRules:
    """Each method gives the type for one kind of tensor, or None for the mix's usual one."""

    mix: Mix
    has_importance: bool
    layers: int
    value_tensors: int
    experts: int
    queries_a_key: int
    is_falcon: bool
    is_70b: bool

    @classmethod
    def of(
        cls, mix: Mix, shapes: Mapping[str, Shape], metadata: Metadata, has_importance: bool
    ) -> "_TypeRules":
        architecture = str(metadata["general.architecture"])

        def count(key: str, default: int = 0) -> int:
            """Where each layer has a count of its own, the first."""
            value = metadata.get(f"{architecture}.{key}", default)
            first = value[0] if isinstance(value, np.ndarray) and len(value) else value
            if not isinstance(first, int | np.integer):
                raise Error(f"{architecture}.{key} must be a whole number, but is {value!r:.40}.")
            return int(first)

        layers, heads = count("block_count"), count("attention.head_count")
        key_heads = count("attention.head_count_kv", heads)
        is_65b = architecture == "llama" and heads == key_heads
        return cls(
            mix,
            has_importance,
            layers,
            value_tensors=sum(bool(_VALUES.search(name)) for name in shapes),
            experts=count("expert_count"),
            queries_a_key=key_heads and heads // key_heads,
            is_falcon=architecture == "falcon",
            is_70b=_LAYERS_AT_70B.get(architecture) == layers and not is_65b,
        )

    def for_output(self) -> str:
        return "q8_0" if self.is_falcon or self.mix.usual == "q8_0" else "q6_k"

    def for_values(self, index: int) -> str:
        if self.experts == 8:
            return "q8_0"
        is_shared = self.queries_a_key >= 4  # The tensor is then small, so bits are cheap.
        medium = _gets_more_bits(index, self.value_tensors) and "q6_k"
        by_mix = {
            "q2_k": "q4_k" if is_shared else "q3_k",
            "q3_k_m": "q5_k" if index < 2 else "q4_k",
            "q3_k_l": "q5_k",
            "iq4_nl": is_shared and "q5_k",
            "iq4_xs": is_shared and "q5_k",
            "q4_k_s": index < 4 and "q5_k",
            "q4_k_m": medium,
            "q5_k_m": medium,
        }
        chosen = str(by_mix.get(self.mix.name) or self.mix.usual)
        return "q5_k" if self.is_70b and chosen in ("q3_k", "q4_k") else chosen

    def for_attention_output(self) -> str | None:
        name = self.mix.name
        if self.is_falcon:
            return "q4_k" if name == "q3_k_l" else None
        if self.experts == 8:
            is_raised = name.startswith(("q2_k", "q3_k_s", "q3_k_m", "q4_k", "iq4"))
            return "q5_k" if is_raised else None
        return {"q2_k": "q3_k", "q3_k_m": "q4_k", "q3_k_l": "q5_k"}.get(name)

    def for_down(self, layer: int) -> str | None:
        is_first, is_early = layer < self.layers // 16, layer < self.layers // 8
        gets_more = _gets_more_bits(layer, self.layers)
        by_mix = {
            "q2_k": "q3_k",
            "q3_k_m": "q5_k" if is_first else "q4_k",
            "q3_k_l": "q5_k",
            "iq4_nl": is_early and not self.has_importance and "q5_k",
            "iq4_xs": is_early and not self.has_importance and "q5_k",
            "q4_0": is_early and self.has_importance and "q4_1",
            "q5_0": is_early and self.has_importance and "q5_1",
            "q4_k_s": is_early and "q5_k",
            "q4_k_m": gets_more and "q6_k",
            "q5_k_m": gets_more and "q6_k",
        }
        if self.is_falcon:
            by_mix |= {
                "q3_k_m": "q5_k" if is_first else gets_more and "q4_k",
                "q3_k_l": "q4_k",
                "q4_k_s": False,
                "q4_k_m": "q6_k" if is_first else gets_more and "q5_k",
            }
        return str(by_mix.get(self.mix.name) or self.mix.usual)
