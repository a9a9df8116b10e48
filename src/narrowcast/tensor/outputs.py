"""Where results go: a new array of the caller's own kind, or the `out` that the caller gave."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from narrowcast.dtypes import DType
from narrowcast.errors import Error
from narrowcast.layout import Shape
from narrowcast.operand.form import Form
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
    if dtype is not None and destination.dtype is not dtype:
        raise Error(f"{name} must have the result's type, {dtype}, but has {destination.dtype}.")
    if shape is not None and destination.shape != shape:
        raise Error(f"{name} must have the result's shape, {shape}, but has {destination.shape}.")
    if is_torch(out):
        mark_written(out)
    return destination


def new_array(
    like: object, dtype: DType, shape: Shape, order: Sequence[int] | None = None
) -> tuple[Any, Operand]:
    """An uninitialised result of the kind that `like` calls for, and its operand."""
    result = allocator(like, Form.dense(dtype, shape, order))()
    return result, as_operand(result)


def allocator(like: object, form: Form) -> Callable[[], Any]:
    """PyTorch in gives PyTorch out (a `Tensor` for a type that it lacks). Else NumPy."""
    if not is_torch(like):
        if form == Form.dense(form.dtype, form.shape):
            return functools.partial(np.empty, form.shape, form.dtype.numpy)
        strides = tuple(stride // 8 for stride in form.strides)
        new: Callable[..., Any] = np.ndarray
        return functools.partial(new, form.shape, form.dtype.numpy, None, 0, strides)
    packed = Form.dense(form.dtype, form.shape, form.order, packs=True)
    return torch_allocator(form) or (lambda: Tensor(Operand.empty(packed)))
