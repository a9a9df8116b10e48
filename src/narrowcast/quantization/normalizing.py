"""Rows scaled to length 1, as cosine search wants them.

The length is summed in float64 in one fixed order, so the result is the same on every CPU.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from narrowcast.dtypes import FLOAT64
from narrowcast.errors import Error
from narrowcast.jit import (
    F32,
    F64,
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
from narrowcast.jit.records import Word, read
from narrowcast.operand.operand import Operand
from narrowcast.walk.transfer import transfer

_LANES = 16
# Squares of float64 values beyond these leave its range, so such rows are first scaled, exactly.
_HUGE, _TINY = 2.0**400, 2.0**-400


class _MatrixSizes(NamedTuple):
    rows: Word
    columns: Word


def normalize_rows(source: Operand, destination: Operand, first_row: int = 0) -> int:
    """Fill a row-major float32 or float64 `destination`. Returns how many rows are, and stay, 0."""
    if source.form != destination.form:
        transfer(source, destination, is_fresh=True)
        source = destination
    lengths = _run(source, destination)
    for row in np.flatnonzero(~np.isfinite(lengths))[:1]:
        place = f"row {first_row + row:,} (from 0)"
        raise Error(f"{place} holds NaN or infinity, so it cannot be normalized.")
    return int(np.count_nonzero(lengths == 0))


def row_lengths(rows: Operand) -> NDArray[np.float64]:
    """Those of row-major float32 or float64 rows."""
    return _run(rows, None)


def _run(source: Operand, destination: Operand | None) -> NDArray[np.float64]:
    lengths, lane = np.empty(source.shape[0]), F64 if source.dtype is FLOAT64 else F32
    kernel = _normalize_rows.address(lane=lane, divides=destination is not None)
    sizes = _MatrixSizes(len(lengths), math.prod(source.shape[1:]))
    place = (destination or source).address
    Job(kernel, sizes, tasks=1, nanoseconds=0).run(source.address, place, lengths)
    return lengths


@task_kernel
def _normalize_rows(
    sizes: Pointer, buffers: Pointer, task: Vector, thread: Vector, *, lane: Type, divides: bool
) -> None:
    rows, columns = read(_MatrixSizes, sizes)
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
        buffers.pointer(2, F64)[row] = length if divides else length / factor
        divisor = select(length == 0, 1, length)
        for column in loop(0, columns, _LANES) if divides else ():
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
