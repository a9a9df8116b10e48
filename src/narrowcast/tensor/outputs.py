"""Where results go: a new array of the caller's own kind, or the `out` that the caller gave."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from narrowcast.dtypes import DType
from narrowcast.errors import Error
from narrowcast.jit.launcher import address_of
from narrowcast.jit.memory import CACHE_LINE
from narrowcast.layout import Shape
from narrowcast.operand.form import Form, Scaling
from narrowcast.operand.operand import Operand
from narrowcast.tensor.inputs import as_operand, is_untyped
from narrowcast.tensor.pytorch import is_torch, mark_written, torch_allocator
from narrowcast.tensor.tensor import Tensor


def as_destination(
    out: Any, name: str = "out", *, dtype: DType | None = None, shape: Shape | None = None
) -> Operand:
    """An array that is about to be written, which must have any `dtype` and `shape` given."""
    # What NumPy can only ask for values, such as a Dask array, hands over a copy of them.
    is_shared = isinstance(out, np.ndarray | Tensor) or hasattr(out, "__dlpack__")
    if is_untyped(out) or (hasattr(out, "__array__") and not is_shared):
        raise Error(
            f"{name} must be an array in memory to write into, but is a {type(out).__name__}."
        )
    destination = as_operand(out, name)
    destination.check_writable(name)
    check_output(destination.form, dtype, shape, name)
    if is_torch(out):
        mark_written(out)
    return destination


def check_output(form: Form, dtype: DType | None, shape: Shape | None, name: str = "out") -> None:
    if dtype is not None and form.dtype is not dtype:
        raise Error(f"{name} must have the result's type, {dtype}, but has {form.dtype}.")
    if shape is not None and form.shape != shape:
        raise Error(f"{name} must have the result's shape, {shape}, but has {form.shape}.")


def new_array(
    like: object, dtype: DType, shape: Shape, order: Sequence[int] | None = None
) -> tuple[Any, Operand]:
    """An uninitialised result of the kind that `like` calls for, and its operand."""
    gives_torch = is_torch(like)
    result, _ = result_allocator(Form.dense(dtype, shape, order, packs=gives_torch), gives_torch)()
    return result, as_operand(result)


def result_allocator(
    form: Form, gives_torch: bool, *, is_aligned: bool = False
) -> Callable[..., tuple[Any, Any]]:
    """What makes an uninitialised result of a dense form, and returns it and its buffer for a job.

    The result is a `Tensor` if the form is packed or has scales, which the allocator then takes.
    If it `is_aligned` it starts on a cache line, so that no vector spans two.
    """
    if form.scaling or form.is_packed:
        return _tensor_allocator(form, CACHE_LINE if is_aligned else 1)
    if gives_torch and (new_tensor := torch_allocator(form)):
        return lambda _=None: (tensor := new_tensor(), tensor.data_ptr())
    if not is_aligned:
        new = array_allocator(form)
        return lambda _=None: (array := new(), array)
    size, dtype = form.size * form.dtype.itemsize + CACHE_LINE, form.dtype.numpy
    strides = tuple(stride // 8 for stride in form.strides)

    def new_aligned(_: object = None) -> tuple[Any, int]:
        room = np.empty(size, np.uint8)
        start = -(address := address_of(room)) % CACHE_LINE
        return np.ndarray(form.shape, dtype, room, start, strides), address + start

    return new_aligned


def _tensor_allocator(form: Form, alignment: int) -> Callable[..., tuple[Tensor, int]]:
    nbytes = form.dtype.nbytes(form.size)

    def new_tensor(scaling: Scaling[Operand] | None = None) -> tuple[Tensor, int]:
        room = np.empty(nbytes + alignment, np.uint8)
        start = -(address := address_of(room)) % alignment
        if form.is_packed:
            room[start + nbytes - 1] = 0  # No kernel writes the spare bits of the last byte.
        return Tensor(Operand(form, address + start, room, True, scaling)), address + start

    return new_tensor


def array_allocator(form: Form) -> Callable[[], Any]:
    if form == Form.dense(form.dtype, form.shape):
        return functools.partial(np.empty, form.shape, form.dtype.numpy)
    strides = tuple(stride // 8 for stride in form.strides)
    new: Callable[..., Any] = np.ndarray
    return functools.partial(new, form.shape, form.dtype.numpy, None, 0, strides)
