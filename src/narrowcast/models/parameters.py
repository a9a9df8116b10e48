"""Which of a model's tensors are learned, and which repeat from layer to layer."""

import itertools
import math
import re
from collections.abc import Hashable, Mapping, Sequence

from narrowcast.files.source import Source
from narrowcast.layout import Shape
from narrowcast.models.folders import Checkpoint, Model

_NUMBER = re.compile(r"(?<![^.])(0|[1-9][0-9]{0,8})(?![^.])")
_BUFFERS = ("running_mean", "running_var", "inv_freq", "masked_bias", "rope_freqs.weight")


def holds_model(source: Source) -> bool:
    """Whether it is a model folder, or a file of several tensors that are named as weights are."""
    has_weights = len(source.tensors) > 1 and any(n.endswith(".weight") for n in source.tensors)
    return has_weights or isinstance(source, Model)


def is_mask(name: str, shape: Shape) -> bool:
    """A causal mask, which GPT-2 stores as `attn.bias`. Every format holds its 0 and 1 exactly."""
    is_square = len(shape) > 2 and shape[-1] == shape[-2] and set(shape[:-2]) == {1}
    return is_square and name.endswith(("bias", "mask"))


def count_parameters(source: Source) -> int:
    """The learned values among the picked tensors. Tied weights count once, and scales never."""
    markers = source.marker_arrays if isinstance(source, Checkpoint) else ()
    learned = {
        tensor.codes
        for name, tensor in source.picked.items()
        if tensor.is_real
        and not (name in markers or name.endswith(_BUFFERS) or is_mask(name, tensor.shape))
    }
    return sum(array.size for array in learned)


def folded(kinds: Mapping[str, Hashable]) -> dict[str, list[str]]:
    """Group the names that are of one kind and differ only in their numbers.

    >>> folded({"h.0.w": "int8", "h.1.w": "int8", "h.2.w": "int4", "h.3.w": "int8"})
    {'h.{0-1,3}.w': ['h.0.w', 'h.1.w', 'h.3.w'], 'h.2.w': ['h.2.w']}
    """
    groups: dict[Hashable, list[str]] = {}
    for name, kind in kinds.items():
        groups.setdefault((*_NUMBER.split(name)[::2], kind), []).append(name)
    return {_title(part): part for names in groups.values() for part in _full_grids(names)}


def _full_grids(names: list[str], place: int = 0) -> list[list[str]]:
    """Split a group until each part has every combination of its numbers, as its title says."""
    numbers = [_NUMBER.findall(name) for name in names]
    if math.prod(len(set(column)) for column in zip(*numbers, strict=True)) == len(names):
        return [names]
    parts: dict[str, list[str]] = {}
    for name, own in zip(names, numbers, strict=True):
        parts.setdefault(own[place], []).append(name)
    return [grid for part in parts.values() for grid in _full_grids(part, place + 1)]


def _title(names: Sequence[str]) -> str:
    columns = zip(*map(_NUMBER.findall, names), strict=True)
    return _NUMBER.sub(lambda _: _spans(sorted(set(map(int, next(columns))))), names[0])


def _spans(numbers: Sequence[int]) -> str:
    runs = itertools.groupby(enumerate(numbers), lambda each: each[1] - each[0])
    ends = [[number for _, number in run] for _, run in runs]
    text = ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in ends)
    return f"{{{text}}}" if len(numbers) > 1 else text
