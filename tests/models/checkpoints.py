"""Checkpoints made by hand, in the layouts of the libraries that write them."""

import json

import ml_dtypes
import numpy as np

from tests.files.by_hand import normal, safetensors_bytes, written

BF16, FP8 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn
TAGS = {
    "float32": "F32",
    "bfloat16": "BF16",
    "float8_e4m3fn": "F8_E4M3",
    "float16": "F16",
    "int32": "I32",
    "int64": "I64",
    "uint8": "U8",
    "int8": "I8",
    "float8_e8m0fnu": "F8_E8M0",
}
BLOCK_FP8 = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [128, 128]}
CODES, SCALES = (normal((200, 256)) * 50).astype(FP8), abs(normal((2, 2))) / 100
REAL = CODES.astype(np.float32) * np.kron(SCALES, np.ones((128, 128), np.float32))[:200]
SCALED = {"a.weight": CODES, "a.weight_scale": np.float32([2])}


def checkpoint(folder, quantization, *shards, header=None, **more):
    folder.mkdir()
    config = {"torch_dtype": "bfloat16", "quantization_config": quantization, **more}
    written(folder / "config.json", json.dumps(config))
    for number, shard in enumerate(shards):
        fields = {name: (TAGS[x.dtype.name], x.shape, x.tobytes()) for name, x in shard.items()}
        name = f"model-{number}.safetensors" if len(shards) > 1 else "model.safetensors"
        written(folder / name, safetensors_bytes(fields, header))
    return folder


def config_of(folder):
    return json.loads((folder / "config.json").read_text())


def json_array(value):
    return np.frombuffer(json.dumps(value).encode(), np.uint8)
