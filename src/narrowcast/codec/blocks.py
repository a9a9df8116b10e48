"""Reading and writing the fields of ggml's blocks. Both follow the one layout in `block_types`."""

import functools
import operator
from collections.abc import Callable

from narrowcast.block_types import Bits, BlockFields, Field
from narrowcast.codec.decoder import decode
from narrowcast.dtypes import FLOAT16
from narrowcast.jit import F32, I8, I32, MASK, U8, U16, U32, Pointer, Vector, constant, select
from narrowcast.jit.arithmetic import multiply_add
from narrowcast.jit.lanes import look_up_bytes

SPAN = 16
"""Values that are decoded at once. In every type they share a scale, and a run of bytes."""


class BlockReader:
    """One block, whose values are decoded in registers. Every product in it is exact."""

    def __init__(self, block: Pointer, fields: BlockFields, values: int) -> None:
        self._block, self._fields = block.view(U8), fields
        sub_blocks = range(values // fields.sub_block)
        self.scales = self._half(fields.scale)
        """A float32 lane for each sub-block, as in `offsets`."""
        self.offsets = None if fields.offset is None else self._half(fields.offset)
        if fields.sub_scales:
            self.scales *= read_field(self._block, fields.sub_scales, sub_blocks).to(F32)
        if fields.sub_offsets and self.offsets is not None:
            sub_offsets = read_field(self._block, fields.sub_offsets, sub_blocks).to(F32)
            self.offsets = -(self.offsets * sub_offsets)

    def levels(self, first: int) -> Vector:
        """`SPAN` unscaled values as I32, from a multiple of `SPAN` on."""
        codes = read_field(self._block, self._fields.codes, range(first, first + SPAN))
        if table := self._fields.table:
            return look_up_bytes(constant(table, I8), codes.to(U8)).to(I32)
        return codes

    def real(self, first: int) -> Vector:
        """`SPAN` real values as F32, from a multiple of `SPAN` on."""
        levels, sub_block = self.levels(first).to(F32), first // self._fields.sub_block
        if self.offsets is None:
            return levels * self.scales[sub_block]
        return multiply_add(levels, self.scales[sub_block], self.offsets[sub_block])

    def _half(self, byte: int) -> Vector:
        # Four lanes convert in one instruction, where one lane may be left to a library.
        return decode((self._block + byte).view(U16).load().broadcast(4), FLOAT16)[0]


def read_field(block: Pointer, field: Field, items: range) -> Vector:
    """The items of one block, an I32 lane for each."""
    if field.is_twos_complement:
        return (block + field.pieces[0].place(items.start)[0]).view(I8).load(len(items)).to(I32)
    pieces = (_read_bits(block, piece, items) for piece in field.pieces)
    stored: Vector = functools.reduce(operator.or_, pieces)
    return stored.view(I32) + field.low


def _read_bits(block: Pointer, piece: Bits, items: range) -> Vector:
    """The piece's bits, in their place within each item. Items that it does not cover get 0."""
    covered = [min(max(item, piece.items.start), piece.items.stop - 1) for item in items]
    places, bits = ([piece.place(item)[part] for item in covered] for part in (0, 1))
    data = (block + min(places)).load(max(places) - min(places) + 1)
    if piece.width == piece.run == 1:
        return select(data.view(MASK), constant(1 << piece.shift, U32), 0)
    spread = data[[place - min(places) for place in places]].to(U32)
    masks = [(item in piece.items) * ((1 << piece.width) - 1) for item in items]
    return (spread >> constant(bits, U32) & constant(masks, U32)) << piece.shift


class BlockWriter:
    """Builds one block in each lane, as 32-bit words."""

    def __init__(self, block_bytes: int, lanes: int) -> None:
        self.words = [constant(0, U32, lanes)] * -(-block_bytes // 4)

    def put_half(self, byte: int, codes: Vector) -> None:
        self.words[byte // 4] |= codes.to(U32) << 8 * (byte % 4)

    def put_field(self, field: Field, count: int, item: Callable[[int], Vector]) -> None:
        """`item(i)` gives item i of every lane's block, as I32."""
        for index in range(count):
            stored = (item(index) - (0 if field.is_twos_complement else field.low)).view(U32)
            for piece in field.pieces:
                if index in piece.items:
                    byte, bit = piece.place(index)
                    bits = stored >> piece.shift & (1 << piece.width) - 1
                    self.words[byte // 4] |= bits << 8 * (byte % 4) + bit
