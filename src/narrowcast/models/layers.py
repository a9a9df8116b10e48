"""What a model's tensors are to a loader: linear layers, heads, and layers that vLLM fuses.

A checkpoint does not record the class of a layer, so this goes by names and by the model's type.
It errs toward leaving a layer alone, since a loader takes any layer unquantized.
"""

import re
from collections.abc import Collection, Iterable, Iterator

from narrowcast.advice import option
from narrowcast.errors import Error
from narrowcast.layout import Shape
from narrowcast.models.config import Config, values_in

EXPERTS = re.compile(r"(.*\.)?experts(?=\.)")

# vLLM runs the layers of a row as one, in this order, where a module has at least the first two.
_FUSED = (
    ("q_proj", "k_proj", "v_proj", "b_proj", "f_a_proj", "g_proj"),
    ("query", "key", "value"),
    ("q", "k", "v"),
    ("wq", "wk", "wv"),
    ("q_a_proj", "kv_a_proj_with_mqa", "g_proj"),
    ("q_a_proj", "kv_proj"),
    ("wq_a", "wkv_a_with_mqa"),
    ("wq_a", "wkv"),
    ("wk", "weights_proj"),
    ("wkv", "wgate"),
    ("kv_proj", "gate_proj"),
    ("gate_proj", "up_proj"),
    ("w1", "w3"),
    ("in_proj_qkv", "in_proj_z"),
    ("in_proj_b", "in_proj_a"),
)
# The models whose head is not called `lm_head`. A tied head has no tensor to tell its name by.
_HEADS = {
    "cls.predictions.decoder": "bert big_bird deberta deberta-v2 ernie fnet layoutlm lxmert "
    "megatron-bert mobilebert mra nomic_bert nystromformer roc_bert roformer squeezebert tapas "
    "visual_bert yoso",
    "decoder": "modernbert modernbert-decoder",
    "decoder.output_projection": "fsmt",
    "embed_out": "gpt_neox gpt_neox_japanese",
    "generator_lm_head": "convbert electra",
    "head": "rwkv",
    "lm_head.decoder": "bert-generation camembert data2vec-text esm gte ibert jina_embeddings_v3 "
    "longformer luke mpnet roberta roberta-prelayernorm xlm-roberta xlm-roberta-xl xmod",
    "lm_head.out_proj": "t5gemma t5gemma2",
    "lm_loss": "xlnet",
    "mlm_score.decoder": "bridgetower vilt",
    "output": "git",
    "output_projection": "biogpt trocr",
    "pred_layer.proj": "flaubert xlm",
    "predictions.decoder": "albert",
    "proj_out": "canary cohere_asr moonshine moonshine_streaming whisper",
    "text_decoder.cls.predictions.decoder": "blip",
    "text_decoder_postnet.lm_head": "speecht5",
    "text_model.lm_head": "kosmos-2",
    "vocab_projector": "distilbert",
}
# In these, such layers are transformers' Conv1D: a transposed matrix that no loader quantizes.
_CONV1D_MODELS = frozenset(["clvp", "decision_transformer", "gpt2", "imagegpt", "openai-gpt"])
_CONV1D_LAYERS = ("c_attn", "q_attn", "c_fc", "c_proj")
_EMBEDDING = re.compile(r"emb|^(wte|wpe|shared|codebook)$|_tokens?$|bias")
_HEAD = re.compile(r"(^|_)heads?$|^(classifier|cls|score|embed_out|proj_out|output_projection)$")
_ROUTER = re.compile(r"router|^(gate|wg|shared_expert_gate|block_sparse_gate)$|_residual_gate$")
_PROJECTION = re.compile(r"(.*_)?proj|fc\d|linear_?\d?")


def why_not_linear(name: str, shape: Shape, config: Config) -> str | None:
    """What kind of thing a real tensor of rank 2 or more is, unless it is a linear layer's."""
    *path, leaf = name.split(".")
    if len(shape) == 3 and re.search("experts|moe", name):
        return "stacked experts"
    if leaf != "weight" or len(shape) != 2 or not path or not all(shape):
        return "other matrices"
    words = [part for part in path if not part.isdigit()] or [""]
    is_in_block = any(part.isdigit() for part in path[:-1])
    if ".".join(path) in head_names(config) or _HEAD.search(words[-1]):
        return "heads"
    if not is_in_block and any(map(_HEAD.search, words)):
        return "heads"
    if _EMBEDDING.search(words[-1]):
        return "embeddings"
    if any(map(_ROUTER.search, words[-2:])):
        return "routers"
    if words[-1] in _CONV1D_LAYERS and _CONV1D_MODELS.intersection(_model_types(config)):
        return "Conv1D layers"
    return None if is_in_block or _PROJECTION.fullmatch(words[-1]) else "other matrices"


def head_names(config: Config) -> list[str]:
    """What a loader may call the layer that makes the logits."""
    types = set(_model_types(config))
    own = [head for head, models in _HEADS.items() if types.intersection(models.split())]
    return ["lm_head", *own]


def fused_sets(weights: Collection[str]) -> Iterator[list[str]]:
    """The sets of weights that vLLM runs as one layer. Each needs one scheme and global scale."""
    modules: dict[str, dict[str, str]] = {}
    for name in weights:
        module, _, layer = name.removesuffix(".weight").rpartition(".")
        modules.setdefault(module, {})[layer] = name
    for layers in modules.values():
        for row in _FUSED:
            if row[0] in layers and row[1] in layers:
                is_plain_attention = row[0] == "q_proj" and "b_proj" not in layers
                names = row[:3] if is_plain_attention else row
                yield [layers.pop(layer) for layer in names if layer in layers]


def check_experts_are_whole(quantized: Iterable[str], plain: Iterable[str]) -> None:
    """Loaders hold all the experts of a block in one module."""
    blocks = {found[0] for found in map(EXPERTS.match, plain) if found}
    for found in filter(None, map(EXPERTS.match, quantized)):
        if found[0] in blocks:
            raise Error(
                f"Loaders need all of {found[0]!r} quantized, or none of it. Make "
                f"{option('include')} or {option('exclude')} match {found[0] + '.*'!r} whole."
            )


def patterns_for(left: Iterable[str], quantized: Collection[str]) -> list[str]:
    r"""Patterns for the layers `left` that still hold once a loader has renamed their parents.

    Each is the outermost name that no quantized layer has, or else the shortest such ending.

    >>> patterns_for(["model.vision.0.up", "model.1.up"], ["model.0.up"])
    ['re:(.*\\.)?vision(\\..*)?$', 're:(.*\\.)?1\\.up$']
    """
    paths = [layer.split(".") for layer in quantized]
    words = {part for path in paths for part in path}
    endings = {tuple(path[first:]) for path in paths for first in range(len(path))}
    patterns: dict[str, None] = {}
    for path in (layer.split(".") for layer in left):
        # Loaders add and drop these, so they tell no layer from another.
        own = (part for part in path if part not in words and not part.endswith("model"))
        tails = (tuple(path[first:]) for first in reversed(range(len(path))))
        if word := next((part for part in own if not part.isdigit()), None):
            patterns[rf"re:(.*\.)?{re.escape(word)}(\..*)?$"] = None
        elif ending := next((tail for tail in tails if tail not in endings), None):
            patterns[rf"re:(.*\.)?{re.escape('.'.join(ending))}$"] = None
    return list(patterns)


def _model_types(config: Config) -> list[str]:
    return [str(each) for each in values_in(config, "model_type")]
