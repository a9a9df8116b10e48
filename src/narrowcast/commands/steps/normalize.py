"""Rows scaled to length 1, as cosine search wants them.

The length is summed in float64 in one fixed order, so the result is the same on every CPU.
"""

import math

import numpy as np

from narrowcast.dtypes import FLOAT32, FLOAT64, DType
from narrowcast.errors import Error
from narrowcast.files.io.scratch import Scratch
from narrowcast.files.tensors import StoredTensor
from narrowcast.jit import (
    F32,
    F64,
    I64,
    Job,
    Pointer,
    Type,
    Variable,
    Vector,
    constant,
    loop,
    maximum,
    minimum,
    select,
    task_kernel,
    when,
)
from narrowcast.jit.arithmetic import sqrt
from narrowcast.jit.lanes import fold
from narrowcast.operand.chunk import Chunk
from narrowcast.operand.operand import Operand
from narrowcast.walk.transfer import transfer

_LANES = 16
# Squares of float64 values beyond these leave its range, so such rows are first scaled, exactly.
_HUGE, _TINY = 2.0**400, 2.0**-400


def normalized_dtype(tensor: StoredTensor) -> DType:
    return FLOAT32 if FLOAT32.holds(tensor.real_dtype) else FLOAT64


def normalize(
    source: Operand, tensor: StoredTensor, chunk: Chunk, scratch: Scratch
) -> tuple[Operand, int]:
    """A chunk of whole rows at length 1, and how many of them are zero and stay so."""
    if len(tensor.shape) < 2:
        raise Error(f"--normalize works on rows, but this is {tensor}. Give it a --shape.")
    dtype = normalized_dtype(tensor)
    result = scratch.operand(dtype, chunk.shape)
    if source.form != result.form:
        transfer(source, result, is_fresh=True)
        source = result
    lengths = scratch.take(8 * chunk.shape[0]).view(np.float64)
    kernel = _normalize_rows.address(lane=F64 if dtype is FLOAT64 else F32)
    sizes = [len(lengths), math.prod(chunk.shape[1:])]
    Job(kernel, sizes, tasks=1, nanoseconds=0).run(source.address, result.address, lengths)
    for row in np.flatnonzero(~np.isfinite(lengths))[:1]:
        place = f"row {chunk.origin[0] + row:,} (from 0)"
        raise Error(f"{place} holds NaN or infinity, so --normalize cannot find its length.")
    return result, int(np.count_nonzero(lengths == 0))


@task_kernel
def _normalize_rows(
    sizes: Pointer, buffers: Pointer, task: Vector, thread: Vector, *, lane: Type
) -> None:
    rows, columns = sizes.view(I64)[0], sizes.view(I64)[1]
    for row in loop(rows):
        source, destination = (buffers.pointer(each, lane) + row * columns for each in (0, 1))
        factor = _safe_factor(source, columns) if lane == F64 else constant(1, F64)
        squares = Variable(constant(0, F64, _LANES))
        for column in loop(0, columns, _LANES):
            values = (source + column).load(_LANES, minimum(columns - column, _LANES)).to(
                F64
            ) * factor
            squares.value += values * values
        length = sqrt(fold(squares.value, Vector.__add__))
        buffers.pointer(2, F64)[row] = length
        divisor = select(length == 0, 1, length)
        for column in loop(0, columns, _LANES):
            count = minimum(columns - column, _LANES)
            values = (source + column).load(_LANES, count).to(F64) * factor
            (destination + column).store((values / divisor).to(lane), count)


def _safe_factor(row: Pointer, columns: Vector) -> Vector:
    largest = Variable(constant(0, F64, _LANES))
    for column in loop(0, columns, _LANES):
        values = (row + column).load(_LANES, minimum(columns - column, _LANES))
        largest.value = maximum(abs(values), largest.value)
    magnitude, factor = fold(largest.value, maximum), Variable(constant(1, F64))
    with when(magnitude > _HUGE):
        factor.value = 2.0**-600
    with when(magnitude < _TINY):
        factor.value = 2.0**600
    return factor.value
