"""PyTorch tensors in and out. PyTorch is recognised if the caller has imported it."""

import functools
import sys
from collections.abc import Callable, Hashable, Sequence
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
    return "torch" in sys.modules and isinstance(x, getattr(sys.modules["torch"], "Tensor", ()))


def is_dtype(x: object) -> bool:
    return isinstance(x, getattr(sys.modules.get("torch"), "dtype", ()))


def torch_operand(x: Any, name: str, *, allows_grad: bool = False) -> Operand:
    plain = plain_tensor(x, name, allows_grad)
    form = torch_form(plain.dtype, plain.shape, plain.stride(), name)
    (address,) = buffer_reader(form, name)(plain)
    return Operand(form, address, plain, is_writable=plain is x)


def plain_tensor(x: Any, name: str, allows_grad: bool = False) -> Any:
    """`x`, or a copy if its memory does not hold its values. Every call makes these checks."""
    torch = sys.modules["torch"]
    if torch._C._is_tracing() or (torch._C._len_torch_dispatch_stack() and _is_recording(torch)):
        raise Error(
            f"PyTorch is tracing, and cannot record what narrowcast does with {name}. "
            "Call narrowcast outside the traced function."
        )
    if not x.is_cpu:
        raise Error(f"{name} is on {x.device}, but narrowcast works on the CPU. Call .cpu() first.")
    if x.layout is not torch.strided or x.is_nested:
        raise Error(f"{name} is a sparse or nested tensor. Make it dense first.")
    kind = type(x)
    if kind is not torch.Tensor and kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise Error(f"{name} is a {kind.__name__}, which is not plain memory. Pass its data.")
    if x.requires_grad and not allows_grad and torch.is_grad_enabled():
        raise Error(
            f"{name} needs a gradient, which would be lost. Use .detach() or torch.no_grad()."
        )
    if x._is_zerotensor():
        return torch.zeros(x.shape, dtype=x.dtype, device="cpu")
    return x.resolve_neg() if x.is_neg() else x


def _is_recording(torch: Any) -> bool:
    """Whether `make_fx`, `export` or a fake mode is at work. Modes that only watch do no harm."""
    keys = torch._C._TorchDispatchModeKey
    return any(map(torch._C._get_dispatch_mode, (keys.PROXY, keys.FAKE, keys.FUNCTIONAL)))


def torch_form(torch_dtype: Any, shape: Sequence[int], steps: Sequence[int], name: str) -> Form:
    if torch_dtype.is_complex:
        raise Error(f"{name} is complex. Pass torch.view_as_real({name}) to work on its parts.")
    dtype = _dtype(torch_dtype)
    return Form(dtype, tuple(shape), tuple([8 * dtype.itemsize * step for step in steps]))


def buffer_reader(form: Form, name: str) -> Callable[[Any], tuple[int]]:
    """What gives the address of a tensor of this form, once it has seen that the memory is there.

    A view outlives its storage's memory when that is resized, as FSDP does between layers.
    """
    itemsize, reach = form.dtype.itemsize, form.extent()[1]

    def read(x: Any) -> tuple[int]:
        try:
            address = x.data_ptr()
            if address and x.untyped_storage().nbytes() >= x.storage_offset() * itemsize + reach:
                return (address,)
        except RuntimeError:  # The tensors of vmap and grad have no storage.
            pass
        if reach:
            raise Error(f"{name} has no memory of its own: it was freed, or is inside a transform.")
        return (0,)

    return read


def torch_signature(x: Any) -> Hashable:
    """All that `torch_operand` looks at, for a plain tensor. None for anything else."""
    torch = sys.modules.get("torch")
    if torch is None or type(x) is not torch.Tensor or x.requires_grad or x.is_neg():
        return None
    try:
        return (x.dtype, x.shape, x.stride(), x.is_cpu) if x.data_ptr() else None
    except RuntimeError:  # It is sparse or nested, and has no one address or no strides.
        return None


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
