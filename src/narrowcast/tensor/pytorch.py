"""PyTorch tensors in and out. PyTorch is recognised if the caller has imported it."""

import functools
import sys
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from narrowcast import dtypes
from narrowcast.dtypes import DType
from narrowcast.errors import Error
from narrowcast.operand.form import Form
from narrowcast.operand.operand import Operand

# From this size NumPy asks for huge pages. PyTorch does not, and is slower to fill.
HUGE_PAGE_BYTES = 4 << 20


def is_torch(x: object) -> bool:
    return isinstance(x, getattr(sys.modules.get("torch"), "Tensor", ()))


def torch_operand(x: Any, name: str, *, allows_grad: bool = False) -> Operand:
    torch = sys.modules["torch"]
    if not x.is_cpu:
        raise Error(f"{name} is on {x.device}, but narrowcast works on the CPU. Call .cpu() first.")
    if x.layout is not torch.strided or x.is_nested:
        raise Error(f"{name} is a sparse or nested tensor. Make it dense first.")
    if x.is_complex():
        raise Error(f"{name} is complex. Pass torch.view_as_real({name}) to work on its parts.")
    if type(x).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise Error(f"{name} is a {type(x).__name__}, which is not plain memory. Pass its data.")
    if x.requires_grad and not allows_grad and torch.is_grad_enabled():
        raise Error(
            f"{name} needs a gradient, which would be lost. Use .detach() or torch.no_grad()."
        )
    plain = x.resolve_neg()
    dtype = _dtype(x.dtype)
    form = Form(dtype, tuple(x.shape), tuple([8 * dtype.itemsize * s for s in plain.stride()]))
    if (
        _stored_bytes(plain) < plain.storage_offset() * dtype.itemsize + form.extent()[1]
        and form.size
    ):
        raise Error(f"{name} has no memory of its own: it was freed, or is inside a transform.")
    return Operand(form, plain.data_ptr(), plain, is_writable=plain is x)


def torch_signature(x: Any) -> Hashable:
    """All that `torch_operand` looks at, for a plain tensor. None for anything else."""
    torch = sys.modules.get("torch")
    if torch is None or type(x) is not torch.Tensor or x.requires_grad or x.is_neg():
        return None
    try:
        return (x.dtype, x.shape, x.stride(), x.is_cpu) if x.data_ptr() else None
    except RuntimeError:  # It is sparse or nested, and has no one address or no strides.
        return None


def _stored_bytes(x: Any) -> int:
    try:
        return int(x.untyped_storage().nbytes())
    except (RuntimeError, NotImplementedError):
        return 0


def mark_written(x: Any) -> None:
    """Let autograd notice that a tensor which it has saved is about to change."""
    sys.modules["torch"].autograd.graph.increment_version(x)


def torch_allocator(form: Form) -> Callable[[], Any] | None:
    """What makes an uninitialised tensor of a dense form, or None if PyTorch lacks the type."""
    torch = sys.modules["torch"]
    if form.dtype.is_packed or not hasattr(torch, form.dtype.name):
        return None
    dtype, steps = getattr(torch, form.dtype.name), [s // form.width for s in form.strides]
    nbytes = form.dtype.nbytes(form.size)
    if nbytes < HUGE_PAGE_BYTES:
        cpu = torch.device("cpu")
        return functools.partial(torch.empty_strided, form.shape, steps, dtype=dtype, device=cpu)
    return lambda: (
        torch.from_numpy(np.empty(nbytes, np.uint8)).view(dtype).as_strided(form.shape, steps)
    )


@functools.cache
def _dtype(torch_dtype: object) -> DType:
    return dtypes.dtype(torch_dtype)
