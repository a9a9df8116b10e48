"""Other programs' ways of packing codes, undone a chunk at a time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from narrowcast.codec.decoder import code_type
from narrowcast.dtypes import UINT32
from narrowcast.files.arrays import EVERYWHERE, StoredArray
from narrowcast.files.io.scratch import Bytes, Scratch, over
from narrowcast.jit import plan_cache
from narrowcast.operand.chunk import Chunk
from narrowcast.operand.form import Form, blocks_under
from narrowcast.operand.operand import Operand
from narrowcast.operand.views import permute, view
from narrowcast.walk.space import Access
from narrowcast.walk.tile import Port, Tile, body
from narrowcast.walk.transfer import transfer
from narrowcast.walk.walk import Walk

WORD_BITS = 32


def flip_signs(data: Bytes, bits: int) -> None:
    """Turn signed codes of 4 or 8 bits into code + 8 or code + 128, or back."""
    data ^= {4: 0x88, 8: 0x80}[bits]


@dataclass(frozen=True, eq=False)
class Rearranged(StoredArray):
    """An array that is read in the same order as the one that it is made from."""

    inner: StoredArray

    @property
    def seek_points(self) -> Sequence[int]:
        return self.inner.seek_points


class OffsetCodes(Rearranged):
    """Signed codes that are stored with half their range added."""

    def read_into(self, chunk: Chunk, out: Bytes, scratch: Scratch) -> None:
        self.inner.read_into(chunk, out, scratch)
        flip_signs(out, self.dtype.bits)


class SwappedNibbles(Rearranged):
    """4-bit codes that are stored with the first of each pair in the high half of its byte."""

    def read_into(self, chunk: Chunk, out: Bytes, scratch: Scratch) -> None:
        self.inner.read_into(chunk, out, scratch)
        firsts = np.floor_divide(out, 16, out=scratch.take(len(out)))  # NumPy's shifts are slower.
        out *= 16
        out |= firsts


@dataclass(frozen=True, eq=False)
class UnpackedRows(StoredArray):
    """A matrix of unsigned codes, of which each row of `words` holds several rows."""

    words: StoredArray
    shifts: tuple[int, ...]
    """The lowest bit of each of those rows within a word."""
    addend: int = 0
    """What is added to each word first."""

    def read_into(self, chunk: Chunk, out: Bytes, scratch: Scratch) -> None:
        (rows, columns), count = chunk.ranges, len(self.shifts)
        held = blocks_under(rows, count)
        cover = Chunk(self.words.shape, (held.start, columns.start), (len(held), len(columns)))
        data = self.words.read_bytes(cover, scratch)
        if self.addend:
            data.view(np.uint32)[...] += np.uint32(self.addend)
        is_whole = len(rows) == len(held) * count
        shape = (len(held), count, len(columns))
        room = out if is_whole else scratch.take(self.dtype.nbytes(count * cover.size))
        words, fields = (
            over(data, UINT32, (len(held), 1, len(columns))),
            over(room, self.dtype, shape),
        )
        shifts = np.array(self.shifts, np.uint32)
        _plan_fields(words.form, fields.form).run(words.address, shifts, fields.address)
        if not is_whole:
            first = rows.start % count
            unpacked = over(room, self.dtype, (len(held) * count, len(columns)))
            wanted = view(unpacked, (range(first, first + len(rows)), range(len(columns))))
            transfer(wanted, over(out, self.dtype, chunk.shape), is_fresh=True)

    @property
    def seek_points(self) -> Sequence[int]:
        return EVERYWHERE if self.words.seek_points == EVERYWHERE else [0]


@plan_cache
def _plan_fields(words: Form, fields: Form) -> Walk:
    count = fields.shape[1]
    operands = {
        "words": Access(words),
        "shifts": Access(Form.dense(UINT32, (count, 1))),
        "fields": Access(fields, "write"),
    }
    return Walk(_take_fields, fields.shape, operands, {"bits": WORD_BITS // count})


@body
def _take_fields(tile: Tile, *, bits: int, words: Port, shifts: Port, fields: Port) -> None:
    for span in tile.spans():
        field = (span.load(words) >> span.load(shifts)) & ((1 << bits) - 1)
        span.store(fields, field.to(code_type(fields.dtype)))


@dataclass(frozen=True, eq=False)
class PickedColumns(StoredArray):
    """A matrix whose column k is column `picks[k]` of another."""

    inner: StoredArray
    picks: NDArray[Any]

    def read_into(self, chunk: Chunk, out: Bytes, scratch: Scratch) -> None:
        rows, width = chunk.shape[0], self.inner.shape[1]
        cover = Chunk(self.inner.shape, (chunk.origin[0], 0), (rows, width))
        # Transposed, a column is one run of memory, which is far quicker to pick.
        columns = self.inner.read(cover, scratch).to_numpy().T.copy()
        picked: Operand = scratch.operand(self.dtype, chunk.shape[::-1])
        columns.take(self.picks[chunk.slices[1]], 0, picked.to_numpy(), mode="clip")
        transfer(permute(picked, (1, 0)), over(out, self.dtype, chunk.shape), is_fresh=True)


def values_of(array: StoredArray) -> NDArray[Any]:
    """A copy of a small array in one of NumPy's own types. No file stays mapped for it."""
    return array.read(Chunk.of(array.shape), Scratch()).to_numpy()
