"""How a tensor is cut into pieces that fit in memory.

Every chunk made here is both a box of indices and one unbroken run of the row-major order. The
box is what a kernel and a grid of scales need; the run is what a file needs.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from narrowcast.layout import Shape, dense_strides, unravel
from narrowcast.operand.chunk import Chunk
from narrowcast.operand.form import Block, blocks_under, grid_shape

# Larger chunks spread Python's cost for each; smaller ones stay in cache between read and write.
CHUNK_BYTES = 4 << 20


@dataclass(frozen=True)
class Chunks:
    """All of a tensor's chunks in order: `step` indices of `axis`, and all of each later axis."""

    shape: Shape
    axis: int
    step: int

    @classmethod
    def of(
        cls,
        shape: Shape,
        *bits: int,
        block: Block = (),
        whole_rows: bool = False,
        values: int | None = None,
    ) -> Chunks:
        """Cut `shape` into chunks of about `CHUNK_BYTES`, at the widest of the widths `bits`.

        At each of those widths every chunk starts on a byte. None splits a `block`, except along
        an axis that the block spans whole. With `whole_rows` only the first axis is cut.
        `values` asks for chunks of about that many values instead.

        >>> [chunk.shape for chunk in Chunks.of((10_000, 128), 32, block=(100, None))]
        [(8100, 128), (1900, 128)]
        """
        if not shape or not math.prod(shape):
            return cls(shape, 0, 1)
        budget = values or max(CHUNK_BYTES * 8 // max(8, *bits), 1)
        per_byte = 8 // math.gcd(8, *bits)
        sides = [side or 1 for side in block] or [1] * len(shape)
        axis, strides = 0, dense_strides(shape)
        while strides[axis] > budget and not whole_rows:
            if strides[axis] % per_byte or min(sides[axis], shape[axis]) > 1:
                break
            axis += 1
        grain = math.lcm(per_byte // math.gcd(per_byte, strides[axis]), sides[axis])
        return cls(shape, axis, max(budget // strides[axis] // grain, 1) * grain)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def first_from(self, position: int) -> int:
        """The number of the first chunk that starts at or after a row-major position."""
        length, inner = self.shape[self.axis], math.prod(self.shape[self.axis + 1 :])
        outer, within = divmod(position, length * inner)
        return outer * -(-length // self.step) - within // -(self.step * inner)

    def __len__(self) -> int:
        if not self.shape or not self.size:
            return self.size
        return math.prod(self.shape[: self.axis]) * -(-self.shape[self.axis] // self.step)

    def __getitem__(self, number: int) -> Chunk:
        if not self.shape or (not self.axis and self.step >= self.shape[0]):
            return Chunk.of(self.shape)
        length, inner = self.shape[self.axis], self.shape[self.axis + 1 :]
        outer, piece = divmod(number, -(-length // self.step))
        first = piece * self.step
        origin = (*unravel(outer, self.shape[: self.axis]), first, *(0,) * len(inner))
        return Chunk(
            self.shape, origin, (*(1,) * self.axis, min(self.step, length - first), *inner)
        )

    def __iter__(self) -> Iterator[Chunk]:
        return map(self.__getitem__, range(len(self)))


def rows_of(whole: Shape, rows: range) -> Chunk:
    return Chunk(whole, (rows.start, *(0,) * (len(whole) - 1)), (len(rows), *whole[1:]))


def covering(whole: Shape, start: int, stop: int, *, whole_rows: bool = False) -> Chunk:
    """The smallest chunk that holds the row-major positions from `start` up to `stop`."""
    first, last = unravel(start, whole), unravel(stop - 1, whole)
    for axis in range(len(whole)):
        if first[axis] != last[axis] or whole_rows:
            origin = (*first[: axis + 1], *(0,) * (len(whole) - axis - 1))
            shape = (*(1,) * axis, last[axis] - first[axis] + 1, *whole[axis + 1 :])
            return Chunk(whole, origin, shape)
    return Chunk(whole, first, (1,) * len(whole))


def scales_under(chunk: Chunk, block: Block, grid: Shape | None = None) -> Chunk:
    """The box of the grid of scales that serves `chunk`. A stored `grid` of rank 0 serves all.

    >>> scales_under(Chunk((512, 64), (100, 0), (200, 64)), (128, None))
    Chunk(whole=(4, 1), origin=(0, 0), shape=(3, 1))
    """
    if grid == ():
        return Chunk.of(())
    if chunk.shape == chunk.whole and not grid:
        return Chunk.of(grid_shape(chunk.whole, block))
    blocks = list(map(blocks_under, chunk.ranges, block))
    origin, shape = tuple(each.start for each in blocks), tuple(map(len, blocks))
    return Chunk(grid or grid_shape(chunk.whole, block), origin, shape)
