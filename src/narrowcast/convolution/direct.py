"""Direct convolution and im2col: one matrix product for each box and group.

Direct reads each window where it lies. Without groups or dilation a whole row of the kernel is
one segment, which is what keeps a first layer with three channels busy. A 1x1 layer on
channels-last data is a plain product, with nothing staged. im2col copies each window out first.
"""

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from narrowcast.convolution.engine.epilogue import ConvertedRows, Converting
from narrowcast.convolution.engine.method import (
    Box,
    ConvAxis,
    ConvMethod,
    Frame,
    Program,
    Work,
    box_kernel,
)
from narrowcast.convolution.engine.pixels import PixelConversion
from narrowcast.convolution.geometry import Window
from narrowcast.convolution.requantization import Requantizing
from narrowcast.jit import I64, Pointer, Vector, loop, repeat, target
from narrowcast.jit.dot import Dot
from narrowcast.jit.records import Address, Quad, Word, read
from narrowcast.product.costs import cache_bytes, with_weights
from narrowcast.product.epilogues import BiasAndClamp, BiasedRows, OutputRows
from narrowcast.product.microkernel import Operands, Product
from narrowcast.product.offsets import list_offsets, offset, table_bytes
from narrowcast.product.panels import Channels, Packer
from narrowcast.product.tiles import RegisterTile
from narrowcast.product.workspace import Areas, Bytes, round_up


class Windows(NamedTuple):
    """A product whose rows are windows of a box. The last three are offsets in the scratch."""

    product: Product
    window_steps: Quad
    output_steps: Quad
    group_input_bytes: Word
    group_output_bytes: Word
    group_bias_bytes: Word
    group_filters: Word
    group_panels: Word
    input_offsets: Word
    output_offsets: Word
    product_scratch: Word

    def list_all(self, box: Box) -> Vector:
        """List every window of the box, and return their number."""
        list_offsets(box.scratch + self.input_offsets, box.counts, self.window_steps)
        return list_offsets(box.scratch + self.output_offsets, box.counts, self.output_steps)

    def operands(
        self, box: Box, group: Vector | int, rows: Vector
    ) -> tuple[Operands, ConvertedRows]:
        """For the listed windows, and a group that is counted from the box's first."""
        panel = (box.first_group + group) * self.group_panels + box.first_panel
        operands = Operands(
            input=box.input + group * self.group_input_bytes,
            input_offsets=box.scratch + self.input_offsets,
            rows=rows,
            weights=box.weights + panel * self.product.panel_bytes,
            panels=box.panels,
            scratch=box.scratch + self.product_scratch,
        )
        first = box.output + group * self.group_output_bytes
        output = OutputRows(first, box.scratch + self.output_offsets)
        bias, channel = group * self.group_bias_bytes, group * self.group_filters
        biased = BiasedRows(output, box.bias + bias, box.limits, box.residual)
        return operands, ConvertedRows(biased, box.table, box.first_channel + channel)


class Direct(ConvMethod):
    algorithm: Literal["direct", "im2col"] = "direct"
    adds_residual = True

    def __init__(self, window: Window, dot: Dot, tile: RegisterTile | None = None) -> None:
        super().__init__(window, dot)
        self.register_tile = tile or RegisterTile.best(dot, window.group_filters, self.cpu)
        width = self.register_tile.width
        self.channels = Channels(window.groups, window.group_channels, window.group_filters, width)
        is_dense = window.groups == 1 and window.dilation[-1] == 1
        self._segment_taps = window.kernel[-1] if is_dense else 1
        self._segments = window.taps // self._segment_taps
        shape = window.filters, window.group_channels, window.taps
        self.packer = Packer(dot, self.channels, shape, self._segments)
        self.packed_bytes = self.packer.size
        self.description = f"tiles of {self.register_tile.rows} pixels by {width} filters"

    def pack(self, weights: NDArray[Any]) -> Bytes:
        return self.packer.pack(weights)

    def reads_in_place(self, axes: Sequence[ConvAxis], pixel_step: int) -> bool:
        inputs = self.channels.inputs
        is_joined = self._segment_taps == 1 or pixel_step == inputs * self.dot.inputs.bytes
        ends_on_a_word = self._segment_taps * inputs % self.dot.depth == 0
        return is_joined and ends_on_a_word and not any(axis.is_padded for axis in axes)

    def applies(self, exit: PixelConversion) -> bool:
        return isinstance(exit, Requantizing) and exit.is_brief

    @property
    def least_pixel_cycles(self) -> float:
        return self.packer.size / self.cpu.vector_bytes / 2

    def cycles(self, work: Work) -> float:
        return self._product_cycles(work, self._segments)

    def _product_cycles(self, work: Work, segments: int) -> float:
        panels, packer = work.groups * work.panels, self.packer
        arithmetic = panels * self.register_tile.cycles(
            work.pixels, packer.words, segments, self.cpu
        )
        streamed = panels * packer.panel_bytes * -(-work.pixels // self._block_rows(work))
        listing = work.pixels + 20 * math.prod(work.counts[:-1]) + 100 * work.groups
        return with_weights(arithmetic, streamed, packer.size, self.cpu) + listing

    def _block_rows(self, work: Work) -> int:
        """As many rows as keep their inputs in the second cache while the panels go by."""
        rows = self.register_tile.rows
        fresh = min(self.window.taps, 2 * math.prod(self.window.stride)) * self.channels.inputs
        row_bytes = fresh * self.dot.inputs.bytes + self.channels.panel_width * self.dot.sums.bytes
        most = min(max(cache_bytes(self.cpu) // 2 // row_bytes, 8 * rows), 32 * rows)
        return round_up(-(-work.pixels // -(-work.pixels // most)), rows)

    def program(self, frame: Frame) -> Program:
        areas = Areas()
        return Program(_direct.address(), self.windows(frame, areas), areas.size)

    def windows(self, frame: Frame, areas: Areas) -> Windows:
        return self._windows(frame, areas, self._segment_starts(frame), self.packer.segment_words)

    def _windows(self, frame: Frame, areas: Areas, starts: Sequence[int], words: int) -> Windows:
        channels, block_rows = self.channels, self._block_rows(frame.largest)
        output_bytes = frame.exit.dtype.itemsize if frame.exit else self.dot.sums.bytes
        return Windows(
            product=self._product(frame, starts, words, block_rows),
            window_steps=frame.window_steps,
            output_steps=frame.output_steps,
            group_input_bytes=channels.inputs * self.dot.inputs.bytes,
            group_output_bytes=channels.outputs * output_bytes,
            group_bias_bytes=channels.outputs * self.dot.sums.bytes,
            group_filters=channels.outputs,
            group_panels=channels.panels,
            input_offsets=areas.add(table_bytes(frame.largest.pixels)),
            output_offsets=areas.add(table_bytes(frame.largest.pixels)),
            product_scratch=areas.add(self.register_tile.scratch_bytes(block_rows)),
        )

    def _product(self, frame: Frame, starts: Sequence[int], words: int, block_rows: int) -> Product:
        epilogue = Converting(frame.exit) if frame.exit else BiasAndClamp()
        return Product.of(self.register_tile, starts, words, block_rows, epilogue)

    def _segment_starts(self, frame: Frame) -> list[int]:
        return [offset(tap, frame.input_steps) for tap in frame.taps(self._segment_taps)]


class _Unfolding(NamedTuple):
    windows: Windows
    starts: Address
    segments: Word
    segment_bytes: Word
    patches: Word
    patch_offsets: Word


class Im2col(Direct):
    algorithm = "im2col"

    @property
    def least_pixel_cycles(self) -> float:
        """Only with very short segments can the copy pay, by making one of them all."""
        return super().least_pixel_cycles if self.packer.segment_words < 8 else math.inf

    def reads_in_place(self, axes: Sequence[ConvAxis], pixel_step: int) -> bool:
        return False  # It copies whole vectors, which may end past a segment.

    def cycles(self, work: Work) -> float:
        patch_bytes = self.packer.words * self.dot.sums.bytes
        copying = work.pixels * (3 * self._segments + 2 * patch_bytes / self.cpu.vector_bytes)
        copying *= 1 + work.pixels * patch_bytes / cache_bytes(self.cpu)
        return self._product_cycles(work, 1) + work.groups * copying

    def program(self, frame: Frame) -> Program:
        areas, pixels, word = Areas(), frame.largest.pixels, self.dot.sums.bytes
        settings = _Unfolding(
            windows=self._windows(frame, areas, [0], self.packer.words),
            starts=np.array(self._segment_starts(frame), np.int64),
            segments=self._segments,
            segment_bytes=self.packer.segment_words * word,
            patches=areas.add(pixels * self.packer.words * word + self.cpu.vector_bytes),
            patch_offsets=areas.add(table_bytes(pixels)),
        )
        return Program(_im2col.address(), settings, areas.size)


@box_kernel
def _direct(planned: Pointer, given: Pointer) -> None:
    windows, box = read(Windows, planned), read(Box, given)
    rows = windows.list_all(box)
    for group in repeat(0, box.groups):
        windows.product.run(*windows.operands(box, group, rows))


@box_kernel
def _im2col(planned: Pointer, given: Pointer) -> None:
    settings, box = read(_Unfolding, planned), read(Box, given)
    windows, size, lanes = settings.windows, settings.segment_bytes, target().vector_bytes
    rows = windows.list_all(box)
    patches, patch_offsets = box.scratch + settings.patches, box.scratch + settings.patch_offsets
    list_offsets(patch_offsets, [rows], [settings.segments * size])
    for group in repeat(0, box.groups):
        operands, output = windows.operands(box, group, rows)
        for row in loop(rows):
            window = operands.input + operands.input_offsets.view(I64)[row]
            for segment in loop(settings.segments):
                source = window + settings.starts.view(I64)[segment]
                patch = patches + (row * settings.segments + segment) * size
                for at in loop(0, size, lanes):
                    (patch + at).store((source + at).load(lanes))
        windows.product.run(operands._replace(input=patches, input_offsets=patch_offsets), output)
