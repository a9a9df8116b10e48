"""The `Quantizer` of a block type. Every block stands alone, so it needs no earlier pass."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from narrowcast.block_types import BlockType
from narrowcast.codec.tally import Tally
from narrowcast.dtypes import BFLOAT16, FLOAT16, FLOAT32
from narrowcast.errors import Error
from narrowcast.layout import Shape, spell_index, unravel
from narrowcast.operand.chunk import Chunk
from narrowcast.operand.chunking import Chunks
from narrowcast.operand.form import Block, Form
from narrowcast.operand.operand import Operand
from narrowcast.operand.views import view
from narrowcast.quantization.blocks.kernel import EncodingPlan, plan_encoding, reach
from narrowcast.quantization.quantizer import Quantizer
from narrowcast.walk.transfer import copy, real_values

# Beside much larger weights, float32 sums would lose a column altogether, and its values with it.
_LEAST_WEIGHT = 2.0**-16


@dataclass(frozen=True)
class BlockQuantizer(Quantizer):
    """Its results are operands of a block type, which `walk.block_decoding.decoded` reads."""

    is_block_searched: bool = True
    block_weights: NDArray[np.float32] | None = None
    """From `balanced_weights`."""

    @property
    def dtype(self) -> BlockType:
        assert isinstance(self.recipe.codes, BlockType)
        return self.recipe.codes

    @property
    def grain(self) -> Block:
        return self.dtype.sides(len(self.shape))

    def __call__(self, source: Operand) -> Operand:
        destination = self.destination()
        tally = self.encode(source, destination)
        if tally.flushed == tally.nonzero > 0:
            raise Error(
                f"The float16 scales of {self.dtype} do not reach down to "
                f"{abs(real_values(source)).max():.2g}, the largest magnitude here, so all would "
                "be zero. Scale the data up, or use a type such as int8."
            )
        return destination

    def single_job(self, source: Form, destination: Form) -> None:
        return None

    def destination(self, order: Shape | None = None, chunk: Chunk | None = None) -> Operand:
        form = self.recipe.form(chunk.shape if chunk else self.shape)
        room = Operand.of(np.empty(self.dtype.nbytes(form.size), np.uint8))
        return room._replace(form=form)

    def attach(self, codes: Operand, chunk: Chunk | None = None) -> Operand:
        return codes

    def encode(self, source: Operand, destination: Operand, chunk: Chunk | None = None) -> Tally:
        counts, position = np.zeros(2, np.int64), chunk.position if chunk else 0
        for piece, values in _in_rows(source, self.grain):
            blocks = destination.address + self.dtype.nbytes(piece.position)
            first = (position + piece.position) // self.dtype.values
            weights = 0 if self.block_weights is None else self.block_weights
            if self._job(values.form)(values.address, blocks, counts, first, weights):
                raise self._out_of_reach(view(source, piece.ranges), position + piece.position)
        return Tally(flushed=int(counts[0]), nonzero=int(counts[1]))

    def _job(self, values: Form) -> Callable[..., int]:
        weights, width = self.block_weights, self.shape[-1]
        is_stack = weights is not None and weights.size > width
        sizes = values.size, width, math.prod(self.shape[-2:] if is_stack else self.shape)
        plan = EncodingPlan(*(size // self.dtype.values for size in sizes))
        return plan_encoding(
            self.dtype, values.dtype, plan, self.is_block_searched, weights is not None
        )

    def _out_of_reach(self, source: Operand, position: int) -> Error:
        values, limit = real_values(source).astype(np.float64).ravel(), reach(self.dtype)
        first = int((abs(values) <= limit).argmin())
        index = unravel(position + first, self.shape)
        found = f"{values[first]} (at index {spell_index(index)})"
        if not np.isfinite(values[first]):
            return Error(f"{self.dtype} cannot hold {found}. Replace such values first.")
        return Error(
            f"The float16 scales of {self.dtype} reach only to {limit:.3g}, but the data holds "
            f"{found}. Scale the data down, or use a type such as int8."
        )


def balanced_weights(weights: NDArray[Any], dtype: BlockType) -> NDArray[np.float32]:
    """Each block is fitted alone, so its largest weight can be 1. Zeros alone count as ones."""
    assert dtype.fields is not None
    blocks = weights.reshape(-1, dtype.values)
    largest = blocks.max(axis=1, keepdims=True)
    ratios = np.divide(blocks, largest, out=np.ones_like(blocks), where=largest > 0)
    sub_blocks = np.maximum(ratios, _LEAST_WEIGHT**2).reshape(-1, dtype.fields.sub_block)
    floors = _LEAST_WEIGHT * sub_blocks.max(axis=1, keepdims=True)
    return np.ascontiguousarray(np.maximum(sub_blocks, floors), np.float32)


def _in_rows(source: Operand, grain: Block) -> Iterator[tuple[Chunk, Operand]]:
    """Row-major floats that the kernel reads: the source itself, or else copies of its pieces."""
    is_dense = source.form == Form.dense(source.dtype, source.shape)
    if is_dense and source.dtype in (FLOAT32, BFLOAT16, FLOAT16):
        yield Chunk.of(source.shape), source
        return
    for piece in Chunks.of(source.shape, FLOAT32.bits, block=grain):
        yield piece, copy(view(source, piece.ranges), Form.dense(FLOAT32, piece.shape))
