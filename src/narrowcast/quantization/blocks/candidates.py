"""What the search tries for a block type. Each candidate costs one pass over the values.

The counts are enough to beat ggml on a language model's weights, where twice as many gain about
0.1 dB. Uneven importance moves the best scale further from the one that covers the block, so with
importance the search is wider.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from narrowcast.block_types import BlockFields

_SCALE_STEPS = ((0, 0), (1, 0), (-1, 0))
# A larger scale goes with a larger offset, so the other two corners are seldom of use.
_PAIR_STEPS = (*_SCALE_STEPS, (0, 1), (0, -1), (1, 1), (-1, -1))


class Candidates(NamedTuple):
    stretches: Sequence[float] = ()
    """For `BlockFitter.fit_scale`. 1 puts the extreme value on the lowest level."""
    margins: Sequence[tuple[float, float]] = ()
    """For `BlockFitter.fit_scale_and_offset`."""
    steps: Sequence[tuple[int, int]] = _SCALE_STEPS
    """From the rounded sub-scale and sub-offset."""


def candidates_for(fields: BlockFields, is_weighted: bool) -> Candidates:
    if fields.offset is not None:
        count = (3 if fields.sub_scales else 4) if is_weighted else 2
        margins = _falling((count - 1) / 4, 0.5, count)
        return Candidates(margins=list(itertools.product(margins, margins)), steps=_PAIR_STEPS)
    # How far below zero to put the extreme value, in levels. A negative place is above zero.
    if fields.table:
        end = -fields.table[0]
        places = _falling(end + 15, 5, 7) + _falling(10 - fields.table[-1], 5, 5)
        if is_weighted:  # A small value that counts for much may lie far from any level.
            places += [end * stretch for stretch in (0.55, 0.8, 1.2, -0.5, -0.72, -1.05)]
    elif (end := -fields.codes.low) > 16:
        places = _falling(end + 1, 0.7, 14) if is_weighted else _falling(end + 0.3, 0.7, 9)
    elif is_weighted:
        places = _falling(end + 1.5, 0.3, 15) + _falling(2.5 - end, 0.45, 8) * (end <= 8)
    else:
        places = _falling(end + 0.7, 0.4, 5)
    return Candidates([place / end for place in places])


def _falling(first: float, step: float, count: int) -> list[float]:
    return [first - step * number for number in range(count)]
