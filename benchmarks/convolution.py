"""`Conv` and `conv` beside PyTorch, ONNX Runtime, OpenVINO and ncnn.

Prepared layers take channels-last NumPy arrays and allocate their results. To hold everyone to
AVX2 on a wider CPU, set NARROWCAST_TARGET=avx2 and ONEDNN_MAX_CPU_ISA=AVX2. For int8 that is not
enough, since narrowcast and ONNX Runtime still use VNNI wherever the CPU reports it.
"""

import dataclasses
from functools import partial

import numpy as np
import torch

import narrowcast as nc
from benchmarks import convolution_peers as peers
from benchmarks.timing import OURS, Case, Group
from narrowcast.commands.layers.networks import Layer, networks
from narrowcast.jit import current_target
from narrowcast.jit.dot import Dot

WIDE = {
    3: Group("Dense 3x3, against the best direct peer: geometric mean", 2.5),
    5: Group("Dense 5x5, against the best direct peer: geometric mean", 3),
    7: Group("Dense 7x7, against the best direct peer: geometric mean", 2),
}
NCNN = Group("Dense 3x3, against ncnn: geometric mean", 1.1, peers=("ncnn",))
BFLOAT16 = Group("bfloat16 3x3, against PyTorch's bfloat16: geometric mean", 1.3)
OTHERS = Group("Layers of other networks: geometric mean", 1)
ONCE = Group("One-shot, NCHW: geometric mean", 1)
SUMS = {
    name: Group(f"{name}, summed", target, is_summed=True)
    for name, target in {"vgg16": 2.3, "resnet50": 1.6, "mobilenetv2": 1}.items()
}
HAS_VNNI = Dot.of_bytes(current_target()).depth == 4
INT8_SUMS = {
    name: Group(f"{name} in int8, summed", 1 if HAS_VNNI else target, is_summed=True)
    for name, target in {"vgg16": 1.8, "resnet18": 1.5, "resnet50": 1, "mobilenetv2": 1}.items()
}
# ONNX Runtime's threads spin for 60 ms after a call, and would slow the next contestant.
SETTLE = 0.075


def square(name, batch, channels, size, filters, kernel, stride=1, dilation=1, groups=1):
    shapes = (batch, channels, size, size), (filters, channels // groups, kernel, kernel)
    padding = 0 if stride == kernel else dilation * (kernel // 2)
    return Layer(name, *shapes, (stride,) * 2, (padding,) * 2, (dilation,) * 2, groups)


WIDE_LAYERS = [
    square(
        f"{kernel}x{kernel} {batch}x{channels}x{size}x{size} to {filters}",
        batch,
        channels,
        size,
        filters,
        kernel,
    )
    for kernel, batch, channels, size, filters in [
        (3, 1, 32, 28, 32),
        (3, 1, 32, 112, 32),
        (3, 1, 64, 56, 64),
        (3, 8, 64, 56, 64),
        (3, 1, 96, 35, 96),
        (3, 1, 128, 28, 128),
        (3, 1, 128, 80, 256),
        (3, 8, 256, 56, 256),
        (3, 1, 512, 28, 512),
        (5, 1, 32, 56, 64),
        (5, 8, 96, 28, 256),
        (5, 1, 128, 28, 128),
        (7, 1, 32, 56, 32),
        (7, 8, 64, 64, 64),
        (7, 1, 128, 28, 128),
    ]
]
OTHER_LAYERS = [
    square("ResNeXt, groups of 4", 1, 128, 56, 128, 3, groups=32),
    square("ResNeXt, groups of 8", 1, 256, 28, 256, 3, groups=32),
    square("ResNeXt, groups of 16", 1, 512, 14, 512, 3, groups=32),
    square("DeepLab, dilation 12", 1, 512, 33, 256, 3, dilation=12),
    square("Dilated ResNet, dilation 2", 1, 256, 64, 256, 3, dilation=2),
    square("ViT, patches", 1, 3, 224, 768, 16, stride=16),
    square("ConvNeXt, downsampling", 1, 192, 28, 384, 2, stride=2),
    square("EfficientNet, 5x5 depthwise", 1, 240, 28, 240, 5, groups=240),
    square("EfficientNet, 1x1", 1, 240, 28, 40, 1),
    square("MobileNetV3, 1x1", 1, 80, 14, 184, 1),
    square("Squeeze and excitation", 1, 672, 1, 28, 1),
    square("DenseNet, 3x3", 1, 128, 14, 32, 3),
    square("YOLO, stride 2", 1, 64, 160, 128, 3, stride=2),
    square("YOLO, head", 1, 256, 40, 255, 1),
    square("U-Net, last layer", 1, 64, 256, 2, 1),
    square("CIFAR, batch 128", 128, 64, 8, 64, 3),
    square("LeNet, batch 64", 64, 1, 28, 6, 5),
    square("A blur of one channel", 1, 1, 1024, 1, 5),
    square("A blur of three channels", 1, 3, 512, 3, 7, groups=3),
    Layer("A signal, 101 taps", (1, 1, 1, 480_000), (1, 1, 1, 101), padding=(0, 50)),
    Layer("Inception, 1x7", (1, 160, 17, 17), (160, 160, 1, 7), padding=(0, 3)),
    Layer("Whisper, 1-D", (1, 384, 1, 3000), (384, 384, 1, 3), padding=(0, 1)),
]
SEED_LAYER = Layer("100 32 224 224 3 3 32", (100, 32, 224, 224), (32, 32, 3, 3))


def cases(scale, folder):
    if scale > 1:
        yield _case("float32", square("3x3, batch 80", 80, 256, 56, 256, 3), prepared, 2.5)
        return
    for layer in WIDE_LAYERS:
        kernel = layer.weight_shape[-1]
        groups = [WIDE[kernel], NCNN] if kernel == 3 else [WIDE[kernel]]
        yield _case("wide", layer, partial(prepared, with_ncnn=True), 0.85, groups)
    for layer in WIDE_LAYERS[:6]:
        yield _case("bfloat16", layer, bfloat16, 1.3, [BFLOAT16])
    for layer in OTHER_LAYERS:
        yield _case("other", layer, prepared, 0.85, [OTHERS])
    for name, layer in _network_layers(networks()):
        yield _case("float32", layer, prepared, 0.85, [SUMS[name]] if name in SUMS else [])
    for name, layer in _network_layers(INT8_SUMS):
        yield _case("int8", layer, quantized, 0.85, [INT8_SUMS[name]])
    for _, layer in _network_layers(networks()):
        yield _case("once", layer, one_shot, 1, [ONCE])
    yield _case("once", SEED_LAYER, one_shot, 2.5)


def _network_layers(names):
    for name in names:
        for layer in networks()[name]:
            yield name, dataclasses.replace(layer, name=f"{name} {layer.name}")


def _case(kind, layer, prepare, target, groups=()):
    return Case(
        f"{kind}: {layer.name}",
        partial(prepare, layer),
        target,
        work=layer.operations,
        groups=groups,
        count=layer.count,
        aside=("ncnn", "ONNX Runtime, exact"),
        rounds=3,
        settle=SETTLE,
    )


def floats(layer):
    shapes = layer.input_shape, layer.weight_shape, layer.weight_shape[:1]
    return [nc.random(shape, "float32", nc.Normal(), seed=n) for n, shape in enumerate(shapes)]


def prepared(layer, with_ncnn=False):
    arrays = x, weight, bias = floats(layer)
    ours = nc.Conv(weight, bias, channel_axis=-1, **layer.options)
    return {
        OURS: partial(ours, peers.channels_last(x)),
        **peers.pytorch(layer, *arrays),
        "ONNX Runtime": peers.onnx_runtime(layer, *arrays),
        **peers.openvino(layer, *arrays),
        **({"ncnn": peers.ncnn(layer, *arrays)} if with_ncnn else {}),
    }


def bfloat16(layer):
    x, weight, bias = (torch.from_numpy(each).bfloat16() for each in floats(layer))
    ours, last = nc.Conv(weight, bias, **layer.options), torch.channels_last
    return {
        OURS: partial(ours, x.contiguous(memory_format=last)),
        **peers.pytorch(layer, x, weight, bias),
    }


def one_shot(layer):
    arrays = floats(layer)
    tensors = map(torch.from_numpy, arrays)
    return {
        OURS: partial(nc.conv, *arrays, **layer.options),
        "PyTorch": partial(torch.nn.functional.conv2d, *tensors, **layer.options),
    }


def quantized(layer):
    filters = layer.weight_shape[0]
    codes = nc.random(layer.input_shape, "uint8", seed=0)
    weight = nc.random(layer.weight_shape, "int8", nc.Integers(-127, 128), seed=1)
    bias = nc.random(filters, "int32", nc.Integers(-5000, 5000), seed=2)
    weight_scales = nc.random(filters, "float32", nc.Uniform(0.005, 0.01), seed=3)
    scales = 0.02, weight_scales, 0.02 * np.sqrt(weight[0].size)
    ours = nc.Conv(
        nc.Tensor.from_codes(weight, scale=weight_scales, axis=0),
        bias,
        channel_axis=-1,
        output_scale=float(scales[2]),
        output_zero_point=128,
        **layer.options,
    )
    x = nc.Tensor.from_codes(peers.channels_last(codes), scale=scales[0], zero_point=128)
    given = layer, codes, weight, bias, scales
    return {
        OURS: partial(ours, x),
        "PyTorch fbgemm": peers.pytorch_quantized(*given, "fbgemm"),
        "PyTorch onednn": peers.pytorch_quantized(*given, "onednn"),
        "ONNX Runtime": peers.onnx_runtime_quantized(*given),
        "ONNX Runtime, exact": peers.onnx_runtime_quantized(*given, is_exact=True),
    }
