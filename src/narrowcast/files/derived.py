"""Stored arrays that are made from others, a chunk at a time."""

from __future__ import annotations

import bisect
import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from narrowcast.codec.tally import RefusedValueError
from narrowcast.dtypes import FLOAT32
from narrowcast.errors import Error
from narrowcast.files.arrays import EVERYWHERE, StoredArray
from narrowcast.files.io.scratch import Bytes, Scratch, over
from narrowcast.files.tensors import StoredTensor
from narrowcast.operand.chunk import Chunk
from narrowcast.operand.form import Form
from narrowcast.operand.operand import Operand
from narrowcast.operand.views import permute, view
from narrowcast.tensor.scales import Granularity, make_scaling
from narrowcast.walk.transfer import transfer
from narrowcast.walk.transfer_kernel import Rules


@dataclass(frozen=True, eq=False)
class MemoryArray(StoredArray):
    """An array that is in no file yet."""

    operand: Operand

    def read_into(self, chunk: Chunk, out: Bytes, scratch: Scratch) -> None:
        transfer(
            view(self.operand, chunk.ranges), over(out, self.dtype, chunk.shape), is_fresh=True
        )


def in_memory(operand: Operand) -> StoredTensor:
    codes = MemoryArray(operand.shape, operand.dtype, operand.scaled(None))
    return StoredTensor(codes, operand.scaling.map(_scale_part) if operand.scaling else None)


def under_scales(
    codes: StoredArray, granularity: Granularity, scale: Any, zero_point: Any
) -> StoredTensor:
    """Stored codes, under scales that are in memory. Zero points that are all 0 are left out."""
    points = zero_point if np.any(zero_point) else None
    scaling = make_scaling(Form.dense(codes.dtype, codes.shape), granularity, scale, points)
    return StoredTensor(codes, scaling.map(_scale_part) if scaling else None)


def _scale_part(values: Operand) -> StoredArray:
    # Scales are never stored packed, so that any chunk's own start on a byte.
    return MemoryArray(values.shape, FLOAT32 if values.dtype.is_packed else values.dtype, values)


@dataclass(frozen=True, eq=False)
class RealArray(StoredArray):
    """A tensor's real values."""

    tensor: StoredTensor

    def read_into(self, chunk: Chunk, out: Bytes, scratch: Scratch) -> None:
        transfer(
            self.tensor.read(chunk, scratch), over(out, self.dtype, chunk.shape), is_fresh=True
        )

    @property
    def seek_points(self) -> Sequence[int]:
        return self.tensor.codes.seek_points


@dataclass(frozen=True, eq=False)
class CastArray(StoredArray):
    """Numbers that were parsed from text in one type, in the type that they turn out to have."""

    parsed: StoredArray
    reason: str
    """Why they have that type. It starts a refusal."""
    is_exact: bool

    def read_into(self, chunk: Chunk, out: Bytes, scratch: Scratch) -> None:
        rules = Rules(overflow="raise", is_exact=self.is_exact, is_counted=True)
        source, destination = self.parsed.read(chunk, scratch), over(out, self.dtype, chunk.shape)
        try:
            scratch.flushed += transfer(
                source, destination, rules, chunk=chunk, is_fresh=True
            ).flushed
        except RefusedValueError as refused:
            raise Error(
                f"{self.reason}, which cannot hold {refused.value!r} at index {refused.index}."
            ) from None


@dataclass(frozen=True, eq=False)
class JoinedArray(StoredArray):
    """The rows of several arrays, one after another. A row is a whole number of bytes."""

    pieces: tuple[StoredArray, ...]

    @functools.cached_property
    def _first_rows(self) -> list[int]:
        return list(itertools.accumulate((piece.shape[0] for piece in self.pieces), initial=0))

    def read_into(self, chunk: Chunk, out: Bytes, scratch: Scratch) -> None:
        row, stop = chunk.origin[0], chunk.origin[0] + chunk.shape[0]
        while row < stop:
            number = bisect.bisect_right(self._first_rows, row) - 1
            piece, first = self.pieces[number], self._first_rows[number]
            rows = min(stop, first + piece.shape[0]) - row
            part = Chunk(piece.shape, (row - first, *chunk.origin[1:]), (rows, *chunk.shape[1:]))
            count = self.dtype.nbytes(part.size)
            piece.read_into(part, out[:count], scratch)
            row, out = row + rows, out[count:]

    @property
    def seek_points(self) -> Sequence[int]:
        if all(piece.seek_points == EVERYWHERE for piece in self.pieces):
            return EVERYWHERE
        return [
            first * self.matrix[1] + seek_point
            for piece, first in zip(self.pieces, self._first_rows, strict=False)
            for seek_point in ((0,) if piece.seek_points == EVERYWHERE else piece.seek_points)
        ]


@dataclass(frozen=True, eq=False)
class TransposedArray(StoredArray):
    """A matrix, or each of a stack, transposed. A thread holds the one that it works through."""

    inner: StoredArray

    @classmethod
    def of(cls, inner: StoredArray) -> TransposedArray:
        *stack, rows, columns = inner.shape
        return cls((*stack, columns, rows), inner.dtype, inner)

    def read_into(self, chunk: Chunk, out: Bytes, scratch: Scratch) -> None:
        whole, stack = self.inner.shape, chunk.shape[:-2]
        cover = Chunk(whole, (*chunk.origin[:-2], 0, 0), (*stack, *whole[-2:]))
        held: dict[Chunk, Bytes] = scratch.keep(self, dict)
        if cover not in held:
            held.clear()
            data = np.empty(self.dtype.nbytes(cover.size), np.uint8)
            self.inner.read_into(cover, data, scratch)
            held[cover] = data
        matrices = permute(
            over(held[cover], self.dtype, cover.shape), (0, 2, 1) if stack else (1, 0)
        )
        wanted = view(matrices, (*map(range, stack), *chunk.ranges[-2:]))
        transfer(wanted, over(out, self.dtype, chunk.shape), is_fresh=True)

    @property
    def seek_points(self) -> range:
        return range(0, self.size or 1, self.shape[-2] * self.shape[-1] or 1)
