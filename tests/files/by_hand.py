"""Files made byte by byte, with none of the code under test."""

import json
import struct

import numpy as np


def bin_bytes(values):
    return struct.pack("<II", *values.shape) + values.tobytes()


def vecs_bytes(values):
    return b"".join(struct.pack("<i", len(row)) + row.tobytes() for row in values)


def idx_bytes(values, code):
    header = struct.pack(f">2xBB{values.ndim}I", code, values.ndim, *values.shape)
    return header + values.astype(values.dtype.newbyteorder(">")).tobytes()


def safetensors_bytes(tensors, metadata=None):
    """`tensors` maps each name to its type's tag, its shape and its bytes."""
    header, data = {"__metadata__": metadata} if metadata else {}, b""
    for name, (tag, shape, values) in tensors.items():
        offsets = [len(data), len(data) + len(values)]
        header[name] = {"dtype": tag, "shape": list(shape), "data_offsets": offsets}
        data += values
    return with_header(header, data)


def with_header(header, data=b""):
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return struct.pack("<Q", len(text)) + text + data


def written(path, data):
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return path


def normal(shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def assert_same(actual, expected):
    """The same type, shape and bits."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.tobytes() == expected.tobytes()


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())
