"""The order in which rows are coded, and the job that codes a slab of them."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from narrowcast.jit import (
    F32,
    I64,
    Job,
    Pointer,
    Type,
    Vector,
    loop,
    task_kernel,
    when,
)
from narrowcast.jit.records import Address, Word, read
from narrowcast.product.workspace import aligned, scratch
from narrowcast.search.coding import TERMS, RowCoding, code_row, copy_bits, term
from narrowcast.search.direct import VectorRows
from narrowcast.search.frames import CodingFrame
from narrowcast.search.metrics import HAMMING, Metric
from narrowcast.search.screens import STRETCH, CodeKind

# Rows are read in groups of this many values, which is enough to stream from memory.
_GROUP_VALUES = 1 << 14
# A slab's codes stay in the second cache while the panels go by, and its rows in the third.
_SLAB_GROUPS = 32


class Groups(NamedTuple):
    """The order in which rows are coded: visit i is to group `i * step % total`.

    The base's groups are visited from all over it. If it were taken in order, and sorted from far
    to near, each row would be the nearest so far, and none could be ruled out.
    """

    rows: Word
    total: Word
    step: Word
    in_slab: Word

    @classmethod
    def in_order(cls, rows: int, width: int) -> "Groups":
        """All in one slab."""
        each = min(-(-_GROUP_VALUES // max(width, STRETCH)), rows)
        total = -(-rows // each)
        return cls(each, total, 1, total)

    @classmethod
    def scattered(cls, rows: int, width: int) -> "Groups":
        """Steps of the golden ratio have the rows evenly covered at any time."""
        each, total, _, _ = cls.in_order(rows, width)
        step = round(total * (math.sqrt(5) - 1) / 2)
        while math.gcd(step, total) > 1:
            step += 1
        return cls(each, total, step, min(total, _SLAB_GROUPS))

    def slabs(self) -> Iterator[range]:
        """The visits of each. The first are small, so that a poor screen is found out cheaply."""
        first = 0
        while first < self.total:
            stop = min(first + min(first // 2 + 2, self.in_slab), self.total)
            yield range(first, stop)
            first = stop

    def rows_of(self, visit: int) -> slice:
        first = visit * self.step % self.total * self.rows
        return slice(first, first + self.rows)


class _SlabPlan(NamedTuple):
    coding: RowCoding
    groups: Groups
    codes: Address
    terms: Address


class Coder:
    """Codes rows a slab at a time, into `codes` and `terms`."""

    def __init__(
        self, rows: NDArray[Any], metric: Metric, kind: CodeKind, frame: CodingFrame, groups: Groups
    ) -> None:
        stored, padded, room = VectorRows.of(rows), len(frame.center), groups.in_slab * groups.rows
        self.terms = np.empty(room, TERMS)
        self.codes = aligned(room * padded * kind.type.bytes).reshape(room, -1)
        self._address = _code_group.address(metric=metric, stored=stored.type, codes=kind)
        self._plan = _SlabPlan(RowCoding(stored, frame, padded), groups, self.codes, self.terms)
        self._jobs: dict[int, Job] = {}

    def code(self, visits: range) -> int:
        """Fill the slab, and return its number of rows. Those that pad a group never pass."""
        plan, tasks = self._plan, len(visits)
        if tasks not in self._jobs:
            self._jobs[tasks] = Job(self._address, plan, tasks, tasks * _GROUP_VALUES / 4)
        job = self._jobs[tasks]
        job.run(visits.start, scratch(job.threads * plan.coding.padded * F32.bytes))
        return int(tasks * plan.groups.rows)


@task_kernel
def _code_group(
    parameters: Pointer,
    buffers: Pointer,
    task: Vector,
    thread: Vector,
    *,
    metric: Metric,
    stored: Type,
    codes: CodeKind,
) -> None:
    plan = read(_SlabPlan, parameters)
    group = (buffers.view(I64)[0] + task) * plan.groups.step % plan.groups.total
    moved = buffers.pointer(1, F32) + thread * plan.coding.padded
    for each in loop(plan.groups.rows):
        row, place = group * plan.groups.rows + each, task * plan.groups.rows + each
        with when(row < plan.coding.rows.length, likely=True):
            values, destination = (
                plan.coding.rows.row(row, stored),
                plan.codes.view(codes.type) + place * plan.coding.padded,
            )
            if metric is HAMMING:
                terms = copy_bits(plan.coding, codes, values, destination)
            else:
                terms = code_row(plan.coding, metric, codes, values, moved, destination)
            for name, value in {"row": row, **terms}.items():
                term(plan.terms, place, name)[0] = value
        with when(row >= plan.coding.rows.length):
            for name, number in {"scale": 0, "radius": 0, "offset": math.inf}.items():
                term(plan.terms, place, name)[0] = number
