"""How a `Tensor` keeps its codes, packed below 8 bits, and how it gives them out."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from narrowcast.block_types import BlockType, stored_dtype
from narrowcast.codec.tally import RefusedValueError
from narrowcast.dtypes import BINARY, BOOL, DType
from narrowcast.errors import Error
from narrowcast.layout import (
    ShapeLike,
    as_shape,
    spell_index,
)
from narrowcast.operand.form import Form
from narrowcast.operand.operand import Operand
from narrowcast.operand.regrouping import has_rows_of_bytes, rows_at
from narrowcast.operand.views import view
from narrowcast.walk.transfer import copy, transfer
from narrowcast.walk.transfer_kernel import Rules

_EXACT = Rules(overflow="raise", is_exact=True)


def packed_form(dtype: object, shape: ShapeLike) -> Form:
    form = Form.dense(stored_dtype(dtype), as_shape(shape), packs=True)
    if isinstance(form.dtype, BlockType):
        form.dtype.check_shape(form.shape)
    return form


def as_stored(codes: Operand, dtype: DType) -> Operand:
    """Codes as a `Tensor` keeps them: of `dtype`, packed, and a whole number of codes apart."""
    form = Form.dense(dtype, codes.shape, codes.form.order, packs=True)
    is_even = all(stride % form.width == 0 for stride in codes.form.strides)
    if codes.form._replace(strides=form.strides, phase=0) == form and is_even:
        return codes
    if dtype is BINARY and codes.dtype is not BINARY:
        bits = as_stored(codes, BOOL)
        codes = Operand.of((bits.to_numpy() != 0).view(np.uint8).reshape(codes.shape), BINARY)
    stored = Operand.empty(form)
    try:
        transfer(codes, stored, _EXACT, is_fresh=True)
    except RefusedValueError as refused:
        raise Error(
            f"Codes must be values of {dtype}, but that at index {spell_index(refused.index)} is "
            f"{refused.value!r}. To round real values, use cast or quantize."
        ) from None
    return stored


def packed_copy(operand: Operand) -> Operand:
    """The codes alone, in row-major order."""
    return copy(operand.scaled(None), Form.dense(operand.dtype, operand.shape, packs=True))


def packed_bytes(operand: Operand) -> bytes:
    return np.asarray(packed_copy(operand).owner).tobytes()


def packed_rows(operand: Operand) -> NDArray[np.uint8]:
    """Each run along the last axis is padded to whole bytes."""
    dtype, (*rows, width) = operand.dtype, operand.shape or (1,)
    shape = (*rows, dtype.nbytes(width))
    if dtype.nbits(width) % 8 == 0 or not rows:
        return np.frombuffer(bytearray(packed_bytes(operand)), np.uint8).reshape(shape)
    # Eight codes of any width are whole bytes.
    wider = Form.dense(dtype, (*rows, width + -width % 8), packs=True)
    memory = np.zeros((*rows, dtype.nbytes(wider.shape[-1])), np.uint8)
    place = view(Operand.of(memory)._replace(form=wider), list(map(range, operand.shape)))
    transfer(operand.scaled(None), place)
    return np.ascontiguousarray(memory[..., : shape[-1]])


def code_array(operand: Operand) -> NDArray[Any]:
    codes = operand.scaled(None)
    if codes.form.is_packed:
        unpacked = Form.dense(codes.dtype, codes.shape, codes.form.order)
        codes = copy(codes, unpacked)._replace(is_writable=False)
    return codes.to_numpy().view(codes.dtype.numpy)


def gathered_rows(codes: Operand, ids: NDArray[np.intp]) -> Operand:
    """A copy of some rows, with their scales."""
    if not has_rows_of_bytes(codes.form):
        codes = copy(codes.scaled(None), Form.dense(codes.dtype, codes.shape)).scaled(codes.scaling)
    rows = rows_at(codes, ids)
    is_as_stored = rows.form.is_packed == rows.dtype.is_packed
    return rows if is_as_stored else packed_copy(rows).scaled(rows.scaling)
