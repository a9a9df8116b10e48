"""Some of the columns of a stored tensor: a span of its last axis."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from narrowcast.files.arrays import EVERYWHERE, StoredArray
from narrowcast.files.derived import RealArray
from narrowcast.files.io.scratch import Bytes, Scratch, over
from narrowcast.files.tensors import StoredTensor
from narrowcast.operand.chunk import Chunk
from narrowcast.operand.form import blocks_under
from narrowcast.operand.views import view
from narrowcast.walk.transfer import transfer


def with_columns(tensor: StoredTensor, columns: range) -> StoredTensor:
    """Codes keep their scales, unless the span starts within a block. Then it has real values."""
    width, side = tensor.shape[-1], tensor.block[-1] if tensor.block else None
    if len(columns) == width:
        return tensor
    preprocessing = tensor.preprocessing.then_cut(columns, width)
    if tensor.dtype.is_block or (side and columns.start % side):
        values = RealArray(tensor.shape, tensor.real_dtype, tensor)
        return StoredTensor(_sliced(values, columns), preprocessing=preprocessing)
    scaling, center = tensor.scaling, tensor.center
    if scaling and side:
        blocks = blocks_under(columns, side)
        scaling = scaling.map(lambda part: _sliced(part, blocks) if part.shape else part)
    return replace(
        tensor,
        codes=_sliced(tensor.codes, columns),
        scaling=scaling,
        center=_sliced(center, columns) if center and center.shape[-1] > 1 else center,
        preprocessing=preprocessing,
        originals={},
    )


def _sliced(array: StoredArray, columns: range) -> StoredArray:
    return ColumnSlice((*array.shape[:-1], len(columns)), array.dtype, array, columns.start)


@dataclass(frozen=True, eq=False)
class ColumnSlice(StoredArray):
    inner: StoredArray
    first_column: int

    def read_into(self, chunk: Chunk, out: Bytes, scratch: Scratch) -> None:
        """The whole rows may be far larger than the chunk, so they come a piece at a time."""
        dtype, width, count = self.dtype, self.inner.shape[-1], math.prod(chunk.shape[:-1])
        first_bit = dtype.nbits(chunk.position // self.shape[-1] * width)
        rows = self.inner.seen_as((count, width), dtype, first_bit)
        destination = over(out, dtype, (count, chunk.shape[-1]))
        start, own = self.first_column + chunk.origin[-1], scratch.keep(self, Scratch)
        own.flushed, out[-1:] = 0, 0
        for piece in rows.chunks():
            left = piece.origin[1]
            low, high = max(start, left), min(start + chunk.shape[-1], left + piece.shape[1])
            if low >= high:
                continue
            own.recycle()
            wanted = view(
                rows.read(piece, own), [range(piece.shape[0]), range(low - left, high - left)]
            )
            place = view(destination, [piece.ranges[0], range(low - start, high - start)])
            if dtype.is_packed:
                transfer(wanted, place)
            else:
                place.to_numpy()[...] = wanted.to_numpy()
        scratch.flushed += own.flushed

    @property
    def seek_points(self) -> Sequence[int]:
        if self.inner.seek_points == EVERYWHERE:
            return EVERYWHERE
        rows = dict.fromkeys(at // self.inner.shape[-1] for at in self.inner.seek_points)
        return [row * self.shape[-1] for row in rows]
