"""PyTorch tensors in and out. PyTorch is recognised if the caller has imported it."""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from narrowcast import dtypes
from narrowcast.dtypes import FLOAT32, INT8, UINT8, DType
from narrowcast.errors import Error
from narrowcast.jit.launcher import address_of
from narrowcast.operand.form import Form
from narrowcast.operand.operand import Operand

# From this size NumPy asks for huge pages. PyTorch does not, and is slower to fill.
HUGE_PAGE_BYTES = 4 << 20
_KNOWN_CLASSES = 64

Signature = tuple[Any, Sequence[int], Sequence[int]]
Admit = Callable[[Any, str, bool, bool], tuple[Signature, Any]]


def is_torch(x: object) -> bool:
    return admitters[type(x)] is not None


def is_dtype(x: object) -> bool:
    return isinstance(x, getattr(sys.modules.get("torch"), "dtype", ()))


def torch_operand(x: Any, name: str, *, allows_grad: bool = False) -> Operand:
    signature, plain = cast(Admit, admitters[type(x)])(x, name, allows_grad, False)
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


def _make_admitter(kind: type) -> Admit | None:
    """The checks that every call makes on a tensor of this class. None if it is not PyTorch's.

    They return its type, shape and strides, and the tensor with any lazy negation done.
    If it `is_written`, autograd is told, in case it has saved the tensor.
    """
    torch: Any = sys.modules.get("torch")
    if not issubclass(kind, getattr(torch, "Tensor", ())):
        return None
    is_plain = cast(Any, kind).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
    is_tracing, count_modes = torch._C._is_tracing, torch._C._len_torch_dispatch_stack
    forward_ad, mark_changed = torch.autograd.forward_ad, torch._C._increment_version
    marks_several = torch.__version__ >= (2, 5)

    def admit(x: Any, name: str, allows_grad: bool, is_written: bool) -> tuple[Signature, Any]:
        if is_tracing() or (count_modes() and _is_recording(torch)):
            raise Error(
                f"PyTorch is tracing, and cannot record what narrowcast does with {name}. "
                "Call narrowcast outside the traced function."
            )
        if not (is_plain and x.is_cpu):
            raise _no_memory(x, name)
        if (x.requires_grad or forward_ad._current_level >= 0) and not allows_grad:
            _refuse_gradient(torch, x, name)
        plain = x.resolve_neg() if x.is_neg() else x
        if is_written:
            mark_changed((plain,) if marks_several else plain)
        try:
            return (plain.dtype, plain.shape, plain.stride()), plain
        except RuntimeError:
            raise _no_memory(x, name) from None

    return admit


class _Admitters(dict[type, Admit | None]):
    def __missing__(self, kind: type) -> Admit | None:
        if len(self) >= _KNOWN_CLASSES:
            self.clear()
        return self.setdefault(kind, _make_admitter(kind))


admitters = _Admitters()


def _refuse_gradient(torch: Any, x: Any, name: str) -> None:
    if x.requires_grad and torch.is_grad_enabled():
        raise Error(
            f"{name} needs a gradient, which would be lost. Use .detach() or torch.no_grad()."
        )
    if torch.autograd.forward_ad.unpack_dual(x).tangent is not None:
        raise Error(f"{name} has a forward-mode gradient, which would be lost. Use .detach().")


def _is_recording(torch: Any) -> bool:
    """Whether `make_fx`, `export` or a fake mode is at work. Modes that only watch do no harm."""
    keys = torch._C._TorchDispatchModeKey
    return any(map(torch._C._get_dispatch_mode, (keys.PROXY, keys.FAKE, keys.FUNCTIONAL)))


def torch_form(torch_dtype: Any, shape: Sequence[int], steps: Sequence[int], name: str) -> Form:
    if torch_dtype.is_complex:
        raise Error(f"{name} is complex. Pass torch.view_as_real({name}) to work on its parts.")
    dtype = _dtype(torch_dtype)
    return Form(dtype, tuple(shape), tuple([8 * dtype.itemsize * step for step in steps]))


def buffer_reader(form: Form, name: str, is_written: bool = False) -> Callable[[Any], tuple[Any]]:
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
            if is_written:
                raise Error(f"{name} is read-only. Write into a copy of it.")
            return (np.zeros(reach, np.uint8),)
        raise _no_memory(x, name)

    return read


def _no_memory(x: Any, name: str) -> Error:
    if not x.is_cpu:
        return Error(
            f"{name} is on {x.device}, but narrowcast works on the CPU. Call .cpu() first."
        )
    if type(x).__torch_dispatch__ is not sys.modules["torch"].Tensor.__torch_dispatch__:
        return Error(f"{name} is a {type(x).__name__}, which is not plain memory. Pass its data.")
    if x.layout is not sys.modules["torch"].strided or x.is_nested:
        return Error(f"{name} is a sparse or nested tensor. Make it dense first.")
    return Error(f"{name} has no memory of its own: it was freed, or is inside a transform.")


def to_torch(array: NDArray[Any]) -> Any:
    """A tensor that shares an array, or a copy where PyTorch could not share it safely.

    Codes of a type that PyTorch lacks, such as int4, come in one that holds each exactly.
    """
    import torch

    dtype = dtypes.dtype(array.dtype)
    if dtype.is_packed or not hasattr(torch, dtype.name):
        dtype = FLOAT32 if dtype.is_float else INT8 if dtype.is_signed else UINT8
    is_plain = array.dtype == dtype.numpy and min(array.strides, default=0) >= 0
    if not (is_plain and array.flags.writeable and array.flags.aligned):
        array = array.astype(dtype.numpy)
    if dtype.in_numpy:
        return torch.from_numpy(array)
    return torch.from_numpy(array.view(f"i{dtype.itemsize}")).view(getattr(torch, dtype.name))


def straight_through(x: Any, values: Any) -> Any:
    """`values`, through which a gradient passes to `x` unchanged."""
    return _straight_through().apply(x, [values])


@functools.cache
def _straight_through() -> Any:
    function: Any = sys.modules["torch"].autograd.Function

    class StraightThrough(function):  # type: ignore[misc]
        """The values come in a list, since autograd would take a returned argument for a view."""

        forward = staticmethod(lambda context, x, values: values[0])
        backward = staticmethod(lambda context, gradient: (gradient, None))
        jvp = staticmethod(lambda context, tangent, _: tangent)

    return StraightThrough


def torch_allocator(form: Form) -> Callable[[], Any] | None:
    """What makes an uninitialised tensor of a dense form, or None if PyTorch lacks the type."""
    torch = sys.modules["torch"]
    if form.dtype.is_packed or not hasattr(torch, form.dtype.name):
        return None
    dtype, steps = getattr(torch, form.dtype.name), tuple(s // form.width for s in form.strides)
    if (nbytes := form.dtype.nbytes(form.size)) < HUGE_PAGE_BYTES:
        # What torch.compile's own code calls. It takes a third of the time of `empty_strided`.
        if new := getattr(torch._C._dynamo.guards, "_empty_strided_cpu", None):
            return functools.partial(new, form.shape, steps, dtype)
        return functools.partial(torch.empty_strided, form.shape, steps, dtype=dtype, device="cpu")
    return lambda: (
        torch.from_numpy(np.empty(nbytes, np.uint8)).view(dtype).as_strided(form.shape, steps)
    )


@functools.cache
def _dtype(torch_dtype: object) -> DType:
    return dtypes.dtype(torch_dtype)
