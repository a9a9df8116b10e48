"""A model folder's tokenizer and chat templates, as llama.cpp's metadata."""

import enum
import io
import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from narrowcast.errors import Error
from narrowcast.files.io.paths import input_at
from narrowcast.models.config import Config
from narrowcast.models.folders import read_json
from narrowcast.models.gguf.architectures import refusal
from narrowcast.models.gguf.splitting import splitting_metadata

# transformers' name for each special token, and GGUF's.
_SPECIAL = {"bos": "bos", "eos": "eos", "unk": "unknown", "pad": "padding"}
# llama.cpp ends its answer at these without being told.
_KNOWN_ENDS = ("<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|im_end|>", "<|endoftext|>")
_BYTE_TOKEN = re.compile(r"<0x[0-9A-F]{2}>")


class _Kind(enum.IntEnum):
    NORMAL = 1
    UNKNOWN = 2
    CONTROL = 3
    USER_DEFINED = 4
    UNUSED = 5
    BYTE = 6


def tokenizer_metadata(folder: Path, config: Config, size: int) -> dict[str, Any]:
    """`size` is the number of rows of the embedding, each of which needs a token."""
    if not (folder / "tokenizer.json").is_file():
        raise Error(
            "it has no tokenizer.json. Copy in the tokenizer's files, or write them with "
            "transformers: AutoTokenizer.from_pretrained(MODEL).save_pretrained(FOLDER)."
        )
    tokenizer = read_json(folder / "tokenizer.json")
    settings = _optional(folder / "tokenizer_config.json")
    if "added_tokens_decoder" not in settings:  # As in transformers, the older file then decides.
        settings |= _optional(folder / "special_tokens_map.json")
    generation = _optional(folder / "generation_config.json")
    try:
        values = splitting_metadata(tokenizer)
        values |= _vocabulary(tokenizer, settings, size, is_byte_level=values["model"] == "gpt2")
        values |= _special_ids(values["tokens"], settings, config, generation)
        values |= _added_ends(tokenizer.get("post_processor"), settings, values)
        templates = _chat_templates(folder, settings)
    except Error:
        raise
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise Error(f"its tokenizer's files are damaged ({error!r:.200}).") from None
    return {f"tokenizer.ggml.{key}": value for key, value in values.items()} | templates


def _optional(path: Path) -> dict[str, Any]:
    return read_json(path) if path.is_file() else {}


def _vocabulary(tokenizer: Config, settings: Config, size: int, is_byte_level: bool) -> Config:
    model = tokenizer["model"]
    added = {int(at): each for at, each in settings.get("added_tokens_decoder", {}).items()}
    added |= {each["id"]: each for each in tokenizer.get("added_tokens", ())}
    texts = {at: text for text, at in model["vocab"].items()}
    texts |= {at: each["content"] for at, each in added.items()}
    if not 0 <= min(texts) <= max(texts) < size:
        raise Error(
            f"its tokenizer has ids up to {max(texts):,}, but the model has only {size:,} tokens. "
            "Use the model's own tokenizer, or resize its embedding."
        )
    tokens = [texts.get(at, f"[PAD{at}]") for at in range(size)]
    if len(set(tokens)) < size or not all(isinstance(text, str) for text in tokens):
        raise Error("each id of its tokenizer must have a text of its own, but some do not.")
    kinds = np.full(size, _Kind.UNUSED, np.int32)
    kinds[list(texts)] = _Kind.NORMAL
    for at, each in added.items():
        kinds[at] = _kind_of_added(each)
    merges = [each if isinstance(each, str) else " ".join(each) for each in model["merges"]]
    if is_byte_level:
        return {"tokens": tokens, "token_type": kinds, "merges": merges}
    kinds[[at for at, text in texts.items() if _BYTE_TOKEN.fullmatch(text)]] = _Kind.BYTE
    if model.get("unk_token") in model["vocab"]:
        kinds[model["vocab"][model["unk_token"]]] = _Kind.UNKNOWN
    return {"tokens": tokens, "token_type": kinds, "scores": _scores(tokens, merges)}


def _kind_of_added(token: Config) -> _Kind:
    text = token["content"]
    for rule in ("lstrip", "rstrip", "single_word"):
        if token.get(rule):
            raise refusal(f"its token {text!r} has the rule {rule}, which GGUF cannot record.")
    is_control = token.get("special") or (text.startswith("<|") and text.endswith("|>"))
    return _Kind.CONTROL if is_control else _Kind.USER_DEFINED


def _scores(tokens: list[str], merges: list[str]) -> np.ndarray[Any, Any]:
    """SentencePiece makes the token with the highest score first, so a score is minus a rank."""
    ranks: dict[str, int] = {}
    for merge in merges:
        ranks.setdefault(merge.replace(" ", ""), len(ranks))
    return -np.array([ranks.get(text, len(ranks)) for text in tokens], np.float32)


def _special_ids(tokens: list[str], settings: Config, config: Config, generation: Config) -> Config:
    found = {}
    for name, key in _SPECIAL.items():
        token = settings.get(f"{name}_token")
        text = token["content"] if isinstance(token, dict) else token
        given = [tokens.index(text)] if text in tokens else _ids(config, name, tokens)
        if given:
            found[f"{key}_token_id"] = given[0]
    if "eos_token_id" not in found:
        raise Error("neither tokenizer_config.json nor config.json names the token that ends text.")
    found.setdefault("bos_token_id", found["eos_token_id"])  # Or llama.cpp would take token 11.
    ends = dict.fromkeys([*_ids(generation, "eos", tokens), *_ids(config, "eos", tokens)])
    others = [at for at in ends if at != found["eos_token_id"] and tokens[at] not in _KNOWN_ENDS]
    if len(others) > 2:
        raise Error(f"it has {len(ends):,} tokens that end an answer, and GGUF has room for 3.")
    return found | dict(zip(("eot_token_id", "eom_token_id"), others, strict=False))


def _ids(config: Config, name: str, tokens: list[str]) -> list[int]:
    given = config.get(f"{name}_token_id")
    ids = given if isinstance(given, list) else [given]
    return [at for at in ids if type(at) is int and 0 <= at < len(tokens)]


def _added_ends(processor: Any, settings: Config, values: Config) -> Config:
    """Whether the tokenizer puts the first token before a text, and the last token after it."""
    pieces = [
        None if "Sequence" in piece else piece["SpecialToken"]["id"]
        for piece in _template(processor) or [{"Sequence": "A"}]
    ]
    at, found = pieces.index(None), {}
    for name, texts in (("bos", pieces[:at]), ("eos", pieces[at + 1 :])):
        if texts not in ([], [values["tokens"][values[f"{name}_token_id"]]]):
            raise refusal(f"its tokenizer adds {texts!r:.200} to every text, not its {name}_token.")
        found[f"add_{name}_token"] = bool(texts or settings.get(f"add_{name}_token"))
    return found


def _template(processor: Any) -> list[Config]:
    match processor:
        case None | {"type": "ByteLevel"}:
            return []
        case {"type": "Sequence", "processors": list(parts)}:
            return [piece for part in parts for piece in _template(part)]
        case {"type": "TemplateProcessing", "single": list(pieces)}:
            return pieces
    raise refusal(f"narrowcast does not know its post_processor: {json.dumps(processor):.200}")


def _chat_templates(folder: Path, settings: Config) -> dict[str, Any]:
    files = {path.stem: path for path in sorted(folder.glob("additional_chat_templates/*.jinja"))}
    if (folder / "chat_template.jinja").is_file():
        files["default"] = folder / "chat_template.jinja"
    given = (_optional(folder / "chat_template.json") | dict(settings)).get("chat_template") or []
    listed = [{"name": "default", "template": given}] if isinstance(given, str) else given
    templates = {name: _text_in(path) for name, path in files.items()} or {
        each["name"]: each["template"] for each in listed
    }
    key, default = "tokenizer.chat_template", templates.pop("default", None)
    named = {re.sub("[^A-Za-z0-9]", "_", name): text for name, text in templates.items()}
    found = {key: default, f"{key}s": list(named)} | {f"{key}.{n}": t for n, t in named.items()}
    return {key: value for key, value in found.items() if value}


def _text_in(path: Path) -> str:
    with io.TextIOWrapper(input_at(path).stream(), "utf-8-sig") as file:
        return file.read()
