"""Other libraries' convolutions, each prepared as well as it allows, as functions of no arguments.

Arrays come in PyTorch's shapes. Each peer is given its input in the memory order that it is
fastest on, and keeps its own layout between input and output where it can.
"""

import os
import tempfile
from pathlib import Path

# These are read on import.
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime
import torch
from onnx import helper, numpy_helper

import narrowcast as nc

onnxruntime.disable_telemetry_events()
THREADS = nc.get_num_threads()
torch.set_num_threads(THREADS)


def pytorch(layer, x, weight, bias):
    """In both memory orders, and with oneDNN's own layout for the weights and the data."""
    x, weight, bias = map(torch.as_tensor, (x, weight, bias))
    last = [each.contiguous(memory_format=torch.channels_last) for each in (x, weight)]
    peers = {
        "PyTorch": lambda: torch.nn.functional.conv2d(x, weight, bias, **layer.options),
        "PyTorch NHWC": lambda: torch.nn.functional.conv2d(*last, bias, **layer.options),
    }
    if x.dtype == torch.float32:
        options = [list(each) for each in (layer.padding, layer.stride, layer.dilation)]
        options.append(layer.groups)
        packed = torch.ops.mkldnn._reorder_convolution_weight(weight, *options, list(x.shape))
        run = torch.ops.mkldnn._convolution_pointwise.default
        peers["PyTorch packed"] = lambda: run(last[0], packed, bias, *options, "none", [], "")
    return peers


def onnx_runtime(layer, x, weight, bias):
    node = helper.make_node("Conv", ["x", "weight", "bias"], ["y"], **_attributes(layer))
    return _session(_model([node], x, weight=weight, bias=bias), x)


def openvino(layer, x, weight, bias):
    """In the two memory orders. It writes into its own output, and allocates nothing."""
    import openvino

    def compiled(nodes, x):
        core, model = openvino.Core(), _model(nodes, x, weight=weight, bias=bias)
        options = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": THREADS}
        options |= {"PERFORMANCE_HINT": "LATENCY", "ENABLE_CPU_PINNING": False}
        network = core.compile_model(core.read_model(model.SerializeToString()), "CPU", options)
        request = network.create_infer_request()
        request.set_input_tensor(openvino.Tensor(x))
        return lambda: request.infer(share_outputs=True)

    def node(source, target):
        return helper.make_node("Conv", [source, "weight", "bias"], [target], **_attributes(layer))

    return {
        "OpenVINO": compiled([node("x", "y")], x),
        "OpenVINO NHWC": compiled(_between_transposes(node), channels_last(x)),
    }


def ncnn(layer, x, weight, bias):
    """An image at a time, in float32, with the input and output in its own packed layout."""
    import ncnn

    filters, _, height, width = layer.weight_shape
    fields = {0: filters, 1: width, 11: height, 5: 1, 6: weight.size}
    for key, (down, across) in {2: layer.dilation, 3: layer.stride, 4: layer.padding}.items():
        fields |= {key: across, key + 10: down}
    kind = "Convolution" if layer.groups == 1 else "ConvolutionDepthWise"
    fields |= {7: layer.groups} if layer.groups > 1 else {}
    settings = " ".join(f"{key}={value}" for key, value in fields.items())
    net, (channels, rows, columns) = ncnn.Net(), x.shape[1:]
    net.opt.num_threads, net.opt.use_vulkan_compute = THREADS, False
    net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = net.opt.use_bf16_storage = False
    net.load_param_mem(
        f"7767517\n2 2\nInput x 0 1 x 0={columns} 1={rows} 2={channels}\n"
        f"{kind} conv 1 1 x y {settings}\n"
    )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "weights.bin")
        path.write_bytes(bytes(4) + weight.tobytes() + bias.tobytes())
        net.load_model(str(path))
    lanes = 16 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 8
    images = [ncnn.Mat(image).clone() for image in x]
    if channels % lanes == 0:
        packed = [ncnn.Mat() for _ in images]
        for image, result in zip(images, packed, strict=True):
            ncnn.convert_packing(image, result, lanes, net.opt)
        images = packed

    def run():
        for image in images:
            extractor = net.create_extractor()
            extractor.input("x", image)
            status, _ = extractor.extract("y", 1)
            assert status == 0

    return run


def pytorch_quantized(layer, codes, weight, bias, scales, engine):
    """`scales` are the input's, the weights' and the output's. Zero points are 128, 0 and 128."""
    x = torch._make_per_tensor_quantized_tensor(torch.from_numpy(codes), float(scales[0]), 128)
    x = x.contiguous(memory_format=torch.channels_last)
    weight_scales, zeros = torch.from_numpy(scales[1]).double(), torch.zeros(len(weight)).long()
    weights = torch._make_per_channel_quantized_tensor(
        torch.from_numpy(weight), weight_scales, zeros, 0
    )
    real_bias = torch.from_numpy((bias * scales[0] * scales[1]).astype(np.float32))
    options = layer.stride, layer.padding, layer.dilation, layer.groups
    torch.backends.quantized.engine = engine
    packed = torch.ops.quantized.conv2d_prepack(weights, real_bias, *options)
    run, output_scale = torch.ops.quantized.conv2d.new, float(scales[2])
    return lambda: run(x, packed, output_scale, 128)


def onnx_runtime_quantized(layer, codes, weight, bias, scales, is_exact=False):
    """Channels last: the optimiser cancels the transposes against its own.

    Without VNNI its default mode saturates pairs of products at 16 bits.
    """
    middle = np.array(128, np.uint8)
    constants = {
        "x_scale": np.array(scales[0], np.float32),
        "x_zero": middle,
        "weight": weight,
        "weight_scale": scales[1],
        "weight_zero": np.zeros(len(weight), np.int8),
        "y_scale": np.array(scales[2], np.float32),
        "y_zero": middle,
        "bias": bias,
    }

    def node(source, target):
        return helper.make_node("QLinearConv", [source, *constants], [target], **_attributes(layer))

    x = channels_last(codes)
    return _session(_model(_between_transposes(node), x, **constants), x, is_exact)


def channels_last(x):
    return np.ascontiguousarray(np.moveaxis(x, 1, -1))


def _attributes(layer):
    return {
        "kernel_shape": layer.weight_shape[2:],
        "strides": layer.stride,
        "pads": layer.padding * 2,
        "dilations": layer.dilation,
        "group": layer.groups,
    }


def _between_transposes(make_node):
    return [
        helper.make_node("Transpose", ["x"], ["planar_x"], perm=[0, 3, 1, 2]),
        make_node("planar_x", "planar_y"),
        helper.make_node("Transpose", ["planar_y"], ["y"], perm=[0, 2, 3, 1]),
    ]


def _model(nodes, x, **constants):
    kind = helper.np_dtype_to_tensor_dtype(x.dtype)
    graph = helper.make_graph(
        nodes,
        "layer",
        [helper.make_tensor_value_info("x", kind, x.shape)],
        [helper.make_tensor_value_info("y", kind, None)],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    return onnx.shape_inference.infer_shapes(model)


def _session(model, x, is_exact=False):
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", str(int(is_exact)))
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda: session.run(None, {"x": x})
