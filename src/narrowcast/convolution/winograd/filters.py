"""Transforming the filters, and working out how far each panel of them can be trusted."""

import math
from typing import NamedTuple

from narrowcast.convolution.winograd.guard import (
    TRUST_BYTES,
    Trust,
    sum_sizes,
)
from narrowcast.convolution.winograd.passes import (
    Passes,
    Plane,
    blocks,
    room_between,
)
from narrowcast.jit import (
    F32,
    I64,
    POINTER,
    Pointer,
    Variable,
    Vector,
    constant,
    kernel,
    loop,
    minimum,
    repeat,
    target,
)
from narrowcast.jit.records import Address, Quad, Word, read


class Packed(NamedTuple):
    """Where the weights lie: first for direct convolution, then by position, then their `Trust`."""

    transformed: Word
    position_bytes: Word
    panel_bytes: Word
    trusts: Word
    position_rows: Word
    position_columns: Word


class Filters(NamedTuple):
    packed: Packed
    passes: Passes
    gains: Address
    taps: Quad
    tap_bytes: Word
    """A tap's weights in one panel."""
    panel_width: Word


@kernel(POINTER, POINTER, I64, I64, as_written=True)
def transform_filters(parameters: Pointer, buffers: Pointer, panel: Vector, _: Vector) -> None:
    """From one panel of the direct weights, in the same buffer."""
    settings, weights = read(Filters, parameters), buffers.pointer(0)
    packed, tap_bytes = settings.packed, settings.tap_bytes
    depths, height, width = settings.taps[1:]
    direct_bytes = depths * height * width * tap_bytes
    direct = weights + panel * direct_bytes
    transformed = weights + (packed.transformed + panel * packed.panel_bytes)
    between, step = room_between(), packed.position_bytes
    for depth in loop(depths):
        source = Plane(direct + depth * height * width * tap_bytes, width * tap_bytes, tap_bytes)
        destination = Plane(transformed + depth * tap_bytes, packed.position_columns * step, step)
        for start, size in blocks(tap_bytes):
            rows = packed.position_rows
            settings.passes.run(source.moved(start), destination.moved(start), rows, size, between)
    trust = _panel_trust(settings, direct, direct_bytes, transformed)
    trust.store(weights + (packed.trusts + panel * TRUST_BYTES))


def _panel_trust(
    settings: Filters, direct: Pointer, direct_bytes: Vector, transformed: Pointer
) -> Trust:
    packed, vector_bytes = settings.packed, target().vector_bytes
    row_bytes, lanes = settings.panel_width * F32.bytes, vector_bytes // F32.bytes
    least = [Variable(constant(math.inf, F32)) for _ in Trust._fields]
    for vector in loop(row_bytes // vector_bytes):
        weight, _ = sum_sizes(direct + vector * vector_bytes, direct_bytes, row_bytes)
        errors = Variable(constant(0, F32, lanes))
        for position in repeat(0, packed.position_rows * packed.position_columns):
            column = transformed + (position * packed.position_bytes + vector * vector_bytes)
            _, size = sum_sizes(column, packed.panel_bytes, row_bytes)
            error = size / weight * settings.gains.view(F32)[position]
            errors.value += error * error
        for kept, found in zip(least, Trust.of_filters(weight, errors.value), strict=True):
            kept.value = minimum(kept.value, found)
    return Trust(*(kept.value for kept in least))
