"""A transposed convolution's geometry, and the ordinary convolutions that it falls into.

Input i times tap k goes to output i * stride + k * dilation - padding. So outputs that lie a stride
apart, a phase, all take the same few taps, and are a convolution of the input by those taps in
reverse. No zeros are put between the inputs, and nothing is added to an output twice.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from narrowcast.advice import option
from narrowcast.convolution.geometry import Pads, Window, for_each_axis
from narrowcast.errors import Error
from narrowcast.layout import Shape, as_shape
from narrowcast.operand.form import Form
from narrowcast.operand.operand import Operand
from narrowcast.walk.transfer import copy

Ranges = tuple[range, ...]


class Phase(NamedTuple):
    """For each spatial axis: the taps, the inputs that they meet, and the outputs they make."""

    taps: Ranges
    inputs: Ranges
    outputs: Ranges
    dilation: Shape
    padding: Pads

    def window(self, layer: Window) -> Window:
        kernel, stride = tuple(map(len, self.taps)), (1,) * len(self.taps)
        return layer._replace(
            kernel=kernel, stride=stride, dilation=self.dilation, padding=self.padding
        )

    @property
    def starts(self) -> Shape:
        """Where the first output's window begins in the input. In the padding, that is below 0."""
        axes = zip(self.inputs, self.padding, strict=True)
        return tuple(inputs.start - before for inputs, (before, _) in axes)

    def within(self, stack: "Phase") -> Ranges:
        """Which outputs of the `stacked` phases are this one's."""
        axes = zip(self.starts, stack.starts, self.outputs, strict=True)
        return tuple(range(start - first, start - first + len(made)) for start, first, made in axes)


def stacked(phases: Sequence[Phase]) -> Phase | None:
    """One convolution over all their windows, if those have one shape. Its taps are the first's."""
    first = phases[0]
    if len({tuple(map(len, phase.taps)) for phase in phases}) > 1:
        return None
    axes = []
    for axis, (taps, gap) in enumerate(zip(first.taps, first.dilation, strict=True)):
        spans = [phase.inputs[axis] for phase in phases]
        inputs = range(min(span.start for span in spans), max(span.stop for span in spans))
        pads = tuple(max(phase.padding[axis][end] for phase in phases) for end in (0, 1))
        outputs = range(len(inputs) + sum(pads) - (len(taps) - 1) * gap)
        axes.append((taps, inputs, outputs, gap, pads))
    return Phase(*zip(*axes, strict=True))


class Transposition(NamedTuple):
    """All of a transposed layer's geometry that does not depend on its input.

    >>> layer = Transposition(Window.of((1, 1, 3), stride=2, padding=1), output_padding=(1,))
    >>> layer.output_shape((1, 1, 4))
    (1, 1, 8)
    >>> [(list(*phase.taps), list(*phase.outputs)) for phase in layer.phases((1, 1, 4))]
    [([2, 0], [1, 3, 5, 7]), ([1], [0, 2, 4, 6])]
    """

    window: Window
    output_padding: Shape

    @classmethod
    def of(cls, window: Window, output_padding: Any) -> "Transposition":
        extra = for_each_axis("output_padding", output_padding, len(window.kernel), least=0)
        if any(
            n >= max(steps) for n, *steps in zip(extra, window.stride, window.dilation, strict=True)
        ):
            raise Error(
                f"output_padding must be less than the stride {window.stride} or the dilation "
                f"{window.dilation}, but is {output_padding!r}."
            )
        return cls(window, extra)

    @property
    def padding(self) -> Pads:
        """What is cut from each end. To make "same" of a short kernel, outputs are added after."""
        if not isinstance(self.window.padding, str):
            return self.window.padding
        axes = zip(self.window.reach, self.window.stride, strict=True)
        totals = [reach - stride for reach, stride in axes]
        return tuple((max(total, 0) // 2, total - max(total, 0) // 2) for total in totals)

    def output_shape(self, shape: Shape) -> Shape:
        outputs = self._outputs(self._size(shape))
        return as_shape(self.arranged(shape[0], outputs, self.window.filters))

    def arranged(self, batch: Any, spatial: Sequence[Any], channels: Any) -> tuple[Any, ...]:
        """In the order of the layer's axes."""
        if self.window.is_channels_last:
            return batch, *spatial, channels
        return batch, channels, *spatial

    def phases(self, shape: Shape) -> list[Phase]:
        """Those that some input reaches. Any other output is the bias alone."""
        size, window = self._size(shape), self.window
        befores = [before for before, _ in self.padding]
        columns = size, self._outputs(size), window.kernel, window.stride, window.dilation, befores
        axes = [list(_axis_phases(*row)) for row in zip(*columns, strict=True)]
        return [Phase(*zip(*parts, strict=True)) for parts in itertools.product(*axes)]

    @property
    def bare_phase(self) -> Phase:
        """One output, whose window holds only padding."""
        rank, one = len(self.window.kernel), (range(1),)
        return Phase(one * rank, (range(0),) * rank, one * rank, (1,) * rank, ((1, 0),) * rank)

    def _outputs(self, size: Shape) -> Shape:
        window = self.window
        axes = zip(size, window.stride, window.reach, self.output_padding, strict=True)
        whole = tuple((n - 1) * stride + reach + extra for n, stride, reach, extra in axes)
        outputs = tuple(n - sum(pads) for n, pads in zip(whole, self.padding, strict=True))
        if min(outputs) < 1:
            raise Error(
                f"x of the size {size} makes {whole} outputs, and the padding {self.padding} cuts "
                "them all off. Use less padding."
            )
        return outputs

    def _size(self, shape: Shape) -> Shape:
        window, rank = self.window, len(self.window.kernel)
        axis, other = (-1, 1) if window.is_channels_last else (1, -1)
        if len(shape) != rank + 2 or shape[axis] != window.channels:
            weight, hint = (window.channels, window.group_filters, *window.kernel), ""
            if len(shape) == rank + 1:
                hint = " One image needs a batch axis: x[None]."
            elif len(shape) == rank + 2 and shape[other] == window.channels:
                hint = f" If axis {other} holds the channels, pass {option('channel_axis', other)}."
            raise Error(
                f"With a transposed weight of the shape {weight}, x must have {rank + 2} axes and "
                f"{window.channels} channels, but has the shape {shape}.{hint}"
            )
        size = tuple(shape[each] for each in window.axis_order[1:-1])
        if 0 in size:
            raise Error(f"x must have at least one pixel, but has the shape {shape}.")
        return size


def filter_shape(weight_shape: Shape, groups: Any) -> Shape:
    """From a transposed weight's shape, that of an ordinary one with the same filters."""
    if not 3 <= len(weight_shape) <= 5 or 0 in weight_shape[2:]:
        raise Error(
            "A transposed weight must have the shape (channels, filters / groups, ...), with 1 to "
            f"3 kernel sizes of at least 1, but has {weight_shape}."
        )
    (channels, group_filters, *kernel), (count,) = (
        weight_shape,
        for_each_axis("groups", groups, 1, least=1),
    )
    if channels % count:
        raise Error(f"groups must divide the {channels} channels, but is {count}.")
    return group_filters * count, channels // count, *kernel


def as_filters(values: NDArray[Any], window: Window) -> NDArray[Any]:
    """(filters, channels / groups, ...), with the channels innermost, as panels are packed."""
    shape = window.groups, window.group_channels, window.group_filters * window.taps
    turned = Operand.of(values.reshape(shape).swapaxes(1, 2))
    dense = copy(turned, Form.dense(turned.dtype, turned.shape)).to_numpy()
    return np.moveaxis(dense.reshape(window.filters, *window.kernel, window.group_channels), -1, 1)


def _axis_phases(
    size: int, outputs: int, taps: int, stride: int, dilation: int, before: int
) -> Iterator[tuple[range, range, range, int, tuple[int, int]]]:
    if size == 1:
        # A lone input has no use for a stride. Under a long one, no tap is spent on padding.
        stride = taps * dilation * outputs
    common = math.gcd(stride, dilation)
    tap_step, gap = stride // common, dilation // common
    for first_tap in range(min(tap_step, taps)):
        picked = range(first_tap, taps, tap_step)[::-1]
        made = range((first_tap * dilation - before) % stride, outputs, stride)
        start = (made.start + before - picked[0] * dilation) // stride
        stop = start + len(made) + (len(picked) - 1) * gap
        inputs = range(max(start, 0), min(stop, size))
        if made and inputs:
            yield picked, inputs, made, gap, (inputs.start - start, stop - inputs.stop)
