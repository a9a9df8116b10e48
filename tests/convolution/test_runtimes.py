"""ONNX's node tests, and the very bytes of ONNX Runtime."""

from dataclasses import dataclass

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper

import narrowcast as nc
from tests.convolution.oracle import convolve
from tests.support.onnx_cases import node_cases

LAYERS = 300


def onnx_options(attributes, rank):
    pads = attributes.get("pads", [0] * 2 * rank)
    return {
        "stride": attributes.get("strides", 1),
        "padding": "same" if "auto_pad" in attributes else np.reshape(pads, (2, rank)).T,
        "dilation": attributes.get("dilations", 1),
        "groups": attributes.get("group", 1),
    }


def scaled(codes, scale, zero_point):
    axis = 0 if max(np.size(scale), np.size(zero_point)) > 1 else None
    return nc.Tensor.from_codes(
        codes, scale=np.squeeze(scale), zero_point=np.squeeze(zero_point), axis=axis
    )


def test_onnx_conv_nodes():
    for attributes, inputs, (expected,) in node_cases("conv", "Conv").values():
        result = nc.conv(*inputs, **onnx_options(attributes, expected.ndim - 2))
        np.testing.assert_allclose(result, expected, rtol=2e-5, strict=True)


def test_onnx_conv_integer_nodes():
    for attributes, (x, weight, *zeros), (expected,) in node_cases(
        "convinteger", "ConvInteger"
    ).values():
        x_zero, weight_zero = [*zeros, 0, 0][:2]
        tensors = scaled(x, 1.0, x_zero), scaled(weight, 1.0, weight_zero)
        result = nc.conv(*tensors, **onnx_options(attributes, x.ndim - 2))
        np.testing.assert_array_equal(result.codes, expected, strict=True)


def test_onnx_qlinear_conv_nodes():
    for attributes, inputs, (expected,) in node_cases("qlinearconv", "QLinearConv").values():
        options = onnx_options(attributes, expected.ndim - 2)
        options |= {"output_scale": inputs[6], "output_zero_point": inputs[7]}
        result = nc.conv(scaled(*inputs[:3]), scaled(*inputs[3:6]), *inputs[8:], **options)
        np.testing.assert_array_equal(result.codes, expected, strict=True)


@dataclass
class Case:
    """A quantized layer. Scales and zero points are the input's, the weights' and the output's."""

    x: np.ndarray
    weight: np.ndarray
    bias: np.ndarray
    scales: list
    zeros: list
    options: dict

    @classmethod
    def random(cls, seed, dtype):
        rng, limits = np.random.default_rng(seed), np.iinfo(dtype)
        kernel, channels = rng.choice([1, 3], 2), int(rng.integers(1, 40))
        groups = channels if seed % 3 == 0 else 1
        filters = groups * int(rng.integers(1, 3 if groups > 1 else 40))
        x = rng.integers(limits.min, limits.max + 1, (2, channels, *rng.integers(5, 14, 2)), dtype)
        weight = rng.integers(-127, 128, (filters, channels // groups, *kernel), np.int8)
        weight = weight if dtype == np.int8 else weight.view(np.uint8)
        zeros = list(rng.integers(limits.min, limits.max + 1, 3, dtype))
        zeros[1] *= dtype == np.uint8
        options = {name: rng.integers(1, 3, 2).tolist() for name in ("stride", "dilation")}
        options |= {"groups": groups, "padding": ["same", "valid"][seed % 2]}
        scales = [rng.uniform(0.01, 0.1), rng.uniform(0.001, 0.003, filters)]
        spread = convolve(
            x.astype(int) - zeros[0], weight.astype(int) - zeros[1], groups=groups
        ).std()
        scales.append(scales[0] * 0.002 * spread / 40)
        # Powers of two make ties, on which the rules differ.
        scales = [np.float32(2 ** np.rint(np.log2(n)) if seed % 4 == 0 else n) for n in scales]
        return cls(x, weight, rng.integers(-9999, 9999, filters, np.int32), scales, zeros, options)

    def layer(self, **options):
        weight = nc.Tensor.from_codes(
            self.weight, scale=self.scales[1], zero_point=self.zeros[1], axis=0
        )
        options |= {"output_scale": self.scales[2], "output_zero_point": self.zeros[2]}
        return nc.Conv(weight, self.bias, **self.options, **options)

    def codes(self, **options):
        return self.layer(**options)(scaled(self.x, self.scales[0], self.zeros[0])).codes


def onnx_runtime_codes(case):
    values = [
        case.scales[0],
        case.zeros[0],
        case.weight,
        case.scales[1],
        case.zeros[1],
        case.scales[2],
        case.zeros[2],
        case.bias,
    ]
    constants = [
        numpy_helper.from_array(np.asarray(value), f"c{n}") for n, value in enumerate(values)
    ]
    node = helper.make_node(
        "QLinearConv",
        ["x", *(constant.name for constant in constants)],
        ["y"],
        strides=case.options["stride"],
        dilations=case.options["dilation"],
        group=case.options["groups"],
        pads=np.ravel(case.layer().plan(case.x.shape).geometry.padding, "F").tolist(),
    )
    kind = helper.np_dtype_to_tensor_dtype(case.x.dtype)
    ends = ([helper.make_tensor_value_info(name, kind, None)] for name in "xy")
    graph = helper.make_graph([node], "layer", *ends, constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(
        None, {"x": case.x}
    )[0]


def test_the_onnx_rule_gives_onnx_runtimes_bytes():
    for seed in range(LAYERS):
        case = Case.random(seed, np.int8 if seed % 5 == 0 else np.uint8)
        if case.weight.dtype == np.int8:
            case.weight //= 2  # Without VNNI its own sums of larger signed weights saturate.
        np.testing.assert_array_equal(
            case.codes(), onnx_runtime_codes(case), f"{seed}", strict=True
        )
