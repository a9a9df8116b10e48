"""Which tiles suit a layer, what they cost, and the memory that they need."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from narrowcast.convolution.accuracy import tolerance
from narrowcast.convolution.direct import Direct
from narrowcast.convolution.engine.method import AXES, ConvAxis, ConvMethod, Frame, Program, Work
from narrowcast.convolution.geometry import Window
from narrowcast.convolution.winograd.filters import FilterPlan, WeightPlaces, transform_filters
from narrowcast.convolution.winograd.guard import GAINS, WindowMagnitudes, position_gains
from narrowcast.convolution.winograd.matrices import MOST_PRODUCTS, Transform
from narrowcast.convolution.winograd.passes import BLOCK_BYTES, Passes
from narrowcast.convolution.winograd.tiles import Tiles, run_tiles
from narrowcast.jit import F32, I64, Job
from narrowcast.jit.dot import Dot
from narrowcast.jit.memory import CACHE_LINE
from narrowcast.layout import Shape, dense_strides
from narrowcast.product.costs import cache_bytes, with_weights
from narrowcast.product.epilogues import Store
from narrowcast.product.microkernel import Product
from narrowcast.product.offsets import table_bytes
from narrowcast.product.summation import Summation
from narrowcast.product.workspace import Areas, Bytes, round_up

# Errors are magnified after the product, so its running sums are far shorter than direct ones.
# With longer runs the guard would doubt more outputs, and shorter ones would slow the product.
_SUMMATION = Summation(chunk_words=128, run_words=16)

# Dilated tiles interleave, and a box holds all the tiles that do.
_MOST_PHASES = 1024
# For the cost model: starting a product or a pair of passes, and one vector through both passes.
_CALL_CYCLES, _PASS_CYCLES_A_VECTOR = 170, 3.5

TilePair = tuple[Transform, Transform]


def obstacle(window: Window) -> str | None:
    """Why Winograd cannot run a layer, if it cannot."""
    axes = [(taps, stride) for taps, stride in tiled_axes(window) if taps > 1]
    depth, *gaps = _dilations(window)[1:]
    is_strided = any(stride > 1 for _, stride in axes)
    if depth > 1 or math.prod(gaps) > (1 if is_strided else _MOST_PHASES):
        return (
            f"it takes dilation along the last two axes, at a stride of 1 and with a product of "
            f"up to {_MOST_PHASES}, but this is {window.dilation} at the stride {window.stride}"
        )
    if not axes or any(not stride < taps < MOST_PRODUCTS or stride > 2 for taps, stride in axes):
        return (
            f"it takes kernels 2 to {MOST_PRODUCTS - 1} wide, at a stride of 1 or 2 that is less "
            f"than their width, but this one is {window.kernel} at the stride {window.stride}"
        )
    return None


def tile_choices(window: Window) -> list[TilePair]:
    """The largest tile that is accurate enough, and the smallest, whose weights are fewer."""
    axes = tiled_axes(window)
    is_flat = any(taps == 1 for taps, _ in axes)

    def along(taps: int, stride: int, most: int) -> Transform:
        # Eight points magnify errors too much for the tolerance of a 3x3 filter.
        points = MOST_PRODUCTS if stride == 1 and (is_flat or taps > 3) else 6
        outputs = min(most, points + 1 - -(-taps // stride), 4 if stride > 1 else most)
        return Transform(outputs, taps, stride) if taps > 1 else Transform(1, 1)

    tiles = [(along(*axes[0], most), along(*axes[1], most)) for most in (6 if is_flat else 4, 2)]
    return list(dict.fromkeys(tiles))


class Winograd(ConvMethod):
    algorithm = "winograd"
    takes_many_groups = False
    adds_residual = True
    is_guarded = True
    """Switched off only to measure what the guard costs."""

    def __init__(self, window: Window, dot: Dot, transforms: TilePair) -> None:
        super().__init__(window, dot)
        self._direct, self._transforms = Direct(window, dot), transforms
        self.channels = channels = self._direct.channels
        self._outputs = (1, 1, *(each.outputs for each in transforms))
        self._taps, self._gaps = on_all_axes(window.kernel), _dilations(window)
        self.tile = tuple(map(operator.mul, self._outputs, self._gaps))
        self._positions = math.prod(each.products for each in transforms)
        self._words = self._taps[1] * channels.inputs
        panels, areas = channels.groups * channels.panels, Areas()
        panel_bytes = self._words * channels.panel_width * F32.bytes
        position_bytes = staggered(panels * panel_bytes)
        areas.add(self._direct.packed_bytes)
        self._packed = WeightPlaces(
            areas.add(self._positions * position_bytes),
            position_bytes,
            panel_bytes,
            areas.add(panels * GAINS * F32.bytes),
            *(each.products for each in transforms),
        )
        self.packed_bytes = areas.size
        height, width = transforms
        self.description = f"F({height.outputs}x{width.outputs}, {height.taps}x{width.taps})"

    def pack(self, weights: NDArray[Any]) -> Bytes:
        packed = self._direct.packer.pack(weights, self.packed_bytes - self._direct.packed_bytes)
        self._filter_job.run(packed)
        return packed

    @functools.cached_property
    def _filter_job(self) -> Job:
        channels = self.channels
        roundings = _SUMMATION.roundings(self._taps[1], channels.inputs)
        if not self.dot.is_fused(self.cpu):
            roundings[:, 1] += 1  # The product is rounded too.
        settings = FilterPlan(
            packed=self._packed,
            passes=Passes.of(*self._transforms, "filter"),
            position_gains=position_gains(*self._transforms, tolerance(self.window)),
            roundings=roundings.astype(np.float32),
            taps=self._taps,
            tap_bytes=channels.inputs * channels.panel_width * F32.bytes,
            panel_width=channels.panel_width,
        )
        panels, nanoseconds = channels.groups * channels.panels, self.packed_bytes / 8
        return Job(transform_filters.address(), settings, panels, nanoseconds)

    def reads_in_place(self, axes: Sequence[ConvAxis], pixel_step: int) -> bool:
        return False

    @property
    def least_pixel_cycles(self) -> float:
        vectors: float = self._positions * self._packed.position_bytes / self.cpu.vector_bytes
        return vectors / 2 / math.prod(self._outputs)

    def cycles(self, work: Work) -> float:
        cpu, positions, cache = self.cpu, self._positions, cache_bytes(self.cpu)
        product = self._direct.register_tile.cycles(
            self._tiles(work), self._words, self._taps[1], cpu
        )
        products = with_weights(
            positions * (work.panels * product + _CALL_CYCLES),
            positions * work.panels * self._packed.panel_bytes,
            positions * self._packed.position_bytes,
            cpu,
        )
        transformed, sums = self._plane_sizes(work)
        # A plane that leaves the second cache comes back for each panel. Scratch is kept small.
        products *= 1 + max(0, transformed / cache - 0.3) / 4 + positions * sums / (64 << 20)
        passes = positions * (transformed + sums) / cpu.vector_bytes * _PASS_CYCLES_A_VECTOR
        passes += (transformed + sums) / BLOCK_BYTES * _CALL_CYCLES
        passes *= 1 + 0.2 * min(positions * max(transformed, sums) / cache, 4)
        guard = math.prod(self._slab_shape(work)) * (5 + self.channels.inputs / self.lanes)
        return products + passes + guard

    def _tiles(self, work: Work) -> int:
        return work.pixels // math.prod(self._outputs)

    def _slab_shape(self, work: Work) -> Shape:
        strides, reach = on_all_axes(self.window.stride), on_all_axes(self.window.reach)
        axes = zip(work.counts, strides, reach, strict=True)
        return tuple([(count - 1) * stride + inputs for count, stride, inputs in axes])

    def _transformed_shape(self, work: Work) -> Shape:
        """In bytes along the last axis."""
        tiles = [
            count // side for count, side in zip(work.counts[2:], self._outputs[2:], strict=True)
        ]
        row_bytes = round_up(self.channels.inputs * F32.bytes, self.cpu.vector_bytes)
        return *self._slab_shape(work)[:2], *tiles, row_bytes

    def _plane_sizes(self, work: Work) -> tuple[int, int]:
        """The bytes of one position, before the product and after."""
        sums_step = work.panels * self.channels.panel_width * F32.bytes
        return math.prod(self._transformed_shape(work)), self._tiles(work) * sums_step

    def program(self, frame: Frame) -> Program:
        # A larger or smaller input may call for the other tile, and is to compile nothing.
        for transforms in tile_choices(self.window):
            for role in ("input", "filter", "output"):
                Passes.of(*transforms, role)
        areas = Areas()
        settings = self._settings(frame, areas)
        return Program(run_tiles.address(is_guarded=self.is_guarded), settings, areas.size)

    def _settings(self, frame: Frame, areas: Areas) -> Tiles:
        work, channels, tile = frame.largest, self.channels, self._direct.register_tile
        steps = dense_strides(self._transformed_shape(work))[:-1]
        starts = [depth * steps[1] for depth in range(self._taps[1])]
        plane_bytes = staggered(max(self._plane_sizes(work)))
        slab = self._slab_shape(work)
        magnitude_bytes = math.prod(slab) * F32.bytes + self.cpu.vector_bytes
        tiles = self._tiles(work)
        return Tiles(
            windows=self._direct.windows(frame, areas),
            product=Product.of(tile, starts, channels.inputs, tiles, Store(), summation=_SUMMATION),
            packed=self._packed,
            magnitudes=WindowMagnitudes(
                areas.add(magnitude_bytes), dense_strides(slab), self._taps, self._gaps
            ),
            inward=Passes.of(*self._transforms, "input"),
            outward=Passes.of(*self._transforms, "output"),
            tile=self._outputs,
            dilations=self._gaps,
            strides=tuple(axis.stride for axis in frame.axes),
            input_steps=frame.input_steps,
            transformed_steps=steps,
            sums_step=work.panels * tile.row_bytes,
            panel_width_bytes=tile.row_bytes,
            row_table=areas.add(2 * work.counts[2] * I64.bytes),
            column_table=areas.add(2 * work.counts[3] * I64.bytes),
            planes=areas.add((self._positions + 1) * plane_bytes),
            plane_bytes=plane_bytes,
            input_offsets=areas.add(table_bytes(tiles)),
            sums_offsets=areas.add(table_bytes(tiles)),
            product_scratch=areas.add(tile.scratch_bytes(tiles)),
        )


def on_all_axes(sizes: Shape) -> Shape:
    return *[1] * (AXES - len(sizes)), *sizes


def tiled_axes(window: Window) -> list[tuple[int, int]]:
    """The taps and the stride along the height, and along the width."""
    return list(zip(on_all_axes(window.kernel), on_all_axes(window.stride), strict=True))[2:]


def _dilations(window: Window) -> Shape:
    pairs = zip(window.dilation, window.kernel, strict=True)
    return on_all_axes(tuple(gap if taps > 1 else 1 for gap, taps in pairs))


def staggered(size: int) -> int:
    """An odd number of cache lines, so that a tile's positions fall into different sets."""
    return (-(-size // CACHE_LINE) | 1) * CACHE_LINE
