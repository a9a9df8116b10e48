"""A base that is mostly copies of a few vectors, such as the embedding of an empty text.

No screen can tell copies apart, so each would be measured. But ties go to the lower id, and so a
row with k copies before it is nobody's neighbour.
"""

import collections
from typing import Any

import numpy as np
from numpy.typing import NDArray

# A row is common if a sample has it this often. Each common row costs one pass over the base.
_SAMPLE_ROWS, _COMMON_COUNT = 64, 4
_COMPARED_VALUES = 1 << 20


def rows_worth_searching(rows: NDArray[Any], k: int) -> NDArray[np.intp] | None:
    """The numbers of the rows that can be neighbours, if that leaves out at least half.

    >>> rows_worth_searching(np.float32([[7]] * 5 + [[3]] + [[7]] * 5), 2)
    array([0, 1, 5])
    """
    sample = rows[:: len(rows) // _SAMPLE_ROWS | 1]
    counts = collections.Counter(row.tobytes() for row in sample)
    common = {row: count for row, count in counts.items() if count >= _COMMON_COUNT}
    if 2 * sum(common.values()) < len(sample):
        return None
    is_kept, step = np.ones(len(rows), bool), _COMPARED_VALUES // rows.shape[1] + 1
    for data in common:
        row, pieces = np.frombuffer(data, rows.dtype), np.split(rows, range(step, len(rows), step))
        is_copy = np.concatenate([(piece == row).all(axis=1) for piece in pieces])
        is_kept[np.flatnonzero(is_copy)[k:]] = False
    kept = np.flatnonzero(is_kept)
    return kept if 2 * len(kept) <= len(rows) else None
