"""Binary rows that end within a byte. A file pads each with zeros, as `np.packbits` does."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from narrowcast.dtypes import UINT8
from narrowcast.files.arrays import EVERYWHERE, Spec, StoredArray
from narrowcast.files.io.drafts import Slot
from narrowcast.files.io.scratch import Bytes, Scratch
from narrowcast.operand.chunk import Chunk


def padded(bits: Spec) -> Spec:
    return Spec((*bits.shape[:-1], -(-bits.shape[-1] // 8)), UINT8)


def _rows_under(chunk: Chunk, stored: Spec) -> Chunk:
    return Chunk(stored.shape, (*chunk.origin[:-1], 0), (*chunk.shape[:-1], stored.shape[-1]))


@dataclass(frozen=True, eq=False)
class PaddedBits(StoredArray):
    stored: StoredArray

    def read_into(self, chunk: Chunk, out: Bytes, scratch: Scratch) -> None:
        rows = _rows_under(chunk, self.stored)
        bits = np.unpackbits(self.stored.read_bytes(rows, scratch).reshape(rows.shape), axis=-1)
        out[...] = np.packbits(bits[..., chunk.slices[-1]])

    @property
    def seek_points(self) -> Sequence[int]:
        if self.stored.seek_points == EVERYWHERE:
            return EVERYWHERE
        return [at // self.stored.shape[-1] * self.shape[-1] for at in self.stored.seek_points]

    def cropped(self, rows: range) -> StoredArray:
        return PaddedBits((len(rows), *self.shape[1:]), self.dtype, self.stored.cropped(rows))


@dataclass(frozen=True)
class PaddedSlot(Slot):
    """Chunks start on a byte, so they never cut such rows."""

    stored: Slot

    @contextlib.contextmanager
    def filling_bytes(self, chunk: Chunk, scratch: Scratch) -> Iterator[Bytes]:
        data = scratch.take(self.spec.dtype.nbytes(chunk.size))
        yield data
        bits = np.unpackbits(data, count=chunk.size).reshape(chunk.shape)
        with self.stored.filling_bytes(_rows_under(chunk, self.stored.spec), scratch) as out:
            out[...] = np.packbits(bits, axis=-1).ravel()
