"""One box of tiles: transform the inputs, multiply each position, and transform the sums back.

With dilation d, every d-th pixel belongs to one undilated convolution, so d tiles interleave.
"""

import functools
import operator
from collections.abc import Sequence
from typing import NamedTuple

from narrowcast.convolution.direct import Windows
from narrowcast.convolution.engine.method import Box, box_kernel
from narrowcast.convolution.winograd.filters import WeightPlaces
from narrowcast.convolution.winograd.guard import GAINS, MOST_OUTPUTS, ErrorGains, WindowMagnitudes
from narrowcast.convolution.winograd.passes import (
    OutputEpilogue,
    Passes,
    Plane,
    blocks,
    room_between,
)
from narrowcast.jit import F32, I32, I64, Pointer, Variable, Vector, repeat, stack, target, when
from narrowcast.jit.arithmetic import ceil_divide, sqrt
from narrowcast.jit.lanes import fold
from narrowcast.jit.records import Quad, Word, read, write
from narrowcast.jit.vector import constant, maximum, minimum
from narrowcast.product.epilogues import OutputRows
from narrowcast.product.microkernel import Operands, Product
from narrowcast.product.offsets import grid, list_offsets, offset


class Tiles(NamedTuple):
    """The scratch holds a plane for each position, and one more. A position's product reads the
    next plane and writes its own, which the product before has finished with. Until then, the
    first plane holds the squares of each tile's transformed inputs, summed into one vector."""

    windows: Windows
    product: Product
    packed: WeightPlaces
    magnitudes: WindowMagnitudes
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
    input_offsets: Word
    sums_offsets: Word
    product_scratch: Word


@box_kernel
def run_tiles(planned: Pointer, given: Pointer, *, is_guarded: bool) -> None:
    settings, box, between = read(Tiles, planned), read(Box, given), room_between()
    tiles = [*box.counts[:2], _list_tiles(settings, box, 2), _list_tiles(settings, box, 3)]
    _transform_inputs(settings, box, tiles, between)
    doubtful = Variable(_list_doubtful(settings, box, tiles) if is_guarded else 0)
    # Tiles cost about a quarter of direct convolution, which is the least that they must save.
    is_worthwhile = 4 * doubtful.value < 3 * functools.reduce(operator.mul, box.counts)
    with when(is_worthwhile):
        _multiply_positions(settings, box, tiles)
        _transform_outputs(settings, box, tiles, between)
    with when(~is_worthwhile):
        doubtful.value = settings.windows.list_all(box)
    with when(doubtful.value > 0):
        settings.windows.product.run(*settings.windows.operands(box, 0, doubtful.value))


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
    steps, rows = settings.input_steps, settings.packed.position_rows
    corner_steps = [*steps[:2], *settings.windows.window_steps[2:]]
    for index in grid([*box.sizes[:2], *tiles[2:]]):
        corner = offset(_find_tile(settings, box, index).corner, corner_steps)
        source = Plane(box.input + corner, *_dilated(settings, steps))
        squares = box.scratch + (settings.planes + offset(index, settings.transformed_steps))
        squares.view(F32).store(constant(0, F32, target().vector_bytes // F32.bytes))
        destination = _positions(settings, squares + settings.plane_bytes)
        for start, size in blocks(steps[-1]):
            ends = source.moved(start), destination.moved(start)
            settings.inward.run(*ends, rows, size, between, squares)


def _tile_steps(settings: Tiles) -> list[Vector]:
    """In a plane of inputs, from what one tile of outputs is made of to what the next is."""
    image, depth, *others = settings.transformed_steps
    return [image, depth * settings.strides[1], *others]


def _multiply_positions(settings: Tiles, box: Box, tiles: list[Vector]) -> None:
    packed, scratch = settings.packed, box.scratch + settings.product_scratch
    inputs, sums = box.scratch + settings.input_offsets, box.scratch + settings.sums_offsets
    rows = list_offsets(inputs, tiles, _tile_steps(settings))
    list_offsets(sums, [rows], [settings.sums_step])
    first = box.weights + (packed.transformed + _first_panel(settings, box) * packed.panel_bytes)
    gap = packed.position_bytes - box.panels * packed.panel_bytes
    for position in repeat(0, packed.position_rows * packed.position_columns):
        plane = box.scratch + (settings.planes + position * settings.plane_bytes)
        weights = first + position * packed.position_bytes
        operands = Operands(
            plane + settings.plane_bytes, inputs, rows, weights, box.panels, scratch, gap
        )
        settings.product.run(operands, OutputRows(plane, sums))


def _transform_outputs(settings: Tiles, box: Box, tiles: list[Vector], between: Pointer) -> None:
    sums, steps = Variable(settings.planes), settings.windows.output_steps
    for index in grid(tiles):
        corner, (rows, columns) = _find_tile(settings, box, index)
        source = _positions(settings, box.scratch + sums.value)
        destination = Plane(box.output + offset(corner, steps), *_dilated(settings, steps))
        for start, size in blocks(box.panels * settings.panel_width_bytes):
            ends = source.moved(start), destination.moved(start)
            epilogue = write(OutputEpilogue(columns, box.bias + start, box.limits, box.residual))
            settings.outward.run(*ends, rows, size, between, epilogue)
        sums.value += settings.sums_step


def _list_doubtful(settings: Tiles, box: Box, tiles: list[Vector]) -> Vector:
    """List the outputs that might break the rule as rows of the direct product, and count them."""
    magnitudes, count, needed = settings.magnitudes, Variable(0), stack(F32, MOST_OUTPUTS)
    magnitudes.measure(box.scratch, box.input, box.sizes, settings.input_steps[-1])
    stored = (box.weights + settings.packed.gains).view(F32) + _first_panel(settings, box) * GAINS
    gains = ErrorGains.of_panels(stored, box.panels)
    worst_gains = gains.of_worst_output()
    steps = list(map(operator.mul, magnitudes.steps, settings.strides))
    for index in grid(tiles):
        tile, norm = _find_tile(settings, box, index), _input_norm(settings, box, index)
        windows = (box.scratch + magnitudes.place).view(I32) + offset(tile.corner, steps)
        least, largest = _extremes(windows, _dilated(settings, steps), settings.tile[2:])
        with when(~(least >= worst_gains.least_magnitude(norm, largest)), likely=False):
            needed.store(gains.least_magnitude(norm, largest))
            for row, column in grid(tile.kept):
                magnitude = windows.view(F32)[offset((row, column), _dilated(settings, steps))]
                with when(~(magnitude >= needed[row * settings.tile[3] + column])):
                    _list_output(settings, box, tile, (row, column), count.value)
                    count.value += 1
    return count.value


def _input_norm(settings: Tiles, box: Box, index: Sequence[Vector]) -> Vector:
    """Of all the transformed inputs that go into a tile of outputs."""
    first = box.scratch + (settings.planes + offset(index, _tile_steps(settings)))
    lanes = target().vector_bytes // F32.bytes
    squares = Variable(constant(0, F32, lanes))
    for depth in repeat(0, settings.magnitudes.taps[1]):
        squares.value += (first + depth * settings.transformed_steps[1]).view(F32).load(lanes)
    return sqrt(fold(squares.value, operator.add))


def _extremes(first: Pointer, steps: Sequence[Vector], counts: Sequence[Vector]) -> list[Vector]:
    """The least and the greatest of the magnitudes of a tile's windows."""
    least, greatest = Variable(first[0]), Variable(first[0])
    for index in grid(counts):
        bits = first[offset(index, steps)]
        least.value, greatest.value = minimum(least.value, bits), maximum(greatest.value, bits)
    return [least.value.view(F32), greatest.value.view(F32)]


def _list_output(
    settings: Tiles, box: Box, tile: _OutputTile, index: Sequence[Vector], row: Vector
) -> None:
    windows = settings.windows
    for table, steps in (
        (windows.input_offsets, windows.window_steps),
        (windows.output_offsets, windows.output_steps),
    ):
        place = offset(tile.corner, steps) + offset(index, _dilated(settings, steps))
        (box.scratch + table).view(I64)[row] = place


def _first_panel(settings: Tiles, box: Box) -> Vector:
    first: Vector = box.first_group * settings.windows.group_panels + box.first_panel
    return first
