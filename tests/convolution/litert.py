"""Random quantized layers in TensorFlow Lite's own layouts, run by LiteRT and by narrowcast."""

from dataclasses import dataclass

import numpy as np
import pytest

import narrowcast as nc

# For each kind of layer: its options' table, its operator, and its weight's axes in our order.
KINDS = {
    "conv": ("Conv2D", "CONV_2D", (0, 3, 1, 2)),
    "depthwise": ("DepthwiseConv2D", "DEPTHWISE_CONV_2D", (3, 0, 1, 2)),
    "transposed": ("TransposeConv", "TRANSPOSE_CONV", (3, 0, 1, 2)),
    "linear": ("FullyConnected", "FULLY_CONNECTED", (0, 1)),
}


@dataclass
class LiteLayer:
    """`scales` are the input's, the weights' and the output's, and `zeros` the first and last."""

    kind: str
    x: np.ndarray
    weight: np.ndarray
    bias: np.ndarray
    scales: list
    zeros: list
    activation: str | None
    stride: list
    dilation: list
    padding: str

    @classmethod
    def random(cls, seed, kind, dtype="int8", bias_dtype="int32"):
        rng, limits = np.random.default_rng(seed), np.iinfo(dtype)
        channels, filters = rng.integers(1, 40, 2)
        kernel, size = rng.integers(1, 5 if kind == "transposed" else 4, 2), rng.integers(5, 14, 2)
        if kind == "depthwise":
            filters = channels * rng.integers(1, 3)
        shapes = {"depthwise": (1, *kernel, filters), "linear": (filters, channels)}
        weight = rng.integers(-127, 128, shapes.get(kind, (filters, *kernel, channels)), np.int8)
        shape = (50, channels) if kind == "linear" else (2, *size, channels)
        x = rng.integers(limits.min, limits.max + 1, shape, dtype)
        scales = [rng.uniform(0.01, 0.1), rng.uniform(0.001, 0.003, filters if seed % 3 else 1)]
        scales.append(scales[0] * 0.2 * np.sqrt(weight.size / filters))
        # Powers of two make ties, on which the rules differ.
        scales = [np.float32(2 ** np.rint(np.log2(n)) if seed % 4 == 0 else n) for n in scales]
        return cls(
            kind,
            x,
            weight,
            rng.integers(-80 * limits.max, 80 * limits.max, filters, bias_dtype),
            scales,
            (rng.integers(-128, 128, 2) * (dtype == "int8")).tolist(),
            [None, None, None, "relu", "relu6"][seed % 5],
            rng.integers(1, 4, 2).tolist(),
            rng.integers(1, 3, 2).tolist(),
            ["same", "valid"][seed % 2],
        )

    def ours(self, rule):
        x = nc.Tensor.from_codes(self.x, scale=self.scales[0], zero_point=self.zeros[0])
        weight = nc.Tensor.from_codes(
            self.weight.transpose(KINDS[self.kind][2]),
            scale=np.resize(self.scales[1], len(self.bias)),
            axis=int(self.kind == "transposed"),
        )
        options = {"output_scale": self.scales[2], "output_zero_point": self.zeros[1]}
        options |= {"requantize": rule, "activation": self.activation}
        if self.kind == "linear":
            return nc.Linear(weight, self.bias, **options)(x).codes
        options |= {"stride": self.stride, "padding": self.padding, "channel_axis": -1}
        if self.kind == "transposed":
            return nc.conv_transpose(x, weight, self.bias, **options).codes
        groups = self.x.shape[-1] if self.kind == "depthwise" else 1
        return nc.conv(x, weight, self.bias, dilation=self.dilation, groups=groups, **options).codes

    def theirs(self, output_shape, resolver="BUILTIN_REF"):
        litert = pytest.importorskip("ai_edge_litert.interpreter")
        interpreter = litert.Interpreter(
            model_content=self.model(output_shape),
            experimental_op_resolver_type=getattr(litert.OpResolverType, resolver),
        )
        interpreter.allocate_tensors()
        interpreter.set_tensor(0, self.x)
        interpreter.invoke()
        return interpreter.get_tensor(3)

    def model(self, output_shape):
        import flatbuffers
        from ai_edge_litert import schema_py_generated as schema

        model, graph, operator = schema.ModelT(), schema.SubGraphT(), schema.OperatorT()
        model.version, model.subgraphs, model.buffers = 3, [graph], [schema.BufferT()]
        graph.tensors, graph.operators, graph.inputs, graph.outputs = [], [operator], [0], [3]

        def add_tensor(values, scales=(), zero=0, axis=0, is_constant=True):
            tensor, scaling = schema.TensorT(), schema.QuantizationParametersT()
            scaling.scale, scaling.zeroPoint = np.ravel(scales), [zero] * np.size(scales)
            scaling.quantizedDimension = axis
            tensor.shape, tensor.quantization = list(values.shape), scaling
            tensor.type = getattr(schema.TensorType, values.dtype.name.upper())
            if is_constant:
                tensor.buffer = len(model.buffers)
                model.buffers.append(schema.BufferT())
                model.buffers[-1].data = np.frombuffer(values.tobytes(), np.uint8)
            graph.tensors.append(tensor)

        add_tensor(self.x, self.scales[0], self.zeros[0], is_constant=False)
        add_tensor(self.weight, self.scales[1], axis=3 * (self.kind == "depthwise"))
        add_tensor(self.bias, self.scales[0] * self.scales[1])
        result = np.empty(output_shape, self.x.dtype)
        add_tensor(result, self.scales[2], self.zeros[1], is_constant=False)
        add_tensor(np.int32(output_shape))

        table, code, _ = KINDS[self.kind]
        operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{table}Options")
        operator.builtinOptions = self._options(schema, getattr(schema, f"{table}OptionsT")())
        operator.inputs = [4, 1, 0, 2] if self.kind == "transposed" else [0, 1, 2]
        operator.outputs, model.operatorCodes = [3], [kind := schema.OperatorCodeT()]
        kind.builtinCode = kind.deprecatedBuiltinCode = getattr(schema.BuiltinOperator, code)
        kind.version, builder = 3, flatbuffers.Builder()
        builder.Finish(model.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def _options(self, schema, options):
        """Each table writes only the fields that it has."""
        options.padding = getattr(schema.Padding, self.padding.upper())
        options.strideH, options.strideW = self.stride
        options.dilationHFactor, options.dilationWFactor = self.dilation
        options.depthMultiplier = len(self.bias) // self.x.shape[-1]
        options.quantizedBiasType = getattr(schema.TensorType, self.bias.dtype.name.upper())
        activation = str(self.activation).upper()
        options.fusedActivationFunction = getattr(schema.ActivationFunctionType, activation)
        return options
