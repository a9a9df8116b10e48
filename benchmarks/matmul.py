"""Matrix products: float32 against the BLAS libraries, and float rows by 4-bit weights."""

from functools import cache, partial

import numpy as np
import torch
from onnx import TensorProto, helper, numpy_helper

import narrowcast as nc
from benchmarks.convolution_peers import THREADS, onnxruntime
from benchmarks.timing import OURS, Case

# Rows, depth and columns.
SIZES = [
    *((side,) * 3 for side in (64, 128, 256, 500, 1024, 2048, 4096)),
    (64, 4096, 4096),
    (4096, 64, 4096),
    (4096, 4096, 64),
    (333, 777, 1111),
]
VECTOR_SIZES = [(64, 64), (384, 10_000), (500, 700), (4096, 4096), (20_000, 100)]
LAYER = 14336, 4096
BLOCK = 32
# OpenBLAS's threads spin for 0.1 s after a call, and would slow the next contestants.
TIMING = {"rounds": 3, "settle": 0.12}


def cases(scale, folder):
    for m, k, n in SIZES if scale == 1 else [(40_960, 4096, 4096)]:
        name = f"float32 {m} x {k} by {k} x {n}"
        yield Case(name, partial(floats, m, k, n), 0.95, 2 * m * k * n, **TIMING)
    for k, n in VECTOR_SIZES if scale == 1 else ():
        for name, sizes in {"vector by matrix": (1, k, n), "matrix by vector": (n, k, 1)}.items():
            yield Case(f"{name}, {k} to {n}", partial(floats, *sizes), 0.95, 2 * k * n, **TIMING)
    for rows, target in {1: 2, 3: 1.5, 8: 1.5, 256: 0.95}.items() if scale == 1 else ():
        work = 2 * rows * LAYER[0] * LAYER[1]
        yield Case(f"4-bit layer, {rows} rows", partial(four_bits, rows), target, work, **TIMING)


def normal(*shape):
    return nc.random(shape, "float32", nc.Normal(), seed=sum(shape))


def floats(m, k, n):
    a, b = normal(m, k), normal(k, n)
    left, right = torch.from_numpy(a), torch.from_numpy(b)
    return {OURS: lambda: nc.matmul(a, b), "NumPy": lambda: a @ b, "PyTorch": lambda: left @ right}


def four_bits(rows):
    """PyTorch's kernel is fast only in bfloat16, so it gets its rows already rounded to that."""
    x, (layer, real, packed, factors, session) = normal(rows, LAYER[1]), prepared_layers()
    rounded = torch.from_numpy(x).bfloat16()
    return {
        OURS: lambda: layer(x),
        "NumPy float32": lambda: x @ real.T,
        "PyTorch": lambda: torch._weight_int4pack_mm_for_cpu(rounded, packed, BLOCK, factors),
        "ONNX Runtime": lambda: session.run(None, {"x": x}),
    }


@cache
def prepared_layers():
    weight = nc.quantize(normal(*LAYER), "int4", block=BLOCK)
    unsigned = (weight.codes.astype(np.int8) + 8).view(np.uint8)
    packed = torch._convert_weight_to_int4pack_for_cpu(torch.from_numpy(unsigned).int(), 1)
    scales = torch.tensor(weight.scale.T)
    factors = torch.stack([scales, torch.zeros_like(scales)], -1).bfloat16().contiguous()
    return nc.Linear(weight), np.asarray(weight), packed, factors, onnx_runtime(unsigned, weight)


def onnx_runtime(unsigned, weight):
    """MatMulNBits, summing in float32."""
    n, k = LAYER
    pairs = (unsigned[:, ::2] | unsigned[:, 1::2] << 4).reshape(n, k // BLOCK, -1)
    options = {"K": k, "N": n, "bits": 4, "block_size": BLOCK, "accuracy_level": 1}
    node = helper.make_node(
        "MatMulNBits", ["x", "b", "s"], ["y"], domain="com.microsoft", **options
    )
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in "xy")
    constants = [numpy_helper.from_array(pairs, "b"), numpy_helper.from_array(weight.scale, "s")]
    versions = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph([node], "layer", [x], [y], constants)
    model = helper.make_model(graph, opset_imports=versions, ir_version=10)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = THREADS
    return onnxruntime.InferenceSession(model.SerializeToString(), settings)
