"""One layer of a .tflite model, with its own weights and scales, and a seeded input."""

import dataclasses
import math
from pathlib import Path
from typing import Any

import numpy as np

from narrowcast.advice import option
from narrowcast.commands.layers.networks import Kind, Layer, TransposedLayer
from narrowcast.commands.layers.samples import INPUT, LayerSample, check_size, draw
from narrowcast.convolution.requantization import Rule, sum_dtype
from narrowcast.dtypes import FLOAT32
from narrowcast.errors import Error
from narrowcast.files.formats.tflite import LiteModel, following_offsets, shape_of
from narrowcast.files.messages import about
from narrowcast.files.read_options import ReadOptions
from narrowcast.files.reader import open_input
from narrowcast.sampling import Uniform
from narrowcast.tensor import Tensor

# For each operator: its kind, its table of options, and the places of its input, weights and bias.
_OPERATORS: dict[str, tuple[Kind, str, tuple[int, int, int]]] = {
    "CONV_2D": ("conv", "Conv2DOptions", (0, 1, 2)),
    "DEPTHWISE_CONV_2D": ("depthwise", "DepthwiseConv2DOptions", (0, 1, 2)),
    "TRANSPOSE_CONV": ("transposed", "TransposeConvOptions", (2, 1, 3)),
    "FULLY_CONNECTED": ("linear", "FullyConnectedOptions", (0, 1, 2)),
}
_ACTIVATIONS = {"NONE": None, "RELU": "relu", "RELU6": "relu6", "RELU_N1_TO_1": (-1.0, 1.0)}
_WEIGHT_TYPES = {"FLOAT32": ("FLOAT32",), "INT8": ("INT8", "INT4"), "INT16": ("INT8", "INT4")}
_MOST_HALVINGS = 5


def sample_from_model(path: Path, number: int | None, seed: int, rule: Rule) -> LayerSample:
    """`number` counts all the operators of the first graph, from 0."""
    with about(path), following_offsets():
        if ".tflite" not in path.name.lower():
            raise Error(f"{option('model')} takes a .tflite file.")
        model = LiteModel(open_input(path, ReadOptions.of())[0])
        graph = model.root.Subgraphs(0)
        names = [_name(model, graph.Operators(at)) for at in range(graph.OperatorsLength())]
        layers = {at: name for at, name in enumerate(names) if name in _OPERATORS}
        if number is None or number not in layers:
            choices = ", ".join(f"{at} ({name})" for at, name in layers.items()) or "none"
            raise Error(f"{option('layer')} must be one of its layers with weights: {choices}.")
        with about(f"layer {number}"):
            return _LiteOperator(model, graph, number, layers[number]).sample(seed, rule)


def _name(model: LiteModel, operator: Any) -> str:
    code = model.root.OperatorCodes(operator.OpcodeIndex())
    return model.name_in("BuiltinOperator", max(code.BuiltinCode(), code.DeprecatedBuiltinCode()))


class _LiteOperator:
    def __init__(self, model: LiteModel, graph: Any, number: int, name: str) -> None:
        self._model, operator = model, graph.Operators(number)
        self._kind, table, places = _OPERATORS[name]
        inputs = [*operator.InputsAsNumpy().tolist(), -1]
        self._x, self._weight, self._bias = (
            graph.Tensors(inputs[place]) if inputs[place] >= 0 else None for place in places
        )
        self._output, self._options = graph.Tensors(operator.Outputs(0)), None
        if stored := operator.BuiltinOptions():
            self._options = getattr(model.schema, table)()
            self._options.Init(stored.Bytes, stored.Pos)

    def sample(self, seed: int, rule: Rule) -> LayerSample:
        self._check_types()
        dtype, weight = self._model.dtype_of(self._x), self._constant(self._weight, "weights")
        assert dtype is not None
        if weight.ndim != (2 if self._kind == "linear" else 4) or not weight.size:
            raise Error(f"its weights have the shape {weight.shape}, which is not known.")
        if self._kind == "linear":
            weight = weight[:, None, None]
        weight = weight.transpose((3, 0, 1, 2) if self._kind == "depthwise" else (0, 3, 1, 2))
        layer, epilogue = self._layer(weight.shape), {"activation": self._activation()}
        self._check_output(layer)
        check_size(layer, dtype)
        bias = np.zeros(weight.shape[0], (dtype if dtype.is_float else sum_dtype(dtype)).numpy)
        if self._bias is not None:
            bias = self._constant(self._bias, "bias").codes
        if dtype is FLOAT32:
            x = draw(seed, INPUT, layer.input_shape, dtype, Uniform(-1, 1))
            return LayerSample(layer, dtype, x, weight.codes, bias, epilogue)
        x = Tensor.from_codes(draw(seed, INPUT, layer.input_shape, dtype), **_scales(self._x))
        epilogue |= {f"output_{name}": value for name, value in _scales(self._output).items()}
        return _tamed(LayerSample(layer, dtype, x, weight, bias, epilogue | {"requantize": rule}))

    def _check_types(self) -> None:
        tensors: list[Any] = [self._x, self._weight, self._output]
        x, weight, output = (self._model.name_in("TensorType", each.Type()) for each in tensors)
        if weight not in _WEIGHT_TYPES.get(x, ()) or output != x:
            raise Error(
                f"it has {x} inputs, {weight} weights and {output} outputs. A case needs FLOAT32 "
                "throughout, or INT8 or INT16 with INT8 or INT4 weights."
            )
        if self._kind == "linear" and self._option("WeightsFormat"):
            raise Error("its weights are shuffled, which narrowcast does not undo.")

    def _option(self, name: str, default: int = 0) -> int:
        value: int = getattr(self._options, name, lambda: default)()
        return value

    def _constant(self, tensor: Any, role: str) -> Tensor:
        obstacle = self._model.obstacle(tensor) if self._model.span_of(tensor) else "is computed"
        if obstacle:
            raise Error(f"the tensor of its {role} {obstacle}.")
        return Tensor(self._model.constant(tensor).load())

    def _activation(self) -> Any:
        name = self._model.name_in(
            "ActivationFunctionType", self._option("FusedActivationFunction")
        )
        if name not in _ACTIVATIONS:
            raise Error(f"its activation is {name}, which is no clamp.")
        return _ACTIVATIONS[name]

    def _layer(self, weight_shape: Any) -> Layer:
        shape, depth = shape_of(self._x), weight_shape[1]
        if self._kind == "linear":
            return Layer("", (math.prod(shape) // depth, depth, 1, 1), weight_shape, kind="linear")
        batch, height, width, channels = shape
        return (TransposedLayer if self._kind == "transposed" else Layer)(
            "",
            (batch, channels, height, width),
            weight_shape,
            stride=(self._option("StrideH", 1), self._option("StrideW", 1)),
            padding="valid" if self._option("Padding") else "same",
            dilation=(self._option("DilationHFactor", 1), self._option("DilationWFactor", 1)),
            groups=channels // depth,
            kind=self._kind,
        )

    def _check_output(self, layer: Layer) -> None:
        """A model may leave the shape out. A fully connected layer may keep its input's axes."""
        stated, (batch, filters, *sizes) = shape_of(self._output), layer.output_shape
        found = (batch, *sizes, filters)
        is_same = (
            math.prod(stated) == math.prod(found) if self._kind == "linear" else stated == found
        )
        if stated and not is_same:
            raise Error(f"its output is {stated}, but its input and options give {found}.")


def _tamed(sample: LayerSample) -> LayerSample:
    """Noise over the whole range clamps most outputs, so it is drawn in toward the zero point."""
    layer, steps, x = sample.conv(), sample.requantization(), sample.x
    distances = x.codes.astype(np.int32) - x.zero_point
    inputs, counts = [], []
    for halvings in range(_MOST_HALVINGS + 1):
        codes = (distances >> halvings) + x.zero_point
        inputs.append(Tensor.from_codes(codes, x.dtype, scale=x.scale, zero_point=x.zero_point))
        outputs = layer(inputs[-1]).codes
        counts.append(np.count_nonzero((steps.low[0] < outputs) & (outputs < steps.high[0])))
    widest = np.argmax(np.array(counts) >= 0.75 * max(counts))
    return dataclasses.replace(sample, x=inputs[widest])


def _scales(tensor: Any) -> dict[str, Any]:
    scaling = tensor.Quantization()
    if not scaling or scaling.ScaleLength() != 1:
        raise Error("its input and its output must have one scale each.")
    zero_point = scaling.ZeroPoint(0) if scaling.ZeroPointLength() else 0
    return {"scale": np.float32(scaling.Scale(0)), "zero_point": zero_point}
