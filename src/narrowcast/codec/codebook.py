"""Codes that index a table of values, which rise and number a power of two."""

import itertools
import math
from collections.abc import Sequence

from narrowcast.jit import F32, I32, Vector, constant, select, target
from narrowcast.jit.arithmetic import clamp
from narrowcast.jit.lanes import concatenate, look_up, split


def entries(table: Sequence[float], indices: Vector) -> Vector:
    """`table[indices]` as F32. Bits above an index's own are ignored."""
    lanes = target().vector_bytes // F32.bytes
    if indices.lanes > lanes:
        return concatenate([entries(table, part) for part in split(indices, lanes)])
    # Repeated to fill a register, a short table takes a single permute.
    copies = max(lanes // len(table), 1) if lanes > 4 else 1
    return look_up(constant([*table] * copies, F32), indices.to(I32))


def nearest_index(table: Sequence[float], value: Vector) -> Vector:
    """A binary search among the midpoints, in float32. A tie goes down, and NaN gives 0."""
    midpoints = [(below + above) / 2 for below, above in itertools.pairwise(table)]
    value, index, stride = value.to(F32), constant(0, I32, value.lanes), len(table)
    while stride > 1:
        deciding = midpoints[stride // 2 - 1 :: stride]
        midpoint = entries(deciding, index) if len(deciding) > 1 else deciding[0]
        index, stride = select(value > midpoint, index + index + 1, index + index), stride // 2
    return index


def fractional_index(table: Sequence[float], value: Vector) -> Vector:
    """Where a value lies along the table. Past an end, the last gap goes on."""
    index = constant(0, value.type, value.lanes)
    for at, (below, above) in enumerate(itertools.pairwise(table)):
        least, most = -math.inf if at == 0 else 0, math.inf if above == table[-1] else 1
        index += clamp((value - below) / (above - below), least, most)
    return index
