"""The part of a file that a survey works on: all of a small one, and seeded runs of a large one."""

import collections
import math
import random
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from narrowcast.commands.steps.moments import statistics
from narrowcast.commands.steps.roles import base_of
from narrowcast.drivers.threads import Driver
from narrowcast.dtypes import work_dtype
from narrowcast.errors import Error
from narrowcast.files.arrays import EVERYWHERE
from narrowcast.files.io.scratch import Scratch
from narrowcast.files.messages import about
from narrowcast.files.source import Source
from narrowcast.files.tensors import StoredTensor
from narrowcast.layout import Shape
from narrowcast.models.parameters import is_mask
from narrowcast.operand.chunk import Chunk
from narrowcast.operand.chunking import Chunks
from narrowcast.operand.form import Form
from narrowcast.walk.transfer import copy

# These keep a survey of any file to a few seconds. A tensor takes 10 ms, and a new shape 30 more.
MOST_VALUES = 1 << 24
MOST_TENSORS, MOST_SHAPES = 256, 32
MOST_VECTORS = 20_000
MOST_SCANNED = 1 << 29

# More runs follow a sorted file better, but each costs a seek, or decoding from a seek point.
_MOST_RUNS, _MOST_SEEK_POINTS, _SHORTEST_RUN = 64, 8, 1 << 13
# A tensor with few seek points is decoded whole, if it is at most this many times its sample.
_MOST_DECODED = 8
# A run cuts no block of any candidate.
_LARGEST_BLOCK = 128


class Excerpt(NamedTuple):
    name: str
    size: int
    """That of the whole tensor."""
    values: NDArray[Any]
    """float32, or float64 if that is needed. They are all finite."""
    nonfinite: int
    """How many were replaced with zero."""
    ends: tuple[float, float] | None = None
    """The least and greatest value of the whole tensor, if those are known."""

    @property
    def range(self) -> tuple[float, float]:
        """The ends as far as they are known."""
        return self.ends or (self.values.min(), self.values.max())


def usual_array(source: Source) -> str | None:
    """The vectors, in a file that has other things beside them. ann-benchmarks calls them train."""
    return base_of(source.tensors) or source.default


def worth_surveying(source: Source) -> dict[str, StoredTensor]:
    """The usual array of a file that has one, or else the tensors that `quantize` would take."""
    tensors = {name: each for name, each in source.picked.items() if each.codes.size}
    tensors = {n: each for n, each in tensors.items() if not is_mask(n, each.shape)} or tensors
    if (usual := usual_array(source)) in tensors:
        return {usual: tensors[usual]}
    reals = {name: each for name, each in tensors.items() if each.is_real}
    chosen = (
        {name: each for name, each in reals.items() if each.is_worth_quantizing} or reals or tensors
    )
    if not chosen:
        raise Error(f"{source.path} holds no values to survey.")
    return chosen


def draw_samples(
    source: Source, tensors: Mapping[str, StoredTensor], most_values: int, seed: int
) -> list[Excerpt]:
    """Each tensor gets an equal share, and what a small one leaves goes to the larger ones."""
    chance = random.Random(seed)
    names = _choose_tensors(tensors, chance)
    samples: dict[str, Excerpt] = {}
    for name in sorted(names, key=lambda name: tensors[name].codes.size):
        with about(source.subject(name)):
            values = _read(tensors[name], most_values // (len(names) - len(samples)), chance)
        is_nonfinite = ~np.isfinite(values)
        values[is_nonfinite] = 0
        samples[name] = Excerpt(name, tensors[name].codes.size, values, int(is_nonfinite.sum()))
        most_values = max(most_values - values.size, _SHORTEST_RUN * (len(names) - len(samples)))
    return [samples[name] for name in names]


def _choose_tensors(tensors: Mapping[str, StoredTensor], chance: random.Random) -> list[str]:
    """Some, or all, of those whose shapes hold the most values."""
    values: collections.Counter[Shape] = collections.Counter()
    for tensor in tensors.values():
        values[tensor.shape] += tensor.codes.size
    shapes = dict(values.most_common(MOST_SHAPES))
    names = [name for name, tensor in tensors.items() if tensor.shape in shapes]
    return [names[at] for at in spread(len(names), MOST_TENSORS, chance)]


def with_ends(
    samples: Sequence[Excerpt], tensors: Mapping[str, StoredTensor], driver: Driver
) -> list[Excerpt]:
    """One scale hangs on the one largest value, which a sample misses. Find it if that is quick."""
    partial = {each.name: tensors[each.name] for each in samples if each.values.size < each.size}
    is_quick = sum(each.codes.size for each in partial.values()) <= MOST_SCANNED
    is_quick &= all(each.codes.seek_points == EVERYWHERE for each in partial.values())
    found = statistics(partial, driver) if is_quick else {}
    ends = {name: (each.min or 0, each.max or 0) for name, each in found.items()}
    whole = (each for each in samples if each.name not in partial)
    ends |= {each.name: each.range for each in whole}
    return [each._replace(ends=ends.get(each.name)) for each in samples]


def spread(count: int, most: int, chance: random.Random) -> Sequence[int]:
    """All of `range(count)`, or one from each of `most` equal stretches of it."""
    if count <= most:
        return range(count)
    stretches = [range(count * at // most, count * (at + 1) // most) for at in range(most)]
    # Of Python's random methods, only this one promises the same results in every release.
    return [stretch[int(chance.random() * len(stretch))] for stretch in stretches]


def _read(tensor: StoredTensor, most_values: int, chance: random.Random) -> NDArray[Any]:
    """Runs of whole rows if those are short enough, one under another."""
    chunks = [Chunk.of(tensor.shape)]
    if tensor.codes.size > most_values:
        chunks = _choose_runs(tensor, most_values, chance)
    dtype, scratch = work_dtype(tensor.real_dtype), Scratch()
    parts = []
    for chunk in chunks:
        parts.append(copy(tensor.read(chunk, scratch), Form.dense(dtype, chunk.shape)).to_numpy())
        scratch.recycle()
    return np.concatenate([np.atleast_1d(part) for part in parts])


def _choose_runs(tensor: StoredTensor, most_values: int, chance: random.Random) -> list[Chunk]:
    row = math.prod(tensor.shape[1:])
    length = max(most_values // _MOST_RUNS, _SHORTEST_RUN, row if row <= most_values // 2 else 0)
    block = (*[None] * (len(tensor.shape) - 1), _LARGEST_BLOCK)
    runs = Chunks.of(tensor.shape, tensor.dtype.bits, block=block, values=length)
    wanted = max(most_values // runs[0].size, 1)
    seek_points = tensor.codes.seek_points
    is_short = tensor.codes.size <= _MOST_DECODED * most_values
    if seek_points == EVERYWHERE or (len(seek_points) < _MOST_SEEK_POINTS and is_short):
        numbers = spread(len(runs), wanted, chance)
    else:
        firsts = [
            runs.first_from(seek_points[at])
            for at in spread(len(seek_points), _MOST_SEEK_POINTS, chance)
        ]
        each = -(-wanted // len(firsts))
        numbers = sorted({min(first + at, len(runs) - 1) for first in firsts for at in range(each)})
    chosen = [runs[number] for number in numbers]
    return [chunk for chunk in chosen if chunk.shape[1:] == runs[0].shape[1:]] or [runs[0]]
