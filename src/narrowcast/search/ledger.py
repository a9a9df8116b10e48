"""Which screen the next slab goes through. The choice changes only the time, never the result."""

from collections.abc import Sequence

from narrowcast.search.screening import Effort
from narrowcast.search.screens import Screen

# Rough costs in cycles, with 64-byte vectors: for each value of an exact distance, among all the
# pairs or on its own; for each pair of those; and for a pair that passes a screen.
_DIRECT_CYCLES, _MEASURED_CYCLES, _PAIR_CYCLES, _PASS_CYCLES = 1 / 6, 1 / 3, 10, 20
# While the heaps are young, even a good screen passes this many pairs for each of their entries.
_EARLY_PASSES = 4
# A screen that has lost some time is tried again after this many times as much other work.
_PATIENCE = 32


class Ledger:
    """For each screen, the cycles that it has saved lately, against the next finer way.

    One that is in debt rests, and the finer way takes its place. After the last screen comes the
    direct search.
    """

    def __init__(self, screens: Sequence[Screen], width: int, entries: int) -> None:
        """`entries` counts those of all the heaps."""
        self._pair_cycles = [screen.cycles * width for screen in screens]
        self._pair_cycles.append(_DIRECT_CYCLES * width + _PAIR_CYCLES)
        self._measuring_cycles = _MEASURED_CYCLES * width + _PASS_CYCLES
        self._most_credit = _EARLY_PASSES * entries * self._measuring_cycles
        self._credits = [self._most_credit] * len(screens)

    @property
    def level(self) -> int:
        """The number of the first screen that is not in debt, or one more than the last."""
        return next(at for at, credit in enumerate([*self._credits, 0]) if credit >= 0)

    def enter(self, level: int, pairs: int, effort: Effort) -> None:
        """Account for a slab of this many `pairs`."""
        cost = pairs * self._pair_cycles[level]
        for resting in range(level):
            self._credits[resting] += cost / _PATIENCE
        if level < len(self._credits):
            cost += effort.waited * _PASS_CYCLES + effort.measured * self._measuring_cycles
            saved = pairs * self._pair_cycles[level + 1] - cost
            self._credits[level] = min(self._credits[level] + saved, self._most_credit)
