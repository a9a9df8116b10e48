"""The very bytes of LiteRT, which is TensorFlow Lite: the manual's table of runtimes."""

import platform

import numpy as np
import pytest

from tests.convolution.litert import LiteLayer


@pytest.mark.parametrize(
    ("kind", "dtype", "bias_dtype", "rule", "layers"),
    [
        ("conv", "int8", "int32", "tflite", 150),
        ("conv", "int16", "int64", "tflite", 30),
        ("conv", "int16", "int32", "tflite", 30),
        ("depthwise", "int8", "int32", "tflite", 100),
        ("depthwise", "int16", "int64", "tflite", 30),
        ("transposed", "int8", "int32", "tflite", 30),
        ("transposed", "int16", "int64", "tflite", 30),
        ("linear", "int8", "int32", "tflite_float", 30),
        ("linear", "int16", "int64", "tflite_float", 30),
        ("linear", "int16", "int32", "tflite_float", 30),
    ],
)
def test_the_reference_kernels_give_our_bytes(kind, dtype, bias_dtype, rule, layers):
    for seed in range(layers):
        layer = LiteLayer.random(seed, kind, dtype, bias_dtype)
        ours = layer.ours(rule)
        np.testing.assert_array_equal(ours, layer.theirs(ours.shape), f"{seed}", strict=True)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="The manual speaks of x86-64 alone.")
@pytest.mark.parametrize("kind", ["conv", "depthwise", "linear"])
def test_the_default_interpreter_follows_the_onnx_rule(kind):
    for seed in range(20):
        layer = LiteLayer.random(seed, kind)
        ours = layer.ours("onnx")
        np.testing.assert_array_equal(ours, layer.theirs(ours.shape, "AUTO"), f"{seed}")
