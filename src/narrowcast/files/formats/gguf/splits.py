"""A model that llama-gguf-split has cut into `NAME-00001-of-00003.gguf` and so on."""

import dataclasses
import re
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from narrowcast.advice import option
from narrowcast.errors import Error
from narrowcast.files.messages import Loss, counted, listed
from narrowcast.files.source import Source

_NUMBER, _COUNT, _TENSORS = _KEYS = ("split.no", "split.count", "split.tensors.count")
_PART = re.compile(r"(?P<stem>.*)-\d{5}-of-\d{5}(?P<suffix>\.gguf.*)", re.IGNORECASE | re.DOTALL)


def open_whole(paths: Sequence[Path], open_file: Callable[[Path], Source], salvage: bool) -> Source:
    """The one model that `paths` are some or all of."""
    first = open_file(paths[0])
    wanted = _parts_of(first)
    if others := [path.name for path in paths if path not in wanted]:
        raise Error(
            f"{paths[0]} and {listed(others, 3)} are not parts of one split model. Name one file."
        )
    parts, missing = [], []
    for path in wanted:
        try:
            parts.append(first if path == first.path else open_file(path))
        except FileNotFoundError:
            missing.append(path.name)
    gap = f"{first.path} is one of {len(wanted):,} parts, and its folder lacks {listed(missing)}."
    if missing and not salvage:
        raise Error(f"{gap}\nFetch them, or read the rest with {option('salvage', True)}.")
    whole = first if len(wanted) == 1 else _joined(parts, wanted, salvage)
    metadata = {key: value for key, value in whole.metadata.items() if key not in _KEYS}
    return dataclasses.replace(whole, metadata=metadata).noting(*[Loss(gap)] * bool(missing))


def _split_value(part: Source, key: str) -> int:
    value, limit = part.metadata.get(key, 0), 2**31 if key == _TENSORS else 2**16
    if not isinstance(value, int | np.integer) or not 0 <= int(value) < limit:
        raise Error(f"{part.path}: {key} is {value!r:.40}, so the file is damaged.")
    return int(value)


def _parts_of(part: Source) -> list[Path]:
    count = _split_value(part, _COUNT)
    if count <= 1:
        return [part.path]
    name, number = _PART.fullmatch(part.path.name), _split_value(part, _NUMBER)
    stem, suffix = name.groups() if name else (part.path.stem, part.path.suffix)
    paths = [part.path.with_name(f"{stem}-{n + 1:05}-of-{count:05}{suffix}") for n in range(count)]
    if part.path not in paths[number : number + 1]:
        raise Error(
            f"{part.path} is part {number + 1:,} of {count:,}, and the others are found by its "
            f"name. Give it back its own, which ends in -{number + 1:05}-of-{count:05}.gguf."
        )
    return paths


def _joined(parts: Sequence[Source], paths: list[Path], salvage: bool) -> Source:
    tensors = {name: tensor for part in parts for name, tensor in part.tensors.items()}
    unread = {name: why for part in parts for name, why in part.unread.items()}
    found = sum(len(part.tensors) + len(part.unread) for part in parts)
    for part in parts:
        is_complete = salvage or found == _split_value(part, _TENSORS)
        if _parts_of(part) != paths or not is_complete or found != len(tensors) + len(unread):
            raise Error(
                f"{part.path} and the files beside it are not parts of one model: their tensors "
                "do not add up. Fetch them again."
            )
    notes = [note for part in parts for note in part.notes]
    return dataclasses.replace(
        parts[0].holding(tensors),
        paths=[part.path for part in parts],
        notes=[f"Joined {counted(len(parts), 'part')} of a split model.", *notes],
        unread=unread,
    )
