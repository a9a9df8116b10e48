"""Where results go: a new array of the caller's own kind, or the `out` that the caller gave."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from narrowcast.dtypes import DType
from narrowcast.errors import Error
from narrowcast.jit.launcher import address_of
from narrowcast.jit.memory import CACHE_LINE
from narrowcast.layout import Shape
from narrowcast.operand.form import Form
from narrowcast.operand.operand import Operand
from narrowcast.tensor.pytorch import torch_allocator
from narrowcast.tensor.tensor import Tensor

# Under this many values, lining a result up with the cache costs more than it saves.
_ALIGNED_VALUES = 1 << 12


def check_output(out: Form, dtype: DType, shape: Shape) -> None:
    if out.dtype is not dtype:
        raise Error(f"out must have the result's type, {dtype}, but has {out.dtype}.")
    if out.shape != shape:
        raise Error(f"out must have the result's shape, {shape}, but has {out.shape}.")


def result_allocator(
    form: Form, gives_torch: bool, *, is_aligned: bool = False
) -> Callable[..., tuple[Any, Any]]:
    """What makes an uninitialised result of a dense form, and returns it and its buffer for a job.

    The result is a `Tensor` if the form is packed or has scales, which the allocator then takes.
    If it `is_aligned`, and not tiny, it starts on a cache line, so that no vector spans two.
    Tiny or not, the buffer of an aligned result is an address.
    """
    gives_address, is_aligned = is_aligned, is_aligned and form.size >= _ALIGNED_VALUES
    if form.scaling or form.is_packed:
        new_codes = Operand.allocator(form, CACHE_LINE if is_aligned else 1)
        wrap = _tensor_from_torch if gives_torch else Tensor
        return lambda scaling=None: (wrap(codes := new_codes(scaling)), codes.address)
    if gives_torch and (new_tensor := torch_allocator(form)):
        return lambda _=None: (tensor := new_tensor(), tensor.data_ptr())
    if not is_aligned:
        new = array_allocator(form)
        if gives_address:
            return lambda _=None: (array := new(), address_of(array))
        return lambda _=None: (array := new(), array)
    size, dtype = form.size * form.dtype.itemsize + CACHE_LINE, form.dtype.numpy
    strides = tuple(stride // 8 for stride in form.strides)

    def new_aligned(_: object = None) -> tuple[Any, int]:
        room = np.empty(size, np.uint8)
        start = -(address := address_of(room)) % CACHE_LINE
        return np.ndarray(form.shape, dtype, room, start, strides), address + start

    return new_aligned


def _tensor_from_torch(codes: Operand) -> Tensor:
    tensor = Tensor(codes)
    tensor.gives_torch = True
    return tensor


def array_allocator(form: Form) -> Callable[[], Any]:
    if form == Form.dense(form.dtype, form.shape):
        return functools.partial(np.empty, form.shape, form.dtype.numpy)
    strides = tuple(stride // 8 for stride in form.strides)
    new: Callable[..., Any] = np.ndarray
    return functools.partial(new, form.shape, form.dtype.numpy, None, 0, strides)
