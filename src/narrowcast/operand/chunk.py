"""A box of indices within a larger tensor."""

from __future__ import annotations

import math
from typing import NamedTuple

from narrowcast.layout import Shape


class Chunk(NamedTuple):
    """The box of `shape` at `origin`, in a tensor of shape `whole`.

    Random bits and the indices in messages are those of the whole, so no result depends on the cut.
    """

    whole: Shape
    origin: Shape
    shape: Shape

    @classmethod
    def of(cls, whole: Shape) -> Chunk:
        """All of a tensor."""
        return cls(whole, (0,) * len(whole), whole)

    @property
    def position(self) -> int:
        """The row-major position of the chunk's first element."""
        position = 0
        for index, size in zip(self.origin, self.whole, strict=True):
            position = position * (size or 1) + index
        return position

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def ranges(self) -> tuple[range, ...]:
        return tuple(range(at, at + n) for at, n in zip(self.origin, self.shape, strict=True))

    @property
    def slices(self) -> tuple[slice, ...]:
        return tuple(slice(indices.start, indices.stop) for indices in self.ranges)
