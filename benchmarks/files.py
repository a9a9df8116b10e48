"""Files, as whole processes with the sync included. Inputs are in the page cache if they fit."""

import itertools
import json
import os
import shutil
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import narrowcast as nc
from benchmarks.timing import OURS, Case, Command

GB = 10**9
PEERS = Path(__file__).with_name("file_peers.py")
BARE, DIRECT = "bare write", "direct write"
TO_FBIN, TO_BFLOAT16 = "convert out.fbin", "convert out.safetensors --to bfloat16"
TO_INT8 = "quantize out.safetensors --to int8"
BY_ROW = f"{TO_INT8} --axis 0"
MAIN_JOB = "convert out.bin --from int8 --to float32 --bias 0.5 --scale 0.1"


class Job(NamedTuple):
    name: str
    make: Callable[[Path], Path]
    """Writes the input into a folder."""
    line: str
    """Our command, less the input."""
    peer: str
    """A function of file_peers.py."""
    target: float = 2


def cases(scale, folder):
    folder = folder / "files"
    for job in large_jobs(scale * GB):
        yield case_of(job, folder, scale, rounds=3)
    if scale == 1:
        for job in other_jobs():
            yield case_of(job, folder, scale, rounds=3)
        for job in large_jobs(4 * GB):
            if job.line.startswith("quantize"):
                yield case_of(job._replace(name=f"{job.name}, 4 GB"), folder, scale, rounds=2)
        # NumPy takes about 0.1 s to import, and we may take 0.15 s more.
        yield Case("tiny file, beside importing NumPy", partial(tiny, folder), 0.4, rounds=15)


def case_of(job, folder, scale, rounds):
    """At ten times the size the peers would not fit in memory, and ours is run once for its own."""
    prepare = partial(contest, folder, job, has_peers=scale == 1)
    rounds = rounds if scale == 1 else 1
    return Case(job.name, prepare, job.target, rounds=rounds, aside=(BARE, DIRECT))


def large_jobs(size):
    yield Job(
        "float32 checkpoint to bfloat16", partial(weights, size), TO_BFLOAT16, "pytorch_cast", 3
    )
    yield Job("block FP8 to bfloat16", partial(block_fp8, size), TO_BFLOAT16, "pytorch_fp8", 5)
    yield Job("HDF5 to .fbin", partial(hdf5, size), TO_FBIN, "h5py_read", 1.5)
    yield Job(
        "Parquet to .fbin", partial(parquet, size, 768, "f4", 10_000), TO_FBIN, "pyarrow_read", 1.5
    )
    yield Job("CSV to .fbin", partial(csv, size, 128), TO_FBIN, "loadtxt", 3)
    yield Job(
        "quantize .fbin to int8",
        partial(vectors, "in.fbin", size, 96),
        "quantize out.i8bin",
        "numpy_quantize",
        3,
    )
    yield Job("quantize a checkpoint by row", partial(weights, size), BY_ROW, "numpy_by_row", 3)


def other_jobs():
    yield Job(
        "centred int8",
        partial(vectors, "in.fbin", GB // 4, 128),
        "quantize out.i8bin --center --metric l2",
        "numpy_center",
        1,
    )
    yield Job("8M x 128 int8 to float32", partial(codes, 8_000_000), MAIN_JOB, "block_loop")
    yield Job(
        ".fbin to CSV", partial(vectors, "in.fbin", GB // 16, 128), "convert out.csv", "savetxt", 3
    )
    small = partial(small_weights, 10_000, [(64, 128)])
    mixed = partial(small_weights, 30_000, [(64, 128), (128, 64), (32, 256), (128,), (16, 96)])
    yield Job("quantize 10,000 small tensors", small, BY_ROW, "numpy_by_row", 1)
    yield Job("quantize 10,000 small tensors, one scale each", small, TO_INT8, "numpy_by_tensor", 1)
    yield Job("quantize 30,000 tensors of mixed shapes", mixed, BY_ROW, "numpy_by_row", 1)
    yield Job("10,000 small tensors to bfloat16", small, TO_BFLOAT16, "pytorch_cast")
    yield Job("CSV of 1,536 columns", partial(csv, GB // 2, 1536), TO_FBIN, "loadtxt", 3)
    yield Job("PyTorch file to bfloat16", pytorch_file, TO_BFLOAT16, "pytorch_load")
    yield Job("MXFP4 to bfloat16", mxfp4, TO_BFLOAT16, "transformers_mxfp4", 5)
    yield Job("gzipped HDF5", partial(hdf5, GB // 2, compression=1), TO_FBIN, "h5py_read", 1.5)
    yield Job(
        "one Parquet row group of doubles",
        partial(parquet, GB, 100, "f8", None),
        TO_FBIN,
        "pyarrow_read",
        1.5,
    )
    yield Job(".fvecs to .fbin", partial(vectors, "in.fvecs", GB, 100), TO_FBIN, "numpy_fvecs")
    yield Job("column-major .npy", column_major, TO_FBIN, "numpy_transpose")
    yield Job(
        "normalize .fbin",
        partial(vectors, "in.fbin", GB, 200),
        f"{TO_FBIN} --normalize",
        "numpy_normalize",
    )


def contest(folder, job, *, has_peers):
    """Ours, the peer's script, and a process that only writes and syncs as many bytes."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    source, (command, name, *options) = job.make(folder), job.line.split()

    def clear():
        for path in folder.glob("out.*"):
            path.unlink()
        os.sync()

    def script(function, given):
        return Command(sys.executable, "-P", PEERS, function, given, folder / name, before=clear)

    ours = Command.narrowcast(command, source, folder / name, *options, before=clear)
    if not has_peers:
        return {OURS: ours}
    ours.time()  # This also brings the input into the page cache, and the kernels into theirs.
    size = (folder / name).stat().st_size
    limits = {BARE: script("bare_write", size)}
    if job.line == MAIN_JOB and sys.platform == "linux":
        limits[DIRECT] = script("direct_write", size)
    return {OURS: ours, job.peer: script(job.peer, source), **limits}


def tiny(folder):
    ours = contest(folder, Job("", partial(codes, 100), MAIN_JOB, ""), has_peers=False)
    return {**ours, "import numpy": Command(sys.executable, "-c", "import numpy")}


def normal(shape, dtype="float32", std=1):
    return nc.random(shape, dtype, nc.Normal(0, std), seed=1)


def repeated(nbytes, columns):
    """Rows of float32 that take little memory, however many: windows on one run of numbers."""
    rows = nbytes // (4 * columns)
    return np.lib.stride_tricks.sliding_window_view(normal(rows + columns - 1), columns)


def vectors(name, nbytes, columns, folder):
    nc.save(folder / name, repeated(nbytes, columns))
    return folder / name


def codes(rows, folder):
    run = nc.random(rows + 127, "int8", seed=1)
    nc.save(folder / "in.bin", np.lib.stride_tricks.sliding_window_view(run, 128))
    return folder / "in.bin"


def weights(nbytes, folder):
    weight = normal((2048, 5632), std=0.02)
    nc.save(
        folder / "in.safetensors",
        {f"{layer}.weight": weight for layer in range(round(nbytes / weight.nbytes))},
    )
    return folder / "in.safetensors"


def small_weights(count, shapes, folder):
    kinds = itertools.cycle([normal(shape, std=0.02) for shape in shapes])
    nc.save(folder / "in.safetensors", {f"{layer}.weight": next(kinds) for layer in range(count)})
    return folder / "in.safetensors"


def pytorch_file(folder):
    import torch

    weight = normal((2048, 5632), std=0.02)
    layers = range(round(GB / 2 / weight.nbytes))
    torch.save({f"{layer}.weight": torch.tensor(weight) for layer in layers}, folder / "in.pt")
    return folder / "in.pt"


def block_fp8(nbytes, folder):
    weight = nc.quantize(normal((7168, 2048), std=0.02), "e4m3", block=(128, 128))
    parts = {"weight": weight.codes, "weight_scale_inv": weight.scale}
    layers = range(round(nbytes / weight.nbytes))
    nc.save(
        folder / "in.safetensors", {f"{n}.{part}": x for n in layers for part, x in parts.items()}
    )
    quantization = {"quant_method": "fp8", "weight_block_size": [128, 128]}
    (folder / "config.json").write_text(json.dumps({"quantization_config": quantization}))
    return folder / "in.safetensors"


def mxfp4(folder):
    """One down projection of gpt-oss-20b."""
    blocks = nc.random((32, 2880, 90, 16), "uint8", seed=1)
    scales = nc.random((32, 2880, 90), "uint8", nc.Integers(115, 125), seed=1)
    nc.save(folder / "in.safetensors", {"down_proj_blocks": blocks, "down_proj_scales": scales})
    return folder / "in.safetensors"


def hdf5(nbytes, folder, **storage):
    import h5py

    piece = normal((62_500, 100))
    with h5py.File(folder / "in.hdf5", "w") as file:
        train = file.create_dataset("train", (nbytes // 400, 100), "f4", **storage)
        for first in range(0, len(train), len(piece)):
            train[first : first + len(piece)] = piece
    return folder / "in.hdf5"


def parquet(nbytes, columns, dtype, group_rows, folder):
    import pyarrow as pa
    import pyarrow.parquet as pq

    rows = nbytes // (columns * np.dtype(dtype).itemsize)
    group_rows = group_rows or rows
    offsets = np.arange(group_rows + 1, dtype=np.int32) * columns
    lists = pa.ListArray.from_arrays(offsets, normal(group_rows * columns, np.dtype(dtype)))
    table = pa.table({"id": np.arange(group_rows), "emb": lists})
    with pq.ParquetWriter(folder / "in.parquet", table.schema) as writer:
        for _ in range(round(rows / group_rows)):
            writer.write_table(table, group_rows)
    return folder / "in.parquet"


def csv(nbytes, columns, folder):
    np.savetxt(folder / "in.csv", normal((2**19 // columns, columns)), fmt="%.9g", delimiter=",")
    piece = (folder / "in.csv").read_bytes()
    with (folder / "in.csv").open("wb") as file:
        file.writelines([piece] * round(nbytes / len(piece)))
    return folder / "in.csv"


def column_major(folder):
    np.save(folder / "in.npy", normal((125, 10**6)).T)
    return folder / "in.npy"
