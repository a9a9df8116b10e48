"""Moving a tile of codes between memory and dense scratch. Movers know only bit widths.

They are what lets every body see contiguous rows. Each is compiled once and serves all bodies.
"""

from typing import Literal, NamedTuple

from narrowcast.jit import (
    I64,
    POINTER,
    Pointer,
    Type,
    Vector,
    kernel,
    loop,
    minimum,
    select,
    target,
    when,
)
from narrowcast.jit.arithmetic import swap_bytes
from narrowcast.jit.lanes import shuffle, transpose

# Steps that are common enough, as in x[::-1], x[::2] and colour channels, for code of their own.
VECTOR_STEPS = (-1, 1, 2, 3, 4)
# This many rows of any length fill whole vectors of this many lanes.
_PERIOD = 16

mover_kernel = kernel(POINTER, I64, I64, I64, POINTER, I64, I64)
"""Declares `define(memory, phase, row_stride, step, scratch, rows, columns)`; distances in bits."""


class Move(NamedTuple):
    bits: int
    is_swapped: bool
    is_store: bool
    pattern: int | Literal["transposed", "any"]
    """The step between columns, in codes, if it is one of `VECTOR_STEPS`."""
    is_repeated: bool = False
    """Every row is the same one, as a scale for each column is."""


def transpose_side(bits: int, vector_bytes: int) -> int:
    """The side of the square that is transposed in registers."""
    return min(16, 8 * vector_bytes // bits)


@mover_kernel
def move(
    memory: Pointer,
    phase: Vector,
    row_stride: Vector,
    step: Vector,
    scratch: Pointer,
    rows: Vector,
    columns: Vector,
    *,
    how: Move,
) -> None:
    mover = _Mover(how, memory, row_stride >> 3, step >> 3, scratch, columns)
    all_rows, rows = rows, minimum(rows, _PERIOD) if how.is_repeated else rows
    done_rows, done_columns = rows, columns & 0
    if how.pattern == "transposed":
        done_rows, done_columns = mover.transpose_squares(rows, columns)
    elif how.pattern != "any":
        done_columns = mover.move_vectors(rows, columns, how.pattern)
    # Narrow leftovers go down the columns, so that the inner loop is the long one.
    is_narrow = columns - done_columns < done_rows
    with when(is_narrow):
        for column in loop(done_columns, columns):
            for row in loop(done_rows):
                mover.move_one(row, column)
    for row in loop(select(is_narrow, done_rows, 0), rows):
        for column in loop(select(row < done_rows, done_columns, 0), columns):
            mover.move_one(row, column)
    if how.is_repeated:
        mover.repeat(rows * columns, all_rows * columns)


class _Mover:
    def __init__(
        self,
        how: Move,
        memory: Pointer,
        row_stride: Vector,
        step: Vector,
        scratch: Pointer,
        columns: Vector,
    ) -> None:
        self._how, self._lane = how, Type("unsigned", how.bits)
        self._memory, self._row_stride, self._step = memory, row_stride, step
        self._scratch, self._columns = scratch.view(self._lane), columns

    def move_one(self, row: Vector, column: Vector) -> None:
        source, destination = self._ends(
            self._in_memory(row, column), self._in_scratch(row, column)
        )
        destination.store(self._ordered(source.load()))

    def move_vectors(self, rows: Vector, columns: Vector, step: int) -> Vector:
        """Move the whole vectors of each row, and return how many columns they cover."""
        lanes = min(16 if abs(step) > 1 else 64, target().vector_bytes // self._lane.bytes)
        covered = columns & -lanes
        for row in loop(rows):
            for column in loop(0, covered, lanes):
                memory, scratch = self._in_memory(row, column), self._in_scratch(row, column)
                if step > 1:
                    scratch.store(self._ordered(_load_every(memory, step, lanes)))
                else:
                    first = memory if step == 1 else memory + (1 - lanes)
                    source, destination = self._ends(first, scratch)
                    destination.store(self._ordered(source.load(lanes)[::step]))
        return covered

    def repeat(self, period: Vector, total: Vector) -> None:
        """Fill scratch with its own start. It ends on a whole vector, for which there is room."""
        for start in loop(period, total, _PERIOD):
            (self._scratch + start).store((self._scratch + (start - period)).load(_PERIOD))

    def transpose_squares(self, rows: Vector, columns: Vector) -> tuple[Vector, Vector]:
        """Load the whole squares, whose columns are contiguous, and return what they cover."""
        side = transpose_side(self._how.bits, target().vector_bytes)
        covered_rows, covered_columns = rows & -side, columns & -side
        for column in loop(0, covered_columns, side):
            for row in loop(0, covered_rows, side):
                square = [self._in_memory(row, column + at).load(side) for at in range(side)]
                # The columns are too short for the processor to learn where they go.
                for at in range(side):
                    self._in_memory(row, column + (at + 2 * side)).prefetch(level=2)
                for at, codes in enumerate(transpose(square)):
                    self._in_scratch(row + at, column).store(self._ordered(codes))
        return covered_rows, covered_columns

    def _in_memory(self, row: Vector, column: Vector) -> Pointer:
        return (self._memory + (row * self._row_stride + column * self._step)).view(self._lane)

    def _in_scratch(self, row: Vector, column: Vector) -> Pointer:
        return self._scratch + (row * self._columns + column)

    def _ends(self, memory: Pointer, scratch: Pointer) -> tuple[Pointer, Pointer]:
        return (scratch, memory) if self._how.is_store else (memory, scratch)

    def _ordered(self, codes: Vector) -> Vector:
        return swap_bytes(codes) if self._how.is_swapped else codes


def _load_every(memory: Pointer, step: int, lanes: int) -> Vector:
    """Every `step`th code. The last load overlaps the one before, to end on the last code."""
    last = (lanes - 1) * step
    picked = memory.load(lanes)[[min(lane * step, lanes - 1) for lane in range(lanes)]]
    for start in range(lanes, last + 1, lanes):
        start = min(start, last + 1 - lanes)
        places = [lane * step - start for lane in range(lanes)]
        merged = [
            lanes + place if 0 <= place < lanes else lane for lane, place in enumerate(places)
        ]
        picked = shuffle(picked, (memory + start).load(lanes), merged)
    return picked
