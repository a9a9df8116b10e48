"""Weights into panels: for each word of a filter in turn, that word of a few vectors of filters."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from narrowcast.jit import (
    I64,
    POINTER,
    Job,
    Pointer,
    Type,
    Vector,
    kernel,
    loop,
    minimum,
    target,
    when,
)
from narrowcast.jit.dot import Dot
from narrowcast.jit.lanes import transpose
from narrowcast.jit.records import Address, Word, pack, read
from narrowcast.product.workspace import Bytes, aligned, round_up


class Channels(NamedTuple):
    """How a method divides the channels: into groups, and a group's outputs into panels."""

    groups: int
    inputs: int
    outputs: int
    panel_width: int

    @property
    def panels(self) -> int:
        return -(-self.outputs // self.panel_width)


class _PackingPlan(NamedTuple):
    places: Address
    """The offset within a panel of each word of a filter."""
    words: Word
    group_filters: Word
    filters: Word
    group_panels: Word
    width: Word


class Packer:
    """Orders each filter by tap and then by channel, in `segments` that each end on a word."""

    def __init__(self, dot: Dot, channels: Channels, shape: tuple[int, int, int], segments: int):
        """`shape` is that of the weights, as (filters, channels, taps)."""
        self._dot, self._channels, self._shape, self._segments = dot, channels, shape, segments
        self.segment_words = -(-shape[1] * shape[2] // (segments * dot.depth))
        self.words = segments * self.segment_words
        self.panel_bytes = self.words * channels.panel_width * dot.sums.bytes
        self.size = channels.groups * channels.panels * self.panel_bytes
        self._jobs: dict[bool, tuple[Job, _PackingPlan]] = {}

    def pack(self, weights: NDArray[Any], nbytes: int) -> Bytes:
        """New memory of `nbytes`, which starts with the packed weights."""
        packed = aligned(nbytes)
        is_by_channel = self._dot.depth == 1 and weights.flags.c_contiguous
        if is_by_channel not in self._jobs:
            self._jobs[is_by_channel] = self._plan(is_by_channel)
        job, _ = self._jobs[is_by_channel]
        job.run(weights if is_by_channel else self._by_tap(weights), packed)
        return packed

    def _by_tap(self, weights: NDArray[Any]) -> NDArray[Any]:
        by_tap = np.ascontiguousarray(np.moveaxis(weights, 1, -1))
        segments = by_tap.reshape(len(weights), self._segments, -1)
        spare = round_up(segments.shape[-1], self._dot.depth) - segments.shape[-1]
        return np.pad(segments, ((0, 0), (0, 0), (0, spare))) if spare else segments

    def _plan(self, is_by_channel: bool) -> tuple[Job, _PackingPlan]:
        (filters, _, taps), channels = self._shape, self._channels
        order = np.arange(self.words, dtype=np.int64)
        order = order.reshape(taps, -1).T.ravel() if is_by_channel else order
        places = order * (self.panel_bytes // self.words)
        settings = _PackingPlan(
            places, self.words, channels.outputs, filters, channels.panels, channels.panel_width
        )
        address = _pack_panel.address(word=Type("float", self._dot.sums.bits))
        panels = channels.groups * channels.panels
        return Job(address, pack(settings), panels, nanoseconds=self.size / 10), settings


@kernel(POINTER, POINTER, I64, I64, as_written=True)
def _pack_panel(
    parameters: Pointer, buffers: Pointer, task: Vector, _: Vector, *, word: Type
) -> None:
    """A panel with too few filters repeats its last, whose sums are then thrown away."""
    settings, side = read(_PackingPlan, parameters), target().vector_bytes // word.bytes
    words, places = settings.words, settings.places.view(I64)
    group, panel = task // settings.group_panels, task % settings.group_panels
    first = group * settings.group_filters + panel * settings.width
    last = minimum((group + 1) * settings.group_filters, settings.filters) - 1
    weights = buffers.pointer(0, word)
    packed = buffers.pointer(1) + task * words * settings.width * word.bytes

    def move_square(column: Vector, start: Vector, count: Vector | None) -> None:
        filters = [minimum(first + column + each, last) for each in range(side)]
        rows = [weights + (number * words + start) for number in filters]
        square = transpose([row.load(side, count) for row in rows])
        for each, vector in reversed(list(enumerate(square))):
            place = places[start + (each if count is None else minimum(each, count - 1))]
            ((packed + place).view(word) + column).store(vector)

    whole = words & -side
    for column in loop(0, settings.width, side):
        for start in loop(0, whole, side):
            move_square(column, start, None)
        with when(whole < words):
            move_square(column, whole, words - whole)
