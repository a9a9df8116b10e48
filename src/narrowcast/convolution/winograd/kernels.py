"""The two kernels of Winograd's convolution: one runs a box, and one transforms the filters."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from narrowcast.convolution.direct import Windows
from narrowcast.convolution.engine.method import Box, box_kernel, grid, offset, repeat
from narrowcast.convolution.engine.product import Operands, Product, list_offsets
from narrowcast.convolution.engine.records import Address, Quad, Word, read
from narrowcast.convolution.winograd.guard import (
    TRUST_BYTES,
    Peaks,
    Trust,
    effective_size,
    tile_extremes,
    total_size,
)
from narrowcast.convolution.winograd.passes import BLOCK_BYTES, Ending, Passes, Plane
from narrowcast.jit import (
    F32,
    I64,
    U8,
    Pointer,
    Variable,
    Vector,
    constant,
    loop,
    minimum,
    stack,
    target,
    task_kernel,
    when,
)
from narrowcast.jit.arithmetic import ceil_divide

MOST_POSITIONS = 144
# With filters that bear less, so much would be done twice that it is quicker to go direct.
_WORTHWHILE_RATIO = 1.15


class Packed(NamedTuple):
    """Where the weights lie: first for direct convolution, then by position, then their `Trust`."""

    transformed: Word
    position_bytes: Word
    panel_bytes: Word
    trusts: Word
    position_rows: Word
    position_columns: Word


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
    strides: Quad
    input_steps: Quad
    transformed_steps: Quad
    """Between the tiles of a plane, before the product."""
    sums_step: Word
    """And after it."""
    panel_width_bytes: Word
    planes: Word
    plane_bytes: Word
    nothing: Address
    """Infinite limits, and then zeros for a bias."""


@box_kernel
def run_tiles(planned: Pointer, given: Pointer) -> None:
    settings, box = read(Tiles, planned), read(Box, given)
    tiles = [
        ceil_divide(count, side) for count, side in zip(box.counts, settings.tile, strict=True)
    ]
    trusts = box.weights + (settings.packed.trusts + _first_panel(settings, box) * TRUST_BYTES)
    trust, doubtful = Trust.least(trusts, box.panels), Variable(0)
    with when(trust.ratio < _WORTHWHILE_RATIO):
        doubtful.value = settings.windows.list_all(box)
    with when(trust.ratio >= _WORTHWHILE_RATIO):
        between = stack(U8, MOST_POSITIONS * BLOCK_BYTES)
        settings.peaks.measure(box.scratch, box.input, box.sizes, settings.input_steps[-1])
        _transform_inputs(settings, box, tiles, between)
        _multiply_positions(settings, box, tiles)
        for corner, kept in _transform_outputs(settings, box, tiles, between):
            _list_doubtful(settings, box, corner, kept, trust, doubtful)
    with when(doubtful.value > 0):
        settings.windows.product.run(settings.windows.operands(box, 0, doubtful.value))


def _blocks(size: Vector) -> Iterator[tuple[Vector, Vector]]:
    for start in repeat(0, size, BLOCK_BYTES):
        yield start, minimum(size - start, BLOCK_BYTES)


def _positions(settings: Tiles, first: Pointer) -> Plane:
    step = settings.plane_bytes
    return Plane(first, settings.packed.position_columns * step, step)


def _transform_inputs(settings: Tiles, box: Box, tiles: list[Vector], between: Pointer) -> None:
    """Every depth of the slab is transformed, and the depth's taps are the product's segments."""
    steps, planes = settings.input_steps, box.scratch + (settings.planes + settings.plane_bytes)
    tile_steps = [*steps[:2], *(steps[n] * settings.tile[n] * settings.strides[n] for n in (2, 3))]
    for index in grid([*box.sizes[:2], *tiles[2:]]):
        source = Plane(box.input + offset(index, tile_steps), *steps[2:])
        target = _positions(settings, planes + offset(index, settings.transformed_steps))
        for start, size in _blocks(steps[-1]):
            rows = settings.packed.position_rows
            settings.inward.run(source.moved(start), target.moved(start), rows, size, between)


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
        )
        settings.product.run(operands)


def _transform_outputs(
    settings: Tiles, box: Box, tiles: list[Vector], between: Pointer
) -> Iterator[tuple[list[Vector], list[Vector]]]:
    """Yields each finished tile's corner, and how many of its rows and columns are in the box."""
    sums, steps = Variable(settings.planes), settings.windows.output_steps
    for index in grid(tiles):
        corner = [at * side for at, side in zip(index, settings.tile, strict=True)]
        rows, columns = (minimum(settings.tile[n], box.counts[n] - corner[n]) for n in (2, 3))
        source = _positions(settings, box.scratch + sums.value)
        target = Plane(box.output + offset(corner, steps), *steps[2:])
        for start, size in _blocks(box.panels * settings.panel_width_bytes):
            ending = Ending(columns, box.bias + start, box.limits)
            settings.outward.run(
                source.moved(start), target.moved(start), rows, size, between, ending
            )
        yield corner, [rows, columns]
        sums.value += settings.sums_step


def _list_doubtful(
    settings: Tiles,
    box: Box,
    corner: list[Vector],
    kept: Sequence[Vector],
    trust: Trust,
    doubtful: Variable,
) -> None:
    peaks, windows, strides = settings.peaks, settings.windows, settings.strides
    first = peaks.of_window(box.scratch, [at * n for at, n in zip(corner, strides, strict=True)])
    peak_steps = peaks.steps[2] * strides[2], strides[3]
    least, greatest = tile_extremes(first, *peak_steps, *settings.tile[2:])
    with when(~trust.holds(least, greatest), likely=False):
        for row, column in grid(kept):
            with when(~trust.holds(first[offset((row, column), peak_steps)], greatest)):
                index = *corner[:2], corner[2] + row, corner[3] + column
                inputs = (box.scratch + windows.input_offsets).view(I64)
                outputs = (box.scratch + windows.output_offsets).view(I64)
                inputs[doubtful.value] = offset(index, windows.window_steps)
                outputs[doubtful.value] = offset(index, windows.output_steps)
                doubtful.value += 1


def _first_panel(settings: Tiles, box: Box) -> Vector:
    first: Vector = box.first_group * settings.windows.group_panels + box.first_panel
    return first


class Filters(NamedTuple):
    packed: Packed
    passes: Passes
    gains: Address
    taps: Quad
    tap_bytes: Word
    """A tap's weights in one panel."""
    panel_width: Word


@task_kernel
def transform_filters(parameters: Pointer, buffers: Pointer, panel: Vector, _: Vector) -> None:
    """From one panel of the direct weights, in the same buffer."""
    settings, weights = read(Filters, parameters), buffers.pointer(0)
    packed, tap_bytes, (_, depths, height, width) = (
        settings.packed,
        settings.tap_bytes,
        settings.taps,
    )
    direct_bytes = depths * height * width * tap_bytes
    direct = weights + panel * direct_bytes
    transformed = weights + (packed.transformed + panel * packed.panel_bytes)
    between, step = stack(U8, MOST_POSITIONS * BLOCK_BYTES), packed.position_bytes
    for depth in loop(depths):
        source = Plane(direct + depth * height * width * tap_bytes, width * tap_bytes, tap_bytes)
        target = Plane(transformed + depth * tap_bytes, packed.position_columns * step, step)
        for start, size in _blocks(tap_bytes):
            rows = packed.position_rows
            settings.passes.run(source.moved(start), target.moved(start), rows, size, between)
    _store_trust(
        settings, direct, direct_bytes, transformed, weights + (packed.trusts + panel * TRUST_BYTES)
    )


def _store_trust(
    settings: Filters, direct: Pointer, direct_bytes: Vector, transformed: Pointer, place: Pointer
) -> None:
    packed, vector_bytes = settings.packed, target().vector_bytes
    row_bytes, lanes = settings.panel_width * F32.bytes, vector_bytes // F32.bytes

    trusts = stack(F32, 16)
    for vector in loop(row_bytes // vector_bytes):
        weight, _ = total_size(direct + vector * vector_bytes, direct_bytes, row_bytes)
        errors = Variable(constant(0, F32, lanes))
        for position in repeat(0, packed.position_rows * packed.position_columns):
            column = transformed + (position * packed.position_bytes + vector * vector_bytes)
            size = effective_size(*total_size(column, packed.panel_bytes, row_bytes))
            error = size / weight * settings.gains.view(F32)[position]
            errors.value += error * error
        Trust.of_filters(weight, errors.value).store(trusts + 2 * vector)
    Trust.least(trusts, row_bytes // vector_bytes).store(place)
