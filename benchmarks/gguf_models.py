"""A model quantized for llama.cpp, as a whole process with the sync included."""

import shutil
from functools import partial

import numpy as np

import narrowcast as nc
from benchmarks.timing import OURS, Case, Command

WIDTH, INNER, WORDS, HEADS, KEY_HEADS = 2048, 5632, 49152, 16, 4
MODULES = {
    "attn_q": (WIDTH, WIDTH),
    "attn_k": (WIDTH * KEY_HEADS // HEADS, WIDTH),
    "attn_v": (WIDTH * KEY_HEADS // HEADS, WIDTH),
    "attn_output": (WIDTH, WIDTH),
    "ffn_gate": (INNER, WIDTH),
    "ffn_up": (INNER, WIDTH),
    "ffn_down": (WIDTH, INNER),
}


def cases(scale, folder):
    layers = 11 * scale - 4  # A layer takes 90 MB, and the two tables of words 400 MB.
    for mix in ("q4_k_m", "q8_0") if scale == 1 else ("q4_k_m",):
        prepare = partial(contest, folder, layers, mix, has_peer=scale == 1)
        yield Case(f"{scale} GB model to {mix}", prepare, 8 if mix == "q4_k_m" else 2, rounds=2)


def contest(folder, layers, mix, has_peer):
    source, output = folder / "in.gguf", folder / "out.gguf"
    if not source.exists():
        write_model(source, layers)
    before = partial(output.unlink, missing_ok=True)
    contestants = {OURS: Command.narrowcast("quantize", source, output, "--to", mix, before=before)}
    if has_peer and shutil.which("llama-quantize"):
        line = 'llama-quantize "$0" "$1" "$2" "$3" && sync "$1"'
        arguments = source, output, mix, nc.get_num_threads()
        contestants["llama-quantize"] = Command("sh", "-c", line, *arguments, before=before)
    return contestants


def write_model(path, layers):
    values = np.random.default_rng(0).standard_normal(WORDS * WIDTH, np.float32)
    values = np.asarray(nc.cast(values, "bfloat16", scale=0.02))
    shapes = {f"blk.{n}.{name}": shape for n in range(layers) for name, shape in MODULES.items()}
    shapes |= dict.fromkeys(("token_embd", "output"), (WORDS, WIDTH))
    settings = {
        "block_count": layers,
        "context_length": 8192,
        "embedding_length": WIDTH,
        "feed_forward_length": INNER,
        "attention.head_count": HEADS,
        "attention.head_count_kv": KEY_HEADS,
        "attention.layer_norm_rms_epsilon": 1e-5,
    }
    metadata = {f"llama.{key}": value for key, value in settings.items()}
    arrays = {f"{name}.weight": values[: n * k].reshape(n, k) for name, (n, k) in shapes.items()}
    nc.save(path, arrays, metadata={"general.architecture": "llama", **metadata})
