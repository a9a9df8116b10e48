"""`random` and `fill`, beside NumPy's `Generator` and PyTorch with their generators ready made."""

import sys
from functools import partial

import numpy as np
import torch

import narrowcast as nc
from benchmarks.timing import OURS, Case, Command

LARGE = 2**24
NARROW = ("float16", "bfloat16", "float8_e4m3fn", "int8", "float4_e2m1fn")
_SAVE_WITH_NUMPY = """
import os, sys, numpy as np
with open(sys.argv[1], "wb") as file:
    np.save(file, np.random.default_rng(1).standard_normal((int(sys.argv[2]), 128), np.float32))
    file.flush(); os.fsync(file.fileno())
"""


def cases(scale, folder):
    size = LARGE * scale
    for kind, target in (("uniform", 3), ("normal", 4)):
        yield Case(f"{kind} float32, large", partial(draw, kind, "float32", size), target, size)
    rows = 2**19 * scale
    yield Case("command: normal to .npy", partial(command, folder, rows), 2, 128 * rows, rounds=3)
    if scale > 1:
        return
    for kind in ("uniform", "normal"):
        for power in (8, 16):
            prepare = partial(draw, kind, "float32", 2**power)
            yield Case(f"{kind} float32, 2^{power}", prepare, work=2**power)
        yield Case(f"{kind} float64, large", partial(draw, kind, "float64", size), 2, size)
        for dtype in NARROW[: 3 if kind == "uniform" else None]:
            prepare = partial(draw, kind, dtype, size)
            yield Case(f"{kind} {dtype}, large", prepare, 2, size, aside=("float32",), rounds=3)
        for name, view in VIEWS.items():
            prepare = partial(fill, kind, view)
            yield Case(f"fill {kind}, {name}", prepare, 2, view(np.empty((2001, 2001))).size)
    for dtype, high in (("int8", 128), ("int32", 1000), ("int64", 10**18)):
        yield Case(f"integers under {high:.0e}, {dtype}", partial(whole, dtype, high), 2, size)
    for name in OTHERS:
        yield Case(f"{name}, 2^22", partial(other, name, 2**22), 2, 2**22, rounds=3)


def draw(kind, dtype, size):
    dist = nc.Uniform() if kind == "uniform" else nc.Normal()
    generator, function = np.random.default_rng(1), torch.rand if kind == "uniform" else torch.randn
    method = generator.random if kind == "uniform" else generator.standard_normal
    own, numpy_type = dtype if dtype == "float64" else "float32", nc.dtype(dtype).numpy
    contestants = {
        OURS: lambda: nc.random(size, dtype, dist, seed=1),
        "NumPy": lambda: method(size, own).astype(numpy_type, copy=False),
    }
    torch_type = getattr(torch, dtype, None)
    if torch_type and nc.dtype(dtype).bits > 8:
        contestants["PyTorch"] = lambda: function(size, dtype=torch_type)
    elif torch_type:
        contestants["PyTorch"] = lambda: function(size).to(torch_type)
    if dtype in NARROW:
        contestants["float32"] = lambda: nc.random(size, "float32", dist, seed=1)
    return contestants


VIEWS = {
    "contiguous": lambda x: x,
    "transposed": lambda x: x.T,
    "odd rows cut short": lambda x: x[:, :1001],
    "every other column": lambda x: x[:, ::2],
    "3 columns": lambda x: x.reshape(-1, 23)[:, :3],
}


def fill(kind, view):
    target, generator = view(np.zeros((2001, 2001), np.float32)), np.random.default_rng(1)
    tensor, dist = torch.from_numpy(target), nc.Uniform() if kind == "uniform" else nc.Normal()
    method = generator.random if kind == "uniform" else generator.standard_normal
    return {
        OURS: lambda: nc.fill(target, dist, seed=1),
        "NumPy": lambda: np.copyto(target, method(target.shape, np.float32)),
        "PyTorch": tensor.uniform_ if kind == "uniform" else tensor.normal_,
    }


def whole(dtype, high):
    generator, dist = np.random.default_rng(1), nc.Integers(0, high)
    return {
        OURS: lambda: nc.random(LARGE, dtype, dist, seed=1),
        "NumPy": lambda: generator.integers(0, high, LARGE, dtype),
        "PyTorch": lambda: torch.randint(0, high, (LARGE,), dtype=getattr(torch, dtype)),
    }


OTHERS = {
    "Bernoulli": ("bool", nc.Bernoulli(0.3), lambda g, n: g.random(n, np.float32) < 0.3),
    "Sparse normal": (
        "float32",
        nc.Sparse(nc.Normal(), 0.1),
        lambda g, n: g.standard_normal(n, np.float32) * (g.random(n, np.float32) < 0.1),
    ),
    "Distinct": ("int32", nc.Distinct(), lambda g, n: g.choice(2**32, n, replace=False)),
    "Ramp": ("float32", nc.Ramp(), lambda g, n: np.arange(n, dtype=np.float32)),
    "Constant": ("float32", nc.Constant(3), lambda g, n: np.full(n, 3, np.float32)),
    "Cycle": ("float32", nc.Cycle([1, 2.5, 3, 4]), lambda g, n: np.tile(_FOUR, n // 4)),
}
_FOUR = np.float32([1, 2.5, 3, 4])


def other(name, size):
    dtype, dist, with_numpy = OTHERS[name]
    return {
        OURS: lambda: nc.random(size, dtype, dist, seed=1),
        "NumPy": partial(with_numpy, np.random.default_rng(1), size),
    }


def command(folder, rows):
    path = folder / "random.npy"
    clear = partial(path.unlink, missing_ok=True)
    options = ("--shape", f"{rows},128", "--dist", "normal", "--seed", 1)
    return {
        OURS: Command.narrowcast("random", path, *options, before=clear),
        "NumPy": Command(sys.executable, "-c", _SAVE_WITH_NUMPY, path, rows, before=clear),
    }
