"""Splitting a file's vectors into queries and a base."""

import functools
import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from narrowcast.advice import option
from narrowcast.codec.philox import seed_key
from narrowcast.commands.neighbors.sides import StoredVectors
from narrowcast.commands.neighbors.streaming import row_chunks
from narrowcast.errors import Error
from narrowcast.files.arrays import EVERYWHERE, StoredArray
from narrowcast.files.derived import in_memory
from narrowcast.files.io.scratch import Bytes, Scratch, over
from narrowcast.files.tensors import StoredTensor
from narrowcast.layout import as_integers
from narrowcast.operand.chunk import Chunk
from narrowcast.operand.chunking import rows_of


def split(vectors: StoredVectors, held: int, seed: int) -> tuple[StoredVectors, StoredVectors]:
    """The base and the queries, each in the file's own order."""
    array, (held,) = vectors.array, as_integers(option("holdout"), [held])
    count, width = array.shape
    if not 0 < held < count:
        raise Error(
            f"{option('holdout', held)} must take at least one of the {count:,} vectors of "
            f"{vectors.name}, and leave at least one."
        )
    drawn = _draw(count, held, random.Random(seed_key(seed)))
    base = StoredTensor(RemainingRows((count - held, width), array.dtype, array, drawn))
    queries = in_memory(over(_gather(array, drawn), array.dtype, (held, width)))
    return (
        StoredVectors(vectors.source, f"the base split from {vectors.name}", base),
        StoredVectors(vectors.source, f"the queries drawn from {vectors.name}", queries),
    )


def _draw(count: int, held: int, chance: random.Random) -> NDArray[np.int64]:
    """Floyd's sampling, from the one method whose results Python keeps in every release."""
    drawn: set[int] = set()
    for last in range(count - held, count):
        row = int(chance.random() * (last + 1))
        drawn.add(last if row in drawn else row)
    return np.array(sorted(drawn), np.int64)


def _gather(array: StoredArray, rows: NDArray[np.int64]) -> Bytes:
    """Row by row if the file is cheap to seek in, and else a chunk at a time."""
    step, scratch, parts = (
        1 if array.seek_points == EVERYWHERE else row_chunks(array).step,
        Scratch(),
        [],
    )
    for near in np.split(rows, np.flatnonzero(np.diff(rows // step)) + 1):
        parts.append(_read_rows(array, near, scratch))
        scratch.recycle()
    return _joined(array, np.concatenate(parts))


def _read_rows(array: StoredArray, rows: NDArray[Any], scratch: Scratch) -> Bytes:
    """A copy of some rows that are in order and not far apart: their bytes, or else their bits."""
    covered = range(int(rows[0]), int(rows[-1]) + 1)
    data = array.read_bytes(rows_of(array.shape, covered), scratch)
    if order := _bit_order(array):
        count = array.dtype.nbits(len(covered) * array.shape[1])
        data = np.unpackbits(data, count=count, bitorder=order)
    picked: Bytes = data.reshape(len(covered), -1)[rows - covered.start]
    return picked


def _joined(array: StoredArray, rows: Bytes) -> Bytes:
    return np.packbits(rows, bitorder=order) if (order := _bit_order(array)) else rows.ravel()


def _bit_order(array: StoredArray) -> Literal["big", "little"] | None:
    """None if its rows are whole bytes."""
    if array.dtype.nbits(array.shape[1]) % 8 == 0:
        return None
    return "big" if array.dtype.bits == 1 else "little"


@dataclass(frozen=True, eq=False)
class RemainingRows(StoredArray):
    """An array without its rows `dropped`. It is read in whole rows."""

    inner: StoredArray
    dropped: NDArray[np.int64]

    @functools.cached_property
    def _kept_before(self) -> NDArray[np.int64]:
        return self.dropped - np.arange(len(self.dropped))

    def read_into(self, chunk: Chunk, out: Bytes, scratch: Scratch) -> None:
        rows = np.arange(chunk.origin[0], chunk.origin[0] + chunk.shape[0])
        rows += np.searchsorted(self._kept_before, rows, side="right")
        out[:] = _joined(self, _read_rows(self.inner, rows, scratch))

    @property
    def seek_points(self) -> Sequence[int]:
        if self.inner.seek_points == EVERYWHERE:
            return EVERYWHERE
        rows = np.array(self.inner.seek_points) // self.shape[1]
        kept = np.unique(rows - np.searchsorted(self.dropped, rows))
        return [row * self.shape[1] for row in kept.tolist() if row < self.shape[0]]
