"""Model folders into each scheme and back, as whole processes with the sync included.

llm-compressor needs an environment of its own: name its Python in LLMCOMPRESSOR_PYTHON.
"""

import json
import os
import shutil
import sys
from functools import partial

import numpy as np

import narrowcast as nc
from benchmarks.files import BARE, PEERS, normal
from benchmarks.timing import OURS, Case, Command
from narrowcast.dtypes import NF4
from narrowcast.models.presets import PRESETS

WIDTH, INNER, VOCABULARY, LAYERS = 2048, 5632, 49152, 7
SHAPES = {
    **dict.fromkeys(("self_attn.q_proj", "self_attn.o_proj"), (WIDTH, WIDTH)),
    **dict.fromkeys(("self_attn.k_proj", "self_attn.v_proj"), (WIDTH // 4, WIDTH)),
    **dict.fromkeys(("mlp.gate_proj", "mlp.up_proj"), (INNER, WIDTH)),
    "mlp.down_proj": (WIDTH, INNER),
}
PEER = """
import os, sys
from llmcompressor import model_free_ptq
model_free_ptq(*sys.argv[1:3], scheme=sys.argv[3], ignore=["lm_head", "re:.*embed.*"], device="cpu")
os.sync()
"""


def cases(scale, folder):
    layers = LAYERS if scale == 1 else 11 * scale
    for scheme in PRESETS:
        yield Case(f"model to {scheme}", partial(writing, folder, layers, scheme), 8, rounds=1)
    for scheme in (*PRESETS, *FOREIGN):
        prepare = partial(reading, folder, layers, scheme)
        yield Case(f"{scheme} to bfloat16", prepare, 0.8, rounds=3 if scale == 1 else 1)


def writing(folder, layers, scheme):
    source, out = plain_model(folder, layers), folder / "out"
    before = partial(clear, out)
    ours = Command.narrowcast("quantize", source, out, "--to", scheme, before=before)
    ours.time()  # This brings the input into the page cache, and the kernels into theirs.
    if layers > LAYERS or not (python := os.environ.get("LLMCOMPRESSOR_PYTHON")):
        return {OURS: ours}
    peer = Command(python, "-c", PEER, source, out, scheme.upper(), before=before)
    return {OURS: ours, "model_free_ptq": peer}


def reading(folder, layers, scheme):
    source, out = folder / "in", folder / "out"
    clear(source)
    if scheme in PRESETS:
        nc.quantize_file(plain_model(folder, layers), source, scheme)
    else:
        save_model(source, layers, *FOREIGN[scheme])
    before = partial(clear, out)
    ours = Command.narrowcast("convert", source, out, "--to", "bfloat16", before=before)
    ours.time()
    size = (out / "model.safetensors").stat().st_size
    bare = Command(
        sys.executable, "-P", PEERS, "bare_write", size, out / "bare", before=partial(renew, out)
    )
    return {OURS: ours, BARE: bare}


def clear(folder):
    shutil.rmtree(folder, ignore_errors=True)
    os.sync()


def renew(folder):
    clear(folder)
    folder.mkdir()


def plain_model(folder, layers):
    if not (folder / "model").exists():
        save_model(folder / "model", layers, None, lambda n, k: {"weight": weight(n, k)})
    return folder / "model"


def save_model(folder, layers, settings, make_layer):
    """A Llama of 1 GB in bfloat16, at seven layers."""
    table = weight(VOCABULARY, WIDTH)
    tensors = {"model.embed_tokens.weight": table, "lm_head.weight": table}
    for name, shape in SHAPES.items():
        for leaf, array in make_layer(*shape).items():
            tensors |= {f"model.layers.{layer}.{name}.{leaf}": array for layer in range(layers)}
    folder.mkdir()
    nc.save(folder / "model.safetensors", tensors)
    config = {"model_type": "llama", "dtype": "bfloat16"}
    config |= {"quantization_config": settings} if settings else {}
    (folder / "config.json").write_text(json.dumps(config))


def weight(outputs, inputs):
    return normal((outputs, inputs), "bfloat16", std=0.02)


def codes(shape, dtype):
    return nc.random(shape, dtype, seed=1)


def scales(shape, dtype):
    return nc.random(shape, dtype, nc.Uniform(0.01, 0.02), seed=1)


def gptq(n, k, *, is_reordered=False):
    groups = np.arange(k, dtype=np.int32) // 128
    groups = np.random.default_rng(1).permutation(groups) if is_reordered else groups
    return awq(n, k) | {"qweight": codes((k // 8, n), "int32"), "g_idx": groups}


def awq(n, k):
    packed = {"qweight": codes((k, n // 8), "int32"), "qzeros": codes((k // 128, n // 8), "int32")}
    return packed | {"scales": scales((k // 128, n), "float16")}


def nf4(n, k):
    state = {"quant_type": "nf4", "blocksize": 64, "shape": (n, k)}
    state |= {"nested_blocksize": 256, "nested_offset": 0.05}
    return {
        "weight": codes((n * k // 2, 1), "uint8"),
        "weight.absmax": codes(n * k // 64, "uint8"),
        "weight.quant_map": np.float32(NF4.codebook),
        "weight.nested_absmax": scales(n * k // 64 // 256, "float32"),
        "weight.nested_quant_map": np.linspace(-1, 1, 256, dtype=np.float32),
        "weight.quant_state.bitsandbytes__nf4": np.frombuffer(json.dumps(state).encode(), np.uint8),
    }


def llm_int8(n, k):
    return {"weight": codes((n, k), "int8"), "SCB": scales(n, "float32")}


def modelopt(n, k):
    parts = {"weight_scale": scales((n, k // 16), "e4m3"), "weight_scale_2": np.ones((), "f4")}
    return {"weight": codes((n, k // 2), "uint8"), **parts}


GROUPS = {"bits": 4, "group_size": 128}
FOREIGN = {
    "GPTQ": ({"quant_method": "gptq", **GROUPS}, gptq),
    "GPTQ with act-order": ({"quant_method": "gptq", **GROUPS}, partial(gptq, is_reordered=True)),
    "AWQ": ({"quant_method": "awq", **GROUPS}, awq),
    "bitsandbytes NF4": ({"quant_method": "bitsandbytes"}, nf4),
    "bitsandbytes int8": ({"quant_method": "bitsandbytes"}, llm_int8),
    "ModelOpt NVFP4": ({"quant_method": "modelopt", "quant_algo": "NVFP4"}, modelopt),
}
