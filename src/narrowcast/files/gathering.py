"""Reading and writing many small arrays, with one call for all that lie side by side."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from narrowcast.files.arrays import DenseArray
from narrowcast.files.io.drafts import Slot
from narrowcast.files.io.scratch import PAGE, Bytes, Scratch


class _AdjacentPieces(NamedTuple):
    """Pieces of memory whose bytes follow one another in an `Input` or a `Draft`."""

    file: Any
    offset: int
    pieces: list[Bytes]


def read_together(stacks: Sequence[Sequence[DenseArray]], scratch: Scratch) -> list[Bytes]:
    """For each stack of equally large arrays, a matrix with a row of bytes for each."""
    sizes = [(len(stack), stack[0].nbytes) for stack in stacks]
    matrices = [scratch.take(count * nbytes).reshape(count, nbytes) for count, nbytes in sizes]
    places = ([(array.file, array.offset) for array in stack] for stack in stacks)
    room = scratch.take(sum(matrix.size for matrix in matrices))
    for file, offset, pieces in _runs(places, matrices):
        if len(pieces) == 1:
            file.read_into(offset, pieces[0])
            continue
        file.read_into(offset, data := room[: sum(map(len, pieces))])
        first = 0
        for piece in pieces:
            piece.data[:] = data.data[first : (first := first + len(piece))]
    return matrices


def write_together(
    stacks: Sequence[Sequence[Slot]], matrices: Sequence[Bytes], scratch: Scratch
) -> None:
    """Fill each stack of plain slots from the rows of its matrix."""
    places = ([(slot.draft, slot.offset) for slot in stack] for stack in stacks)
    room = scratch.take(sum(matrix.size for matrix in matrices) + PAGE)
    for draft, offset, pieces in _runs(places, matrices):
        data = room[offset % PAGE :][: sum(map(len, pieces))]  # Placed for a direct write.
        draft.write(offset, np.concatenate(pieces, out=data))


def _runs(
    places: Iterable[Sequence[tuple[Any, int]]], matrices: Sequence[Bytes]
) -> list[_AdjacentPieces]:
    """The fewest runs that cover the rows, given the file and the offset of each."""
    spans = [span for pair in zip(places, matrices, strict=True) for span in _spans(*pair)]
    runs: list[_AdjacentPieces] = []
    end = None
    for file, offset, piece in sorted(spans, key=lambda span: (id(span[0]), span[1])):
        if offset != end or file is not runs[-1].file:
            runs.append(_AdjacentPieces(file, offset, []))
        runs[-1].pieces.append(piece)
        end = offset + len(piece)
    return runs


def _spans(places: Sequence[tuple[Any, int]], matrix: Bytes) -> Iterator[tuple[Any, int, Bytes]]:
    """Rows that are neighbours in their file too make one piece."""
    data, width, first = matrix.reshape(-1), matrix.shape[1], 0
    for stop, (file, offset) in enumerate(places, 1):
        if stop == len(places) or places[stop] != (file, offset + width):
            yield *places[first], data[first * width : stop * width]
            first = stop
