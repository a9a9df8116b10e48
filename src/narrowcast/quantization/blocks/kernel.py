"""The kernel that encodes ggml's blocks: transpose them into lanes, choose, pack, and store.

Nothing crosses lanes in between, so a block's bytes depend neither on the vector width nor on its
neighbours.
"""

import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

from narrowcast.block_types import BlockType
from narrowcast.codec.blocks import BlockWriter
from narrowcast.codec.decoder import code_type, decode
from narrowcast.dtypes import FLOAT16, FLOAT32, DType
from narrowcast.jit import (
    F32,
    I32,
    I64,
    U8,
    U32,
    Job,
    Pointer,
    Variable,
    Vector,
    constant,
    loop,
    maximum,
    minimum,
    plan_cache,
    select,
    stack,
    target,
    task_kernel,
)
from narrowcast.jit.lanes import any_lane, fold, transpose
from narrowcast.jit.memory import first_lanes
from narrowcast.jit.records import Word, read
from narrowcast.quantization.blocks.scales import BlockScales, StackedVectors, half_codes, levels_of

_VALUES_A_TASK = 16 * 1024


class EncodingPlan(NamedTuple):
    blocks: Word
    row_blocks: Word
    matrix_blocks: Word
    """How many consecutive blocks share one row of weights."""


def reach(dtype: BlockType) -> float:
    """The largest magnitude that float16 scales serve, whatever else is in its block."""
    fields = dtype.fields
    assert fields is not None
    if fields.offset is not None:
        return FLOAT16.max * (fields.sub_offsets.high if fields.sub_offsets else 1)
    sub_scale = fields.sub_scales.high if fields.sub_scales else 1
    return FLOAT16.max * sub_scale * levels_of(fields).high


@plan_cache
def plan_encoding(
    dtype: BlockType, source: DType, plan: EncodingPlan, is_searched: bool, is_weighted: bool
) -> Callable[..., int]:
    """The job returns whether a value is NaN or past `reach`.

    It takes the values, room for their blocks, two counts to add to (values that became zero, and
    values that were not), the first block's number within the tensor, and any weights.
    """
    address = _encode_blocks.address(
        dtype=dtype, source=source, is_searched=is_searched, is_weighted=is_weighted
    )
    size = plan.blocks * dtype.values
    return Job(address, plan, -(-size // _VALUES_A_TASK), size * (1.5 if is_searched else 0.15)).run


@task_kernel
def _encode_blocks(
    parameters: Pointer,
    buffers: Pointer,
    task: Vector,
    thread: Vector,
    *,
    dtype: BlockType,
    source: DType,
    is_searched: bool,
    is_weighted: bool,
) -> Vector:
    plan, lanes = read(EncodingPlan, parameters), target().vector_bytes // F32.bytes
    inputs, outputs = buffers.pointer(0, code_type(source)), buffers.pointer(1)
    largest, flushed, nonzero = (Variable(constant(0, I32, lanes)) for _ in range(3))
    each_task = _VALUES_A_TASK // dtype.values
    for first in loop(task * each_task, minimum((task + 1) * each_task, plan.blocks), lanes):
        # Lanes past the end repeat the last block.
        numbers = [minimum(first + lane, plan.blocks - 1) for lane in range(lanes)]
        values = _transposed([inputs + n * dtype.values for n in numbers], source, dtype.values)
        for row in loop(dtype.values):  # As integers, NaN is the largest magnitude of all.
            largest.value = maximum(largest.value, abs(values[row]).view(I32))
        weights = None
        if is_weighted:
            starts = [_weights_of(buffers, plan, n, dtype.values) for n in numbers]
            weights = _transposed(starts, FLOAT32, dtype.values)
        scales = BlockScales(dtype, values, weights, is_searched)
        codes = StackedVectors(stack(I32, dtype.values * lanes), lanes)
        is_new = first_lanes(minimum(plan.blocks - first, lanes), lanes)
        for total, count in zip((flushed, nonzero), scales.encode(codes), strict=True):
            total.value += select(is_new, count, 0)
        blocks = [outputs + n * dtype.block_bytes for n in numbers]
        _store(_packed(dtype, scales, codes), blocks, dtype.block_bytes)
    for place, total in enumerate((flushed, nonzero)):
        (buffers.pointer(2, I64) + place).atomic("add", fold(total.value, operator.add).to(I64))
    return any_lane(~(largest.value.view(F32) <= reach(dtype)))


def _weights_of(buffers: Pointer, plan: EncodingPlan, number: Vector, values: int) -> Pointer:
    number += buffers.view(I64)[3]
    place: Vector = number // plan.matrix_blocks * plan.row_blocks + number % plan.row_blocks
    return buffers.pointer(4, U32) + place * values


def _transposed(starts: Sequence[Pointer], dtype: DType, count: int) -> StackedVectors:
    """Row i holds value i from each of the `starts`, as float32."""
    lanes = len(starts)
    rows = StackedVectors.empty(count, lanes)
    for column in loop(0, count, lanes):
        square = [decode((start + column).load(lanes), dtype) for start in starts]
        for step, row in enumerate(transpose(square)):
            rows[column + step] = row
    return rows


def _packed(dtype: BlockType, scales: BlockScales, codes: StackedVectors) -> list[Vector]:
    """The words of each lane's block."""
    fields, block = dtype.fields, BlockWriter(dtype.block_bytes, codes.lanes)
    assert fields is not None
    block.put_field(fields.codes, dtype.values, codes.__getitem__)
    block.put_half(fields.scale, half_codes(scales.scale))
    if fields.offset is not None:
        block.put_half(fields.offset, half_codes(scales.offset))
    if fields.sub_scales:
        block.put_field(fields.sub_scales, scales.count, lambda i: scales.sub_scales[i].to(I32))
    if fields.sub_offsets:
        block.put_field(fields.sub_offsets, scales.count, lambda i: scales.sub_offsets[i].to(I32))
    return block.words


def _store(words: list[Vector], blocks: Sequence[Pointer], block_bytes: int) -> None:
    lanes = len(blocks)
    padded = words + words[-1:] * (-len(words) % lanes)
    for first in range(0, len(words), lanes):
        count = min(4 * lanes, block_bytes - 4 * first)
        for block, row in zip(blocks, transpose(padded[first : first + lanes]), strict=True):
            (block + 4 * first).store(row.view(U8)[:count])
