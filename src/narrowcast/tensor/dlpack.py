"""Reading a DLPack capsule. NumPy's own reader knows neither bfloat16 nor the narrower types."""

import ctypes
from typing import Any

from narrowcast.dtypes import DTYPES, DType
from narrowcast.errors import Error
from narrowcast.layout import dense_strides
from narrowcast.operand.form import Form
from narrowcast.operand.operand import Operand

_CPU_DEVICES = (1, 3)  # Plain memory, and memory that CUDA has pinned.
_READ_ONLY, _IS_COPIED, _IS_PADDED = 1, 2, 4
_COMPLEX = 5
_TYPES = {(dtype.dlpack, dtype.bits): dtype for dtype in DTYPES.values()}


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("context", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _DLTensor),
    )


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_address = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def dlpack_operand(exporter: Any, name: str) -> Operand:
    """The capsule is kept unconsumed as the owner, so that its own destructor frees the tensor."""
    capsule = _export(exporter, name)
    kind = _capsule_name(capsule)
    address = _capsule_address(capsule, kind)
    if kind == b"dltensor_versioned":
        versioned = _Versioned.from_address(address)
        tensor, flags = versioned.tensor, versioned.flags
    else:
        # The old protocol cannot say whether the memory may be written.
        tensor, flags = _DLTensor.from_address(address), _READ_ONLY
    dtype, shape = _dtype(tensor, name), tuple(tensor.shape[: tensor.ndim])
    form = Form.dense(dtype, shape, packs=not flags & _IS_PADDED)
    steps = tensor.strides[: tensor.ndim] if tensor.strides else dense_strides(shape)
    form = form._replace(strides=tuple(form.width * step for step in steps))
    is_writable = not flags & (_READ_ONLY | _IS_COPIED)
    return Operand(form, tensor.data + tensor.byte_offset, capsule, is_writable)


def _export(exporter: Any, name: str) -> object:
    try:
        if exporter.__dlpack_device__()[0] not in _CPU_DEVICES:
            raise BufferError("it is on a GPU or another device, so copy it to the CPU first")
        try:
            return exporter.__dlpack__(max_version=(1, 1))
        except TypeError:  # The protocol asks for this second try, for exporters before 1.0.
            return exporter.__dlpack__()
    except Exception as error:  # Each library has errors of its own.
        raise Error(f"{name} cannot be read through DLPack: {error}.") from None


def _dtype(tensor: _DLTensor, name: str) -> DType:
    if (tensor.code, tensor.bits) not in _TYPES or tensor.lanes != 1:
        fields = f"of DLPack type {tensor.code}, with {tensor.lanes} x {tensor.bits} bits"
        kind = "complex" if tensor.code == _COMPLEX else fields
        raise Error(f"{name} is {kind}, which narrowcast has no type for.")
    return _TYPES[tensor.code, tensor.bits]
