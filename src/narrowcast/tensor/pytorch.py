"""PyTorch tensors in and out. PyTorch is recognised if the caller has imported it."""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from narrowcast import dtypes
from narrowcast.dtypes import DType
from narrowcast.errors import Error
from narrowcast.jit.launcher import address_of
from narrowcast.operand.form import Form
from narrowcast.operand.operand import Operand

# From this size NumPy asks for huge pages. PyTorch does not, and is slower to fill.
HUGE_PAGE_BYTES = 4 << 20


def is_torch(x: object) -> bool:
    return "torch" in sys.modules and isinstance(x, getattr(sys.modules["torch"], "Tensor", ()))


def is_dtype(x: object) -> bool:
    return isinstance(x, getattr(sys.modules.get("torch"), "dtype", ()))


def torch_operand(x: Any, name: str, *, allows_grad: bool = False) -> Operand:
    signature, plain = admit_tensor(x, name, allows_grad)
    form = torch_form(*signature, name)
    (buffer,) = buffer_reader(form, name)(plain)
    if isinstance(buffer, int):
        return Operand(form, buffer, plain, is_writable=plain is x)
    return Operand(form, address_of(buffer), buffer, is_writable=False)


def pinned(operand: Operand) -> Operand:
    """An operand to keep. PyTorch will not resize a storage, and so free it, once NumPy has it."""
    if not is_torch(tensor := cast(Any, operand.owner)):
        return operand
    memory = tensor.new_empty(0, dtype=sys.modules["torch"].uint8).set_(tensor.untyped_storage())
    return operand._replace(owner=memory.numpy())


def admit_tensor(
    x: Any, name: str, allows_grad: bool = False
) -> tuple[tuple[Any, Sequence[int], Sequence[int]], Any]:
    """The type, shape and strides, with `x` or else a copy that has its lazy negation done."""
    torch = sys.modules["torch"]
    if torch._C._is_tracing() or (torch._C._len_torch_dispatch_stack() and _is_recording(torch)):
        raise Error(
            f"PyTorch is tracing, and cannot record what narrowcast does with {name}. "
            "Call narrowcast outside the traced function."
        )
    if not x.is_cpu:
        raise Error(f"{name} is on {x.device}, but narrowcast works on the CPU. Call .cpu() first.")
    kind = type(x)
    if kind is not torch.Tensor and kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise Error(f"{name} is a {kind.__name__}, which is not plain memory. Pass its data.")
    if x.requires_grad and not allows_grad and torch.is_grad_enabled():
        raise Error(
            f"{name} needs a gradient, which would be lost. Use .detach() or torch.no_grad()."
        )
    if torch.autograd.forward_ad._current_level >= 0 and not allows_grad and _has_tangent(torch, x):
        raise Error(f"{name} has a forward-mode gradient, which would be lost. Use .detach().")
    plain = x.resolve_neg() if x.is_neg() else x
    try:
        return (plain.dtype, plain.shape, plain.stride()), plain
    except RuntimeError:
        raise _no_memory(x, name) from None


def _has_tangent(torch: Any, x: Any) -> bool:
    return torch.autograd.forward_ad.unpack_dual(x).tangent is not None


def _is_recording(torch: Any) -> bool:
    """Whether `make_fx`, `export` or a fake mode is at work. Modes that only watch do no harm."""
    keys = torch._C._TorchDispatchModeKey
    return any(map(torch._C._get_dispatch_mode, (keys.PROXY, keys.FAKE, keys.FUNCTIONAL)))


def torch_form(torch_dtype: Any, shape: Sequence[int], steps: Sequence[int], name: str) -> Form:
    if torch_dtype.is_complex:
        raise Error(f"{name} is complex. Pass torch.view_as_real({name}) to work on its parts.")
    dtype = _dtype(torch_dtype)
    return Form(dtype, tuple(shape), tuple([8 * dtype.itemsize * step for step in steps]))


def buffer_reader(form: Form, name: str) -> Callable[[Any], tuple[Any]]:
    """What gives a job the memory of a tensor of this form, once it has seen that it is there.

    A view outlives its storage's memory when that is resized, as FSDP does between layers.
    """
    itemsize, reach = form.dtype.itemsize, form.extent()[1]

    def read(x: Any) -> tuple[Any]:
        try:
            address, start = x.data_ptr(), x.storage_offset() * itemsize
            if address != start and x.untyped_storage().nbytes() >= start + reach:
                return (address,)
        except RuntimeError:  # Sparse tensors, and those of vmap and grad, have no storage.
            pass
        if not reach:
            return (0,)
        if x._is_zerotensor():  # Autograd's way to say "all zeros", with no memory behind it.
            return (np.zeros(reach, np.uint8),)
        raise _no_memory(x, name)

    return read


def _no_memory(x: Any, name: str) -> Error:
    if x.layout is not sys.modules["torch"].strided or x.is_nested:
        return Error(f"{name} is a sparse or nested tensor. Make it dense first.")
    return Error(f"{name} has no memory of its own: it was freed, or is inside a transform.")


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
        template = torch.empty(0, dtype=dtype, device="cpu")
        return functools.partial(template.new_empty_strided, form.shape, steps)
    return lambda: (
        torch.from_numpy(np.empty(nbytes, np.uint8)).view(dtype).as_strided(form.shape, steps)
    )


@functools.cache
def _dtype(torch_dtype: object) -> DType:
    return dtypes.dtype(torch_dtype)
