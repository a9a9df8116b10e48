"""The job of a stack of matrix products.

A task takes some rows of one left-hand matrix, and a group of the right-hand one's panels. Unless
those were packed ahead it packs them into its thread's scratch, so no task waits for another, and
the whole matrix is never copied. Coded panels are decoded there too if many rows will meet them,
and otherwise in registers. Either way the sums are added in one order, which depends only on the
depth and the blocks. So a row's result does not depend on the other rows, or on the thread count.
"""

import math
from typing import NamedTuple

import numpy as np

from narrowcast.jit import (
    Job,
    Pointer,
    Variable,
    Vector,
    current_target,
    loop,
    minimum,
    select,
    task_kernel,
    when,
)
from narrowcast.jit.dot import Dot
from narrowcast.jit.job import threads_for
from narrowcast.jit.records import Address, Table, Word, read, write
from narrowcast.layout import Shape
from narrowcast.linear.epilogue import ResultRows, StoreResult
from narrowcast.linear.weights import MatrixSource, PanelLayout, Storage
from narrowcast.product.costs import cache_bytes
from narrowcast.product.microkernel import Operands, Product
from narrowcast.product.panels import PlainPanels
from narrowcast.product.summation import CHUNK_WORDS, Summation
from narrowcast.product.tiles import RegisterTile
from narrowcast.product.workspace import Areas, round_up

# Up to this many words, a sum of chunks keeps the accuracy rule. Longer ones sum chunks in stages.
_ONE_STAGE_WORDS = 64 * CHUNK_WORDS
# Up to this many rows, decoding anew for each tile costs less than a trip through the cache.
FEW_ROWS = 24
# A thread's share of the last cache, for its panels and again for the rows that meet them.
_SHARED_BYTES = 4 << 20
# Packing a panel costs about as much as multiplying ten rows by it.
_ROWS_WORTH_PACKING = 192
# Memory is slow to give pieces of rows that have fewer bytes than this.
_SHORTEST_READ = 1024
_MOST_TASK_ROWS = 2048
# Threads that run at different speeds still end together if each has this many tasks.
_TASKS_A_THREAD = 8


class StackSteps(NamedTuple):
    """How a stack of matrices lies. Distances are in bytes."""

    batch: Shape
    """For each axis of the product's batch."""
    stride: int
    """Between rows; or between columns, if it is stored by column."""


class _BatchAxis(NamedTuple):
    size: Word
    a: Word
    b: Word
    out: Word


class _TaskGrid(NamedTuple):
    rows: Word
    task_rows: Word
    row_tasks: Word
    panels: Word
    task_panels: Word
    panel_tasks: Word


class _ThreadAreas(NamedTuple):
    """Offsets into a thread's scratch, which starts with the product's own."""

    packed: Word
    decoded: Word
    thread_step: Word


class _GemmPlan(NamedTuple):
    product: Product
    grid: _TaskGrid
    areas: _ThreadAreas
    pack: Address
    """A kernel's address, or 0 if there is no such step. So is `decode`."""
    decode: Address
    a_stride: Word
    a_offsets: Address
    b: MatrixSource
    widening: Word
    """How many panels each becomes when it is decoded."""
    panel_width: Word
    panel_bytes: Word
    sum_bytes: Word
    out_stride: Word
    out_bytes: Word
    rank: Word
    axes: Table[_BatchAxis]


def plan_tasks(
    batch: Shape,
    rows: int,
    dot: Dot,
    layout: PanelLayout,
    storage: Storage | None,
    steps: tuple[StackSteps, StackSteps, StackSteps],
    epilogue: StoreResult,
) -> tuple[Job, int]:
    """The job and the bytes of its scratch. `storage` is None if b is packed already.

    The buffers are a, out, scratch, bias and limits, and then b's panels or its planes.
    """
    (a, b, out), (tile, coded, _, columns), words = steps, layout, layout.words
    widening = dot.sums.bits // tile.dot.sums.bits
    decodes = widening > 1 or (coded is not None and rows > FEW_ROWS)
    if coded and not decodes:  # The codes and the factors take registers.
        tile = tile._replace(rows=max(1, tile.rows - 2))
    tile = tile._replace(dot=dot, lanes=tile.lanes // widening).for_rows(rows)
    products = math.prod(batch) * (rows + (4 if storage or coded else 2)) * layout.panels
    nanoseconds = products * (words + 16) * tile.vectors / 6
    decoded_bytes = words * tile.row_bytes * widening if decodes else 0
    staged_bytes = decoded_bytes or (layout.panel_bytes if storage else 0)
    threads = threads_for(nanoseconds)
    grid = _divide(math.prod(batch), rows, layout, tile, staged_bytes, threads, storage)
    block_rows = min(grid.task_rows, _rows_in(_SHARED_BYTES // 4, words, tile))
    areas = Areas()
    areas.add(tile.scratch_bytes(block_rows))
    packed = areas.add(grid.task_panels * layout.panel_bytes if storage else 0)
    decoded = areas.add(grid.task_panels * decoded_bytes)
    format = PlainPanels() if decodes else layout.format
    summation = summation_of(words, layout.format.block_words)
    plan = _GemmPlan(
        Product.of(tile, [0], words, block_rows, epilogue, format, summation),
        grid,
        _ThreadAreas(packed, decoded, areas.thread_step),
        layout.packer(storage) if storage else 0,
        layout.decoder(dot.sums) if decodes else 0,
        a.stride,
        np.arange(grid.task_rows, dtype=np.int64) * a.stride,
        MatrixSource(0, 0, 0, b.stride, words, columns),
        widening,
        layout.tile.width,
        layout.panel_bytes,
        tile.dot.sums.bytes,
        out.stride,
        epilogue.dtype.itemsize,
        len(batch),
        [_BatchAxis(*axis) for axis in zip(batch, a.batch, b.batch, out.batch, strict=True)][::-1],
    )
    tasks = math.prod(batch) * grid.row_tasks * grid.panel_tasks
    job = Job(_multiply_group.address(), plan, tasks, nanoseconds)
    return job, areas.size_for(job.threads)


def summation_of(words: int, block_words: int = 1) -> Summation:
    if words <= _ONE_STAGE_WORDS:
        return Summation(unit_words=block_words)
    return Summation(16 * CHUNK_WORDS, CHUNK_WORDS, block_words)


def _rows_in(size: int, words: int, tile: RegisterTile) -> int:
    """How many rows take about `size` bytes, in whole tiles and at least four."""
    return max(4, size // (words * tile.dot.sums.bytes * tile.rows)) * tile.rows


def _divide(
    matrices: int,
    rows: int,
    layout: PanelLayout,
    tile: RegisterTile,
    staged: int,
    threads: int,
    storage: Storage | None,
) -> _TaskGrid:
    """Share out panels first, since tasks that share a panel must each pack it."""
    wanted = -(-threads * _TASKS_A_THREAD // matrices) if threads > 1 else 1
    # Rows that come from memory should meet many panels on each trip.
    stay_cached = rows <= _rows_in(_SHARED_BYTES, layout.words, tile)
    room = cache_bytes(current_target()) // 2 if stay_cached else _SHARED_BYTES
    task_panels = max(1, room // (staged or layout.panel_bytes))
    if storage == "by_row" and layout.panels * layout.panel_bytes > _SHARED_BYTES:
        task_panels = max(
            task_panels, min(_SHORTEST_READ // tile.row_bytes, 2 * _SHARED_BYTES // staged)
        )
    if stay_cached:
        task_panels = min(task_panels, max(1, layout.panels // wanted))
    panel_tasks = -(-layout.panels // task_panels)
    worthwhile = rows // (_ROWS_WORTH_PACKING if staged else 4 * tile.rows)
    row_tasks = max(min(-(-wanted // panel_tasks), worthwhile), -(-rows // _MOST_TASK_ROWS))
    if (few := matrices * panel_tasks) < 2 * threads and few * row_tasks % threads:
        row_tasks = round_up(row_tasks, threads)
    task_rows = min(rows, round_up(-(-rows // row_tasks), tile.rows))
    task_panels = -(-layout.panels // panel_tasks)
    return _TaskGrid(
        rows, task_rows, -(-rows // task_rows), layout.panels, task_panels, panel_tasks
    )


@task_kernel
def _multiply_group(parameters: Pointer, buffers: Pointer, task: Vector, thread: Vector) -> None:
    plan = read(_GemmPlan, parameters)
    a, out, scratch, bias, limits, b, scales, zero_points = map(buffers.pointer, range(8))
    grid, scratch = plan.grid, scratch + thread * plan.areas.thread_step
    group, rest = task % grid.panel_tasks, task // grid.panel_tasks
    row, panel = rest % grid.row_tasks * grid.task_rows, group * grid.task_panels
    rows, panels = (
        minimum(grid.task_rows, grid.rows - row),
        minimum(grid.task_panels, grid.panels - panel),
    )
    a_start, b_start, out_start = _matrix_offsets(plan, rest // grid.row_tasks)

    packs, decodes = plan.pack.address() != 0, plan.decode.address() != 0
    packed, decoded = scratch + plan.areas.packed, scratch + plan.areas.decoded
    with when(packs):
        source = plan.b._replace(codes=b + b_start, scales=scales, zero_points=zero_points)
        plan.pack.call(write(source), panel, panels, packed)
    weights = packed.where(packs, b + panel * plan.panel_bytes)
    with when(decodes):
        for each in loop(panels):
            plain = decoded + each * plan.widening * plan.product.panel_bytes
            plan.decode.call(weights + each * plan.panel_bytes, plan.b.words, plain)
    weights = decoded.where(decodes, weights)

    column, inputs = panel * plan.panel_width, a + (a_start + row * plan.a_stride)
    first = out + (out_start + row * plan.out_stride + column * plan.out_bytes)
    biases = bias + column * plan.sum_bytes
    result = ResultRows(first, plan.out_stride, plan.b.columns - column, biases, limits)
    # Nothing of use follows panels that lie in scratch.
    gap = select(packs | decodes, -panels * plan.widening * plan.product.panel_bytes, 0)
    operands = Operands(inputs, plan.a_offsets, rows, weights, panels * plan.widening, scratch, gap)
    plan.product.run(operands, result)


def _matrix_offsets(plan: _GemmPlan, matrix: Vector) -> list[Vector]:
    """Where that matrix of the stack starts, in a, b and out."""
    offsets, rest = [Variable(0) for _ in range(3)], Variable(matrix)
    for axis in loop(plan.rank):
        size, *strides = plan.axes[axis]
        for offset, stride in zip(offsets, strides, strict=True):
            offset.value += rest.value % size * stride
        rest.value //= size
    return [offset.value for offset in offsets]
