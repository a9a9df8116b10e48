"""The one task kernel: find a box, stage its input, call the method, and move its sums out."""

import math
from collections.abc import Iterator
from typing import Annotated, NamedTuple

from narrowcast.convolution.engine.method import AXES, Box, fill
from narrowcast.convolution.engine.pixels import PixelRun
from narrowcast.jit import (
    F32,
    I64,
    POINTER,
    Pointer,
    Variable,
    Vector,
    constant,
    kernel,
    minimum,
    repeat,
    select,
    stack,
    target,
    when,
)
from narrowcast.jit.arithmetic import clamp
from narrowcast.jit.records import Address, Word, read, write
from narrowcast.product.epilogues import activate
from narrowcast.product.offsets import grid, offset


class Buffers(NamedTuple):
    """The arguments of a job's `run`."""

    source: Address
    destination: Address
    residual: Word
    """The address of what is added before the activation, or 0. It lies as the destination does,
    and both must then be channels-last float32, as the sums must."""
    scratch: Address
    weights: Address
    bias: Address
    limits: Address
    table: Address
    """Whatever the exit's conversion needs."""
    padding: Word
    """Eight bytes of padding, in the working type."""


class EvenSplit(NamedTuple):
    """`size` things, in `tiles` tiles of `tile`, shared out evenly among `parts`."""

    size: Word
    tile: Word
    tiles: Word
    parts: Word


class AxisPlan(NamedTuple):
    """One axis. In the slab a widely dilated window is `pieces` runs, with the gaps left out."""

    split: EvenSplit
    size: Word
    stride: Word
    dilation: Word
    before: Word
    pieces: Word
    piece_reach: Word
    piece_length: Word
    source_step: Word
    destination_step: Word
    input_step: Word
    output_step: Word


class MoverPlan(NamedTuple):
    """How inputs are staged on the way in, or sums on the way out."""

    is_staged: Word
    mover: Address
    scratch_offset: Word
    channels: Word
    group_channels: Word
    channel_step: Word
    memory_step: Word


class BoxPlan(NamedTuple):
    axes: Annotated[tuple[AxisPlan, ...], AXES]
    groups: EvenSplit
    panels: EvenSplit
    panel_width: Word
    sum_bytes: Word
    entry: MoverPlan
    exit: MoverPlan
    adds_residual: Word
    """Whether the method can, while its sums are in registers."""
    kernel: Address
    settings: Address
    method_offset: Word
    thread_bytes: Word


class _Share(NamedTuple):
    first: Vector
    length: Vector
    whole_length: Vector
    """Rounded up to whole tiles."""


@kernel(POINTER, POINTER, I64, I64, as_written=True)
def run_box(parameters: Pointer, given: Pointer, task: Vector, thread: Vector) -> None:
    plan, buffers = read(BoxPlan, parameters), read(Buffers, given)
    # The channels are outermost, so that a thread's run of tasks keeps to the same weights.
    splits = [plan.groups, plan.panels, *(axis.split for axis in plan.axes)]
    groups, panels, *shares = _shares(task, splits)
    scratch = buffers.scratch + thread * plan.thread_bytes
    inputs = _enter(plan, buffers, scratch, groups, shares)
    outputs = _outputs(plan, buffers, scratch, groups, panels, shares)
    residual = select(buffers.residual != 0, buffers.residual - buffers.destination.address(), 0)
    is_added_later = (residual != 0) & (plan.adds_residual == 0)
    box = Box(
        input=inputs.corner,
        output=outputs.scratch.where(plan.exit.is_staged != 0, outputs.memory),
        weights=buffers.weights,
        bias=buffers.bias + outputs.first_channel * plan.sum_bytes,
        limits=_no_limits().where(is_added_later, buffers.limits),
        residual=select(is_added_later, 0, residual),
        table=buffers.table,
        first_channel=outputs.first_channel,
        padding=buffers.padding,
        scratch=scratch + plan.method_offset,
        corner=tuple(share.first for share in shares),
        counts=tuple(share.length for share in shares),
        origins=inputs.origins,
        sizes=inputs.sizes,
        first_group=groups.first,
        groups=groups.length,
        first_panel=panels.first,
        panels=panels.length,
    )
    plan.kernel.call(plan.settings, write(box))
    with when(plan.exit.is_staged != 0):
        _move_out(plan, outputs, box)
    with when(is_added_later):
        _add_residual(plan, outputs, box, residual, buffers.limits.view(F32))


class _Inputs(NamedTuple):
    corner: Pointer
    origins: tuple[Vector, ...]
    sizes: tuple[Vector, ...]


def _enter(
    plan: BoxPlan, buffers: Buffers, scratch: Pointer, groups: _Share, shares: list[_Share]
) -> _Inputs:
    """Find the box's input, and stage it if need be."""
    entry, pairs = plan.entry, list(zip(plan.axes, shares, strict=True))
    origins = [share.first * axis.stride - axis.before for axis, share in pairs]
    spans = [(share.whole_length - 1) * axis.stride + axis.piece_reach for axis, share in pairs]
    first, is_staged = groups.first * entry.group_channels, entry.is_staged != 0
    source, slab = buffers.source + first * entry.channel_step, scratch + entry.scratch_offset
    with when(is_staged):
        channels = minimum(groups.length * entry.group_channels, entry.channels - first)
        step = plan.axes[-1].input_step
        whole = PixelRun(source, slab, 0, channels, entry.memory_step, step, buffers.table, first)
        _stage(plan, whole, origins, spans, buffers.padding)
    # A piece starts where the largest box's would, so a smaller box leaves gaps between them.
    sizes = [
        select(is_staged, (axis.pieces - 1) * axis.piece_length + span, axis.size)
        for axis, span in zip(plan.axes, spans, strict=True)
    ]
    in_place = source + offset(origins, [axis.source_step for axis in plan.axes])
    origins = [select(is_staged, 0, origin) for origin in origins]
    return _Inputs(slab.where(is_staged, in_place), tuple(origins), tuple(sizes))


def _outputs(
    plan: BoxPlan,
    buffers: Buffers,
    scratch: Pointer,
    groups: _Share,
    panels: _Share,
    shares: list[_Share],
) -> PixelRun:
    """The corner of the box's output, in the destination and in the scratch."""
    exit, axes = plan.exit, plan.axes
    first = groups.first * exit.group_channels + panels.first * plan.panel_width
    in_group = minimum((panels.first + panels.length) * plan.panel_width, exit.group_channels)
    stop = (groups.first + groups.length - 1) * exit.group_channels + in_group
    corner = offset([share.first for share in shares], [axis.destination_step for axis in axes])
    return PixelRun(
        memory=buffers.destination + (corner + first * exit.channel_step),
        scratch=scratch + exit.scratch_offset,
        pixels=0,
        channels=minimum(stop, exit.channels) - first,
        memory_step=exit.memory_step,
        scratch_step=axes[-1].output_step,
        table=buffers.table,
        first_channel=first,
    )


def _shares(task: Vector, splits: list[EvenSplit]) -> list[_Share]:
    shares = []
    for split in reversed(splits):
        first, stop = Variable(0), Variable(split.tiles)
        rest = Variable(task)
        with when(split.parts > 1):  # Most axes are in one part, and division is slow.
            part, rest.value = task % split.parts, task // split.parts
            first.value, stop.value = (split.tiles * end // split.parts for end in (part, part + 1))
        start, end, task = first.value * split.tile, stop.value * split.tile, rest.value
        shares.append(_Share(start, minimum(end, split.size) - start, end - start))
    return shares[::-1]


def _stage(
    plan: BoxPlan, whole: PixelRun, origins: list[Vector], spans: list[Vector], padding: Vector
) -> None:
    """Fill the slab row by row: padding, the pixels that the source has, and padding."""
    *outer, width = plan.axes
    span, step = spans[-1], width.input_step
    for from_row, to_row, is_inside in _slab_rows(outer, origins, spans):
        for piece in repeat(0, width.pieces):
            origin = origins[-1] + piece * width.dilation
            row = whole.scratch + (to_row + piece * width.piece_length * step)
            start = select(is_inside, clamp(-origin, 0, span), span)
            stop = clamp(width.size - origin, start, span)
            fill(row, start * step, padding)
            with when(start < stop):
                memory = whole.memory + (from_row + (origin + start) * width.source_step)
                run = whole._replace(memory=memory, scratch=row + start * step, pixels=stop - start)
                plan.entry.mover.call(write(run))
            fill(row + stop * step, (span - stop) * step, padding)


def _slab_rows(
    axes: list[AxisPlan], origins: list[Vector], spans: list[Vector]
) -> Iterator[tuple[Vector, Vector, Vector]]:
    """Each row's offsets in the source and in the slab, and whether the source has it."""
    if not axes:
        zero = constant(0, I64)
        yield zero, zero, zero == 0
        return
    *outer, axis = axes
    for source, slab, is_inside in _slab_rows(outer, origins, spans):
        for piece, at in grid([axis.pieces, spans[len(outer)]]):
            place = origins[len(outer)] + piece * axis.dilation + at
            yield (
                source + place * axis.source_step,
                slab + (piece * axis.piece_length + at) * axis.input_step,
                is_inside & (place >= 0) & (place < axis.size),
            )


def _move_out(plan: BoxPlan, corner: PixelRun, box: Box) -> None:
    *outer, height, width = plan.axes
    rows, columns = box.counts[-2:]
    # Whole rows that follow each other on both sides are one run.
    is_joined = height.destination_step == columns * width.destination_step
    is_joined &= height.output_step == columns * width.output_step
    rows, columns = select(is_joined, 1, rows), select(is_joined, rows, 1) * columns
    for index in grid([*box.counts[:-2], rows]):
        memory = corner.memory + offset(index, [axis.destination_step for axis in (*outer, height)])
        scratch = corner.scratch + offset(index, [axis.output_step for axis in (*outer, height)])
        plan.exit.mover.call(write(corner._replace(memory=memory, scratch=scratch, pixels=columns)))


def _no_limits() -> Pointer:
    limits = stack(F32, 2)
    limits.store(constant([-math.inf, math.inf], F32))
    return limits


def _add_residual(
    plan: BoxPlan, corner: PixelRun, box: Box, distance: Vector, limits: Pointer
) -> None:
    """And then clamp, while the box's output is still in the cache."""
    lanes, low, high = target().vector_bytes // F32.bytes, limits[0], limits[1]
    for index in grid(box.counts):
        pixel = corner.memory + offset(index, [axis.destination_step for axis in plan.axes])
        for channel in repeat(0, corner.channels, lanes):
            sums, residual = (each.view(F32) + channel for each in (pixel, pixel + distance))
            count = minimum(corner.channels - channel, lanes)
            total = sums.load(lanes, count) + residual.load(lanes, count)
            sums.store(activate(total, low, high), count)
