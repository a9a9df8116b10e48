"""Direct convolution by up to four filters, as in a last layer that gives a mask or RGB.

So few filters would leave most of a vector idle. Each gets four lanes instead, which sum every
fourth input, and are added together at the end.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from narrowcast.convolution.direct import Direct
from narrowcast.convolution.engine.method import Frame, Work
from narrowcast.convolution.geometry import Window
from narrowcast.jit import F32, Pointer, current_target
from narrowcast.jit.dot import Dot
from narrowcast.jit.lanes import concatenate
from narrowcast.jit.records import read
from narrowcast.product.epilogues import BiasedRows, FinishedTile, activate
from narrowcast.product.microkernel import Product
from narrowcast.product.tiles import RegisterTile, Sums
from narrowcast.product.workspace import Bytes, aligned

_MOST_FILTERS = 4
_FILTER_LANES = 4
# For each pixel: listing it, and adding up its lanes.
_PIXEL_CYCLES = 6


class FewFilters(Direct):
    adds_residual = False

    @staticmethod
    def suits(window: Window, dot: Dot) -> bool:
        is_narrow = window.groups == 1 and window.filters <= _MOST_FILTERS
        return is_narrow and window.channels % _FILTER_LANES == 0 and dot == Dot.of_floats(F32)

    def __init__(self, window: Window, dot: Dot) -> None:
        tile = RegisterTile.of_width(dot, _MOST_FILTERS * _FILTER_LANES, current_target())
        super().__init__(window, dot, tile)
        self.channels = self.channels._replace(panel_width=window.filters)
        self.packed_bytes = _MOST_FILTERS * window.terms * F32.bytes
        self.description = (
            f"tiles of {tile.rows} pixels, with {_FILTER_LANES} lanes for each filter"
        )

    def pack(self, weights: NDArray[Any]) -> Bytes:
        packed = aligned(self.packed_bytes)
        blocks = packed.view(np.float32).reshape(-1, _MOST_FILTERS, _FILTER_LANES)
        by_tap = np.moveaxis(weights, 1, -1).reshape(len(weights), -1, _FILTER_LANES)
        blocks[:, len(weights) :] = 0
        blocks[:, : len(weights)] = by_tap.swapaxes(0, 1)
        return packed

    @property
    def least_pixel_cycles(self) -> float:
        return super().least_pixel_cycles / _FILTER_LANES

    def cycles(self, work: Work) -> float:
        blocks = self.window.terms // _FILTER_LANES
        products = self.register_tile.cycles(work.pixels, blocks, self._segments, self.cpu)
        return products + work.pixels * _PIXEL_CYCLES

    def _product(self, frame: Frame, starts: Sequence[int], words: int, block_rows: int) -> Product:
        epilogue = _AddLanes(self.window.filters)
        return Product.of(self.register_tile, starts, words, block_rows, epilogue, _SpreadPanels())


@dataclass(frozen=True)
class _SpreadPanels:
    """A `PanelFormat` whose block is one row: a few weights of each filter in turn."""

    block_words = _FILTER_LANES

    def block_bytes(self, tile: RegisterTile) -> int:
        return tile.row_bytes

    def accumulate(
        self, tile: RegisterTile, sums: Sums, inputs: Sequence[Pointer], block: Pointer
    ) -> None:
        weights = tile.load_row(block)
        for source, row_sums in zip(inputs, sums, strict=True):
            words = source.view(F32).load(_FILTER_LANES)
            repeated = words[[lane % _FILTER_LANES for lane in range(tile.lanes)]]
            for total, vector in zip(row_sums, weights, strict=True):
                total.value = tile.dot.accumulate(total.value, repeated, vector)


@dataclass(frozen=True)
class _AddLanes:
    """An `Epilogue` whose arguments are `BiasedRows`. It writes only the filters that there are."""

    filters: int

    def bias(self, arguments: Pointer) -> None:
        return None

    def finish(self, arguments: Pointer, finished: FinishedTile) -> None:
        output = read(BiasedRows, arguments)
        bias, limits = output.bias.view(F32).load(self.filters), output.limits.view(F32)
        low, high = limits[0], limits[1]
        for place, row_sums in output.rows.places(finished):
            sums = concatenate([total.value for total in row_sums])
            while sums.lanes > _MOST_FILTERS:
                sums = sums[::2] + sums[1::2]
            place.view(F32).store(activate(sums[: self.filters] + bias, low, high))
