"""Exact Winograd for bytes: which tiles suit a layer, what they cost, and their memory.

It multiplies 16-bit pairs. Without VNNI so does direct convolution, and tiles save up to three
quarters of the work. With it, direct convolution takes four bytes at a time, and they save half.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from narrowcast.convolution.engine.method import ConvAxis, ConvMethod, Frame, Program, Work
from narrowcast.convolution.geometry import Window
from narrowcast.convolution.winograd.algorithm import TilePair, on_all_axes, staggered, tiled_axes
from narrowcast.convolution.winograd.integer_matrices import MOST_POINTS, is_exact
from narrowcast.convolution.winograd.integer_tiles import (
    IntegerFilterPlan,
    IntegerTiles,
    run_integer_tiles,
    transform_integer_filters,
)
from narrowcast.convolution.winograd.matrices import Transform
from narrowcast.dtypes import DType
from narrowcast.jit import I8, I16, I32, Job
from narrowcast.jit.dot import PAIRS, Dot
from narrowcast.product.costs import cache_bytes, with_weights
from narrowcast.product.epilogues import Store
from narrowcast.product.microkernel import Product
from narrowcast.product.offsets import table_bytes
from narrowcast.product.panels import Channels, Packer
from narrowcast.product.tiles import RegisterTile
from narrowcast.product.workspace import Areas, Bytes, aligned, round_up

# For the cost model: starting a product, and one position of one vector through a transform.
_CALL_CYCLES, _TRANSFORM_CYCLES = 120, 3.5


def obstacle(window: Window, inputs: DType, largest_weight: int) -> str | None:
    """Why integer Winograd cannot run a layer, if it cannot."""
    if inputs.bits > 8:
        return f"it is exact for integers of at most 8 bits, but x holds {inputs}"
    axes = [(taps, stride) for taps, stride in tiled_axes(window) if taps > 1]
    is_plain = window.reach == window.kernel and on_all_axes(window.kernel)[1] == 1
    suits = all(stride < taps < MOST_POINTS and stride <= 2 for taps, stride in axes)
    if not (axes and is_plain and suits):
        return (
            f"for integers it takes kernels 2 to {MOST_POINTS - 1} wide along the last two axes "
            f"alone, undilated, at a stride of 1 or 2 that is less than their width, but this one "
            f"is {window.kernel} at the stride {window.stride} and the dilation {window.dilation}"
        )
    if not exact_tiles(window, largest_weight):
        return f"its integers might overflow, for {window.terms} terms in a {window.kernel} kernel"
    return None


def exact_tiles(window: Window, largest_weight: int) -> list[TilePair]:
    """The largest tile that is exact, and the smallest, whose weights are fewer. Perhaps none."""
    axes = tiled_axes(window)

    def along(taps: int, stride: int, most: int) -> Transform:
        outputs = min(most, MOST_POINTS + 1 - -(-taps // stride))
        return Transform(outputs, taps, stride) if taps > 1 else Transform(1, 1)

    tiles = [(along(*axes[0], most), along(*axes[1], most)) for most in (4, 3, 2)]
    tiles = [pair for pair in tiles if is_exact(pair, window.terms, largest_weight)]
    return list(dict.fromkeys(tiles[:1] + tiles[-1:]))


class IntegerWinograd(ConvMethod):
    algorithm = "winograd"
    takes_many_groups = False
    writes_in_place = False

    def __init__(self, window: Window, transforms: TilePair, choices: Sequence[TilePair]) -> None:
        """`transforms` is one of the layer's `exact_tiles`, which are `choices`."""
        super().__init__(window, Dot(I8, I16, I32))
        self._transforms, self._choices = transforms, choices
        self._register_tile = RegisterTile.best(PAIRS, window.group_filters, self.cpu)
        inputs, width = window.group_channels, self._register_tile.width
        self.channels = Channels(window.groups, inputs, window.group_filters, width)
        shape = window.filters, inputs, window.taps
        self._packer = Packer(PAIRS, self.channels, shape, window.taps)
        self._panel_bytes = self._packer.panel_bytes // window.taps
        self._position_bytes = self._packer.size // window.taps
        self._transformed_step = round_up(inputs * I16.bytes, self.cpu.vector_bytes)
        down, across = transforms
        self.tile = (1, 1, down.outputs, across.outputs)
        self._positions = down.products * across.products
        self.packed_bytes = self._positions * self._position_bytes
        self.description = f"F({down.outputs}x{across.outputs}, {down.taps}x{across.taps})"

    def pack(self, weights: NDArray[Any]) -> Bytes:
        packed = aligned(self.packed_bytes)
        self._filter_job.run(self._packer.pack(weights), packed)
        return packed

    @functools.cached_property
    def _filter_job(self) -> Job:
        address = transform_integer_filters.address(transforms=self._transforms)
        settings = IntegerFilterPlan(self._panel_bytes, self._position_bytes)
        panels = self.channels.groups * self.channels.panels
        return Job(address, settings, panels, nanoseconds=self.packed_bytes / 16)

    def reads_in_place(self, axes: Sequence[ConvAxis], pixel_step: int) -> bool:
        return False

    @property
    def least_pixel_cycles(self) -> float:
        return self.packed_bytes / self.cpu.vector_bytes / 2 / math.prod(self.tile)

    def cycles(self, work: Work) -> float:
        cpu, positions, cache = self.cpu, self._positions, cache_bytes(self.cpu)
        product = self._register_tile.cycles(self._tiles(work), self._packer.segment_words, 1, cpu)
        products = with_weights(
            positions * (work.panels * product + _CALL_CYCLES),
            positions * work.panels * self._panel_bytes,
            self.packed_bytes,
            cpu,
        )
        sizes = self._plane_sizes(work)
        transforms = positions * sum(sizes) / cpu.vector_bytes * _TRANSFORM_CYCLES
        caches = positions * max(sizes) / cache
        # Planes that leave the second cache slow the transforms. The last term keeps scratch small.
        return products + transforms * (1 + 0.3 * min(caches, 4) + caches / 16)

    def _tiles(self, work: Work) -> int:
        return work.pixels // math.prod(self.tile)

    def _plane_sizes(self, work: Work) -> tuple[int, int]:
        """The bytes of one position, before the product and after."""
        tiles = self._tiles(work)
        return tiles * self._transformed_step, tiles * work.panels * self._register_tile.row_bytes

    def program(self, frame: Frame) -> Program:
        # A larger or smaller input may call for the other tile, and is to compile nothing.
        for transforms in self._choices:
            transform_integer_filters.address(transforms=transforms)
            run_integer_tiles.address(transforms=transforms)
        areas, work, tile = Areas(), frame.largest, self._register_tile
        tiles, plane_bytes = self._tiles(work), staggered(max(self._plane_sizes(work)))
        settings = IntegerTiles(
            product=Product.of(tile, [0], self._packer.segment_words, tiles, Store()),
            position_bytes=self._position_bytes,
            group_panels=self.channels.panels,
            panel_width=tile.width,
            window_steps=frame.window_steps,
            input_steps=frame.input_steps,
            output_steps=frame.output_steps,
            transformed_step=self._transformed_step,
            sums_step=work.panels * tile.row_bytes,
            planes=areas.add((self._positions + 1) * plane_bytes),
            plane_bytes=plane_bytes,
            input_offsets=areas.add(table_bytes(tiles)),
            sums_offsets=areas.add(table_bytes(tiles)),
            product_scratch=areas.add(tile.scratch_bytes(tiles)),
        )
        return Program(run_integer_tiles.address(transforms=self._transforms), settings, areas.size)
