"""The programs of the llama.cpp that is on PATH."""

import json
import shutil
import subprocess

import numpy as np
import pytest


def run(program, *arguments):
    if not shutil.which(program):
        pytest.skip("llama.cpp is not on PATH")
    done = subprocess.run([program, *map(str, arguments)], capture_output=True, check=False)
    assert done.returncode == 0, done.stderr.decode(errors="replace")[-2000:]
    return done.stdout.decode(errors="replace")


def tokens(model, text):
    path = model.with_suffix(".txt")
    path.write_bytes(text.encode())
    return json.loads(run("llama-tokenize", "-m", model, "-f", path, "--ids", "--no-escape"))


def last_logits(model, text):
    """The tokens of `text`, and the logits after the last, with attention in float32."""
    exact = ("-ctk", "f32", "-ctv", "f32", "-fa", "off", "-t", 1, "-c", 256, "--no-warmup")
    saving = ("--save-logits", "--logits-output-dir", model.parent)
    run("llama-debug", "-m", model, "-p", text, *exact, *saving)
    stem = model.parent / f"llamacpp-{model.stem}"
    return np.fromfile(f"{stem}-tokens.bin", np.int32), np.fromfile(f"{stem}.bin", np.float32)
