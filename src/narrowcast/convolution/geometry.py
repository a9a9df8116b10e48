"""A layer's window, checked, and what it makes of an input's shape."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple, SupportsIndex

from narrowcast.advice import option
from narrowcast.errors import Error, check_choice
from narrowcast.layout import Shape, ShapeLike, as_integers, as_shape

Pads = tuple[tuple[int, int], ...]
"""Before and after, for each spatial axis."""
PaddingLike = SupportsIndex | Iterable[ShapeLike] | Literal["valid", "same"]

# Kernels multiply options by the strides of arrays, and the products must fit 64 bits.
LARGEST_OPTION = 2**31 - 1


class Window(NamedTuple):
    """All of a layer's geometry that does not depend on its input."""

    filters: int
    group_channels: int
    groups: int
    kernel: Shape
    stride: Shape
    dilation: Shape
    padding: Pads | Literal["same"]
    is_channels_last: bool

    @classmethod
    def of(
        cls,
        weight_shape: Shape,
        stride: ShapeLike = 1,
        padding: PaddingLike = 0,
        dilation: ShapeLike = 1,
        groups: SupportsIndex = 1,
        channel_axis: SupportsIndex = 1,
    ) -> Window:
        rank = len(weight_shape) - 2
        if not 1 <= rank <= 3 or 0 in weight_shape[2:]:
            raise Error(
                "weight must have the shape (filters, channels / groups, ...), with 1 to 3 kernel "
                f"sizes of at least 1, but has {weight_shape}."
            )
        (group_count,) = for_each_axis("groups", groups, 1, least=1)
        if weight_shape[0] % group_count:
            raise Error(f"groups must divide the {weight_shape[0]} filters, but is {group_count}.")
        return cls(
            filters=weight_shape[0],
            group_channels=weight_shape[1],
            groups=group_count,
            kernel=weight_shape[2:],
            stride=for_each_axis("stride", stride, rank, least=1),
            dilation=for_each_axis("dilation", dilation, rank, least=1),
            padding=_read_padding(padding, rank),
            is_channels_last=check_choice("The channel axis", channel_axis, (1, -1, rank + 1)) != 1,
        )

    @property
    def channels(self) -> int:
        return self.groups * self.group_channels

    @property
    def group_filters(self) -> int:
        return self.filters // self.groups

    @property
    def taps(self) -> int:
        return math.prod(self.kernel)

    @property
    def terms(self) -> int:
        """The products that one output sums."""
        return self.group_channels * self.taps

    @property
    def reach(self) -> Shape:
        """How many inputs the window spans along each axis."""
        return tuple((n - 1) * gap + 1 for n, gap in zip(self.kernel, self.dilation, strict=True))

    @property
    def axis_order(self) -> Shape:
        """The axes of an input or output, as (batch, *spatial, channels)."""
        rank = len(self.kernel)
        return tuple(range(rank + 2)) if self.is_channels_last else (0, *range(2, rank + 2), 1)

    def over(self, shape: Shape) -> Geometry:
        """The geometry for an input of `shape`, which is refused if it does not fit."""
        self._check_input(shape)
        batch, *size, _ = (shape[axis] for axis in self.axis_order)
        padding = self._same_padding(size) if isinstance(self.padding, str) else self.padding
        padded = tuple(n + sum(pads) for n, pads in zip(size, padding, strict=True))
        axes = zip(padded, self.reach, self.stride, strict=True)
        outputs = tuple((n - reach) // stride + 1 for n, reach, stride in axes)
        if min(outputs) < 1:
            raise Error(
                f"The kernel spans {self.reach} with its dilation, but x's size is {tuple(size)}, "
                f"or {padded} with its padding. Add padding, or use a smaller kernel."
            )
        as_shape((batch, self.filters, *outputs))
        return Geometry(self, batch, tuple(size), padding, outputs)

    def _check_input(self, shape: Shape) -> None:
        rank, weight = len(self.kernel), (self.filters, self.group_channels, *self.kernel)
        if len(shape) != rank + 2:
            hint = " One image needs a batch axis: x[None]." if len(shape) == rank + 1 else ""
            raise Error(
                f"With a weight of the shape {weight}, x must have {rank + 2} axes (batch, "
                f"channels and {rank} spatial), but has the shape {shape}.{hint}"
            )
        axis, other = (-1, 1) if self.is_channels_last else (1, -1)
        if shape[axis] != self.channels:
            hint = ""
            if shape[other] == self.channels:
                hint = f" If axis {other} holds the channels, pass {option('channel_axis', other)}."
            elif self.group_channels and shape[axis] % self.group_channels == 0:
                hint = f" That would fit {option('groups', shape[axis] // self.group_channels)}."
            raise Error(
                f"With a weight of the shape {weight} and {option('groups', self.groups)}, x must "
                f"have {self.channels} channels, but its shape {shape} has {shape[axis]}.{hint}"
            )

    def _same_padding(self, size: Iterable[int]) -> Pads:
        axes = zip(size, self.reach, self.stride, strict=True)
        totals = [max(0, (n - 1) // stride * stride + reach - n) for n, reach, stride in axes]
        return tuple((total // 2, total - total // 2) for total in totals)


class Geometry(NamedTuple):
    """A window over an input of one shape.

    >>> geometry = Window.of((8, 3, 4, 4), stride=2, padding="same").over((1, 3, 9, 10))
    >>> geometry.padding, geometry.output_shape
    (((1, 2), (1, 1)), (1, 8, 5, 5))
    """

    window: Window
    batch: int
    size: Shape
    padding: Pads
    outputs: Shape

    @property
    def output_shape(self) -> Shape:
        if self.window.is_channels_last:
            return self.batch, *self.outputs, self.window.filters
        return self.batch, self.window.filters, *self.outputs

    @property
    def multiplies(self) -> int:
        """Those of a direct convolution, padding included."""
        return math.prod(self.output_shape) * self.window.terms


def for_each_axis(name: str, given: Any, rank: int, *, least: int) -> Shape:
    values = (given,) if type(given) is int else as_integers(name, _unwrapped(given))
    if len(values) not in (1, rank):
        each = f", or one for each of the {rank} spatial axes" if rank > 1 else ""
        raise Error(f"{name} must be one number{each}, but is {given!r}.")
    if min(values) < least or max(values) > LARGEST_OPTION:
        raise Error(f"{name} must be from {least} to {LARGEST_OPTION}, but is {given!r}.")
    return values * (rank // len(values))


def _read_padding(padding: Any, rank: int) -> Pads | Literal["same"]:
    if isinstance(padding, str):
        is_same = check_choice("A named padding", padding, ("valid", "same")) == "same"
        return "same" if is_same else ((0, 0),) * rank
    padding = _unwrapped(padding)
    entries = list(padding) if isinstance(padding, Iterable) else [padding]
    if rank == 1 and len(entries) == 2:
        entries = [entries]  # A lone pair.
    pads = [(n,) if type(n) is int else as_integers("padding", n) for n in entries]
    if len(pads) not in (1, rank) or not all(len(pad) in (1, 2) for pad in pads):
        raise Error(
            f"padding must be a number, or a number or a (before, after) pair for each of the "
            f"{rank} spatial axes, but is {padding!r}."
        )
    if min(map(min, pads)) < 0 or max(map(max, pads)) > LARGEST_OPTION:
        raise Error(f"padding must be from 0 to {LARGEST_OPTION}, but is {padding!r}.")
    return tuple((pad[0], pad[-1]) for pad in pads) * (rank // len(pads))


def _unwrapped(option: Any) -> Any:
    """An array or a NumPy number as Python's own."""
    return option.tolist() if hasattr(option, "tolist") else option
