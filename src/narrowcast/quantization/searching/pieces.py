"""How a search cuts a tensor up. Only the whole shape decides, so chunks change no result."""

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from narrowcast.dtypes import DType
from narrowcast.layout import Shape, dense_strides
from narrowcast.operand.chunk import Chunk
from narrowcast.operand.chunking import Chunks, scales_under
from narrowcast.operand.form import Block, Form
from narrowcast.operand.operand import Operand
from narrowcast.operand.views import view
from narrowcast.walk.transfer import copy

# A block of more values, with those of the other lanes, would not stay in a core's cache.
LARGEST_BLOCK = 1 << 15
# A chunk grows to hold whole blocks, but past this many values only for the shortest blocks.
LARGEST_CHUNK = 1 << 24
SHORT_BLOCK = 64
# The values in one piece of a large block. Fewer leave more sums to add up in NumPy.
PIECE = 512


class Batch(NamedTuple):
    """Pieces of one shape, as the rows of a matrix."""

    values: NDArray[Any]
    weights: NDArray[Any]
    weight_rows: NDArray[np.int64]
    """For each row of `values`, its row of `weights`."""
    box: Chunk
    """Where the pieces lie in the grid of all pieces."""


@dataclass(frozen=True)
class Pieces:
    shape: Shape
    block: Block
    work: DType
    """The type in which the encoder divides by the scale."""
    weights: NDArray[np.float32] | None

    @functools.cached_property
    def sides(self) -> Shape:
        return tuple(min(side or n, n) for side, n in zip(self.block, self.shape, strict=True))

    @functools.cached_property
    def has_large_blocks(self) -> bool:
        size = math.prod(self.sides)
        axes = zip(self.block, self.shape, dense_strides(self.shape), strict=True)
        reach = max((n * stride for side, n, stride in axes if not side and n > 1), default=0)
        return size > LARGEST_BLOCK or (size > SHORT_BLOCK and reach > LARGEST_CHUNK)

    @functools.cached_property
    def piece(self) -> Shape:
        """What one lane holds, and so what no chunk may split: a block, or part of a large one."""
        if not self.has_large_blocks:
            return self.sides
        room, piece = PIECE, []
        for side, n, stride in reversed(
            list(zip(self.sides, self.shape, dense_strides(self.shape), strict=True))
        ):
            most = max(1, min(room, side, LARGEST_CHUNK // 16 // stride))
            piece.append(next(k for k in range(most, 0, -1) if side == n or side % k == 0))
            room //= piece[-1]
        return tuple(reversed(piece))

    def batches(self, source: Operand, chunk: Chunk) -> Iterator[Batch]:
        """All the pieces of a chunk, a few megabytes at a time."""
        piece = self.piece
        for part in Chunks.of(chunk.shape, self.work.bits, block=piece):
            values: Any = self._real(view(source, part.ranges))
            for cuts in itertools.product(*map(_even_cuts, part.shape, piece)):
                starts = zip(chunk.origin, part.origin, cuts, strict=True)
                origin = tuple(first + at + cut.start for first, at, cut in starts)
                region = values[*cuts, ...]
                yield self._batch(region, Chunk(self.shape, origin, region.shape), piece)

    def batch_in_place(self, source: Form) -> Batch | None:
        """The one batch of a small tensor, if its rows are the tensor's own memory as it lies."""
        if not 0 < source.size <= LARGEST_BLOCK or source != Form.dense(self.work, self.shape):
            return None
        positions = np.arange(source.size, dtype=self.work.numpy)
        first, *_ = self.batches(Operand.of(positions.reshape(self.shape)), Chunk.of(self.shape))
        return first if np.array_equal(first.values.ravel(), positions) else None

    def _real(self, source: Operand) -> NDArray[Any]:
        if source.dtype is not self.work or source.scaling or source.form.is_swapped:
            source = copy(source, Form.dense(self.work, source.shape))
        return source.to_numpy()

    def _batch(self, values: NDArray[Any], place: Chunk, piece: Shape) -> Batch:
        box, sides = scales_under(place, piece), tuple(map(min, piece, place.shape))
        weights = np.ones((), np.float32) if self.weights is None else self.weights
        weights = weights.reshape((1,) * (len(sides) - weights.ndim) + weights.shape)
        cuts = zip(place.slices, weights.shape, strict=True)
        weights = weights[*(cut if n > 1 else slice(1) for cut, n in cuts), ...]
        # Along an axis where the weights do not vary, one piece's serve for all.
        weights = np.broadcast_to(weights, tuple(map(max, weights.shape, sides)))
        grid = [n // side for n, side in zip(weights.shape, sides, strict=True)]
        numbers = np.arange(math.prod(grid), dtype=np.int64).reshape(grid)
        rows = np.broadcast_to(numbers, box.shape).flatten()
        return Batch(
            _as_rows(values, sides), _as_rows(weights.astype(values.dtype), sides), rows, box
        )


def _even_cuts(length: int, side: int) -> list[slice]:
    """The whole pieces along an axis, and then the short one."""
    edges = sorted({0, length - length % side, length})
    return list(itertools.starmap(slice, itertools.pairwise(edges)))


def _as_rows(array: NDArray[Any], sides: Shape) -> NDArray[Any]:
    pairs = [(n // side, side) for n, side in zip(array.shape, sides, strict=True) if n > 1]
    split = array.reshape([size for pair in pairs for size in pair])
    rows = split.transpose([*range(0, split.ndim, 2), *range(1, split.ndim, 2)])
    return np.ascontiguousarray(rows).reshape(-1, math.prod(sides))
