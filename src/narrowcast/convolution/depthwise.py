"""Direct convolution for groups so small that one vector holds several: depthwise above all.

There is no matrix to multiply, so vectors run along the channels, and a strip of neighbouring
outputs shares its loads. A table holds the address of each pixel under the strip, or of a pixel of
padding, so borders need no code of their own and the input is read where it lies.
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
    fill,
)
from narrowcast.convolution.geometry import Window
from narrowcast.jit import (
    I64,
    U64,
    Pointer,
    Type,
    Variable,
    Vector,
    constant,
    current_target,
    repeat,
    select,
    target,
    when,
)
from narrowcast.jit.arithmetic import multiply_add
from narrowcast.jit.dot import Dot
from narrowcast.jit.records import Address, Quad, Word, read
from narrowcast.product.epilogues import activate, is_clamped
from narrowcast.product.offsets import grid, offset
from narrowcast.product.panels import Channels, Packer
from narrowcast.product.workspace import Areas, Bytes, round_up

# Outputs in a strip. With a row of seven weights and one input, eight fill 16 registers. At a
# stride of 2 seven are quicker, as a row of their pixels then fits two lines of the table.
_LENGTH, _STRIDED_LENGTH = 8, 7
# The most weights of one kernel row that are unrolled. A longer row goes tap by tap.
_LONGEST_RUN = 32
# A staged strip holds the pixels between its windows too.
_WIDEST_STRIDE = 64
# An output is one running sum, and the accuracy rule bounds how long that may be.
_MOST_TERMS = 256
_MOST_TERMS_OF_WIDE_FILTERS = 1024


class _Strip(NamedTuple):
    """The shape of the unrolled code."""

    inputs: Type
    type: Type
    run: int
    """The taps that are taken together: a row of the kernel, or one."""
    stride: int
    group_channels: int
    group_filters: int

    @property
    def length(self) -> int:
        return _LENGTH if self.stride == 1 else _STRIDED_LENGTH

    @property
    def columns(self) -> list[int]:
        """The pixels of one row that the strip reads."""
        return sorted(
            {each * self.stride + tap for each in range(self.length) for tap in range(self.run)}
        )

    @property
    def entries(self) -> int:
        """The length of a row of the table."""
        return round_up(len(self.columns), 8)


class _StripPlan(NamedTuple):
    runs: Address
    """For each run of taps: its depth, row and column in the window, and its offset."""
    run_count: Word
    strides: Quad
    input_steps: Quad
    output_steps: Quad
    table: Word
    padding: Word


class Depthwise(ConvMethod):
    algorithm = "direct"

    @staticmethod
    def suits(window: Window, type: Type) -> bool:
        lanes, filters = current_target().vector_bytes // type.bytes, window.group_filters
        most = _MOST_TERMS_OF_WIDE_FILTERS if max(window.kernel) > 3 else _MOST_TERMS
        shares_a_vector = filters < lanes and lanes % filters == 0 and window.groups > 1
        is_small = window.group_channels <= filters and window.terms <= most
        return shares_a_vector and is_small and window.stride[-1] <= _WIDEST_STRIDE

    def __init__(self, window: Window, dot: Dot) -> None:
        super().__init__(window, dot)
        inputs, filters = window.group_channels, window.group_filters
        vectors = -(-window.filters // self.lanes)
        self.channels = Channels(vectors, self.lanes // filters * inputs, self.lanes, self.lanes)
        is_run = window.dilation[-1] == 1 and window.kernel[-1] * inputs <= _LONGEST_RUN
        run = window.kernel[-1] if is_run else 1
        self._strip = _Strip(dot.inputs, dot.sums, run, window.stride[-1], inputs, filters)
        self._packer = Packer(dot, self.channels, (window.filters, inputs, window.taps), 1)
        length = self._strip.length
        self.tile, self.description = (1, 1, 1, length), f"depthwise, in strips of {length} pixels"
        runs, loads = window.taps // run, 2 * len(self._strip.columns) + run
        self._vector_cycles = runs * inputs * max(length * run, loads) / 2 + 2 * length
        self._table_cycles = 20 + runs * (6 + self._strip.entries)
        self.packed_bytes = self._packer.size

    def pack(self, weights: NDArray[Any]) -> Bytes:
        return self._packer.pack(weights)

    def reads_in_place(self, axes: Sequence[ConvAxis], pixel_step: int) -> bool:
        return True

    def cycles(self, work: Work) -> float:
        # Boxes that share a pixel's channels also share the lines at their ends.
        edges = 0 if work.groups == self.channels.groups else 2
        strip = self._table_cycles + (work.groups + edges) * self._vector_cycles
        return work.pixels / self._strip.length * strip

    def program(self, frame: Frame) -> Program:
        runs = [(*tap[1:], offset(tap, frame.input_steps)) for tap in frame.taps(self._strip.run)]
        areas = Areas()
        settings = _StripPlan(
            runs=np.array(runs, np.int64),
            run_count=len(runs),
            strides=tuple(axis.stride for axis in frame.axes),
            input_steps=frame.input_steps,
            output_steps=frame.output_steps,
            table=areas.add(len(runs) * self._strip.entries * I64.bytes),
            padding=areas.add(frame.largest.groups * self.cpu.vector_bytes),
        )
        return Program(_depthwise.address(strip=self._strip), settings, areas.size)


@box_kernel
def _depthwise(planned: Pointer, given: Pointer, *, strip: _Strip) -> None:
    settings, box = read(_StripPlan, planned), read(Box, given)
    type, lanes = strip.type, target().vector_bytes // strip.type.bytes
    low, high = (box.limits.view(type)[end] for end in range(2))
    has_limits = is_clamped(box.limits.view(type))
    fill(box.scratch + settings.padding, box.groups * lanes * strip.inputs.bytes, box.padding)
    for row in grid(box.counts[:-1]):
        for column in repeat(0, box.counts[-1], strip.length):
            _list_pixels(strip, settings, box, (*row, column))
            output = box.output + offset((*row, column), settings.output_steps)
            last = box.counts[-1] - 1 - column
            for vector in repeat(0, box.groups):
                sums = _sums(strip, settings, box, vector)
                with when(has_limits):
                    for total in sums:
                        total.value = activate(total.value, low, high)
                for each, total in enumerate(sums):
                    with when(last >= each, likely=True):
                        place = (output + each * settings.output_steps[-1]).view(type)
                        (place + vector * lanes).store(total.value)


def _list_pixels(strip: _Strip, settings: _StripPlan, box: Box, index: Sequence[Vector]) -> None:
    corner = [at * stride for at, stride in zip(index, settings.strides, strict=True)]
    padded = [*strip.columns, *[0] * strip.entries][: strip.entries]
    columns, padding = constant(padded, I64), (box.scratch + settings.padding).address()
    first = (box.input + offset(corner, settings.input_steps)).address()
    addresses = columns * settings.input_steps[-1] + first
    for run in repeat(0, settings.run_count):
        depth, row, column, distance = (settings.runs.view(I64)[4 * run + n] for n in range(4))
        is_inside = [
            (box.origins[axis] + corner[axis] + at).view(U64) < box.sizes[axis].view(U64)
            for axis, at in ((1, depth), (2, row), (3, columns + column))
        ]
        entries = select(is_inside[0] & is_inside[1] & is_inside[2], addresses + distance, padding)
        ((box.scratch + settings.table).view(I64) + run * strip.entries).store(entries)


def _sums(strip: _Strip, settings: _StripPlan, box: Box, vector: Vector) -> list[Variable]:
    """One vector of channels for each output of the strip."""
    type, channels = strip.type, strip.group_channels
    lanes = target().vector_bytes // type.bytes
    inputs, run_weights = lanes // strip.group_filters * channels, strip.run * channels * lanes
    sums = [
        Variable((box.bias.view(type) + vector * lanes).load(lanes)) for _ in range(strip.length)
    ]
    for run in repeat(0, settings.run_count):
        table = (box.scratch + settings.table).view(I64) + run * strip.entries
        number = (box.first_group + vector) * settings.run_count + run
        packed = box.weights.view(type) + number * run_weights
        for channel in range(channels):
            picks = [lane // strip.group_filters * channels + channel for lane in range(lanes)]
            weights = [
                (packed + (tap * channels + channel) * lanes).load(lanes)
                for tap in range(strip.run)
            ]
            for entry, column in enumerate(strip.columns):
                pixel = (table.pointer(entry, strip.inputs) + vector * inputs).load(inputs)
                pixel = pixel.to(type)[picks]
                for each, total in enumerate(sums):
                    if 0 <= (tap := column - each * strip.stride) < strip.run:
                        total.value = multiply_add(pixel, weights[tap], total.value)
    return sums
