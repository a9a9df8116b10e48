"""How a tensor's values became its codes, which `like=` repeats for other values."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from narrowcast.dtypes import DType
from narrowcast.layout import Shape
from narrowcast.operand.form import Scaling
from narrowcast.operand.operand import Operand


class Preprocessing(NamedTuple):
    """What was done to each row before it was quantized."""

    is_normalized: bool = False


NO_PREPROCESSING = Preprocessing()


@dataclass(frozen=True, eq=False)
class Coding:
    """All of a quantized tensor but its codes. It never changes, since scales are read-only."""

    dtype: DType
    shape: Shape
    scaling: Scaling[Operand] | None
    preprocessing: Preprocessing = NO_PREPROCESSING

    @property
    def identity(self) -> Coding:
        return self


def row_shape(shape: Shape) -> Shape:
    """The first axis counts the rows, but a vector is one row."""
    return shape[1:] or shape
