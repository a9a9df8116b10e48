"""Direct convolution that skips the taps on padding, which under a wide dilation are many.

Along each axis the outputs fall into a few stretches, within which the same taps meet the input.
Each region that these make of a box is one product, over its live taps alone. What the others would
have added is the same for the whole region, and joins its bias. So the input needs no padding, and
is read where it lies.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from narrowcast.convolution.direct import Direct, Windows
from narrowcast.convolution.engine.method import AXES, Box, ConvAxis, Frame, Program, box_kernel
from narrowcast.convolution.geometry import Window
from narrowcast.jit import I64, Pointer, Variable, Vector, maximum, minimum, repeat, when
from narrowcast.jit.dot import Dot
from narrowcast.jit.records import Quad, Table, Word, read
from narrowcast.product.offsets import offset
from narrowcast.product.tiles import RegisterTile
from narrowcast.product.workspace import Areas, Bytes

# Under this, a border's regions have too few pixels to pay for reading the weights again.
_LEAST_DILATION = 4
# Regions fill their last tiles of rows, and use each load of the weights, less well than boxes.
_REGION_COST = 1.1
# The words that describe one piece of a product.
_PIECE = 3


class _Stretch(NamedTuple):
    """Outputs along one axis, and the taps that meet the input for all of them."""

    start: Word
    stop: Word
    first_tap: Word
    stop_tap: Word


class _Stretches(NamedTuple):
    length: Word
    items: Table[_Stretch]


class _Tap(NamedTuple):
    place: Quad


class _RegionPlan(NamedTuple):
    windows: Windows
    axes: Annotated[tuple[_Stretches, ...], AXES]
    taps: Table[_Tap]
    tap_count: Word
    tap_sums: Word
    """Their offset in the packed weights."""
    pieces: Word
    bias: Word
    """With `pieces`, a region's own, as offsets in the scratch."""


class Dilated(Direct):
    @staticmethod
    def suits(window: Window) -> bool:
        is_padded = isinstance(window.padding, str) or any(map(any, window.padding))
        return is_padded and window.kernel[-1] > 1 and window.dilation[-1] >= _LEAST_DILATION

    def __init__(self, window: Window, dot: Dot) -> None:
        super().__init__(window, dot)
        self.description += ", skipping the padding"
        self.packed_bytes += self.packer.size // self.packer.segment_words

    def pack(self, weights: NDArray[Any]) -> Bytes:
        """After the panels come each one's sums by tap, which the padding's value multiplies."""
        size, dot = self.packer.size, self.dot
        packed = self.packer.pack(weights, self.packed_bytes - size)
        shape = -1, self.packer.segment_words, self.channels.panel_width * dot.depth
        by_tap = packed[:size].view(weights.dtype).reshape(shape)
        if dot.sums.is_float:  # The padding is 0, so all that counts is whether that makes NaN.
            sums = np.where(np.isfinite(by_tap).all(axis=1), 0, np.nan).astype(weights.dtype)
        else:
            sums = by_tap.sum(axis=1, dtype=np.int32).reshape(-1, dot.depth).sum(1, dtype=np.int32)
        packed[size:] = sums.ravel().view(np.uint8)
        return packed

    def reads_in_place(self, axes: Sequence[ConvAxis], pixel_step: int) -> bool:
        has_taps = all(each.first_tap < each.stop_tap for axis in axes for each in _stretches(axis))
        return has_taps and self.channels.inputs % self.dot.depth == 0

    def live_share(self, axes: Sequence[ConvAxis]) -> float:
        def share(axis: ConvAxis) -> float:
            counts = [(stop - start) * (end - first) for start, stop, first, end in _summed(axis)]
            return float(sum(counts) / (axis.outputs * axis.taps))

        return min(1, _REGION_COST * math.prod(map(share, axes)))

    @property
    def least_pixel_cycles(self) -> float:
        return super().least_pixel_cycles / self.window.taps

    def program(self, frame: Frame) -> Program:
        areas, tile = Areas(), self.register_tile
        windows, stretches = self.windows(frame, areas), map(_summed, frame.source_axes)
        taps = itertools.product(*(range(axis.taps) for axis in frame.source_axes))
        settings = _RegionPlan(
            windows=windows,
            axes=tuple(_Stretches(len(each), each) for each in stretches),
            taps=list(map(_Tap, taps)),
            tap_count=self.window.taps,
            tap_sums=self.packer.size,
            pieces=areas.add(windows.product.pieces.nbytes),
            bias=areas.add(frame.largest.panels * tile.row_bytes),
        )
        return Program(_dilated.address(tile=tile), settings, areas.size)


def _stretches(axis: ConvAxis) -> list[_Stretch]:
    """
    >>> [tuple(each) for each in _stretches(ConvAxis(33, 33, taps=3, dilation=12, before=12))]
    [(0, 12, 1, 3), (12, 21, 0, 3), (21, 33, 0, 2)]
    """

    def first_reaching(place: int, step: int, count: int) -> int:
        return min(max(-(-place // step), 0), count)

    ends = axis.before, axis.before + axis.size
    cuts = {0, axis.outputs}
    for tap, end in itertools.product(range(axis.taps), ends):
        cuts.add(first_reaching(end - tap * axis.dilation, axis.stride, axis.outputs))
    stretches = []
    for start, stop in itertools.pairwise(sorted(cuts)):
        taps = [first_reaching(end - start * axis.stride, axis.dilation, axis.taps) for end in ends]
        stretches.append(_Stretch(start, stop, *taps))
    return stretches


def _summed(axis: ConvAxis) -> list[_Stretch]:
    """A product needs one tap at least, so a stretch that has none reads a slab's padding."""
    return [
        each if each.first_tap < each.stop_tap else each._replace(first_tap=0, stop_tap=1)
        for each in _stretches(axis)
    ]


@box_kernel
def _dilated(planned: Pointer, given: Pointer, *, tile: RegisterTile) -> None:
    settings, box = read(_RegionPlan, planned), read(Box, given)
    windows, pieces = settings.windows, box.scratch + settings.pieces
    for region in _regions(settings.axes, box):
        starts = [each.start for each in region]
        part = box._replace(
            input=box.input + offset(starts, windows.window_steps),
            output=box.output + offset(starts, windows.output_steps),
            counts=tuple(each.stop - each.start for each in region),
        )
        rows, count = windows.list_all(part), _list_pieces(settings, region, pieces.view(I64))
        product = windows.product._replace(pieces=pieces, piece_count=count)
        for group in repeat(0, box.groups):
            operands, output = windows.operands(part, group, rows)
            bias = _region_bias(settings, box, tile, region, group)
            product.run(operands, output._replace(biased=output.biased._replace(bias=bias)))


def _regions(axes: Sequence[_Stretches], box: Box) -> Iterator[list[_Stretch]]:
    """A stretch of each axis, cut to the box and counted from its corner."""
    if not axes:
        yield []
        return
    *outer, axis = axes
    corner, count = box.corner[len(outer)], box.counts[len(outer)]
    for others in _regions(outer, box):
        for number in repeat(0, axis.length):
            whole = axis.items[number]
            start, stop = maximum(whole.start - corner, 0), minimum(whole.stop - corner, count)
            with when(start < stop):
                yield [*others, whole._replace(start=start, stop=stop)]


def _is_live(tap: _Tap, region: Sequence[_Stretch]) -> Vector:
    pairs = zip(tap.place, region, strict=True)
    image, depth, row, column = ((at >= on.first_tap) & (at < on.stop_tap) for at, on in pairs)
    is_live: Vector = image & depth & row & column
    return is_live


def _list_pieces(settings: _RegionPlan, region: Sequence[_Stretch], table: Pointer) -> Vector:
    """Copy the live taps' pieces of the whole product, and count them."""
    product, count = settings.windows.product, Variable(0)
    tap_pieces = product.piece_count // settings.tap_count
    for tap in repeat(0, settings.tap_count):
        with when(_is_live(settings.taps[tap], region)):
            for piece in repeat(tap * tap_pieces, (tap + 1) * tap_pieces):
                words = (product.pieces.view(I64) + piece * _PIECE).load(_PIECE)
                (table + count.value * _PIECE).store(words)
                count.value += 1
    return count.value


def _region_bias(
    settings: _RegionPlan, box: Box, tile: RegisterTile, region: Sequence[_Stretch], group: Vector
) -> Pointer:
    """A group's bias, and the padding times the sums of the taps that are skipped."""
    windows, size = settings.windows, tile.row_bytes
    padding = box.padding.view(tile.dot.inputs)[0].to(tile.dot.sums)
    first = (box.first_group + group) * windows.group_panels + box.first_panel
    bias: Pointer = box.scratch + settings.bias
    for panel in repeat(0, box.panels):
        given = tile.load_row(box.bias + (group * windows.group_bias_bytes + panel * size))
        totals = list(map(Variable, given))
        sums = box.weights + (settings.tap_sums + (first + panel) * settings.tap_count * size)
        for tap in repeat(0, settings.tap_count):
            with when(~_is_live(settings.taps[tap], region)):
                for total, each in zip(totals, tile.load_row(sums + tap * size), strict=True):
                    total.value += each * padding
        tile.store_row(bias + panel * size, totals)
    return bias
