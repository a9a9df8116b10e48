"""How a tokenizer cuts text up before it merges.

GGUF stores only a name for that, and llama.cpp has the rules built in. So a tokenizer is accepted
only if its own rules, in tokenizer.json, are those that one of the names stands for.
"""

import json
from typing import Any

from narrowcast.models.config import Config
from narrowcast.models.gguf.architectures import refusal

_WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_SIGNS = r" ?[^\s\p{L}\p{N}]+"
_START, _UPPER, _LOWER = (
    r"[^\r\n\p{L}\p{N}]?",
    r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]",
    r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]",
)
_CASED_WORDS = f"{_START}{_UPPER}*{_LOWER}+|{_START}{_UPPER}+{_LOWER}*"
_LLAMA_3 = rf"{_WORDS}|\p{{N}}{{1,3}}|{_SIGNS}[\r\n]*|{_SPACES}"
_QWEN_2 = rf"{_WORDS}|\p{{N}}|{_SIGNS}[\r\n]*|{_SPACES}"
_TEKKEN = rf"{_CASED_WORDS}|\p{{N}}|{_SIGNS}[\r\n/]*|{_SPACES}"

# By the steps, and by whether a word of the vocabulary is taken whole, without merging.
_BYTE_LEVEL = {
    (("gpt2 words",), False): "gpt-2",
    (("digits", "gpt2 words"), False): "smollm",
    ((_LLAMA_3, "bytes"), True): "llama-bpe",
    ((_LLAMA_3, "bytes"), False): "smaug-bpe",
    (("NFC", _QWEN_2, "bytes"), False): "qwen2",
    ((_QWEN_2, "bytes"), False): "qwen2",
    ((_TEKKEN, "bytes"), True): "tekken",
}
# SentencePiece's steps, with whether they put a space before the text.
_SENTENCEPIECE = {("space first", "mark spaces"): True, ("mark spaces",): False}


def splitting_metadata(tokenizer: Config) -> dict[str, Any]:
    model = tokenizer["model"]
    kind = model.get("type") or ("BPE" if "merges" in model else "unnamed")
    if kind != "BPE":
        raise refusal(f"its tokenizer is {kind!r}, and narrowcast knows only BPE.")
    for key in ("dropout", "continuing_subword_prefix", "end_of_word_suffix"):
        if model.get(key):
            raise refusal(f"its tokenizer has a {key}, which narrowcast does not know.")
    steps = (*_steps(tokenizer.get("normalizer")), *_steps(tokenizer.get("pre_tokenizer")))
    takes_words_whole = bool(model.get("ignore_merges"))
    if name := _BYTE_LEVEL.get((steps, takes_words_whole)):
        return {"model": "gpt2", "pre": name}
    if steps in _SENTENCEPIECE and model.get("byte_fallback") and not takes_words_whole:
        return {"model": "llama", "pre": "default", "add_space_prefix": _SENTENCEPIECE[steps]}
    own = {key: tokenizer.get(key) for key in ("normalizer", "pre_tokenizer")}
    own |= {key: model.get(key) for key in ("ignore_merges", "byte_fallback")}
    raise refusal(
        "its tokenizer splits text as none of Llama, Mistral, Qwen, SmolLM and GPT-2 does: "
        f"{json.dumps(own):.600}"
    )


def _steps(part: Any) -> list[str]:
    match part:
        case None:
            return []
        case {"normalizers": list(parts)} | {"pretokenizers": list(parts)}:
            return [step for each in parts for step in _steps(each)]
        case {"type": "NFC"}:
            return ["NFC"]
        case {"type": "Digits", "individual_digits": True}:
            return ["digits"]
        case {"type": "Split", "pattern": {"Regex": str(regex)}, "behavior": "Isolated"}:
            return [regex]
        case {"type": "ByteLevel", "add_prefix_space": False}:
            return ["gpt2 words" if part.get("use_regex", True) else "bytes"]
        case {"type": "Prepend", "prepend": "▁"}:
            return ["space first"]
        case {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}:
            return ["mark spaces"]
        case {"type": "Metaspace", "replacement": "▁", "split": False, "prepend_scheme": scheme}:
            return ["mark spaces"] if scheme == "never" else ["space first", "mark spaces"]
    return ["unknown"]
