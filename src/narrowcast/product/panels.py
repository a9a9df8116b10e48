"""Weights in panels: for each word of a column in turn, that word of a few vectors of columns."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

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
from narrowcast.jit.records import Address, Word, read
from narrowcast.jit.vector import Value
from narrowcast.product.tiles import RegisterTile, Sums
from narrowcast.product.workspace import Bytes, aligned, round_up


class PanelFormat(Hashable, Protocol):
    """How a panel is stored, and how it is loaded into registers. It is a kernel's option.

    A panel is a series of blocks. Each holds `block_words` words of every column, with whatever
    else it takes to decode them, such as their scales.
    """

    @property
    def block_words(self) -> int: ...

    def block_bytes(self, tile: RegisterTile) -> int: ...

    def accumulate(
        self, tile: RegisterTile, sums: Sums, inputs: Sequence[Pointer], block: Pointer
    ) -> None:
        """In a kernel: add one block's products to `sums`. `inputs` has each row's first word."""


@dataclass(frozen=True)
class PlainPanels:
    """Weights that need no decoding, as `Packer` lays them out."""

    block_words = 1

    def block_bytes(self, tile: RegisterTile) -> int:
        return tile.row_bytes

    def accumulate(
        self, tile: RegisterTile, sums: Sums, inputs: Sequence[Pointer], block: Pointer
    ) -> None:
        tile.accumulate(sums, inputs, tile.load_row(block))


class Channels(NamedTuple):
    """How a layer's channels are divided: into groups, and a group's outputs into panels."""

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
        self._jobs: dict[bool, Job] = {}

    @classmethod
    def of_matrix(cls, tile: RegisterTile, columns: int, depth: int) -> "Packer":
        """For weights of `columns` x `depth`, whose type is that of `tile.dot.weights`."""
        return cls(tile.dot, Channels(1, depth, columns, tile.width), (columns, depth, 1), 1)

    def pack(self, weights: NDArray[Any], spare_bytes: int = 0) -> Bytes:
        """New memory, with `spare_bytes` after the packed weights."""
        packed = aligned(self.size + spare_bytes)
        is_by_channel = self._dot.depth == 1 and weights.flags.c_contiguous
        if is_by_channel not in self._jobs:
            self._jobs[is_by_channel] = self._plan(is_by_channel)
        job = self._jobs[is_by_channel]
        job.run(weights if is_by_channel else self._by_tap(weights), packed)
        return packed

    def _by_tap(self, weights: NDArray[Any]) -> NDArray[Any]:
        by_tap = np.ascontiguousarray(np.moveaxis(weights, 1, -1))
        segments = by_tap.reshape(len(weights), self._segments, -1)
        spare = round_up(segments.shape[-1], self._dot.depth) - segments.shape[-1]
        return np.pad(segments, ((0, 0), (0, 0), (0, spare))) if spare else segments

    def _plan(self, is_by_channel: bool) -> Job:
        (filters, _, taps), channels = self._shape, self._channels
        order = np.arange(self.words, dtype=np.int64)
        order = order.reshape(taps, -1).T.ravel() if is_by_channel else order
        places = order * (self.panel_bytes // self.words)
        settings = _PackingPlan(
            places, self.words, channels.outputs, filters, channels.panels, channels.panel_width
        )
        address = _pack_panel.address(word=Type("float", self._dot.sums.bits))
        panels = channels.groups * channels.panels
        return Job(address, settings, panels, nanoseconds=self.size / 10)


@kernel(POINTER, POINTER, I64, I64, as_written=True)
def _pack_panel(
    parameters: Pointer, buffers: Pointer, task: Vector, _: Vector, *, word: Type
) -> None:
    """A panel with too few filters repeats its last, whose sums are then thrown away."""
    settings = read(_PackingPlan, parameters)
    words, places = settings.words, settings.places.view(I64)
    group, panel = task // settings.group_panels, task % settings.group_panels
    first = group * settings.group_filters + panel * settings.width
    last = minimum((group + 1) * settings.group_filters, settings.filters) - 1
    weights = buffers.pointer(0, word)
    packed = buffers.pointer(1) + task * words * settings.width * word.bytes
    transpose_columns(
        lambda column: weights + minimum(first + column, last) * words,
        lambda index: packed + places[index],
        settings.width,
        words,
        word,
    )


def transpose_columns(
    source: Callable[[Vector], Pointer],
    destination: Callable[[Vector], Pointer],
    width: Value,
    words: Vector,
    word: Type,
) -> None:
    """In a kernel: move `width` columns of `words` consecutive words each into a panel.

    `source` says where a column starts, and `destination` where a word of all the columns goes.
    """
    side = target().vector_bytes // word.bytes

    def move_square(column: Vector, start: Vector, count: Vector | None) -> None:
        rows = [source(column + each).view(word) + start for each in range(side)]
        square = transpose([row.load(side, count) for row in rows])
        for each, vector in reversed(list(enumerate(square))):
            place = destination(start + (each if count is None else minimum(each, count - 1)))
            (place.view(word) + column).store(vector)

    whole = words & -side
    for column in loop(0, width, side):
        for start in loop(0, whole, side):
            move_square(column, start, None)
        with when(whole < words):
            move_square(column, whole, words - whole)
