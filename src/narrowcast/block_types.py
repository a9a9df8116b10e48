"""ggml's block types. Each is one row of `BLOCK_TYPES`, which says where its fields lie.

A block is a run of values along the last axis, stored with its scales in a fixed number of bytes.
Every type here is one formula, in which a type may lack some of the terms:

    real = scale * sub_scale * level + offset                 # q4_1 and q5_1
    real = scale * sub_scale * level - offset * sub_offset    # the rest

`scale` and `offset` are the block's float16 numbers, which ggml calls d, and m or dmin. Each
sub-block has small integers `sub_scale` and `sub_offset`. A level is the code, or its table entry.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from narrowcast import dtypes
from narrowcast.dtypes import DType
from narrowcast.errors import Error
from narrowcast.layout import Shape


class Bits(NamedTuple):
    """Where some of the bits of a field's items lie.

    The first `run` items take `width` bits each of `run` bytes. The next `run` take the bits above
    those, and so on until the bytes are full. Then the same begins in the next `run` bytes.
    """

    byte: int
    width: int
    run: int = 1
    shift: int = 0
    """The place of these bits within an item."""
    bit: int = 0
    items: range = range(256)

    def place(self, item: int) -> tuple[int, int]:
        """The byte of the block, and the lowest bit within it."""
        turn, within = divmod(item - self.items.start, self.run)
        runs, layer = divmod(turn, 8 // self.width)
        return self.byte + runs * self.run + within, self.bit + layer * self.width


class Field(NamedTuple):
    """Small integers, from `low` up. They are stored less `low`, or else in two's complement."""

    pieces: tuple[Bits, ...]
    low: int = 0
    is_twos_complement: bool = False

    @property
    def bits(self) -> int:
        return max(piece.shift + piece.width for piece in self.pieces)

    @property
    def high(self) -> int:
        return self.low + (1 << self.bits) - 1


class BlockFields(NamedTuple):
    codes: Field
    scale: int = 0
    """The byte at which it lies, as for `offset`."""
    offset: int | None = None
    sub_block: int = 32
    """How many values share a `sub_scale`."""
    sub_scales: Field | None = None
    sub_offsets: Field | None = None
    table: tuple[int, ...] = ()


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BlockType(DType):
    """An opaque element of `values` values in `block_bytes` bytes. `bits` is a code's alone.

    No walk reads or writes one. Its operands are always row-major with no gaps.
    """

    values: int
    block_bytes: int
    fields: BlockFields | None = None
    decoder: Callable[[Any], Any] | None = None
    """For a type with no `fields`: from uint8 [n, block_bytes] to float32 [n, values]."""

    @property
    def is_packed(self) -> bool:
        return True

    @property
    def in_numpy(self) -> bool:
        return False

    def nbytes(self, count: int) -> int:
        return count // self.values * self.block_bytes

    def nbits(self, count: int) -> int:
        return 8 * self.nbytes(count)

    def count_in(self, nbits: int) -> int:
        return nbits // (8 * self.block_bytes) * self.values

    def sides(self, ndim: int) -> tuple[int, ...]:
        return (*(1,) * (ndim - 1), self.values)

    def check_shape(self, shape: Shape) -> None:
        if shape and shape[-1] % self.values == 0:
            return
        others = [row for row in _ROWS if shape and shape[-1] % row.values == 0]
        way_out = "Pad or reshape the rows, or use a type such as int4, which takes any shape."
        if others:
            way_out = f"These types fit: {', '.join(row.name for row in others)}."
        raise Error(
            f"{self} stores blocks of {self.values} values, so the last axis must be a multiple of "
            f"{self.values}, but the shape is {shape}. {way_out}"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        if self.fields:
            return stored_dtype, (self.name,)
        names = "name", "kind", "bits", "is_signed", "values", "block_bytes", "decoder"
        return functools.partial(type(self), **{name: getattr(self, name) for name in names}), ()


def _field(*pieces: Bits, low: int = 0) -> Field:
    return Field(pieces, low)


def _int8(byte: int) -> Field:
    return Field((Bits(byte, 8),), -128, is_twos_complement=True)


def _six_bits(byte: int, nibble: int) -> Field:
    """Four items fill the low bits of four bytes. Four more use their top bits and a nibble."""
    last = range(4, 8)
    return _field(
        Bits(byte, 6, items=range(4)),
        Bits(12, 4, run=4, bit=4 * nibble, items=last),
        Bits(byte, 2, run=4, shift=4, bit=6, items=last),
    )


def _row(name: str, values: int, block_bytes: int, codes: Field, **others: Any) -> BlockType:
    fields = BlockFields(codes, **others)
    return BlockType(
        name, "block", codes.bits, True, values=values, block_bytes=block_bytes, fields=fields
    )


_K_SCALES = {"offset": 2, "sub_scales": _six_bits(4, 0), "sub_offsets": _six_bits(8, 1)}
_IQ4_TABLE = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
# name, values, bytes, codes. A piece is Bits(byte, width, run).
_ROWS = (
    _row("q8_0", 32, 34, _int8(2)),
    _row("q4_0", 32, 18, _field(Bits(2, 4, 16), low=-8)),
    _row("q4_1", 32, 20, _field(Bits(4, 4, 16)), offset=2),
    _row("q5_0", 32, 22, _field(Bits(6, 4, 16), Bits(2, 1, shift=4), low=-16)),
    _row("q5_1", 32, 24, _field(Bits(8, 4, 16), Bits(4, 1, shift=4)), offset=2),
    _row(
        *("q2_k", 256, 84, _field(Bits(16, 2, 32))),
        scale=80,
        offset=82,
        sub_block=16,
        sub_scales=_field(Bits(0, 4, 16)),
        sub_offsets=_field(Bits(0, 4, 16, bit=4)),
    ),
    _row(
        *("q3_k", 256, 110, _field(Bits(32, 2, 32), Bits(0, 1, 32, shift=2), low=-4)),
        scale=108,
        sub_block=16,
        sub_scales=_field(Bits(96, 4, 8), Bits(104, 2, 4, shift=4), low=-32),
    ),
    _row("q4_k", 256, 144, _field(Bits(16, 4, 32)), **_K_SCALES),
    _row("q5_k", 256, 176, _field(Bits(48, 4, 32), Bits(16, 1, 32, shift=4)), **_K_SCALES),
    _row(
        *("q6_k", 256, 210, _field(Bits(0, 4, 64), Bits(128, 2, 32, shift=4), low=-32)),
        scale=208,
        sub_block=16,
        sub_scales=_int8(192),
    ),
    _row("iq4_nl", 32, 18, _field(Bits(2, 4, 16)), table=_IQ4_TABLE),
    _row(
        *("iq4_xs", 256, 136, _field(Bits(8, 4, 16))),
        sub_scales=_field(Bits(4, 4), Bits(2, 2, shift=4), low=-32),
        table=_IQ4_TABLE,
    ),
)
BLOCK_TYPES = {row.name: row for row in _ROWS}


def stored_dtype(name: object) -> DType:
    """`dtypes.dtype`, for a caller that takes block types and nf4 too."""
    if isinstance(name, BlockType):
        return name
    spelling = str(name).strip().lower()
    return (
        dtypes.NF4
        if spelling == dtypes.NF4.name
        else BLOCK_TYPES.get(spelling) or dtypes.dtype(name)
    )
