"""`save` and `load` from Python. Every writer syncs, and every reader's values are summed."""

import os
from functools import partial

import numpy as np
import safetensors.numpy

import narrowcast as nc
from benchmarks.files import normal
from benchmarks.timing import OURS, Case

PEERS = {
    "npy": ("NumPy", np.save, np.load),
    "safetensors": (
        "safetensors",
        lambda path, x: safetensors.numpy.save_file({"x": x}, path),
        lambda path: safetensors.numpy.load_file(path)["x"],
    ),
}


def cases(scale, folder):
    for rows in (100, 500_000) if scale == 1 else (500_000 * scale,):
        for suffix in PEERS:
            path, what = folder / f"x.{suffix}", f"{rows:,} x 128 as .{suffix}"
            yield Case(f"save {what}", partial(saving, path, rows), rounds=3)
            yield Case(f"load {what}", partial(loading, path, rows), rounds=3)


def saving(path, rows):
    x, (name, save, _) = normal((rows, 128)), PEERS[path.suffix[1:]]
    theirs = path.with_stem("theirs")

    def save_and_sync():
        save(theirs, x)
        with theirs.open("rb+") as file:
            os.fsync(file.fileno())

    return {OURS: lambda: nc.save(path, {"x": x}, overwrite=True), name: save_and_sync}


def loading(path, rows):
    name, _, load = PEERS[path.suffix[1:]]
    nc.save(path, {"x": normal((rows, 128))}, overwrite=True)
    return {OURS: lambda: nc.load(path).sum(), name: lambda: load(path).sum()}
