"""ONNX models, read only: each constant tensor, under the scales that its operator gives it.

The `onnx` package parses the file, which is held in memory. External data stays in its files.
"""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from narrowcast.dtypes import DTYPES, DType
from narrowcast.errors import Error
from narrowcast.files.arrays import DenseArray, Spec, StoredArray, checked_shape
from narrowcast.files.derived import MemoryArray, under_scales
from narrowcast.files.formats import Backend
from narrowcast.files.io.input import Input, InputFile
from narrowcast.files.io.scratch import over
from narrowcast.files.messages import about, import_extra
from narrowcast.files.read_options import ReadOptions
from narrowcast.files.source import Source
from narrowcast.files.tensors import StoredTensor
from narrowcast.operand.operand import Operand
from narrowcast.tensor.scales import Granularity
from narrowcast.walk.transfer import real_values

_LARGEST_MODEL = 2**31  # Protobuf's limit.
# ONNX Runtime's quantizer stores X as X_quantized, X_scale and X_zero_point.
_QUANTIZED = "_quantized"
# Operators whose inputs are codes, packed or scaled in a way of their own.
_UNKNOWN_SCALING = ("MatMulNBits", "MatMulBnb4", "GatherBlockQuantized", "QMoE")


class _Scaled(NamedTuple):
    """The names of a tensor's parts. Its scale is the product of `scales`."""

    codes: str
    scales: tuple[str, ...]
    zero_point: str
    axis: int
    block: int = 0


def read(file: Input, options: ReadOptions) -> Source:
    onnx = import_extra("onnx", "onnx")
    graphs = list(_graphs(_parse(onnx, file).graph))
    nodes = [node for graph in graphs for node in graph.node]
    _check_names(graphs, nodes)
    unread = {
        sparse.values.name: "is sparse" for graph in graphs for sparse in graph.sparse_initializer
    }
    for node in nodes:
        if node.op_type in _UNKNOWN_SCALING and len(node.input) > 1:
            codes = node.input[node.op_type != "GatherBlockQuantized"]
            unread[codes] = f"is quantized for {node.op_type}, which narrowcast does not decode"
    arrays: dict[str, StoredArray] = {}
    for name, tensor in _constants(graphs):
        while name in arrays:  # Two branches may each have their own.
            name += "'"
        if (dtype := _dtype(onnx, tensor)) is None:
            unread[name] = "has a type that narrowcast lacks"
        elif name not in unread:
            with about(f"the tensor {name!r}"):
                arrays[name] = _array(onnx, tensor, dtype, file)
    external = {each.file.path for each in arrays.values() if isinstance(each, DenseArray)}
    source = Source.of(file, _with_scales(arrays, nodes), unread=unread)
    return source.also_reading(*sorted(external))


def _parse(onnx: Any, file: Input) -> Any:
    if file.size_up_to(_LARGEST_MODEL) >= _LARGEST_MODEL:
        raise Error("an ONNX file must be under 2 GiB, with the rest as external data.")
    try:
        model = onnx.load_model_from_string(file.peek(0, file.size))
    except import_extra("google.protobuf.message", "onnx").DecodeError:
        model = None
    if model is None or not model.HasField("graph"):
        raise Error("this is no ONNX model, or it is damaged or cut short.")
    return model


def _check_names(graphs: list[Any], nodes: list[Any]) -> None:
    """Protobuf gives bytes for a string that is not UTF-8."""
    names = [text for node in nodes for text in (node.op_type, *node.input)]
    for name, tensor in _constants(graphs):
        names += [name, *(each.value for each in tensor.external_data)]
    for name in names:
        if isinstance(name, bytes):
            raise Error(f"the name {name[:40]!r} is not UTF-8, so the model is damaged.")


def _graphs(graph: Any) -> Iterator[Any]:
    yield graph
    for attribute in (each for node in graph.node for each in node.attribute):
        for inner in [attribute.g] if attribute.HasField("g") else attribute.graphs:
            yield from _graphs(inner)


def _constants(graphs: list[Any]) -> Iterator[tuple[str, Any]]:
    for graph in graphs:
        yield from ((tensor.name, tensor) for tensor in graph.initializer)
        for node in graph.node:
            if node.op_type == "Constant" and node.output:
                yield from ((node.output[0], a.t) for a in node.attribute if a.HasField("t"))


def _dtype(onnx: Any, tensor: Any) -> DType | None:
    if tensor.data_type not in onnx.helper.get_all_tensor_dtypes():
        return None
    return DTYPES.get(onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).name)


def _array(onnx: Any, tensor: Any, dtype: DType, file: Input) -> StoredArray:
    spec = Spec(checked_shape(list(tensor.dims)), dtype)
    if tensor.data_location == tensor.EXTERNAL:
        return _external({each.key: each.value for each in tensor.external_data}, spec, file)
    if not tensor.HasField("raw_data"):
        try:
            return MemoryArray(spec.shape, dtype, Operand.of(onnx.numpy_helper.to_array(tensor)))
        except ValueError:
            raise Error(f"it is {spec}, but has another number of values.") from None
    data = np.frombuffer(tensor.raw_data, np.uint8)
    if len(data) != spec.nbytes:
        raise Error(f"{spec} does not take the {len(data):,} bytes that it is given.")
    return MemoryArray(spec.shape, dtype, over(data, dtype, spec.shape))


def _external(fields: Mapping[str, str], spec: Spec, model: Input) -> StoredArray:
    if not isinstance(model, InputFile):
        raise Error("its values are in another file, so the model must be a plain local file.")
    location, folder = fields.get("location", ""), model.path.parent.resolve()
    if "\0" in location or not Path(folder, location).resolve().is_relative_to(folder):
        raise Error(f"its values are in {location!r}, which is outside the model's folder.")
    offset, length = fields.get("offset", "0"), fields.get("length", str(spec.nbytes))
    file = InputFile(model.path.parent / location)
    is_sound = offset.isdecimal() and len(offset) < 20 and length == str(spec.nbytes)
    if not is_sound or int(offset) + spec.nbytes > file.size:
        raise Error(f"{location!r} does not hold its {spec.nbytes:,} bytes where the model says.")
    return DenseArray(spec.shape, spec.dtype, file, int(offset))


def _with_scales(arrays: Mapping[str, StoredArray], nodes: list[Any]) -> dict[str, StoredTensor]:
    """Scales and zero points become parts of their tensor, which gets its float model's name."""
    scaled, parts = dict[str, StoredTensor](), set[str]()
    for use in (use for node in nodes for use in _scaled_inputs(node)):
        names = [*use.scales, *filter(None, [use.zero_point])]
        if use.codes not in scaled and all(name in arrays for name in (use.codes, *names)):
            with about(f"the tensor {use.codes!r}"):
                scaled[use.codes] = _scaled(use, arrays)
            parts.update(names)
    tensors = {}
    for name, array in arrays.items():
        if name in scaled:
            plain = name.removesuffix(_QUANTIZED)
            tensors[name if plain in arrays else plain] = scaled[name]
        elif name not in parts:
            tensors[name] = StoredTensor(array)
    return tensors


def _scaled_inputs(node: Any) -> Iterator[_Scaled]:
    inputs = [*node.input, *[""] * 9]
    numbers = {each.name: each.i for each in node.attribute}
    if node.op_type == "DequantizeLinear":
        axis, block = numbers.get("axis", 1), numbers.get("block_size", 0)
        yield _Scaled(inputs[0], (inputs[1],), inputs[2], axis, block)
    elif node.op_type in ("QLinearConv", "QLinearMatMul"):
        yield _Scaled(inputs[3], (inputs[4],), inputs[5], 0 if "Conv" in node.op_type else -1)
        yield _Scaled(inputs[8], (inputs[1], inputs[4]), "", 0)
    elif node.op_type == "QGemm":
        yield _Scaled(inputs[3], (inputs[4],), inputs[5], 0 if numbers.get("transB") else -1)
        if all(each.f == 1 for each in node.attribute if each.name == "alpha"):
            yield _Scaled(inputs[6], (inputs[1], inputs[4]), "", 0)
    else:
        axis = 0 if "Conv" in node.op_type else -1
        for stem in (each.removesuffix(_QUANTIZED) for each in inputs if each.endswith(_QUANTIZED)):
            yield _Scaled(stem + _QUANTIZED, (f"{stem}_scale",), f"{stem}_zero_point", axis)


def _scaled(use: _Scaled, arrays: Mapping[str, StoredArray]) -> StoredTensor:
    def values(name: str) -> Any:
        found = real_values(arrays[name].load())
        return found.reshape(()) if found.size == 1 else found

    scale = values(use.scales[0])
    if len(use.scales) > 1:
        if scale.ndim:
            raise Error("the input of its layer must have one scale.")
        scale = scale * values(use.scales[1])
    granularity = Granularity(use.axis, use.block or None) if scale.ndim else Granularity()
    points = values(use.zero_point) if use.zero_point else 0
    return under_scales(arrays[use.codes], granularity, scale, points)


BACKEND = Backend(read)
