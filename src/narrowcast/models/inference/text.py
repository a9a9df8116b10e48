"""A text file as windows of tokens, each of which a model reads on its own."""

import io
from pathlib import Path
from typing import Any, TextIO

from narrowcast.advice import option
from narrowcast.errors import Error
from narrowcast.files.io.paths import as_remote, input_at
from narrowcast.models.folders import Model
from narrowcast.models.inference.loading import quiet_transformers

WINDOW = 512
# Prose has 4 or 5. This bounds how much of a large file is read and tokenized.
_MOST_CHARACTERS_PER_TOKEN = 16
_TOKENIZER_FILES = ("tokenizer.json", "tokenizer.model", "vocab.json", "vocab.txt", "tekken.json")


def read_text(path: Path, tokens: int) -> str:
    """Enough of the file for that many tokens."""
    if type(tokens) is not int or not 2 <= tokens < 2**31:
        raise Error(f"{option('tokens')} must be a whole number from 2 to 2^31, but is {tokens!r}.")
    try:
        with _opened(path) as file:
            text = file.read(tokens * _MOST_CHARACTERS_PER_TOKEN)
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise Error(f"{path} is not text in UTF-8. Save it in that encoding.")
    if not text.strip():
        raise Error(f"{path} holds no text.")
    return text


def token_windows(folder: Model, text: str, tokens: int) -> list[list[int]]:
    """The first `tokens` of a text. Each window starts as the tokenizer starts any text."""
    tokenizer = _load_tokenizer(folder)
    with quiet_transformers():
        ids = tokenizer(text, add_special_tokens=False)["input_ids"][:tokens]
        start = tokenizer("a")["input_ids"][:1]
        start = start if start != tokenizer("a", add_special_tokens=False)["input_ids"][:1] else []
    if len(ids) < 2:
        raise Error(f"The text must have at least 2 tokens, but has {len(ids)}.")
    limits = (folder.config.get(key) for key in ("max_position_embeddings", "n_positions"))
    length = min([WINDOW, *(n for n in limits if isinstance(n, int) and n > 1)]) - len(start)
    windows = (start + ids[at : at + length] for at in range(0, len(ids), length))
    return [window for window in windows if len(window) > 1]


def _load_tokenizer(folder: Model) -> Any:
    # Without its files, transformers makes up a tokenizer that knows no word.
    has_model = any(folder.path.glob("*.model"))
    if not (has_model or any((folder.path / name).exists() for name in _TOKENIZER_FILES)):
        raise Error(f"{folder.path} has no tokenizer. Copy the model's tokenizer.json into it.")
    with quiet_transformers() as library:
        return library.AutoTokenizer.from_pretrained(
            folder.path, trust_remote_code=False, local_files_only=True
        )


def _opened(path: Path) -> TextIO:
    if as_remote(path):
        return io.TextIOWrapper(input_at(path).stream(), "utf-8-sig")
    return path.open(encoding="utf-8-sig")
