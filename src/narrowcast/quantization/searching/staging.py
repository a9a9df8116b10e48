"""The rows of a batch, turned so that each lies in a vector lane, and their exact errors."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from narrowcast.codec.decoder import float_format
from narrowcast.dtypes import DType
from narrowcast.jit import (
    I64,
    Job,
    Pointer,
    Type,
    Variable,
    Vector,
    constant,
    current_target,
    loop,
    maximum,
    minimum,
    target,
)
from narrowcast.jit.arithmetic import ceil_divide, clamp
from narrowcast.jit.compiler import Kernel
from narrowcast.jit.lanes import transpose
from narrowcast.jit.records import Word
from narrowcast.quantization.fitting import UNROLL, BlockFitter, reciprocal
from narrowcast.quantization.levels import FloatLevels, IntegerLevels, Levels, TableLevels
from narrowcast.quantization.searching.pieces import Batch

# Values in a task: enough to hide the cost of taking one.
TASK = 1 << 13
# A value's cost on one core, for all candidates.
NANOSECONDS = 3
# A candidate must beat the method's scale by more than the rounding in a sum of errors.
CLEAR_GAIN = 1 - 2.0**-13


class BatchShape(NamedTuple):
    rows: Word
    size: Word
    rows_a_task: Word
    candidates: Word


def levels_of(codes: DType) -> Levels:
    if codes.codebook:
        return TableLevels(codes.codebook)
    return FloatLevels(codes) if codes.is_float else IntegerLevels(codes.min, codes.max)


def plan_batch(
    kernel: Kernel, batch: Batch, candidates: int = 0, **options: Hashable
) -> Callable[..., int]:
    """What runs a kernel that reads a batch like this one through `staged`.

    It takes the batch's values, and then the kernel's own buffers.
    """
    (rows, size), work = batch.values.shape, Type("float", 8 * batch.values.itemsize)
    lanes = current_target().vector_bytes // work.bytes
    rows_a_task = lanes * max(1, TASK // (lanes * size))
    job = Job(
        kernel.address(work=work, **options),
        BatchShape(rows, size, rows_a_task, candidates),
        -(-rows // rows_a_task),
        NANOSECONDS * rows * size,
    )
    room, dtype = (job.threads, 2, lanes * -(-size // lanes), lanes), batch.values.dtype
    weights = batch.weights, batch.weight_rows
    return lambda values, *buffers: job.run(*buffers, values, *weights, np.empty(room, dtype))


class StagedRows:
    """`count` rows from `first`. Spare lanes repeat the last row, and spare values weigh nothing.

    The values are multiplied by `unit`, a power of two that keeps their squares within range.
    """

    def __init__(
        self,
        levels: Levels,
        work: Type,
        shape: BatchShape,
        buffers: Pointer,
        first: Vector,
        thread: Vector,
        floors: Pointer | None,
    ) -> None:
        self.lanes = lanes = target().vector_bytes // work.bytes
        self.first, self.count = first, minimum(shape.rows - first, lanes)
        room = ceil_divide(shape.size, lanes) * (lanes * lanes)
        values = buffers.pointer(3, work) + thread * 2 * room
        weights = values + room
        rows = [minimum(first + lane, shape.rows - 1) for lane in range(lanes)]
        weight_rows = [buffers.pointer(2, I64)[row] for row in rows]
        _turn(buffers.pointer(0, work), rows, shape.size, values)
        _turn(buffers.pointer(1, work), weight_rows, shape.size, weights)
        self.unit = _normalize(
            values, shape.size, self.load(floors) if floors else constant(0, work, lanes)
        )
        size = ceil_divide(shape.size, UNROLL) * UNROLL
        for spare in loop(shape.size, size):
            (values + spare * lanes).store(values.load(lanes))
        self.fitter = BlockFitter(levels, values, weights, size, lanes)

    def load(self, pointer: Pointer) -> Vector:
        """A number for each row."""
        return (pointer + self.first).load(self.lanes, self.count)

    def store(self, pointer: Pointer, numbers: Vector) -> None:
        (pointer + self.first).store(numbers, self.count)

    def error(self, scale: Vector, zero_point: Vector | None = None) -> Vector:
        """The weighted squared error of the decoded values. `scale` is multiplied by `unit`."""
        inverse, nearest = reciprocal(scale), self.fitter.levels.nearest

        def terms(value: Vector, weigh: Callable[[Vector], Vector]) -> list[Vector]:
            if zero_point is None:
                miss = nearest(value * inverse) * scale - value
            else:
                miss = (nearest(value * inverse + zero_point) - zero_point) * scale - value
            return [weigh(miss * miss)]

        return self.fitter.total(terms, 1)[0]


def staged(
    codes: DType,
    work: Type,
    shape: BatchShape,
    buffers: Pointer,
    task: Vector,
    thread: Vector,
    floors: Pointer | None = None,
) -> Iterator[StagedRows]:
    """Loop over a task's rows. `buffers` points to those that `plan_batch` adds.

    `floors` has a magnitude for each row, which must stay within range together with its values.
    """
    start = task * shape.rows_a_task
    stop = minimum(start + shape.rows_a_task, shape.rows)
    for first in loop(start, stop, target().vector_bytes // work.bytes):
        yield StagedRows(levels_of(codes), work, shape, buffers, first, thread, floors)


def _turn(matrix: Pointer, rows: Sequence[Vector], size: Vector, turned: Pointer) -> None:
    lanes = len(rows)
    for column in loop(0, size, lanes):
        count = minimum(size - column, lanes)
        square = [(matrix + (row * size + column)).load(lanes, count) for row in rows]
        for step, vector in enumerate(transpose(square)):
            (turned + (column + step) * lanes).store(vector)


def _normalize(values: Pointer, size: Vector, floor: Vector) -> Vector:
    """Bring each lane's largest magnitude near 1, exactly, and return the factor."""
    largest, lanes, format = Variable(floor), floor.lanes, float_format(values.type)
    for at in loop(0, size * lanes, lanes):
        largest.value = maximum(abs((values + at).load(lanes)), largest.value)
    exponent = largest.value.view(values.type.signed) >> format.mantissa_bits
    opposite = clamp(2 * format.bias - exponent, 1, 2 * format.bias - 1)
    unit = (opposite << format.mantissa_bits).view(values.type)
    for at in loop(0, size * lanes, lanes):
        (values + at).store((values + at).load(lanes) * unit)
    return unit
