"""Whether a box's inputs and sums go through scratch, how they lie there, and what that costs."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from narrowcast.convolution.engine.method import ConvAxis, ConvMethod, Frame, Work
from narrowcast.convolution.engine.pixels import PixelConversion
from narrowcast.layout import Shape, dense_strides
from narrowcast.product.costs import cache_bytes


class CallerArray(NamedTuple):
    """One of the caller's arrays, and the conversion between it and the working type."""

    steps: Shape
    channel_step: int
    is_planar: bool
    conversion: PixelConversion

    @property
    def is_workable(self) -> bool:
        """Whether a kernel can use it in place: channels last, and of the working type."""
        return self.conversion.is_plain and not self.is_planar

    def move_cycles(self, shape: Shape, vector_bytes: int) -> float:
        """For a box of `shape`, whose last axis is a pixel's bytes."""
        *rows, width, pixel_bytes = shape
        vectors = width * pixel_bytes / vector_bytes
        # In planar memory each channel of each row starts on a cold line.
        return math.prod(rows) * (
            30 + (4 * vectors + 3 * pixel_bytes if self.is_planar else 2 * vectors)
        )


class Staging:
    """One convolution under one method, between two arrays."""

    def __init__(
        self,
        method: ConvMethod,
        axes: Sequence[ConvAxis],
        source: CallerArray,
        destination: CallerArray,
    ) -> None:
        self.method, self.axes = method, tuple(axes)
        self.source, self.destination = source, destination
        channels, window = method.channels, method.window
        self.has_slab = not (
            source.is_workable
            and channels.groups * channels.inputs == window.channels
            and method.reads_in_place(axes, source.steps[-1])
        )
        is_converted = not destination.is_planar and method.applies(destination.conversion)
        self.has_sums = not (
            (destination.is_workable or is_converted)
            and channels.groups * channels.panels * channels.panel_width == window.filters
            and method.writes_in_place
        )
        self.live_share = method.live_share(axes)

    def pieces(self, work: Work) -> list[tuple[int, int]]:
        """For each axis of the slab, how many runs of inputs it holds, and their length."""
        pieces = []
        for axis, count in zip(self.axes, work.counts, strict=True):
            under_a_tap = (count - 1) * axis.stride + 1
            is_sparse = axis.dilation > under_a_tap
            pieces.append((axis.taps, under_a_tap) if is_sparse else (1, axis.span(count)))
        return pieces

    def slab_shape(self, work: Work) -> Shape:
        """The last axis is a pixel's bytes."""
        pixel_bytes = work.groups * self.method.channels.inputs * self.method.dot.inputs.bytes
        return *[pieces * length for pieces, length in self.pieces(work)], pixel_bytes

    def sums_shape(self, work: Work) -> Shape:
        """A group's last panel may run on into the next group's place, which is written later."""
        channels = self.method.channels
        columns = (work.groups - 1) * channels.outputs + work.panels * channels.panel_width
        return *work.counts, columns * self.method.dot.sums.bytes

    def frame(self, work: Work) -> Frame:
        frame = Frame(self.axes, self.source.steps, self.destination.steps, work, self.axes)
        if self.has_slab:
            axes = tuple(
                axis._replace(dilation=length) if pieces > 1 else axis
                for axis, (pieces, length) in zip(self.axes, self.pieces(work), strict=True)
            )
            frame = frame._replace(axes=axes, input_steps=dense_strides(self.slab_shape(work))[:-1])
        if self.has_sums:
            frame = frame._replace(output_steps=dense_strides(self.sums_shape(work))[:-1])
        elif not self.destination.is_workable:
            frame = frame._replace(exit=self.destination.conversion)
        return frame

    def cycles(self, work: Work) -> float:
        moves = [(self.source, self.slab_shape(work))] if self.has_slab else []
        moves += [(self.destination, self.sums_shape(work))] if self.has_sums else []
        cycles = sum(
            [array.move_cycles(shape, self.method.cpu.vector_bytes) for array, shape in moves]
        )
        caches = sum([math.prod(shape) for _, shape in moves]) / cache_bytes(self.method.cpu)
        # Beyond the second cache it soon runs at memory's speed. The last term keeps scratch small.
        return cycles * (1 + min(caches, 2) + caches / 16)
