"""Counts of the values that a conversion clips or flushes, and the error for one it refuses."""

from __future__ import annotations

import operator
from typing import Literal, NamedTuple

from narrowcast.errors import Error
from narrowcast.layout import Shape

Reason = Literal["nan", "overflow", "inexact", "too_wide"]


class Tally(NamedTuple):
    """Counts of values. Those of chunks add up."""

    clipped: int = 0
    """Out of the destination's range once rounded."""
    flushed: int = 0
    """Not zero, but rounded to zero."""
    nonfinite: int = 0
    """NaN or infinite in the source."""
    nonzero: int = 0
    """Finite and not zero before rounding: those that could have been flushed."""

    def __add__(self, other: Tally) -> Tally:  # type: ignore[override]
        return Tally._make(map(operator.add, self, other))


class RefusedValueError(Error):
    """The first value that a rule refuses. Callers with other options reword it from its fields."""

    def __init__(self, message: str, reason: Reason, index: Shape, value: float) -> None:
        super().__init__(message, reason, index, value)
        self.reason, self.index, self.value = reason, index, value

    def __str__(self) -> str:
        return str(self.args[0])
