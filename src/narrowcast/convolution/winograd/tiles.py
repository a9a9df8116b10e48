"""One box of tiles: transform the inputs, multiply each position, and transform the sums back.

With dilation d, every d-th pixel belongs to one undilated convolution, so d tiles interleave.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from narrowcast.convolution.direct import Windows
from narrowcast.convolution.engine.method import Box, box_kernel
from narrowcast.convolution.winograd.filters import Packed
from narrowcast.convolution.winograd.guard import (
    TRUST_BYTES,
    Peaks,
    Trust,
    tile_extremes,
)
from narrowcast.convolution.winograd.passes import (
    Ending,
    Passes,
    Plane,
    blocks,
    room_between,
)
from narrowcast.jit import (
    F32,
    I32,
    I64,
    Pointer,
    Variable,
    Vector,
    constant,
    minimum,
    repeat,
    when,
)
from narrowcast.jit.arithmetic import ceil_divide
from narrowcast.jit.records import Address, Quad, Word, read
from narrowcast.product.microkernel import Operands, Product
from narrowcast.product.offsets import grid, list_offsets, offset

# With filters that bear less, so much would be done twice that it is quicker to go direct.
_WORTHWHILE_RATIO = 1.15


class Tiles(NamedTuple):
    """The scratch holds a plane for each position, and one more. A position's product reads the
    next plane and writes its own, which the product before has finished with."""

    windows: Windows
    product: Product
    packed: Packed
    peaks: Peaks
    inward: Passes
    outward: Passes
    tile: Quad
    dilations: Quad
    strides: Quad
    input_steps: Quad
    transformed_steps: Quad
    """Between the tiles of a plane, before the product."""
    sums_step: Word
    """And after it."""
    panel_width_bytes: Word
    row_table: Word
    column_table: Word
    planes: Word
    plane_bytes: Word
    totals: Word
    nothing: Address
    """Infinite limits, and then zeros for a bias."""


@box_kernel
def run_tiles(planned: Pointer, given: Pointer, *, is_guarded: bool) -> None:
    settings, box = read(Tiles, planned), read(Box, given)
    trusts = box.weights + (settings.packed.trusts + _first_panel(settings, box) * TRUST_BYTES)
    trust, doubtful = Trust.least(trusts, box.panels), Variable(0)
    with when(trust.ratio < _WORTHWHILE_RATIO):
        doubtful.value = settings.windows.list_all(box)
    with when(trust.ratio >= _WORTHWHILE_RATIO):
        between = room_between()
        tiles = [*box.counts[:2], _list_tiles(settings, box, 2), _list_tiles(settings, box, 3)]
        if is_guarded:
            settings.peaks.measure(box.scratch, box.input, box.sizes, settings.input_steps[-1])
        _transform_inputs(settings, box, tiles, between)
        _multiply_positions(settings, box, tiles)
        for tile in _transform_outputs(settings, box, tiles, between):
            if is_guarded:
                _list_doubtful(settings, box, tile, trust, doubtful)
    with when(doubtful.value > 0):
        settings.windows.product.run(settings.windows.operands(box, 0, doubtful.value))


class _OutputTile(NamedTuple):
    corner: list[Vector]
    """Its first output."""
    kept: list[Vector]
    """How many of its rows, and of its columns, are in the box."""


def _table(settings: Tiles, box: Box, axis: int) -> Pointer:
    place: Vector = settings.row_table if axis == 2 else settings.column_table
    table: Pointer = (box.scratch + place).view(I64)
    return table


def _list_tiles(settings: Tiles, box: Box, axis: int) -> Vector:
    """Write where each tile starts along an axis and how much of it is kept, and count them."""
    table, tiles = _table(settings, box, axis), Variable(0)
    side, gap, size = settings.tile[axis], settings.dilations[axis], box.counts[axis]
    for first in repeat(0, size, side * gap):
        for start in repeat(first, minimum(first + gap, size)):
            table[2 * tiles.value] = start
            table[2 * tiles.value + 1] = minimum(side, ceil_divide(size - start, gap))
            tiles.value += 1
    return tiles.value


def _find_tile(settings: Tiles, box: Box, index: Sequence[Vector]) -> _OutputTile:
    row, column = (_table(settings, box, axis) + 2 * index[axis] for axis in (2, 3))
    return _OutputTile([*index[:2], row[0], column[0]], [row[1], column[1]])


def _dilated(settings: Tiles, steps: Sequence[Vector]) -> list[Vector]:
    """The steps between a tile's rows, and between its columns."""
    return [steps[axis] * settings.dilations[axis] for axis in (2, 3)]


def _positions(settings: Tiles, first: Pointer) -> Plane:
    step = settings.plane_bytes
    return Plane(first, settings.packed.position_columns * step, step)


def _transform_inputs(settings: Tiles, box: Box, tiles: list[Vector], between: Pointer) -> None:
    """Every depth of the slab is transformed, and the depth's taps are the product's segments."""
    steps, planes = settings.input_steps, box.scratch + (settings.planes + settings.plane_bytes)
    corner_steps = [*steps[:2], *settings.windows.window_steps[2:]]
    for index in grid([*box.sizes[:2], *tiles[2:]]):
        corner = offset(_find_tile(settings, box, index).corner, corner_steps)
        source = Plane(box.input + corner, *_dilated(settings, steps))
        destination = _positions(settings, planes + offset(index, settings.transformed_steps))
        for start, size in blocks(steps[-1]):
            rows = settings.packed.position_rows
            settings.inward.run(source.moved(start), destination.moved(start), rows, size, between)


def _multiply_positions(settings: Tiles, box: Box, tiles: list[Vector]) -> None:
    packed, steps = settings.packed, list(settings.transformed_steps)
    steps[1] *= settings.strides[1]
    direct = settings.windows.operands(box, 0, constant(0, I64))
    rows = list_offsets(direct.input_offsets, tiles, steps)
    list_offsets(direct.output_offsets, [rows], [settings.sums_step])
    weights = box.weights + (packed.transformed + _first_panel(settings, box) * packed.panel_bytes)
    for position in repeat(0, packed.position_rows * packed.position_columns):
        plane = box.scratch + (settings.planes + position * settings.plane_bytes)
        operands: Operands = direct._replace(
            input=plane + settings.plane_bytes,
            output=plane,
            rows=rows,
            weights=weights + position * packed.position_bytes,
            bias=settings.nothing + 2 * F32.bytes,
            limits=settings.nothing,
            totals=box.scratch + settings.totals,
        )
        settings.product.run(operands)


def _transform_outputs(
    settings: Tiles, box: Box, tiles: list[Vector], between: Pointer
) -> Iterator[_OutputTile]:
    """Yields each tile when it is done."""
    sums, steps = Variable(settings.planes), settings.windows.output_steps
    for index in grid(tiles):
        tile = _find_tile(settings, box, index)
        source = _positions(settings, box.scratch + sums.value)
        destination = Plane(box.output + offset(tile.corner, steps), *_dilated(settings, steps))
        rows, columns = tile.kept
        for start, size in blocks(box.panels * settings.panel_width_bytes):
            ends = source.moved(start), destination.moved(start)
            ending = Ending(columns, box.bias + start, box.limits)
            settings.outward.run(*ends, rows, size, between, ending)
        yield tile
        sums.value += settings.sums_step


def _list_doubtful(
    settings: Tiles, box: Box, tile: _OutputTile, trust: Trust, count: Variable
) -> None:
    """Add the tile's doubtful outputs to the rows of the direct product."""
    peaks, windows = settings.peaks, settings.windows
    peak_steps = [step * stride for step, stride in zip(peaks.steps, settings.strides, strict=True)]
    first = (box.scratch + peaks.place).view(I32) + offset(tile.corner, peak_steps)
    least, greatest = tile_extremes(first, _dilated(settings, peak_steps), settings.tile[2:])
    lists = (
        (windows.input_offsets, windows.window_steps),
        (windows.output_offsets, windows.output_steps),
    )
    with when(~trust.holds(least, greatest), likely=False):
        for index in grid(tile.kept):
            with when(~trust.holds(first[offset(index, _dilated(settings, peak_steps))], greatest)):
                for table, steps in lists:
                    place = offset(tile.corner, steps) + offset(index, _dilated(settings, steps))
                    (box.scratch + table).view(I64)[count.value] = place
                count.value += 1


def _first_panel(settings: Tiles, box: Box) -> Vector:
    first: Vector = box.first_group * settings.windows.group_panels + box.first_panel
    return first
