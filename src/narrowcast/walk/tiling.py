"""How one region is cut into tiles, and which of its buffers pass through scratch."""

import math
from collections.abc import Sequence

from narrowcast.jit import Job, current_target
from narrowcast.jit.job import threads_for
from narrowcast.jit.memory import CACHE_LINE, STREAM_ALIGNMENT
from narrowcast.walk.movers import VECTOR_STEPS, Move, move, transpose_side
from narrowcast.walk.packed_mover import move_packed
from narrowcast.walk.space import Access, Axis, Region
from narrowcast.walk.tile import Port
from narrowcast.walk.walker import SCRATCH_BYTES, BufferPlan, WalkPlan, walk_tiles

# Elements in a task. Fewer balance the threads better; more spread the cost of starting one.
TASK_ELEMENTS = 1 << 16
# Staged bytes in a tile: half of a small L1 cache.
STAGED_BYTES = 16 * 1024
# A transposed tile outgrows L1, to read and write longer runs of memory.
TRANSPOSED_BYTES = SCRATCH_BYTES - 32 * CACHE_LINE
# How far such a tile reads along its input. The processor fetches ahead only on long runs.
TRANSPOSED_ROWS = 256
# A tile's sides are multiples of this, so that tiles share no cache line and no packed byte.
GRAIN = 64
# What staging adds to the cost of an element, roughly.
MOVE_NANOSECONDS = 0.2
# Under this many elements a tile costs more to find than to work on.
SMALL_TILE = 256
# Under this many elements a row costs more as a part of a vector than moved one by one.
SHORT_ROW = 12
LONG_ROW = 8192


class Tiling:
    def __init__(
        self, region: Region, accesses: Sequence[Access], nanoseconds: float, largest_tile: int
    ) -> None:
        self._accesses, self._offsets = accesses, region.offsets
        self._columns, *outer = region.axes
        self._staged = [slot for slot in range(len(accesses)) if self._needs_staging(slot)]
        self._rows = self._choose_rows(outer)
        outer.remove(self._rows)
        if self._columns.size < SHORT_ROW and self._rows.size >= SHORT_ROW:
            self._stage_to_join_rows()
        self._outer = outer

        size = math.prod(axis.size for axis in region.axes)
        self._nanoseconds = size * (nanoseconds + MOVE_NANOSECONDS * len(self._staged))
        threads = threads_for(self._nanoseconds)
        self._tasks = threads * -(-size // (threads * TASK_ELEMENTS))
        elements = min(-(-size // self._tasks), largest_tile)
        self._tile_rows, self._tile_columns = self._choose_tile(elements)
        self._joins_rows = self._tile_columns == self._columns.size and all(
            map(self._carries_on_across_rows, range(len(accesses)))
        )

    @property
    def row_length(self) -> int:
        """The most elements that the body gets in a row."""
        return self._tile_columns * (self._tile_rows if self._joins_rows else 1)

    def port(self, slot: int) -> Port:
        access, step = self._accesses[slot], self._columns.strides[slot]
        if access.role == "index":
            is_aligned = step == 8 and not access.form.phase and self._rows_start_on(slot, 4)
            return Port(slot, access.form.dtype, is_consecutive=step == 8, is_aligned=is_aligned)
        is_direct = slot not in self._staged
        # A row's last partial vector takes an ordinary store, which stalls streaming stores.
        has_few_ends = self.row_length % GRAIN == 0 or self.row_length >= LONG_ROW
        can_stream = is_direct and has_few_ends and self._rows_start_on(slot, STREAM_ALIGNMENT)
        return Port(
            slot,
            access.form.dtype,
            is_constant=is_direct and step == 0,
            is_streamed=access.role == "stream" and can_stream,
            is_prefetched=access.role == "read" and is_direct and step != 0 and not access.block,
        )

    def job(self, body: int) -> Job:
        columns, rows = self._columns, self._rows
        axes = [
            _in_tiles(columns, self._tile_columns),
            _in_tiles(rows, self._tile_rows),
            *self._outer,
        ]
        sizes = [axis.size for axis in axes]
        plan = WalkPlan(
            body=body,
            buffer_count=len(self._accesses),
            buffers=[self._buffer_plan(slot, axes) for slot in range(len(self._accesses))],
            rank=len(axes),
            sizes=sizes,
            columns=columns.size,
            rows=rows.size,
            tile_columns=self._tile_columns,
            tile_rows=self._tile_rows,
            tiles=math.prod(sizes),
            tasks=min(self._tasks, math.prod(sizes)),
            joins_rows=self._joins_rows,
        )
        return Job(walk_tiles.address(), plan, plan.tasks, self._nanoseconds)

    def _needs_staging(self, slot: int) -> bool:
        access, step = self._accesses[slot], self._columns.strides[slot]
        is_plain = (
            step in (0, access.form.width)
            and not access.form.is_packed
            and not access.form.is_swapped
        )
        return not is_plain and access.role != "index"

    def _stage_to_join_rows(self) -> None:
        """Also stage whatever keeps short rows apart, if that makes the tile one long row."""
        apart = [
            slot for slot in range(len(self._accesses)) if not self._carries_on_across_rows(slot)
        ]
        if all(self._accesses[slot].role in ("read", "write") for slot in apart):
            self._staged = sorted({*self._staged, *apart})

    def _choose_rows(self, outer: list[Axis]) -> Axis:
        for axis in outer:
            if any(self._is_transposed(slot, axis) for slot in self._staged):
                return axis
        if outer[0].size * self._columns.size < SMALL_TILE:
            return max(outer, key=lambda axis: axis.size)
        return outer[0]

    def _is_transposed(self, slot: int, rows: Axis) -> bool:
        form, is_read = self._accesses[slot].form, self._accesses[slot].role == "read"
        side = transpose_side(form.width, current_target().vector_bytes)
        is_wide = min(rows.size, self._columns.size) >= side
        return is_read and is_wide and not form.is_packed and rows.strides[slot] == form.width

    def _choose_tile(self, elements: int) -> tuple[int, int]:
        """The rows and columns of a tile of about `elements`, or as many as scratch holds."""
        rows, columns = self._rows.size, self._columns.size
        staged_bytes = sum(self._accesses[slot].form.dtype.itemsize for slot in self._staged)
        if any(self._is_transposed(slot, self._rows) for slot in self._staged):
            elements = max(min(elements, TRANSPOSED_BYTES // staged_bytes), 16 * GRAIN)
            tile_columns = min(columns, max(elements // min(rows, TRANSPOSED_ROWS) & -GRAIN, GRAIN))
            return min(rows, elements // tile_columns & -16 or 16), tile_columns
        if staged_bytes:
            elements = min(elements, STAGED_BYTES // staged_bytes)
        if columns > elements:
            pieces = -(-columns // elements)
            return 1, min(columns, -(-columns // (pieces * GRAIN)) * GRAIN)
        return min(rows, -(-elements // columns)), columns

    def _carries_on_across_rows(self, slot: int) -> bool:
        if slot in self._staged:
            return self._accesses[slot].role != "update"
        return self._rows.strides[slot] == self._columns.size * self._columns.strides[slot]

    def _rows_start_on(self, slot: int, alignment: int) -> bool:
        """Whether every row of every tile is a multiple of `alignment` bytes from the first."""
        jumps = [self._offsets[slot], *(axis.strides[slot] for axis in (self._rows, *self._outer))]
        return all(jump % (8 * alignment) == 0 for jump in jumps)

    def _buffer_plan(self, slot: int, axes: Sequence[Axis]) -> BufferPlan:
        access, is_staged = self._accesses[slot], slot in self._staged
        tile_size = -(-self._tile_rows * self._tile_columns // CACHE_LINE) * CACHE_LINE
        before = [
            self._accesses[other].form.dtype.itemsize for other in self._staged if other < slot
        ]
        return BufferPlan(
            load=self._mover(slot, is_store=False) if is_staged and not access.is_output else 0,
            store=self._mover(slot, is_store=True) if is_staged and access.role != "read" else 0,
            each_thread=access.each_thread,
            offset=self._offsets[slot] + (access.form.phase if access.form.is_packed else 0),
            row_stride=self._rows.strides[slot],
            step=self._columns.strides[slot],
            strides=[axis.strides[slot] for axis in axes],
            scratch_offset=tile_size * sum(before),
            scratch_width=access.form.dtype.itemsize * is_staged,
            is_one_row=access.role == "update" and self._rows.strides[slot] == 0,
        )

    def _mover(self, slot: int, *, is_store: bool) -> int:
        form = self._accesses[slot].form
        if form.is_packed:
            return move_packed.address(bits=form.width, is_store=is_store)
        is_repeated = (
            self._accesses[slot].role == "read"
            and not self._rows.strides[slot]
            and self._rows.size > 1
        )
        how = Move(form.width, form.is_swapped, is_store, "any", is_repeated)
        step, is_uneven = divmod(self._columns.strides[slot], form.width)
        if self._is_transposed(slot, self._rows):
            how = how._replace(pattern="transposed")
        elif step in VECTOR_STEPS and not is_uneven and (abs(step) == 1 or not is_store):
            how = how._replace(pattern=step)
        return move.address(how=how)


def _in_tiles(axis: Axis, side: int) -> Axis:
    return Axis(-(-axis.size // side), tuple(side * stride for stride in axis.strides))
