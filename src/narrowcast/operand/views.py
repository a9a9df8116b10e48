"""Other views of an operand, in which every code keeps its scale. Codes are never copied."""

import math
from collections.abc import Sequence

import numpy as np

from narrowcast.operand.form import Block, Scaling
from narrowcast.operand.operand import Operand


def view(operand: Operand, picks: Sequence[int | range]) -> Operand:
    """Pick along each axis: a range keeps the axis, and an index in bounds drops it."""
    ranges = [pick if isinstance(pick, range) else range(pick, pick + 1) for pick in picks]
    kept = [axis for axis, pick in enumerate(picks) if isinstance(pick, range)]
    scaling = operand.scaling
    for axis, picked in enumerate(ranges):
        if scaling and (side := scaling.block[axis]):
            scaling = _regrid(scaling, axis, picked, _surviving_side(side, picked))
    return permute(_slice(operand, ranges).scaled(scaling), kept)


def permute(operand: Operand, axes: Sequence[int]) -> Operand:
    """Put `axes` in order. Any that are left out must have size 1."""

    def reorder(part: Operand) -> Operand:
        if not part.shape:
            return part
        form = part.form
        return part.restrided([form.shape[a] for a in axes], [form.strides[a] for a in axes])

    if operand.scaling is None:
        return reorder(operand)
    block = tuple(operand.scaling.block[axis] for axis in axes)
    return reorder(operand.scaled(None)).scaled(operand.scaling.map(reorder)._replace(block=block))


def add_axis(operand: Operand, axis: int) -> Operand:
    """With a new axis of size 1 at that place."""

    def insert(part: Operand) -> Operand:
        shape, strides = list(part.shape), list(part.form.strides)
        shape.insert(axis, 1)
        strides.insert(axis, 0)
        return part.restrided(shape, strides)

    if (scaling := operand.scaling) is None:
        return insert(operand)
    # One scale for each index of an axis stays that. Blocks gain a side of 1.
    is_whole = set(scaling.block) <= {None, 1} and scaling.block.count(1) <= 1
    block = (*scaling.block[:axis], None if is_whole else 1, *scaling.block[axis:])
    parts = scaling.map(lambda part: insert(part) if part.shape else part)
    return insert(operand).scaled(parts._replace(block=block))


def share_blocks(operands: Sequence[Operand]) -> list[Operand]:
    """Give operands of one shape blocks of one size along each axis, as a walk needs."""
    scalings = {at: each.scaling for at, each in enumerate(operands) if each.scaling}
    if len(scalings) < 2:
        return list(operands)
    for axis, size in enumerate(operands[min(scalings)].shape):
        sides = {at: scaling.block[axis] or size for at, scaling in scalings.items()}
        proper = {at: side for at, side in sides.items() if 1 < side < size}
        for at in proper:
            scalings[at] = _regrid(scalings[at], axis, range(size), math.gcd(*proper.values()))
    return [each.scaled(scalings.get(at)) for at, each in enumerate(operands)]


def split_blocks(operand: Operand, sides: Block) -> Operand:
    """Split the blocks along each axis where that brings them to the size in `sides`."""
    scaling = operand.scaling
    for axis, side in enumerate(sides):
        old_side = scaling and scaling.block[axis]
        if scaling and old_side and side and 1 < side < old_side and old_side % side == 0:
            scaling = _regrid(scaling, axis, range(operand.shape[axis]), side)
    return operand.scaled(scaling)


def _surviving_side(side: int, picked: range) -> int:
    """The block size of a view. It is smaller than `side` if the view cuts through blocks."""
    if len(picked) < 2:
        return 1
    if picked[0] // side == picked[-1] // side:
        return side
    return math.gcd(side, picked.start) if picked.step == 1 else 1


def _slice(operand: Operand, ranges: Sequence[range]) -> Operand:
    axes = list(zip(ranges, operand.form.strides, strict=True))
    offset = sum(picked.start * stride for picked, stride in axes) if all(ranges) else 0
    strides = [stride * picked.step if len(picked) > 1 else stride for picked, stride in axes]
    return operand.restrided([len(picked) for picked in ranges], strides, offset)


def _regrid(scaling: Scaling[Operand], axis: int, picked: range, side: int) -> Scaling[Operand]:
    """Blocks of `side` of the `picked` elements, each of which lies within one old block."""
    old_side, firsts = scaling.block[axis] or 1, picked[::side]

    def pick(part: Operand) -> Operand:
        if not part.shape:
            return part
        if len(firsts) > 1 and firsts.step % old_side:
            blocks = np.arange(firsts.start, firsts.stop, firsts.step) // old_side
            return Operand.of(part.to_numpy().take(blocks, axis), part.dtype)
        start, step = firsts.start // old_side, firsts.step // old_side or 1
        ranges = [range(size) for size in part.shape]
        ranges[axis] = range(start, start + len(firsts) * step, step)
        return _slice(part, ranges)

    block = (*scaling.block[:axis], side, *scaling.block[axis + 1 :])
    return scaling.map(pick)._replace(block=block)
