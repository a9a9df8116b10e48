"""The form of an operand: its type, shape, strides and scales, but not its address."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

from narrowcast.dtypes import DType
from narrowcast.errors import Error
from narrowcast.layout import MAX_SIZE, Shape, dense_strides, memory_order

Part = TypeVar("Part")
Mapped = TypeVar("Mapped")

Block = tuple[int | None, ...]
"""How many values share a scale along each axis, with None for the whole axis."""


def blocks_under(indices: range, side: int | None) -> range:
    """The blocks of one axis that hold some consecutive `indices`.

    >>> blocks_under(range(100, 300), 128), blocks_under(range(100, 300), None)
    (range(0, 3), range(0, 1))
    """
    return range(indices.start // side, -(-indices.stop // side)) if side else range(1)


def grid_shape(shape: Shape, block: Block) -> Shape:
    """How many scales there are along each axis."""
    return tuple([-(-n // side) if side else 1 for n, side in zip(shape, block, strict=True)])


class Scaling(NamedTuple, Generic[Part]):
    """real = (code - zero_point) * (scale * global_scale), with a scale for each block.

    The parts have the grid's shape, or broadcast to it. A zero point of a float type is added
    before a value is rounded to a code, and a whole one after.
    """

    block: Block
    scale: Part
    zero_point: Part | None = None
    global_scale: Part | None = None

    @property
    def parts(self) -> list[Part]:
        return [
            part for part in (self.scale, self.zero_point, self.global_scale) if part is not None
        ]

    def map(self, change: Callable[[Part], Mapped]) -> Scaling[Mapped]:
        return Scaling(
            self.block,
            change(self.scale),
            None if self.zero_point is None else change(self.zero_point),
            None if self.global_scale is None else change(self.global_scale),
        )


class Form(NamedTuple):
    """A format, and where its codes lie. Distances are in bits, to cover packed codes too."""

    dtype: DType
    shape: Shape
    strides: Shape
    is_packed: bool = False
    phase: int = 0
    """The first code's place within its byte."""
    is_swapped: bool = False
    scaling: Scaling[Form] | None = None

    @classmethod
    def dense(
        cls, dtype: DType, shape: Shape, order: Sequence[int] | None = None, *, packs: bool = False
    ) -> Form:
        """With no gaps, the axes in `order`, and codes under 8 bits packed if it `packs`."""
        is_packed = packs and dtype.is_packed
        width = dtype.bits if is_packed else 8 * dtype.itemsize
        return cls(
            dtype, shape, tuple(width * step for step in dense_strides(shape, order)), is_packed
        )

    @property
    def width(self) -> int:
        """The bits that one code takes up."""
        return self.dtype.bits if self.is_packed else 8 * self.dtype.itemsize

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def order(self) -> Shape:
        return memory_order(self.shape, self.strides)

    @property
    def parts(self) -> list[Form]:
        """The forms of its buffers: the codes, then any scales."""
        return [self, *self.scaling.parts] if self.scaling else [self]

    def check_size(self) -> None:
        """Refuse a form that no memory could hold."""
        if self.size * self.width > 8 * MAX_SIZE:
            raise Error(f"The shape {self.shape} in {self.dtype} takes over 2^63 bytes.")

    def extent(self) -> tuple[int, int]:
        """The first byte that it touches and the one after its last, from its address."""
        if self.dtype.is_block:
            return 0, self.dtype.nbytes(self.size)
        reaches = [(size - 1) * step for size, step in zip(self.shape, self.strides, strict=True)]
        low = self.phase + sum(reach for reach in reaches if reach < 0)
        high = self.phase + sum(reach for reach in reaches if reach > 0) + self.width
        return (low // 8, -(-high // 8)) if self.size else (0, 0)

    def overlaps_itself(self) -> bool:
        """Whether two indices might share a code, as in a broadcast view."""
        reach = self.width
        for step, size in sorted(zip(map(abs, self.strides), self.shape, strict=True)):
            if size > 1 and step < reach:
                return self.size > 0
            reach += (size - 1) * step
        return False
