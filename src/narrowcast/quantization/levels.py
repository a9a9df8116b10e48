"""The values that codes stand for before they are scaled, as the scale search sees them."""

from dataclasses import dataclass
from typing import Protocol

from narrowcast.codec.codebook import entries, nearest_index
from narrowcast.codec.decoder import float_format
from narrowcast.dtypes import DType
from narrowcast.jit import Vector, maximum
from narrowcast.jit.arithmetic import clamp, nearest


class Levels(Protocol):
    @property
    def low(self) -> float: ...

    @property
    def high(self) -> float: ...

    def nearest(self, value: Vector) -> Vector:
        """The closest level, as a float. NaN becomes the lowest."""


@dataclass(frozen=True)
class IntegerLevels:
    low: float
    high: float

    def nearest(self, value: Vector) -> Vector:
        return nearest(clamp(value, self.low, self.high))


@dataclass(frozen=True)
class FloatLevels:
    """The finite values of a narrow float."""

    dtype: DType

    @property
    def low(self) -> float:
        return self.dtype.min

    @property
    def high(self) -> float:
        return self.dtype.max

    def nearest(self, value: Vector) -> Vector:
        """Add and take away a number whose last place is the spacing of the levels nearby."""
        value, format = clamp(value, self.low, self.high), float_format(value.type)
        binade = (value.view(value.type.signed) & (format.max_code + 1)).view(value.type)
        spare_bits = format.mantissa_bits - self.dtype.mantissa_bits
        large = maximum(binade, 2.0**self.dtype.min_exponent) * (1.5 * 2.0**spare_bits)
        return value + large - large


@dataclass(frozen=True)
class TableLevels:
    """A codebook, in rising order. A tie goes to the lower level."""

    table: tuple[float, ...]

    @property
    def low(self) -> float:
        return self.table[0]

    @property
    def high(self) -> float:
        return self.table[-1]

    def nearest(self, value: Vector) -> Vector:
        return entries(self.table, nearest_index(self.table, value)).to(value.type)

    def index(self, value: Vector) -> Vector:
        """The place of the closest level in the table, as a float."""
        return nearest_index(self.table, value).to(value.type)
