"""Measuring, choosing and encoding one slab after another, so that memory is read only once.

A slab is a box of whole blocks that fits in a core's cache.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from narrowcast.dtypes import UINT64
from narrowcast.jit import get_num_threads, plan_cache
from narrowcast.jit.pipeline import BufferView, Pipeline
from narrowcast.layout import Shape, dense_strides
from narrowcast.operand.form import Block, Form, grid_shape
from narrowcast.quantization.block_extremes import key_grid, plan_extremes
from narrowcast.quantization.choosing import plan_choice
from narrowcast.quantization.methods import Method
from narrowcast.walk.space import Access
from narrowcast.walk.transfer import plan_transfer
from narrowcast.walk.transfer_kernel import Rules

# Values in a slab. Fewer stay in a nearer cache; more spread the cost of starting three walks.
SLAB = 1 << 15
# Where blocks are so large that a slab would pass this, two passes over everything do as well.
LARGEST_SLAB = 1 << 20
# The innermost axis is not cut shorter than this, since short reads waste memory bandwidth.
SHORTEST_RUN = 1024


class _Cut(NamedTuple):
    """Slabs of one `size` along an axis, from `start`."""

    start: int
    size: int
    repeats: int


class Slabs:
    """`run` takes the addresses of the source and destination, then a key, counts and a position.

    It returns whether a value was refused. `whole` is the shape that positions count in.
    """

    def __init__(
        self,
        method: Method,
        source: Form,
        destination: Form,
        rules: Rules,
        slab: Shape,
        whole: Shape,
    ) -> None:
        assert destination.scaling is not None
        self._method, self._source, self._destination = method, source, destination
        self._rules, self._whole, self._sides = rules, whole, destination.scaling.block
        keys, room = key_grid(_cropped(source, slab), self._sides)
        self._key_bytes = room * keys.dtype.itemsize
        cuts = itertools.product(*map(_cut, source.shape, slab))
        self.jobs = [self._pipeline(region) for region in cuts]
        self.scratch_bytes = max(job.threads for job in self.jobs) * method.ends * self._key_bytes

    def run(self, *buffers: object) -> int:
        keys, status = np.zeros(self.scratch_bytes, np.uint8), 0
        for job in self.jobs:
            status |= job.run(keys, *buffers)
        return status

    def _pipeline(self, cuts: Sequence[_Cut]) -> Pipeline:
        shape, ends = tuple(cut.size for cut in cuts), self._method.ends
        source, destination = _cropped(self._source, shape), _cropped(self._destination, shape)
        assert destination.scaling is not None
        axes = [axis for axis in reversed(self._source.order) if cuts[axis].repeats > 1]

        def window(buffer: int, bits: Sequence[int] = (), sides: Block | None = None) -> BufferView:
            """Follow the slabs through a buffer with these strides, or stand still with none."""
            spans = [
                (cut.start // side * step // 8, cut.size // side * step // 8) if side else (0, 0)
                for cut, step, side in zip(cuts, bits, sides or [1] * len(cuts), strict=False)
            ] or [(0, 0)] * len(cuts)
            return BufferView(
                buffer, sum(start for start, _ in spans), 0, [spans[a][1] for a in axes]
            )

        buffers = itertools.count(1)
        reads, writes = (
            [window(next(buffers), _moving(use.form), use.block) for use in Access(form).parts()]
            for form in (self._source, self._destination)
        )
        key, counts = window(next(buffers)), window(next(buffers))
        position = window(next(buffers), [8 * step for step in dense_strides(self._whole)])
        keys = [
            window(0)._replace(offset=end * self._key_bytes, each_thread=ends * self._key_bytes)
            for end in range(ends)
        ]

        inputs, index, encoded = [("source", source)], None, [*reads, *writes]
        if self._rules.rounding == "stochastic":
            is_aligned = all(step % 4 == 0 for step in (position.offset, *position.strides))
            inputs.append(("key", Form(UINT64, (), ())))
            index = Access.of_index(
                shape, self._whole, not is_aligned or self._whole != self._source.shape
            )
            encoded = [*reads, key, *writes, position]
        # Encoding leaves memory idle, so it fetches about where the next slab lies.
        lookahead = SLAB * source.width // 8 if source.size <= SLAB else 0
        key_form, _ = key_grid(source, self._sides)
        walks = [
            (plan_extremes(source, self._sides, ends), [*reads, *keys]),
            (
                plan_choice(self._method, destination.dtype, key_form, destination.scaling),
                [*keys, *writes[1:]],
            ),
            (
                plan_transfer(tuple(inputs), destination, self._rules, index, False, lookahead),
                [*encoded, counts],
            ),
        ]
        stages = [(job, windows) for walk, windows in walks for job in walk.jobs]
        return Pipeline(stages, [cuts[axis].repeats for axis in axes])


@plan_cache
def plan_slabs(
    method: Method, source: Form, destination: Form, rules: Rules, whole: Shape
) -> Slabs | None:
    """None if the blocks are too large to gain by it."""
    slab = _slab_shape(source, destination)
    size = math.prod(slab)
    keeps_threads_busy = source.size >= 4 * get_num_threads() * size
    if not size or size > (LARGEST_SLAB if keeps_threads_busy else 2 * SLAB):
        return None
    return Slabs(method, source, destination, rules, slab, whole)


def _slab_shape(source: Form, destination: Form) -> Shape:
    """Cut the outermost axes first. A slab holds whole blocks, and starts on a byte."""
    assert destination.scaling is not None
    slab = list(source.shape)
    axes = [axis for axis in source.order if slab[axis] > 1]
    for axis in axes:
        if math.prod(slab) > SLAB and (side := destination.scaling.block[axis]):
            theirs = source.scaling and source.scaling.block[axis]
            grain = math.lcm(
                side, theirs or 1, 8 // math.gcd(8, source.strides[axis], destination.strides[axis])
            )
            wanted = max(SLAB * slab[axis] // math.prod(slab), SHORTEST_RUN * (axis == axes[-1]))
            slab[axis] = min(slab[axis], max(wanted // grain, 1) * grain)
    return tuple(slab)


def _cut(length: int, size: int) -> list[_Cut]:
    count, rest = divmod(length, size)
    return [_Cut(0, size, count)] + [_Cut(count * size, rest, 1)] * (rest > 0)


def _moving(form: Form) -> list[int]:
    return [
        stride if size > 1 else 0 for size, stride in zip(form.shape, form.strides, strict=True)
    ]


def _cropped(form: Form, shape: Shape) -> Form:
    """The box of `shape` at the start of a form, with its scales."""
    if form.scaling is None:
        return form._replace(shape=shape)
    grid = grid_shape(shape, form.scaling.block)
    scaling = form.scaling.map(lambda part: part._replace(shape=tuple(map(min, part.shape, grid))))
    return form._replace(shape=shape, scaling=scaling)
