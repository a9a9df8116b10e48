"""ggml's block types beside its own quantizers. llama.cpp's programs must be on PATH."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

import narrowcast as nc
from benchmarks.timing import OURS, Case
from narrowcast.block_types import BLOCK_TYPES
from tests.support import ggml

TARGETS = {"q4_k": 15, "iq4_xs": 15, "q5_k": 12, "q2_k": 10, "q6_k": 8, "q8_0": 5, "q3_k": 3}


def cases(scale, folder):
    shape = (1000 * scale, 2816)
    size = shape[0] * shape[1]
    for name in BLOCK_TYPES:
        case = partial(Case, target=TARGETS.get(name, 1), work=size, rounds=2)
        yield case(f"to {name}", partial(encoding, shape, name, False))
        if name != "q8_0":  # ggml ignores importance there.
            yield case(f"to {name} with importance", partial(encoding, shape, name, True))
        yield Case(f"from {name}", partial(decoding, (8 * shape[0], shape[1]), name), 0.7, 8 * size)


def weights(shape):
    return nc.random(shape, "float32", nc.Normal(0, 0.02), seed=0)


def encoding(shape, name, is_weighted):
    x, threads = weights(shape), nc.get_num_threads()
    importance = np.random.default_rng(0).lognormal(size=shape[1]) if is_weighted else None

    def with_ggml():
        with ThreadPoolExecutor(threads) as pool:
            quantize = partial(ggml.quantize, name=name, importance=importance)
            return list(pool.map(quantize, np.array_split(x, threads)))

    return {OURS: lambda: nc.quantize(x, name, importance=importance), "ggml": with_ggml}


def decoding(shape, name):
    x = weights(shape)
    blocks, halves = nc.quantize(x, name), nc.cast(x, "float16")
    return {
        OURS: lambda: nc.dequantize(blocks),
        "a cast from float16": lambda: nc.cast(halves, "float32"),
    }
