"""Transforming the filters, and working out each panel's `ErrorGains`."""

from typing import NamedTuple

from narrowcast.convolution.winograd.guard import GAINS, FilterErrors
from narrowcast.convolution.winograd.passes import Passes, Plane, blocks, room_between
from narrowcast.jit import (
    F32,
    I64,
    POINTER,
    Pointer,
    Vector,
    constant,
    kernel,
    loop,
    repeat,
    target,
)
from narrowcast.jit.records import Address, Quad, Word, read


class WeightPlaces(NamedTuple):
    """Where the weights lie: first for direct convolution, then by position, then their gains."""

    transformed: Word
    position_bytes: Word
    panel_bytes: Word
    gains: Word
    position_rows: Word
    position_columns: Word


class FilterPlan(NamedTuple):
    packed: WeightPlaces
    passes: Passes
    position_gains: Address
    roundings: Address
    """Those of the product's `Summation`, as floats."""
    taps: Quad
    tap_bytes: Word
    """A tap's weights in one panel."""
    panel_width: Word


@kernel(POINTER, POINTER, I64, I64, as_written=True)
def transform_filters(parameters: Pointer, buffers: Pointer, panel: Vector, _: Vector) -> None:
    """From one panel of the direct weights, in the same buffer."""
    settings, weights = read(FilterPlan, parameters), buffers.pointer(0)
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
            ends = source.moved(start), destination.moved(start)
            settings.passes.run(*ends, packed.position_rows, size, between, between)
    gains = (weights + packed.gains).view(F32) + panel * GAINS
    gains.store(constant(0, F32, GAINS))
    row_bytes, roundings = settings.panel_width * F32.bytes, settings.roundings.view(F32)
    for column in loop(0, row_bytes, target().vector_bytes):
        errors = FilterErrors(direct + column, direct_bytes, row_bytes)
        for position in repeat(0, packed.position_rows * packed.position_columns):
            filters = transformed + (position * step + column)
            position_gains = settings.position_gains.view(F32) + position * GAINS
            errors.add_position(filters, packed.panel_bytes, roundings, position_gains)
        errors.raise_gains(gains)
