"""Where the elements of a tensor lie: a shape, and strides counted in elements."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import SupportsIndex

from narrowcast.errors import Error

Shape = tuple[int, ...]
ShapeLike = SupportsIndex | Iterable[SupportsIndex]

MAX_SIZE = 2**63 - 1


def as_integers(what: str, values: ShapeLike) -> tuple[int, ...]:
    """Read one whole number, or several, as a tuple."""
    try:
        return tuple(map(operator.index, values if isinstance(values, Iterable) else [values]))
    except TypeError:
        raise Error(f"{what} must be whole numbers, but is {values!r}.") from None


def as_shape(sizes: ShapeLike) -> Shape:
    shape = as_integers("A shape", sizes)
    if any(size < 0 for size in shape):
        raise Error(f"A shape cannot have a negative size, but is {shape}.")
    if math.prod(filter(None, shape)) > MAX_SIZE:
        raise Error(f"A shape can have at most 2^63 - 1 elements, but is {shape}.")
    return shape


def as_axis(axis: SupportsIndex, ndim: int) -> int:
    """Count a possibly negative axis from the front."""
    (number,) = as_integers("axis", [axis])
    if not -ndim <= number < ndim:
        raise Error(f"axis {number} does not exist in a tensor of rank {ndim}.")
    return number % ndim


def dense_strides(shape: Shape, order: Sequence[int] | None = None) -> Shape:
    """Strides that leave no gaps. `order` lists the axes outermost first; row-major by default."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = step
        step *= max(shape[axis], 1)
    return tuple(strides)


@functools.lru_cache
def memory_order(shape: Shape, strides: Shape) -> Shape:
    """The axes from outermost to innermost. Those that never move keep their places."""
    moving = [axis for axis, size in enumerate(shape) if size > 1 and strides[axis]]
    by_stride = iter(sorted(moving, key=lambda axis: -abs(strides[axis])))
    return tuple(next(by_stride) if axis in moving else axis for axis in range(len(shape)))


def unravel(position: int, shape: Shape) -> Shape:
    """The index of the element at a row-major position."""
    return tuple(
        position // stride % size for size, stride in zip(shape, dense_strides(shape), strict=True)
    )


def spell_index(index: Shape) -> str:
    """An index for a message: bare if it has one axis."""
    return str(index[0] if len(index) == 1 else index)


@dataclass(frozen=True, init=False)
class Layout:
    """A shape and its strides, which are row-major unless given.

    >>> Layout((2, 3)).offset((1, 2))
    5
    """

    shape: Shape
    strides: Shape

    def __init__(self, shape: ShapeLike, strides: ShapeLike | None = None) -> None:
        sizes = as_shape(shape)
        steps = dense_strides(sizes) if strides is None else as_integers("Strides", strides)
        if len(steps) != len(sizes):
            raise Error(f"A layout has one stride for each axis, but {sizes} was given {steps}.")
        object.__setattr__(self, "shape", sizes)
        object.__setattr__(self, "strides", steps)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_contiguous(self) -> bool:
        """Whether the elements lie in row-major order with no gaps."""
        axes = zip(self.shape, self.strides, dense_strides(self.shape), strict=True)
        return self.size == 0 or all(size == 1 or stride == dense for size, stride, dense in axes)

    def offset(self, index: ShapeLike) -> int:
        """The linear position of one element. Negative indices count from the end."""
        places = as_integers("An index", index)
        if len(places) != self.ndim:
            raise Error(f"The shape {self.shape} takes {self.ndim} indices, but got {places}.")
        return sum(self.place(axis, at) * self.strides[axis] for axis, at in enumerate(places))

    def place(self, axis: int, index: int) -> int:
        """Check an index along one axis, and count it from the front."""
        size = self.shape[axis]
        if not -size <= index < size:
            raise BoundsError(f"Index {index} is out of bounds for axis {axis} of size {size}.")
        return index % size


class BoundsError(Error, IndexError):
    """An index out of bounds. It is an `IndexError` too, as Python's sequences promise."""
