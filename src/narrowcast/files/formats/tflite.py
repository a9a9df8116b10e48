"""TensorFlow Lite's models, read only: each constant tensor, under its scales.

The `tflite` package has the schema. The values stay in the file, in TensorFlow Lite's layouts.
"""

import contextlib
import struct
from collections.abc import Iterator
from typing import Any

import numpy as np

from narrowcast.dtypes import DTYPES, DType
from narrowcast.errors import Error
from narrowcast.files.arrays import DenseArray, checked_shape
from narrowcast.files.derived import under_scales
from narrowcast.files.formats import Backend
from narrowcast.files.io.input import Input
from narrowcast.files.messages import about, import_extra
from narrowcast.files.read_options import ReadOptions
from narrowcast.files.source import Source
from narrowcast.files.tensors import StoredTensor
from narrowcast.jit.launcher import address_of
from narrowcast.tensor.scales import Granularity


class LiteModel:
    """A model, and the package's accessors on it."""

    def __init__(self, file: Input) -> None:
        self.schema, self._file = import_extra("tflite", "tflite"), file
        if file.peek(4, 4) != b"TFL3":
            raise Error("a TensorFlow Lite model has TFL3 at byte 4, but this file does not.")
        self._bytes = file.map(0, file.size)
        self.root = self.schema.Model.GetRootAs(self._bytes.data)

    def name_in(self, enumeration: str, value: int) -> str:
        names = vars(getattr(self.schema, enumeration)).items()
        return next((name for name, each in names if each == value), f"number {value}")

    def dtype_of(self, tensor: Any) -> DType | None:
        return DTYPES.get(self.name_in("TensorType", tensor.Type()).lower())

    def span_of(self, tensor: Any) -> range:
        """Where a tensor's values lie in the file. It is empty unless the tensor is a constant."""
        if not 0 < tensor.Buffer() < self.root.BuffersLength():
            return range(0)
        buffer = self.root.Buffers(tensor.Buffer())
        if not buffer.DataLength():  # A large model keeps them after its flatbuffer.
            return range(buffer.Offset(), buffer.Offset() + buffer.Size())
        start = address_of(buffer.DataAsNumpy()) - address_of(self._bytes)
        return range(start, start + buffer.DataLength())

    def obstacle(self, tensor: Any) -> str | None:
        """Why a constant cannot be read, in words that follow its name."""
        if self.dtype_of(tensor) is None:
            kind = self.name_in("TensorType", tensor.Type())
            return f"has the type {kind}, which narrowcast lacks"
        if tensor.Quantization() and tensor.Quantization().DetailsType():
            return "has a custom or blockwise quantization"
        return "is sparse" if tensor.Sparsity() else None

    def constant(self, tensor: Any) -> StoredTensor:
        dtype, span = self.dtype_of(tensor), self.span_of(tensor)
        assert dtype is not None
        codes = DenseArray(shape_of(tensor), dtype, self._file, span.start)
        if codes.nbytes != len(span) or span.stop > self._file.size:
            raise Error(f"{codes} does not take the {len(span):,} bytes that it is given.")
        scaling = tensor.Quantization()
        if dtype.is_float or not (scaling and scaling.ScaleLength()):
            return StoredTensor(codes)
        scales = scaling.ScaleAsNumpy()
        points = scaling.ZeroPointAsNumpy() if scaling.ZeroPointLength() else np.zeros(1)
        # Older converters give a depthwise layer's bias the axis of its weights.
        axis = scaling.QuantizedDimension() if len(codes.shape) > 1 else 0
        if (points == points[0]).all():
            points = points[0]
        granularity = Granularity(axis) if len(scales) > 1 else Granularity()
        return under_scales(codes, granularity, scales.squeeze(), points)


def shape_of(tensor: Any) -> tuple[int, ...]:
    return checked_shape(tensor.ShapeAsNumpy().tolist() if tensor.ShapeLength() else [])


@contextlib.contextmanager
def following_offsets() -> Iterator[None]:
    """The package checks no offset, so a damaged file fails in many ways."""
    try:
        yield
    except Error:
        raise
    except (struct.error, AttributeError, IndexError, TypeError, ValueError):
        raise Error("an offset leads outside the model, so it is damaged or cut short.") from None


def read(file: Input, options: ReadOptions) -> Source:
    tensors, unread = dict[str, StoredTensor](), dict[str, str]()
    with following_offsets():
        model = LiteModel(file)
        for name, tensor in _constants(model):
            if obstacle := model.obstacle(tensor):
                unread[name] = obstacle
                continue
            with about(f"the tensor {name!r}"):
                tensors[name] = model.constant(tensor)
    return Source.of(file, tensors, unread=unread)


def _constants(model: LiteModel) -> Iterator[tuple[str, Any]]:
    """Names need not be unique. A repeated one gets its graph's number and its own."""
    buffers: dict[str, int] = {}
    for number in range(model.root.SubgraphsLength()):
        graph = model.root.Subgraphs(number)
        for index, tensor in enumerate(map(graph.Tensors, range(graph.TensorsLength()))):
            name = (tensor.Name() or b"").decode(errors="replace")
            if not model.span_of(tensor) or (number and buffers.get(name) == tensor.Buffer()):
                continue
            while not name or name in buffers:
                name += f"#{number}.{index}"
            buffers[name] = tensor.Buffer()
            yield name, tensor


BACKEND = Backend(read)
