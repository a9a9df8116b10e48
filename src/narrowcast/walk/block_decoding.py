"""ggml's blocks to real values. Every operation that has no kernel for blocks starts from these."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from narrowcast.block_types import BlockType
from narrowcast.codec.blocks import SPAN, BlockReader
from narrowcast.codec.decoder import code_type
from narrowcast.codec.encoder import encode
from narrowcast.dtypes import FLOAT32, UINT8, DType
from narrowcast.jit import U32, Job, Pointer, Vector, loop, minimum, plan_cache, select, task_kernel
from narrowcast.jit.arithmetic import clamp
from narrowcast.jit.records import Word, read
from narrowcast.operand.form import Form
from narrowcast.operand.operand import Operand

_VALUES_A_TASK = 32 * 1024


class DecodingPlan(NamedTuple):
    blocks: Word


def block_bytes(codes: Operand) -> NDArray[np.uint8]:
    """An operand of a block type as bytes. The last two axes are a row's blocks and their bytes."""
    dtype = codes.dtype
    assert isinstance(dtype, BlockType)
    shape = (*codes.shape[:-1], codes.shape[-1] // dtype.values, dtype.block_bytes)
    return codes._replace(form=Form.dense(UINT8, shape)).to_numpy()


def decoded(codes: Operand, room: Operand | None = None) -> Operand:
    """Blocks as float32, in `room` or new memory. An operand of any other type comes back as is."""
    dtype = codes.dtype
    if not isinstance(dtype, BlockType):
        return codes
    values = room or Operand.empty(Form.dense(FLOAT32, codes.shape))
    if dtype.decoder is None:
        plan_decoding(dtype, codes.form.size, FLOAT32).run(codes.address, values.address)
    elif codes.form.size:
        blocks = block_bytes(codes).reshape(-1, dtype.block_bytes)
        values.to_numpy()[...] = dtype.decoder(blocks).reshape(codes.shape)
    return values


@plan_cache
def plan_decoding(dtype: BlockType, size: int, destination: DType, saturates: bool = False) -> Job:
    """The job takes blocks, and room for `size` floats. If it `saturates`, none overflows."""
    address = _decode_blocks.address(dtype=dtype, destination=destination, saturates=saturates)
    plan = DecodingPlan(size // dtype.values)
    return Job(address, plan, -(-size // _VALUES_A_TASK), 0.08 * size)


@task_kernel
def _decode_blocks(
    parameters: Pointer,
    buffers: Pointer,
    task: Vector,
    thread: Vector,
    *,
    dtype: BlockType,
    destination: DType,
    saturates: bool,
) -> None:
    assert dtype.fields is not None
    blocks, values = buffers.pointer(0), buffers.pointer(1, code_type(destination))
    each_task, count = _VALUES_A_TASK // dtype.values, read(DecodingPlan, parameters).blocks
    for index in loop(task * each_task, minimum((task + 1) * each_task, count)):
        block = BlockReader(blocks + index * dtype.block_bytes, dtype.fields, dtype.values)
        for first in range(0, dtype.values, SPAN):
            real = block.real(first)
            if saturates:
                real = select(real.is_finite(), clamp(real, destination.min, destination.max), real)
            codes = real.view(U32) if destination is FLOAT32 else encode(real, destination).codes
            (values + (index * dtype.values + first)).store(codes)
