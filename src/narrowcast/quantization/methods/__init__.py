"""Ways to turn a block's extremes into its scale: one module for each family."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

from narrowcast.dtypes import DType
from narrowcast.jit import Vector


class Blocks(NamedTuple):
    """What a method knows of some blocks, one in each lane."""

    low: Vector
    high: Vector
    """For a method with one end, the largest magnitude. `low` is then its negative."""
    codes: DType
    scale_dtype: DType
    global_scale: Vector | None


class Method(ABC):
    """Subclasses are frozen dataclasses, since a kernel is cached under their `repr`."""

    ends: ClassVar[int] = 1
    """How many extremes a scale needs: the largest magnitude, or else the high and the low."""

    @abstractmethod
    def choose(self, blocks: Blocks) -> tuple[Vector, Vector | None]:
        """Emit the code that finds the scales and any zero points, which the caller rounds."""

    def global_method(self, codes: DType, scale_dtype: DType) -> Method | None:
        """What chooses a global scale from the whole tensor's extremes, before any block's."""
        return None

    def with_scale_rule(self, rule: str) -> Method | None:
        """This method under another `scale_rule`, or None if it has no such option."""
        return None
