"""`quantize` and `dequantize` beside PyTorch, Faiss, gguf and NumPy. Finding scales counts."""

import itertools
import math
import warnings
from functools import partial

import faiss
import gguf
import numpy as np
import torch

import narrowcast as nc
from benchmarks.casts import as_torch, values
from benchmarks.timing import OURS, Case

WEIGHTS, VECTORS = (4096, 4096), (1_000_000, 128)
# The goal is 1.5 * 10^9 values a second where a plain cast does 5, which is 0.3 of a cast's rate.
SHARE_OF_A_CAST = 0.3

RECIPES = {
    "int8": ("int8", {}),
    "int8 by row": ("int8", {"axis": 0}),
    "uint8 by column": ("uint8", {"axis": 1}),
    "uint8 range": ("uint8", {"mode": "range"}),
    "int4 in blocks of 32": ("int4", {"block": 32}),
    "uint4 in blocks of 128": ("uint4", {"block": 128}),
    "float8 in tiles": ("float8_e4m3fn", {"block": (128, 128)}),
    **{name: (name, {}) for name in ("mxfp8", "mxfp6", "mxfp4", "mxint8", "nvfp4", "binary")},
}
SEARCHED = ("int8 by row", "int4 in blocks of 32", "uint4 in blocks of 128", "mxfp4", "nvfp4")

warnings.filterwarnings("ignore", message=".*quantize_per_tensor.*")


def cases(scale, folder):
    shapes = (WEIGHTS, VECTORS) if scale == 1 else ((WEIGHTS[0] * scale, WEIGHTS[1]),)
    for shape, dtype in itertools.product(shapes, ("float32", "bfloat16")):
        case = partial(_case, shape, dtype)
        yield case("int8 by row", by_row, 10)
        yield case("uint8 by column", by_column, 3)
        yield case("given scale", given_scale, 2 if shape == VECTORS else 0.9)
        yield case("binary", binary, 1)
        for recipe in RECIPES:
            yield case(f"{recipe} against a cast", partial(against_cast, recipe), SHARE_OF_A_CAST)
        yield case("percentile", percentile, 1)
    for shape in shapes:
        yield _case(shape, "float32", "block FP8 to bfloat16", block_fp8, 10)
        yield _case(shape, "float32", "mxfp4", mxfp4, 50, rounds=1)
    if scale == 1:
        for recipe in SEARCHED:
            yield _case(WEIGHTS, "bfloat16", f"search, {recipe}", partial(searched, recipe), 0.02)
        yield _case(WEIGHTS, "bfloat16", "nf4", partial(nf4, False), 2)
        yield _case(WEIGHTS, "bfloat16", "nf4, searched", partial(nf4, True), 1)
        yield Case("one 768-value query with like=", query)
        for shape in ((3, 50), (77, 333), (1500, 1111)):
            yield _case(shape, "float32", "untuned int8 by row", by_row, 1)
            yield _case(shape, "float32", "untuned uint8 by column", by_column, 1)
            yield _case(shape, "float32", "untuned given scale", given_scale, 0.9)
        yield _case(
            (8, 32), "float32", "search, tiny", partial(searched, "int4 in blocks of 32"), 0.02
        )
        yield Case("read one element", element)
        for shape in ((77, 333), WEIGHTS):
            yield _case(shape, "float32", "fake_quantize by row", fake_quantize, 1)


def _case(shape, dtype, name, contestants, target, rounds=3):
    return Case(
        f"{name}, {'x'.join(map(str, shape))} {dtype}",
        lambda: contestants(values(shape, dtype)),
        target,
        math.prod(shape),
        rounds=rounds,
    )


def by_row(x):
    tensor, zero_points = as_torch(x), torch.zeros(len(x), dtype=torch.int64)

    def with_quantize_per_channel():
        scales = tensor.abs().amax(dim=1).float() / 127
        return torch.quantize_per_channel(tensor.float(), scales, zero_points, 0, torch.qint8)

    def with_arithmetic():
        scales = tensor.abs().amax(dim=1, keepdim=True).float() / 127
        return (tensor / scales).round_().clamp_(-128, 127).to(torch.int8)

    return {
        OURS: lambda: nc.quantize(x, "int8", axis=0),
        "PyTorch per channel": with_quantize_per_channel,
        "PyTorch arithmetic": with_arithmetic,
    }


def by_column(x):
    def with_faiss():
        vectors = x.astype(np.float32, copy=False)
        quantizer = faiss.ScalarQuantizer(x.shape[1], faiss.ScalarQuantizer.QT_8bit)
        quantizer.train(vectors)
        return quantizer.compute_codes(vectors)

    return {OURS: lambda: nc.quantize(x, "uint8", axis=1), "Faiss": with_faiss}


def given_scale(x):
    tensor = as_torch(x)
    return {
        OURS: lambda: nc.quantize(x, "int8", scale=0.5),
        "PyTorch": lambda: torch.quantize_per_tensor(tensor.float(), 0.5, 0, torch.qint8),
    }


def binary(x):
    return {OURS: lambda: nc.quantize(x, "binary"), "NumPy": lambda: np.packbits(x > 0)}


def against_cast(recipe, x):
    (dtype, options), single = RECIPES[recipe], nc.cast(x, "float32")
    return {
        OURS: lambda: nc.quantize(x, dtype, **options),
        "float32 to float16": lambda: nc.cast(single, "float16"),
    }


def searched(recipe, x):
    dtype, options = RECIPES[recipe]
    return {
        OURS: lambda: nc.quantize(x, dtype, search=True, **options),
        "no search": lambda: nc.quantize(x, dtype, **options),
    }


def nf4(search, x):
    from bitsandbytes.functional import quantize_nf4

    tensor = as_torch(x)
    return {
        OURS: lambda: nc.quantize(x, "nf4", search=search),
        "bitsandbytes": lambda: quantize_nf4(tensor, blocksize=64),
    }


def percentile(x):
    return {
        OURS: lambda: nc.quantize(x, "int8", percentile=99.9),
        "NumPy, scale only": lambda: np.percentile(np.abs(x.astype(np.float32, copy=False)), 99.9),
    }


def block_fp8(x):
    quantized = nc.quantize(x[: len(x) // 128 * 128], "float8_e4m3fn", block=(128, 128))
    rows, columns = quantized.scale.shape
    codes = as_torch(quantized.codes).view(rows, 128, columns, 128)
    scales = torch.tensor(quantized.scale).view(rows, 1, columns, 1)
    return {
        OURS: lambda: nc.dequantize(quantized, "bfloat16"),
        "PyTorch": lambda: (codes.float() * scales).bfloat16(),
    }


def mxfp4(x):
    return {
        OURS: lambda: nc.quantize(x, "mxfp4"),
        "gguf": lambda: gguf.quantize(x, gguf.GGMLQuantizationType.MXFP4),
    }


def query():
    vectors = values((1000, 768), "float32")
    base, vector = nc.quantize(vectors, "uint8", axis=1), vectors[0]
    scale, zero_point = base.scale, base.zero_point.astype(np.float32)
    return {
        OURS: lambda: nc.quantize(vector, "uint8", like=base),
        "NumPy": lambda: np.clip(np.rint(vector / scale) + zero_point, 0, 255).astype(np.uint8),
    }


def element():
    x = values((64, 64), "float32")
    ours, theirs = (
        nc.quantize(x, "int8"),
        torch.quantize_per_tensor(as_torch(x), 0.5, 0, torch.qint8),
    )
    return {OURS: lambda: ours[3, 5], "PyTorch": lambda: theirs[3, 5].item()}


def fake_quantize(x):
    weight = torch.from_numpy(x).requires_grad_()

    def with_torch():
        scale = weight.detach().abs().amax(1) / 127
        zero = torch.zeros(len(weight), dtype=torch.int32)
        return torch.fake_quantize_per_channel_affine(weight, scale, zero, 0, -127, 127)

    return {OURS: lambda: nc.fake_quantize(weight, "int8", axis=0), "PyTorch": with_torch}
