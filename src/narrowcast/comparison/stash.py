"""A tile's real values, side by side on the stack, so that they are decoded only once."""

import math
from collections.abc import Iterator, Sequence

from narrowcast.comparison.extremes import Extreme
from narrowcast.comparison.sums import TILE_ELEMENTS
from narrowcast.jit import F32, F64, U32, Variable, Vector, constant, loop, select, stack, when
from narrowcast.walk.tile import Span, Tile

# A walk rounds a tile up to whole rows, which can nearly double it.
MOST_ELEMENTS = 2 * TILE_ELEMENTS


class Stash:
    """The float32 values of both operands. `put` every span, and then `close`."""

    def __init__(self, tile: Tile) -> None:
        self._lanes, self._count = tile.lanes, Variable(0)
        self._sides = [stack(F32, MOST_ELEMENTS + tile.lanes) for _ in range(2)]
        self._largest = [Extreme(constant(0, U32)) for _ in self._sides]

    def put(self, span: Span, reals: Sequence[Vector]) -> None:
        self._store(self._count.value, reals)
        self._count.value += span.lanes if span.count is None else span.count

    def close(self) -> list[Vector]:
        """Zero the pairs that are not finite, and return each side's greatest magnitude."""
        self._store(self._count.value, [constant(0, F32, self._lanes)] * 2)
        first, second = self._magnitudes()
        with when(~((first < math.inf) & (second < math.inf)), likely=False):
            for largest in self._largest:
                largest.forget()
            for at, reals in self.vectors():
                is_finite = reals[0].is_finite() & reals[1].is_finite()
                self._store(at, [select(is_finite, real, 0) for real in reals])
        return self._magnitudes()

    def vectors(self) -> Iterator[tuple[Vector, list[Vector]]]:
        """The place and the values of each vector. The last is filled out with zeros."""
        for at in loop(0, self._count.value, self._lanes):
            yield at, [(side + at).load(self._lanes) for side in self._sides]

    def _store(self, at: Vector, reals: Sequence[Vector]) -> None:
        for side, largest, real in zip(self._sides, self._largest, reals, strict=True):
            (side + at).store(real)
            largest.see(abs(real).view(U32))  # As integers, NaN is above infinity.

    def _magnitudes(self) -> list[Vector]:
        return [largest.result().view(F32).to(F64) for largest in self._largest]
