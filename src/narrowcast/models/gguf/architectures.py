"""The architectures that can go from a model folder to GGUF. Each is a row of `ARCHITECTURES`."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from narrowcast.advice import command
from narrowcast.errors import Error
from narrowcast.models.config import Config


@dataclass(frozen=True)
class Architecture:
    title: str
    model_type: str
    """As in config.json."""
    name: str
    """As in GGUF."""
    interleaves_rotary: bool = False
    """Whether llama.cpp rotates neighbouring rows of Q and K, where transformers pairs halves."""
    has_head_norms: bool = False
    has_free_head_size: bool = True
    """Whether the heads together may be wider or narrower than the model."""
    biases: tuple[str, ...] = ()
    optional_biases: tuple[str, ...] = ()
    defaults: Config = field(default_factory=dict)
    """What transformers takes for the settings that config.json leaves out."""


_QKV = ("attn_q", "attn_k", "attn_v")
_QWEN = {"max_position_embeddings": 32768, "num_key_value_heads": 32, "use_sliding_window": False}
ARCHITECTURES = (
    Architecture(
        "Llama",
        "llama",
        "llama",
        interleaves_rotary=True,
        optional_biases=(*_QKV, "attn_output", "ffn_gate", "ffn_up", "ffn_down"),
        defaults={"max_position_embeddings": 2048, "use_sliding_window": False},
    ),
    Architecture(
        "Mistral",
        "mistral",
        "llama",
        interleaves_rotary=True,
        defaults={
            "max_position_embeddings": 131072,
            "num_key_value_heads": 8,
            "sliding_window": 4096,
        },
    ),
    Architecture("Qwen2", "qwen2", "qwen2", has_free_head_size=False, biases=_QKV, defaults=_QWEN),
    Architecture(
        "Qwen3", "qwen3", "qwen3", has_head_norms=True, defaults=_QWEN | {"head_dim": 128}
    ),
)


def refusal(what: str) -> Error:
    return Error(
        f"{what}\nMake a GGUF file with llama.cpp's convert_hf_to_gguf.py instead. "
        f"{command('quantize')} takes any such file."
    )


def architecture_of(config: Config) -> Architecture:
    named, classes = config.get("model_type"), config.get("architectures") or []
    classes = classes if isinstance(classes, list) else [classes]
    for row in ARCHITECTURES:
        is_own = all(str(each).lower() == f"{row.model_type}forcausallm" for each in classes)
        if named == row.model_type and is_own:
            return row
    titles = ", ".join(row.title for row in ARCHITECTURES)
    found = f"is {(classes or [named])[0]!r}" if classes or named else "is not in config.json"
    raise refusal(f"its architecture {found}, and narrowcast writes GGUF only for {titles}.")


def architecture_in(metadata: Mapping[str, object]) -> Architecture | None:
    name = str(metadata.get("general.architecture"))
    return next((row for row in ARCHITECTURES if row.name == name), None)
