"""The screen's kernels: a product whose epilogue lists the pairs that it cannot rule out.

Divided by the query's scale, the bound that `coding` proves says that a pair may be near only if

    score = s u.v + radius(y) radius(z) / t - a(y) / t  >  (a(z) + constant - k-th) / t = limit

A pair that would pass even without the radii is likely to be among the nearest so far, and gets its
exact distance at once. Any other waits: by the end of the rows, the limit has ruled most out.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from narrowcast.jit import (
    F32,
    F64,
    I32,
    I64,
    U64,
    Pointer,
    Type,
    Variable,
    Vector,
    loop,
    loop_while,
    maximum,
    minimum,
    select,
    stack,
    task_kernel,
    when,
)
from narrowcast.jit.arithmetic import multiply_add
from narrowcast.jit.lanes import concatenate
from narrowcast.jit.records import Address, Float, Word, field_pointers, read
from narrowcast.product.epilogues import FinishedTile
from narrowcast.product.microkernel import Operands, Product
from narrowcast.product.tiles import RegisterTile
from narrowcast.search.coding import SLACK, TERMS, term
from narrowcast.search.direct import NOT_FINITE, TOO_FAR, Pairs
from narrowcast.search.heaps import Heap

# More tiles spread the cost of calling the product, but meet limits that are staler.
BLOCK_TILES = 16


class Columns(NamedTuple):
    """The queries, each with its terms in the test. They are padded to whole panels."""

    panels: Address
    bias: Address
    inverse_scales: Address
    radii: Address
    """Over the scales."""
    offsets: Address
    """a(z) + constant, in float64."""
    factor: Float
    """From a distance to the frame's units."""

    def limit(self, query: Vector, heap: Heap) -> Vector:
        kth = maximum(heap.farthest_distance * self.factor, -(2.0**1000))
        limit = (self.offsets.view(F64)[query] - kth) * self.inverse_scales.view(F32)[query].to(F64)
        return minimum(limit - SLACK * abs(limit), 2.0**127).to(F32)


class Waiting(NamedTuple):
    """For each heap, up to `room` pairs that wait: a float32 score and an int32 row each."""

    pairs: Address
    counts: Address
    room: Word


class Effort(NamedTuple):
    """What the pairs have cost that passed only for the screen's error."""

    waited: Word
    measured: Word
    """And found to be too far."""


class ScreenPlan(NamedTuple):
    pairs: Pairs
    offer_pair: Address
    columns: Columns
    waiting: Waiting
    effort: Address
    product: Product
    codes: Address
    code_offsets: Address
    terms: Address


class _Hits(NamedTuple):
    """The rows of a block that pass for some query of a panel."""

    terms: Address
    bias: Address
    inverse_scales: Address
    radii: Address
    limits: Address
    total: Address
    rows: Address
    masks: Address
    """A bit for each query that the row passes for."""
    scores: Address


@dataclass(frozen=True)
class ListHits:
    """The epilogue. It has no branch: every row is written, and only a hit moves the list on."""

    has_bias: bool

    def bias(self, arguments: Pointer) -> Pointer | None:
        return read(_Hits, arguments).bias if self.has_bias else None

    def finish(self, arguments: Pointer, finished: FinishedTile) -> None:
        hits, tile = read(_Hits, arguments), finished.tile
        count = hits.total.view(I64)[0]
        for each, sums in enumerate(finished.sums):
            row = finished.first_row + each
            scale, radius, offset = (
                term(hits.terms, minimum(row, finished.last_row), name).load()
                for name in ("scale", "radius", "offset")
            )
            passes = []
            for column, total in zip(range(0, tile.width, tile.lanes), sums, strict=True):
                inverses, radii, limits = (
                    (table.view(F32) + column).load(tile.lanes)
                    for table in (hits.inverse_scales, hits.radii, hits.limits)
                )
                score = multiply_add(radii, radius, total.value.to(F32) * scale)
                score = multiply_add(-inverses, offset, score)
                (hits.scores.view(F32) + (count * tile.width + column)).store(score)
                passes.append(score > limits)
            mask = _as_bits(passes)
            hits.rows.view(I64)[count], hits.masks.view(U64)[count] = row, mask
            count += ((mask != 0) & (row <= finished.last_row)).to(I64)
        hits.total.view(I64)[0] = count


def _as_bits(masks: list[Vector]) -> Vector:
    nothing = masks[0] & 0
    joined = concatenate(masks + [nothing] * (len(masks) == 3))
    return joined.view(Type("unsigned", joined.lanes)).to(U64)


class _PassedPairs:
    """In a kernel: the pairs that have passed, for the heaps of one stripe."""

    def __init__(self, parameters: Pointer, stripe: Vector, stored: Type) -> None:
        self._record, self._stripe, self._stored = parameters, stripe, stored
        self.plan = read(ScreenPlan, parameters)
        self.has_fault, self._waited, self._measured = Variable(0), Variable(0), Variable(0)

    def limit(self, query: Vector) -> Vector:
        return self.plan.columns.limit(query, self.plan.pairs.heaps.of(self._stripe, query))

    def measure(self, query: Vector, row: Vector) -> None:
        outcome = self.plan.offer_pair.call(self._record, self._stripe, query, row)
        self.has_fault.value |= outcome & NOT_FINITE
        self._measured.value += ((outcome & TOO_FAR) != 0).to(I64)

    def postpone(self, query: Vector, row: Vector, score: Vector) -> None:
        waiting, count = self._list(query)
        waiting.view(F32)[2 * count[0]], waiting[2 * count[0] + 1] = score, row.to(I32)
        count[0] += 1
        self._waited.value += 1
        with when(count[0] == self.plan.waiting.room, likely=False):
            self.settle(query, most_left=self.plan.waiting.room // 2)

    def settle(self, query: Vector, most_left: Vector | int) -> None:
        """Drop those that the limit now rules out. If too many are left, measure them all."""
        (waiting, count), limit, kept = self._list(query), self.limit(query), Variable(0)
        for place in loop(count[0]):
            score = waiting.view(F32)[2 * place]
            waiting.view(I64)[kept.value] = waiting.view(I64)[place]
            kept.value += (score > limit).to(I64)
        with when(kept.value > most_left):
            for place in loop(kept.value):
                following = waiting[2 * minimum(place + 2, kept.value - 1) + 1]
                self.plan.pairs.base.prefetch(following.to(I64), self._stored)
                self.measure(query, waiting[2 * place + 1].to(I64))
            kept.value = 0
        count[0] = kept.value

    def report(self) -> Vector:
        effort = field_pointers(Effort, self.plan.effort)
        effort["waited"].atomic("add", self._waited.value)
        effort["measured"].atomic("add", self._measured.value)
        return self.has_fault.value

    def _list(self, query: Vector) -> tuple[Pointer, Pointer]:
        waiting, heap = self.plan.waiting, self._stripe * self.plan.pairs.heaps.queries + query
        return waiting.pairs.view(I32) + 2 * heap * waiting.room, waiting.counts.view(I64) + heap


@task_kernel
def screen_panel(
    parameters: Pointer,
    buffers: Pointer,
    task: Vector,
    _: Vector,
    *,
    tile: RegisterTile,
    stored: Type,
) -> Vector:
    """One panel of queries against one stripe of the slab. The one buffer is its count of rows."""
    heaps, slab_rows = read(Pairs, parameters).heaps, buffers.view(I64)[0]
    stripe, panel = task % heaps.stripes, task // heaps.stripes
    candidates, first_query = _PassedPairs(parameters, stripe, stored), panel * tile.width
    plan, block_rows = candidates.plan, BLOCK_TILES * tile.rows
    hits = _empty_hits(plan.columns, first_query, tile)
    for column in loop(tile.width):
        query = first_query + column
        limit = candidates.limit(minimum(query, heaps.queries - 1))
        hits.limits[column] = select(query < heaps.queries, limit, math.inf)
    weights = plan.columns.panels + panel * plan.product.panel_bytes
    scratch = stack(I32, tile.scratch_bytes(block_rows) // I32.bytes)
    first, stop = (slab_rows * each // heaps.stripes for each in (stripe, stripe + 1))
    for block in loop(first, stop, block_rows):
        offsets, rows = plan.code_offsets.view(I64) + block, minimum(block_rows, stop - block)
        block_hits = hits._replace(terms=plan.terms + block * TERMS.itemsize)
        hits.total[0] = 0
        plan.product.run(Operands(plan.codes, offsets, rows, weights, 1, scratch), block_hits)
        _take_hits(block_hits, candidates, first_query, tile)
    return candidates.report()


def _empty_hits(columns: Columns, first_query: Vector, tile: RegisterTile) -> _Hits:
    tables = (columns.bias, columns.inverse_scales, columns.radii)
    bias, inverses, radii = (table.view(F32) + first_query for table in tables)
    room = BLOCK_TILES * tile.rows + 1
    lists = stack(I64, 1), stack(I64, room), stack(U64, room), stack(F32, room * tile.width)
    return _Hits(None, bias, inverses, radii, stack(F32, tile.width), *lists)


def _take_hits(hits: _Hits, candidates: _PassedPairs, first: Vector, tile: RegisterTile) -> None:
    for hit in loop(hits.total[0]):
        row, radius = (term(hits.terms, hits.rows[hit], name).load() for name in ("row", "radius"))
        left = Variable(hits.masks[hit])
        with loop_while(lambda: left.value != 0):  # noqa: B023
            column = (~left.value & (left.value - 1)).apply("ctpop").to(I64)
            left.value &= left.value - 1
            query, score = first + column, hits.scores[hit * tile.width + column]
            is_likely = score - radius * hits.radii[column] > hits.limits[column]
            with when(~is_likely):
                candidates.postpone(query, row, score)
            with when(is_likely):
                candidates.measure(query, row)
                hits.limits[column] = candidates.limit(query)


@task_kernel
def settle_query(
    parameters: Pointer, _: Pointer, task: Vector, __: Vector, *, stored: Type
) -> Vector:
    """Measure what still waits for one heap."""
    stripes = read(Pairs, parameters).heaps.stripes
    candidates = _PassedPairs(parameters, task % stripes, stored)
    candidates.settle(task // stripes, most_left=0)
    return candidates.report()
