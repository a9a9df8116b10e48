"""A model's config.json as llama.cpp's metadata, and the tensors that it calls for."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from narrowcast.errors import Error
from narrowcast.layout import Shape
from narrowcast.models.config import Config
from narrowcast.models.gguf.architectures import Architecture, refusal

_DEFAULTS = {"rms_norm_eps": 1e-6, "rope_theta": 10_000.0, "hidden_act": "silu"}
_ORIGINAL_LENGTH = "original_max_position_embeddings"
# The settings that each kind of rotary scaling may have.
_ROPE_KEYS = {
    "default": (),
    "linear": ("factor",),
    "llama3": ("factor", "low_freq_factor", "high_freq_factor", _ORIGINAL_LENGTH),
    "yarn": ("factor", _ORIGINAL_LENGTH),
}
# Those that llama.cpp does not read, with the values that it assumes.
_ASSUMED = {"partial_rotary_factor": 1, "beta_fast": 32, "beta_slow": 1, "truncate": True}


@dataclass(frozen=True)
class ModelSettings:
    architecture: Architecture
    config: Config

    @classmethod
    def of(cls, architecture: Architecture, given: Config) -> "ModelSettings":
        settings = cls(architecture, {**_DEFAULTS, **architecture.defaults, **given})
        if settings.config["hidden_act"] not in ("silu", "swish"):
            raise Error(f"its activation is {given['hidden_act']!r}, but llama.cpp would use SiLU.")
        is_usual = settings.head_size * settings.heads == settings.count("hidden_size")
        if settings.head_size % 2 or not (is_usual or architecture.has_free_head_size):
            raise Error(f"llama.cpp cannot run it with a head_dim of {settings.head_size:,}.")
        return settings

    def count(self, key: str, default: int | None = None) -> int:
        return _count(self.config, key, default)

    @property
    def heads(self) -> int:
        return self.count("num_attention_heads")

    @property
    def key_heads(self) -> int:
        return self.count("num_key_value_heads", self.heads)

    @property
    def head_size(self) -> int:
        return self.count("head_dim", self.count("hidden_size") // self.heads)

    @property
    def window(self) -> int | None:
        """How far back attention reaches, if that is less than the model's context."""
        if not self.config.get("use_sliding_window", True):
            return None
        window = self.config.get("sliding_window") and self.count("sliding_window")
        return window if window and window < self.count("max_position_embeddings") else None

    def metadata(self) -> dict[str, Any]:
        rope = self._rope()
        values = {
            "block_count": self.count("num_hidden_layers"),
            "context_length": self.window or self.count("max_position_embeddings"),
            "embedding_length": self.count("hidden_size"),
            "feed_forward_length": self.count("intermediate_size"),
            "vocab_size": self.count("vocab_size"),
            "attention.head_count": self.heads,
            "attention.head_count_kv": self.key_heads,
            "attention.key_length": self.head_size,
            "attention.value_length": self.head_size,
            "attention.layer_norm_rms_epsilon": _number(self.config, "rms_norm_eps"),
            "rope.dimension_count": self.head_size,
            "rope.freq_base": _number(rope, "rope_theta"),
        }
        scaling: dict[str, object] = {}
        if rope["rope_type"] in ("linear", "yarn"):
            scaling = {"type": rope["rope_type"], "factor": _number(rope, "factor")}
        if rope["rope_type"] == "yarn":
            length = _count(rope, _ORIGINAL_LENGTH, self.count("max_position_embeddings"))
            scaling["original_context_length"] = length
        every = values | {f"rope.scaling.{key}": value for key, value in scaling.items()}
        return {f"{self.architecture.name}.{key}": value for key, value in every.items()}

    def rope_divisors(self) -> NDArray[np.float32] | None:
        """Llama 3 slows its long waves by a factor, keeps its short ones, and blends between."""
        rope = self._rope()
        if rope["rope_type"] != "llama3":
            return None
        factor, low, high, length = (_number(rope, key) for key in _ROPE_KEYS["llama3"])
        if self.architecture.name != "llama" or low > high:
            raise Error("llama.cpp cannot run it with this rotary scaling of the type 'llama3'.")
        exponents = np.arange(0, self.head_size, 2) / self.head_size
        turns = length / (2 * np.pi * _number(rope, "rope_theta") ** exponents)
        kept = np.clip((turns - low) / (high - low), 0, 1) if low < high else turns > high
        return np.asarray(1 / (kept + (1.0 - kept) / factor), np.float32)

    def shapes(self) -> Iterator[tuple[str, Shape, bool]]:
        """Each tensor's name in GGUF, its shape, and whether the model needs it."""
        row, width, size = self.architecture, self.count("hidden_size"), self.head_size
        inner, words = self.count("intermediate_size"), self.count("vocab_size")
        yield "output.weight", (words, width), not self.config.get("tie_word_embeddings")
        yield "output_norm.weight", (width,), True
        yield "token_embd.weight", (words, width), True
        modules: dict[str, Shape] = {
            "attn_norm": (width,),
            "attn_q": (self.heads * size, width),
            "attn_k": (self.key_heads * size, width),
            "attn_v": (self.key_heads * size, width),
            "attn_output": (width, self.heads * size),
            "ffn_norm": (width,),
            "ffn_gate": (inner, width),
            "ffn_up": (inner, width),
            "ffn_down": (width, inner),
        }
        if row.has_head_norms:
            modules |= {"attn_q_norm": (size,), "attn_k_norm": (size,)}
        for layer in range(self.count("num_hidden_layers")):
            for module, shape in modules.items():
                yield f"blk.{layer}.{module}.weight", shape, True
                if module in (*row.biases, *row.optional_biases):
                    yield f"blk.{layer}.{module}.bias", shape[:1], module in row.biases

    def _rope(self) -> Config:
        """transformers 5 keeps in one place what earlier versions kept in three."""
        given = self.config.get("rope_scaling") or self.config.get("rope_parameters") or {}
        if not isinstance(given, dict):
            raise Error(f"the rotary scaling in config.json must be an object, but is {given!r}.")
        beside = {key: self.config.get(key) for key in ("rope_theta", "partial_rotary_factor")}
        rope = {key: value for key, value in (beside | given).items() if value is not None}
        kind = str(rope.setdefault("rope_type", rope.pop("type", "default")))
        if kind not in _ROPE_KEYS:
            raise refusal(f"narrowcast does not know its rotary scaling, {kind!r}.")
        for key, value in rope.items():
            is_known = key in ("rope_type", "rope_theta", *_ROPE_KEYS[kind])
            if not is_known and _ASSUMED.get(key) != value:
                raise refusal(f"narrowcast does not know its rotary setting {key!r}: {value!r}.")
        return rope


def _count(config: Config, key: str, default: int | None) -> int:
    value = default if config.get(key) is None else config[key]
    if type(value) is not int or not 0 < value < 2**31:
        raise Error(f"{key} in config.json must be a positive whole number, but is {value!r}.")
    return value


def _number(config: Config, key: str) -> float:
    value: Any = config.get(key)
    if type(value) not in (int, float) or not 0 < value < math.ldexp(1, 127):
        raise Error(f"{key} in config.json must be a positive number, but is {value!r}.")
    return float(value)
