"""Vectors as a screen's codes, with the terms that bound their distances from below.

A `CodingFrame` moves a base vector and a query to y and z: of length 1 under cosine, less a centre
for each side, and times a power of two. In those units, the metric's `factor` times the distance is

    a(y) + a(z) + constant - y.z

where a(y) is y.slope, plus |y|^2 / 2 unless the metric is a product. Each side has its own slope.

Codes u and v, with scales s and t, leave errors e = y - su and f = z - tv. Let E and F be at least
their lengths, and Y = |y| + E and Z = |z| + F. Since y.z = st u.v + e.z + su.f, Cauchy and Schwarz
give y.z <= st u.v + EZ + YF. They also give, for any r > 0,

    EZ + YF <= sqrt(E^2 / r + r Y^2) * sqrt(F^2 / r + r Z^2) = radius(y) * radius(z)

which is tight when r is E / Y and F / Z. So the distance is at least

    a(y) + a(z) + constant - st u.v - radius(y) * radius(z)

and a pair for which that exceeds the query's k-th distance so far is ruled out. The centres, the
power of two and r change only how many pairs are left.

Rounding is covered as follows, for n coordinates.

- float64 gives y, z, a and the exact distance. Each is a sum of n terms with a few roundings, so in
  all they err by under (n + 16) 2^-51 (|y| + |z| + 2C)^2, where C is the frame's `origin`: the
  gap between the centres, plus the unit under cosine; or for a product the longer centre.
  That is at most the sum of (n + 16) 2^-50 (|y| + C)^2 and the same of z, which each a gives up.
- float32 gives the codes, in 3 roundings of y, and the test, in under 8 roundings of each of its
  terms. `SLACK` is 16 roundings. E gains that share of |y|, the radius grows by it, and the
  offset a and the query's limit each fall by that share of themselves.
- Sums of integer codes are exact. Of float32 codes, E gains the share of |y| that is the number of
  additions that a term goes through.
- Underflow costs under 2^-100 in all, and E is at least 2^-45. Nothing overflows, because a vector
  that is too long, or not finite, has an offset of minus infinity, and so is never ruled out.

That error grows with the vectors' lengths, so tight clusters defeat it. The screen that takes over
sums the squared gaps S between float32 copies of y and z, which share one centre. The copies move
the gap by at most d = 2^-24 (|y| + |z|), and (gap + d)^2 <= (1 + h) (gap^2 + d^2 / h). So with g
for the relative error of the sum, and h = 2^-12,

    |y - z|^2 / 2 >= (1 - g - h) S / 2 - 2^-36 (|y|^2 + |z|^2)

which is the same test, with no radii. Each side's a is twice its share of the last term.
"""

import math
import operator
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from narrowcast.jit import (
    F32,
    F64,
    I64,
    U8,
    Pointer,
    Type,
    Variable,
    Vector,
    constant,
    loop,
    maximum,
    select,
    target,
    when,
)
from narrowcast.jit.arithmetic import multiply_add, nearest_integer, sqrt
from narrowcast.jit.lanes import fold, split
from narrowcast.jit.memory import CACHE_LINE
from narrowcast.jit.records import Word
from narrowcast.jit.vector import Value
from narrowcast.product.summation import CHUNK_WORDS
from narrowcast.search.direct import VectorRows
from narrowcast.search.frames import CodingFrame
from narrowcast.search.metrics import PREFETCH_BYTES, Metric, in_range, spans
from narrowcast.search.screens import STRETCH, CodeKind

SLACK = 2.0**-20
_LEAST, _LONGEST = 2.0**-45, 2.0**40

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


class RowCoding(NamedTuple):
    rows: VectorRows
    frame: CodingFrame
    padded: Word
    """The values in a row of codes."""


def copy_bits(
    plan: RowCoding, codes: CodeKind, row: Pointer, destination: Pointer
) -> Mapping[str, Value]:
    """The sum is the distance itself. The offsets let one that ties with the k-th pass."""
    for start, count in spans(plan.rows.width, STRETCH):
        (destination.view(U8) + start).store((row + start).load(STRETCH, count))
    scale = 1 if codes.is_query else -1
    return {"scale": scale, "radius": 0, "offset": -0.5, "relative_error": 1, "exact_offset": 0}


def code_row(
    plan: RowCoding,
    metric: Metric,
    codes: CodeKind,
    row: Pointer,
    moved: Pointer,
    destination: Pointer,
) -> Mapping[str, Value]:
    squares, offset = _move(plan, metric, row, moved)
    is_tame = (squares < _LONGEST**2) & (abs(offset) < _LONGEST**2)
    with when(~is_tame, likely=False):
        for start in loop(0, plan.padded, STRETCH):
            (moved + start).store(constant(0, F32, STRETCH))
    length = select(is_tame, sqrt(squares), 0)
    if codes.type.is_float:
        for start in loop(0, plan.padded, STRETCH):
            (destination + start).store((moved + start).load(STRETCH))
        additions = (CHUNK_WORDS + plan.padded // CHUNK_WORDS + 2).to(F64) * 2.0**-24
        scale, lost = constant(1, F32), length * additions
    else:
        scale, lost = _encode(plan, codes, moved, destination)
    if not codes.is_for_gaps:
        offsets = _offsets(plan, length, select(is_tame, offset, -math.inf))
        return {"scale": scale, **_radius(plan, length, lost), **offsets}
    offset = select(is_tame, -(2.0**-35) * squares - _LEAST**2, -math.inf)
    scale = scale if codes.is_query else ((additions + 2.0**-12 + SLACK - 1) / 2).to(F32)
    return {"scale": scale, "radius": 0, "relative_error": 1, **_offsets(plan, length, offset)}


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


def _move(plan: RowCoding, metric: Metric, row: Pointer, moved: Pointer) -> tuple[Vector, Vector]:
    """Write y, and return |y|^2 and a(y)."""
    factor = plan.frame.unit
    if metric.is_angular:
        own = _Running(F64)
        for start, count in spans(plan.rows.width, STRETCH):
            x = (row + start).load(STRETCH, count).to(F64)
            own.take(x * x)
        factor /= sqrt(in_range(own.result()))
    squares, products = _Running(F64), _Running(F64)
    for start, count in spans(plan.rows.width, STRETCH):
        for line in range(0, STRETCH * row.type.bytes, CACHE_LINE):
            ((row + start).view(U8) + (2 * PREFETCH_BYTES + line)).prefetch()
        center, slope = (
            (each.view(F64) + start).load(STRETCH) for each in (plan.frame.center, plan.frame.slope)
        )
        y = multiply_add((row + start).load(STRETCH, count).to(F64), factor, -center)
        (moved + start).store(y.to(F32))
        squares.take(y * y)
        products.take(y * slope)
    total = squares.result()
    return total, products.result() if metric.is_product else products.result() + total / 2


def _encode(
    plan: RowCoding, codes: CodeKind, moved: Pointer, destination: Pointer
) -> tuple[Vector, Vector]:
    """Write u, and return s and the length of what the codes lose."""
    scale, lost = _scale(plan, codes, moved), _Running(F32)
    inverse = 1 / scale
    for start in loop(0, plan.padded, STRETCH):
        exact = (moved + start).load(STRETCH) * inverse
        rounded = nearest_integer(exact)
        (destination + start).store((rounded + codes.shift).to(codes.type))
        residual = exact - rounded.to(F32)
        lost.take(residual * residual)
    return scale, (scale * sqrt(lost.result())).to(F64) * (1 + plan.padded.to(F64) * 2.0**-23)


def _scale(plan: RowCoding, codes: CodeKind, moved: Pointer) -> Vector:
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


def _radius(plan: RowCoding, length: Vector, lost: Vector) -> dict[str, Vector]:
    error, balance = lost + SLACK * length + _LEAST, plan.frame.balance
    reach = length + error
    radius = sqrt(error * error * (1 / balance) + reach * reach * balance) * (1 + SLACK)
    return {"radius": radius.to(F32), "relative_error": error.to(F32) / reach.to(F32)}


def _offsets(plan: RowCoding, length: Vector, offset: Vector) -> dict[str, Vector]:
    from_origin = length + plan.frame.origin
    offset -= (plan.padded + 16).to(F64) * 2.0**-50 * from_origin * from_origin
    return {"offset": (offset - SLACK * abs(offset)).to(F32), "exact_offset": offset}
