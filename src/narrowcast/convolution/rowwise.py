"""Direct convolution of a few channels, each with its own filter: a blur, or a signal's FIR.

So few channels cannot fill a vector, so vectors run along the row instead, over pixels and
channels as they lie in the slab. A tap's weights repeat along the row with the channels.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from narrowcast.convolution.engine.method import (
    Box,
    ConvAxis,
    ConvMethod,
    Frame,
    Program,
    Work,
    box_kernel,
)
from narrowcast.convolution.geometry import Window
from narrowcast.jit import (
    I64,
    U8,
    Pointer,
    Type,
    Variable,
    Vector,
    constant,
    minimum,
    repeat,
    stack,
    target,
)
from narrowcast.jit.arithmetic import multiply_add
from narrowcast.jit.dot import Dot
from narrowcast.jit.records import Address, Quad, Word, read
from narrowcast.product.epilogues import activate
from narrowcast.product.offsets import grid, offset
from narrowcast.product.panels import Channels
from narrowcast.product.summation import CHUNK_WORDS
from narrowcast.product.workspace import Bytes, aligned

# Vectors in a strip. Each has a running sum and a total, and they share a tap's weights.
_VECTORS = 6
_MOST_CHANNELS = 4


class _RowPlan(NamedTuple):
    taps: Address
    """Each tap's offset in the slab."""
    tap_count: Word
    channels: Word
    window_steps: Quad
    output_steps: Quad


class Rowwise(ConvMethod):
    algorithm = "direct"
    description = "along the rows"
    writes_in_place = False

    @staticmethod
    def suits(window: Window) -> bool:
        is_depthwise = window.channels == window.filters == window.groups
        return is_depthwise and window.channels <= _MOST_CHANNELS and window.stride[-1] == 1

    def __init__(self, window: Window, dot: Dot) -> None:
        super().__init__(window, dot)
        self.channels = Channels(1, window.channels, window.channels, window.channels)
        self.tile = (1, 1, 1, _VECTORS * self.lanes)
        self.packed_bytes = window.taps * window.channels * self.cpu.vector_bytes

    def pack(self, weights: NDArray[Any]) -> Bytes:
        packed, taps = aligned(self.packed_bytes), self.window.taps
        by_tap = weights.reshape(-1, taps).T[:, None]
        packed.view(weights.dtype).reshape(taps, self.lanes, -1)[...] = by_tap
        return packed

    def reads_in_place(self, axes: Sequence[ConvAxis], pixel_step: int) -> bool:
        return False

    def cycles(self, work: Work) -> float:
        return work.pixels * self.window.channels / self.lanes * (self.window.taps + 4)

    def program(self, frame: Frame) -> Program:
        taps = np.array([offset(tap, frame.input_steps) for tap in frame.taps()], np.int64)
        channels = self.window.channels
        settings = _RowPlan(taps, len(taps), channels, frame.window_steps, frame.output_steps)
        return Program(_rowwise.address(type=self.dot.sums), settings, 0)


@box_kernel
def _rowwise(planned: Pointer, given: Pointer, *, type: Type) -> None:
    settings, box = read(_RowPlan, planned), read(Box, given)
    lanes = target().vector_bytes // type.bytes
    low, high = (box.limits.view(type)[end] for end in range(2))
    # After this many values, the lanes meet the same channels again.
    period, bias = settings.channels * lanes, stack(type, _MOST_CHANNELS * lanes)
    for pixel, channel in grid([constant(lanes, I64), settings.channels]):
        bias[pixel * settings.channels + channel] = box.bias.view(type)[channel]
    for row in grid(box.counts[:-1]):
        inputs = (box.input + offset(row, settings.window_steps)).view(type)
        outputs = (box.output + offset(row, settings.output_steps)).view(type)
        for strip in repeat(0, box.counts[-1] * settings.channels, _VECTORS * period):
            for phase in repeat(0, period, lanes):
                places = [strip + phase + each * period for each in range(_VECTORS)]
                weights = box.weights.view(type) + phase
                sums = _sums(settings, [inputs + place for place in places], weights, period)
                for place, total in zip(places, sums, strict=True):
                    (outputs + place).store(activate(total + (bias + phase).load(lanes), low, high))


def _sums(
    settings: _RowPlan, inputs: list[Pointer], weights: Pointer, period: Vector
) -> list[Vector]:
    type, lanes = weights.type, target().vector_bytes // weights.type.bytes
    totals = [Variable(constant(0, type, lanes)) for _ in inputs]
    for first in repeat(0, settings.tap_count, CHUNK_WORDS):
        sums = [Variable(constant(0, type, lanes)) for _ in inputs]
        for tap in repeat(first, minimum(first + CHUNK_WORDS, settings.tap_count)):
            weight = (weights + tap * period).load(lanes)
            distance = settings.taps.view(I64)[tap]
            for source, running in zip(inputs, sums, strict=True):
                values = (source.view(U8) + distance).view(type).load(lanes)
                running.value = multiply_add(values, weight, running.value)
        for total, running in zip(totals, sums, strict=True):
            total.value += running.value
    return [total.value for total in totals]
