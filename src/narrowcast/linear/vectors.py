"""A float matrix times one vector. Each value is used once, so it is read where it lies.

The sums are added in the general product's order, and so have the same bits.
"""

from collections.abc import Iterator
from typing import NamedTuple

from narrowcast.jit import (
    I64,
    Job,
    Pointer,
    Type,
    Variable,
    Vector,
    constant,
    loop,
    minimum,
    select,
    stack,
    target,
    task_kernel,
    when,
)
from narrowcast.jit.arithmetic import multiply_add
from narrowcast.jit.dot import Dot
from narrowcast.jit.job import threads_for
from narrowcast.jit.lanes import transpose
from narrowcast.jit.records import Address, Word, read
from narrowcast.linear.gemm import Gemm, holds_words
from narrowcast.linear.tasks import summation_of
from narrowcast.operand.form import Form
from narrowcast.product.workspace import round_up

# A task's three levels of sums stay in the first cache, and it still reads long runs of a row.
_TASK_OUTPUTS = 2048
# This many rows are added to the sums for each time that those are loaded and stored.
_ROWS_AT_ONCE = 8
# So many columns are read side by side. More would outrun the processor's fetching ahead.
_GROUP = 16
# A long column is fetched this far ahead. Short ones are fetched a whole group ahead.
_PREFETCH_VALUES = 128
_LONG_COLUMN = 1024


class _VectorPlan(NamedTuple):
    outputs: Word
    task_outputs: Word
    matrix_stride: Word
    """In values, along the axis that is not consecutive."""
    vector_stride: Word
    cuts: Address
    pieces: Word
    chunk_pieces: Word


def plan_vector_product(a: Form, b: Form, out: Form, dot: Dot) -> Gemm | None:
    """None unless one side is a vector, and all three are plain floats that lie suitably."""
    is_plain = all(holds_words(each, dot) and len(each.shape) <= 2 for each in (a, b, out))
    if not is_plain or out.size < _GROUP or out.size not in out.shape:
        return None
    depth = a.shape[-1]
    is_left = a.size == depth
    vector, matrix = (a, b) if is_left else (b, a)
    along, across = matrix.strides if is_left else matrix.strides[::-1]
    step, width = vector.strides[-1 if is_left else 0], out.width
    is_even = not any(stride % width for stride in (along, across, step))
    if (
        not is_even
        or width not in (along, across)
        or out.strides[out.shape.index(out.size)] != width
    ):
        return None

    is_by_row, nanoseconds = across == width, matrix.size * width / 400
    share = -(-out.size // (threads_for(nanoseconds) * (1 if is_by_row else 4)))
    task_outputs = round_up(-(-share // -(-share // _TASK_OUTPUTS)), _GROUP)
    summation = summation_of(depth)
    cuts, stride = summation.cuts(depth), along if is_by_row else across
    sizes = out.size, task_outputs, stride // width, step // width
    plan = _VectorPlan(*sizes, cuts, len(cuts) - 1, summation.chunk_pieces(1, cuts))
    kernel = (_add_rows if is_by_row else _multiply_columns).address(type=dot.sums)
    run = Job(kernel, plan, -(-out.size // task_outputs), nanoseconds).run
    if is_left:
        return Gemm(lambda a, b, out, _, __: run(b[0], a[0], out), None)
    return Gemm(lambda a, b, out, _, __: run(a[0], b[0], out), None)


def _pieces(plan: _VectorPlan) -> Iterator[tuple[Vector, Vector, Vector]]:
    """Where each starts and stops, and whether it ends a chunk."""
    cuts = plan.cuts.view(I64)
    for piece in loop(1, plan.pieces + 1):
        yield (
            cuts[piece - 1],
            cuts[piece],
            (piece % plan.chunk_pieces == 0) | (piece == plan.pieces),
        )


class _StagedSums:
    """The running sum, its chunk's, and the total. Minus zero adds nothing, even to a zero."""

    def __init__(self, type: Type, most: int, count: Vector) -> None:
        self.lanes, self._count = target().vector_bytes // type.bytes, count
        self.running, self._chunk, self._total = (stack(type, most) for _ in range(3))
        self._zero, self._nothing = (constant(zero, type, self.lanes) for zero in (0.0, -0.0))
        for at in loop(0, count, self.lanes):
            (self.running + at).store(self._zero)
            (self._chunk + at).store(self._nothing)
            (self._total + at).store(self._nothing)

    def end_piece(self, ends_chunk: Vector) -> None:
        self._carry(self.running, self._chunk, self._zero)
        with when(ends_chunk):
            self._carry(self._chunk, self._total, self._nothing)

    def write(self, out: Pointer) -> None:
        for at in loop(0, self._count, self.lanes):
            count = minimum(self._count - at, self.lanes)
            (out + at).store((self._total + at).load(self.lanes), count)

    def _carry(self, lower: Pointer, upper: Pointer, fresh: Vector) -> None:
        for at in loop(0, self._count, self.lanes):
            (upper + at).store((lower + at).load(self.lanes) + (upper + at).load(self.lanes))
            (lower + at).store(fresh)


@task_kernel
def _add_rows(
    parameters: Pointer, buffers: Pointer, task: Vector, thread: Vector, *, type: Type
) -> None:
    """For a matrix whose outputs are consecutive."""
    plan = read(_VectorPlan, parameters)
    matrix, vector, out = (buffers.pointer(at, type) for at in range(3))
    first = task * plan.task_outputs
    count = minimum(plan.task_outputs, plan.outputs - first)
    sums = _StagedSums(type, _TASK_OUTPUTS, count)
    lanes, whole = sums.lanes, count & -sums.lanes

    def add(row: Vector, rows: int) -> None:
        factors = [vector[(row + each) * plan.vector_stride] for each in range(rows)]

        def add_at(column: Vector, count: Vector | None) -> None:
            total = (sums.running + column).load(lanes)
            for each, factor in enumerate(factors):
                values = matrix + ((row + each) * plan.matrix_stride + first + column)
                total = multiply_add(values.load(lanes, count), factor, total)
            (sums.running + column).store(total)

        for column in loop(0, whole, lanes):
            add_at(column, None)
        with when(whole < count):
            add_at(whole, count - whole)

    for start, stop, ends_chunk in _pieces(plan):
        rest = stop - (stop - start) % _ROWS_AT_ONCE
        for row in loop(start, rest, _ROWS_AT_ONCE):
            add(row, _ROWS_AT_ONCE)
        for row in loop(rest, stop):
            add(row, 1)
        sums.end_piece(ends_chunk)
    sums.write(out + first)


@task_kernel
def _multiply_columns(
    parameters: Pointer, buffers: Pointer, task: Vector, thread: Vector, *, type: Type
) -> None:
    """For a matrix whose terms are consecutive. Squares of it are transposed in registers."""
    plan = read(_VectorPlan, parameters)
    matrix, vector, out = (buffers.pointer(at, type) for at in range(3))
    last = minimum((task + 1) * plan.task_outputs, plan.outputs)
    for group in loop(task * plan.task_outputs, last, _GROUP):
        first = minimum(group, plan.outputs - _GROUP)  # The last group overlaps the one before.
        columns = [matrix + (first + each) * plan.matrix_stride for each in range(_GROUP)]
        sums = _StagedSums(type, _GROUP, constant(_GROUP, I64))
        for start, stop, ends_chunk in _pieces(plan):
            _sum_piece(plan, columns, vector, start, stop, sums)
            sums.end_piece(ends_chunk)
        sums.write(out + first)


def _sum_piece(
    plan: _VectorPlan,
    columns: list[Pointer],
    vector: Pointer,
    start: Vector,
    stop: Vector,
    sums: _StagedSums,
) -> None:
    type, side, step = vector.type, sums.lanes, plan.vector_stride
    places = range(0, _GROUP, side)
    is_long = plan.cuts.view(I64)[plan.pieces] >= _LONG_COLUMN
    ahead = select(is_long, _PREFETCH_VALUES, _GROUP * plan.matrix_stride)
    totals, rest = [Variable(constant(0, type, side)) for _ in places], stop - (stop - start) % side
    for at in loop(start, rest, side):
        for place, total in zip(places, totals, strict=True):
            rows = [column + at for column in columns[place : place + side]]
            for row in rows:
                (row + ahead).prefetch()
            for each, values in enumerate(transpose([row.load(side) for row in rows])):
                total.value = multiply_add(values, vector[(at + each) * step], total.value)
    spilled = stack(type, side * side)
    for place, total in zip(places, totals, strict=True):
        with when(rest < stop):
            square = [
                (each + rest).load(side, stop - rest) for each in columns[place : place + side]
            ]
            for each, values in enumerate(transpose(square)):
                (spilled + each * side).store(values)
            for at in loop(rest, stop):
                values = (spilled + (at - rest) * side).load(side)
                total.value = multiply_add(values, vector[at * step], total.value)
        (sums.running + place).store(total.value)
