"""ggml's blocks as coded panels. The codes are put in order, and the scales multiplied out.

A block scatters the bits of a code, and of a sub-block's scale, over several places. Gathering them
once lets every type share the one inner loop. The price is a float32 for each scale and offset, and
codes of 3, 5 or 6 bits that take 4 or 8.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from narrowcast.block_types import BlockFields, BlockType
from narrowcast.codec.blocks import SPAN, BlockReader, read_field
from narrowcast.dtypes import DTYPES
from narrowcast.jit import F32, U8, Job, Pointer, Vector, loop, task_kernel
from narrowcast.jit.records import Word, read
from narrowcast.linear.coded import CodedPanels
from narrowcast.linear.gemm import MOST_DEPTH
from narrowcast.linear.weights import PackedWeights
from narrowcast.operand.operand import Operand
from narrowcast.tensor.block_tensor import BlockTensor


def stays_packed(x: object, summed: int) -> bool:
    """Whether it is a matrix whose blocks run along the axis that is summed."""
    if not (isinstance(x, BlockTensor) and x.dtype.fields and x.ndim == 2):
        return False
    return x.axis == summed and x.size > 0 and x.shape[summed] <= MOST_DEPTH


def pack_blocks(blocks: Operand) -> PackedWeights:
    """`blocks` is outputs x inputs."""
    dtype, (columns, depth) = blocks.dtype, blocks.shape
    assert isinstance(dtype, BlockType)
    assert dtype.fields
    coded = _format(dtype.fields)
    planes: list[NDArray[Any]] = [
        np.empty((columns, depth // coded.block_words * rows), np.float32)
        for rows in coded.plane_rows
    ]
    plan, address = _BlockRows(depth // dtype.values), _gather_row.address(dtype=dtype)
    Job(address, plan, columns, nanoseconds=0.05 * blocks.form.size).run(blocks.address, *planes)
    return PackedWeights.of_planes(coded, planes)


def _format(fields: BlockFields) -> CodedPanels:
    bits = 1 << (fields.codes.bits - 1).bit_length()
    dtype = DTYPES[f"{'int' if fields.codes.low else 'uint'}{bits}"]
    factors = 1 if fields.offset is None else 2
    return CodedPanels(dtype, bits, fields.sub_block, factors, has_offsets=True, table=fields.table)


class _BlockRows(NamedTuple):
    row_blocks: Word


@task_kernel
def _gather_row(
    parameters: Pointer, buffers: Pointer, row: Vector, _: Vector, *, dtype: BlockType
) -> None:
    """The buffers are the blocks, and room for the codes, the scales and any offsets."""
    fields, row_blocks = dtype.fields, read(_BlockRows, parameters).row_blocks
    assert fields
    bits = _format(fields).bits
    codes_a_byte, sub_blocks = 8 // bits, dtype.values // fields.sub_block
    for index in loop(row * row_blocks, (row + 1) * row_blocks):
        block = buffers.pointer(0) + index * dtype.block_bytes
        for first in range(0, dtype.values, SPAN):
            codes = read_field(block, fields.codes, range(first, first + SPAN)) & (1 << bits) - 1
            places = [codes[at::codes_a_byte] << at * bits for at in range(codes_a_byte)]
            start = (index * dtype.values + first) // codes_a_byte
            (buffers.pointer(1) + start).store(sum(places[1:], places[0]).to(U8))
        reader = BlockReader(block, fields, dtype.values)
        for buffer, factors in enumerate((reader.scales, reader.offsets), 2):
            if factors is not None:
                (buffers.pointer(buffer, F32) + index * sub_blocks).store(factors)
