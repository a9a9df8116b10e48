"""`cast` beside NumPy with ml_dtypes, PyTorch and NumKong."""

import functools
import itertools
from functools import partial

import numkong
import numpy as np
import torch

import narrowcast as nc
from benchmarks.timing import OURS, Case, Group

TYPES = ("float64", "float32", "float16", "bfloat16", "float8_e4m3fn", "int8")
PAIRS = list(itertools.permutations(TYPES, 2))
LARGE, MIDDLING, TINY = 2**25, 2**16, 256

NEW = Group("2^25 values, new output: geometric mean", 2.5)
INTO = Group("2^25 values, out=, against a copy of as many bytes: geometric mean", 0.9)
CACHED = Group("2^16 values: geometric mean", 1)

VIEWS = {
    "transposed": lambda x: x.T,
    "every other column": lambda x: x[:, ::2],
    "cropped": lambda x: x[1:-1, 3:-2],
    "three columns": lambda x: x[:, :3],
}


def cases(scale, folder):
    if scale > 1:
        for pair in (("float32", "float16"), ("float32", "float8_e4m3fn"), ("int8", "float32")):
            size = LARGE * scale
            yield Case(
                f"new {size:,} {_name(*pair)}", partial(new, size, *pair), work=size, rounds=2
            )
        return
    for pair in PAIRS:
        name = f"new 2^25 {_name(*pair)}"
        yield Case(name, partial(new, LARGE, *pair), work=LARGE, groups=[NEW], rounds=3)
    for pair in PAIRS:
        name = f"out= 2^25 {_name(*pair)}"
        yield Case(name, partial(into, LARGE, *pair), 0.9, LARGE, [INTO], aside=("PyTorch",))
    for pair in PAIRS:
        target = 2 if pair == ("float32", "float8_e4m3fn") else 0.8
        yield Case(
            f"new 2^16 {_name(*pair)}", partial(new, MIDDLING, *pair), target, MIDDLING, [CACHED]
        )
    yield Case(
        "new 2^16 float32 to float8_e5m2", partial(new, MIDDLING, "float32", "float8_e5m2"), 2
    )
    for pair in (("float32", "float16"), ("float32", "bfloat16"), ("int8", "float32")):
        for kind in ("NumPy", "PyTorch"):
            yield Case(f"256 {_name(*pair)}, {kind} in", partial(tiny, kind, *pair), 1 / 1.5)
    for view, side in itertools.product(VIEWS, (48, 500, 4000)):
        for pair in (("float32", "float16"), ("int8", "float32")):
            yield Case(f"{view} {side}x{side} {_name(*pair)}", partial(strided, view, side, *pair))
    for side in (48, 500, 4000):
        yield Case(f"transposed into row-major {side}x{side}", partial(reordered, side))
    for size in (1000, 300_007, 9_000_001):
        yield Case(f"bias and scale {size:,} uint8 to float32", partial(scaled, size), work=size)
        for pair in (("int64", "int32"), ("int32", "float32"), ("float16", "float8_e5m2")):
            yield Case(f"untuned {size:,} {_name(*pair)}", partial(new, size, *pair), 0.8, size)


def _name(source, target):
    return f"{source} to {target}"


@functools.lru_cache(1)
def values(size, dtype):
    return nc.cast(20 * np.random.default_rng(1).standard_normal(size, np.float32), dtype)


def as_torch(x):
    bits = torch.from_numpy(x.view(f"i{x.itemsize}"))
    return bits.view(getattr(torch, x.dtype.name))


def peers(x, dtype):
    numpy_type, torch_type, tensor = nc.dtype(dtype).numpy, getattr(torch, dtype), as_torch(x)
    kong_type, kong = (
        dtype.removesuffix("fn"),
        x if x.dtype.isbuiltin == 1 else numkong.from_dlpack(tensor),
    )
    return {
        "NumPy": lambda: x.astype(numpy_type),
        "PyTorch": lambda: tensor.to(torch_type),
        "NumKong": lambda: numkong.astype(kong, kong_type),
    }


def new(size, source, target):
    x = values(size, source)
    return {OURS: lambda: nc.cast(x, target), **peers(x, target)}


def into(size, source, target):
    x = values(size, source)
    out = nc.cast(x, target)
    tensor, out_tensor = as_torch(x), as_torch(out)
    original, copy = (torch.from_numpy(np.ones((x.nbytes + out.nbytes) // 8, "f4")) for _ in "ab")
    return {
        OURS: lambda: nc.cast(x, target, out=out),
        "copy": lambda: copy.copy_(original),
        "PyTorch": lambda: out_tensor.copy_(tensor),
    }


def tiny(kind, source, target):
    x = values(TINY, source)
    given = x if kind == "NumPy" else as_torch(x)
    return {OURS: lambda: nc.cast(given, target), "PyTorch": peers(x, target)["PyTorch"]}


def strided(view, side, source, target):
    x = VIEWS[view](values((side, side), source))
    return {OURS: lambda: nc.cast(x, target), **peers(x, target)}


def reordered(side):
    x, out = values((side, side), "float32").T, np.zeros((side, side), np.float16)
    tensor, out_tensor = as_torch(x), as_torch(out)
    return {
        OURS: lambda: nc.cast(x, "float16", out=out),
        "NumPy": lambda: np.copyto(out, x),
        "PyTorch": lambda: out_tensor.copy_(tensor),
        "NumKong": lambda: numkong.astype(x, "float16", out=out),
    }


def scaled(size):
    x = values(size, "uint8")
    tensor = as_torch(x)
    return {
        OURS: lambda: nc.cast(x, "float32", bias=127.5, scale=0.02),
        "NumPy": lambda: (x - np.float32(127.5)) * np.float32(0.02),
        "PyTorch": lambda: tensor.float().sub_(127.5).mul_(0.02),
    }
