"""Reshaping an operand and gathering its rows. Every code keeps its scale."""

import itertools
import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from narrowcast.dtypes import UINT8
from narrowcast.layout import Shape, dense_strides
from narrowcast.operand.form import Block, Form, Scaling, grid_shape
from narrowcast.operand.operand import Operand
from narrowcast.operand.views import add_axis, view

Indices = NDArray[np.intp]


def reshaped(operand: Operand, shape: Shape) -> Operand | None:
    """A view of the codes in another shape of the same size, or None if no strides can give it."""
    if not operand.form.size:
        codes = operand.restrided(shape, [0] * len(shape))
        one = Operand.of(np.ones((1,) * len(shape), np.float32))
        return codes.scaled(operand.scaling and Scaling((None,) * len(shape), one))
    old = view(operand, [range(size) if size > 1 else 0 for size in operand.shape])
    sizes = tuple(size for size in shape if size > 1)
    groups, strides = list(_groups(old.shape, sizes)), []
    for before, after in groups:
        axes = list(zip(old.shape[before], old.form.strides[before], strict=True))
        if any(outer != size * inner for (_, outer), (size, inner) in itertools.pairwise(axes)):
            return None
        strides += [step * axes[-1][1] for step in dense_strides(sizes[after])]
    new = old
    if sizes != old.shape:
        scaling = old.scaling and _regrouped(old.scaling, old.shape, sizes)
        new = old.restrided(sizes, strides).scaled(scaling)
    for axis in (axis for axis, size in enumerate(shape) if size == 1):
        new = add_axis(new, axis)
    return new


def _groups(old: Shape, new: Shape) -> Iterator[tuple[slice, slice]]:
    """The shortest runs of axes that hold the same values in both shapes. No size is under 2."""
    old_ends, new_ends = (
        {math.prod(shape[:axis]): axis for axis in range(len(shape) + 1)} for shape in (old, new)
    )
    for start, stop in itertools.pairwise(sorted(old_ends.keys() & new_ends.keys())):
        yield slice(old_ends[start], old_ends[stop]), slice(new_ends[start], new_ends[stop])


def _regrouped(scaling: Scaling[Operand], old: Shape, new: Shape) -> Scaling[Operand]:
    groups = list(_groups(old, new))
    block = tuple(
        side
        for before, after in groups
        for side in _new_sides(old[before], scaling.block[before], new[after])
    )
    # Each new block takes the scale of its first value.
    firsts = np.ix_(*(np.arange(0, n, side or n) for n, side in zip(new, block, strict=True)))
    indices = [
        index
        for before, after in groups
        for index in _reindexed(firsts[after], new[after], old[before])
    ]
    blocks = [at // (side or n) for at, side, n in zip(indices, scaling.block, old, strict=True)]
    return _gathered(scaling, old, tuple(blocks))._replace(block=block)


def _reindexed(index: tuple[Indices, ...], shape: Shape, other: Shape) -> list[Indices]:
    position = sum(at * step for at, step in zip(index, dense_strides(shape), strict=True))
    return [
        np.asarray(position // step % n)
        for n, step in zip(other, dense_strides(other), strict=True)
    ]


def _new_sides(old: Shape, sides: Block, new: Shape) -> Block:
    """For one group of axes, the largest blocks that each lie within an old one."""
    if old == new:
        return sides
    run = 1  # How many consecutive values are sure to share a scale.
    for size, side in zip(reversed(old), reversed(sides), strict=True):
        shared = math.gcd(size, min(side or size, size))
        run *= shared
        if shared < size:
            break
    new_sides: list[int | None] = []
    for size in reversed(new):
        new_sides.insert(0, math.gcd(run, size) if run % size else None)
        run = 1 if run % size else run // size
    return tuple(new_sides)


def rows_at(operand: Operand, ids: Indices) -> Operand:
    """A copy of the rows at a vector of indices. Packed rows must be whole bytes, with no gaps."""
    form, scaling = operand.form, operand.scaling
    shape = (len(ids), *form.shape[1:])
    if form.is_packed:
        row_bytes = form.dtype.nbytes(math.prod(shape[1:]))
        bytes_form = Form(UINT8, (form.shape[0], row_bytes), (form.strides[0], 8))
        rows = Operand.of(operand._replace(form=bytes_form).to_numpy()[ids])
        rows = rows._replace(form=Form.dense(form.dtype, shape, packs=True))
    else:
        rows = Operand.of(operand.to_numpy()[ids], form.dtype)
    if scaling and (side := scaling.block[0]):
        block = (1, *scaling.block[1:])
        scaling = _gathered(scaling, form.shape, (ids // side,))._replace(block=block)
    return rows.scaled(scaling)


def has_rows_of_bytes(form: Form) -> bool:
    """Whether `rows_at` can read it."""
    row = Form.dense(form.dtype, form.shape[1:], packs=True)
    is_whole = not (form.phase or form.strides[0] % 8 or row.size * row.width % 8)
    return not form.is_packed or (is_whole and form.strides[1:] == row.strides)


def _gathered(
    scaling: Scaling[Operand], shape: Shape, blocks: tuple[Indices, ...]
) -> Scaling[Operand]:
    def gather(part: Operand) -> Operand:
        if not part.shape:
            return part
        grid = np.broadcast_to(part.to_numpy(), grid_shape(shape, scaling.block))
        return Operand.of(grid[blocks], part.dtype)._replace(is_writable=False)

    return scaling.map(gather)
