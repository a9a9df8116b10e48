"""Grids of points in a kernel, and the tables of offsets that tell a product where its rows lie."""

from collections.abc import Iterator, Sequence
from typing import Any

from narrowcast.jit import I64, Pointer, Variable, Vector, repeat
from narrowcast.jit.lanes import lane_numbers

# `list_offsets` writes this many at a time.
_LANES = 4


def grid(counts: Sequence[Vector]) -> Iterator[tuple[Vector, ...]]:
    """Nested loops in a kernel, the last axis innermost. No count is 0."""
    if not counts:
        yield ()
        return
    for first in repeat(0, counts[0]):
        for others in grid(counts[1:]):
            yield first, *others


def offset(index: Sequence[Any], steps: Sequence[Any]) -> Any:
    """The distance to `index`, whose axes are the first of those of `steps`."""
    return sum(at * step for at, step in zip(index, steps, strict=False))


def table_bytes(points: int) -> int:
    """The room that `list_offsets` needs."""
    return (points + _LANES) * I64.bytes


def list_offsets(table: Pointer, counts: Sequence[Vector], steps: Sequence[Vector]) -> Vector:
    """Write the offset of every point of a grid, in row-major order, and return their number."""
    filled, ramp = Variable(0), lane_numbers(I64, _LANES) * steps[-1]
    for index in grid(counts[:-1]):
        offsets = Variable(ramp + offset(index, steps))
        for column in repeat(0, counts[-1], _LANES):
            (table.view(I64) + (filled.value + column)).store(offsets.value)
            offsets.value += steps[-1] * _LANES
        filled.value += counts[-1]
    return filled.value
