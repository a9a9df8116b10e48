"""The reader interface: an array in a file, which yields any chunk of itself as plain bytes."""

from __future__ import annotations

import abc
import dataclasses
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from narrowcast.dtypes import UINT8, DType
from narrowcast.errors import Error
from narrowcast.files.io.input import Input, LocalInput
from narrowcast.files.io.scratch import Bytes, Scratch, over
from narrowcast.files.messages import dimensions
from narrowcast.layout import Shape, as_shape
from narrowcast.operand.chunk import Chunk
from narrowcast.operand.chunking import Chunks, covering
from narrowcast.operand.operand import Operand

# What the one array is called in a format that has no names.
UNNAMED = "data"
MAX_RANK = 32
# The seek points of an array that is as cheap to read from one position as from another.
EVERYWHERE = range(2**56)


class NoRowsError(Error):
    """A table with no rows to tell its shape and type by. Among shards it is passed over."""


@dataclass(frozen=True, eq=False)
class Spec:
    """The shape and type of an array."""

    shape: Shape
    dtype: DType

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.dtype.nbytes(math.prod(self.shape))

    @property
    def matrix(self) -> tuple[int, int]:
        """Rows and columns, for formats that know no other shape."""
        return math.prod(self.shape[:1]), math.prod(self.shape[1:])

    def chunks(self) -> Chunks:
        """Chunks in which to copy its bytes."""
        return Chunks.of(self.shape, self.dtype.bits, block=self.dtype.sides(len(self.shape)))

    def bytes_of(self, chunk: Chunk) -> slice:
        """Where a chunk lies among the array's bytes."""
        first = self.dtype.nbytes(chunk.position)
        return slice(first, first + self.dtype.nbytes(chunk.size))

    def __str__(self) -> str:
        return f"{dimensions(self.shape)} {self.dtype}"


@dataclass(frozen=True, eq=False)
class StoredArray(Spec, abc.ABC):
    """Any thread may read any chunk, and so may another process unless the file is spooled."""

    @abc.abstractmethod
    def read_into(self, chunk: Chunk, out: Bytes, scratch: Scratch) -> None:
        """Fill `out` with a chunk, from its first byte: row-major, little-endian and packed."""

    def read_bytes(self, chunk: Chunk, scratch: Scratch) -> Bytes:
        out = scratch.take(self.dtype.nbytes(chunk.size))
        if chunk.size:
            self.read_into(chunk, out, scratch)
        return out

    def read(self, chunk: Chunk, scratch: Scratch) -> Operand:
        return over(self.read_bytes(chunk, scratch), self.dtype, chunk.shape)

    def stream(self) -> Iterator[tuple[Chunk, Bytes]]:
        """Each chunk in order, with bytes that are valid until the next."""
        scratch = Scratch()
        for chunk in self.chunks():
            yield chunk, self.read_bytes(chunk, scratch)
            scratch.recycle()

    def load(self) -> Operand:
        """Everything: mapped if the format allows, and else read into memory."""
        data, scratch = np.empty(self.nbytes, np.uint8), Scratch()
        for chunk in self.chunks():
            self.read_into(chunk, data[self.bytes_of(chunk)], scratch)
            scratch.recycle()
        return over(data, self.dtype, self.shape)

    def map_rows(self, chunk: Chunk) -> Operand | None:
        """A chunk of whole rows where it lies, if it can be mapped. It is unmapped once dropped."""
        return None

    @property
    def seek_points(self) -> Sequence[int]:
        """The row-major positions at which it is cheap to start reading. The first is always 0."""
        return EVERYWHERE

    def seen_as(self, shape: Shape, dtype: DType, first_bit: int = 0) -> StoredArray:
        """The same bits, from `first_bit` on, under another shape or type."""
        is_same = (shape, dtype, first_bit) == (self.shape, self.dtype, 0)
        return self if is_same else BitSlice(shape, dtype, self, first_bit)

    def cropped(self, rows: range) -> StoredArray:
        first_bit = self.dtype.nbits(rows.start * self.matrix[1])
        return self.seen_as((len(rows), *self.shape[1:]), self.dtype, first_bit)


@dataclass(frozen=True, eq=False)
class DenseArray(StoredArray):
    """Values that follow one another from `offset`."""

    file: Input
    offset: int
    is_big_endian: bool = False

    def read_into(self, chunk: Chunk, out: Bytes, scratch: Scratch) -> None:
        if self.dtype.is_packed and (first_bit := self.dtype.nbits(chunk.position)) % 8:
            run = self.seen_as((chunk.size,), self.dtype, first_bit)
            run.read_into(Chunk.of(run.shape), out, scratch)
            return
        self.file.read_into(self.offset + self.bytes_of(chunk).start, out)
        if self.is_big_endian:
            out.view(self.dtype.storage).byteswap(inplace=True)

    def load(self) -> Operand:
        if self.is_big_endian:
            return super().load()
        return over(self.file.map(self.offset, self.nbytes), self.dtype, self.shape)

    def map_rows(self, chunk: Chunk) -> Operand | None:
        if self.is_big_endian or not isinstance(self.file, LocalInput):
            return None
        place = self.bytes_of(chunk)
        data = self.file.map_ahead(self.offset + place.start, place.stop - place.start)
        return over(data, self.dtype, chunk.shape)

    def seen_as(self, shape: Shape, dtype: DType, first_bit: int = 0) -> StoredArray:
        if first_bit % 8:
            return BitSlice(shape, dtype, self.seen_as((self.nbytes,), UINT8), first_bit)
        offset = self.offset + first_bit // 8
        return dataclasses.replace(self, shape=shape, dtype=dtype, offset=offset)


@dataclass(frozen=True, eq=False)
class BitSlice(StoredArray):
    """A run of another array's bits."""

    inner: StoredArray
    first_bit: int

    def read_into(self, chunk: Chunk, out: Bytes, scratch: Scratch) -> None:
        inner, count = self.inner, self.dtype.nbits(chunk.size)
        start = self.first_bit + self.dtype.nbits(chunk.position)
        ends = inner.dtype.count_in(start), -inner.dtype.count_in(-(start + count))
        cover = covering(inner.shape, *ends, whole_rows=inner.dtype.is_packed)
        skip = start - inner.dtype.nbits(cover.position)
        if not skip and inner.dtype.nbits(cover.size) == count:
            inner.read_into(cover, out, scratch)
        elif skip % 8 == 0:
            out[...] = inner.read_bytes(cover, scratch)[skip // 8 :][: len(out)]
        else:
            order: Literal["big", "little"] = "big" if self.dtype.bits == 1 else "little"
            single = np.unpackbits(inner.read_bytes(cover, scratch), bitorder=order)
            out[...] = np.packbits(single[skip : skip + count], bitorder=order)

    @property
    def seek_points(self) -> Sequence[int]:
        if self.inner.seek_points == EVERYWHERE:
            return EVERYWHERE
        bits = (self.inner.dtype.nbits(at) - self.first_bit for at in self.inner.seek_points)
        return [0, *(self.dtype.count_in(bit) for bit in bits if 0 < bit < 8 * self.nbytes)]

    def seen_as(self, shape: Shape, dtype: DType, first_bit: int = 0) -> StoredArray:
        return self.inner.seen_as(shape, dtype, self.first_bit + first_bit)


def checked_shape(sizes: Sequence[int]) -> Shape:
    """A shape from a header, within the limits on rank and size."""
    if len(sizes) > MAX_RANK:
        raise Error(f"An array can have at most {MAX_RANK} axes, but this one has {len(sizes):,}.")
    shape = as_shape(sizes)
    if math.prod(filter(None, shape)) >= 2**56:
        raise Error(f"An array must have fewer than 2^56 values, but is {dimensions(shape)}.")
    return shape


def fitted_shape(sizes: Sequence[int], count: int) -> Shape:
    """`sizes`, with the one that is -1, if any, made as large as `count` values allow."""
    if sizes.count(-1) > 1:
        raise Error(f"Only one size can be -1, but the shape is {tuple(sizes)}.")
    known = math.prod(checked_shape([size for size in sizes if size != -1]))
    return checked_shape([count // (known or 1) if size == -1 else size for size in sizes])
