"""What a pass finds in a chunk, in a form that merges with the others."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from narrowcast.operand.chunk import Chunk


@dataclass(frozen=True)
class Measure:
    """Counts or errors, which add up, or else keys or bits for a `part` of the scales."""

    found: NDArray[Any]
    part: Chunk | None = None

    def __add__(self, other: Measure) -> Measure:
        """This overwrites `self`: a copy of the whole grid for each chunk would be quadratic."""
        if other.part is None:
            return Measure(self.found + other.found)
        keys = self.whole()
        place = keys[:, *other.part.slices]
        np.maximum(place, other.found, out=place)
        return Measure(keys, Chunk.of(other.part.whole))

    def whole(self) -> NDArray[Any]:
        if self.part is None or self.part.shape == self.part.whole:
            return np.require(self.found, requirements=["C", "A", "W"])
        keys = np.zeros((len(self.found), *self.part.whole), self.found.dtype)
        keys[:, *self.part.slices] = self.found
        return keys
