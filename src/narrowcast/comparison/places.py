"""Where the failures lie. A second pass lists them, so a comparison that passes pays nothing."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from narrowcast.comparison.pairs import Judge, Pair
from narrowcast.comparison.sums import summing_walk
from narrowcast.comparison.tolerance import Limits
from narrowcast.jit import I64, current_target, select, when
from narrowcast.jit.lanes import any_lane
from narrowcast.layout import Shape
from narrowcast.walk.space import Access
from narrowcast.walk.tile import Port, Tile, body

Positions = NDArray[np.int64]

# More failures than this are not listed, which bounds the time and the memory that they take.
MOST_LISTED = 1 << 16
_MOST_NAMED = 4


class FailureLister:
    def __init__(self, shape: Shape, operands: Mapping[str, Access]) -> None:
        self._words = 1 + (MOST_LISTED + 1) * (current_target().vector_bytes // 4)
        record = {"record": Access.of_record(self._words)}
        self._walk = summing_walk(_list_failures, shape, {**operands, **record})

    def run(self, arguments: Sequence[Any]) -> Positions:
        """The row-major position of each failure, in any order."""
        records = np.empty((self._walk.threads, self._words), np.int64)
        records[:, 0] = 0
        self._walk.run(*arguments, records)
        lanes: Positions = np.concatenate([record[1 : 1 + record[0]] for record in records])
        return lanes[lanes >= 0]


@body
def _list_failures(
    tile: Tile,
    *,
    actual: Port,
    expected: Port,
    index: Port,
    limits: Port,
    record: Port,
    atol: Port | None = None,
) -> None:
    """The record is a count, and then whole spans, with -1 in the lanes that pass."""
    judge, words = Judge(actual, expected, tile.record(Limits, limits), atol), tile.pointer(record)
    words = words.view(I64)
    for span in tile.spans():
        pair = Pair(span, judge)
        fails = pair.fails | pair.is_unmatched
        with when(any_lane(fails), likely=False), when(words[0] < MOST_LISTED * tile.lanes):
            (words + 1 + words[0]).store(select(fails, span.positions(index).indices.to(I64), -1))
            words[0] += span.lanes


def describe_places(positions: Positions, shape: Shape) -> str | None:
    """A sentence about each axis on which the failures keep to a few indices, or a short range.

    >>> describe_places(np.arange(31, 2048, 32), (64, 32))
    'All 64 are in column 31.'
    """
    found, rest = list[str](), positions
    for axis in reversed(range(len(shape))):
        rest, indices = np.divmod(rest, shape[axis])
        if spelled := _spell_indices(np.unique(indices).tolist(), len(positions), shape[axis]):
            found.insert(0, _on_axis(spelled, axis, len(shape)))
    if len(positions) < 2 or not found:
        return None
    count = "Both" if len(positions) == 2 else f"All {len(positions):,}"
    return f"{count} are {', and '.join(found)}."


def _spell_indices(indices: list[int], failures: int, size: int) -> str | None:
    if len(indices) <= min(_MOST_NAMED, failures // 2, size // 2):
        *others, last = map(str, indices)
        return f"{', '.join(others)} and {last}" if others else last
    is_narrow = failures > _MOST_NAMED and indices[-1] - indices[0] < size // 2
    return f"{indices[0]} to {indices[-1]}" if is_narrow else None


def _on_axis(indices: str, axis: int, rank: int) -> str:
    is_one = indices.isdigit()
    if rank == 2:
        return f"in {('row', 'column')[axis]}{'' if is_one else 's'} {indices}"
    return f"at {'index' if is_one else 'indices'} {indices}" + f" of axis {axis}" * (rank > 1)
