"""The search for blocks that span many chunks, as the one block of a whole tensor does.

A pass measures a few candidates for every block, and the next looks more closely around the best.
A candidate is what the recipe's method makes of the block's extremes, once they are drawn in.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from narrowcast.dtypes import DType
from narrowcast.jit import F64, I64, Pointer, Type, Vector, loop, task_kernel
from narrowcast.jit.records import read
from narrowcast.operand.chunk import Chunk
from narrowcast.operand.form import Scaling
from narrowcast.operand.operand import Operand
from narrowcast.quantization.searching.pieces import Pieces
from narrowcast.quantization.searching.staging import CLEAR_GAIN, BatchShape, plan_batch, staged
from narrowcast.walk.transfer import real_values

Choose = Callable[[NDArray[Any]], Scaling[Operand]]
"""From extremes, with the ends along the first axis, to the method's scales for them."""

# An end is drawn in by notches, each of which takes it this much of the way to zero.
NOTCH = 1 / 128
_FAR, _NEAR = range(0, 16 * 32, 32), (0, -1, 1, -2, 2)
# For one end and for two: each pass's moves from the best so far, the first being to stay.
_PASSES: dict[int, list[list[tuple[int, ...]]]] = {
    1: [[(far,) for far in _FAR], [(4 * near,) for near in sorted(range(-7, 8), key=abs)]],
    2: [
        [(far, 0) for far in _FAR],
        [(0, far) for far in _FAR],
        [(14 * high, 14 * low) for high in _NEAR for low in _NEAR],
        [(4 * high, 4 * low) for high in _NEAR for low in _NEAR],
    ],
}
_MOST_NOTCHES = 1024
# What is left of an end after each number of notches. Products are the same everywhere; pow is not.
_LEFT = np.cumprod([1] + [1 - NOTCH] * _MOST_NOTCHES)


@dataclass(frozen=True)
class Narrowing:
    """The state between passes. Its arrays have the ends first, and then the grid of blocks."""

    extremes: NDArray[Any]
    """The largest magnitude, or else the high and the low."""
    anchor: NDArray[Any]
    """What the ends are drawn toward."""
    notches: NDArray[np.int64]
    passes_done: int = 0
    candidates: Sequence[NDArray[Any]] = ()
    """The next pass's scales and any zero points: a row for each candidate, none after the last."""

    @classmethod
    def start(
        cls, extremes: NDArray[Any], choose: Choose, *, has_free_zero_point: bool
    ) -> Narrowing:
        anchor = np.zeros_like(extremes[0])
        if has_free_zero_point:
            high, low = extremes
            anchor = np.where((low > 0) | (high < 0), high / 2 + low / 2, anchor)
        return cls(extremes, anchor, np.zeros(extremes.shape, np.int64))._with_candidates(choose)

    def after(self, errors: NDArray[np.float64], choose: Choose) -> Narrowing:
        errors[0] *= CLEAR_GAIN
        best = errors.argmin(axis=0).reshape(1, 1, *self.anchor.shape)
        notches = np.take_along_axis(self._moved(), best, axis=0)[0]
        after = Narrowing(self.extremes, self.anchor, notches, self.passes_done + 1)
        is_last = after.passes_done == len(_PASSES[len(self.extremes)])
        return after if is_last else after._with_candidates(choose)

    @property
    def best_ends(self) -> NDArray[Any]:
        return self._ends(self.notches)

    def _ends(self, notches: NDArray[np.int64]) -> NDArray[Any]:
        drawn_in = self.anchor + (self.extremes - self.anchor) * _LEFT[notches]
        return np.where(notches == 0, self.extremes, drawn_in).astype(self.extremes.dtype)

    def _with_candidates(self, choose: Choose) -> Narrowing:
        scaling = choose(np.stack([self._ends(notches) for notches in self._moved()], axis=1))
        parts = [real_values(part).reshape(part.shape[0], -1) for part in scaling.parts]
        return replace(self, candidates=parts)

    def _moved(self) -> NDArray[np.int64]:
        """The notches of each candidate. The first has none, so it is the method's own choice."""
        moves = np.array(_PASSES[len(self.extremes)][self.passes_done])
        moves = moves.reshape(*moves.shape, *(1,) * self.anchor.ndim)
        moved = np.clip(self.notches + moves, 0, _MOST_NOTCHES)
        return np.concatenate([np.zeros_like(moved[:1]), moved])


def measure_errors(
    pieces: Pieces, source: Operand, chunk: Chunk, codes: DType, candidates: Sequence[NDArray[Any]]
) -> NDArray[np.float64]:
    """Each candidate's error in each block, as whole numbers, which add up alike in any order.

    The first candidate errs by at most the widest gap between levels at each value. That bound is
    2^52 here, so only the sums of candidates that lose anyway can be rounded.
    """
    count, blocks = candidates[0].shape
    gap = codes.max * codes.eps if codes.is_float else 1
    fineness = 2.0**52 / math.prod(pieces.sides)
    totals = np.zeros((count, blocks))
    for batch in pieces.batches(source, chunk):
        owners = _owners(pieces, batch.box)
        parts = [part.astype(batch.values.dtype).take(owners, axis=1) for part in candidates]
        errors = np.empty(parts[0].shape)
        measure = plan_batch(_measure, batch, count, codes=codes, has_zero_point=len(parts) == 2)
        measure(batch.values, parts[0], parts[-1], errors)
        errors = np.rint(np.fmin(errors * (fineness / gap / gap), 2.0**60))
        for total, row in zip(totals, errors, strict=True):
            total += np.bincount(owners, row, blocks)
    return totals


def _owners(pieces: Pieces, box: Chunk) -> NDArray[np.int64]:
    """For each piece in a box, the number of its block."""
    owners = np.zeros((), np.int64)
    for indices, piece, side, n in zip(
        box.ranges, pieces.piece, pieces.sides, pieces.shape, strict=True
    ):
        owners = (
            owners[..., None] * -(-n // side)
            + np.arange(indices.start, indices.stop) * piece // side
        )
    return owners.ravel()


@task_kernel
def _measure(
    parameters: Pointer,
    buffers: Pointer,
    task: Vector,
    thread: Vector,
    *,
    work: Type,
    codes: DType,
    has_zero_point: bool,
) -> None:
    """Errors are in units of the first candidate's scale, squared."""
    shape = read(BatchShape, parameters)
    scales, points = buffers.pointer(0, work), buffers.pointer(1, work)
    for rows in staged(codes, work, shape, buffers.view(I64) + 3, task, thread, scales):
        per_step = 1 / (rows.load(scales).to(F64) * rows.unit.to(F64))
        for at in loop(0, shape.candidates * shape.rows, shape.rows):
            point = rows.load(points + at) if has_zero_point else None
            error = rows.error(rows.load(scales + at) * rows.unit, point)
            rows.store(buffers.pointer(2, F64) + at, error.to(F64) * per_step * per_step)
