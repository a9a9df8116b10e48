"""Any array that a caller may pass, as an `Operand`. What would lose meaning is refused by name."""

import mmap
import operator
import sys
from numbers import Integral
from typing import Any

import numpy as np

from narrowcast.dtypes import INT64, UINT64
from narrowcast.errors import Error
from narrowcast.layout import Shape
from narrowcast.operand.operand import Operand
from narrowcast.tensor.dlpack import dlpack_operand
from narrowcast.tensor.pytorch import is_torch, torch_operand


class HasOperand:
    """A narrowcast object that stands for an array."""

    operand: Operand


def as_operand(x: Any, name: str = "x", *, allows_grad: bool = False) -> Operand:
    """`name` is what the caller knows the argument as. A caller that copies it `allows_grad`."""
    if isinstance(x, HasOperand):
        return x.operand
    if is_torch(x):
        return torch_operand(x, name, allows_grad=allows_grad)
    if type(x) is not np.ndarray:
        _refuse_lossy(x, name)
        if hasattr(x, "__dlpack__") and not isinstance(x, np.ndarray):
            return _exported(x, name)
        x = _as_array(x, name)
    if x.dtype.kind == "c":
        raise Error(f"{name} is complex. Pass its .real and .imag parts one at a time.")
    if x.dtype.kind in "OSUT":
        if any("://" in str(each) for each in x.flat[:3]):  # It may hold a secret.
            raise Error(f"{name} must be an array, but is an address. Read that with load.")
        raise Error(
            f"{name} must hold floats, booleans or integers of at most 64 bits, "
            f"but holds {', '.join(map(repr, x.flat[:3].tolist())) or x.dtype!s:.80}."
        )
    return Operand.of(x)


def is_dask(x: object) -> bool:
    return hasattr(x, "__dask_graph__") and isinstance(
        x, getattr(sys.modules.get("dask.array"), "Array", ())
    )


def as_number(what: str, given: Any) -> float:
    """A whole number from -2^63 to 2^64 stays an exact `int`. Any other becomes a `float`."""
    if type(given) is float:
        return given
    try:
        whole = operator.index(given)
    except TypeError:
        is_real = hasattr(given, "__float__") and not isinstance(given, str | bytes)
        if is_real and not np.ndim(given) and not np.iscomplexobj(given):
            return float(given)
        raise Error(f"{what} must be a real number, but is {given!r:.80}.") from None
    if INT64.min <= whole <= UINT64.max + 1:
        return whole
    if whole.bit_length() > 1023:
        raise Error(f"{what} must be under 2^1023, but has {whole.bit_length():,} bits.")
    return float(whole)


def is_untyped(x: object) -> bool:
    """Whether `x` is a Python number or list, whose format the caller has not chosen."""
    return type(x) in (bool, int, float, list, tuple, range)


def check_broadcast(name: str, shape: Shape, whole: Shape) -> None:
    pairs = zip(reversed(shape), reversed(whole), strict=False)
    if len(shape) > len(whole) or any(size not in (1, full) for size, full in pairs):
        raise Error(f"{name} must broadcast to the shape {whole}, but has the shape {shape}.")


def _exported(x: Any, name: str) -> Operand:
    """DLPack fails on JAX's int4, and calls MLX's memory a device's, but NumPy reads both."""
    try:
        return dlpack_operand(x, name)
    except Error:
        if (array := _as_array(x, name)).dtype.hasobject:
            raise
    return as_operand(array, name)._replace(is_writable=False)  # It may be a copy.


def _refuse_lossy(x: object, name: str) -> None:
    if isinstance(x, bytes | bytearray | mmap.mmap):
        raise Error(
            f"{name} is untyped {type(x).__name__}. Give it a type and a shape with "
            "Tensor.from_bytes or np.frombuffer."
        )
    if isinstance(x, getattr(sys.modules.get("numpy.ma"), "MaskedArray", ())):
        raise Error(f"{name} is a masked array, whose mask would be lost. Use .filled(value).")
    if hasattr(x, "todense"):
        raise Error(f"{name} is a sparse array. Make it dense first.")
    if hasattr(x, "__cuda_array_interface__"):
        raise Error(f"{name} is on a GPU, but narrowcast works on the CPU. Copy it there first.")


def _as_array(x: Any, name: str) -> np.ndarray[Any, Any]:
    try:
        array = np.asarray(x)
    except (ValueError, TypeError, RuntimeError) as error:
        raise Error(f"{name} is not an array of numbers with rows of one length: {error}") from None
    # NumPy makes floats of a list with integers on both sides of 2^63, or beside floats.
    if is_untyped(x) and array.dtype == np.float64 and (abs(array) >= 2**53).any():
        items = np.asarray(x, object)
        if all(isinstance(item, Integral) and int(item) >= 0 for item in items.flat):
            return items.astype(np.uint64)
        for item in items.flat:
            if isinstance(item, Integral) and float(item) != int(item):
                raise Error(f"No one type holds {item} and the rest of {name}. Pass an array.")
    return array
