"""Vectors as a screen's codes, with the terms that bound their distances from below.

The frame moves a base vector and a query to y and z: of length 1 under cosine, less a centre c,
and times a power of two. In those units, the metric's `factor` times their distance is

    a(y) + a(z) + constant - y.z

where a(y) is |y|^2 / 2 and the constant is 0, or for a product a(y) is -y.c and the constant -c.c.

Codes u and v, with scales s and t, leave errors e = y - su and f = z - tv. Let E and F be at least
their lengths, and Y = |y| + E and Z = |z| + F. Since y.z = st u.v + e.z + su.f, Cauchy and Schwarz
give y.z <= st u.v + EZ + YF. They also give, for any r > 0,

    EZ + YF <= sqrt(E^2 / r + r Y^2) * sqrt(F^2 / r + r Z^2) = radius(y) * radius(z)

which is tight when r is E / Y and F / Z. So the distance is at least

    a(y) + a(z) + constant - st u.v - radius(y) * radius(z)

and a pair for which that exceeds the query's k-th distance so far is ruled out. The centre, the
power of two and r change only how many pairs are left.

Rounding is covered as follows, for n coordinates.

- float64 gives y, z, a and the exact distance. Each is a sum of n terms with a few roundings, so in
  all they err by under (n + 16) 2^-51 (|y| + |z| + 2C)^2, where C is the frame's `origin`: 0 for
  l2, whose terms are differences; |c| for a product; and the unit's length under cosine.
  That is at most the sum of (n + 16) 2^-50 (|y| + C)^2 and the same of z, which each a gives up.
- float32 gives the codes, in 3 roundings of y, and the test, in under 8 roundings of each of its
  terms. `SLACK` is 16 roundings. E gains that share of |y|, the radius grows by it, and the
  offset a and the query's limit each fall by that share of themselves.
- Sums of integer codes are exact. Of float32 codes, E gains the share of |y| that is the number of
  additions that a term goes through.
- Underflow costs under 2^-100 in all, and E is at least 2^-45. Nothing overflows, because a vector
  that is too long, or not finite, has an offset of minus infinity, and so is never ruled out.
"""

import math
import operator
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from narrowcast.jit import (
    F32,
    F64,
    I64,
    U8,
    Job,
    Pointer,
    Type,
    Variable,
    Vector,
    constant,
    loop,
    maximum,
    select,
    target,
    task_kernel,
    when,
)
from narrowcast.jit.arithmetic import multiply_add, nearest_integer, sqrt
from narrowcast.jit.lanes import fold, split
from narrowcast.jit.memory import CACHE_LINE
from narrowcast.jit.records import Address, Float, Word, read
from narrowcast.product.summation import CHUNK_WORDS
from narrowcast.product.workspace import aligned, round_up, scratch
from narrowcast.search.direct import Rows
from narrowcast.search.metrics import Metric, in_range, spans
from narrowcast.search.screens import STRETCH, CodeKind

SLACK = 2.0**-20
_LEAST, _LONGEST = 2.0**-45, 2.0**40
# The median of this many queries is within a sixth of a deviation of the middle of them all.
_SAMPLE = 64
# Rows are read in groups of this many coordinates, which is enough to stream from memory.
_GROUP_COORDINATES = 1 << 14
# A slab's codes stay in the second cache while the panels go by, and its rows in the third.
_SLAB_GROUPS = 32
_PREFETCH_BYTES = 4096

TERMS = np.dtype(
    [
        *((name, np.float32) for name in ("scale", "radius", "offset", "relative_error")),
        ("exact_offset", np.float64),
        ("row", np.int64),
    ]
)
"""What goes with each row of codes."""


def term(table: Pointer, place: Vector, name: str) -> Pointer:
    """In a kernel: one field of a table of `TERMS`."""
    type = {"float32": F32, "float64": F64, "int64": I64}[TERMS[name].name]
    assert TERMS.fields is not None
    start: int = TERMS.fields[name][1]
    return (table + (place * TERMS.itemsize + start)).view(type)


def sample_of(queries: NDArray[Any]) -> NDArray[Any]:
    return queries[:: -(-len(queries) // _SAMPLE)]


class Frame(NamedTuple):
    center: Address
    """In the frame's units, and padded with zeros."""
    unit: Float
    origin: Float
    balance: Float = 1
    """r in the proof."""

    @classmethod
    @np.errstate(all="ignore")  # A query that is not finite is refused once it is searched.
    def around(cls, queries: NDArray[Any], metric: Metric) -> "Frame":
        """Medians, since a few long vectors would drag a mean away from all the rest."""
        center = np.zeros(round_up(queries.shape[1] * metric.coordinates_a_value, STRETCH))
        if metric.coordinates_a_value > 1:
            return cls(center, 1, 0)
        sample = sample_of(queries).astype(np.float64)
        if metric.is_angular:
            sample /= np.linalg.norm(sample, axis=1, keepdims=True)
        middle = np.sort(sample, axis=0)[len(sample) // 2]
        spread = np.sort(abs(sample - middle).max(axis=1))[len(sample) // 2]
        _, exponent = math.frexp(max(spread, SLACK * abs(middle).max()))
        unit = 2.0 ** -min(max(exponent, -400), 400)
        center[: len(middle)] = middle * unit
        length = math.sqrt(np.square(center).sum())
        return cls(center, unit, unit if metric.is_angular else length * metric.is_product)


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
    def in_order(cls, rows: int, coordinates: int) -> "Groups":
        """All in one slab."""
        each = min(-(-_GROUP_COORDINATES // max(coordinates, STRETCH)), rows)
        total = -(-rows // each)
        return cls(each, total, 1, total)

    @classmethod
    def scattered(cls, rows: int, coordinates: int) -> "Groups":
        """Steps of the golden ratio have the rows evenly covered at any time."""
        each, total, _, _ = cls.in_order(rows, coordinates)
        step = round(total * (math.sqrt(5) - 1) / 2)
        while math.gcd(step, total) > 1:
            step += 1
        return cls(each, total, step, min(total, _SLAB_GROUPS))

    def slabs(self) -> Iterator[range]:
        """The visits of each."""
        visits = range(self.total)
        return (visits[first : first + self.in_slab] for first in visits[:: self.in_slab])

    def rows_of(self, visit: int) -> slice:
        first = visit * self.step % self.total * self.rows
        return slice(first, first + self.rows)


class _CodingPlan(NamedTuple):
    rows: Rows
    frame: Frame
    padded: Word
    groups: Groups
    codes: Address
    terms: Address


class Coder:
    """Codes rows a slab at a time, into `codes` and `terms`."""

    def __init__(
        self, rows: NDArray[Any], metric: Metric, kind: CodeKind, frame: Frame, groups: Groups
    ) -> None:
        stored, padded, room = Rows.of(rows), len(frame.center), groups.in_slab * groups.rows
        self.terms = np.empty(room, TERMS)
        self.codes = aligned(room * padded * kind.type.bytes).reshape(room, -1)
        self._address = _code_group.address(metric=metric, stored=stored.type, codes=kind)
        self._plan = _CodingPlan(stored, frame, padded, groups, self.codes, self.terms)
        self._jobs: dict[int, Job] = {}

    def code(self, visits: range) -> int:
        """Fill the slab, and return its number of rows. Those that pad a group never pass."""
        plan, tasks = self._plan, len(visits)
        if tasks not in self._jobs:
            self._jobs[tasks] = Job(self._address, plan, tasks, tasks * _GROUP_COORDINATES / 4)
        job = self._jobs[tasks]
        job.run(visits.start, scratch(job.threads * plan.padded * F32.bytes))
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
    plan = read(_CodingPlan, parameters)
    group = (buffers.view(I64)[0] + task) * plan.groups.step % plan.groups.total
    moved = buffers.pointer(1, F32) + thread * plan.padded
    for each in loop(plan.groups.rows):
        row, place = group * plan.groups.rows + each, task * plan.groups.rows + each
        with when(row < plan.rows.length, likely=True):
            squares, offset = _move(plan, metric, plan.rows.row(row, stored), moved)
            is_tame = (squares < _LONGEST**2) & (abs(offset) < _LONGEST**2)
            length = select(is_tame, sqrt(squares), 0)
            destination = plan.codes.view(codes.type) + place * plan.padded
            scale, error = _encode(plan, codes, moved, destination, is_tame, length)
            terms = _terms(plan, length, error, select(is_tame, offset, -math.inf))
            for name, value in {"scale": scale, "row": row, **terms}.items():
                term(plan.terms, place, name).store(value)
        with when(row >= plan.rows.length):
            for name, number in {"scale": 0, "radius": 0, "offset": math.inf}.items():
                term(plan.terms, place, name)[0] = number


class _Running:
    """A sum or a maximum over a row, in one register."""

    def __init__(self, type: Type, combine: Any = operator.add) -> None:
        self._lanes, self._combine = target().vector_bytes // type.bytes, combine
        self._so_far = Variable(constant(0, type, self._lanes))

    def take(self, values: Vector) -> None:
        while values.lanes > self._lanes:
            values = self._combine(*split(values, values.lanes // 2))
        self._so_far.value = self._combine(self._so_far.value, values)

    def result(self) -> Vector:
        return fold(self._so_far.value, self._combine)


def _move(plan: _CodingPlan, metric: Metric, row: Pointer, moved: Pointer) -> tuple[Vector, Vector]:
    """Write y, and return |y|^2 and a(y)."""
    per_value, factor = metric.coordinates_a_value, plan.frame.unit
    if metric.is_angular:
        own = _Running(F64)
        for start, count in spans(plan.rows.width, STRETCH):
            x = metric.coordinates(row + start, STRETCH, count)
            own.take(x * x)
        factor /= sqrt(in_range(own.result()))
    squares, products = _Running(F64), _Running(F64)
    for start, count in spans(plan.rows.width, STRETCH // per_value):
        for line in range(0, STRETCH * row.type.bytes // per_value, CACHE_LINE):
            ((row + start).view(U8) + (_PREFETCH_BYTES + line)).prefetch()
        center = (plan.frame.center.view(F64) + start * per_value).load(STRETCH)
        y = multiply_add(metric.coordinates(row + start, STRETCH, count), factor, -center)
        (moved + start * per_value).store(y.to(F32))
        squares.take(y * y)
        products.take(y * center)
    total = squares.result()
    return total, -products.result() if metric.is_product else total / 2


def _encode(
    plan: _CodingPlan,
    codes: CodeKind,
    moved: Pointer,
    destination: Pointer,
    is_tame: Vector,
    length: Vector,
) -> tuple[Vector, Vector]:
    """Write u, and return s and the length of what the codes lose."""
    with when(~is_tame, likely=False):
        for start in loop(0, plan.padded, STRETCH):
            (moved + start).store(constant(0, F32, STRETCH))
    if codes.type.is_float:
        for start in loop(0, plan.padded, STRETCH):
            (destination + start).store((moved + start).load(STRETCH))
        additions = CHUNK_WORDS + plan.padded // CHUNK_WORDS + 2
        return constant(1, F32), length * additions.to(F64) * 2.0**-24
    scale, lost = _scale(plan, codes, moved), _Running(F32)
    inverse = 1 / scale
    for start in loop(0, plan.padded, STRETCH):
        exact = (moved + start).load(STRETCH) * inverse
        rounded = nearest_integer(exact)
        (destination + start).store((rounded + codes.shift).to(codes.type))
        residual = exact - rounded.to(F32)
        lost.take(residual * residual)
    return scale, (scale * sqrt(lost.result())).to(F64) * (1 + plan.padded.to(F64) * 2.0**-23)


def _scale(plan: _CodingPlan, codes: CodeKind, moved: Pointer) -> Vector:
    largest, longest = _Running(F32, maximum), Variable(constant(0, F32, 2))
    for start in loop(0, plan.padded, STRETCH):
        y = (moved + start).load(STRETCH)
        largest.take(abs(y))
        if codes.longest_half:
            word = y * y
            while word.lanes > 4:
                word = operator.add(*split(word, word.lanes // 2))
            longest.value = maximum(longest.value, word[::2] + word[1::2])
    scale = maximum(largest.result() * (1 / codes.most), _LEAST)
    if codes.longest_half:
        return maximum(scale, sqrt(fold(longest.value, maximum)) * (1 / codes.longest_half))
    return scale


def _terms(plan: _CodingPlan, length: Vector, lost: Vector, offset: Vector) -> dict[str, Vector]:
    error, balance = lost + SLACK * length + _LEAST, plan.frame.balance
    reach, from_origin = length + error, length + plan.frame.origin
    radius = sqrt(error * error * (1 / balance) + reach * reach * balance) * (1 + SLACK)
    offset -= (plan.padded + 16).to(F64) * 2.0**-50 * from_origin * from_origin
    return {
        "radius": radius.to(F32),
        "offset": (offset - SLACK * abs(offset)).to(F32),
        "relative_error": error.to(F32) / reach.to(F32),
        "exact_offset": offset,
    }
