"""Panels of narrow codes, which are decoded in registers.

A product with few rows takes as long as its weights take to come from memory, so they should come
as codes. Each 32-bit lane holds consecutive codes of one column, just as they lie in a `Tensor` of
outputs x inputs, so packing only has to transpose words. A weight is decoded to the very float32
that `dequantize` gives, before it is multiplied. Scaling a block's sum instead would save one
multiplication, but needs twice the registers, and a zero point would cancel digits.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from narrowcast.codec.decoder import code_type, decode
from narrowcast.dtypes import BINARY, FLOAT32, DType
from narrowcast.jit import F32, I64, U32, Pointer, Vector, constant, repeat
from narrowcast.jit.arithmetic import multiply_add
from narrowcast.jit.lanes import lane_numbers, look_up
from narrowcast.jit.memory import CACHE_LINE
from narrowcast.operand.form import Form, grid_shape
from narrowcast.operand.operand import Operand
from narrowcast.product.summation import CHUNK_WORDS
from narrowcast.product.tiles import RegisterTile, Sums
from narrowcast.walk.transfer import copy, real_dtype

_WORD_BITS = 32
# Under this, a float32 scale for each block would take more room than the codes save.
_SHORTEST_BLOCK = 8
# Enough to cover the wait for memory, and little of the first cache.
_FETCH_AHEAD_BYTES = 8192


@dataclass(frozen=True)
class CodedPanels:
    """A `PanelFormat`. A block is rows of code words, then any row of scales and of zero points."""

    dtype: DType
    bits: int
    """What one code takes up."""
    block_words: int
    """How many weights of a column are in a block."""
    factors: int
    """0, 1 for a scale, or 2 for a scale and a zero point."""
    has_offsets: bool = False
    """The second factor is added after scaling, as ggml does, and is not a zero point."""
    table: tuple[float, ...] = ()
    """The value of each code, if that is not the type's own."""

    @classmethod
    def of(cls, weight: Form) -> "CodedPanels | None":
        """The format for weights of outputs x inputs, if their type and blocks have one."""
        depth, scaling = weight.shape[1], weight.scaling
        if weight.width >= _WORD_BITS or _WORD_BITS % weight.width:
            return None
        shortest = max(_WORD_BITS // weight.width, _SHORTEST_BLOCK)
        if scaling is None:
            return None if depth % shortest else cls(weight.dtype, weight.width, shortest, 0)
        block = math.gcd(depth, min(scaling.block[1] or depth, depth), CHUNK_WORDS)
        if block < shortest or real_dtype(weight) is not FLOAT32:
            return None
        return cls(weight.dtype, weight.width, block, 2 if scaling.zero_point else 1)

    @property
    def plane_rows(self) -> tuple[int, ...]:
        """How many rows of a block the codes take, and each factor."""
        return self.block_words * self.bits // _WORD_BITS, *[1] * self.factors

    def block_bytes(self, tile: RegisterTile) -> int:
        return sum(self.plane_rows) * tile.row_bytes

    def factor_planes(self, weight: Operand) -> list[NDArray[Any]]:
        """The scales and zero points, as dense float32 arrays of outputs x blocks."""
        if (scaling := weight.scaling) is None:
            return []
        scales = _as_floats(scaling.scale)
        if scaling.global_scale:
            scales = scales * _as_floats(scaling.global_scale)
        planes = [scales, _as_floats(scaling.zero_point)] if scaling.zero_point else [scales]
        planes = [np.broadcast_to(each, grid_shape(weight.shape, scaling.block)) for each in planes]
        for axis, step in enumerate((1, self.block_words)):
            size = weight.shape[axis]
            if (side := scaling.block[axis] or size) != step:
                blocks = np.arange(0, size, step) // side
                planes = [plane.take(blocks, axis) for plane in planes]
        return [np.ascontiguousarray(plane) for plane in planes]

    def accumulate(
        self, tile: RegisterTile, sums: Sums, inputs: Sequence[Pointer], block: Pointer
    ) -> None:
        for index, weights in self.decoded(tile, block):
            tile.accumulate(sums, [row.view(F32) + index for row in inputs], weights)

    def decoded(self, tile: RegisterTile, block: Pointer) -> Iterator[tuple[Vector, list[Vector]]]:
        """In a kernel: for each index within a block, that weight of all the panel's columns."""
        code_rows, codes_a_word = self.plane_rows[0], _WORD_BITS // self.bits
        factors = [
            _fetched_row(tile, block + (code_rows + each) * tile.row_bytes)
            for each in range(self.factors)
        ]
        for row in repeat(constant(0, I64), code_rows):
            words = _fetched_row(tile, block + row * tile.row_bytes)
            for place in range(codes_a_word):
                # Signs fill a byte from the top, as NumPy's packed bits do.
                shift = place ^ 7 if self.dtype is BINARY else place * self.bits
                weights = [
                    self._scaled(self._value(word.view(U32) >> shift), *own)
                    for word, *own in zip(words, *factors, strict=True)
                ]
                yield row * codes_a_word + place, weights

    def _scaled(
        self, value: Vector, scale: Vector | None = None, shift: Vector | None = None
    ) -> Vector:
        if scale is None:
            return value
        if shift is None:
            return value * scale
        return multiply_add(value, scale, shift) if self.has_offsets else (value - shift) * scale

    def _value(self, words: Vector) -> Vector:
        """The value of each lane's lowest code."""
        if self.dtype is FLOAT32:
            return words.view(F32)
        if self.table:
            return look_up(constant(self.table, F32), words)
        entries, code = 1 << self.dtype.bits, code_type(self.dtype)
        # One register of values is one instruction. Two still beat taking a float apart.
        if entries <= words.lanes * (1 if self.dtype.is_integer else 2):
            every_code = lane_numbers(code, max(entries, words.lanes)) & (entries - 1)
            return look_up(decode(every_code, self.dtype).to(F32), words)
        return decode(words if self.dtype.is_integer else words.to(code), self.dtype).to(F32)


def _fetched_row(tile: RegisterTile, memory: Pointer) -> list[Vector]:
    """Load a row of words, and ask for one that will be wanted when memory has had time for it."""
    for line in range(0, tile.row_bytes, CACHE_LINE):
        (memory + _FETCH_AHEAD_BYTES + line).prefetch()
    return tile.load_row(memory)


def _as_floats(part: Operand) -> NDArray[Any]:
    is_plain = part.dtype is FLOAT32 and not part.form.is_swapped
    return (part if is_plain else copy(part, Form.dense(FLOAT32, part.shape))).to_numpy()
