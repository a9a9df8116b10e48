"""Casts of plain bytes: each of the 256 codes is converted once, and a tile's are looked up."""

import functools
import operator
from collections.abc import Sequence
from typing import NamedTuple

from narrowcast.codec.rounding import Rounding
from narrowcast.dtypes import DType, Specials
from narrowcast.jit import (
    I8,
    MASK,
    U8,
    U16,
    Variable,
    Vector,
    constant,
    minimum,
    select,
    target,
    when,
)
from narrowcast.jit.lanes import any_lane, fold, interleave, lane_numbers, look_up_any_byte
from narrowcast.walk.tile import Port, Span, Tile

_SIGN, _MAGNITUDE = 0x80, 0x7F


class EveryByte(Span):
    def __init__(self) -> None:
        self.count, self.lanes = None, 256

    def load(self, port: Port) -> Vector:
        return lane_numbers(U8, self.lanes)


class ByteTable(NamedTuple):
    """What a cast made of `EveryByte`."""

    codes: Vector
    refusals: Sequence[Vector]
    """A mask for each reason to refuse a value."""
    rounding: Rounding


def move_by_table(tile: Tile, source: Port, destination: Port, table: ByteTable) -> Vector:
    """Write the destination, and say whether any value was refused."""
    refusals = functools.reduce(operator.or_, table.refusals, constant(0, MASK, 256))
    # What is refused is mostly NaN or too large, so codes below it need no second look.
    least = fold(select(refusals, lane_numbers(I8, 256) & _MAGNITUDE, _MAGNITUDE), minimum)
    refused = Variable(constant(0, MASK))
    for span in tile.spans():
        codes = span.load(source).broadcast(span.lanes)
        span.store(destination, _look_up(table, codes, source.dtype, destination.dtype))
        if table.refusals:
            with when(any_lane((codes.view(I8) & _MAGNITUDE) >= least), likely=False):
                is_refused = look_up_any_byte(refusals.to(U8), codes) != 0
                refused.value |= any_lane(is_refused & span.is_live)
    return refused.value


def _look_up(table: ByteTable, codes: Vector, given: DType, wanted: DType) -> Vector:
    if wanted.itemsize == 2:
        halves = (look_up_any_byte((table.codes >> shift).to(U8), codes) for shift in (0, 8))
        return interleave(*halves).view(U16)
    is_symmetric = table.rounding == "nearest_even" and _has_sign(given) and _has_sign(wanted)
    if target().has_byte_tables or not is_symmetric:
        return look_up_any_byte(table.codes, codes)
    # Half the table takes half the time. It is the negative half, where int8 reaches further.
    negatives = [_SIGN | size if given.is_float else -size % 256 for size in range(128)]
    found = look_up_any_byte(table.codes[negatives], _magnitude(codes, given))
    return select(codes.view(I8) < 0, found, _magnitude(found, wanted))


def _has_sign(dtype: DType) -> bool:
    """Whether the top bit of a byte is a sign, and means nothing else."""
    return dtype.bits == 8 and dtype.is_signed and dtype.specials is not Specials.ZERO_NAN


def _magnitude(codes: Vector, dtype: DType) -> Vector:
    """That of -128 becomes 127, which rounds to the same value in every float of 8 bits."""
    if dtype.is_float:
        return codes & _MAGNITUDE
    return minimum(abs(codes.view(I8)).view(U8), _MAGNITUDE)
