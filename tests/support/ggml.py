"""ggml's own quantizers, from the llama.cpp that is on PATH, and the gguf package's decoders."""

import ctypes
import functools
import shutil
from pathlib import Path

import numpy as np
import pytest


def kind(name):
    return pytest.importorskip("gguf").GGMLQuantizationType[name.upper()]


def dequantize(data, name):
    """`data` is uint8, with each row's blocks along the last axis."""
    with np.errstate(all="ignore"):
        return pytest.importorskip("gguf").dequantize(data, kind(name))


def quantize(matrix, name, importance=None):
    values, size = pytest.importorskip("gguf").GGML_QUANT_SIZES[kind(name)]
    matrix = np.ascontiguousarray(matrix, np.float32)
    data = np.zeros((len(matrix), matrix.shape[1] // values * size), np.uint8)
    weights = None if importance is None else np.ascontiguousarray(importance, np.float32)
    _library().ggml_quantize_chunk(
        int(kind(name)),
        matrix.ctypes,
        data.ctypes,
        *map(ctypes.c_int64, (0, *matrix.shape)),
        None if weights is None else weights.ctypes,
    )
    return data


@functools.cache
def _library():
    program = shutil.which("llama-quantize")
    found = program and sorted((Path(program).resolve().parents[1] / "lib").glob("libggml-base.*"))
    if not found:
        pytest.skip("llama.cpp is not on PATH")
    return ctypes.CDLL(str(found[0]))
