"""The kernels of integer Winograd: one transforms filters, and one runs a box of tiles.

Vectors run along the channels. Nothing is rounded, so there is no guard.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from narrowcast.convolution.engine.method import Box, box_kernel
from narrowcast.convolution.winograd.algorithm import TilePair
from narrowcast.convolution.winograd.integer_matrices import (
    WholeMatrix,
    split_divisor,
    whole_matrices,
)
from narrowcast.jit import (
    I8,
    I16,
    I32,
    I64,
    POINTER,
    Pointer,
    Variable,
    Vector,
    kernel,
    repeat,
    target,
)
from narrowcast.jit.arithmetic import ceil_divide
from narrowcast.jit.records import Quad, Word, read
from narrowcast.product.epilogues import OutputRows
from narrowcast.product.microkernel import Operands, Product
from narrowcast.product.offsets import grid, list_offsets, offset


class IntegerFilterPlan(NamedTuple):
    panel_bytes: Word
    """Of one tap before the transform, and of one position after it."""
    position_bytes: Word


class IntegerTiles(NamedTuple):
    """The scratch holds a plane for each position, and one more. A position's product reads the
    next plane and writes its own, which the product before has finished with."""

    product: Product
    position_bytes: Word
    group_panels: Word
    panel_width: Word
    window_steps: Quad
    input_steps: Quad
    output_steps: Quad
    transformed_step: Word
    """Between the tiles of a plane, before the product."""
    sums_step: Word
    """And after it."""
    planes: Word
    plane_bytes: Word
    input_offsets: Word
    sums_offsets: Word
    product_scratch: Word


@kernel(POINTER, POINTER, I64, I64, as_written=True)
def transform_integer_filters(
    parameters: Pointer, buffers: Pointer, panel: Vector, _: Vector, *, transforms: TilePair
) -> None:
    """From one panel of direct weights in the first buffer, to its positions in the second."""
    size, position_bytes = read(IntegerFilterPlan, parameters)
    (height, width), vector_bytes = transforms, target().vector_bytes
    for at in repeat(0, size, vector_bytes):
        source = buffers.pointer(0) + (panel * size * (height.taps * width.taps) + at)
        destination = buffers.pointer(1) + (panel * size + at)
        taps = _loader(source, (size * width.taps, size), lambda tap: _native(tap.view(I16)))
        for row, column, value in _transformed(transforms, "filter", taps):
            (destination + position_bytes * (row * width.products + column)).view(I16).store(value)


@box_kernel
def run_integer_tiles(planned: Pointer, given: Pointer, *, transforms: TilePair) -> None:
    settings, box = read(IntegerTiles, planned), read(Box, given)
    _transform_inputs(settings, box, transforms)
    _multiply_positions(settings, box, transforms)
    _transform_outputs(settings, box, transforms)


def _tile_counts(box: Box, transforms: TilePair) -> list[Vector]:
    pairs = zip(box.counts[2:], transforms, strict=True)
    return [*box.counts[:2], *(ceil_divide(count, each.outputs) for count, each in pairs)]


def _corners(box: Box, transforms: TilePair) -> Iterator[tuple[Vector, Sequence[Vector]]]:
    """Each tile's number, and its first output."""
    number = Variable(0)
    for *outer, row, column in grid(_tile_counts(box, transforms)):
        yield number.value, (*outer, row * transforms[0].outputs, column * transforms[1].outputs)
        number.value += 1


def _transform_inputs(settings: IntegerTiles, box: Box, transforms: TilePair) -> None:
    lanes, columns = target().vector_bytes // I16.bytes, transforms[1].products
    for tile, corner in _corners(box, transforms):
        source = (box.input + offset(corner, settings.window_steps)).view(I8)
        first = settings.planes + settings.plane_bytes + tile * settings.transformed_step
        for channel in repeat(0, settings.input_steps[-1], lanes):
            steps = settings.input_steps[2:]
            pixels = _loader(source + channel, steps, lambda pixel: pixel.load(lanes).to(I16))
            destination = box.scratch + (first + channel * I16.bytes)
            for row, column, value in _transformed(transforms, "input", pixels):
                place = destination + settings.plane_bytes * (row * columns + column)
                place.view(I16).store(value)


def _multiply_positions(settings: IntegerTiles, box: Box, transforms: TilePair) -> None:
    images, depths, rows, columns = _tile_counts(box, transforms)
    tiles, scratch = images * depths * rows * columns, box.scratch + settings.product_scratch
    inputs, sums = box.scratch + settings.input_offsets, box.scratch + settings.sums_offsets
    list_offsets(inputs, [tiles], [settings.transformed_step])
    list_offsets(sums, [tiles], [settings.sums_step])
    panel = box.first_group * settings.group_panels + box.first_panel
    first = box.weights + panel * settings.product.panel_bytes
    gap = settings.position_bytes - box.panels * settings.product.panel_bytes
    for position in repeat(0, transforms[0].products * transforms[1].products):
        plane = box.scratch + (settings.planes + position * settings.plane_bytes)
        weights, transformed = first + position * settings.position_bytes, settings.plane_bytes
        operands = Operands(plane + transformed, inputs, tiles, weights, box.panels, scratch, gap)
        settings.product.run(operands, OutputRows(plane, sums))


def _transform_outputs(settings: IntegerTiles, box: Box, transforms: TilePair) -> None:
    odd, shift = split_divisor(transforms)
    inverse, steps = pow(odd, -1, 2**32), settings.output_steps
    position_steps = settings.plane_bytes * transforms[1].products, settings.plane_bytes
    for tile, corner in _corners(box, transforms):
        source = box.scratch + (settings.planes + tile * settings.sums_step)
        destination = box.output + offset(corner, steps)
        for at in repeat(0, box.panels * settings.panel_width * I32.bytes, target().vector_bytes):
            sums = _loader(source + at, position_steps, lambda place: _native(place.view(I32)))
            bias = _native((box.bias + at).view(I32))
            for row, column, value in _transformed(transforms, "output", sums):
                place = destination + (at + offset((row, column), steps[2:]))
                place.view(I32).store((value * inverse >> shift) + bias)


def _native(memory: Pointer) -> Vector:
    return memory.load(target().vector_bytes // memory.type.bytes)


def _loader(
    corner: Pointer, steps: Sequence[Vector], load: Callable[[Pointer], Vector]
) -> Callable[[int, int], Vector]:
    return lambda row, column: load(corner + offset((row, column), steps))


def _transformed(
    transforms: TilePair, role: str, load: Callable[[int, int], Vector]
) -> Iterator[tuple[int, int, Vector]]:
    """Apply the matrices of `role` down a tile and then across, and give each result's place."""
    down, across = (getattr(whole_matrices(each), role) for each in transforms)
    columns = [
        _multiply(down, [load(row, column) for row in range(len(down[0]))])
        for column in range(len(across[0]))
    ]
    for row, values in enumerate(zip(*columns, strict=True)):
        for column, value in enumerate(_multiply(across, values)):
            yield row, column, value


def _multiply(matrix: WholeMatrix, values: Sequence[Vector]) -> list[Vector]:
    results = []
    for row in matrix:
        terms = sorted(zip(row, values, strict=True), key=lambda term: term[0] <= 0)
        total = terms[0][1] * terms[0][0]
        for weight, value in terms[1:]:
            if weight:
                total = total + value * weight if weight > 0 else total - value * -weight
        results.append(total)
    return results
