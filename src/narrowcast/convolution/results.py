"""Where a convolution's result goes: new memory of the caller's kind, or the caller's `out`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from narrowcast.errors import Error
from narrowcast.jit.launcher import address_of
from narrowcast.jit.memory import CACHE_LINE
from narrowcast.operand.form import Form, Scaling
from narrowcast.operand.operand import Operand
from narrowcast.tensor import Tensor, as_destination
from narrowcast.tensor.pytorch import torch_allocator
from narrowcast.walk.transfer import real_values

Allocate = Callable[[Scaling[Operand] | None], tuple[Any, int]]
"""Takes the result's scales, and returns a new result and its address."""


def allocator(form: Form, is_torch: bool) -> Allocate:
    """Results start on a cache line, so that neither this layer's vectors nor the next one's
    span two. That is worth a third of the time of a depthwise layer."""
    size = form.dtype.nbytes(form.size) + CACHE_LINE
    new_room = np.zeros if form.is_packed else np.empty

    def new_quantized(scaling: Scaling[Operand] | None) -> tuple[Any, int]:
        room = new_room(size, np.uint8)
        address = -(-address_of(room) // CACHE_LINE) * CACHE_LINE
        return Tensor(Operand(form, address, room, True, scaling)), address

    if form.scaling:
        return new_quantized
    if is_torch and (new_tensor := torch_allocator(form)):
        return lambda _: (tensor := new_tensor(), tensor.data_ptr())
    dtype, strides = form.dtype.numpy, tuple(stride // 8 for stride in form.strides)

    def new_array(_: object) -> tuple[Any, int]:
        room = new_room(size, np.uint8)
        start = -(address := address_of(room)) % CACHE_LINE
        return np.ndarray(form.shape, dtype, room, start, strides), address + start

    return new_array


def as_result(out: Any, form: Form, scaling: Scaling[Operand] | None) -> Operand:
    """The codes of `out`: a plain array, or a `Tensor` that has the result's own scales."""
    destination = as_destination(out, dtype=form.dtype, shape=form.shape)
    if destination.scaling is None:
        return destination
    if destination.scaling is not scaling and not _is_same(destination.scaling, scaling):
        given = Tensor(destination)
        raise Error(
            "out must have the result's scale and zero point, or be a plain array, but has the "
            f"scale {given.scale} and the zero point {given.zero_point}."
        )
    return destination.scaled(None)


def _is_same(given: Scaling[Operand], wanted: Scaling[Operand] | None) -> bool:
    def values(scaling: Scaling[Operand]) -> list[Any]:
        parts = zip(scaling[1:], (1, 0, 1), strict=True)
        return [real_values(part) if part else default for part, default in parts]

    if wanted is None or given.block != wanted.block:
        return False
    return all(np.all(a == b) for a, b in zip(values(given), values(wanted), strict=True))
