"""How a tensor's values became its codes, which `like=` repeats for other values."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from numpy.typing import NDArray

from narrowcast.dtypes import DType
from narrowcast.layout import Shape
from narrowcast.operand.form import Scaling
from narrowcast.operand.operand import Operand


class Preprocessing(NamedTuple):
    """What was done to each row before it was centred and quantized. Columns were cut first."""

    is_normalized: bool = False
    columns: tuple[int, int, int] | None = None
    """The start and the stop of those that were kept, and how many there were."""

    def then_cut(self, kept: range, width: int) -> Preprocessing:
        """A part of a normalized row has no known length, so no other row can be made like it."""
        if self.is_normalized:
            return NO_PREPROCESSING
        start, _, first_width = self.columns or (0, width, width)
        return Preprocessing(columns=(start + kept.start, start + kept.stop, first_width))

    def columns_of(self, shape: Shape) -> range | None:
        """Those to keep of other rows, if they are as wide as these were before the cut."""
        if self.columns and shape[-1:] == self.columns[2:]:
            return range(*self.columns[:2])
        return None


NO_PREPROCESSING = Preprocessing()


@dataclass(frozen=True, eq=False)
class Coding:
    """All of a quantized tensor but its codes. It never changes, since scales are read-only."""

    dtype: DType
    shape: Shape
    scaling: Scaling[Operand] | None
    preprocessing: Preprocessing = NO_PREPROCESSING
    center: NDArray[Any] | None = None
    """The mean row, if that was subtracted."""

    @property
    def identity(self) -> Coding:
        return self


def row_shape(shape: Shape) -> Shape:
    """The first axis counts the rows, but a vector is one row."""
    return shape[1:] or shape
