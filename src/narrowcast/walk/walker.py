"""The one native loop of every walk. It finds each tile, stages it, and calls the body on it.

Shapes, strides, movers and the body are all run-time arguments, so it is compiled only once.
"""

from typing import NamedTuple

from narrowcast.jit import I64, U8, Pointer, Variable, Vector, loop, minimum, select, stack, when
from narrowcast.jit.job import task_kernel
from narrowcast.jit.launcher import MAX_BUFFERS
from narrowcast.jit.records import Address, NativeTable, Table, Word, read, word_count
from narrowcast.walk.tile import TileRows

SCRATCH_BYTES = 96 * 1024


class BufferPlan(NamedTuple):
    """How the walk moves through one buffer. Its offset and strides are in bits."""

    load: Address
    """The mover that stages a tile before the body, or 0."""
    store: Address
    each_thread: Word
    offset: Word
    row_stride: Word
    step: Word
    strides: Table[Word]
    """From tile to tile, along each axis of the walk."""
    scratch_offset: Word
    scratch_width: Word
    """The bytes of a staged code, or 0 if the body works on memory itself."""
    is_one_row: Word
    """Whether the rows of a tile are all the same staged row."""


class WalkPlan(NamedTuple):
    body: Address
    buffer_count: Word
    buffers: Table[BufferPlan]
    rank: Word
    sizes: Table[Word]
    """The first two axes count tiles along the columns and along the rows."""
    columns: Word
    rows: Word
    tile_columns: Word
    tile_rows: Word
    tiles: Word
    tasks: Word
    joins_rows: Word
    """Whether the body can take a tile as one long row."""


@task_kernel
def walk_tiles(parameters: Pointer, buffers: Pointer, task: Vector, thread: Vector) -> Vector:
    plan = read(WalkPlan, parameters)
    walker, status = _Walker(plan, buffers, thread), Variable(0)
    share, spare = plan.tiles // plan.tasks, plan.tiles % plan.tasks
    first, last = (at * share + minimum(at, spare) for at in (task, task + 1))
    for tile in loop(first, last):
        status.value |= walker.visit(tile)
    return status.value


class _Walker:
    def __init__(self, plan: WalkPlan, buffers: Pointer, thread: Vector) -> None:
        self._plan, self._buffers, self._thread = plan, buffers, thread
        self._places = stack(I64, MAX_BUFFERS)
        self._rows = NativeTable(TileRows, stack(I64, MAX_BUFFERS * word_count(TileRows)))
        self._scratch = stack(U8, SCRATCH_BYTES)

    def visit(self, tile: Vector) -> Vector:
        plan = self._plan
        column_tile, row_tile = tile % plan.sizes[0], tile // plan.sizes[0] % plan.sizes[1]
        columns = minimum(plan.tile_columns, plan.columns - column_tile * plan.tile_columns)
        rows = minimum(plan.tile_rows, plan.rows - row_tile * plan.tile_rows)
        self._find(tile)
        for slot in loop(plan.buffer_count):
            self._rows[slot] = self._rows_for_body(slot, columns)
            self._move(slot, plan.buffers[slot].load, rows, columns)
        joins = plan.joins_rows != 0
        status: Vector = plan.body.call(
            self._rows.memory, select(joins, 1, rows), select(joins, rows * columns, columns)
        )
        for slot in loop(plan.buffer_count):
            self._move(slot, plan.buffers[slot].store, rows, columns)
        return status

    def _find(self, tile: Vector) -> None:
        """Work out the bit at which the tile starts in each buffer."""
        plan, rest = self._plan, Variable(tile)
        for slot in loop(plan.buffer_count):
            buffer = plan.buffers[slot]
            self._places[slot] = buffer.offset + 8 * self._thread * buffer.each_thread
        for axis in loop(plan.rank):
            index, rest.value = rest.value % plan.sizes[axis], rest.value // plan.sizes[axis]
            for slot in loop(plan.buffer_count):
                self._places[slot] += index * plan.buffers[slot].strides[axis]

    def _rows_for_body(self, slot: Vector, columns: Vector) -> TileRows:
        buffer = self._plan.buffers[slot]
        is_staged = buffer.scratch_width != 0
        staged_stride = select(buffer.is_one_row != 0, 0, columns * buffer.scratch_width)
        return TileRows(
            start=(self._scratch + buffer.scratch_offset).where(is_staged, self._memory(slot)),
            row_stride=select(is_staged, staged_stride, buffer.row_stride >> 3),
            step=buffer.step >> 3,
        )

    def _move(self, slot: Vector, mover: Pointer, rows: Vector, columns: Vector) -> None:
        with when(mover.address() != 0):
            buffer = self._plan.buffers[slot]
            memory = (self._memory(slot), self._places[slot] & 7, buffer.row_stride, buffer.step)
            scratch = self._scratch + buffer.scratch_offset
            mover.call(*memory, scratch, select(buffer.is_one_row != 0, 1, rows), columns)

    def _memory(self, slot: Vector) -> Pointer:
        return self._buffers.pointer(slot) + (self._places[slot] >> 3)
